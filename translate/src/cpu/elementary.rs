//! The functions that a GPU approximates in one instruction, each to about one ulp.

use super::Host;
use super::llvm::{F32, I32, Operand, Ty, Writer};
use crate::ir::Approx;
use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E, TAU};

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

const MANTISSA_BITS: u64 = 23;

pub(super) fn approximate(w: &mut Writer, host: Host, function: Approx, x: &Operand) -> Operand {
    let define = match function {
        Approx::Sqrt => return w.intrinsic("sqrt", &[x]),
        Approx::Rcp => return w.binary("fdiv", &x.ty.float(1.0), x),
        Approx::Rsq => inverse_root,
        Approx::Exp2 => exp2,
        Approx::Log2 => log2,
        Approx::SinTurns => sin_turns,
        Approx::CosTurns => cos_turns,
    };
    let name = format!("{function:?}.{}", x.ty.suffix());
    w.call_helper(&name, "alwaysinline", &[x], (x.ty, 1), |w, args| {
        vec![define(w, host, &args[0])]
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
    let operands = [x, &exponent].map(|operand| {
        if x.ty.lanes.is_some() {
            operand.clone()
        } else {
            w.splat(operand, width)
        }
    });
    let scale_register = |start: usize| {
        let [x, exponent] = operands
            .each_ref()
            .map(|operand| w.pick(operand, start..start + width));
        let (every_lane, rounding) = (
            Ty::int(width as u32).constant(u64::MAX),
            I32.constant(CURRENT_ROUNDING),
        );
        w.call(
            x.ty,
            &format!("llvm.x86.avx512.mask.scalef.{kind}.512"),
            &[&x, &exponent, &x, &every_lane, &rounding],
        )
    };
    let registers: Vec<_> = (0..x.ty.count())
        .step_by(width)
        .map(scale_register)
        .collect();
    let result = w.concat(&registers);
    if x.ty.lanes.is_some() {
        w.pick(&result, 0..x.ty.count())
    } else {
        w.extract(&result, &I32.constant(0))
    }
}

fn fma(w: &mut Writer, a: &Operand, b: &Operand, c: &Operand) -> Operand {
    w.intrinsic("fma", &[a, b, c])
}

/// Coefficients come constant first.
fn polynomial(w: &mut Writer, x: &Operand, coefficients: &[f64]) -> Operand {
    let terms = coefficients
        .iter()
        .rev()
        .map(|&coefficient| x.ty.float(coefficient));
    terms
        .reduce(|sum, coefficient| fma(w, &sum, x, &coefficient))
        .unwrap_or(x.ty.constant(0))
}

/// `x * (leading + step * tail(step))`, with `leading` kept to twice a float's precision.
fn with_leading_term(
    w: &mut Writer,
    x: &Operand,
    leading: f64,
    step: &Operand,
    tail: &[f64],
) -> Operand {
    let rounded = f64::from(leading as f32);
    let rest = polynomial(w, step, &[&[leading - rounded], tail].concat());
    let rest = w.binary("fmul", x, &rest);
    fma(w, x, &x.ty.float(rounded), &rest)
}

/// The term of the Taylor series of `exp(scale * x)`.
fn taylor(scale: f64, power: i32) -> f64 {
    (1..=power)
        .map(|factor| scale / f64::from(factor))
        .product()
}

/// `value` where `x` passes the test against `bound`, and `otherwise` elsewhere.
fn where_is(
    w: &mut Writer,
    x: &Operand,
    (test, bound): (&str, f64),
    value: &Operand,
    otherwise: &Operand,
) -> Operand {
    let passes = w.compare(test, x, &x.ty.float(bound));
    w.select(&passes, value, otherwise)
}

fn inverse_root(w: &mut Writer, host: Host, x: &Operand) -> Operand {
    if host != Host::Avx512 || x.ty.one() != F32 || x.ty.count() < host.lanes() {
        let root = w.intrinsic("sqrt", &[x]);
        return w.binary("fdiv", &x.ty.float(1.0), &root);
    }
    let estimates = (0..x.ty.count()).step_by(host.lanes()).map(|start| {
        let part = w.pick(x, start..start + host.lanes());
        let every_lane = Ty::int(16).constant(u64::MAX);
        w.call(
            part.ty,
            "llvm.x86.avx512.rsqrt14.ps.512",
            &[&part, &part, &every_lane],
        )
    });
    let estimates: Vec<_> = estimates.collect();
    let estimate = w.concat(&estimates);
    // One Newton step. It gives NaN for zero and infinity, where the estimate is exact.
    let root = w.binary("fmul", x, &estimate);
    let half = w.binary("fmul", &estimate, &x.ty.float(-0.5));
    let error = fma(w, &root, &half, &x.ty.float(0.5));
    let refined = fma(w, &estimate, &error, &estimate);
    where_is(w, &refined, ("fcmp uno", 0.0), &estimate, &refined)
}

fn exp2(w: &mut Writer, _: Host, x: &Operand) -> Operand {
    const LIMIT: f64 = 160.0;
    // Adding this leaves the nearest integer in the low bits.
    const SHIFTER: f64 = (3 << 22) as f64;
    let x = where_is(w, x, ("fcmp ogt", LIMIT), &x.ty.float(LIMIT), x);
    let x = where_is(w, &x, ("fcmp olt", -LIMIT), &x.ty.float(-LIMIT), &x);
    let shifted = w.binary("fadd", &x, &x.ty.float(SHIFTER));
    let whole = w.binary("fsub", &shifted, &x.ty.float(SHIFTER));
    let fraction = w.binary("fsub", &x, &whole);
    let series: Vec<_> = (0..8).map(|power| taylor(LN_2, power)).collect();
    let result = polynomial(w, &fraction, &series);
    // Two factors, as one cannot reach from the denormals to infinity.
    let exponent = w.cast("bitcast", &shifted, I32);
    let first = w.immediate("lshr", &exponent, 1);
    let second = w.binary("sub", &exponent, &first);
    [first, second].iter().fold(result, |result, exponent| {
        let factor = w.immediate("shl", exponent, MANTISSA_BITS);
        let factor = w.immediate("add", &factor, 1f32.to_bits().into());
        let factor = w.cast("bitcast", &factor, F32);
        w.binary("fmul", &result, &factor)
    })
}

fn log2(w: &mut Writer, _: Host, x: &Operand) -> Operand {
    let is_tiny = ("fcmp olt", f32::MIN_POSITIVE.into());
    let enlarged = w.binary("fmul", x, &x.ty.float(2f64.powi(24)));
    let normal = where_is(w, x, is_tiny, &enlarged, x);
    let bias = where_is(w, x, is_tiny, &x.ty.float(24.0), &x.ty.float(0.0));
    // Split into a power of two and a mantissa between √½ and √2.
    let bits = w.cast("bitcast", &normal, I32);
    let exponent = w.immediate("sub", &bits, (FRAC_1_SQRT_2 as f32).to_bits().into());
    let exponent = w.immediate("ashr", &exponent, MANTISSA_BITS);
    let scale = w.immediate("shl", &exponent, MANTISSA_BITS);
    let mantissa = w.binary("sub", &bits, &scale);
    let mantissa = w.cast("bitcast", &mantissa, F32);
    let excess = w.binary("fsub", &mantissa, &x.ty.float(1.0));
    let fraction = with_leading_term(w, &excess, LOG2_E, &excess, &LOG2_TAIL);
    let whole = w.cast("sitofp", &exponent, F32);
    let whole = w.binary("fsub", &whole, &bias);
    let result = w.binary("fadd", &whole, &fraction);
    let result = where_is(w, x, ("fcmp oeq", f64::INFINITY), x, &result);
    let result = where_is(
        w,
        x,
        ("fcmp oeq", 0.0),
        &x.ty.float(f64::NEG_INFINITY),
        &result,
    );
    where_is(w, x, ("fcmp ult", 0.0), &x.ty.float(f64::NAN), &result)
}

/// `x` less its nearest integer.
fn part_turn(w: &mut Writer, x: &Operand) -> Operand {
    let whole = w.intrinsic("rint", &[x]);
    w.binary("fsub", x, &whole)
}

/// The sine of at most a quarter turn.
fn sine(w: &mut Writer, turns: &Operand) -> Operand {
    let tail: Vec<_> = (1..7)
        .map(|term| taylor(TAU, 2 * term + 1) * (-1f64).powi(term))
        .collect();
    let square = w.binary("fmul", turns, turns);
    with_leading_term(w, turns, TAU, &square, &tail)
}

fn sin_turns(w: &mut Writer, _: Host, x: &Operand) -> Operand {
    let turns = part_turn(w, x);
    let size = w.intrinsic("fabs", &[&turns]);
    let half = w.intrinsic("copysign", &[&x.ty.float(0.5), &turns]);
    let mirrored = w.binary("fsub", &half, &turns);
    let turns = where_is(w, &size, ("fcmp ogt", 0.25), &mirrored, &turns);
    let result = sine(w, &turns);
    where_is(w, x, ("fcmp oeq", 0.0), x, &result)
}

fn cos_turns(w: &mut Writer, _: Host, x: &Operand) -> Operand {
    let turns = part_turn(w, x);
    let size = w.intrinsic("fabs", &[&turns]);
    let complement = w.binary("fsub", &x.ty.float(0.25), &size);
    sine(w, &complement)
}
