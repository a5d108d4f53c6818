//! Floating-point division, which the hardware does in steps.
//!
//! `v_div_scale`, a reciprocal, several multiply-adds, `v_div_fmas` and `v_div_fixup` together give
//! the correctly rounded quotient; `sequence` recognises that. Where 2.5 ulp will do, as in
//! OpenCL C, the compiler divides the mantissas and subtracts the exponents. Both become one IR
//! division.

mod sequence;

use rustc_hash::FxHashMap;

use super::expr::Expr;
use super::float::{Format, biased_exponent, frexp, ldexp};
use super::rounding::Rounding;
use crate::ir::{Approx, Op, Type, Value};
use crate::isa::operation::{Alu, Ty};
use sequence::Sequences;

/// What has been seen of division sequences so far.
#[derive(Default)]
pub(super) struct Divisions<'a> {
    pub sequences: Sequences<'a>,
    /// The float that each mantissa or exponent was taken from.
    frexp_sources: FxHashMap<(Value, bool), Expr<'a>>,
}

impl<'a> Divisions<'a> {
    pub fn note(&mut self, alu: Alu, source: Expr<'a>, result: Expr<'a>) {
        if matches!(alu, Alu::Mantissa | Alu::Exponent) {
            self.frexp_sources
                .insert((result.value, alu == Alu::Mantissa), source);
        }
    }

    pub fn is_mantissa(&self, value: Expr<'a>) -> bool {
        self.frexp_sources.contains_key(&(value.value, true))
    }

    /// `ldexp(value, exponent)`, if it ends a division of mantissas. The compiler has already
    /// taken a constant operand apart.
    pub fn scaled_quotient(&self, value: Expr<'a>, exponent: Expr<'a>) -> Option<Expr<'a>> {
        let [a, b] = value.made_by(Op::FMul).unwrap_or([value.like(1.0), value]);
        [[a, b], [b, a]].into_iter().find_map(|[top, bottom]| {
            if let Some([mantissa]) = bottom.made_by(Op::Approx(Approx::Rcp)) {
                let [up, down] = exponent.made_by(Op::Sub)?;
                return Some(self.whole(top, up)? / self.whole(mantissa, down)?);
            }
            let [x, y] = exponent
                .made_by(Op::Add)
                .filter(|_| bottom.constant().is_some())?;
            let [up, down] = if y.constant().is_some() {
                [x, y]
            } else {
                [y, x]
            };
            Some(self.whole(top, up)? * self.whole(bottom, down)?)
        })
    }

    fn whole(&self, mantissa: Expr<'a>, exponent: Expr<'a>) -> Option<Expr<'a>> {
        if mantissa.constant().and(exponent.constant()).is_some() {
            let whole = ldexp(mantissa, exponent);
            return f32::from_bits(whole.constant()? as u32)
                .is_normal()
                .then_some(whole);
        }
        let whole = *self.frexp_sources.get(&(mantissa.value, true))?;
        let same = *self.frexp_sources.get(&(exponent.value, false))?;
        (without_sign(whole).value == without_sign(same).value).then_some(whole)
    }
}

fn without_sign(value: Expr) -> Expr {
    value
        .made_by(Op::FNeg)
        .or(value.made_by(Op::FAbs))
        .map_or(value, |[inner]| without_sign(inner))
}

pub(super) fn divide<'a>(
    numerator: Expr<'a>,
    denominator: Expr<'a>,
    rounding: Rounding<'a>,
) -> Expr<'a> {
    let quotient = numerator / denominator;
    rounding.adjust(quotient, || {
        let ((n, n_exponent), (d, d_exponent)) = (frexp(numerator), frexp(denominator));
        (-ldexp(quotient, d_exponent - n_exponent)).fma(d, n) * d
    })
}

/// Whether `value` is the divisor of a 64-bit integer division, whose steps take the reciprocal
/// to be no further off than the hardware's.
pub(super) fn is_integer_divisor(value: Expr) -> bool {
    let [value] = value.made_by(Op::Flush).unwrap_or([value]);
    let two_to_the_32 = Some(4_294_967_296_f32.to_bits().into());
    let joins_words = |factors: [Expr; 2]| {
        factors
            .iter()
            .any(|factor| factor.constant() == two_to_the_32)
    };
    value.made_by(Op::Fma).is_some_and(joins_words) || matches!(value.op(), Op::IntToFloat { .. })
}

