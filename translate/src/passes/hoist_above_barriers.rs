//! Moves arithmetic on loaded values back above the barrier that the scheduler sank it past.
//!
//! A CPU has to save whatever is live across a barrier: one sum, or all the terms of it.

use crate::Context;
use crate::ir::{Function, Op, Value};
use rustc_hash::{FxHashMap, FxHashSet};

pub fn run(cx: &mut Context) {
    if !cx.function().has(|op| op == Op::Barrier) {
        return;
    }
    let function = cx.edit_instructions();
    for block in function.block_ids() {
        let body = &function[block].body;
        if body.iter().any(|&value| function[value].op == Op::Barrier) {
            let stages = stages(function, body);
            let Function { blocks, insts, .. } = function;
            blocks[block.index()]
                .body
                .sort_by_key(|value| (stages[value], insts[value.index()].op == Op::Barrier));
        }
    }
}

/// How many of the block's barriers each of its instructions should follow.
fn stages(function: &Function, body: &[Value]) -> FxHashMap<Value, u32> {
    let mut stages = FxHashMap::default();
    let mut loaded = FxHashSet::default();
    let mut current = 0;
    for &value in body {
        let inst = &function[value];
        let mut stage = current;
        if inst.op.is_pure() && inst.args.iter().any(|arg| loaded.contains(arg)) {
            loaded.insert(value);
            stage = inst
                .args
                .iter()
                .filter_map(|arg| stages.get(arg).copied())
                .max()
                .unwrap_or(current);
        } else if inst.op == Op::Bitcast {
            stage = stages.get(&inst.args[0]).copied().unwrap_or(0);
        } else if matches!(inst.op, Op::Load(_)) {
            loaded.insert(value);
        }
        stages.insert(value, stage);
        current += u32::from(inst.op == Op::Barrier);
    }
    stages
}
