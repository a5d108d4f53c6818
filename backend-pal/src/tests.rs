//! What the conformance suite cannot reach from outside: the heaps, and injected failures.

use std::ptr::NonNull;
use std::time::{Duration, Instant};

use ironstone_core::{Command, Device as _, Error, Memory, MemoryKind, Priority, Tick, VirtualGpu};

use ironstone_translate::spirv::{Division, Support};

use crate::device::Device;
use crate::discover::{self, Search};
use crate::memory::Heap;
use crate::self_test::{execute, tested_features};

/// Runs each test under the validation layer, and again in the set that needs a GPU.
macro_rules! device_tests {
    ($($name:ident,)*) => {
        mod validated {$(
            #[test]
            fn $name() {
                super::$name(&super::best(super::Search::Validated));
                assert_eq!(crate::validation_messages(), Vec::<String>::new());
            }
        )*}
        mod hardware {$(
            #[test]
            #[ignore = "hardware: needs a Vulkan GPU"]
            fn $name() {
                super::$name(&super::best(super::Search::Hardware));
            }
        )*}
    };
}

device_tests! {
    the_self_test_passes,
    its_arithmetic_is_as_claimed,
    division_needs_only_estimates_and_singles,
    allocations_are_aligned_apart_and_reused,
    too_large_an_allocation_leaves_the_device_usable,
    fills_write_exactly_their_range,
    batched_commands_run_with_no_further_call,
    a_queue_waits_for_another_that_has_not_flushed,
    registered_neighbours_share_a_page,
    timestamps_are_on_the_hosts_clock,
    a_lost_device_fails_its_queues_and_opens_again,
}

pub(crate) fn best(search: Search) -> Device {
    let adapters = discover::adapters(&discover::loaders(), search);
    Device::new(adapters.unwrap().remove(0))
}

fn queue(device: &Device) -> Box<dyn VirtualGpu> {
    device.create_virtual_gpu(Priority::Normal).unwrap()
}

fn fill(queue: &dyn VirtualGpu, destination: u64, size: u64, pattern: &[u8]) -> Tick {
    let command = Command::Fill {
        destination,
        size,
        pattern,
    };
    // SAFETY: each test keeps its memory until it has waited.
    unsafe { queue.submit(&command) }.unwrap()
}

fn copy(queue: &dyn VirtualGpu, destination: u64, source: u64, size: u64) -> Tick {
    let command = Command::Copy {
        destination,
        source,
        size,
    };
    // SAFETY: each test keeps its memory until it has waited.
    unsafe { queue.submit(&command) }.unwrap()
}

fn read(memory: &dyn Memory, size: u64) -> Vec<u8> {
    let start = memory.host().unwrap();
    // SAFETY: the memory is mapped, and no shorter.
    let byte = |index| unsafe { start.add(index).read_volatile() };
    (0..size as usize).map(byte).collect()
}

#[test]
fn a_missing_loader_is_named() {
    let error = discover::adapters(&["/absent/libvulkan.so.1".into()], Search::All).err();
    let error = Error::from(error.unwrap());
    assert!(matches!(&error, Error::Unavailable(text) if text.contains("libvulkan1")));
}

fn the_self_test_passes(device: &Device) {
    assert_eq!(crate::self_test::run(&device.heaps().unwrap()), Ok(()));
}

fn its_arithmetic_is_as_claimed(device: &Device) {
    let heaps = device.heaps().unwrap();
    let claimed = heaps.gpu.adapter.target().features;
    assert_eq!(tested_features(&heaps, claimed), Ok(claimed));
}

#[test]
fn a_false_claim_to_keep_denormals_is_found_out() {
    let adapters = discover::adapters(&discover::loaders(), Search::All).unwrap();
    let lavapipe = adapters.into_iter().find(|adapter| adapter.is_software());
    let heaps = Device::new(lavapipe.unwrap()).heaps().unwrap();
    let truth = heaps.gpu.adapter.target().features;
    let mut claimed = truth;
    claimed.singles.keeps_denormals = Support::ByDefault;
    claimed.doubles.keeps_denormals = Support::ByDefault;
    assert_eq!(tested_features(&heaps, claimed), Ok(truth));
}

