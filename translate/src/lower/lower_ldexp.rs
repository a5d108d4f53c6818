//! Scaling by a power of two, as multiplications.

use crate::Context;
use crate::ir::{FloatCond, FloatFormat, IntCond, Op, Type, Value};
use crate::rewrite::{Rewriter, with_rule};

pub fn run(cx: &mut Context) {
    if cx.abilities.ldexp || !cx.function().has(|op| op == Op::Ldexp) {
        return;
    }
    if !cx.is_exact() {
        with_rule(cx, |rewriter, value| {
            with_guarded_scaling(rewriter, value, &mut Vec::new())
        });
    }
    // Three normal powers of two span every exponent that matters. The largest step comes last:
    // a product that was rounded before it is too small to leave anything.
    let has_rare_paths = cx.abilities.rare_paths;
    with_rule(cx, |rewriter, value| {
        let [x, exponent] = rewriter.operands(value, Op::Ldexp)?;
        let (bias, mut left) = (bias(rewriter.ty(x)), exponent);
        let steps = [(); 3].map(|()| {
            let floored = rewriter.with_constant(Op::MaxS, left, (1 - bias) as u64);
            let step = rewriter.with_constant(Op::MinS, floored, bias as u64);
            left = rewriter.apply(Op::Sub, &[left, step]);
            step
        });
        let scaled = (steps.into_iter().rev()).fold(x, |x, step| rewriter.scale(x, step));
        if !has_rare_paths {
            return Some(scaled);
        }
        let rank = rewriter.with_constant(Op::Add, exponent, (bias - 1) as u64);
        let count = rewriter.constant(Type::I32, 2 * bias as u64);
        let is_extreme = rewriter.emit(Op::ICmp(IntCond::LeU), Type::Bool, &[count, rank]);
        let is_extreme = rewriter.apply(Op::Unlikely, &[is_extreme]);
        let usual = rewriter.scale(x, exponent);
        Some(rewriter.select(is_extreme, scaled, usual))
    });
}

/// `expf` and its kin choose zero or infinity for an argument beyond two limits. Those bound the
/// exponent of the scaling that is chosen otherwise, which can then be done in fewer steps.
///
/// Gives `value` with that scaling, if it is such a choice. `guards` are the conditions that are
/// false wherever `value` is chosen.
fn with_guarded_scaling(
    rewriter: &mut Rewriter<'_>,
    value: Value,
    guards: &mut Vec<Value>,
) -> Option<Value> {
    if let [first, second] = guards[..] {
        let [x, exponent] = rewriter.operands(value, Op::Ldexp)?;
        let [whole] = rewriter.operands(exponent, Op::FloatToInt { signed: true })?;
        let is_bounded = |guards| is_within_two_steps(rewriter, whole, guards) == Some(true);
        let is_proved = rewriter.ty(x) == Type::F32
            && (is_bounded([first, second]) || is_bounded([second, first]))
            && inherits_nan(rewriter, x, whole, 6);
        return is_proved.then(|| scale_in_two_steps(rewriter, x, whole));
    }
    let [guard, limit, usual] = rewriter.operands(value, Op::Select)?;
    guards.push(guard);
    let usual = with_guarded_scaling(rewriter, usual, guards)?;
    Some(rewriter.select(guard, limit, usual))
}

/// Whether `whole` is a NaN, or an integer that two normal exponents add up to, given that its
/// argument is neither too low nor too high.
fn is_within_two_steps(
    rewriter: &Rewriter<'_>,
    whole: Value,
    [too_low, too_high]: [Value; 2],
) -> Option<bool> {
    let [product] = rewriter.operands(whole, Op::RoundEven)?;
    let (argument, factor) = rewriter.constant_operand(product, Op::FMul)?;
    let [below, least] = rewriter.operands(too_low, Op::FCmp(FloatCond::Lt))?;
    let [most, above] = rewriter.operands(too_high, Op::FCmp(FloatCond::Lt))?;
    let single = |bits: u64| f32::from_bits(bits as u32);
    let fits = |limit| {
        let limit = rewriter.function.constant(limit);
        limit.is_some_and(|limit| (single(limit) * single(factor)).abs() <= 252.0)
    };
    let is_single = rewriter.ty(argument) == Type::F32;
    Some(is_single && [below, above] == [argument; 2] && fits(least) && fits(most))
}

/// Whether `value` is a NaN whenever `source` is.
fn inherits_nan(rewriter: &Rewriter<'_>, value: Value, source: Value, depth: u32) -> bool {
    let inst = &rewriter.function[value];
    let carriers = match (inst.op, &inst.args[..]) {
        (Op::FAdd | Op::FSub | Op::FNeg | Op::Fma | Op::Approx(_), operands) => operands,
        // A NaN is below no limit, so it is not replaced.
        (Op::Select, &[is_low, _, usual])
            if let Some([tested, _]) = rewriter.operands(is_low, Op::FCmp(FloatCond::Lt))
                && tested == usual =>
        {
            &inst.args[2..]
        }
        _ => &[],
    };
    let inherits = |&arg: &Value| inherits_nan(rewriter, arg, source, depth - 1);
    value == source || depth > 0 && carriers.iter().any(inherits)
}

/// `x * 2^whole`, for an integer from -252 to 252. If `x` is a NaN, `whole` may be anything.
fn scale_in_two_steps(rewriter: &mut Rewriter<'_>, x: Value, whole: Value) -> Value {
    // Its last place is the units, so a sum with it has the integer in its low bits.
    const SHIFTER: f32 = (3 << 22) as f32;
    let (zero, bias) = (u64::from(SHIFTER.to_bits()), bias(Type::F32) as u64);
    let sum = rewriter.with_constant(Op::FAdd, whole, (SHIFTER + bias as f32).to_bits().into());
    let biased = rewriter.emit(Op::Bitcast, Type::I32, &[sum]);
    let floored = rewriter.with_constant(Op::MaxS, biased, zero + 1);
    let last = rewriter.with_constant(Op::MinS, floored, zero + 2 * bias);
    let rest = rewriter.apply(Op::Sub, &[biased, last]);
    let first = rewriter.with_constant(Op::Add, rest, bias);
    [first, last].into_iter().fold(x, |x, field| {
        let bits = rewriter.with_constant(Op::Shl, field, 23);
        let factor = rewriter.emit(Op::Bitcast, Type::F32, &[bits]);
        rewriter.apply(Op::FMul, &[x, factor])
    })
}

fn bias(ty: Type) -> i32 {
    FloatFormat::of(ty).bias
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

    fn scale(&mut self, x: Value, normal_exponent: Value) -> Value {
        let factor = self.power_of_two(self.ty(x), normal_exponent);
        self.apply(Op::FMul, &[x, factor])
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
