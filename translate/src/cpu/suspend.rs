//! Where a wave stops so that the others of its workgroup can run.

use crate::ir::{Block, BlockData, Cfg, Function, Op, Space, Terminator, Value};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::{SmallVec, smallvec};

/// Indices into [`Flow::starts`].
type Origins = SmallVec<[usize; MAX_ORIGINS]>;
const MAX_ORIGINS: usize = 3;

/// Why a wave may stop on its way into a block.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(super) enum Stop {
    Barrier,
    /// It has gone round a loop that may be waiting for another wave.
    Waiting,
}

/// The back edges of the loops that can be waiting for another wave or for the host. Blocks are in
/// reverse postorder.
pub fn waiting_loops(function: &Function) -> Vec<(Block, Block)> {
    let edges = function.block_ids().flat_map(|from| {
        function[from]
            .terminator
            .successors()
            .into_iter()
            .map(move |to| (from, to))
    });
    edges
        .filter(|&(from, to)| {
            to <= from && may_wait(function, &function.blocks[to.index()..=from.index()])
        })
        .collect()
}

/// Whether a loop sleeps, or branches on something that it polls.
fn may_wait(function: &Function, blocks: &[BlockData]) -> bool {
    let values = || blocks.iter().flat_map(BlockData::values);
    let has = |test: fn(Op) -> bool| values().any(|value| test(function[value].op));
    let (has_barrier, has_store) = (
        has(|op| op == Op::Barrier),
        has(|op| matches!(op, Op::Store(_))),
    );
    let (mut changing, mut polled) = (FxHashSet::default(), FxHashSet::default());
    let mut spills_polled = false;
    loop {
        let known = polled.len();
        for value in values() {
            let inst = &function[value];
            // Unoptimised code keeps the address and the polled value in private memory.
            let is_private = inst.op.space() == Some(Space::Private);
            let is_source = !inst.op.is_pure() && !is_private;
            if is_source || !is_private && inst.args.iter().any(|arg| changing.contains(arg)) {
                changing.insert(value);
            }
            let polls = match inst.op {
                Op::Load(_) if is_private => spills_polled,
                Op::Load(access) if access.coherent => true,
                // Shared memory has no coherent loads. The compiler would have hoisted this one,
                // had it not been volatile or had a store been able to change it.
                Op::Load(access) => {
                    !has_barrier
                        && !changing.contains(&inst.args[1])
                        && (access.space == Space::Shared || !has_store)
                }
                op => matches!(op, Op::Atomic(..) | Op::Clock),
            };
            if polls || inst.args.iter().any(|arg| polled.contains(arg)) {
                polled.insert(value);
                spills_polled |= is_private && matches!(inst.op, Op::Store(_));
            }
        }
        if polled.len() == known {
            break;
        }
    }
    let branches = |block: &BlockData| matches!(block.terminator, Terminator::Branch { cond, .. } if polled.contains(&cond));
    has(|op| op == Op::Sleep) || blocks.iter().any(branches)
}

/// A function in which each stop is at the start of a block with one predecessor and no phi.
pub(super) struct Flow {
    pub function: Function,
    /// The blocks, each after those that dominate it.
    pub order: Vec<Block>,
    pub stops: FxHashMap<Block, Stop>,
    /// Where a wave can start to run: the entry, then the stops if it can be suspended.
    pub starts: Vec<Block>,
    /// For each block, some of the `starts` that lead to it with no stop on the way.
    pub origins: Vec<Origins>,
    pub is_in_loop: Vec<bool>,
    /// Whether there are other waves to run at a stop.
    pub suspends: bool,
    /// The graph in which a wave can also start at each stop. Its blocks are numbered from 1.
    resumable: Cfg,
    cfg: Cfg,
    homes: Vec<Block>,
}

impl Flow {
    pub fn new(function: &Function, waiting_loops: &[(Block, Block)], several_waves: bool) -> Flow {
        let mut function = function.clone();
        let mut stops = FxHashMap::default();
        for &(from, to) in waiting_loops {
            stops.insert(split_edge(&mut function, from, to), Stop::Waiting);
        }
        for block in function.block_ids().filter(|_| several_waves) {
            while let Some(at) = function[block]
                .body
                .iter()
                .rposition(|&value| function[value].op == Op::Barrier)
            {
                stops.insert(split_block(&mut function, block, at), Stop::Barrier);
            }
        }
        let suspends = several_waves && !stops.is_empty();
        let starts = function
            .block_ids()
            .filter(|block| *block == Block::ENTRY || (suspends && stops.contains_key(block)));
        let starts: Vec<_> = starts.collect();
        let resumable = with_starts(&function, &starts);
        let cfg = Cfg::new(&function);
        let order = cfg.order().to_vec();
        Flow {
            is_in_loop: loop_membership(&function, &order),
            order,
            cfg,
            homes: function.defining_blocks(),
            origins: origins(&function, &starts),
            starts,
            function,
            stops,
            suspends,
            resumable,
        }
    }

