//! The functions that a GPU approximates in one instruction, each to about one ulp.
//!
//! They are written once, over [`Singles`], so that compiled and interpreted code give the same bits.

mod singles;

use super::Host;
use super::llvm::{F32, I32, Operand, Ty, Writer};
use crate::ir::Approx;
use singles::{Emitted, OnBits, Singles, Test};
use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E, TAU};

pub(super) use singles::Now;

/// `(log2(1 + x) / x - log2(e)) / x` at the Chebyshev nodes of `√½ - 1` to `√2 - 1`, constant first.
const LOG2_TAIL: [f64; 9] = [
    -0.7213474865,
    0.4808982993,
    -0.3606850311,
    0.2885568177,
    -0.2398717920,
    0.2049327524,
    -0.1893905944,
    0.1835493692,
    -0.1107072451,
];

const EXP2_SERIES: [f64; 8] = taylor(LN_2);

/// The terms of `sin(2πx) / x` in `x²`, but for the constant.
const SINE_TAIL: [f64; 6] = {
    let exp: [f64; 14] = taylor(TAU);
    [-exp[3], exp[5], -exp[7], exp[9], -exp[11], exp[13]]
};

const MANTISSA_BITS: u32 = 23;

/// The Taylor series of `exp(scale * x)`.
const fn taylor<const TERMS: usize>(scale: f64) -> [f64; TERMS] {
    let (mut terms, mut power) = ([1.0; TERMS], 1);
    while power < TERMS {
        terms[power] = terms[power - 1] * (scale / power as f64);
        power += 1;
    }
    terms
}

pub(super) fn approximate(w: &mut Writer, host: Host, function: Approx, x: &Operand) -> Operand {
    let define: fn(&mut Emitted, &Operand) -> Operand = match function {
        Approx::Sqrt => return w.intrinsic("sqrt", &[x]),
        Approx::Rcp => return w.binary("fdiv", &x.ty.float(1.0), x),
        Approx::Rsq if !host.has_avx512() || x.ty.one() != F32 => {
            let root = w.intrinsic("sqrt", &[x]);
            return w.binary("fdiv", &x.ty.float(1.0), &root);
        }
        Approx::Rsq => |s, x| {
            let estimate = estimate_inverse_root(s.w, x);
            inverse_root(s, x, &estimate)
        },
        Approx::Exp2 => |s, x| exp2(s, x),
        Approx::Log2 => |s, x| log2(s, x),
        Approx::SinTurns => |s, x| sin(s, x),
        Approx::CosTurns => |s, x| cos(s, x),
    };
    let name = format!("{function:?}.{}", x.ty.suffix());
    w.call_helper(&name, "alwaysinline", &[x], (x.ty, 1), |w, args| {
        vec![define(&mut Emitted { w, ty: x.ty }, &args[0])]
    })
    .remove(0)
}

/// `x` times two to the power of `exponent`, with AVX-512.
pub(super) fn scale(w: &mut Writer, x: &Operand, exponent: &Operand) -> Operand {
    const CURRENT_ROUNDING: u64 = 4;
    let (width, kind) = if x.ty.bits() == 32 {
        (16, "ps")
    } else {
        (8, "pd")
    };
    let exponent = w.cast("sitofp", exponent, x.ty);
    let name = format!("llvm.x86.avx512.mask.scalef.{kind}.512");
    let every_lane = Ty::int(width as u32).constant(u64::MAX);
    let rounding = I32.constant(CURRENT_ROUNDING);
    w.by_registers([x, &exponent], width, |w, [x, exponent]| {
        w.call(x.ty, &name, &[&x, &exponent, &x, &every_lane, &rounding])
    })
}

fn estimate_inverse_root(w: &mut Writer, x: &Operand) -> Operand {
    let every_lane = Ty::int(16).constant(u64::MAX);
    w.by_registers([x], 16, |w, [x]| {
        let name = "llvm.x86.avx512.rsqrt14.ps.512";
        w.call(x.ty, name, &[&x, &x, &every_lane])
    })
}

/// Coefficients come constant first.
#[inline(always)]
fn polynomial<S: Singles, const N: usize>(s: &mut S, x: &S::Value, terms: [f64; N]) -> S::Value {
    let mut sum = s.float(terms[N - 1]);
    for term in (0..N - 1).rev() {
        sum = s.fma(&sum, x, &s.float(terms[term]));
    }
    sum
}

/// `x * (leading + step * tail(step))`, with `leading` kept to twice a float's precision.
#[inline(always)]
fn with_leading_term<S: Singles, const N: usize>(
    s: &mut S,
    x: &S::Value,
    leading: f64,
    step: &S::Value,
    tail: [f64; N],
) -> S::Value {
    let rounded = f64::from(leading as f32);
    let tail = polynomial(s, step, tail);
    let rest = s.fma(&tail, step, &s.float(leading - rounded));
    let rest = s.mul(x, &rest);
    s.fma(x, &s.float(rounded), &rest)
}

