//! What a wave's lockstep decides, and the progress of a workgroup's waves.

use anyhow::{Context, Result};
use ironstone_core::Grid;

use crate::check::{random, random_words, same};
use crate::program::{Program, program};
use crate::{Case, Rig, Variant};

pub(super) const PROGRAM: Program = program!("lockstep.cl", "-cl-std=CL2.0");

pub(super) fn cases() -> Vec<Case> {
    vec![
        case!(overlapping_pointers).also(&[Variant::Wave64]),
        case!(overlapping_rows),
        case!(colliding_updates),
        case!(scalar_under_a_skip).optimised_only(),
        case!(scalar_after_a_loop).optimised_only(),
        case!(waves_pass_flags).also(&[Variant::Wave64, Variant::Unoptimised]),
        case!(waves_take_turns),
    ]
}

fn slowly(x: u32) -> u32 {
    (0..x % 8).fold(x, |x, _| x.wrapping_mul(3).wrapping_add(1))
}

/// One kernel is launched with its pointers apart and together, in both orders.
fn overlapping_pointers(rig: &Rig) -> Result<()> {
    let inputs = random_words(1 << 15);
    for launches in [[false, true, false], [true, false, true]] {
        let kernel = rig.kernel(&PROGRAM, "overlapping_pointers")?;
        for in_place in launches {
            let (from, other) = (rig.upload(&inputs)?, rig.output::<u32>(inputs.len())?);
            let to = if in_place { &from } else { &other };
            rig.launch(&kernel, Grid::linear(inputs.len() as u64, 64), &[&from, to])?;
            let expected = (0..inputs.len()).map(|id| slowly(inputs[id ^ 31]));
            same(&rig.read(to)?, expected).with_context(|| format!("in place: {in_place}"))?;
        }
    }
    Ok(())
}

/// Lanes that update one word all read it before any writes it.
fn overlapping_rows(rig: &Rig) -> Result<()> {
    const GROUPS: u32 = 512;
    let inputs = random_words(64 * GROUPS as usize);
    let kernel = rig.kernel(&PROGRAM, "overlapping_rows")?;
    for stride in [8u32, 7, 1, 0] {
        let matrix = rig.upload(&inputs)?;
        let grid = Grid::of_work_groups([GROUPS, 1, 1], [8, 4, 1]);
        rig.launch(&kernel, grid, &[&matrix, &stride])?;
        let expected = (0..)
            .zip(&inputs)
            .map(|(at, &x)| match at % 64 < 3 * stride + 8 {
                true => slowly(x),
                false => x,
            });
        same(&rig.read(&matrix)?, expected)
            .with_context(|| format!("with a stride of {stride}"))?;
    }
    Ok(())
}

fn colliding_updates(rig: &Rig) -> Result<()> {
    let bins = random_words(1024);
    let (kernel, counts) = (
        rig.kernel(&PROGRAM, "colliding_updates")?,
        rig.upload(&[0u32; 1024])?,
    );
    rig.launch(
        &kernel,
        Grid::linear(1024, 32),
        &[&rig.upload(&bins)?, &counts],
    )?;
    let is_hit =
        |at: usize| (bins[at / 32 * 32..][..32].iter()).any(|&x| slowly(x) % 4 == at as u32 % 32);
    same(
        &rig.read(&counts)?,
        (0..1024).map(|at| u32::from(is_hit(at))),
    )
}

/// Gives each lane `of_wave` of its wave's inputs.
fn per_wave(rig: &Rig, name: &str, of_wave: fn(&[u32]) -> u32) -> Result<()> {
    let inputs = random(1024, |rng| rng.u32(..48));
    let expected = inputs.chunks(32).flat_map(|wave| [of_wave(wave); 32]);
    same(&rig.map(&PROGRAM, name, 32, &inputs)?, expected)
}

fn scalar_under_a_skip(rig: &Rig) -> Result<()> {
    per_wave(rig, "scalar_under_a_skip", |wave| {
        if wave.contains(&0) { 7 } else { 5 }
    })
}

fn scalar_after_a_loop(rig: &Rig) -> Result<()> {
    per_wave(rig, "scalar_after_a_loop", |wave| {
        wave.iter().copied().fold(1, u32::max)
    })
}

fn waves_pass_flags(rig: &Rig) -> Result<()> {
    same(
        &rig.map(&PROGRAM, "waves_pass_flags", 256, &[0u32; 512])?,
        [1u32; 512],
    )
}

fn waves_take_turns(rig: &Rig) -> Result<()> {
    let inputs = random_words(512);
    same(
        &rig.map(&PROGRAM, "waves_take_turns", 256, &inputs)?,
        inputs.iter().copied(),
    )
}
