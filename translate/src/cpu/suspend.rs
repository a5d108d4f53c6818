//! Where a wave stops so that the others of its workgroup can run.

use crate::ir::{Block, BlockData, Cfg, Function, Op, Space, Terminator, Value};
use rustc_hash::FxHashMap;
use smallvec::smallvec;

/// Why a wave may stop on its way into a block.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(super) enum Stop {
    Barrier,
    /// It has gone round a loop that may be waiting for another wave.
    Waiting,
}

/// The back edges of the loops that can be waiting for another wave or for the host: those that
/// sleep, or that branch on memory that they poll. Blocks are in reverse postorder.
pub(super) fn waiting_loops(function: &Function) -> Vec<(Block, Block)> {
    let polls = |value: Value| match function[value].op {
        Op::Load(access) => access.coherent && access.space != Space::Private,
        op => matches!(op, Op::Atomic(..) | Op::Clock),
    };
    let mut polled = vec![false; function.insts.len()];
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for value in function.values() {
            if !polled[value.index()]
                && (polls(value) || function[value].args.iter().any(|arg| polled[arg.index()]))
            {
                (polled[value.index()], changed) = (true, true);
            }
        }
    }
    let waits = |blocks: &[BlockData]| {
        let values = || blocks.iter().flat_map(BlockData::values);
        let branches = |block: &BlockData| matches!(block.terminator, Terminator::Branch { cond, .. } if polled[cond.index()]);
        values().any(|value| function[value].op == Op::Sleep)
            || (blocks.iter().any(branches) && values().any(polls))
    };
    let edges = function.block_ids().flat_map(|from| {
        function[from]
            .terminator
            .successors()
            .into_iter()
            .map(move |to| (from, to))
    });
    edges
        .filter(|&(from, to)| to <= from && waits(&function.blocks[to.index()..=from.index()]))
        .collect()
}

/// A function in which each stop is at the start of a block with one predecessor and no phi.
pub(super) struct Flow {
    pub function: Function,
    /// The blocks, each after those that dominate it.
    pub order: Vec<Block>,
    pub stops: FxHashMap<Block, Stop>,
    /// Whether there are other waves to run at a stop.
    pub suspends: bool,
    /// The graph in which a wave can also start at each stop. Its blocks are numbered from 1.
    resumable: Cfg,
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
        let resumable = with_starts(&function, &starts.collect::<Vec<_>>());
        Flow {
            order: Cfg::new(&function).order().to_vec(),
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

    pub fn waits(&self) -> bool {
        self.stops.values().any(|&stop| stop == Stop::Waiting)
    }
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
