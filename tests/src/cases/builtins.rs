//! The built-in functions of OpenCL that the compiler defines in place of AMD's.

use anyhow::Result;
use half::f16;
use ironstone_core::Features;

use crate::check::{each, equal, pairs, random, within};
use crate::program::{Program, program};
use crate::{Case, Rig};

pub(super) const PROGRAM: Program = program!("builtins.cl", "");

pub(super) fn cases() -> Vec<Case> {
    vec![
        case!(saturation).needs(Features::FP16),
        case!(arctangent),
        case!(half_arctangent).needs(Features::FP16),
        case!(three_halves).needs(Features::FP16),
    ]
}

/// Special values, then some of each size from 2^-10 to 2^`largest`.
fn singles(count: usize, largest: f32) -> Vec<f32> {
    let edges = [f32::NAN, f32::INFINITY, 0.0, 1.0, 2.5, 127.5, 2147483648.0];
    let mut values = random(count - 2 * edges.len(), |rng| {
        let size = (rng.f32() * (largest + 10.0) - 10.0).exp2();
        size.copysign(rng.f32() - 0.5)
    });
    values.extend(edges.into_iter().flat_map(|edge| [edge, -edge]));
    values
}

fn saturation(rig: &Rig) -> Result<()> {
    let inputs = singles(1024, 70.0);
    let got = rig.map(&PROGRAM, "saturation", 64, &inputs)?;
    let reference = |a: f32| {
        let half = f16::from_f32(a).to_f32();
        [
            i64::from(a as i8),
            i64::from(a.round_ties_even() as i16),
            i64::from(a.ceil() as i32),
            a.floor() as i64,
            i64::from(half as i8),
            i64::from(half.round_ties_even() as i32),
        ]
    };
    each::<_, i64, _, 6>(&inputs, &got, reference, equal)
}

fn arctangent(rig: &Rig) -> Result<()> {
    let inputs = singles(1 << 15, 10.0);
    let got = rig.map(&PROGRAM, "arctangent", 64, &inputs)?;
    let reference = |a: f32| [a, -a].map(|a| f64::from(a).atan());
    // These leave room for a reciprocal that is an ulp out.
    let accepts = |_, got: f32, exact: f64| {
        let ulps = if exact.abs() > 1.0 { 1.1 } else { 1.7 };
        within(ulps, f32::EPSILON.into(), got.into(), exact)
    };
    each::<_, f32, _, 2>(&inputs, &got, reference, accepts)
}

fn half_arctangent(rig: &Rig) -> Result<()> {
    let edges = [0.0, -0.0, 1.0, f32::INFINITY, f32::NAN].map(|a| f16::from_f32(a).to_bits());
    let inputs = pairs(&edges, |rng| {
        rng.u16(0x3000..0x4800) | u16::from(rng.bool()) << 15
    });
    let got = rig.map(&PROGRAM, "half_arctangent", 64, &inputs)?;
    let reference = |operands: [u16; 2]| {
        let [a, b] = operands.map(|bits| f16::from_bits(bits).to_f64());
        [a.atan2(b), a.atan2(b), b.atan2(a)]
    };
    let accepts =
        |_, got, exact| within(0.51, f16::EPSILON.into(), f16::from_bits(got).into(), exact);
    each::<_, u16, _, 3>(&inputs, &got, reference, accepts)
}

/// The half after the three is left alone, and need not exist.
fn three_halves(rig: &Rig) -> Result<()> {
    let inputs = random(64, |rng| rng.f32() + 3.0);
    let got = rig.map(&PROGRAM, "three_halves", 64, &inputs)?;
    let reference = |a: f32| {
        let [one, two, a] = [1.0, 2.0, a].map(|value| f16::from_f32(value).to_bits());
        [0, one, two, a, a, one, two, 7]
    };
    each::<_, u16, _, 8>(&inputs, &got, reference, equal)
}
