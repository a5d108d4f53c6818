//! Grids, and control flow that differs between the lanes of a wave.

use anyhow::{Context, Result};
use ironstone_core::Grid;

use crate::check::{random, random_words, same};
use crate::program::{Program, program};
use crate::{Case, Rig, Variant};

pub(super) const PROGRAM: Program = program!("control.cl", "-cl-std=CL2.0");

pub(super) fn cases() -> Vec<Case> {
    vec![
        case!(saxpy).also(&[Variant::Wave64, Variant::Unoptimised]),
        case!(identities),
        case!(block_shapes),
        case!(many_workgroups),
        case!(collatz),
        case!(nested).also(&[Variant::Wave64, Variant::Unoptimised]),
        case!(irreducible),
        case!(long_loop),
    ]
}

fn saxpy(rig: &Rig) -> Result<()> {
    let x: Vec<f32> = (0..1000u16).map(f32::from).collect();
    let (input, output) = (rig.upload(&x)?, rig.upload(&x)?);
    let kernel = rig.kernel(&PROGRAM, "saxpy")?;
    rig.launch(
        &kernel,
        Grid::linear(1024, 256),
        &[&output, &input, &2.5f32, &1000u32],
    )?;
    same(&rig.read(&output)?, x.iter().map(|x| x * 3.5))
}

/// With offsets, and a partial last workgroup on each axis.
fn identities(rig: &Rig) -> Result<()> {
    let kernel = rig.kernel(&PROGRAM, "identities")?;
    for (dimensions, size, work_group, offset) in [
        (1, [100, 1, 1], [48, 1, 1], [7, 0, 0]),
        (2, [32, 8, 1], [16, 4, 1], [0, 0, 0]),
        (3, [13, 7, 5], [5, 3, 4], [100, 2000, 3]),
    ] {
        let grid = Grid {
            dimensions,
            size,
            work_group,
            offset,
        };
        let out = rig.output::<u32>(22 * size.iter().product::<u64>() as usize)?;
        rig.launch(&kernel, grid, &[&out])?;
        let row = |linear: u64| {
            let id = [
                linear % size[0],
                linear / size[0] % size[1],
                linear / size[0] / size[1],
            ];
            let axis = move |axis: usize| {
                let (id, size, full, offset) = (
                    id[axis],
                    size[axis],
                    u64::from(work_group[axis]),
                    offset[axis],
                );
                let actual = full.min(size - id / full * full);
                [
                    id + offset,
                    id % full,
                    id / full,
                    actual,
                    size.div_ceil(full),
                    size,
                    offset,
                ]
            };
            (0..3)
                .flat_map(axis)
                .chain([dimensions.into()])
                .map(|value| value as u32)
        };
        same(&rig.read(&out)?, (0..size.iter().product()).flat_map(row))
            .with_context(|| format!("in {dimensions}D"))?;
    }
    Ok(())
}

/// The x ID rises with the lane only within a row, so one kernel must serve every block shape.
fn block_shapes(rig: &Rig) -> Result<()> {
    const SIDE: usize = 96;
    const PITCH: usize = 101;
    let (kernel, values) = (
        rig.kernel(&PROGRAM, "rows")?,
        random(PITCH * SIDE, |rng| rng.u32(..1 << 30)),
    );
    let input = rig.upload(&values)?;
    for [x, y] in [
        [32, 2],
        [96, 1],
        [16, 16],
        [8, 8],
        [3, 7],
        [48, 4],
        [1, 64],
        [1, 1],
    ] {
        let output = rig.upload(&vec![0u32; values.len()])?;
        let grid = Grid {
            dimensions: 2,
            size: [SIDE as u64, SIDE as u64, 1],
            work_group: [x, y, 1],
            offset: [0; 3],
        };
        rig.launch(&kernel, grid, &[&input, &output, &(PITCH as u32)])?;
        let expected = (0..values.len()).map(|i| match i % PITCH {
            column @ ..SIDE => values[i] + values[column] + values[i / PITCH],
            _ => 0,
        });
        same(&rig.read(&output)?, expected).with_context(|| format!("in blocks of {x} by {y}"))?;
    }
    Ok(())
}

/// More than the 65,535 that some drivers take on an axis.
fn many_workgroups(rig: &Rig) -> Result<()> {
    const GROUPS: u32 = 66_000;
    let kernel = rig.kernel(&PROGRAM, "group_numbers")?;
    for count in [[GROUPS, 1, 1], [1, GROUPS, 1], [1, 1, GROUPS]] {
        let out = rig.output::<u32>(GROUPS as usize)?;
        let launched = rig.launch(&kernel, Grid::of_work_groups(count, [1; 3]), &[&out]);
        if count[0] == 1 && rig.target()?.processor().max_work_groups()[1] < GROUPS.into() {
            anyhow::ensure!(launched.is_err(), "{count:?} workgroups were not refused");
            continue;
        }
        launched?;
        same(&rig.read(&out)?, GROUPS..2 * GROUPS).with_context(|| format!("of {count:?}"))?;
    }
    Ok(())
}

fn collatz(rig: &Rig) -> Result<()> {
    let inputs: Vec<u32> = (1..=500).collect();
    let next = |&n: &u64| (n != 1).then(|| if n & 1 == 1 { 3 * n + 1 } else { n / 2 });
    let steps = |&n: &u32| std::iter::successors(Some(n.into()), next).count() as u32 - 1;
    same(
        &rig.map(&PROGRAM, "collatz", 128, &inputs)?,
        inputs.iter().map(steps),
    )
}

fn nested(rig: &Rig) -> Result<()> {
    let inputs = random_words(512);
    let reference = |&x: &u32| {
        let mut sum = 0u32;
        for i in (0..x & 15).filter(|i| x >> (4 + i) & 1 == 0) {
            for j in i..20 {
                sum = sum.wrapping_mul(3).wrapping_add(j);
                if sum.is_multiple_of(7) {
                    break;
                }
                if sum.is_multiple_of(61) {
                    return !sum;
                }
            }
            sum = match sum & 7 {
                0 => (sum.wrapping_add(x) ^ i).wrapping_add(1),
                1 => (sum ^ i).wrapping_add(1),
                4 => sum.wrapping_add(inputs[i as usize]),
                6 => break,
                _ => sum.wrapping_add(1),
            };
        }
        sum
    };
    same(
        &rig.map(&PROGRAM, "nested", 128, &inputs)?,
        inputs.iter().map(reference),
    )
}

fn irreducible(rig: &Rig) -> Result<()> {
    let inputs = random_words(256);
    let two_entries = |mut x: u32| {
        let second = x & 1 == 1;
        for round in 0..9 {
            if round > 0 || !second {
                x = x.wrapping_add(inputs[x as usize & 63]);
            }
            x ^= inputs[round] >> 3;
            if x & 3 == 0 {
                break;
            }
        }
        x
    };
    let reference = |(id, &x): (u32, &u32)| two_entries(x).wrapping_add(two_entries(id / 64));
    same(
        &rig.map(&PROGRAM, "irreducible", 64, &inputs)?,
        (0..).zip(&inputs).map(reference),
    )
}

/// Old versions of lavapipe end a loop after 65,535 rounds.
fn long_loop(rig: &Rig) -> Result<()> {
    let inputs = random_words(8);
    let round = |x: u32, _| (x ^ x >> 7).wrapping_mul(5).wrapping_add(1);
    let reference = |&x: &u32| (0..70_000 + (x & 7)).fold(x, round);
    same(
        &rig.map(&PROGRAM, "long_loop", 8, &inputs)?,
        inputs.iter().map(reference),
    )
}