/// The code that an unknown driver gets, which the conformance suite reaches on no known one.
fn division_needs_only_estimates_and_singles(device: &Device) {
    const KERNEL: &str = "
        v3: Words(2) = Load(Global 8B align 8) true, v2
        v4: I32 = Word(0) v3
        v5: I32 = Word(1) v3
        v6: F32 = Bitcast v4
        v7: F32 = Bitcast v5
        v8: F32 = FDiv v6, v7
        v9: F32 = FAbs v7
        v10: F32 = Sqrt v9
        v11: I32 = Bitcast v8
        v12: I32 = Bitcast v10
        Store(Global 8B align 8) true, v2, v11, v12
        return";
    let heaps = device.heaps().unwrap();
    let mut features = heaps.gpu.target().features;
    (features.float64, features.singles.division) = (false, Division::Approximate);
    let below_two = 2f32.next_down();
    let operands = [
        1e-45, -3e-42, 1.2e-38, 7e-30, 1.0, below_two, -3.0, 5e25, 3e38,
    ];
    let pairs = operands.map(|a| operands.map(|b| [a, b])).concat();
    let bytes = |pair: [f32; 2]| pair.map(f32::to_le_bytes).concat();
    let records = Vec::from_iter(pairs.iter().copied().map(bytes));
    let got = execute(&heaps, features, KERNEL, &records).unwrap();
    for ([a, b], got) in pairs.into_iter().zip(got) {
        assert_eq!(got, bytes([a / b, b.abs().sqrt()]), "{a:e} and {b:e}");
    }
}

fn allocations_are_aligned_apart_and_reused(device: &Device) {
    let heaps = device.heaps().unwrap();
    let allocate = |index: u64| {
        let (size, alignment) = (1 + index * index * 37, 1 << (index % 14));
        let memory = heaps.allocate(Heap::Device, size, alignment).unwrap();
        assert_eq!(memory.address() % alignment.max(256), 0);
        memory
    };
    let mut all: Vec<_> = (0..300).map(allocate).collect();
    all.sort_by_key(Memory::address);
    assert!(all.is_sorted_by(|a, b| a.address() + a.size <= b.address()));

    let last = all.pop().unwrap().address();
    assert!(heaps.locate(last, 1).is_err());
    drop(all);
    let first = allocate(1).address();
    assert_eq!(allocate(1).address(), first);
}

fn too_large_an_allocation_leaves_the_device_usable(device: &Device) {
    for size in [u64::MAX, u64::MAX - 4096, 1 << 50] {
        let error = device.allocate(size, MemoryKind::Device).err();
        assert_eq!(error, Some(Error::OutOfMemory { size }));
    }
    let pinned = device.allocate(1, MemoryKind::Pinned).unwrap();
    let has_one_address = pinned.host().unwrap().as_ptr() as u64 == pinned.address();
    assert_eq!(has_one_address, device.info().unified_addressing);
}

fn fills_write_exactly_their_range(device: &Device) {
    const SIZE: u64 = 20_000;
    let queue = queue(device);
    let target = device.allocate(SIZE, MemoryKind::Device).unwrap();
    let result = device.allocate(SIZE, MemoryKind::Pinned).unwrap();
    for length in [1, 2, 4, 8, 128] {
        let pattern: Vec<u8> = (1..=length).collect();
        for (offset, count) in [(0, 4), (1, 1), (1, 7), (2, 1), (2, 64), (3, 2), (3, 151)] {
            let bytes = pattern.repeat(count);
            fill(&*queue, target.address(), SIZE, &[0xee]);
            fill(
                &*queue,
                target.address() + offset,
                bytes.len() as u64,
                &pattern,
            );
            let tick = copy(&*queue, result.address(), target.address(), SIZE);
            assert_eq!(queue.wait(tick, None), Ok(true));

            let mut expected = vec![0xee; SIZE as usize];
            expected[offset as usize..][..bytes.len()].copy_from_slice(&bytes);
            assert!(
                read(&*result, SIZE) == expected,
                "{count} of {length} at {offset}"
            );
        }
    }
}

