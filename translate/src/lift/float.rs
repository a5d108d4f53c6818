//! Functions from floats to floats. A half is computed as an `F32`, and rounded by the caller.

use super::convert::half_to_float;
use super::expr::Expr;
use super::integer::funnel;
use super::mode::flush_as;
use super::rounding::Rounding;
use super::{Lifted, Unsupported, division};
use crate::ir::{Approx, Op, Type};
use crate::isa::operation::{Alu, Cube, Ty};

/// The first 1201 bits of the fraction of 2/π.
const TWO_OVER_PI: [u32; 38] = [
    0xa2f9836e, 0x4e441529, 0xfc2757d1, 0xf534ddc0, 0xdb629599, 0x3c439041, 0xfe5163ab, 0xdebbc561,
    0xb7246e3a, 0x424dd2e0, 0x06492eea, 0x09d1921c, 0xfe1deb1c, 0xb129a73e, 0xe88235f5, 0x2ebb4484,
    0xe99c7026, 0xb45f7e41, 0x3991d639, 0x835339f4, 0x9c845f8b, 0xbdf9283b, 0x1ff897ff, 0xde05980f,
    0xef2f118b, 0x5a0a6d1f, 0x6d367ecf, 0x27cb09b7, 0x4f463f66, 0x9e5fea2d, 0x7527bac7, 0xebe5f17b,
    0x3d0739f7, 0x8a5292ea, 0x6bfb5fb1, 0x1f8d5d08, 0x56033046, 0xfc7b0000,
];

/// The layout of a float type.
#[derive(Clone, Copy)]
pub(super) struct Format {
    pub fraction_bits: i64,
    pub bias: i64,
}

impl Format {
    const HALF: Format = Format {
        fraction_bits: 10,
        bias: 15,
    };
    const SINGLE: Format = Format {
        fraction_bits: 23,
        bias: 127,
    };
    const DOUBLE: Format = Format {
        fraction_bits: 52,
        bias: 1023,
    };

    pub fn of(value: Expr) -> Self {
        if value.ty() == Type::F64 {
            Self::DOUBLE
        } else {
            Self::SINGLE
        }
    }

    fn for_operand(ty: Ty) -> Self {
        match ty {
            Ty::F16 => Self::HALF,
            Ty::F64 => Self::DOUBLE,
            _ => Self::SINGLE,
        }
    }

    pub fn smallest_normal(self) -> f64 {
        2_f64.powi(1 - self.bias as i32)
    }

    /// The bits of infinity.
    pub fn exponent_mask(self) -> i64 {
        (2 * self.bias + 1) << self.fraction_bits
    }
}

pub(super) fn apply<'a>(
    alu: Alu,
    ty: Ty,
    args: [Expr<'a>; 3],
    rounding: Rounding<'a>,
) -> Lifted<Expr<'a>> {
    let [a, b, c] = args;
    let approx = |function| a.unary(Op::Approx(function));
    let has_zero = || a.eq(0.0) | b.eq(0.0);
    Ok(match alu {
        Alu::Add => rounding.add(ty, a, b),
        Alu::Sub if matches!(rounding, Rounding::Nearest) => a - b,
        Alu::Sub => rounding.add(ty, a, -b),
        Alu::Mul => rounding.multiply(ty, a, b),
        Alu::Mad => rounding.fma(ty, a, b, c),
        Alu::MulLegacy => rounding.multiply(ty, a, b).unless(has_zero(), 0.0),
        Alu::MadLegacy => rounding.fma(ty, a, b, c).unless(has_zero(), c + 0.0),
        Alu::MadUnfused | Alu::MadUnfusedLegacy => {
            let [a, b, c] = args.map(|source| flush_as(source, ty));
            let rounded = |value| match ty {
                Ty::F16 => flush_as(half_to_float(rounding.to_half(value)), ty),
                _ => flush_as(value, ty),
            };
            let mut product = rounded(rounding.multiply(ty, a, b));
            if alu == Alu::MadUnfusedLegacy {
                product = product.unless(a.eq(0.0) | b.eq(0.0), 0.0);
            }
            rounded(rounding.add(ty, product, c))
        }
        Alu::MulLit => {
            let least = f64::from(f32::MIN);
            let product = rounding.multiply(ty, a, b).unless(has_zero(), 0.0);
            (b.gt(least) & c.gt(0.0)).select(product, least)
        }
        Alu::Truncate => a.unary(Op::Trunc),
        Alu::Ceil => a.unary(Op::Ceil),
        Alu::Floor => a.unary(Op::Floor),
        Alu::RoundEven => a.unary(Op::RoundEven),
        Alu::Fract => {
            let below_one = 1.0 - 0.5_f64.powi(Format::for_operand(ty).fraction_bits as i32 + 1);
            let fraction = a - a.unary(Op::Floor);
            fraction.unless(fraction.gt(below_one), below_one)
        }
        Alu::Exp2 => approx(Approx::Exp2),
        Alu::Log2 => approx(Approx::Log2),
        Alu::Reciprocal if !division::is_integer_divisor(a) => approx(Approx::Rcp),
        Alu::Reciprocal | Alu::ReciprocalForIntegers => a.like(1.0) / a,
        Alu::ReciprocalSqrt => approx(Approx::Rsq),
        Alu::Sqrt => approx(Approx::Sqrt),
        Alu::Sin => approx(Approx::SinTurns),
        Alu::Cos => approx(Approx::CosTurns),
        Alu::Mantissa => frexp(a).0,
        Alu::Ldexp if ty == Ty::F16 => ldexp(a, b.clamp(-64, 64)),
        Alu::Ldexp => rounding.ldexp(a, b),
        Alu::DivFixup => division::fix_up(ty, args, rounding),
        Alu::TrigPreop => trig_preop(a, b),
        Alu::Cube(part) => cube(part, a, b, c),
        _ => return Err(Unsupported),
    })
}

