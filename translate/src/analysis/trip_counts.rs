//! Counts the rounds of loops whose bounds are constants.

use crate::ir::{Block, Function, Op, Terminator, Value, evaluate};

/// Loops that run longer count as unbounded.
const MAX_REPEATS: u64 = 4096;
/// How many operations may lie between a counter and the test on it.
const MAX_TEST_DEPTH: u32 = 3;

/// The start and the step of a phi that its second edge gives itself plus a constant.
pub(crate) fn induction(function: &Function, phi: Value) -> Option<(Value, u64)> {
    let (Op::Phi, &[start, next]) = (function[phi].op, &function[phi].args[..]) else {
        return None;
    };
    let (base, step) = function.split_offset(next);
    (base == phi).then_some((start, step))
}

/// The most times in a row that `header` can be entered by its second edge.
pub(crate) fn most_repeats(function: &Function, header: Block) -> Option<u64> {
    let [_, mut latch] = function[header].preds[..] else {
        return None;
    };
    let mut onward = header;
    while let (Terminator::Jump(_), &[only]) =
        (function[latch].terminator, &function[latch].preds[..])
    {
        (onward, latch) = (latch, only);
    }
    let Terminator::Branch { cond, then, .. } = function[latch].terminator else {
        return None;
    };
    let stay = u64::from(then == onward);
    function[header].phis.iter().find_map(|&counter| {
        let (start, step) = induction(function, counter)?;
        let start = function.constant(start)?;
        for repeats in 0..=MAX_REPEATS {
            let count =
                start.wrapping_add(step.wrapping_mul(repeats)) & function[counter].ty.ones();
            if value_of(function, cond, (counter, count), MAX_TEST_DEPTH)? != stay {
                return Some(repeats);
            }
        }
        None
    })
}

/// The bits of `value`, if they follow from those of one other.
fn value_of(function: &Function, value: Value, known: (Value, u64), depth: u32) -> Option<u64> {
    if value == known.0 {
        return Some(known.1);
    }
    let inst = &function[value];
    let Some(&first) = inst.args.first() else {
        return function.constant(value);
    };
    let deeper = depth.checked_sub(1)?;
    let args: Option<Vec<_>> = inst
        .args
        .iter()
        .map(|&arg| value_of(function, arg, known, deeper))
        .collect();
    let is_integer_op = inst.op.is_pure() && !function[first].ty.is_float();
    evaluate(inst.op, inst.ty, function[first].ty, &args?).filter(|_| is_integer_op)
}