/// One Newton step. It gives NaN for zero and infinity, where the estimate is exact.
#[inline(always)]
pub(super) fn inverse_root<S: Singles>(s: &mut S, x: &S::Value, estimate: &S::Value) -> S::Value {
    let root = s.mul(x, estimate);
    let half = s.mul(estimate, &s.float(-0.5));
    let error = s.fma(&root, &half, &s.float(0.5));
    let refined = s.fma(estimate, &error, estimate);
    s.choose(&root, Test::IsNan, estimate, &refined)
}

#[inline(always)]
pub(super) fn exp2<S: Singles>(s: &mut S, x: &S::Value) -> S::Value {
    const LIMIT: f64 = 160.0;
    // Adding this leaves the nearest integer in the low bits.
    const SHIFTER: f64 = (3 << 22) as f64;
    let x = s.choose(x, Test::Above(LIMIT), &s.float(LIMIT), x);
    let x = s.choose(&x, Test::Below(-LIMIT), &s.float(-LIMIT), &x);
    let shifted = s.add(&x, &s.float(SHIFTER));
    let whole = s.sub(&shifted, &s.float(SHIFTER));
    let fraction = s.sub(&x, &whole);
    let mut result = polynomial(s, &fraction, EXP2_SERIES);
    // Two factors, as one cannot reach from the denormals to infinity.
    let first = s.on_bits(OnBits::ShrU, &shifted, &s.bits(1));
    let second = s.on_bits(OnBits::Sub, &shifted, &first);
    for exponent in [&first, &second] {
        let factor = s.on_bits(OnBits::Shl, exponent, &s.bits(MANTISSA_BITS));
        let factor = s.on_bits(OnBits::Add, &factor, &s.float(1.0));
        result = s.mul(&result, &factor);
    }
    result
}

#[inline(always)]
pub(super) fn log2<S: Singles>(s: &mut S, x: &S::Value) -> S::Value {
    let is_tiny = Test::Below(f32::MIN_POSITIVE.into());
    let enlarged = s.mul(x, &s.float(f64::from(1 << 24)));
    let normal = s.choose(x, is_tiny, &enlarged, x);
    let bias = s.choose(x, is_tiny, &s.float(24.0), &s.float(0.0));
    // Split into a power of two and a mantissa between √½ and √2.
    let exponent = s.on_bits(OnBits::Sub, &normal, &s.float(FRAC_1_SQRT_2));
    let exponent = s.on_bits(OnBits::ShrS, &exponent, &s.bits(MANTISSA_BITS));
    let scale = s.on_bits(OnBits::Shl, &exponent, &s.bits(MANTISSA_BITS));
    let mantissa = s.on_bits(OnBits::Sub, &normal, &scale);
    let excess = s.sub(&mantissa, &s.float(1.0));
    let fraction = with_leading_term(s, &excess, LOG2_E, &excess, LOG2_TAIL);
    let whole = s.convert(&exponent);
    let whole = s.sub(&whole, &bias);
    let result = s.add(&whole, &fraction);
    let result = s.choose(x, Test::Is(f64::INFINITY), x, &result);
    let result = s.choose(x, Test::Is(0.0), &s.float(f64::NEG_INFINITY), &result);
    s.choose(x, Test::BelowOrNan(0.0), &s.float(f64::NAN), &result)
}

/// `x` less its nearest integer.
#[inline(always)]
fn part_turn<S: Singles>(s: &mut S, x: &S::Value) -> S::Value {
    let whole = s.round(x);
    s.sub(x, &whole)
}

/// The sine of at most a quarter turn.
#[inline(always)]
fn sine<S: Singles>(s: &mut S, turns: &S::Value) -> S::Value {
    let square = s.mul(turns, turns);
    with_leading_term(s, turns, TAU, &square, SINE_TAIL)
}

/// Of `x` turns, like the next.
#[inline(always)]
pub(super) fn sin<S: Singles>(s: &mut S, x: &S::Value) -> S::Value {
    let turns = part_turn(s, x);
    let size = s.copy_sign(&turns, &s.float(1.0));
    let half = s.copy_sign(&s.float(0.5), &turns);
    let mirrored = s.sub(&half, &turns);
    let turns = s.choose(&size, Test::Above(0.25), &mirrored, &turns);
    let result = sine(s, &turns);
    s.choose(x, Test::Is(0.0), x, &result)
}

#[inline(always)]
pub(super) fn cos<S: Singles>(s: &mut S, x: &S::Value) -> S::Value {
    let turns = part_turn(s, x);
    let size = s.copy_sign(&turns, &s.float(1.0));
    let complement = s.sub(&s.float(0.25), &size);
    sine(s, &complement)
}
