//! Where another wave can be writing shared memory.

use super::slice::{Part, Slice};
use crate::Context;
use crate::ir::{Block, Function, Input, Op, Space, Value};

/// For each block: whether shared memory may be written while a wave is at its start. It is not,
/// as during the search of a tile, if nothing writes it between the barriers around that place.
pub(crate) fn shared_memory_may_change(cx: &Context, homes: &[Block]) -> Vec<bool> {
    let function = cx.function();
    if !waves_meet_at_the_same_barriers(cx, homes) {
        return vec![function.has(|op| op.writes(Space::Shared)); function.blocks.len()];
    }
    let writes = |value: &Value| function[*value].op.writes(Space::Shared);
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
        if !has_barrier(function, block) {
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

pub(crate) fn has_barrier(function: &Function, block: Block) -> bool {
    (function[block].body.iter()).any(|&value| function[value].op == Op::Barrier)
}

/// The hardware only counts arrivals, so specialised waves may each have barriers of their own.
fn waves_meet_at_the_same_barriers(cx: &Context, homes: &[Block]) -> bool {
    let function = cx.function();
    let barriers = Vec::from_iter(function.block_ids().filter(|&it| has_barrier(function, it)));
    let mut leads_to_barrier = vec![false; function.blocks.len()];
    let mut work = barriers.clone();
    while let Some(block) = work.pop() {
        if !std::mem::replace(&mut leads_to_barrier[block.index()], true) {
            work.extend(&function[block].preds);
        }
    }
    // A wave that has no barrier ahead of it is at no other one.
    let mut slice = Slice::new(cx, homes, |block, part| {
        let mut successors = function[block].terminator.successors().into_iter();
        part == Part::Values || successors.all(|next| leads_to_barrier[next.index()])
    });
    barriers
        .iter()
        .for_each(|&block| slice.add_control_of(block));
    !slice.any(|value| match function[value].op {
        Op::Input(Input::WaveId | Input::LocalId(_) | Input::LaneId) | Op::Clock => true,
        Op::Load(access) => access.coherent || access.space != Space::Global,
        op => op.has_effect(),
    })
}
