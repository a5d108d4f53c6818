//! Shared memory, barriers and atomics.

use anyhow::{Context, Result};
use ironstone_core::{DeviceKind, Features, Grid};

use crate::check::{random, random_words, same};
use crate::program::{Program, program};
use crate::rig::Local;
use crate::{Case, Rig, Variant};

pub(super) const PROGRAM: Program = program!("workgroups.cl", "-cl-std=CL2.0");

pub(super) fn cases() -> Vec<Case> {
    vec![
        case!(reduction).also(&[Variant::Wave64]),
        case!(tiled_product),
        case!(partial_tile).also(&[Variant::Wave64]),
        case!(one_wave),
        // A GPU's waves win this race only as a rule.
        case!(read_then_overwrite)
            .also(&[Variant::Wave64])
            .only_if(|info| info.kind == DeviceKind::Cpu),
        case!(early_exit).also(&[Variant::Wave64]),
        case!(mixed_widths),
        case!(large_local),
        case!(out_of_range).optimised_only(),
        case!(global_exchange),
        case!(histogram),
        case!(atomics32),
        case!(atomics64).needs(Features::INT64_ATOMICS),
        case!(look_back),
        case!(whole_pairs).needs(Features::INT64_ATOMICS),
        case!(wave_queue),
        case!(wave_handoff).also(&[Variant::Unoptimised]),
    ]
}

fn reduction(rig: &Rig) -> Result<()> {
    let inputs = random(1024, |rng| rng.u32(..1 << 20));
    let (kernel, input) = (rig.kernel(&PROGRAM, "reduction")?, rig.upload(&inputs)?);
    for size in [256, 64, 8] {
        let out = rig.output::<u32>(1024 / size)?;
        rig.launch(
            &kernel,
            Grid::linear(1024, size as u32),
            &[&input, &out, &Local(4 * size as u64)],
        )?;
        let sums = inputs.chunks(size).map(|group| group.iter().sum());
        same(&rig.read(&out)?, sums).with_context(|| format!("in groups of {size}"))?;
    }
    Ok(())
}

/// The hardware reads zeros and drops stores there, and AMD's assembly kernels rely on it.
fn out_of_range(rig: &Rig) -> Result<()> {
    const THREADS: u32 = 32;
    // Each size follows a larger one, and one fills the shared memory that lavapipe has.
    for size in [40 << 10, 32 << 10, 2048, 1024_u32] {
        let starts = [
            0,
            size - 68,
            size,
            0x1_0000,
            0xf0_0000,
            1 << 31,
            68_u32.wrapping_neg(),
        ];
        for (name, start) in ["linear", "scattered"]
            .into_iter()
            .flat_map(|name| starts.map(|it| (name, it)))
        {
            let addresses = Vec::from_iter((0..THREADS).map(|lane| start.wrapping_add(8 * lane)));
            let out = rig.output::<[u32; 4]>(THREADS as usize)?;
            let ends = rig.output::<u32>(2 * THREADS as usize)?;
            rig.launch(
                &rig.kernel(&PROGRAM, &format!("out_of_range_{name}"))?,
                Grid::linear(THREADS.into(), THREADS),
                &[
                    &rig.upload(&addresses)?,
                    &out,
                    &ends,
                    &Local(size.into()),
                    &size,
                ],
            )?;
            let inside = |address: u32, value| if address < size { value } else { 0 };
            let read = addresses.iter().map(|&at| {
                let (first, second) = (inside(at, 0x10a), inside(at.wrapping_add(4), 0x207));
                [inside(at, 0x105), first, second, first & 0xff]
            });
            let written = |word: u32| match (4 * word).wrapping_sub(start) {
                offset if offset >= 8 * THREADS => 1,
                offset => [0x10a, 0x207][offset as usize / 4 % 2],
            };
            let words = (0..THREADS).chain(size / 4 - THREADS..size / 4);
            same(&rig.read(&out)?, read)
                .and(same(&rig.read(&ends)?, words.map(written)))
                .with_context(|| format!("{name}, from {start:#x} in {size} bytes"))?;
        }
    }
    Ok(())
}