    /// Whether a wave reaches `block` only through `earlier`, with no suspension between them.
    pub fn runs_on(&self, earlier: Block, block: Block) -> bool {
        self.resumable
            .dominates(Block(earlier.0 + 1), Block(block.0 + 1))
    }

    /// Whether `value` is defined on every path to the start of `block`.
    pub fn precedes(&self, value: Value, block: Block) -> bool {
        let home = self.homes[value.index()];
        home != block && self.cfg.dominates(home, block)
    }

    pub fn waits(&self) -> bool {
        self.stops.values().any(|&stop| stop == Stop::Waiting)
    }
}

/// Whether each block lies between the ends of a back edge, in `order`.
pub(super) fn loop_membership(function: &Function, order: &[Block]) -> Vec<bool> {
    let mut rank = vec![usize::MAX; function.blocks.len()];
    for (position, block) in order.iter().enumerate() {
        rank[block.index()] = position;
    }
    let (mut is_in_loop, mut earliest_header) = (vec![false; function.blocks.len()], usize::MAX);
    for (position, &block) in order.iter().enumerate().rev() {
        let targets = function[block]
            .terminator
            .successors()
            .into_iter()
            .map(|to| rank[to.index()]);
        earliest_header = targets.fold(earliest_header, usize::min);
        is_in_loop[block.index()] = earliest_header <= position;
    }
    is_in_loop
}

fn origins(function: &Function, starts: &[Block]) -> Vec<Origins> {
    let mut origins = vec![Origins::new(); function.blocks.len()];
    for (origin, &start) in starts.iter().enumerate().rev() {
        let mut pending = vec![start];
        while let Some(block) = pending.pop() {
            let known = &mut origins[block.index()];
            if known.len() < MAX_ORIGINS && !known.contains(&origin) {
                known.push(origin);
                let successors = function[block].terminator.successors().into_iter();
                pending.extend(successors.filter(|next| starts.binary_search(next).is_err()));
            }
        }
    }
    origins
}

fn push_block(
    function: &mut Function,
    pred: Block,
    body: Vec<Value>,
    terminator: Terminator,
) -> Block {
    let new = Block(function.blocks.len() as u32);
    for successor in terminator.successors() {
        for entry in function[successor]
            .preds
            .iter_mut()
            .filter(|entry| **entry == pred)
        {
            *entry = new;
        }
    }
    function.blocks.push(BlockData {
        phis: Vec::new(),
        body,
        terminator,
        preds: smallvec![pred],
    });
    new
}

fn split_edge(function: &mut Function, from: Block, to: Block) -> Block {
    let new = push_block(function, from, Vec::new(), Terminator::Jump(to));
    function[from].terminator = renumbered(function[from].terminator, |block| {
        if block == to { new } else { block }
    });
    new
}

/// Moves what follows the instruction `at` to a new block, and drops that instruction.
fn split_block(function: &mut Function, block: Block, at: usize) -> Block {
    let rest = function[block].body.drain(at..).skip(1).collect();
    let new = push_block(function, block, rest, function[block].terminator);
    function[block].terminator = Terminator::Jump(new);
    new
}

fn renumbered(terminator: Terminator, number: impl Fn(Block) -> Block) -> Terminator {
    match terminator {
        Terminator::Jump(to) => Terminator::Jump(number(to)),
        Terminator::Branch {
            cond,
            then,
            otherwise,
        } => Terminator::Branch {
            cond,
            then: number(then),
            otherwise: number(otherwise),
        },
        other => other,
    }
}

/// The graph of `function` behind a new entry, which leads to each of `starts`.
fn with_starts(function: &Function, starts: &[Block]) -> Cfg {
    let shifted = |block: Block| Block(block.0 + 1);
    let first_fork = function.blocks.len() as u32 + 1;
    let forks = starts
        .iter()
        .zip(first_fork + 1..)
        .map(|(&start, next)| Terminator::Branch {
            cond: Value(0),
            then: shifted(start),
            otherwise: Block(next),
        });
    let terminators = std::iter::once(Terminator::Jump(Block(first_fork)))
        .chain(
            function
                .blocks
                .iter()
                .map(|block| renumbered(block.terminator, shifted)),
        )
        .chain(forks)
        .chain([Terminator::Return]);
    let empty = |terminator| BlockData {
        phis: Vec::new(),
        body: Vec::new(),
        terminator,
        preds: smallvec![],
    };
    let mut graph = Function {
        blocks: terminators.map(empty).collect(),
        ..function.clone()
    };
    for block in graph.block_ids() {
        for successor in graph[block].terminator.successors() {
            graph[successor].preds.push(block);
        }
    }
    Cfg::new(&graph)
}
