//! Splits a pointer that a loop advances by a constant into its start and one offset for all lanes.
//!
//! What is worked out from the lanes' addresses is then the same in every round, and leaves the loop.

use crate::Context;
use crate::ir::{Function, Op, Type, Value};

pub fn run(cx: &mut Context) {
    let uniformity = cx.uniformity();
    let function = cx.edit_instructions();
    let homes = function.defining_blocks();
    for block in function.block_ids() {
        for position in 0..function[block].phis.len() {
            let pointer = function[block].phis[position];
            let Some((back, step)) = advance(function, pointer) else {
                continue;
            };
            if uniformity.is_uniform(pointer) {
                continue;
            }
            let (mut args, origin) = (function[pointer].args.clone(), function[pointer].origin);
            let (start, next) = (args[1 - back], args[back]);
            let zero = function.create(Op::Const(0), Type::I64, &[], origin);
            let offset = function.create(Op::Phi, Type::I64, &[], origin);
            let next_offset = function.create(Op::Add, Type::I64, &[offset, step], origin);
            (args[1 - back], args[back]) = (zero, next_offset);
            function[offset].args = args;
            function[pointer].op = Op::Add;
            function[pointer].args = [offset, start][..].into();

            let before = function[block].preds[1 - back];
            function[before].body.push(zero);
            function[homes[next.index()]].body.push(next_offset);
            function[block].phis[position] = offset;
            function[block].body.insert(0, pointer);
        }
    }
}

/// For a pointer with one way into its loop and one way round: which operand is the latter, and its step.
fn advance(function: &Function, phi: Value) -> Option<(usize, Value)> {
    let inst = &function[phi];
    if inst.ty != Type::I64 || inst.args.len() != 2 {
        return None;
    }
    let step_of = |&next: &Value| match (function[next].op, &function[next].args[..]) {
        (Op::Add, &[own, step]) if own == phi => function.constant(step).map(|_| step),
        _ => None,
    };
    match [0, 1].map(|at| step_of(&inst.args[at])) {
        [Some(step), None] => Some((0, step)),
        [None, Some(step)] => Some((1, step)),
        _ => None,
    }
}