/// The factor by which operands are scaled.
fn headroom(value: Expr) -> f64 {
    2_f64.powi(if value.ty() == Type::F64 { 128 } else { 64 })
}

/// `v_div_scale`: scales `value`, which is one of the two operands, away from denormals and
/// overflow. Also says whether that changes the quotient.
pub(super) fn scale<'a>([value, denominator, numerator]: [Expr<'a>; 3]) -> (Expr<'a>, Expr<'a>) {
    let (huge_gap, tiny_exponent) = if value.ty() == Type::F64 {
        (768, 53)
    } else {
        (96, 24)
    };
    let (top, bottom) = (biased_exponent(numerator), biased_exponent(denominator));
    let (up, down) = (value * headroom(value), value * headroom(value).recip());
    let is_denominator = value.bits().eq(denominator.bits());
    let huge_quotient = !(top - bottom).lt_signed(huge_gap);
    let tiny_quotient = (top - bottom).le_signed(-huge_gap);
    let tiny_reciprocal = bottom.ge(2 * Format::of(value).bias - 1);
    let scaled = value
        .unless(top.le(tiny_exponent), up)
        .unless(tiny_quotient, is_denominator.select(value, up))
        .unless(
            tiny_reciprocal,
            down.unless(tiny_quotient & !is_denominator, value),
        )
        .unless(bottom.eq(0), up)
        .unless(huge_quotient, is_denominator.select(up, value))
        .unless(numerator.eq(0.0) | denominator.eq(0.0), f64::NAN);
    (scaled, huge_quotient | tiny_quotient)
}

/// `v_div_fmas`: the last correction of `quotient`, which undoes the scaling where `rescale` says
/// so. The result is rounded once.
pub(super) fn fma_and_rescale<'a>(
    ty: Ty,
    [a, b, quotient]: [Expr<'a>; 3],
    rescale: Expr<'a>,
    rounding: Rounding<'a>,
) -> Expr<'a> {
    let (room, format) = (headroom(a), Format::of(a));
    let is_large = quotient.abs().ge(2.0);
    let sum = rounding.fma(ty, a, b, quotient);
    let scaled = rounding.multiply(ty, sum, is_large.select(a.like(room), room.recip()));
    // Rounding twice goes wrong only if the first result lies halfway between two denormals.
    let half_step = format.smallest_normal() * room * 0.5_f64.powi(format.fraction_bits as i32 + 1);
    let (lost, error) = (sum - scaled * room, a.fma(b, quotient - sum));
    let was_rounded_wrongly =
        lost.abs().eq(half_step) & error.ne(0.0) & !(lost.sign_bit() ^ error.sign_bit());
    let corrected = (sum + lost) * room.recip();
    let is_wrong = rounding.is_nearest(a.ir) & !is_large & was_rounded_wrongly;
    sum.unless(rescale, scaled.unless(is_wrong, corrected))
}

/// `v_div_fixup`: gives an estimated quotient its sign, and IEEE's results for zeros, infinities,
/// NaNs, underflow and overflow.
pub(super) fn fix_up<'a>(
    ty: Ty,
    [estimate, denominator, numerator]: [Expr<'a>; 3],
    rounding: Rounding<'a>,
) -> Expr<'a> {
    let format = Format::of(estimate);
    let is_negative = denominator.sign_bit() ^ numerator.sign_bit();
    let signed = |magnitude: Expr<'a>| magnitude.unless(is_negative, -magnitude);
    // Each product is out of range, and so is what the rounding mode makes of that.
    let squared = |factor: f64| {
        let factor = estimate.like(factor);
        rounding.multiply(ty, signed(factor), factor)
    };
    let tiny = if ty == Ty::F16 {
        1e-10
    } else {
        format.smallest_normal()
    };
    let gap = biased_exponent(numerator) - biased_exponent(denominator);
    let underflows = gap.lt_signed(-format.bias - format.fraction_bits);
    let ordinary = signed(estimate.abs())
        .unless(!estimate.is_finite(), squared(tiny.recip()))
        .unless(underflows, squared(tiny));

    let is_ordinary = |value: Expr<'a>| value.is_finite() & value.ne(0.0);
    // The reciprocal of a zero or an infinity has the other's exponent.
    let inverse = (denominator.bits() ^ format.exponent_mask()).float();
    let is_extreme = denominator.eq(0.0) | denominator.abs().eq(f64::INFINITY);
    let special = numerator * is_extreme.select(inverse, denominator);
    (is_ordinary(denominator) & is_ordinary(numerator)).select(ordinary, special)
}
