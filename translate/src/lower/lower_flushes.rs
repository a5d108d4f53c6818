//! Removes the flushes of denormals that change nothing, and spells out the rest.

use crate::Context;
use crate::analysis::tainted;
use crate::ir::{Function, IntCond, Op, Type, Value, evaluate};
use crate::rewrite::with_rule;

pub fn run(cx: &mut Context) {
    let (function, target_flushes) = (cx.function(), cx.abilities.flushing);
    if !function.has(|op| op == Op::Flush) {
        return;
    }
    let is_flushed_anyway = |value: Value| target_flushes && function[value].ty == Type::F32;
    let is_computed = |value: Value| {
        let mut operands = function[value].args.iter();
        operands.any(|&operand| function[operand].ty.is_float())
    };
    let may_be_denormal = tainted(
        function,
        |value| {
            may_make_denormal(function, value) && !(is_flushed_anyway(value) && is_computed(value))
        },
        |value| copies(function[value].op),
    );
    // `max(x, x)` is the compiler's way to ask for a flush alone, whose bits it then looks at.
    let mut is_copied = vec![false; function.insts.len()];
    for user in function.values().map(|value| &function[value]) {
        if matches!(user.op, Op::Phi | Op::Select | Op::Bitcast | Op::Store(_)) {
            user.args
                .iter()
                .for_each(|arg| is_copied[arg.index()] = true);
        }
    }
    let is_needed = |flush: Value| {
        let inst = &function[flush];
        inst.op == Op::Flush
            && may_be_denormal[inst.args[0].index()]
            && (is_copied[flush.index()] || !is_flushed_anyway(flush))
    };
    let needed: Vec<bool> = (0..function.insts.len() as u32)
        .map(|index| is_needed(Value(index)))
        .collect();
    with_rule(cx, |rewriter, value| {
        let [x] = rewriter.operands(value, Op::Flush)?;
        if !needed[value.index()] && !rewriter.is_exact {
            return Some(x);
        }
        let ty = rewriter.ty(x);
        let (integer, exponent) = match ty {
            Type::F32 => (Type::I32, f32::INFINITY.to_bits().into()),
            _ => (Type::I64, f64::INFINITY.to_bits()),
        };
        let bits = rewriter.emit(Op::Bitcast, integer, &[x]);
        let field = rewriter.with_constant(Op::And, bits, exponent);
        let is_tiny = rewriter.with_constant(Op::ICmp(IntCond::Eq), field, 0);
        let sign = rewriter.with_constant(Op::And, bits, 1 << (ty.bits() - 1));
        let flushed = rewriter.select(is_tiny, sign, bits);
        Some(rewriter.emit(Op::Bitcast, ty, &[flushed]))
    });
}

/// Whether the result is a denormal only if an operand is.
fn copies(op: Op) -> bool {
    matches!(
        op,
        Op::Phi | Op::Select | Op::FNeg | Op::FAbs | Op::FMin | Op::FMax
    )
}

fn may_make_denormal(function: &Function, value: Value) -> bool {
    let inst = &function[value];
    match inst.op {
        _ if !inst.ty.is_float() => false,
        Op::Const(bits) => evaluate(Op::Flush, inst.ty, inst.ty, &[bits]) != Some(bits),
        Op::Flush | Op::Undef | Op::IntToFloat { .. } | Op::HalfToFloat => false,
        Op::Floor | Op::Ceil | Op::Trunc | Op::RoundEven => false,
        op => !copies(op),
    }
}
