//! Spells out dot products as multiply-adds, for a target that lacks them.

use super::elements::unpack;
use crate::Context;
use crate::ir::{Dot, Op, Type, Value};
use crate::rewrite::{Rewriter, with_rule};

pub fn run(cx: &mut Context) {
    let has_byte_dots = cx.abilities.byte_dot_products;
    let is_of_bytes = |dot: Dot| dot.left.bits() == 8 && !dot.left.is_float();
    let lacking = |op| match op {
        Op::Dot(dot) if !(has_byte_dots && is_of_bytes(dot) && !dot.saturates) => Some(dot),
        _ => None,
    };
    if !cx.function().has(|op| lacking(op).is_some()) {
        return;
    }
    with_rule(cx, |rewriter, value| {
        let dot = lacking(rewriter.op(value))?;
        let operands = rewriter.operands(value, Op::Dot(dot))?;
        Some(sum_products(rewriter, dot, operands))
    });
}

fn sum_products(rewriter: &mut Rewriter<'_>, dot: Dot, operands: [Value; 3]) -> Value {
    let [left, right, accumulator] = operands;
    let left = unpack(rewriter, dot.left, &[left]);
    let pairs = left.into_iter().zip(unpack(rewriter, dot.right, &[right]));
    if dot.left.is_float() {
        return pairs.fold(accumulator, |sum, (a, b)| {
            rewriter.apply(Op::Fma, &[a, b, sum])
        });
    }
    let widen = |rewriter: &mut Rewriter<'_>, word: Value| match (dot.saturates, dot.is_signed()) {
        (false, _) => word,
        (true, true) => rewriter.emit(Op::SignExtend, Type::I64, &[word]),
        (true, false) => rewriter.emit(Op::ZeroExtend, Type::I64, &[word]),
    };
    let sum = pairs.fold(widen(rewriter, accumulator), |sum, (a, b)| {
        let product = rewriter.apply(Op::Mul, &[a, b]);
        let product = widen(rewriter, product);
        rewriter.apply(Op::Add, &[sum, product])
    });
    if !dot.saturates {
        return sum;
    }
    let (least, greatest) = dot.limits();
    let floored = rewriter.with_constant(Op::MaxS, sum, least as u64);
    let limited = rewriter.with_constant(Op::MinS, floored, greatest as u64);
    rewriter.emit(Op::Lo, Type::I32, &[limited])
}
