//! A kernel's fault, a lost device and a lack of memory are errors, after which the program goes on.

use std::time::Duration;

use libloading::Library;
use opencl_sys::{CL_MEM_OBJECT_ALLOCATION_FAILURE, CL_OUT_OF_RESOURCES};

use crate::gpu::{Api, BENCH_WORDS, Bench, Kind, Launch, Owned, Result, hip};
use crate::harness::{Run, Scenario, eventually};
use crate::{fixtures, saboteur, usage};

pub fn scenarios() -> Vec<Scenario> {
    fn names(run: Run, kernel: &str, cause: &str) {
        let ended = run.succeed();
        let stderr = ended.text("stderr");
        let explains = |line: &str| line.contains(kernel) && line.contains(cause);
        assert!(stderr.lines().any(explains), "{stderr}");
    }
    vec![
        scenario!(wild_access)
            .on(&["cpu"])
            .judged(|run| names(run, "store_at", "invalid memory access at address 0x10")),
        scenario!(trap).judged(|run| names(run, "trap_if", "trapped")),
        scenario!(trap_on_a_destroyed_stream)
            .through(&[Api::Hip])
            .judged(|run| names(run, "trap_if", "trapped")),
        scenario!(stack_overflow)
            .on(&["cpu"])
            .through(&[Api::Hip])
            .judged(|run| names(run, "recurse", "overflowed its stack")),
        scenario!(failed_assertion)
            .on(&["cpu"])
            .through(&[Api::Hip])
            .judged(|run| names(run, "insist", "an assertion failed")),
        scenario!(lost_device).on(&["vulkan"]).judged(|mut run| {
            saboteur::preload(&mut run);
            names(run, "kernels in flight: `affine`", "device lost");
        }),
        scenario!(out_of_memory),
        scenario!(tiny_stack).judged(|run| drop(run.without_caches().succeed())),
    ]
}

/// Checks the error that `cause` leads to, that it stays, and that the device can be used again.
fn survive(api: Api, hip_code: i32, cause: impl Fn(&Bench) -> Result) {
    let expected = match api {
        Api::Hip => Err(hip_code),
        Api::OpenCl => Err(CL_OUT_OF_RESOURCES),
    };
    let mut gpu = api.open().unwrap();
    for _ in 0..3 {
        let bench = Bench::on(gpu).unwrap();
        bench.assert_works();
        assert_eq!(cause(&bench).and_then(|()| bench.finish()), expected);
        assert_eq!(bench.read().map(drop), expected);
        drop(bench);
        gpu = api.recover();
    }
    Bench::on(gpu).unwrap().assert_works();
}

/// Every core faults at once.
pub fn wild_store() -> Launch {
    Launch {
        kernel: c"store_at",
        items: 1 << 16,
        group: 64,
        numbers: [0, 0x10],
    }
}

fn wild_access(api: Api) {
    survive(api, hip::ILLEGAL_ADDRESS, |bench| {
        bench.launch(wild_store())
    });
    // No page table can hold this address, so the processor raises another exception.
    let non_canonical = Launch::single(c"store_at", [0x8000_0000, 0]);
    survive(api, hip::ILLEGAL_ADDRESS, |bench| {
        bench.launch(non_canonical)
    });
}

fn trap(api: Api) {
    let launch = Launch::single(c"trap_if", [1, 0]);
    survive(api, hip::LAUNCH_FAILURE, |bench| bench.launch(launch));
}

fn trap_on_a_destroyed_stream(api: Api) {
    let Bench {
        buffer,
        program,
        stream,
        gpu,
    } = Bench::open(api);
    let launch = Launch::single(c"trap_if", [1, 0]);
    gpu.launch(stream.raw, program.raw, buffer.raw, launch)
        .unwrap();
    std::thread::sleep(Duration::from_millis(200));
    drop(stream);
    assert_eq!(hip::synchronize(), Err(hip::LAUNCH_FAILURE));
    assert_eq!(hip::synchronize(), Ok(()));
}

/// OpenCL C has no recursion, and no `assert`.
fn stack_overflow(api: Api) {
    survive_in_the_plugin(api, "overflow_the_stack", hip::ILLEGAL_ADDRESS);
}

fn failed_assertion(api: Api) {
    survive_in_the_plugin(api, "fail_an_assertion", hip::LAUNCH_FAILURE);
}

fn survive_in_the_plugin(api: Api, function: &str, expected: i32) {
    // SAFETY: the callers name functions of this type.
    let (code, plugin) = unsafe {
        let plugin = Library::new(fixtures::plugin()).unwrap();
        let fail = plugin.get::<extern "C" fn() -> i32>(function.as_bytes());
        (fail.unwrap()(), plugin)
    };
    assert_eq!(code, expected);
    Bench::on(api.recover()).unwrap().assert_works();
    // The reset has destroyed what the plugin's destructor would use, so that must not run.
    std::mem::forget(plugin);
    // SAFETY: it has no preconditions.
    unsafe { libc::_exit(0) };
}

fn lost_device(api: Api) {
    survive(api, hip::LAUNCH_FAILURE, |bench| {
        // This leaves the runtime with a buffer on the device, which it must not use again.
        bench.launch(Launch::single(c"say", [0, 1])).unwrap();
        bench.finish().unwrap();
        saboteur::arm(saboteur::Kind::VulkanLoss, 1, 1);
        bench.launch(Launch::affine(BENCH_WORDS, [1, 1]))
    });
    let only_one = || (saboteur::vulkan_objects()[0] == 1).then_some(());
    eventually("the lost devices to be closed", only_one);
}

/// Under a cap on the address space, the device's memory and the host's run out together.
fn out_of_memory(api: Api) {
    let bench = Bench::open(api);
    bench.assert_works();
    let mut hoard = Vec::with_capacity(1 << 16);
    let [mapped, _] = usage::mapped_and_resident_bytes();
    usage::limit(libc::RLIMIT_AS, (mapped + (256 << 20)) as u64);

    // OpenCL may put an allocation off until its first use.
    let take = |words| -> Result<Owned> {
        let buffer = bench.gpu.own(Kind::Buffer, bench.gpu.allocate(words))?;
        bench.gpu.write(bench.stream.raw, buffer.raw, 0, &[1])?;
        Ok(buffer)
    };
    for words in [1 << 24, 1 << 20, 1 << 16, 1 << 12] {
        let refusal = loop {
            match take(words) {
                Ok(buffer) => hoard.push(buffer),
                Err(code) => break code,
            }
        };
        let expected = [hip::OUT_OF_MEMORY, CL_MEM_OBJECT_ALLOCATION_FAILURE];
        assert_eq!(refusal, expected[api as usize]);
    }
    // There is no room to load this, but that must not be held against it later.
    let new_kernel = Launch::single(c"reverse_bits", [0; 2]);
    let _ = bench.launch(new_kernel);

    hoard.clear();
    usage::limit(libc::RLIMIT_AS, u64::MAX);
    bench.assert_works();
    bench.launch(new_kernel).unwrap();
    assert_eq!(bench.read().unwrap()[0], 16u32.reverse_bits());
}

/// A kernel's first launch must fit the stack of a coroutine, or of a thread under musl.
fn tiny_stack(api: Api) {
    let bench = Bench::open(api);
    let thread = std::thread::Builder::new().stack_size(128 << 10);
    let first_launch = thread.spawn(move || bench.assert_works());
    first_launch.unwrap().join().unwrap();
}
