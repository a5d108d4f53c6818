//! Conversions to, from and between floats. Those to integers saturate, and make a NaN zero.

use super::expr::Expr;
use super::float::frexp;
use super::integer::saturate;
use super::rounding::Rounding;
use super::{Lifted, Unsupported};
use crate::ir::{Element, Op, Type};
use crate::isa::operation::{Alu, Ty};

pub(super) fn apply<'a>(
    alu: Alu,
    dst: Ty,
    [a, b, c]: [Expr<'a>; 3],
    from: Ty,
    rounding: Rounding<'a>,
) -> Lifted<Expr<'a>> {
    let to_single = |integer: Expr<'a>, signed| integer.to(Op::IntToFloat { signed }, Type::F32);
    Ok(match alu {
        Alu::Convert => convert(a, from, dst, rounding),
        Alu::ConvertFloor => to_integer(a.unary(Op::Floor), dst),
        Alu::ConvertHalfUp => to_integer((a + 0.5).unary(Op::Floor), dst),
        Alu::ConvertHighHalf => half_to_float(a >> 16),
        Alu::ConvertNibble => to_single(a.field(0, 4, true), true) * 0.0625,
        Alu::ConvertByte(index) => to_single(a.field(8 * u32::from(index), 8, false), true),
        Alu::ConvertNormalized => normalized(a, dst),
        Alu::Exponent => frexp(a).1,
        Alu::Join(..) => float_to_half(a).join(float_to_half(b)),
        Alu::PackConverted(Ty::F16) => {
            let rounding = Rounding::toward_zero(a.ir);
            rounding.to_half(a).join(rounding.to_half(b))
        }
        Alu::PackConverted(to) => to_integer(a, to).join(to_integer(b, to)),
        Alu::PackNormalized(to) => normalized(a, to).join(normalized(b, to)),
        Alu::InsertByte => {
            (c & !(c.like(0xff) << (b << 3)))
                | (to_integer(a.unary(Op::RoundEven), Ty::U8) << (b << 3))
        }
        _ => return Err(Unsupported),
    })
}

fn convert<'a>(value: Expr<'a>, from: Ty, to: Ty, rounding: Rounding<'a>) -> Expr<'a> {
    let from_integer = |ty| {
        value.to(
            Op::IntToFloat {
                signed: from.is_signed(),
            },
            ty,
        )
    };
    match (from, to) {
        (_, Ty::U16 | Ty::I16 | Ty::U32 | Ty::I32) => to_integer(value, to),
        (Ty::F32, Ty::F64) => value.to(Op::FloatCast, Type::F64),
        (Ty::F64, _) => rounding.to_single(value.to(Op::FloatCast, Type::F32), || value),
        (Ty::F16 | Ty::F32, _) => value,
        (_, Ty::F64) => from_integer(Type::F64),
        (_, Ty::F16) => from_integer(Type::F32),
        _ => rounding.to_single(from_integer(Type::F32), || from_integer(Type::F64)),
    }
}

fn to_integer(value: Expr, ty: Ty) -> Expr {
    match ty.bits() {
        32 => value.to(
            Op::FloatToInt {
                signed: ty.is_signed(),
            },
            Type::I32,
        ),
        _ => saturate(to_integer(value, Ty::I32), ty),
    }
}

/// Maps -1 (or 0) to 1 onto the whole range of a 16-bit type.
fn normalized(value: Expr, ty: Ty) -> Expr {
    let limit = if ty.is_signed() { 0x7fff } else { 0xffff };
    let scaled = to_integer((value * limit as f64).unary(Op::RoundEven), Ty::I32);
    scaled.clamp(if ty.is_signed() { -limit } else { 0 }, limit)
}

/// Element `k` of those that are packed in some words, as a single or an integer.
pub(super) fn unpack<'a>(element: Element, k: usize, word: impl Fn(usize) -> Expr<'a>) -> Expr<'a> {
    let (at, offset) = element.place(k);
    let mut bits = word(at) >> i64::from(offset);
    if offset + element.bits() > 32 {
        bits = bits | (word(at + 1) << i64::from(32 - offset));
    }
    match element {
        Element::Single => bits.float(),
        Element::Tf32 => (bits & i64::from(Element::TF32_MASK)).float(),
        Element::Half => half_to_float(bits),
        Element::BFloat16 => bfloat16_to_float(bits),
        _ if element.is_float() => bits.to(Op::Widen(element), Type::F32),
        _ => bits.field(0, element.bits(), element.is_signed_integer()),
    }
}

pub(super) fn half_to_float(bits: Expr) -> Expr {
    bits.to(Op::HalfToFloat, Type::F32)
}

pub(super) fn float_to_half(value: Expr) -> Expr {
    match value.made_by(Op::HalfToFloat) {
        Some([bits]) => bits & 0xffff,
        None => value.to(Op::FloatToHalf, Type::I32),
    }
}

pub(super) fn bfloat16_to_float(bits: Expr) -> Expr {
    (bits << 16).float()
}

pub(super) fn float_to_bfloat16(value: Expr) -> Expr {
    let bits = value.bits();
    ((bits + 0x7fff + bits.field(16, 1, false)) >> 16).unless(value.is_nan(), 0x7fc0)
}
