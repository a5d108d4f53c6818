//! Where a wave stops so that the others of its workgroup can run.

use crate::analysis::{Cfg, Loops};
use crate::ir::{Block, BlockData, Function, Op, Terminator, Value};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

/// Indices into [`Flow::starts`].
type Origins = SmallVec<[usize; MAX_ORIGINS]>;
const MAX_ORIGINS: usize = 3;

/// Why a wave may stop on its way into a block.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(super) enum Stop {
    Barrier,
    /// It is in a loop that may be waiting for another wave.
    Waiting,
    /// The others are to catch up with it.
    Yield,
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
    pub loops: Loops,
    /// Whether there are other waves to run at a stop.
    pub suspends: bool,
    /// The graph in which a wave can also start at each stop. Its blocks are numbered from 1.
    resumable: Cfg,
    cfg: Cfg,
    homes: Vec<Block>,
    wholes: Vec<Block>,
}

impl Flow {
    pub fn new(function: &Function, several_waves: bool) -> Flow {
        let mut function = function.clone();
        let mut stops = FxHashMap::default();
        let stop_at = |op: Op| match op {
            Op::Sleep => Some(Stop::Waiting),
            Op::Barrier if several_waves => Some(Stop::Barrier),
            Op::Yield if several_waves => Some(Stop::Yield),
            _ => None,
        };
        let mut wholes = Vec::from_iter(function.block_ids());
        for block in function.block_ids() {
            for (at, value) in function[block].body.clone().into_iter().enumerate().rev() {
                if let Some(stop) = stop_at(function[value].op) {
                    stops.insert(split_block(&mut function, block, at), stop);
                    wholes.push(block);
                }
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
            loops: Loops::new(&cfg),
            order,
            cfg,
            homes: function.defining_blocks(),
            origins: origins(&function, &starts),
            wholes,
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

    /// The block that `block` was part of, before that was split at its stops.
    pub fn whole_block(&self, block: Block) -> Block {
        self.wholes[block.index()]
    }

    pub fn has(&self, kind: Stop) -> bool {
        self.stops.values().any(|&stop| stop == kind)
    }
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

/// Moves what follows the instruction `at` to a new block, and drops that instruction.
fn split_block(function: &mut Function, block: Block, at: usize) -> Block {
    let rest = function[block].body.drain(at..).skip(1).collect();
    let new = push_block(function, block, rest, function[block].terminator);
    function[block].terminator = Terminator::Jump(new);
    new
}

/// The graph of `function` behind a new entry, which leads to each of `starts`.
fn with_starts(function: &Function, starts: &[Block]) -> Cfg {
    let shifted = |blocks: &[Block]| blocks.iter().map(|block| Block(block.0 + 1)).collect();
    let blocks = (function.blocks.iter()).map(|data| shifted(&data.terminator.successors()));
    Cfg::from_successors(std::iter::once(shifted(starts)).chain(blocks).collect())
}
