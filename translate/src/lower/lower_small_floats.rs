//! Spells out the conversion of a float of eight bits or fewer to a single.

use crate::Context;
use crate::ir::{FloatFormat, IntCond, Op, SmallFloat, Type, Value};
use crate::rewrite::{Rewriter, with_rule};

pub fn run(cx: &mut Context) {
    if !cx.function().has(|op| matches!(op, Op::Widen(_))) {
        return;
    }
    with_rule(cx, |rewriter, value| match rewriter.op(value) {
        Op::Widen(element) => Some(widen(
            rewriter,
            element.small_float()?,
            rewriter.arg(value, 0),
        )),
        _ => None,
    });
}

fn widen(rewriter: &mut Rewriter<'_>, format: SmallFloat, bits: Value) -> Value {
    let single = FloatFormat::SINGLE;
    let (sign, greatest) = (u64::from(format.sign()), u64::from(format.greatest));
    let fraction_bits = format.fraction_bits as i32;
    let magnitude = rewriter.with_constant(Op::And, bits, sign - 1);

    let aligned = (single.fraction_bits - fraction_bits) as u64;
    let aligned = rewriter.with_constant(Op::Shl, magnitude, aligned);
    let normal = rewriter.with_constant(Op::Add, aligned, single.power_of_two(-format.bias));
    let steps = rewriter.emit(Op::IntToFloat { signed: true }, Type::F32, &[magnitude]);
    let step = single.power_of_two(1 - format.bias - fraction_bits);
    let denormal = rewriter.with_constant(Op::FMul, steps, step);
    let denormal = rewriter.emit(Op::Bitcast, Type::I32, &[denormal]);
    let is_denormal = rewriter.with_constant(Op::ICmp(IntCond::LtU), magnitude, 1 << fraction_bits);
    let mut wide = rewriter.select(is_denormal, denormal, normal);

    let nan = rewriter.constant(Type::I32, f32::NAN.to_bits().into());
    if format.has_unsigned_zero {
        let own = rewriter.with_constant(Op::And, bits, 2 * sign - 1);
        let is_nan = rewriter.with_constant(Op::ICmp(IntCond::Eq), own, sign);
        wide = rewriter.select(is_nan, nan, wide);
    } else if greatest < sign - 1 {
        let special = match format.has_infinity {
            true => rewriter.with_constant(Op::Or, aligned, single.infinity()),
            false => nan,
        };
        let is_finite = rewriter.with_constant(Op::ICmp(IntCond::LeU), magnitude, greatest);
        wide = rewriter.select(is_finite, wide, special);
    }
    let sign = rewriter.with_constant(Op::And, bits, sign);
    let sign = rewriter.with_constant(Op::Shl, sign, (32 - format.bits).into());
    let signed = rewriter.apply(Op::Or, &[wide, sign]);
    rewriter.emit(Op::Bitcast, Type::F32, &[signed])
}
