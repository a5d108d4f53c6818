//! Global, private and constant memory, and kernel arguments.

use anyhow::Result;
use bytemuck::cast_slice;
use ironstone_core::Grid;

use crate::check::{random, random_words, same};
use crate::program::{Program, program};
use crate::rig::UNWRITTEN;
use crate::{Case, Rig, Variant};

pub(super) const PROGRAM: Program = program!("memory.cl", "-cl-std=CL2.0");

pub(super) fn cases() -> Vec<Case> {
    vec![
        case!(narrow_stores),
        case!(narrow_stores_of_floats),
        case!(narrow_loads),
        case!(narrow_bit_counts),
        case!(unaligned),
        case!(scatter),
        case!(private_arrays),
        case!(large_private_arrays),
        case!(generic_pointers).also(&[Variant::Spirv]),
        case!(common_private_pointer),
        // The SPIRV-LLVM translator 19 miswrites a constant pointer into an array.
        case!(program_data).source_only(),
        case!(large_arguments).also(&[Variant::Spirv]),
    ]
}

/// A store leaves its neighbours alone.
fn narrow_stores(rig: &Rig) -> Result<()> {
    let inputs = random_words(333);
    let (bytes, shorts) = (rig.output::<u8>(333)?, rig.output::<u16>(333)?);
    let kernel = rig.kernel(&PROGRAM, "narrow_stores")?;
    rig.launch(
        &kernel,
        Grid::linear(333, 64),
        &[&rig.upload(&inputs)?, &bytes, &shorts],
    )?;
    let byte = |x: &u32| {
        if x & 1 != 0 {
            (x >> 8) as u8
        } else {
            UNWRITTEN
        }
    };
    same(&rig.read(&bytes)?, inputs.iter().map(byte))?;
    let short = |x: &u32| {
        if x & 2 != 0 {
            (x >> 16) as u16
        } else {
            u16::from_le_bytes([UNWRITTEN; 2])
        }
    };
    same(&rig.read(&shorts)?, inputs.iter().map(short))
}

fn narrow_stores_of_floats(rig: &Rig) -> Result<()> {
    let inputs = random_words(64);
    let (bytes, shorts) = (rig.output::<u8>(64)?, rig.output::<u16>(64)?);
    let kernel = rig.kernel(&PROGRAM, "narrow_stores_of_floats")?;
    rig.launch(
        &kernel,
        Grid::linear(64, 64),
        &[&rig.upload(&inputs)?, &bytes, &shorts],
    )?;
    let bits = |x: u32| (x as f32).to_bits();
    same(&rig.read(&bytes)?, inputs.iter().map(|&x| bits(x) as u8))?;
    same(
        &rig.read(&shorts)?,
        inputs.iter().map(|&x| bits(x >> 3) as u16),
    )
}

fn narrow_loads(rig: &Rig) -> Result<()> {
    let inputs = random_words(256);
    let (bytes, shorts): (&[u8], &[u16]) = (cast_slice(&inputs), cast_slice(&inputs));
    let reference = |(id, x): (usize, &u32)| {
        let i = *x as usize & 255;
        i32::from(bytes[i] as i8)
            + i32::from(bytes[i + 1])
            + i32::from(shorts[i] as i16)
            + i32::from(shorts[id])
    };
    same(
        &rig.map(&PROGRAM, "narrow_loads", 64, &inputs)?,
        inputs.iter().enumerate().map(reference),
    )
}

fn narrow_bit_counts(rig: &Rig) -> Result<()> {
    let inputs = random_words(256);
    let (bytes, shorts): (&[u8], &[u16]) = (cast_slice(&inputs), cast_slice(&inputs));
    let reference = |id: usize| {
        [
            bytes[id].count_ones(),
            shorts[id].count_ones(),
            u32::from(bytes[id + 256]).leading_zeros(),
            u32::from(shorts[id + 256]).leading_zeros(),
        ]
    };
    same(
        &rig.map(&PROGRAM, "narrow_bit_counts", 64, &inputs)?,
        (0..256).map(reference),
    )
}

fn unaligned(rig: &Rig) -> Result<()> {
    let bytes = random(17 * 100, |rng| rng.u8(..255));
    let out = rig.output::<u8>(19 * 100)?;
    let kernel = rig.kernel(&PROGRAM, "unaligned")?;
    rig.launch(
        &kernel,
        Grid::linear(100, 64),
        &[&rig.upload(&bytes)?, &out],
    )?;
    let row = |id: usize| {
        let incremented = bytes[17 * id + 1..][..16].iter().map(|byte| byte + 1);
        incremented.chain(bytes[5 * id + 2..][..3].iter().copied())
    };
    same(&rig.read(&out)?, (0..100).flat_map(row))
}

