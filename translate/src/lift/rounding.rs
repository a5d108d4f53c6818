//! Rounding modes, built on the IR's rounding to nearest.
//!
//! Each operation finds the sign of its rounding error exactly, and moves the nearest result one
//! step if the mode points that way.

use super::convert::{float_to_half, half_to_float};
use super::expr::{Emitter, Expr};
use super::float::{frexp, ldexp};
use crate::ir::{Op, Type};
use crate::isa::operation::Ty;

const UP: i64 = 1;
const DOWN: i64 = 2;
const TOWARD_ZERO: i64 = 3;

#[derive(Clone, Copy)]
pub(super) enum Rounding<'a> {
    Nearest,
    /// The two bits of MODE, which may still say nearest.
    Mode(Expr<'a>),
}

impl<'a> Rounding<'a> {
    pub fn toward_zero(ir: &'a Emitter) -> Self {
        Rounding::Mode(ir.word(TOWARD_ZERO as u32))
    }

    pub fn is_nearest(self, ir: &'a Emitter) -> Expr<'a> {
        match self {
            Rounding::Nearest => ir.truth(true),
            Rounding::Mode(mode) => mode.eq(0),
        }
    }

    pub fn add(self, ty: Ty, a: Expr<'a>, b: Expr<'a>) -> Expr<'a> {
        match self {
            Rounding::Nearest => a + b,
            Rounding::Mode(_) => self.fma(ty, a, a.like(1.0), b),
        }
    }

    pub fn multiply(self, ty: Ty, a: Expr<'a>, b: Expr<'a>) -> Expr<'a> {
        let product = a * b;
        if ty == Ty::F16 {
            return product;
        }
        self.adjust(product, || fma_error(a, b, a.like(0.0), product))
    }

    pub fn fma(self, ty: Ty, a: Expr<'a>, b: Expr<'a>, c: Expr<'a>) -> Expr<'a> {
        let result = if ty == Ty::F16 {
            // The product of halves is exact. Rounding the sum to odd keeps what the final
            // rounding to a half needs to know.
            let (sum, error) = two_sum(a * b, c);
            step(sum.bits(), sum.sign_bit(), error, !sum.bits().bit(0)).float()
        } else {
            let nearest = a.fma(b, c);
            self.adjust(nearest, || fma_error(a, b, c, nearest))
        };
        let Rounding::Mode(mode) = self else {
            return result;
        };
        // When terms cancel exactly, rounding down gives -0.
        let mirrored = -(-a).fma(b, -c);
        result.unless(mode.eq(DOWN) & result.eq(0.0), mirrored)
    }

    pub fn ldexp(self, value: Expr<'a>, exponent: Expr<'a>) -> Expr<'a> {
        let nearest = ldexp(value, exponent);
        self.adjust(nearest, || {
            value - ldexp(nearest, -exponent.clamp(-4096, 4096))
        })
    }

    /// Corrects the nearest `F32` to a double.
    pub fn to_single(self, nearest: Expr<'a>, exact: impl FnOnce() -> Expr<'a>) -> Expr<'a> {
        self.adjust(nearest, || exact() - nearest.to(Op::FloatCast, Type::F64))
    }

    pub fn to_half(self, value: Expr<'a>) -> Expr<'a> {
        let nearest = float_to_half(value);
        let Rounding::Mode(mode) = self else {
            return nearest;
        };
        directed(
            mode,
            nearest,
            value.sign_bit(),
            value - half_to_float(nearest),
        )
    }

    /// `error` has the sign of the exact result minus `nearest`: zero or a NaN if they are equal.
    pub fn adjust(self, nearest: Expr<'a>, error: impl FnOnce() -> Expr<'a>) -> Expr<'a> {
        match self {
            Rounding::Nearest => nearest,
            Rounding::Mode(mode) => {
                directed(mode, nearest.bits(), nearest.sign_bit(), error()).float()
            }
        }
    }
}

fn directed<'a>(
    mode: Expr<'a>,
    bits: Expr<'a>,
    is_negative: Expr<'a>,
    error: Expr<'a>,
) -> Expr<'a> {
    let is_below = error.gt(0.0);
    let inwards = mode.eq(TOWARD_ZERO) & !(is_below ^ is_negative);
    step(
        bits,
        is_negative,
        error,
        is_below.select(mode.eq(UP), mode.eq(DOWN)) | inwards,
    )
}

/// The next float in the direction of `error`, where `wanted`.
fn step<'a>(bits: Expr<'a>, is_negative: Expr<'a>, error: Expr<'a>, wanted: Expr<'a>) -> Expr<'a> {
    let outwards = error.gt(0.0) ^ is_negative;
    bits.unless(
        wanted & error.ne(0.0),
        bits + outwards.select(bits.like(1), -1),
    )
}

/// A sum and its exact error.
fn two_sum<'a>(a: Expr<'a>, b: Expr<'a>) -> (Expr<'a>, Expr<'a>) {
    let sum = a + b;
    let b_part = sum - a;
    (sum, (a - (sum - b_part)) + (b - b_part))
}

/// Boldo and Muller's error of a fused multiply-add, scaled so that the product is near one.
fn fma_error<'a>(a: Expr<'a>, b: Expr<'a>, c: Expr<'a>, nearest: Expr<'a>) -> Expr<'a> {
    let ((x, x_exponent), (y, y_exponent)) = (frexp(a), frexp(b));
    let [addend, result] = [c, nearest].map(|value| ldexp(value, -(x_exponent + y_exponent)));
    let product = x * y;
    let (small, smallest) = two_sum(addend, x.fma(y, -product));
    let (large, middle) = two_sum(product, small);
    let error = ((large - result) + middle) + smallest;
    let is_exact = product.eq(0.0) | !(product.is_finite() & c.is_finite());
    error
        .unless(error.eq(0.0) & addend.eq(0.0), c)
        .unless(addend.abs().gt(2_f64.powi(100)), product)
        .unless(!nearest.is_finite(), -nearest)
        .unless(is_exact, 0.0)
}
