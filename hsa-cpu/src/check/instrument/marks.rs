//! Records, before the optimiser runs, what only the lifted code shows.

use ironstone_code_object::CodeObject;
use ironstone_translate::analysis::Cfg;
use ironstone_translate::ir::{Function, Op, Type};
use rustc_hash::FxHashMap;

use crate::check::site::{Event, Site};
use crate::check::source::Lines;

/// Barriers and scalar loads ignore EXEC, but it says which of the source's threads meant them.
pub(super) fn keep_exec(function: &mut Function) {
    for block in function.block_ids() {
        let mut exec = None;
        for value in std::mem::take(&mut function[block].body) {
            let (inst, origin) = (&function[value], function[value].origin);
            let is_scalar = match inst.op {
                Op::Load(_) => function.constant(inst.args[0]) == Some(1),
                op => op == Op::Barrier,
            };
            if inst.op == Op::Exec {
                exec = Some(inst.args[0]);
            } else if is_scalar && let Some(exec) = exec {
                let op = Op::Probe(Site::new(origin, Event::Mark).encode());
                let mark = function.create(op, Type::Void, &[exec], origin);
                function[block].body.push(mark);
            }
            function[block].body.push(value);
        }
    }
}

/// Unoptimised code calls `__syncthreads` and `atomicAdd`. This moves the origins of a library's
/// instructions to the call in the user's code.
pub(super) fn blame_callers(function: &mut Function, object: &CodeObject) {
    let Some(lines) = Lines::of(object.bytes()) else {
        return;
    };
    let mut known = FxHashMap::default();
    let mut is_users = |origin: u32| {
        let start = object.function_at(origin.into())?.address;
        Some(*known.entry(start).or_insert_with(|| lines.is_users(start)))
    };
    let cfg = Cfg::new(function);
    let mut latest_on_exit = vec![None; function.blocks.len()];
    for block in cfg.preorder() {
        let mut latest = latest_on_exit[cfg.idom(block).index()];
        for value in function[block].body.clone() {
            let origin = &mut function[value].origin;
            match is_users(*origin) {
                Some(true) => latest = Some(*origin),
                Some(false) => *origin = latest.unwrap_or(*origin),
                None => {}
            }
        }
        latest_on_exit[block.index()] = latest;
    }
}
