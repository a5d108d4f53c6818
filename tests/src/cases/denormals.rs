//! Denormals: kept by every operation of a kernel that asks for that, and flushed if it asks for that.

use anyhow::Result;
use ironstone_core::Features;

use crate::check::{each, identical, minimum, random};
use crate::program::{Program, program};
use crate::{Case, Rig};

pub(super) const PROGRAM: Program =
    program!("denormals.cl", "-cl-fp32-correctly-rounded-divide-sqrt");

pub(super) fn cases() -> Vec<Case> {
    vec![
        case!(operations32).needs(Features::FP64),
        case!(operations64).needs(Features::FP64),
        case!(chains32),
        case!(chains64).needs(Features::FP64),
        case!(library32),
        case!(library64).needs(Features::FP64),
        case!(exponentials),
        case!(small_factors),
        case!(atomics32).source_only(),
        case!(atomics64)
            .needs(Features::FP64 | Features::INT64_ATOMICS)
            .source_only(),
        case!(flushing).needs(Features::FP64).source_only(),
    ]
}

macro_rules! cases_of_width {
    ($module:ident, $float:ident, $bits:ident, $other:ident, $width:literal) => {
        mod $module {
            use super::*;

            const DIGITS: u32 = $float::MANTISSA_DIGITS;
            const LEAST: $float = $float::from_bits(1);
            const NORMAL: $float = $float::MIN_POSITIVE;

            /// Of either sign, near `2^exponent`. Half have few digits, so that ties are common.
            fn near(rng: &mut fastrand::Rng, exponent: i32) -> $float {
                let digits = if rng.bool() { DIGITS } else { rng.u32(1..6) };
                let significand = rng.$bits(..) >> ($bits::BITS - digits) | 1 << (digits - 1);
                let sign = if rng.bool() { 1.0 } else { -1.0 };
                scale(sign * significand as $float, exponent + 1 - digits as i32)
            }

            /// Rounds once, if `x` and the result are within the range of normals of each other.
            fn scale(x: $float, exponent: i32) -> $float {
                let last = exponent.clamp($float::MIN_EXP - 1, $float::MAX_EXP - 1);
                x * $float::powi(2.0, exponent - last) * $float::powi(2.0, last)
            }

            /// Every triple of the edges, then operands whose sum, product or quotient is tiny.
            pub(super) fn triples() -> Vec<[$float; 3]> {
                let edges = [0.0, LEAST, NORMAL.next_down(), NORMAL, 0.5, $float::MAX];
                let edges = edges.into_iter().chain([$float::INFINITY]);
                let edges = Vec::from_iter(edges.flat_map(|x| [x, -x]).chain([$float::NAN]));
                let count = edges.len();
                let mut triples = Vec::from_iter((0..count.pow(3)).map(|index| {
                    [1, count, count * count].map(|stride| edges[index / stride % count])
                }));
                triples.extend(random((1 << 15) - triples.len(), |rng| {
                    let reach = DIGITS as i32 + 2;
                    let tiny = $float::MIN_EXP + rng.i32(-reach..2 * reach);
                    let split = rng.i32($float::MIN_EXP - reach..reach);
                    let [a, b] = match rng.u32(..5) {
                        0 => [tiny, tiny + rng.i32(-2..3)],
                        1 => [tiny - split.min(0) - 8, -split.min(0) - 8],
                        2 => [tiny, rng.i32(-4..4)],
                        3 => [rng.i32(-8..8), rng.i32(-8..8)],
                        _ => [split, tiny - split],
                    }
                    .map(|exponent| near(rng, exponent.min($float::MAX_EXP - 2)));
                    let c = match rng.u32(..5) {
                        0 => -(a * b),
                        1 => 0.0,
                        2 => near(rng, tiny) - a,
                        _ => {
                            let exponent = tiny + rng.i32(-reach..reach);
                            near(rng, exponent)
                        }
                    };
                    [a, b, c]
                }));
                triples
            }

            fn frexp(x: $float) -> ($float, i32) {
                if x == 0.0 || !x.is_finite() {
                    return (x, 0);
                }
                let (mut mantissa, mut exponent) = (x, 0);
                while !(0.5..1.0).contains(&mantissa.abs()) {
                    let step = if mantissa.abs() < 0.5 { -1 } else { 1 };
                    (mantissa, exponent) = (scale(mantissa, -step), exponent + step);
                }
                (mantissa, exponent)
            }

            pub(super) fn operations(rig: &Rig) -> Result<()> {
                let inputs = triples();
                let got = rig.map(&PROGRAM, concat!("operations", $width), 64, &inputs)?;
                let reference = |(index, [a, b, c]): (i32, [$float; 3])| {
                    let tests = [a < c, a == c, a > 0.0, a < c || a.is_nan() || c.is_nan()];
                    let tests = (0..).zip(tests).map(|(bit, test)| u8::from(test) << bit);
                    let (mantissa, exponent) = frexp(a);
                    [
                        a + b,
                        a - b,
                        a * b,
                        a.mul_add(b, c),
                        a / b,
                        a.sqrt(),
                        a.floor(),
                        a.ceil(),
                        a.round_ties_even(),
                        minimum(a, c),
                        -minimum(-a, -c),
                        tests.sum::<u8>().into(),
                        scale(a, index % 128 - 64),
                        mantissa,
                        exponent as $float,
                        (a as $other * 0.75) as $float,
                    ]
                };
                let inputs = Vec::from_iter((0..).zip(inputs));
                each::<_, $float, _, 16>(&inputs, &got, reference, identical)
            }

            pub(super) fn chains(rig: &Rig) -> Result<()> {
                let inputs = Vec::from_iter(triples().into_iter().step_by(8));
                let got = rig.map(&PROGRAM, concat!("chains", $width), 64, &inputs)?;
                let reference = |([a, b, c], mut sum): ([$float; 3], $float)| {
                    let (mut product, mut series): ($float, $float) = (a, 0.25);
                    for round in 0..10 {
                        product *= if round % 5 < 3 { b } else { 1048576.0 };
                        sum = product.mul_add(b, sum) - if product < sum { product } else { c };
                        series = series.mul_add(a, 0.25);
                    }
                    [product, sum, series]
                };
                let with_neighbour = |index: usize| (inputs[index], inputs[index ^ 1][2]);
                let inputs = Vec::from_iter((0..inputs.len()).map(with_neighbour));
                each::<_, $float, _, 3>(&inputs, &got, reference, identical)
            }

            pub(super) fn library(rig: &Rig) -> Result<()> {
                let inputs = random(512, |rng| {
                    let bits = rng.$bits(..2 * NORMAL.to_bits()) >> rng.u32(..DIGITS);
                    let tiny = $float::from_bits(bits.max(1));
                    [tiny, tiny.ln(), 0.0]
                });
                let got = rig.map(&PROGRAM, concat!("library", $width), 64, &inputs)?;
                let reference =
                    |[a, b, _]: [$float; 3]| [a.ln(), -a.cbrt(), a.sqrt().recip(), a, b.exp()];
                // OpenCL's bound, and the reference's own error.
                let accepts = |_, got: $float, expected: $float| {
                    (got - expected).abs() <= 5.0 * (expected.abs() * $float::EPSILON).max(LEAST)
                        && (got != 0.0 || expected <= LEAST)
                };
                each::<_, $float, _, 5>(&inputs, &got, reference, accepts)
            }

            pub(super) fn atomics(rig: &Rig) -> Result<()> {
                let inputs = Vec::from_iter(triples().into_iter().step_by(4));
                let got = rig.map(&PROGRAM, concat!("atomics", $width), 64, &inputs)?;
                let reference = |[a, _, c]: [$float; 3]| [a + c, a, a, a + c];
                each::<_, $float, _, 4>(&inputs, &got, reference, identical)
            }
        }
    };
}
cases_of_width!(singles, f32, u32, f64, 32);
cases_of_width!(doubles, f64, u64, f32, 64);