fn batched_commands_run_with_no_further_call(device: &Device) {
    let queue = queue(device);
    let memory = device.allocate(1, MemoryKind::Pinned).unwrap();
    fill(&*queue, memory.address(), 1, &[0]);
    let ticks = (1..=201).map(|value| fill(&*queue, memory.address(), 1, &[value]));
    let last = ticks.last().unwrap();
    let deadline = Instant::now() + Duration::from_secs(30);
    while read(&*memory, 1) != [201] {
        assert!(
            Instant::now() < deadline,
            "the last batch was never submitted"
        );
        std::thread::sleep(Duration::from_millis(1));
    }
    assert_eq!(queue.wait(last, None), Ok(true));
}

fn a_queue_waits_for_another_that_has_not_flushed(device: &Device) {
    const SIZE: u64 = 1 << 16;
    let (writer, reader) = (queue(device), queue(device));
    let middle = device.allocate(SIZE, MemoryKind::Device).unwrap();
    let result = device.allocate(SIZE, MemoryKind::Pinned).unwrap();
    let ticks = (1..=7).map(|value| fill(&*writer, middle.address(), SIZE, &[value]));
    assert_eq!(reader.wait_for(&*writer, ticks.last().unwrap()), Ok(true));
    let tick = copy(&*reader, result.address(), middle.address(), SIZE);
    assert_eq!(reader.wait(tick, None), Ok(true));
    assert!(read(&*result, SIZE).iter().all(|&byte| byte == 7));
    drop(writer);
}

fn registered_neighbours_share_a_page(device: &Device) {
    let queue = queue(device);
    let mut bytes = vec![0u8; 300];
    let start = NonNull::new(bytes.as_mut_ptr()).unwrap();
    // SAFETY: both ranges are in `bytes`, which outlives them.
    let [first, second] = [3, 103].map(|at| unsafe { device.register(start.add(at), 100) });
    let (first, second) = (first.unwrap(), second.unwrap());
    fill(&*queue, first.address(), 100, &[5]);
    let tick = copy(&*queue, second.address(), first.address(), 100);
    assert_eq!(queue.wait(tick, None), Ok(true));
    drop((first, second));
    assert_eq!(bytes, [&[0; 3][..], &[5; 200], &[0; 97]].concat());
}

fn timestamps_are_on_the_hosts_clock(device: &Device) {
    const SLACK: u64 = 50_000_000;
    let queue = queue(device);
    let before = ironstone_core::now();
    // SAFETY: a timestamp names no memory.
    let ticks = [0, 200].map(|slot| unsafe { queue.submit(&Command::Timestamp { slot }) });
    assert_eq!(queue.wait(ticks[1].clone().unwrap(), None), Ok(true));
    let [first, second] = [0, 200].map(|slot| queue.timestamp(slot).unwrap());
    assert!([before - SLACK, first, second, ironstone_core::now() + SLACK].is_sorted());
}

fn a_lost_device_fails_its_queues_and_opens_again(device: &Device) {
    let old = queue(device);
    let memory = device.allocate(4, MemoryKind::Pinned).unwrap();
    let tick = fill(&*old, memory.address(), 4, &[1]);
    let heaps = device.heaps().unwrap();
    let _ = heaps.gpu.watch::<()>(Err(crate::error::Error::DeviceLost));
    for _ in 0..2 {
        assert!(matches!(old.wait(tick, None), Err(Error::DeviceLost(_))));
    }
    drop(old);

    let new = queue(device);
    let memory = device.allocate(4, MemoryKind::Pinned).unwrap();
    assert_eq!(
        new.wait(fill(&*new, memory.address(), 4, &[2]), None),
        Ok(true)
    );
    assert_eq!(read(&*memory, 4), [2; 4]);
}