fn tiled_product(rig: &Rig) -> Result<()> {
    const N: usize = 48;
    let values = random(2 * N * N, |rng| f32::from(rng.i8(..)));
    let (a, b) = values.split_at(N * N);
    let (kernel, c) = (
        rig.kernel(&PROGRAM, "tiled_product")?,
        rig.output::<f32>(N * N)?,
    );
    let grid = Grid::of_work_groups([3, 3, 1], [16, 16, 1]);
    rig.launch(
        &kernel,
        grid,
        &[&rig.upload(a)?, &rig.upload(b)?, &c, &(N as u32)],
    )?;
    let element = |i: usize| (0..N).map(|k| a[i / N * N + k] * b[k * N + i % N]).sum();
    same(&rig.read(&c)?, (0..N * N).map(element))
}

fn partial_tile(rig: &Rig) -> Result<()> {
    let inputs = random_words(32 * 32);
    let (kernel, input) = (rig.kernel(&PROGRAM, "partial_tile")?, rig.upload(&inputs)?);
    for width in [9, 17, 24, 31] {
        let out = rig.output::<u32>(32 * width)?;
        let grid = Grid::of_work_groups([1, 1, 1], [32, 32, 1]);
        rig.launch(&kernel, grid, &[&input, &out, &(width as u32), &1u32])?;
        let transposed = (0..32 * width).map(|i| inputs[i % 32 * 32 + i / 32]);
        same(&rig.read(&out)?, transposed).with_context(|| format!("at a width of {width}"))?;
    }
    Ok(())
}

fn read_then_overwrite(rig: &Rig) -> Result<()> {
    let inputs = random(512, |rng| rng.u32(..1 << 20));
    let expected = inputs.chunks(256).flat_map(|group| {
        (0..256).map(|id| group[(id + 3 * 255) % 256] + group[100] + (group[100] + 1))
    });
    same(
        &rig.map(&PROGRAM, "read_then_overwrite", 256, &inputs)?,
        expected,
    )
}

fn one_wave(rig: &Rig) -> Result<()> {
    let inputs = random(128, |rng| rng.u32(..1 << 20));
    let round = |values: Vec<u32>, _| {
        (0..32)
            .map(|id| values[31 - id] * 3 + values[(id + 9) % 32])
            .collect()
    };
    let expected = inputs
        .chunks(32)
        .flat_map(|group| (0..3).fold(group.to_vec(), round));
    same(&rig.map(&PROGRAM, "one_wave", 32, &inputs)?, expected)
}

fn early_exit(rig: &Rig) -> Result<()> {
    let inputs = random_words(768);
    let (kernel, input) = (rig.kernel(&PROGRAM, "early_exit")?, rig.upload(&inputs)?);
    for n in [1, 70, 128, 256] {
        let out = rig.output::<u32>(3 * n)?;
        rig.launch(
            &kernel,
            Grid::linear(768, 256),
            &[&input, &out, &(n as u32)],
        )?;
        let expected = inputs
            .chunks(256)
            .flat_map(|group| group[..n].iter().rev().copied());
        same(&rig.read(&out)?, expected).with_context(|| format!("with {n} staying"))?;
    }
    Ok(())
}

/// Static and dynamic shared memory together, at every width, and unaligned.
fn mixed_widths(rig: &Rig) -> Result<()> {
    let inputs = random_words(300);
    let (kernel, out) = (
        rig.kernel(&PROGRAM, "mixed_widths")?,
        rig.output::<u32>(300)?,
    );
    rig.launch(
        &kernel,
        Grid::linear(300, 100),
        &[&rig.upload(&inputs)?, &out, &Local(101), &Local(800)],
    )?;
    let reference = |id: usize| {
        let others = &inputs[id / 100 * 100 + inputs[id] as usize % 96..];
        let bytes = u32::from_le_bytes(std::array::from_fn(|i| others[i] as u8));
        bytes ^ (others[0] >> 8 & 0xffff) ^ others[0] >> 1
    };
    same(&rig.read(&out)?, (0..300).map(reference))
}

/// 60 KiB, which is more than Vulkan devices have.
fn large_local(rig: &Rig) -> Result<()> {
    let inputs = random_words(256 * 12);
    let reference = |id: usize| {
        let place = inputs[id] as usize % (15 * 1024);
        inputs[id / 256 * 256 + place % 256] ^ (place / 256) as u32
    };
    same(
        &rig.map(&PROGRAM, "large_local", 256, &inputs)?,
        (0..inputs.len()).map(reference),
    )
}