use doubles::{
    atomics as atomics64, chains as chains64, library as library64, operations as operations64,
};
use singles::{
    atomics as atomics32, chains as chains32, library as library32, operations as operations32,
};

/// Factors so small that their products could be denormals, in sums where most do not matter.
fn small_factors(rig: &Rig) -> Result<()> {
    let inputs: Vec<[f32; 9]> = random(1024, |rng| {
        let least = rng.u32(..100);
        std::array::from_fn(|_| {
            f32::from_bits(rng.u32(least << 23..(least + 40) << 23) | rng.u32(..) << 31)
        })
    });
    let got = rig.map(&PROGRAM, "small_factors", 64, &inputs)?;
    let reference = |x: [f32; 9]| [(0..4).fold(x[8], |sum, k| x[k].mul_add(x[k + 4], sum))];
    each::<_, f32, _, 1>(&inputs, &got, reference, identical)
}

/// From where `exp` underflows to where it overflows, and far beyond.
fn exponentials(rig: &Rig) -> Result<()> {
    let far = [f32::NAN, f32::INFINITY, f32::MAX, 1e12, 1e7, 300.0];
    let mut inputs = Vec::from_iter(far.into_iter().flat_map(|x| [x, -x]));
    inputs.extend((inputs.len()..1024).map(|step| step as f32 / 4.0 - 128.0));
    let got = rig.map(&PROGRAM, "exponentials", 64, &inputs)?;
    let reference = |x: f32| [x.exp(), (-x).exp(), 10f32.powf(x / 2.0)];
    let accepts = |column, got: f32, expected: f32| {
        let ulp = (expected * f32::EPSILON).max(f32::from_bits(1));
        identical(column, got, expected)
            || expected.is_finite() && (got - expected).abs() <= 3.0 * ulp
    };
    each::<_, f32, _, 3>(&inputs, &got, reference, accepts)
}

fn flushing(rig: &Rig) -> Result<()> {
    const FLUSHING: Program = program!(
        "flushing.cl",
        "-cl-denorms-are-zero -cl-fp32-correctly-rounded-divide-sqrt"
    );
    let flush = |x: f32| {
        if x.is_subnormal() {
            0f32.copysign(x)
        } else {
            x
        }
    };
    let inputs = singles::triples();
    let got = rig.map(&FLUSHING, "flushing", 64, &inputs)?;
    let reference = |(index, operands): (i32, [f32; 3])| {
        let [a, b, c] = operands.map(flush);
        [
            a + b,
            a * b,
            a.mul_add(b, c),
            f32::from(a < b),
            a / b,
            minimum(a, c),
            -minimum(-a, -c),
            a.floor(),
            a.sqrt(),
            a * 2f32.powi(index % 64 - 32),
            (f64::from(a) * f64::from(b) + f64::from(c)) as f32,
            a,
            c + 0.0,
        ]
        .map(flush)
    };
    let inputs = Vec::from_iter((0..).zip(inputs));
    // Devices differ on a result that only its rounding makes normal.
    let accepts = |column, got, expected: f32| {
        identical(column, got, expected) || expected.abs() == f32::MIN_POSITIVE && got == 0.0
    };
    each::<_, f32, _, 13>(&inputs, &got, reference, accepts)
}
