//! The minimum, maximum and median of floats.
//!
//! A quiet NaN loses to any number. In IEEE mode a signalling NaN wins, and comes out quiet; so
//! `max(x, x)` is how a compiler quiets `x`.

use std::ops::Range;

use super::Wave;
use super::convert::half_to_float;
use super::expr::Expr;
use super::halves::source_bits;
use super::mode::IEEE;
use crate::ir::{Op, Type};
use crate::isa::operation::{Alu, Ty};

const SIGNALLING_HALVES: Range<i64> = 0x7c01..0x7e00;
const HALF_QUIET_BIT: i64 = 0x200;

#[derive(Clone, Copy)]
struct Operand<'a> {
    value: Expr<'a>,
    is_signalling: Expr<'a>,
}

impl<'a> Operand<'a> {
    fn quiet(value: Expr<'a>) -> Self {
        let is_signalling = value.ir.truth(false);
        Operand {
            value,
            is_signalling,
        }
    }
}

impl<'a> Wave<'a> {
    /// `None` for any other function. The sources have not been flushed.
    pub(super) fn float_min_max(
        &self,
        alu: Alu,
        ty: Ty,
        sources: [Expr<'a>; 3],
    ) -> Option<Expr<'a>> {
        let (first, second) = match alu {
            _ if !ty.is_float() => return None,
            Alu::Min | Alu::Minimum => (Op::FMin, None),
            Alu::Max | Alu::Maximum => (Op::FMax, None),
            Alu::Min3 | Alu::Minimum3 | Alu::Median => (Op::FMin, Some(Op::FMin)),
            Alu::Max3 | Alu::Maximum3 => (Op::FMax, Some(Op::FMax)),
            Alu::MinMax | Alu::MinimumMaximum => (Op::FMin, Some(Op::FMax)),
            Alu::MaxMin | Alu::MaximumMinimum => (Op::FMax, Some(Op::FMin)),
            _ => return None,
        };
        if let Alu::Minimum
        | Alu::Maximum
        | Alu::Minimum3
        | Alu::Maximum3
        | Alu::MinimumMaximum
        | Alu::MaximumMinimum = alu
        {
            let source = |index: usize| self.flush_source(sources[index], ty);
            let pick = |op, a: Expr<'a>, b| a.binary(op, b).unless(a.unordered(b), f64::NAN);
            let result = pick(first, source(0), source(1));
            return Some(second.map_or(result, |op| pick(op, result, source(2))));
        }
        let is_ieee = self.mode_bit(IEEE);
        if second.is_none() && sources[0].value == sources[1].value {
            let quiets = is_ieee | i64::from(!self.code.family.arithmetic.has_ieee_mode);
            let quieted = sources[0].unless_with(quiets, || quieted(sources[0], ty));
            return Some(self.flush_source(quieted, ty));
        }
        let operand = |index: usize| {
            let operand = examine(sources[index], ty);
            let value = self.flush_source(operand.value, ty);
            Operand { value, ..operand }
        };
        let pick = |op, a: Operand<'a>, b: Operand<'a>| {
            let gives_nan = is_ieee & (a.is_signalling | b.is_signalling);
            a.value.binary(op, b.value).unless(gives_nan, f64::NAN)
        };
        let [a, b] = [0, 1].map(operand);
        let Some(second) = second else {
            return Some(pick(first, a, b));
        };
        let c = operand(2);
        let result = pick(second, Operand::quiet(pick(first, a, b)), c);
        if alu != Alu::Median {
            return Some(result);
        }
        // With a NaN among them, the median is the minimum.
        let [a, b, c] = [a.value, b.value, c.value];
        let median =
            (a.binary(Op::FMax, b.binary(Op::FMin, c))).binary(Op::FMin, b.binary(Op::FMax, c));
        Some(median.unless(a.is_nan() | b.unordered(c), result))
    }
}

fn quieted(value: Expr, ty: Ty) -> Expr {
    match ty {
        Ty::F16 => half_to_float(quiet_half(source_bits(value))),
        _ => value.unary(Op::Quiet),
    }
}

/// A half is read as a single, which makes it quiet, so its own bits are tested. Those are an
/// integer to the optimiser, so the tests that a compiler has made needless are dropped here.
fn examine(value: Expr, ty: Ty) -> Operand {
    match (ty, value.op()) {
        (Ty::F16, op @ (Op::FNeg | Op::FAbs)) => {
            let inner = examine(value.operands()[0], ty);
            let value = inner.value.unary(op);
            Operand { value, ..inner }
        }
        (Ty::F16, Op::HalfToFloat) => {
            let bits = value.operands()[0];
            let (origin, offset) = origin_of_half(bits, 0);
            match (origin.op(), &origin.operands()[..]) {
                (Op::Select, &[_, _, original])
                    if offset == 0 && origin.value == quiet_half(original).value =>
                {
                    Operand::quiet(half_to_float(original))
                }
                (Op::FloatToHalf | Op::Half(_) | Op::HalfPair(_), _) => Operand::quiet(value),
                _ => Operand {
                    value,
                    is_signalling: is_signalling_half(bits),
                },
            }
        }
        _ => Operand {
            value,
            is_signalling: value.to(Op::IsSignalling, Type::Bool),
        },
    }
}

fn quiet_half(bits: Expr) -> Expr {
    bits.unless(is_signalling_half(bits), bits | HALF_QUIET_BIT)
}

fn is_signalling_half(bits: Expr) -> Expr {
    ((bits & 0x7fff) - SIGNALLING_HALVES.start).lt(SIGNALLING_HALVES.end - SIGNALLING_HALVES.start)
}

/// Where the half at bit `offset` of `word` was, before it was packed with another.
fn origin_of_half(word: Expr, offset: u32) -> (Expr, u32) {
    let mask = 0xffff << offset;
    let is_clear = |part: Expr| part.known_bits().max() & mask == 0;
    match (word.op(), &word.operands()[..]) {
        (Op::And, &[inner, kept]) if kept.constant().is_some_and(|bits| bits & mask == mask) => {
            origin_of_half(inner, offset)
        }
        (Op::Or, &[inner, other] | &[other, inner]) if is_clear(other) => {
            origin_of_half(inner, offset)
        }
        (Op::Shl, &[inner, count]) if offset == 16 && count.constant() == Some(16) => {
            origin_of_half(inner, 0)
        }
        (Op::ShrU, &[inner, count]) if offset == 0 && count.constant() == Some(16) => {
            origin_of_half(inner, 16)
        }
        _ => (word, offset),
    }
}
