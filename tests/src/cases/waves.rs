//! HIP kernels whose lanes work together.

use anyhow::Result;
use ironstone_core::{Features, Grid};

use crate::check::{random, random_words, same};
use crate::program::{Program, program};
use crate::rig::{launch_of, submit};
use crate::{Case, Rig, Variant};

pub(super) const PROGRAM: Program = program!("waves.hip", "");

pub(super) fn cases() -> Vec<Case> {
    vec![
        case!(shuffles).also(&[Variant::Wave64]),
        case!(votes).also(&[Variant::Wave64]),
        case!(lane_moves).also(&[Variant::Wave64]),
        case!(tickets).also(&[Variant::Wave64]),
        case!(float_atomics).needs(Features::FP64 | Features::INT64_ATOMICS),
        case!(totals),
        case!(dynamic_shared),
        case!(variables),
        case!(lane_spills),
        case!(handover),
        case!(exchange_through_memory),
    ]
}

/// Checks a kernel against `reference`, which gets the inputs of a wave and one lane of it.
fn by_wave<T>(rig: &Rig, name: &str, reference: impl Fn(&[u32], usize) -> T) -> Result<()>
where
    T: bytemuck::Pod + PartialEq + std::fmt::Debug,
{
    let inputs = random(512, |rng| rng.u32(..1 << 24));
    let size = rig.kernel(&PROGRAM, name)?.work_group_info().wave_size as usize;
    let expected =
        (0..inputs.len()).map(|id| reference(&inputs[id / size * size..][..size], id % size));
    same(&rig.map(&PROGRAM, name, 128, &inputs)?, expected)
}

fn exchange_through_memory(rig: &Rig) -> Result<()> {
    let inputs = random_words(256);
    let chase = |id: usize| {
        let path = std::iter::successors(Some(id as u32), |&at| Some(inputs[at as usize] % 256));
        path.skip(1).take(inputs[id] as usize % 4).sum()
    };
    let exchange = |values: Vec<u32>, distance: usize| {
        Vec::from_iter((0..256).map(|id| 3 * values[id] + values[id ^ distance]))
    };
    let expected = [16, 8, 4, 2, 1]
        .into_iter()
        .fold((0..256).map(chase).collect(), exchange);
    same(
        &rig.map(&PROGRAM, "exchange_through_memory", 128, &inputs)?,
        expected,
    )
}

fn handover(rig: &Rig) -> Result<()> {
    let inputs = random(256, |rng| rng.u32(..1 << 24));
    let reference = |id: usize| match id % 128 {
        0 => inputs[id + 1..id + 32].iter().map(|x| x + 1).sum(),
        _ => inputs[id] + 1,
    };
    same(
        &rig.map(&PROGRAM, "handover", 128, &inputs)?,
        (0..256).map(reference),
    )
}

fn shuffles(rig: &Rig) -> Result<()> {
    // On gfx10 and gfx11, `ds_bpermute` reaches only the lane's own half of a 64-lane wave.
    let halved = matches!(rig.target()?.processor().version().0, 10 | 11);
    by_wave(rig, "shuffles", |wave, lane| {
        let from = |source: usize| {
            wave[if halved {
                lane & 32 | source & 31
            } else {
                source
            }]
        };
        let sum: u32 = (0..wave.len()).map(from).sum();
        let (up, down) = (
            lane.checked_sub(3).unwrap_or(lane),
            if lane % 8 < 6 { lane + 2 } else { lane },
        );
        [
            sum,
            from(5),
            from(wave[lane] as usize % wave.len()),
            from(up),
            from(down),
            lane as u32,
        ]
    })
}

fn votes(rig: &Rig) -> Result<()> {
    by_wave(rig, "votes", |wave, lane| {
        let ballot = |bit: u32| {
            wave.iter()
                .rev()
                .fold(0, |mask, x| mask << 1 | u64::from(x & bit != 0))
        };
        let any_or_all = if wave.iter().any(|x| x % 50 == 0) {
            1
        } else {
            2
        };
        let active = ballot(2);
        match wave[lane] & 2 {
            0 => [ballot(1), any_or_all, 0, 0],
            _ => [
                ballot(1),
                any_or_all,
                active,
                wave[active.trailing_zeros() as usize].into(),
            ],
        }
    })
}

fn lane_moves(rig: &Rig) -> Result<()> {
    by_wave(rig, "lane_moves", |wave, lane| {
        let unless_masked = |enabled: bool, source: usize| if enabled { wave[source] } else { 7 };
        [
            unless_masked(lane % 16 >= 2, lane.saturating_sub(2)),
            unless_masked(lane & 4 == 0, lane ^ 3),
            unless_masked(lane < 16, lane ^ 15),
            wave[lane ^ 4],
            wave[19],
        ]
    })
}