fn global_exchange(rig: &Rig) -> Result<()> {
    let inputs = random(600, |rng| rng.u32(..1 << 30));
    let reference = |id: usize| inputs[id / 200 * 200 + (id + 77) % 200] + 1;
    same(
        &rig.map(&PROGRAM, "global_exchange", 200, &inputs)?,
        (0..600).map(reference),
    )
}

fn histogram(rig: &Rig) -> Result<()> {
    let inputs = random_words(4096);
    let (kernel, bins) = (rig.kernel(&PROGRAM, "histogram")?, rig.upload(&[0u32; 16])?);
    rig.launch(
        &kernel,
        Grid::linear(4096, 128),
        &[&rig.upload(&inputs)?, &bins],
    )?;
    let count = |bin| inputs.iter().filter(|&x| x & 15 == bin).count() as u32;
    same(&rig.read(&bins)?, (0..16).map(count))
}

macro_rules! atomics {
    ($name:ident, $unsigned:ident, $signed:ty) => {
        fn $name(rig: &Rig) -> Result<()> {
            let inputs = random(1000, |rng| rng.$unsigned(..));
            let cells = rig.upload::<$unsigned>(&[0, 0, 0, 0, 0, 0, 0, 1, 0])?;
            let kernel = rig.kernel(&PROGRAM, stringify!($name))?;
            rig.launch(
                &kernel,
                Grid::linear(1000, 128),
                &[&rig.upload(&inputs)?, &cells],
            )?;
            let got = rig.read(&cells)?;
            let fold = |first, step: fn($unsigned, $unsigned) -> $unsigned| {
                inputs.iter().copied().fold(first, step)
            };
            let sum = fold(0, $unsigned::wrapping_add);
            let expected = [
                sum,
                sum.wrapping_neg(),
                fold(0, $unsigned::max),
                fold(0, |least, x| {
                    (least as $signed).min(x as $signed) as $unsigned
                }),
                fold(0, |all, x| all ^ x),
                fold(0, |all, x| all | x & x >> 1 & 0x0f0f),
                // Every value but the one left behind was exchanged out exactly once.
                sum.wrapping_sub(got[8]),
                fold(1, |product, x| product.wrapping_mul(x | 1)),
            ];
            same(&got[..8], expected)
        }
    };
}
atomics!(atomics32, u32, i32);
atomics!(atomics64, u64, i64);

fn look_back(rig: &Rig) -> Result<()> {
    let inputs = random(200, |rng| rng.u32(1..1000));
    let (kernel, totals) = (
        rig.kernel(&PROGRAM, "look_back")?,
        rig.upload(&[0u32; 200])?,
    );
    rig.launch(
        &kernel,
        Grid::linear(200 * 64, 64),
        &[&rig.upload(&inputs)?, &totals],
    )?;
    same(
        &rig.read(&totals)?,
        (1..=200).map(|count| inputs[..count].iter().sum()),
    )
}

fn whole_pairs(rig: &Rig) -> Result<()> {
    let (kernel, torn) = (rig.kernel(&PROGRAM, "whole_pairs")?, rig.output::<u32>(4)?);
    let pair = rig.upload(&[0u64])?;
    rig.launch(
        &kernel,
        Grid::linear(4 * 64, 64),
        &[&pair, &torn, &200_000u32],
    )?;
    same(&rig.read(&torn)?, [0; 4])
}

fn wave_queue(rig: &Rig) -> Result<()> {
    let inputs = random(256, |rng| rng.u32(..1 << 20));
    let sum = inputs[192..].iter().map(|input| input | 1).sum();
    let expected = (0..256).map(|id| if id == 0 { sum } else { 0 });
    same(&rig.map(&PROGRAM, "wave_queue", 256, &inputs)?, expected)
}

fn wave_handoff(rig: &Rig) -> Result<()> {
    let inputs = random_words(256);
    let reference = |id: usize| {
        if id.is_multiple_of(128) {
            inputs[id + 127] | 1
        } else {
            inputs[id]
        }
    };
    same(
        &rig.map(&PROGRAM, "wave_handoff", 128, &inputs)?,
        (0..256).map(reference),
    )
}
