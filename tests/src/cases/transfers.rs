//! Allocation, copies and fills.

use std::ptr::NonNull;

use anyhow::{Context, Result, ensure};
use ironstone_core::{
    ALLOCATION_ALIGNMENT, Address, Error, Features, Fill, Grid, MemoryKind, Region, Span, Transfer,
};

use super::streams::PROGRAM;
use crate::check::{random, random_words, same};
use crate::rig::{UNWRITTEN, submit};
use crate::{Case, Rig};

pub(super) fn cases() -> Vec<Case> {
    vec![
        case!(allocations),
        case!(out_of_memory),
        case!(unaligned_copies),
        case!(large_copy),
        case!(copy_out_of_bounds),
        case!(box_copies),
        case!(fills),
        case!(pinned_memory),
        case!(registered_memory).needs(Features::HOST_REGISTER),
        case!(pageable_memory).needs(Features::PAGEABLE_ACCESS),
    ]
}

/// They are aligned and apart, and no host allocation is mistaken for one.
fn allocations(rig: &Rig) -> Result<()> {
    let kinds = [MemoryKind::Device, MemoryKind::Pinned].into_iter().cycle();
    let sizes = random(100, |rng| rng.u64(1..1 << 20) >> rng.u32(..20) | 1);
    let allocations = sizes
        .iter()
        .zip(kinds)
        .map(|(&size, kind)| rig.context.allocate(size, kind));
    let mut allocations = allocations.collect::<Result<Vec<_>, _>>()?;
    allocations.sort_by_key(|allocation| allocation.address());
    for [low, high] in allocations.array_windows() {
        ensure!(
            low.address() % ALLOCATION_ALIGNMENT == 0
                && low.address() + low.size() <= high.address()
        );
        let found = Span::find(low.address() + low.size() - 1);
        ensure!(found.is_some_and(|(span, _)| span.id == low.span().id));
    }
    for host in sizes
        .iter()
        .map(|&size| vec![0u8; size as usize])
        .collect::<Vec<_>>()
    {
        ensure!(Span::find(host.as_ptr() as Address).is_none());
    }
    Ok(())
}

fn out_of_memory(rig: &Rig) -> Result<()> {
    for kind in [MemoryKind::Device, MemoryKind::Pinned] {
        for size in [1 << 50, u64::MAX] {
            let error = rig.context.allocate(size, kind).err();
            ensure!(
                matches!(error, Some(Error::OutOfMemory { .. })),
                "{kind:?}: {error:?}"
            );
        }
    }
    same(&rig.read(&rig.upload(&[7u8])?)?, [7])
}

fn unaligned_copies(rig: &Rig) -> Result<()> {
    let bytes = random(70_000, |rng| rng.u8(..));
    let source = rig.upload(&bytes)?;
    for (to, from, size) in [
        (0, 0, 1),
        (1, 0, 3),
        (3, 2, 4),
        (4, 8, 256),
        (5, 17, 4099),
        (2, 1, 69_001),
    ] {
        let destination = rig.output::<u8>(to + size + 3)?;
        let copy = Transfer::linear(
            destination.address() + to as u64,
            source.address() + from as u64,
            size as u64,
        );
        submit(rig.stream()?, copy)?;
        let expected = [
            &vec![UNWRITTEN; to][..],
            &bytes[from..][..size],
            &[UNWRITTEN; 3],
        ]
        .concat();
        same(&rig.read(&destination)?, expected)
            .with_context(|| format!("{size} bytes from {from} to {to}"))?;
    }
    Ok(())
}

/// Larger than a staging buffer, and no multiple of one.
fn large_copy(rig: &Rig) -> Result<()> {
    let bytes = random(65_521, |rng| rng.u8(..)).repeat(333);
    let (first, second) = (rig.upload(&bytes)?, rig.output::<u8>(bytes.len())?);
    submit(
        rig.stream()?,
        Transfer::linear(second.address(), first.address(), first.size()),
    )?;
    ensure!(rig.read(&second)? == bytes, "the bytes came back changed");
    Ok(())
}

fn copy_out_of_bounds(rig: &Rig) -> Result<()> {
    let small = rig.context.allocate(100, MemoryKind::Device)?;
    ensure!(rig.write_at(small.address() + 1, &[0u8; 100]).is_err());
    ensure!(rig.run(Fill::linear(small.address(), 104, &[0])?).is_err());
    rig.write_at(small.address(), &[0u8; 100])
}