/// The exponent field.
pub(super) fn biased_exponent(value: Expr) -> Expr {
    let format = Format::of(value);
    (value.bits().high() >> (format.fraction_bits % 32)) & (2 * format.bias + 1)
}

/// A mantissa in [0.5, 1) and its exponent. Zero, infinity and NaN give themselves and zero.
pub(super) fn frexp(value: Expr) -> (Expr, Expr) {
    let format = Format::of(value);
    let is_denormal = value.abs().lt(format.smallest_normal());
    let normal = value.unless(is_denormal, value * 2_f64.powi(64));
    let field = biased_exponent(normal);
    let is_special = (field - 1).ge(2 * format.bias);
    let exponent = field - is_denormal.select(field.like(format.bias + 63), format.bias - 1);
    let mantissa =
        (normal.bits() & !format.exponent_mask()) | ((format.bias - 1) << format.fraction_bits);
    (
        mantissa.float().unless(is_special, value),
        exponent.unless(is_special, 0),
    )
}

/// `value * 2^exponent`, rounded once.
pub(super) fn ldexp<'a>(value: Expr<'a>, exponent: Expr<'a>) -> Expr<'a> {
    value.ir.emit(Op::Ldexp, value.ty(), &[value, exponent])
}

/// Bits 0 and 1 of `classes` are the signalling and the quiet NaNs. The next eight run from minus
/// infinity through normals, denormals and zeros to plus infinity.
pub(super) fn is_in_classes<'a>(bits: Expr<'a>, ty: Ty, classes: Expr<'a>) -> Expr<'a> {
    let format = Format::for_operand(ty);
    let (normal, infinity) = (1 << format.fraction_bits, format.exponent_mask());
    let magnitude = bits & (infinity + (normal - 1));
    let is_negative = bits.ne(magnitude);
    // The least magnitude of each class, and its bits when negative and when positive.
    let starts = [
        (0, 5, 6),
        (1, 4, 7),
        (normal, 3, 8),
        (infinity, 2, 9),
        (infinity + 1, 0, 0),
        (infinity + normal / 2, 1, 1),
    ];
    let mut runs = starts
        .map(|(start, minus, plus)| {
            (
                start,
                is_negative.select(classes.bit(minus), classes.bit(plus)),
            )
        })
        .to_vec();
    runs.dedup_by_key(|(_, wanted)| wanted.value);
    let ends = runs
        .iter()
        .skip(1)
        .map(|&(start, _)| start)
        .chain([infinity.wrapping_add(normal)]);
    runs.iter()
        .zip(ends)
        .fold(bits.ir.truth(false), |found, (&(start, wanted), end)| {
            found | (wanted & (magnitude - start).lt(end.wrapping_sub(start)))
        })
}

/// The `segment`th run of 53 bits of 2/π that matters when it multiplies `x`, at its own scale.
fn trig_preop<'a>(x: Expr<'a>, segment: Expr<'a>) -> Expr<'a> {
    let ir = x.ir;
    let exponent = biased_exponent(x);
    let skipped = (segment & 31) * 53 + (exponent - 1077).binary(Op::MaxS, 0);
    // A barrel shifter finds the three words that hold the run.
    let mut words = TWO_OVER_PI.map(|word| ir.word(word)).to_vec();
    for stage in (0..7).rev() {
        let moves = skipped.bit(5 + stage);
        let word = |index: usize| words.get(index).copied().unwrap_or(ir.word(0));
        let needed = ((1 << stage) + 2).min(words.len());
        words = (0..needed)
            .map(|index| moves.select(word(index + (1 << stage)), word(index)))
            .collect();
    }
    let [high, low] = [0, 1].map(|index| {
        funnel(words[index], words[index + 1], -skipped).unless((skipped & 31).eq(0), words[index])
    });
    let to_double = |word: Expr<'a>| word.to(Op::IntToFloat { signed: false }, Type::F64);
    let run = to_double(high).fma(2_f64.powi(21), to_double(low >> 11));
    ldexp(
        run,
        exponent.ge(1968).select(ir.word(128), 0) - 53 - skipped,
    )
}

fn cube<'a>(part: Cube, x: Expr<'a>, y: Expr<'a>, z: Expr<'a>) -> Expr<'a> {
    let by_sign = |axis: Expr<'a>, plus: Expr<'a>, minus| plus.unless(axis.lt(0.0), minus);
    let face = |axis, first: f64| by_sign(axis, x.like(first), x.like(first + 1.0));
    let [on_x, on_y, on_z] = match part {
        Cube::Face => [face(x, 0.0), face(y, 2.0), face(z, 4.0)],
        Cube::S => [by_sign(x, -z, z), x, by_sign(z, x, -x)],
        Cube::T => [-y, by_sign(y, z, -z), -y],
        Cube::MajorAxis => [x, y, z].map(|axis| axis * 2.0),
    };
    on_x.unless(y.abs().ge(x.abs()), on_y)
        .unless(z.abs().ge(x.abs()) & z.abs().ge(y.abs()), on_z)
}
