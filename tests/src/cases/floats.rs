//! Floating point: exact where IEEE 754 says so, and within OpenCL's bounds elsewhere.

use std::f32::consts::FRAC_PI_2;

use anyhow::Result;
use half::f16;
use ironstone_core::Features;

use crate::check::{bracket, each, equal, identical, minimum, nearest_half, pairs, random, within};
use crate::program::{Program, program};
use crate::{Case, Rig};

pub(super) const PROGRAM: Program = program!("floats.cl", "-cl-fp32-correctly-rounded-divide-sqrt");

pub(super) fn cases() -> Vec<Case> {
    vec![
        case!(exact32),
        case!(exact64).needs(Features::FP64),
        case!(extremes).needs(Features::FP64),
        case!(near_ties32),
        case!(near_ties64).needs(Features::FP64),
        case!(to_integers).needs(Features::FP64),
        case!(from_integers).needs(Features::FP64),
        case!(rounding_modes).source_only(),
        case!(halves).needs(Features::FP16),
        case!(half_conversions).needs(Features::FP16),
        case!(halves_beside_flushing)
            .needs(Features::FP16)
            .source_only(),
        case!(quick_sines),
        case!(library32),
        case!(library64).needs(Features::FP64),
    ]
}

const EDGES: [f32; 14] = [
    0.0,
    -0.0,
    0.5,
    1.0,
    -1.5,
    2.5,
    255.5,
    1e-10,
    2147483648.0,
    -3e9,
    1e19,
    f32::INFINITY,
    f32::NEG_INFINITY,
    f32::NAN,
];

/// Of either sign, between 2^-20 and 2^20, so that no result is denormal.
fn ordinary(rng: &mut fastrand::Rng) -> f64 {
    let sign = if rng.bool() { 1.0 } else { -1.0 };
    sign * (1.0 + rng.f64()) * f64::from(rng.i32(-20..20)).exp2()
}

fn singles() -> Vec<[f32; 2]> {
    pairs(&EDGES, |rng| ordinary(rng) as f32)
}

macro_rules! exact {
    ($name:ident, $float:ident) => {
        /// `a * b - a` rounds twice and `fma` once, so fusing or splitting either shows.
        fn $name(rig: &Rig) -> Result<()> {
            let inputs = pairs(&EDGES.map($float::from), |rng| ordinary(rng) as $float);
            let got = rig.map(&PROGRAM, stringify!($name), 64, &inputs)?;
            let reference = |[a, b]: [$float; 2]| {
                let tests = [
                    a < b,
                    a != b,
                    a < b || a.is_nan() || b.is_nan(),
                    a.is_infinite(),
                ];
                let tests = tests
                    .iter()
                    .rev()
                    .fold(0u8, |bits, &test| bits * 2 + u8::from(test));
                [
                    a + b,
                    a * b,
                    a * b - a,
                    a.mul_add(b, -a),
                    $float::mul_add(1.1, 1.7, b),
                    a / b,
                    a.sqrt(),
                    a.floor(),
                    a.round_ties_even(),
                    b.trunc(),
                    a.copysign(b),
                    a * 8.0,
                    tests.into(),
                ]
            };
            each::<_, $float, _, 13>(&inputs, &got, reference, identical)
        }
    };
}
exact!(exact32, f32);
exact!(exact64, f64);

/// A NaN loses to a number in `fmin` and `fmax`, and -0 is below +0.
fn extremes(rig: &Rig) -> Result<()> {
    let inputs = singles();
    let got = rig.map(&PROGRAM, "extremes", 64, &inputs)?;
    let maximum = |a: f32, b: f32| -minimum(-a, -b);
    let reference = |[a, b]: [f32; 2]| {
        let clamped = minimum(maximum(a, 0.0), 1.0);
        [minimum(a, b), maximum(a, b), maximum(a / 2.0, b), clamped]
    };
    each::<_, f32, _, 4>(&inputs, &got, reference, identical)
}