/// The ranges that the lanes get from a counter tile it without gap or overlap.
fn tickets(rig: &Rig) -> Result<()> {
    let inputs = random_words(640);
    let (out, counters) = (rig.output::<[u32; 2]>(640)?, rig.upload(&[0u32; 2])?);
    rig.launch(
        &rig.kernel(&PROGRAM, "tickets")?,
        Grid::linear(640, 160),
        &[&rig.upload(&inputs)?, &out, &counters],
    )?;
    let (tickets, totals) = (rig.read(&out)?, rig.read(&counters)?);
    for counter in 0..2 {
        let takers = inputs
            .iter()
            .zip(&tickets)
            .filter(|(x, _)| *x >> counter & 1 == 1);
        let size = |x: u32| if counter == 0 { 1 } else { x >> 28 | 1 };
        let mut ranges: Vec<_> = takers
            .map(|(&x, starts)| (starts[counter], size(x)))
            .collect();
        ranges.sort();
        let starts: Vec<_> = ranges
            .iter()
            .map(|range| range.0)
            .chain([totals[counter]])
            .collect();
        let ends = ranges.iter().map(|(start, size)| start.wrapping_add(*size));
        same(&starts, [0].into_iter().chain(ends))?;
    }
    Ok(())
}

fn float_atomics(rig: &Rig) -> Result<()> {
    let inputs = random_words(512);
    let (single, double) = (rig.upload(&[0f32])?, rig.upload(&[0f64])?);
    let kernel = rig.kernel(&PROGRAM, "float_atomics")?;
    rig.launch(
        &kernel,
        Grid::linear(512, 128),
        &[&rig.upload(&inputs)?, &single, &double],
    )?;
    same(
        &rig.read(&single)?,
        [inputs.iter().map(|&x| f32::from(x as u8)).sum()],
    )?;
    same(
        &rig.read(&double)?,
        [inputs.iter().map(|&x| f64::from(x)).sum()],
    )
}

fn totals(rig: &Rig) -> Result<()> {
    const STEP: u32 = 7;
    let inputs = random(512, |rng| rng.u32(..1 << 20));
    let (mut words, mut floats) = ([0u32; 3], [0f32; 4]);
    let (word_totals, float_totals) = (rig.upload(&words)?, rig.upload(&floats)?);
    rig.launch(
        &rig.kernel(&PROGRAM, "totals")?,
        Grid::linear(512, 128),
        &[&rig.upload(&inputs)?, &word_totals, &float_totals, &STEP],
    )?;
    for input in inputs {
        let rounds = (0..).take_while(|round| (input >> round) % 5 != 0).count() as u32;
        words[0] += STEP * u32::from(rounds > 2);
        words[1] = words[1].max((input >> rounds) * (rounds & 1));
        words[2] += input >> rounds;
        floats[0] += rounds as f32;
        floats[1 + input as usize % 3] += 0.5;
    }
    same(&rig.read(&word_totals)?, words)?;
    same(&rig.read(&float_totals)?, floats)
}

/// In the largest workgroup that the kernel allows.
fn dynamic_shared(rig: &Rig) -> Result<()> {
    let kernel = rig.kernel(&PROGRAM, "dynamic_shared")?;
    let size = kernel.work_group_info().max_size as usize;
    let inputs = random(2 * size, |rng| rng.u32(..1 << 30));
    let (input, out) = (rig.upload(&inputs)?, rig.output::<u32>(2 * size)?);
    let mut launch = launch_of(
        &kernel,
        Grid::linear(2 * size as u64, size as u32),
        &[&input, &out],
    )?;
    launch.add_shared_memory(4 * size as u64)?;
    submit(rig.stream()?, launch)?;
    let expected = inputs.chunks(size).flat_map(|group| {
        let odd: u32 = group.iter().map(|x| x & 1).sum();
        group.iter().rev().map(move |x| (x ^ group[0]) + odd)
    });
    same(&rig.read(&out)?, expected)
}

fn variables(rig: &Rig) -> Result<()> {
    let module = rig.load(&PROGRAM)?;
    let (total, size) = module.variable("total")?;
    same(&rig.read_at(total, size as usize / 4)?, [5u32])?;
    rig.write_at(module.variable("weights")?.0, &[1u32, 10, 100, 1000])?;
    for _ in 0..2 {
        rig.launch(&module.function("variables")?, Grid::linear(128, 64), &[])?;
    }
    same(&rig.read_at(total, 1)?, [5 + 2 * 32 * 1111u32])
}

fn lane_spills(rig: &Rig) -> Result<()> {
    let spills = rig
        .kernel(&PROGRAM, "lane_spills")?
        .metadata()
        .sgpr_spill_count;
    anyhow::ensure!(spills > 0, "the kernel no longer spills");
    let inputs = random_words(128);
    let step = |x: u32, uniform: &u32| (x ^ uniform).wrapping_add(1);
    let reference = |&x: &u32| (0..x & 3).fold(x, |x, _| inputs.iter().fold(x, step));
    same(
        &rig.map(&PROGRAM, "lane_spills", 64, &inputs)?,
        inputs.iter().map(reference),
    )
}
