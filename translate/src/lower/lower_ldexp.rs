//! Scaling by a power of two, as multiplications.

use crate::Context;
use crate::ir::{Approx, Function, IntCond, Op, Type, Value};
use crate::rewrite::{Rewriter, with_rule};

fn scales(function: &Function) -> bool {
    (function.values()).any(|value| function[value].op == Op::Ldexp)
}

/// For a target that flushes: a constant scaling that makes every denormal normal reads the bits.
/// The math library starts so on a denormal, and `cbrtf` would go on to make a NaN of the zero.
pub fn rescue_denormals(cx: &mut Context) {
    const FRACTION_BITS: u64 = 23;
    if !scales(cx.function()) {
        return;
    }
    with_rule(cx, |rewriter, value| {
        let [x, exponent] = rewriter.operands(value, Op::Ldexp)?;
        let power = rewriter.function.constant(exponent)?;
        let is_kept = rewriter.ty(x) == Type::F32 && rewriter.op(x) != Op::Flush;
        if !is_kept || !(FRACTION_BITS..=bias(Type::F32) as u64).contains(&power) {
            return None;
        }
        let bits = rewriter.emit(Op::Bitcast, Type::I32, &[x]);
        let [sign, field, fraction] = [-0.0, f32::INFINITY, f32::MIN_POSITIVE.next_down()]
            .map(|mask| rewriter.with_constant(Op::And, bits, mask.to_bits().into()));
        let units = rewriter.emit(Op::IntToFloat { signed: true }, Type::F32, &[fraction]);
        let unit = (power - FRACTION_BITS + 1) << FRACTION_BITS;
        let unit = rewriter.with_constant(Op::Or, sign, unit);
        let unit = rewriter.emit(Op::Bitcast, Type::F32, &[unit]);
        let is_tiny = rewriter.with_constant(Op::ICmp(IntCond::Eq), field, 0);
        let rescued = rewriter.apply(Op::FMul, &[units, unit]);
        let usual = rewriter.ldexp_rule(x, exponent)?;
        Some(rewriter.select(is_tiny, rescued, usual))
    });
}

pub fn run(cx: &mut Context) {
    if cx.abilities.ldexp || !scales(cx.function()) {
        return;
    }
    // Three normal powers of two span every exponent that matters. The largest step comes last:
    // a product that was rounded before it is too small to leave anything.
    with_rule(cx, |rewriter, value| {
        let [x, mut exponent] = rewriter.operands(value, Op::Ldexp)?;
        if !rewriter.is_exact
            && let Some(scaled) = finish_exponential(rewriter, x, exponent)
        {
            return Some(scaled);
        }
        let bias = bias(rewriter.ty(x));
        let steps = [(); 3].map(|()| {
            let floored = rewriter.with_constant(Op::MaxS, exponent, (1 - bias) as u64);
            let step = rewriter.with_constant(Op::MinS, floored, bias as u64);
            exponent = rewriter.apply(Op::Sub, &[exponent, step]);
            step
        });
        Some(steps.into_iter().rev().fold(x, |x, step| {
            let factor = rewriter.power_of_two(rewriter.ty(x), step);
            rewriter.apply(Op::FMul, &[x, factor])
        }))
    });
}

/// `expf` ends in `exp2(p - round(p)) * 2^round(p)`. The first factor is near one, or a NaN if the
/// exponent is, so two steps do; and adding a large constant converts the exponent to an integer.
fn finish_exponential(rewriter: &mut Rewriter<'_>, x: Value, exponent: Value) -> Option<Value> {
    const UNITS_IN_LAST_PLACE: f32 = 12_582_912.0;
    let [reduced] = rewriter.operands(x, Op::Approx(Approx::Exp2))?;
    let [whole] = rewriter.operands(exponent, Op::FloatToInt { signed: true })?;
    if rewriter.op(whole) != Op::RoundEven || !is_term_of(rewriter, whole, reduced, 4) {
        return None;
    }
    let steps = [
        (Op::FMax, -252.0),
        (Op::FMin, 254.0),
        (Op::FAdd, UNITS_IN_LAST_PLACE + 254.0),
    ];
    let biased = steps.into_iter().fold(whole, |value, (op, constant)| {
        rewriter.with_constant(op, value, constant.to_bits().into())
    });
    let bits = rewriter.emit(Op::Bitcast, Type::I32, &[biased]);
    let [halved, both] = [22, 23].map(|count| rewriter.with_constant(Op::Shl, bits, count));
    let first = rewriter.with_constant(Op::And, halved, f32::INFINITY.to_bits().into());
    let second = rewriter.apply(Op::Sub, &[both, first]);
    Some([first, second].into_iter().fold(x, |x, bits| {
        let factor = rewriter.emit(Op::Bitcast, Type::F32, &[bits]);
        rewriter.apply(Op::FMul, &[x, factor])
    }))
}

fn is_term_of(rewriter: &Rewriter<'_>, term: Value, sum: Value, depth: u32) -> bool {
    let inst = &rewriter.function[sum];
    let is_sum = depth > 0
        && matches!(
            inst.op,
            Op::FAdd | Op::FSub | Op::FNeg | Op::Fma | Op::Select
        );
    sum == term
        || is_sum
            && inst
                .args
                .iter()
                .any(|&arg| is_term_of(rewriter, term, arg, depth - 1))
}

fn bias(ty: Type) -> i32 {
    if ty == Type::F32 { 127 } else { 1023 }
}

impl Rewriter<'_> {
    /// The math library mostly scales by a constant, or by one of two.
    pub(crate) fn ldexp_rule(&mut self, x: Value, exponent: Value) -> Option<Value> {
        let ty = self.ty(x);
        // A choice of 0 and 32 is compiled as a shifted flag.
        let exponent = match self.constant_operand(exponent, Op::Shl) {
            Some((flag, count))
                if let Some([cond, then, otherwise]) = self.operands(flag, Op::Select) =>
            {
                let [then, otherwise] =
                    [then, otherwise].map(|arm| self.with_constant(Op::Shl, arm, count));
                self.select(cond, then, otherwise)
            }
            _ => exponent,
        };
        let is_normal = |exponent: Value| {
            let constant = self.function.constant(exponent);
            constant.is_some_and(|bits| (1 - bias(ty)..=bias(ty)).contains(&(bits as i32)))
        };
        let factor = match self.operands(exponent, Op::Select) {
            Some([cond, then, otherwise]) if is_normal(then) && is_normal(otherwise) => {
                let [then, otherwise] =
                    [then, otherwise].map(|exponent| self.power_of_two(ty, exponent));
                self.select(cond, then, otherwise)
            }
            _ if is_normal(exponent) || self.bits(exponent).max() <= bias(ty) as u64 => {
                self.power_of_two(ty, exponent)
            }
            _ => return None,
        };
        Some(self.apply(Op::FMul, &[x, factor]))
    }

    /// `exponent` is that of a normal number.
    fn power_of_two(&mut self, ty: Type, exponent: Value) -> Value {
        let biased = self.with_constant(Op::Add, exponent, bias(ty) as u64);
        let bits = if ty == Type::F32 {
            self.with_constant(Op::Shl, biased, 23)
        } else {
            let words = [
                self.constant(Type::I32, 0),
                self.with_constant(Op::Shl, biased, 20),
            ];
            self.emit(Op::Pack, Type::I64, &words)
        };
        self.emit(Op::Bitcast, ty, &[bits])
    }
}
