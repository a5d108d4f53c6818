//! Moves each load, with the work on its address, down to its first use.
//!
//! A GPU's compiler starts loads early, and has the registers for that. A processor starts them
//! early by itself, and would spill them meanwhile.

use crate::Context;
use crate::ir::{Function, Op, Value};

pub fn run(cx: &mut Context) {
    let function = cx.edit_instructions();
    let mut is_waiting = vec![false; function.insts.len()];
    let can_wait = movable(function);
    for block in function.block_ids() {
        let (mut body, mut waiting) = (Vec::new(), Vec::new());
        for value in std::mem::take(&mut function[block].body) {
            is_waiting[value.index()] = true;
            if can_wait[value.index()] {
                waiting.push(value);
                continue;
            }
            if !function[value].op.is_pure() {
                for earlier in waiting.drain(..) {
                    place(function, earlier, &mut is_waiting, &mut body);
                }
            }
            place(function, value, &mut is_waiting, &mut body);
        }
        for value in waiting {
            place(function, value, &mut is_waiting, &mut body);
        }
        function[block].body = body;
    }
}

pub(super) fn is_plain_load(op: Op) -> bool {
    matches!(op, Op::Load(access) if !access.coherent)
}

/// Plain loads, what only takes their results apart, and what only their addresses need.
fn movable(function: &Function) -> Vec<bool> {
    let mut has_other_use = vec![false; function.insts.len()];
    let mut movable = vec![false; function.insts.len()];
    let order: Vec<_> = function.values().collect();
    for &value in order.iter().rev() {
        let inst = &function[value];
        let is_load = is_plain_load(inst.op);
        let is_address = inst.op.is_pure() && inst.ty.is_int() && !has_other_use[value.index()];
        let is_part = matches!(inst.op, Op::Word(_) | Op::Bitcast);
        movable[value.index()] = is_load || is_address || is_part;
        if !is_load && !is_address {
            (inst.args.iter()).for_each(|arg| has_other_use[arg.index()] = true);
        }
    }
    movable
}

/// Appends `value` if it is waiting, after those of its operands that are.
pub(super) fn place(
    function: &Function,
    value: Value,
    is_waiting: &mut [bool],
    body: &mut Vec<Value>,
) {
    let mut path = vec![value];
    while let Some(&last) = path.last() {
        let args = &function[last].args;
        match args.iter().find(|arg| is_waiting[arg.index()]) {
            Some(&arg) if is_waiting[last.index()] => path.push(arg),
            _ => {
                if std::mem::take(&mut is_waiting[last.index()]) {
                    body.push(last);
                }
                path.pop();
            }
        }
    }
}
