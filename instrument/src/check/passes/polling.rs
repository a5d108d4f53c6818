//! Recognises the loops that poll on purpose, whose reads are no races.

use ironstone_translate::ir::{BlockData, Function, Op, Space, Terminator};
use rustc_hash::FxHashSet;

/// Whether a loop sleeps, or branches on a place that it reads again and again.
pub(super) fn polls(function: &Function, blocks: &[&BlockData]) -> bool {
    let values = || blocks.iter().flat_map(|block| block.values());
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
    has(|op| op == Op::Sleep) || blocks.iter().any(|block| branches(block))
}
