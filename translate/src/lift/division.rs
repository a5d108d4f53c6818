//! The hardware has no divider, only steps from which the compiler builds one.
//!
//! `v_div_scale`, a reciprocal, several multiply-adds, `v_div_fmas` and `v_div_fixup` together give
//! the correctly rounded quotient. The last of them names both operands, so it becomes one IR
//! division and the steps before it fall away unused. Where 2.5 ulps will do, as in OpenCL C, the
//! compiler divides the mantissas and subtracts the exponents. That becomes a division too.

use rustc_hash::FxHashMap;

use super::expr::Expr;
use super::float::{Format, biased_exponent, frexp, ldexp};
use super::rounding::Rounding;
use crate::ir::{Approx, Op, Type, Value};
use crate::isa::operation::Alu;

/// What has been seen of division sequences so far.
#[derive(Default)]
pub(super) struct Divisions<'a> {
    pub has_fmas: bool,
    /// The float that each mantissa or exponent was taken from.
    wholes: FxHashMap<(Value, bool), Expr<'a>>,
}

impl<'a> Divisions<'a> {
    pub fn note(&mut self, alu: Alu, source: Expr<'a>, result: Expr<'a>) {
        if matches!(alu, Alu::Mantissa | Alu::Exponent) {
            self.wholes
                .insert((result.value, alu == Alu::Mantissa), source);
        }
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
        let whole = *self.wholes.get(&(mantissa.value, true))?;
        let same = *self.wholes.get(&(exponent.value, false))?;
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

/// Scales `value`, which is one of the two operands, away from denormals and overflow. Also says
/// whether that changes the quotient.
pub(super) fn scale<'a>(
    value: Expr<'a>,
    denominator: Expr<'a>,
    numerator: Expr<'a>,
) -> (Expr<'a>, Expr<'a>) {
    let format = Format::of(value);
    let (huge_gap, tiny_exponent) = if value.ty() == Type::F64 {
        (768, 53)
    } else {
        (96, 23)
    };
    let (top, bottom) = (biased_exponent(numerator), biased_exponent(denominator));
    let (up, down) = (value * headroom(value), value * headroom(value).recip());
    let is_denominator = value.eq(denominator);
    let has_zero = numerator.eq(0.0) | denominator.eq(0.0);
    let huge_quotient = !(top - bottom).lt_signed(huge_gap);
    let tiny_quotient = (numerator / denominator).abs().lt(format.smallest_normal());
    let tiny_reciprocal = denominator.abs().gt(format.smallest_normal().recip());
    let scaled = value
        .unless(top.le(tiny_exponent), up)
        .unless(tiny_quotient, is_denominator.select(value, up))
        .unless(
            tiny_reciprocal,
            down.unless(tiny_quotient & !is_denominator, value),
        )
        .unless(bottom.eq(0), up)
        .unless(huge_quotient, is_denominator.select(up, value))
        .unless(has_zero, f64::NAN);
    (scaled, (huge_quotient | tiny_quotient) & !has_zero)
}

/// The last correction of `quotient`, which undoes the scaling where `rescale` says so.
pub(super) fn fma_and_rescale<'a>(
    a: Expr<'a>,
    b: Expr<'a>,
    quotient: Expr<'a>,
    rescale: Expr<'a>,
) -> Expr<'a> {
    let factor = quotient
        .abs()
        .ge(2.0)
        .select(a.like(headroom(a)), headroom(a).recip());
    let result = a.fma(b, quotient);
    result.unless(rescale, result * factor)
}

/// Gives an estimated quotient its sign, and IEEE's results for zeros, infinities and NaNs.
pub(super) fn fix_up<'a>(
    quotient: Expr<'a>,
    denominator: Expr<'a>,
    numerator: Expr<'a>,
) -> Expr<'a> {
    let is_ordinary = |value: Expr<'a>| value.is_finite() & value.ne(0.0);
    let signed = quotient.abs().unless(
        denominator.sign_bit() ^ numerator.sign_bit(),
        -quotient.abs(),
    );
    let is_usable = is_ordinary(denominator) & is_ordinary(numerator) & !quotient.is_nan();
    is_usable.select(signed, numerator / denominator)
}
