//! What the shape of an optimised kernel says about its accesses, branches and barriers.

use std::collections::BTreeSet;

use super::polling::polls;
use ironstone_translate::Context;
use ironstone_translate::analysis::{Cfg, Uniformity};
use ironstone_translate::ir::{Block, Function, Input, Op, Space, Terminator, Type, Value};
use rustc_hash::{FxHashMap, FxHashSet};

/// How deep the expression of a condition is followed.
const MAX_DEPTH: u32 = 8;

pub(super) struct ControlFlow {
    used_words: FxHashMap<Value, u16>,
    /// The last atomic on each address.
    atomics: FxHashMap<Value, Value>,
    used_atomics: FxHashSet<Value>,
    polls: Vec<bool>,
    repeats_barrier: Vec<bool>,
    branch_is_use: Vec<bool>,
    /// For each block, the masks of the regions that end there and may have been skipped.
    skipped: Vec<Vec<Value>>,
}

impl ControlFlow {
    pub fn new(cx: &Context) -> Self {
        let function = cx.function();
        let count = function.blocks.len();
        let mut this = ControlFlow {
            used_words: FxHashMap::default(),
            atomics: FxHashMap::default(),
            used_atomics: FxHashSet::default(),
            polls: vec![false; count],
            repeats_barrier: vec![false; count],
            branch_is_use: vec![false; count],
            skipped: vec![Vec::new(); count],
        };
        for value in function.values() {
            let inst = &function[value];
            match inst.op {
                Op::Word(word) => *this.used_words.entry(inst.args[0]).or_default() |= 1 << word,
                Op::Atomic(..) => _ = this.atomics.insert(inst.args[1], value),
                _ => {}
            }
            let is_atomic = |arg: &&Value| matches!(function[**arg].op, Op::Atomic(..));
            this.used_atomics.extend(inst.args.iter().filter(is_atomic));
        }
        let barriers = blocks_with(function, |op| op == Op::Barrier);
        for repeated in cx.loops().all() {
            let blocks = &repeated.blocks;
            if !blocks.iter().any(|block| barriers[block.index()])
                && polls(
                    function,
                    &Vec::from_iter(blocks.iter().map(|&it| &function[it])),
                )
            {
                blocks
                    .iter()
                    .for_each(|block| this.polls[block.index()] = true);
            }
        }
        for outer in cx.loops().all().iter().filter(|it| it.depth == 1) {
            let blocks = || outer.blocks.iter().map(|block| block.index());
            let repeats = blocks().any(|block| barriers[block]);
            blocks().for_each(|block| this.repeats_barrier[block] = repeats);
        }
        this.classify_branches(function, &cx.cfg());
        this
    }

    /// A branch on a vote only skips work that is masked anyway. The masks taint the
    /// values that the work makes, so the branch itself is a use only if the work writes memory.
    fn classify_branches(&mut self, function: &Function, cfg: &Cfg) {
        let writes = blocks_with(function, |op| {
            op.has_effect() && op.space().is_some_and(|space| space != Space::Private)
        });
        for block in function.block_ids() {
            let Terminator::Branch { cond, .. } = function[block].terminator else {
                continue;
            };
            let mut masks = Vec::new();
            find_votes(function, cond, MAX_DEPTH, &mut masks);
            let end = region_end(function, block, &writes).filter(|_| !masks.is_empty());
            match end {
                Some(end) if end > block && cfg.dominates(block, end) => {
                    self.skipped[end.index()].extend(masks)
                }
                Some(_) => {}
                None => self.branch_is_use[block.index()] = true,
            }
        }
    }

    pub fn used_words(&self, load: Value) -> u16 {
        self.used_words.get(&load).copied().unwrap_or(1)
    }

    pub fn is_result_used(&self, atomic: Value) -> bool {
        self.used_atomics.contains(&atomic)
    }

    pub fn precedes_atomic(&self, load: Value, address: Value) -> bool {
        self.atomics.get(&address).is_some_and(|&last| last > load)
    }

    /// Whether `block` is in a loop that waits for another wave without a barrier.
    pub fn polls(&self, block: Block) -> bool {
        self.polls[block.index()]
    }

    /// Whether `block` is in a loop with a barrier.
    pub fn repeats_barrier(&self, block: Block) -> bool {
        self.repeats_barrier[block.index()]
    }

    /// Whether the branch that ends `block` is a use of its condition's taint.
    pub fn branch_is_use(&self, block: Block) -> bool {
        self.branch_is_use[block.index()]
    }

    pub fn masks_skipped_before(&self, block: Block) -> &[Value] {
        &self.skipped[block.index()]
    }
}

fn blocks_with(function: &Function, is_wanted: impl Fn(Op) -> bool) -> Vec<bool> {
    let blocks = function.blocks.iter();
    blocks
        .map(|data| data.body.iter().any(|&value| is_wanted(function[value].op)))
        .collect()
}

/// Where the paths from the branch that ends `start` meet, unless one writes, traps or ends first.
fn region_end(function: &Function, start: Block, writes: &[bool]) -> Option<Block> {
    let successors = |block: Block| function[block].terminator.successors();
    let mut pending: BTreeSet<Block> = successors(start).into_iter().collect();
    let mut seen = pending.clone();
    loop {
        let block = pending.pop_first()?;
        if pending.is_empty() {
            return Some(block);
        }
        if writes[block.index()] || successors(block).is_empty() {
            return None;
        }
        let next = successors(block).into_iter();
        pending.extend(next.filter(|&next| seen.insert(next)));
    }
}

fn find_votes(function: &Function, cond: Value, depth: u32, masks: &mut Vec<Value>) {
    let inst = &function[cond];
    match inst.op {
        Op::Any => masks.push(inst.args[0]),
        Op::And | Op::Or | Op::Not if depth > 0 => {
            for &arg in &inst.args {
                find_votes(function, arg, depth - 1, masks);
            }
        }
        _ => {}
    }
}

/// If `exec` is a wider mask narrowed by a test of the thread's id, that wider mask, which is `None`
/// for all lanes. A thread that returned is never tested again, but one that skipped an `if` is.
pub(super) fn lanes_tested(
    function: &Function,
    uniformity: &Uniformity,
    exec: Value,
) -> Option<Option<Value>> {
    let is_test = |mut test: Value| {
        if function[test].op == Op::Not {
            test = function[test].args[0];
        }
        matches!(function[test].op, Op::ICmp(_))
            && !uniformity.is_uniform(test)
            && follows_from_ids(function, uniformity, test, MAX_DEPTH)
    };
    match (function[exec].op, &function[exec].args[..]) {
        (Op::And, &[a, b]) => match (is_test(a), is_test(b)) {
            (true, false) => Some(Some(b)),
            (false, true) => Some(Some(a)),
            _ => None,
        },
        _ => is_test(exec).then_some(None),
    }
}

/// Flags that the compiler makes up to steer returned threads come from phis and selects.
fn follows_from_ids(
    function: &Function,
    uniformity: &Uniformity,
    value: Value,
    depth: u32,
) -> bool {
    let inst = &function[value];
    let follows = |&arg: &Value| {
        function[arg].ty != Type::Bool && follows_from_ids(function, uniformity, arg, depth - 1)
    };
    uniformity.is_uniform(value)
        || matches!(inst.op, Op::Input(Input::LocalId(_)))
        || (depth > 0 && inst.op.is_pure() && inst.args.iter().all(follows))
}