fn scatter(rig: &Rig) -> Result<()> {
    let mut order: Vec<u32> = (0..512).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut order);
    let mut expected = vec![[0; 4]; 512];
    for (id, &place) in order.iter().enumerate() {
        expected[place as usize] = [
            id as u32,
            order[place as usize],
            order[511 - id],
            order[id / 64],
        ];
    }
    same(&rig.map(&PROGRAM, "scatter", 64, &order)?, expected)
}

fn private_arrays(rig: &Rig) -> Result<()> {
    let inputs = random_words(2000);
    let reference = |&(mut x): &u32| {
        let mut words: [u32; 200] = std::array::from_fn(|i| x.wrapping_add(i as u32));
        let mut bytes: [u8; 90] = std::array::from_fn(|i| (x >> (i & 15)) as u8);
        for i in 0..20 {
            let at = x as usize;
            bytes[at % 90] = bytes[at % 90].wrapping_add(i);
            words[(at >> 8) % 200] ^= x;
            x = x
                .wrapping_mul(5)
                .wrapping_add(words[at % 200])
                .wrapping_add(bytes[(at >> 16) % 90].into());
        }
        x
    };
    same(
        &rig.map(&PROGRAM, "private_arrays", 128, &inputs)?,
        inputs.iter().map(reference),
    )
}

/// More than Vulkan devices keep on the chip.
fn large_private_arrays(rig: &Rig) -> Result<()> {
    let inputs = random_words(200);
    let reference = |&x: &u32| {
        let byte = |at: u32| u32::from((x ^ (at % 3000)) as u8);
        let [a, b] = [x % 400, (x >> 9) % 400].map(|at| x.wrapping_mul(at));
        a ^ b.wrapping_add(1) ^ byte(x >> 3)
    };
    let got = rig.map(&PROGRAM, "large_private_arrays", 100, &inputs)?;
    same(&got, inputs.iter().map(reference))
}

fn generic_pointers(rig: &Rig) -> Result<()> {
    let inputs = random_words(256);
    let reference = |&x: &u32| {
        let added = [1000, 3000, 5000][x as usize % 3];
        x.wrapping_add(150 + 5 * ((x >> 30) + 1) + added + (1 << (20 + x % 3)))
    };
    same(
        &rig.map(&PROGRAM, "generic_pointers", 128, &inputs)?,
        inputs.iter().map(reference),
    )
}

fn common_private_pointer(rig: &Rig) -> Result<()> {
    let inputs = random_words(64);
    for group_size in [1, 64] {
        same(
            &rig.map(&PROGRAM, "common_private_pointer", group_size, &inputs)?,
            inputs.iter().map(|x| x.wrapping_mul(10).wrapping_add(45)),
        )?;
    }
    Ok(())
}

/// Two copies are loaded, at two addresses, so that code which remembers the first one fails.
fn program_data(rig: &Rig) -> Result<()> {
    let inputs = random_words(128);
    let (input, output) = (rig.upload(&inputs)?, rig.output::<u32>(128)?);
    let modules = [rig.load(&PROGRAM)?, rig.load(&PROGRAM)?];
    rig.write_at(modules[1].variable("counts")?.0, &[7u32])?;
    for (module, first_count) in modules.iter().zip([10, 7]) {
        rig.launch(
            &module.function("program_data")?,
            Grid::linear(128, 64),
            &[&input, &output],
        )?;
        let reference = |&x: &u32| {
            let letter = ["iron", "stone", "ore"][x as usize % 3].as_bytes()[x as usize >> 31];
            let count = [first_count, 40][x as usize >> 8 & 1];
            [2, 3, 5, 7, 11, 13, 17, 19][x as usize & 7] + 100 * u32::from(letter) + 100_000 * count
        };
        same(&rig.read(&output)?, inputs.iter().map(reference))?;
    }
    Ok(())
}

/// More than the 256 bytes of a Vulkan device's push constants, with hidden arguments after them.
fn large_arguments(rig: &Rig) -> Result<()> {
    let mut large = [0u32; 154];
    large[..4].copy_from_slice(&[9, 0, 5, 1]);
    large[4..].copy_from_slice(&random_words(150));
    let (kernel, out) = (
        rig.kernel(&PROGRAM, "large_arguments")?,
        rig.output::<u64>(150)?,
    );
    let (c, d) = (1u64 << 40, [3u32, 0, 0, 4]);
    rig.launch(
        &kernel,
        Grid::linear(150, 50),
        &[&200u8, &large, &60_000u16, &c, &d, &out],
    )?;
    let common = 200 + 60_000 + c + 12 + 9 + (1 << 32) + 5 + u64::from(large[153]) + 3;
    same(
        &rig.read(&out)?,
        large[4..].iter().map(|&entry| common + u64::from(entry)),
    )
}
