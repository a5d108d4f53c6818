//! Keeps a wave in lockstep where its lanes may exchange data through memory.
//!
//! A wave's barrier, such as `__syncwarp`, compiles to no instruction. So a fence goes between any two
//! accesses of which one writes, unless no two lanes can touch the same bytes with them.

use rustc_hash::FxHashSet;

use crate::Context;
use crate::analysis::Aliasing;
use crate::analysis::hazards::{self, Earlier, Effect};
use crate::ir::{AtomicOp, FenceKind, Function, Op, Space, Value};

pub fn run(cx: &mut Context) {
    let function = cx.function();
    // A wave that is one vector has no use for a fence, if it is whole in any case.
    let is_whole = || cx.is_exact() || cx.is_instrumented() || function.has(Op::needs_whole_wave);
    if !cx.abilities.divergence && is_whole() {
        return;
    }
    let mut aliasing = Aliasing::new(cx);
    let is_written = |&value: &Value| {
        let op = function[value].op;
        op.space() == Some(Space::Global) && (op.has_effect() || aliasing.may_be_written(value))
    };
    let global = FxHashSet::from_iter(function.values().filter(is_written));
    let used = FxHashSet::from_iter(function.values().flat_map(|it| &function[it].args).copied());
    let mut conflict = |earlier: Earlier, later: Value| {
        !commute(function, &used, [earlier.access, later])
            && (cx.is_exact() || aliasing.may_cross_lanes(earlier, later))
    };
    let mut fenced = hazards::find(
        function,
        effect(function, |it| global.contains(&it)),
        &mut conflict,
    );

    // Lanes that are together order their own shared accesses as they go. They are together at two
    // accesses of which one leads to the other, on a device that promises to bring them together.
    let (cfg, homes) = (cx.cfg(), function.defining_blocks());
    let are_together = |first: Value, second: Value| {
        let [first, second] = [first, second].map(|access| homes[access.index()]);
        cx.abilities.reconverges && (cfg.dominates(first, second) || cfg.dominates(second, first))
    };
    let is_shared = |value: Value| function[value].op.space() == Some(Space::Shared);
    fenced.extend(hazards::find(
        function,
        effect(function, is_shared),
        |earlier, later| !are_together(earlier.access, later) && conflict(earlier, later),
    ));

    let preconditions = aliasing.into_preconditions();
    if fenced.is_empty() || cx.abilities.divergence || !cx.assumptions.is_conditional {
        cx.require(preconditions);
    }
    (cx.edit_instructions()).insert_before(&fenced, Op::Fence(FenceKind::Wave));
}

fn effect(function: &Function, matters: impl Fn(Value) -> bool) -> impl Fn(Value) -> Effect {
    move |value| match function[value].op {
        Op::Barrier | Op::Fence(_) => Effect::Orders,
        _ if matters(value) => Effect::Access,
        _ => Effect::None,
    }
}

/// Whether two atomics leave the same bits in either order, and nothing reads what they found.
fn commute(function: &Function, used: &FxHashSet<Value>, pair: [Value; 2]) -> bool {
    use AtomicOp::*;
    let [first, second] = pair.map(|access| match function[access].op {
        _ if used.contains(&access) => None,
        Op::Atomic(_, Sub) => Some((Add, function[access].ty)),
        Op::Atomic(_, op @ (Add | And | Or | Xor | MinS | MinU | MaxS | MaxU | FMin | FMax)) => {
            Some((op, function[access].ty))
        }
        _ => None,
    });
    first.is_some() && first == second
}