macro_rules! near_ties {
    ($name:ident, $float:ident) => {
        /// Quotients and roots that lie as near as they can to the middle between two floats.
        fn $name(rig: &Rig) -> Result<()> {
            const DIGITS: u32 = $float::MANTISSA_DIGITS;
            let mut inputs = random(1 << 14, |rng| {
                let ones = (1 << DIGITS) - 1;
                let b = (rng.u128(..=ones) >> rng.u32(..DIGITS) & !1 ^ ones) | 1 << (DIGITS - 1);
                // Newton's iteration for the inverse of `b`, modulo a power of two.
                let step = |x: u128, _| x.wrapping_mul(2u128.wrapping_sub(b.wrapping_mul(x)));
                let middle = (0..6)
                    .fold(b, step)
                    .wrapping_mul(rng.i128(-4..4) as u128 | 1);
                let product = b * (middle % (2 << DIGITS) | 1 << DIGITS);
                let a = (product + (1 << DIGITS)) >> (DIGITS + 1);
                [
                    a as $float / (1u64 << DIGITS) as $float,
                    b as $float / 1048576.0,
                ]
            });
            // The root of a power of four, less or more a few ulps, is nearly a tie.
            for (ulps, [a, _]) in (-128..128).zip(&mut inputs) {
                *a = $float::from_bits($float::to_bits(4.0).wrapping_add_signed(ulps));
            }
            let got = rig.map(&PROGRAM, stringify!($name), 64, &inputs)?;
            let reference = |[a, b]: [$float; 2]| [a / b, 1.0 / b, a.sqrt(), b.sqrt()];
            each::<_, $float, _, 4>(&inputs, &got, reference, identical)
        }
    };
}
near_ties!(near_ties32, f32);
near_ties!(near_ties64, f64);

fn to_integers(rig: &Rig) -> Result<()> {
    let inputs = singles();
    let got = rig.map(&PROGRAM, "to_integers", 64, &inputs)?;
    let reference = |[a, b]: [f32; 2]| {
        [
            i64::from(a as i32),
            i64::from(a as u32),
            i64::from(a.round_ties_even() as i32),
            i64::from(a.floor() as i32),
            i64::from(a.round_ties_even() as u8),
            a as i64,
            i64::from((f64::from(a) * 1.5) as i32),
            i64::from(b as i32),
            i64::from(b as u32),
        ]
    };
    each::<_, i64, _, 9>(&inputs, &got, reference, equal)
}

fn from_integers(rig: &Rig) -> Result<()> {
    let edges = [
        0,
        1,
        -1,
        (1 << 24) + 1,
        (1 << 31) - 1,
        1 << 31,
        i64::MAX,
        i64::MIN,
    ];
    let inputs = pairs(&edges, |rng| rng.i64(..) >> rng.u32(..64));
    let got = rig.map(&PROGRAM, "from_integers", 64, &inputs)?;
    let reference = |[a, b]: [i64; 2]| {
        let (below, above) = bracket((a as i32).into());
        [
            a as i32 as f32,
            a as u32 as f32,
            b as f32,
            b as u64 as f32,
            a as f64 as f32,
            above,
            below,
        ]
    };
    each::<_, f32, _, 7>(&inputs, &got, reference, identical)
}

fn rounding_modes(rig: &Rig) -> Result<()> {
    // Within 2^10 of each other, so that a double holds each sum and product exactly.
    let inputs = pairs(&[], |rng| {
        (rng.f32() - 0.5).signum() * (0.01 + rng.f32() * 9.0)
    });
    let got = rig.map(&PROGRAM, "rounding_modes", 64, &inputs)?;
    let reference = |[a, b]: [f32; 2]| {
        let (below, above) = bracket(f64::from(a) + f64::from(b));
        let product = f64::from(a) * f64::from(b);
        [
            above,
            below,
            bracket(product.abs()).0.copysign(a * b),
            a + b,
        ]
    };
    each::<_, f32, _, 4>(&inputs, &got, reference, identical)
}

fn halves(rig: &Rig) -> Result<()> {
    halves_of(rig, &PROGRAM)
}

