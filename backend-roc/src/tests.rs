//! The backend on `hsa-cpu`, both as it is and disguised as a runtime for a discrete GPU.

mod disguise;
mod memory;
mod rocr;

use std::process;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use ironstone_core::*;
use ironstone_hsa_sys::Api;

use self::disguise::Disguise;

const PATIENCE: Option<Duration> = Some(Duration::from_secs(60));

static KERNELS: LazyLock<CodeObject> = LazyLock::new(|| {
    let source = ["-x", "cl", "-cl-std=CL2.0", "-cl-no-stdinc", "-O2"];
    CodeObject::parse(clang(&source, include_str!("tests.cl"))).unwrap()
});

fn clang(options: &[&str], source: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let [input, output] = ["input", "output"].map(|name| folder.path().join(name));
    std::fs::write(&input, source).unwrap();
    let status = process::Command::new(ironstone_compiler::toolchain::llvm_tool("clang").unwrap())
        .args(["--no-default-config", "--target=amdgcn-amd-amdhsa"])
        .args(["-mcpu=gfx1100", "-nogpulib"])
        .args(options)
        .arg(&input)
        .arg("-o")
        .arg(&output)
        .status();
    assert!(status.unwrap().success());
    std::fs::read(output).unwrap()
}

fn host_device() -> Arc<dyn Device> {
    crate::cpu_devices().unwrap().remove(0)
}

fn discrete_device() -> Arc<dyn Device> {
    Disguise::new().device()
}

fn both_devices() -> [Arc<dyn Device>; 2] {
    [host_device(), discrete_device()]
}

struct Buffer(Box<dyn Memory>, usize);

impl Buffer {
    fn zeroed(device: &dyn Device, size: usize) -> Self {
        let memory = device.allocate(size as u64, MemoryKind::Pinned).unwrap();
        // SAFETY: pinned memory of this size.
        unsafe { memory.host().unwrap().write_bytes(0, size) };
        Buffer(memory, size)
    }

    fn at(&self, offset: usize) -> Address {
        self.0.address() + offset as u64
    }

    fn bytes(&self) -> Vec<u8> {
        // SAFETY: pinned memory of this size, which the tests read only after waiting.
        unsafe { std::slice::from_raw_parts(self.0.host().unwrap().as_ptr(), self.1) }.to_vec()
    }

    fn first_word(&self) -> &AtomicU32 {
        // SAFETY: pinned memory is aligned, and lives as long as `self`.
        unsafe { self.0.host().unwrap().cast().as_ref() }
    }
}

struct Rig {
    gpu: Box<dyn VirtualGpu>,
    kernels: Vec<Box<dyn Kernel>>,
    program: Box<dyn Program>,
}

impl Rig {
    fn new(device: &dyn Device) -> Self {
        let program = device.load(&KERNELS).unwrap();
        let indices = 0..KERNELS.kernel_names().len();
        let kernels = indices
            .map(|index| program.kernel(index).unwrap())
            .collect();
        Rig {
            gpu: device.create_virtual_gpu(Priority::Normal).unwrap(),
            kernels,
            program,
        }
    }

    fn submit(&self, command: Command<'_>) -> Tick {
        // SAFETY: each test waits before it drops its buffers.
        unsafe { self.gpu.submit(&command) }.unwrap()
    }

    fn launch(&self, name: &str, threads: u32, arguments: [u64; 2]) -> Result<Tick> {
        let dispatch = Dispatch {
            kernel: &*self.kernels[KERNELS.kernel(name).unwrap().index],
            dimensions: 1,
            grid: [threads, 1, 1],
            work_group: [64, 1, 1],
            shared_memory_size: 0,
            private_size: 0,
            arguments: &arguments.map(u64::to_le_bytes).concat(),
            cooperative: name == "rotate",
        };
        // SAFETY: each test waits before it drops its buffers.
        unsafe { self.gpu.submit(&Command::Dispatch(dispatch)) }
    }

