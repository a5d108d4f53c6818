//! Arithmetic on halves, in single precision.

use crate::Context;
use crate::ir::{FloatCond, HalfOp, Op, Type, Value};
use crate::rewrite::{Rewriter, with_rule};

pub fn run(cx: &mut Context) {
    let is_on_halves = |op| matches!(op, Op::Half(_) | Op::HalfPair(_));
    let is_spoilt = cx.abilities.flushing_spoils_halves && cx.function().facts.flushes_singles;
    if cx.abilities.halves && !is_spoilt || !cx.function().has(is_on_halves) {
        return;
    }
    with_rule(cx, |rewriter, value| match rewriter.op(value) {
        Op::Half(op) => Some(one_half(rewriter, op, value, 0)),
        Op::HalfPair(op) => {
            let [low, high] = [0, 16].map(|shift| one_half(rewriter, op, value, shift));
            let high = rewriter.with_constant(Op::Shl, high, 16);
            Some(rewriter.apply(Op::Or, &[low, high]))
        }
        _ => None,
    });
}

/// `op` of the halves at bit `shift` of the operands of `value`. A single holds the product of two
/// halves, and so many digits of their sum that rounding twice does no harm.
fn one_half(rewriter: &mut Rewriter<'_>, op: HalfOp, value: Value, shift: u64) -> Value {
    let mut operands = rewriter.function[value].args.clone();
    for operand in &mut operands {
        let half = rewriter.with_constant(Op::ShrU, *operand, shift);
        *operand = rewriter.emit(Op::HalfToFloat, Type::F32, &[half]);
    }
    let single = match op {
        HalfOp::Add => rewriter.apply(Op::FAdd, &operands),
        HalfOp::Sub => rewriter.apply(Op::FSub, &operands),
        HalfOp::Mul => rewriter.apply(Op::FMul, &operands),
        HalfOp::Fma => {
            let product = rewriter.apply(Op::FMul, &operands[..2]);
            sum_to_odd(rewriter, product, operands[2])
        }
    };
    rewriter.emit(Op::FloatToHalf, Type::I32, &[single])
}

/// `a + b`, rounded to the neighbour whose last bit is set if it is not exact.
fn sum_to_odd(rewriter: &mut Rewriter<'_>, a: Value, b: Value) -> Value {
    let sum = rewriter.apply(Op::FAdd, &[a, b]);
    let b_part = rewriter.apply(Op::FSub, &[sum, a]);
    let a_part = rewriter.apply(Op::FSub, &[sum, b_part]);
    let errors = [[a, a_part], [b, b_part]].map(|terms| rewriter.apply(Op::FSub, &terms));
    let error = rewriter.apply(Op::FAdd, &errors);
    let zero = rewriter.constant(Type::F32, 0);
    let is_inexact = rewriter.emit(Op::FCmp(FloatCond::Ne), Type::Bool, &[error, zero]);

    let [bits, error] = [sum, error].map(|float| rewriter.emit(Op::Bitcast, Type::I32, &[float]));
    let signs = rewriter.apply(Op::Xor, &[bits, error]);
    let is_too_large = rewriter.with_constant(Op::ShrU, signs, 31);
    let truncated = rewriter.apply(Op::Sub, &[bits, is_too_large]);
    let odd = rewriter.with_constant(Op::Or, truncated, 1);
    let odd = rewriter.emit(Op::Bitcast, Type::F32, &[odd]);
    rewriter.select(is_inexact, odd, sum)
}