/// From the host to the device, within the device, and back, each with other pitches.
fn box_copies(rig: &Rig) -> Result<()> {
    let extent = [13, 5, 3];
    let region = |address, row_pitch, slice_pitch| Region {
        address,
        row_pitch,
        slice_pitch,
    };
    let bytes = random(13 * 5 * 3, |rng| rng.u8(..));
    let (first, second) = (rig.output::<u8>(600)?, rig.output::<u8>(300)?);
    let mut back = vec![0u8; bytes.len()];
    let stops = [
        region(bytes.as_ptr() as Address, 13, 65),
        region(first.address() + 7, 32, 200),
        region(second.address(), 20, 100),
        region(back.as_mut_ptr() as Address, 13, 65),
    ];
    for &[source, destination] in stops.array_windows() {
        rig.run(Transfer {
            destination,
            source,
            extent,
        })?;
    }
    same(&back, bytes.iter().copied())?;
    let expected = (0..300).map(|i| {
        if i % 20 < 13 {
            bytes[i / 20 * 13 + i % 20]
        } else {
            UNWRITTEN
        }
    });
    same(&rig.read(&second)?, expected)
}

fn fills(rig: &Rig) -> Result<()> {
    for (length, offset, count) in [
        (1, 1, 1),
        (1, 3, 70_001),
        (2, 2, 33),
        (4, 0, 1024),
        (4, 1, 9),
        (8, 4, 5000),
        (16, 5, 3),
        (128, 0, 600),
    ] {
        let pattern = random(length, |rng| rng.u8(..));
        let buffer = rig.output::<u8>(offset + length * count + 2)?;
        let fill = Fill::linear(
            buffer.address() + offset as u64,
            (length * count) as u64,
            &pattern,
        )?;
        submit(rig.stream()?, fill)?;
        let expected = [
            vec![UNWRITTEN; offset],
            pattern.repeat(count),
            vec![UNWRITTEN; 2],
        ]
        .concat();
        same(&rig.read(&buffer)?, expected)
            .with_context(|| format!("{count} of {length} bytes at {offset}"))?;
    }
    Ok(())
}

/// A kernel works on the host's `words`, which it knows by `address`.
fn shared_with_host(rig: &Rig, words: NonNull<[u32]>, address: Address) -> Result<()> {
    let inputs = random_words(words.len());
    // SAFETY: the caller lends the words, and no kernel runs yet.
    unsafe {
        words
            .cast::<u32>()
            .as_ptr()
            .copy_from(inputs.as_ptr(), inputs.len())
    };
    rig.launch(
        &rig.kernel(&PROGRAM, "advance")?,
        Grid::linear(inputs.len() as u64, 64),
        &[&address, &9u32],
    )?;
    rig.stream()?.synchronize()?;
    // SAFETY: the kernel has ended.
    same(
        unsafe { words.as_ref() },
        inputs.iter().map(|&x| super::streams::advance(x, 9)),
    )
}

fn pinned_memory(rig: &Rig) -> Result<()> {
    let pinned = rig.context.allocate(4 * 640, MemoryKind::Pinned)?;
    let host = pinned.host().context("pinned memory has no host address")?;
    ensure!(
        pinned.host_address() == pinned.address() || !rig.context.info().unified_addressing,
        "the host and the device disagree on its address"
    );
    let words = NonNull::slice_from_raw_parts(host.cast(), 640);
    shared_with_host(rig, words, pinned.address())?;
    shared_with_host(rig, words, pinned.host_address())
}

fn registered_memory(rig: &Rig) -> Result<()> {
    let mut heap = vec![0u32; 3 + 1280];
    let words = NonNull::from(&mut heap[3..]);
    // SAFETY: `heap` outlives the registration, and the work on it is waited for.
    let registered = unsafe { rig.context.register(words.cast(), 4 * 1280) }?;
    shared_with_host(rig, words, registered.address())?;
    shared_with_host(rig, words, registered.host_address())
}

fn pageable_memory(rig: &Rig) -> Result<()> {
    let mut heap = vec![0u32; 640];
    let words = NonNull::from(&mut heap[..]);
    shared_with_host(rig, words, words.addr().get() as Address)
}