    fn finish(&self) {
        assert_eq!(
            self.gpu.wait(self.submit(Command::Marker), PATIENCE),
            Ok(true)
        );
    }
}

#[test]
fn only_a_translating_runtime_reaches_pageable_memory() {
    let [host, discrete] = both_devices();
    assert_eq!(
        (host.info().kind, discrete.info().kind),
        (DeviceKind::Cpu, DeviceKind::AmdGpu)
    );
    assert!(host.info().features.contains(Features::PAGEABLE_ACCESS));
    assert!(!discrete.info().features.contains(Features::PAGEABLE_ACCESS));
    assert!(host.info().isas.len() > 1);
    assert_eq!(discrete.info().isas, ["gfx1100"]);
    assert!(
        discrete
            .allocate(1, MemoryKind::Device)
            .unwrap()
            .host()
            .is_none()
    );
}

#[test]
fn running_out_of_memory_leaves_the_device_usable() {
    let device = host_device();
    let size = device.info().memory_size + 1;
    assert_eq!(
        device.allocate(size, MemoryKind::Device).err(),
        Some(Error::OutOfMemory { size })
    );
    assert!(device.allocate(1 << 20, MemoryKind::Device).is_ok());
}

#[test]
fn copies_and_fills_keep_their_order_on_idle_and_on_busy_queues() {
    const HALF: usize = 2 << 20;
    let patterns: Vec<u8> = (1..=128).collect();
    for (device, busy) in both_devices()
        .iter()
        .flat_map(|device| [(device, false), (device, true)])
    {
        let (gate, buffer) = (
            Buffer::zeroed(&**device, 4),
            Buffer::zeroed(&**device, 2 * HALF),
        );
        let rig = Rig::new(&**device);
        if busy {
            rig.launch("hold", 1, [gate.at(0), 0]).unwrap();
        }
        let mut expected = vec![0; 2 * HALF];
        let sizes = [(1 << 20) + 384, 300 << 10, 4096 + 128, 4096, 128, 0];
        let cases = sizes
            .into_iter()
            .flat_map(|size| [1, 2, 4, 8, 128].map(|length| (size, length)));
        for (case, (size, length)) in cases.enumerate() {
            let (start, size, pattern) = (case * 1237, size + length, &patterns[128 - length..]);
            rig.submit(Command::Fill {
                destination: buffer.at(start),
                size: size as u64,
                pattern,
            });
            expected[start..][..size].copy_from_slice(&pattern.repeat(size / length));
            let (to, size) = (HALF + case * 4099, size + 77);
            rig.submit(Command::Copy {
                destination: buffer.at(to),
                source: buffer.at(start),
                size: size as u64,
            });
            expected.copy_within(start..start + size, to);
        }
        gate.first_word().store(1, Ordering::Release);
        rig.finish();
        assert!(
            buffer.bytes() == expected,
            "{:?}, busy: {busy}",
            device.info().kind
        );
    }
}

#[test]
fn launches_keep_their_arguments_when_the_rings_wrap() {
    const LAUNCHES: u32 = 20_000;
    for device in both_devices() {
        let (values, count, rig) = (
            Buffer::zeroed(&*device, 512),
            Buffer::zeroed(&*device, 4),
            Rig::new(&*device),
        );
        for addend in 0..LAUNCHES {
            rig.launch("step", 128, [values.at(0), addend.into()])
                .unwrap();
        }
        let source = rig.program.variable("launches").unwrap();
        rig.submit(Command::Copy {
            destination: count.at(0),
            source,
            size: 4,
        });
        rig.finish();
        let expected = (0..LAUNCHES).fold(0u32, |value, addend| {
            value.wrapping_mul(3).wrapping_add(addend)
        });
        assert_eq!(values.bytes(), expected.to_le_bytes().repeat(128));
        assert_eq!(count.bytes(), LAUNCHES.to_le_bytes());
    }
}

