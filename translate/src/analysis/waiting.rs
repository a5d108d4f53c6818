//! Finds the loops in which a wave waits.

use crate::ir::{Block, BlockData, Function, Op, Space, Terminator, Value};
use rustc_hash::FxHashSet;

/// The back edges of the loops that can be waiting for another wave or for the host. Blocks are in
/// reverse postorder.
pub fn waiting_loops(function: &Function) -> Vec<(Block, Block)> {
    let may_change = shared_memory_may_change(function);
    let waits = |&(latch, header): &(Block, Block)| {
        is_polling(function, header, latch)
            || may_change[header.index()] && leaves_on_shared_memory(function, header, latch)
    };
    back_edges(function).filter(waits).collect()
}

/// Those of them that show it, by sleeping or by reading one place again and again.
pub fn polling_loops(function: &Function) -> Vec<(Block, Block)> {
    let loops = back_edges(function);
    loops
        .filter(|&(latch, header)| is_polling(function, header, latch))
        .collect()
}

fn is_polling(function: &Function, header: Block, latch: Block) -> bool {
    let blocks = &function.blocks[header.index()..=latch.index()];
    polls(function, blocks, |_| false, |_| true)
}

fn back_edges(function: &Function) -> impl Iterator<Item = (Block, Block)> {
    function.block_ids().flat_map(|from| {
        let successors = function[from].terminator.successors().into_iter();
        successors
            .filter(move |&to| to <= from)
            .map(move |to| (from, to))
    })
}

/// Whether a loop without a barrier ends on anything that it reads from shared memory.
fn leaves_on_shared_memory(function: &Function, header: Block, latch: Block) -> bool {
    let blocks = &function.blocks[header.index()..=latch.index()];
    let is_shared = |load: Value| function[load].op.space() == Some(Space::Shared);
    let is_exit = |block: &BlockData| {
        let mut successors = block.terminator.successors().into_iter();
        successors.any(|next| !(header..=latch).contains(&next))
    };
    !blocks.iter().any(|block| has_barrier(function, block))
        && polls(function, blocks, is_shared, is_exit)
}

fn has_barrier(function: &Function, block: &BlockData) -> bool {
    (block.body.iter()).any(|&value| function[value].op == Op::Barrier)
}

/// For each block: whether shared memory is written between the barriers around its start. If not,
/// as during a search of a tile, no other wave can end a loop there.
fn shared_memory_may_change(function: &Function) -> Vec<bool> {
    let writes = |value: &Value| {
        let op = function[*value].op;
        op.space() == Some(Space::Shared) && !matches!(op, Op::Load(_))
    };
    let is_barrier = |value: &Value| function[*value].op == Op::Barrier;
    // Of the stretch before each block's first barrier, and of the one after its last.
    let stretches = function.blocks.iter().map(|block| {
        let mut stretches = block.body.split(is_barrier);
        let first = stretches.next().unwrap_or_default();
        [first, stretches.next_back().unwrap_or(first)].map(|it| it.iter().any(writes))
    });
    let mut may_change = Vec::from_iter(stretches);
    let mut work = Vec::from_iter(function.block_ids());
    while let Some(block) = work.pop() {
        let (data, [mut first, mut last]) = (&function[block], may_change[block.index()]);
        if !has_barrier(function, data) {
            [first, last] = [first || last; 2];
            may_change[block.index()] = [first, last];
        }
        let before = data.preds.iter().filter(|_| first).map(|&pred| (pred, 1));
        let after = data.terminator.successors().into_iter().filter(|_| last);
        for (neighbour, side) in before.chain(after.map(|next| (next, 0))) {
            if !std::mem::replace(&mut may_change[neighbour.index()][side], true) {
                work.push(neighbour);
            }
        }
    }
    may_change.into_iter().map(|[first, _]| first).collect()
}

/// Whether a loop sleeps, or has a branch that `matters` on something that it polls.
fn polls(
    function: &Function,
    blocks: &[BlockData],
    is_polled_load: impl Fn(Value) -> bool,
    matters: impl Fn(&BlockData) -> bool,
) -> bool {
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
                Op::Load(access) if access.coherent || is_polled_load(value) => true,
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
    has(|op| op == Op::Sleep) || blocks.iter().any(|block| matters(block) && branches(block))
}