/// Halves keep their denormals in a kernel that flushes those of singles.
fn halves_beside_flushing(rig: &Rig) -> Result<()> {
    halves_of(rig, &program!("floats.cl", "-cl-denorms-are-zero"))
}

fn halves_of(rig: &Rig, program: &Program) -> Result<()> {
    let edges =
        [0.0, -1.0, 1e-6, 65504.0, f32::INFINITY].map(|value| f16::from_f32(value).to_bits());
    let inputs = pairs(&edges, |rng| {
        rng.u16(0x2c00..0x5400) | u16::from(rng.bool()) << 15
    });
    let got = rig.map(program, "halves", 64, &inputs)?;
    let rounded = |exact| nearest_half(exact).to_f64();
    let reference = |operands: [u16; 2]| {
        let [a, b] = operands.map(|bits| f16::from_bits(bits).to_f64());
        [
            a + b,
            a * b,
            a - b,
            b - 2.0,
            ((a * b * 3.0) as f32 + 1.0).into(),
            a * b + a,
            rounded(a * b) - a,
            rounded((a as f32 * 1.1).into()) - a,
            a * b - a,
            b * rounded(a + b) - b,
        ]
        .map(nearest_half)
    };
    let accepts = |column, got, expected| identical(column, f16::from_bits(got), expected);
    each::<_, u16, f16, 10>(&inputs, &got, reference, accepts)
}

/// Every half is widened, and a single at or beside the tie above each is narrowed.
fn half_conversions(rig: &Rig) -> Result<()> {
    let widen = |bits: u16| f16::from_bits(bits).to_f32();
    let near_tie = |bits: u16| {
        let tie = (widen(bits) + widen(bits.wrapping_add(1))) / 2.0;
        [tie, tie.next_up(), tie.next_down()][usize::from(bits % 3)]
    };
    let inputs: Vec<[f32; 2]> = (0..=u16::MAX)
        .map(|bits| [near_tie(bits), bits.into()])
        .collect();
    let got = rig.map(&PROGRAM, "half_conversions", 64, &inputs)?;
    let reference = |[a, b]: [f32; 2]| [f16::from_f32(a).to_f32(), widen(b as u16)];
    each::<_, f32, f32, 2>(&inputs, &got, reference, identical)
}

/// OpenCL bounds their relative error, even next to a zero.
fn quick_sines(rig: &Rig) -> Result<()> {
    let inputs = pairs(&[], |rng| (rng.f32() * -20.0).exp2());
    let got = rig.map(&PROGRAM, "quick_sines", 64, &inputs)?;
    let reference = |[a, b]: [f32; 2]| [f64::from(a).sin(), f64::from(FRAC_PI_2 + b).cos()];
    let accepts = |_, got: f32, exact| within(8192.0, f32::EPSILON.into(), got.into(), exact);
    each::<_, f32, _, 2>(&inputs, &got, reference, accepts)
}

macro_rules! library {
    ($name:ident, $float:ident) => {
        fn $name(rig: &Rig) -> Result<()> {
            // OpenCL's bounds.
            const ULPS: [f64; 8] = [4.0, 4.0, 3.0, 3.0, 16.0, 5.0, 6.0, 2.0];
            let inputs = pairs(&[0.25, -1.0, 3.0], |rng| (rng.f64() * 16.0 - 8.0) as $float);
            let got = rig.map(&PROGRAM, stringify!($name), 64, &inputs)?;
            let reference = |operands: [$float; 2]| {
                let [a, b] = operands.map(f64::from);
                let (large, size) = (a * 1048576.0, a.abs());
                [
                    a.sin(),
                    large.cos(),
                    b.exp(),
                    size.ln(),
                    size.powf(b),
                    b.tanh(),
                    a.atan2(b),
                    a.cbrt(),
                ]
            };
            let accepts = |column: usize, got: $float, exact| {
                within(ULPS[column], $float::EPSILON.into(), got.into(), exact)
            };
            each::<_, $float, _, 8>(&inputs, &got, reference, accepts)
        }
    };
}
library!(library32, f32);
library!(library64, f64);