#[test]
fn many_virtual_gpus_share_a_few_hardware_queues() {
    let device = discrete_device();
    let buffer = Buffer::zeroed(&*device, 200);
    let gpus: Vec<_> = (0..200)
        .map(|_| device.create_virtual_gpu(Priority::Normal).unwrap())
        .collect();
    std::thread::scope(|scope| {
        for (group, gpus) in gpus.chunks(50).enumerate() {
            let buffer = &buffer;
            scope.spawn(move || {
                for (index, gpu) in (group * 50..).zip(gpus) {
                    let fill = Command::Fill {
                        destination: buffer.at(index),
                        size: 1,
                        pattern: &[index as u8],
                    };
                    // SAFETY: the buffer outlives the wait.
                    let tick = unsafe { gpu.submit(&fill) }.unwrap();
                    assert_eq!(gpu.wait(tick, PATIENCE), Ok(true));
                }
            });
        }
    });
    assert_eq!(buffer.bytes(), (0..200).collect::<Vec<u8>>());
}

#[test]
fn a_queue_waits_for_another_while_a_third_runs() {
    let device = host_device();
    let (gate, values) = (Buffer::zeroed(&*device, 4), Buffer::zeroed(&*device, 256));
    let [first, second, third] = std::array::from_fn(|_| Rig::new(&*device));
    first.launch("hold", 1, [gate.at(0), 0]).unwrap();
    let tick = first.launch("step", 64, [values.at(0), 1]).unwrap();
    assert_eq!(second.gpu.wait_for(&*first.gpu, tick), Ok(true));
    let last = second.launch("step", 64, [values.at(0), 2]).unwrap();
    assert_eq!(
        second.gpu.wait(last, Some(Duration::from_millis(20))),
        Ok(false)
    );
    third.launch("release", 1, [gate.at(0), 0]).unwrap();
    third.finish();
    second.finish();
    assert_eq!(values.bytes(), 5u32.to_le_bytes().repeat(64));
}

#[test]
fn timestamps_are_on_the_monotonic_clock() {
    let rig = Rig::new(&*host_device());
    for _ in 0..2 {
        let before = now();
        std::thread::sleep(Duration::from_millis(2));
        rig.submit(Command::Timestamp { slot: 3 });
        rig.finish();
        std::thread::sleep(Duration::from_millis(2));
        assert!((before..now()).contains(&rig.gpu.timestamp(3).unwrap()));
    }
}

#[test]
fn an_untranslatable_kernel_fails_its_own_launch_only() {
    let device = host_device();
    let (values, rig) = (Buffer::zeroed(&*device, 256), Rig::new(&*device));
    let error = rig.launch("untranslatable", 64, [0, 0]).unwrap_err();
    assert!(matches!(error, Error::Translation { .. }), "{error}");
    assert!(error.to_string().contains("opcode 127"), "{error}");
    rig.launch("step", 64, [values.at(0), 7]).unwrap();
    rig.finish();
    assert_eq!(values.bytes(), 7u32.to_le_bytes().repeat(64));
}

#[test]
fn a_fault_names_its_kernel_and_stops_its_queue_only() {
    let device = host_device();
    let values = Buffer::zeroed(&*device, 256);
    for name in ["step", "trap"] {
        let (gate, rig) = (Buffer::zeroed(&*device, 4), Rig::new(&*device));
        let good = rig.launch("hold", 1, [gate.at(0), 0]).unwrap();
        let bad = rig.launch(name, 64, [8, 0]).unwrap();
        let later = rig.submit(Command::Fill {
            destination: values.at(0),
            size: 256,
            pattern: &[1],
        });
        gate.first_word().store(1, Ordering::Release);
        let error = rig.gpu.wait(later, PATIENCE).unwrap_err();
        assert!(
            matches!(
                (name, &error),
                ("step", Error::MemoryFault(_)) | ("trap", Error::Trap(_))
            ),
            "{error}"
        );
        assert!(
            error.to_string().contains(&format!("kernel {name}")),
            "{error}"
        );
        assert_eq!(
            (rig.gpu.wait(good, None), rig.gpu.wait(bad, None)),
            (Ok(true), Err(error))
        );
    }
    let rig = Rig::new(&*device);
    rig.launch("step", 64, [values.at(0), 7]).unwrap();
    rig.finish();
    assert_eq!(values.bytes(), 7u32.to_le_bytes().repeat(64));
}

