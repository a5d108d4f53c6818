//! Decides whether a kernel's lanes need each other, and drops the lifter's marks of EXEC.
//!
//! They do not if they share no memory, which `insert_wave_fences` has settled, if no register is read
//! across lanes, and if each may answer the votes [for itself](crate::analysis::Independence).

use crate::Context;
use crate::analysis::Independence;
use crate::ir::{FenceKind, Op, Space, Value};
use crate::simt::keep_across_lanes;

pub fn run(cx: &mut Context) {
    if cx.is_exact() || cx.is_instrumented() {
        cx.remark("runs as whole waves, as its mode asks");
        let function = cx.edit_instructions();
        (function.needs_other_lanes, function.exchanges_registers) = (true, true);
        return function.remove(|op| op == Op::Exec);
    }
    cx.edit_instructions().renumber();
    let (function, diverges) = (cx.function(), cx.abilities.divergence);
    let is_certain = !diverges && function.has(|op| matches!(op, Op::Shuffle | Op::Matrix(_)));
    let Independence { kept, unused } = match !is_certain && function.has(Op::is_cross_lane) {
        true => Independence::new(cx),
        false => Independence::default(),
    };
    let uniformity = cx.active_uniformity();
    let is_exchange = |value: &Value| match function[*value].op {
        _ if unused.binary_search(value).is_ok() => false,
        Op::Any => false,
        Op::ReadFirstLane => !uniformity.is_uniform(function[*value].args[1]),
        op => op.is_cross_lane(),
    };
    let exchange = (function.values().find(is_exchange)).or(kept.keys().next().copied());
    let through_memory = || (function.values()).find(|&it| function[it].op.needs_whole_wave());
    let reason = exchange.or_else(through_memory);
    let describe = |value: Value| {
        let (what, origin) = (describe(function[value].op), function[value].origin);
        let why = kept.get(&value).map(|reason| format!(", which {reason}"));
        format!(
            "runs as whole waves, for {what} at {origin:#x}{}",
            why.unwrap_or_default()
        )
    };
    let independent = "has no lane that needs another, so it can run at any width";
    cx.remark(reason.map_or(independent.into(), describe));
    let function = cx.edit_instructions();
    function.exchanges_registers = exchange.is_some();
    function.needs_other_lanes = reason.is_some();
    for value in unused {
        function[value].op = Op::Const(0);
        function[value].args.clear();
    }
    if diverges {
        // Only a thread that carries one lane of 32 takes its own value for the first lane's.
        let has_own_answer =
            |&it: &Value| function[it].op == Op::Any || function.facts.wave_size == 32;
        let kept = Vec::from_iter(kept.into_keys().filter(has_own_answer));
        keep_across_lanes(function, kept);
    }
    function.remove(|op| op == Op::Exec);
}

fn describe(op: Op) -> &'static str {
    match op {
        Op::Any | Op::Ballot => "a vote",
        Op::Barrier => "a barrier",
        Op::Fence(FenceKind::Wave) => "an access that may meet another lane's",
        Op::Fence(_) => "a fence",
        Op::Sleep => "a loop that may wait",
        _ if op.space() == Some(Space::Shared) => "an access to shared memory",
        _ if op.space().is_some() => "a coherent access",
        _ if op.reads_other_lanes() => "a read of other lanes' registers",
        _ => "a use of a lane's position",
    }
}