/// The real library has every function that the table cannot do without.
#[test]
fn the_table_is_filled_from_amds_library() {
    let prefix = ironstone_compiler::toolchain::fetched_prefix().unwrap();
    // SAFETY: this is an HSA runtime, and the call takes no pointer that it could follow.
    let status = unsafe {
        let api = Api::from_library(prefix.join("lib").join(crate::ROCR)).unwrap();
        api.hsa_signal_destroy(Default::default())
    };
    assert_eq!(status, ironstone_hsa_sys::HSA_STATUS_ERROR_NOT_INITIALIZED);
}

#[test]
fn shared_and_mapped_memory_are_second_addresses_for_the_same_bytes() {
    for device in both_devices() {
        let original = device.allocate(1000, MemoryKind::Device).unwrap();
        let opened = device
            .open_shared(&original.share().unwrap(), 1000)
            .unwrap();
        assert!(matches!(
            device.open_shared(&[0; 32], 1000),
            Err(Error::InvalidValue(_))
        ));

        let space = device.virtual_memory().unwrap();
        let page = space.granularity();
        let (range, pages) = (
            space.reserve(2 * page, 1 << 24, 0).unwrap(),
            space.create(page).unwrap(),
        );
        assert_eq!(range.address() % (1 << 24), 0);
        // SAFETY: both halves are reserved, and the mappings are dropped first.
        let [low, high] =
            [0, page].map(|offset| unsafe { pages.map(range.address() + offset) }.unwrap());

        let (result, rig) = (Buffer::zeroed(&*device, 8), Rig::new(&*device));
        rig.submit(Command::Fill {
            destination: original.address(),
            size: 8,
            pattern: &[5, 6],
        });
        for (destination, source) in [
            (low.address(), opened.address()),
            (result.at(0), high.address()),
        ] {
            rig.submit(Command::Copy {
                destination,
                source,
                size: 8,
            });
        }
        rig.finish();
        assert_eq!(result.bytes(), [5, 6].repeat(4));
    }
}

#[test]
fn the_reported_workgroups_are_resident_at_a_hardware_barrier() {
    let device = host_device();
    let info = device.info();
    let groups = info.compute_units * info.work_groups_per_compute_unit.unwrap();
    assert!(groups >= 1024);
    let (values, rig) = (
        Buffer::zeroed(&*device, groups as usize * 8),
        Rig::new(&*device),
    );
    for _ in 0..3 {
        rig.submit(Command::Fill {
            destination: values.at(0),
            size: values.1 as u64,
            pattern: &[0],
        });
        rig.launch("rotate", groups * 64, [values.at(0), groups.into()])
            .unwrap();
        rig.finish();
        let expected = (1..=groups).chain(2..=groups).chain([1]);
        assert_eq!(
            values.bytes(),
            expected.flat_map(u32::to_le_bytes).collect::<Vec<_>>()
        );
    }
}

#[test]
fn a_halt_is_reported_with_its_function_and_instruction() {
    let rig = Rig::new(&*host_device());
    let tick = rig.launch("halt", 64, [0, 0]).unwrap();
    let error = rig.gpu.wait(tick, PATIENCE).unwrap_err().to_string();
    assert!(
        error.contains("(halt+0x0, instruction 0xbf820001)"),
        "{error}"
    );
}
