//! Idling, forking, unloading and exiting.

use std::mem::forget;
use std::sync::OnceLock;
use std::thread::{self, sleep};
use std::time::Duration;

use libloading::Library;
use opencl_sys::CL_OUT_OF_RESOURCES;

use crate::gpu::{Api, BENCH_WORDS, Bench, Kind, Launch, hip};
use crate::harness::{Run, Scenario, eventually};
use crate::{fixtures, usage};

pub fn scenarios() -> Vec<Scenario> {
    fn prints(run: Run, text: &str) {
        assert_eq!(run.succeed().text("stdout"), text);
    }
    let hip = &[Api::Hip];
    vec![
        scenario!(an_idle_runtime_never_wakes),
        scenario!(a_long_wait_sleeps),
        scenario!(short_lived_streams_need_few_threads),
        scenario!(fork_before_first_use),
        scenario!(fork_after_first_use),
        scenario!(runtime_is_closed_and_opened_again),
        scenario!(plugin_is_closed_and_opened_again)
            .through(hip)
            .judged(|run| prints(run, &"counted 94\n".repeat(3))),
        scenario!(static_destructor_launches_a_kernel)
            .through(hip)
            .on(&["cpu"])
            .judged(|run| prints(run.without_caches(), "counted 100\n")),
        scenario!(calls_after_the_runtimes_exit_handlers).judged(|run| {
            let (is_cpu, ended) = (run.device == "cpu", run.without_caches().succeed());
            assert_eq!(
                ended.text("stdout"),
                "the kernel says 8\nthe kernel says 9\n"
            );
            assert!(is_cpu || ended.text("stderr").contains("the process is exiting"));
        }),
        scenario!(first_use_in_an_exit_handler).judged(|run| prints(run, "the kernel says 9\n")),
        scenario!(exit_with_work_in_flight).judged(|run| drop(run.without_caches().succeed())),
        scenario!(exit_with_a_fault_in_flight)
            .judged(|run| run.succeed().assert_printed("stderr", "trap_if")),
        scenario!(exit_while_threads_make_calls),
        scenario!(exit_from_a_callback).through(hip),
        scenario!(exit_with_an_endless_kernel)
            .through(hip)
            .judged(|run| run.succeed().assert_printed("stderr", "work still running")),
        scenario!(exit_keeps_buffered_printf).judged(|run| {
            prints(run, "the kernel says 1\nthe kernel says 2\n");
        }),
        scenario!(exit_keeps_hostcall_printf)
            .on(&["cpu"])
            .through(hip)
            .judged(|run| prints(run, "the plugin says 7\ncounted 0\n")),
    ]
}

fn an_idle_runtime_never_wakes(api: Api) {
    let bench = Bench::open(api);
    // Between them, these start each kind of thread.
    bench.pause(Duration::from_millis(1));
    for _ in 0..100 {
        bench.launch(Launch::affine(BENCH_WORDS, [1, 1])).unwrap();
    }
    bench.launch(Launch::single(c"say", [0; 2])).unwrap();
    bench.finish().unwrap();
    if api == Api::Hip && is_on_cpu() {
        call(&open_plugin(), "greet_without_waiting");
    }
    // Threads that linger have ended after a second. A timer that ticks never lets this pass.
    eventually("every thread to lie still", || {
        let before = usage::other_threads();
        sleep(Duration::from_millis(1200));
        (usage::other_threads() == before).then_some(())
    });
}

fn a_long_wait_sleeps(api: Api) {
    const WAIT: Duration = Duration::from_secs(1);
    let bench = Bench::open(api);
    bench.assert_works();
    let before = usage::cpu_time();
    bench.pause(WAIT);
    bench.launch(Launch::affine(BENCH_WORDS, [1, 1])).unwrap();
    bench.finish().unwrap();
    // A wait that spins takes all of the time that it gets, and one that sleeps next to none.
    let spent = usage::cpu_time() - before;
    assert!(spent < WAIT / 10, "{spent:?}");
}

fn short_lived_streams_need_few_threads(api: Api) {
    const STREAMS: usize = 600;
    let Bench { gpu, program, .. } = &Bench::open(api);
    let words = || gpu.own(Kind::Buffer, gpu.allocate(1)).unwrap();
    let buffers: Vec<_> = (0..STREAMS).map(|_| words()).collect();
    let (before, mut most) = (usage::other_threads().len(), 0);
    for (index, buffer) in buffers.iter().enumerate() {
        let stream = gpu.own(Kind::Stream, gpu.stream(false)).unwrap();
        // The host could make many streams in the time that this takes.
        let slow = Launch::single(c"say", [200_000, 0]);
        (gpu.launch(stream.raw, program.raw, buffer.raw, slow)).unwrap();
        if index % 100 == 99 {
            most = most.max(usage::other_threads().len());
        }
    }
    // The drivers' threads, and three for each unfinished stream.
    assert!(most < before + 150, "{before} threads became {most}");
}

/// Runs `body` in a child, which then exits in the normal way.
fn in_forked_child(body: impl FnOnce()) {
    let mut status = 1;
    // SAFETY: the child's calls are the ones under test.
    unsafe {
        match libc::fork() {
            0 => {
                body();
                libc::exit(0);
            }
            child => libc::waitpid(child, &mut status, 0),
        };
    }
    assert_eq!(status, 0);
}

fn fork_before_first_use(api: Api) {
    // SAFETY: the libraries do nothing when they are loaded.
    let _loaded =
        [hip::LIBRARY, "libironstone_opencl.so"].map(|name| unsafe { Library::new(name) });
    in_forked_child(|| Bench::open(api).assert_works());
    Bench::open(api).assert_works();
}

fn fork_after_first_use(api: Api) {
    let bench = Bench::open(api);
    let refusal = Err([hip::NOT_INITIALIZED, CL_OUT_OF_RESOURCES][api as usize]);
    for _ in 0..5 {
        for _ in 0..200 {
            bench.launch(Launch::affine(BENCH_WORDS, [1, 1])).unwrap();
        }
        in_forked_child(|| {
            assert_eq!(bench.finish(), refusal);
            let allocated = api.open().and_then(|gpu| gpu.allocate(1));
            assert_eq!(allocated.map(drop), refusal);
        });
    }
    assert_eq!(bench.read(), Ok([1000; BENCH_WORDS]));
}

fn runtime_is_closed_and_opened_again(api: Api) {
    for _ in 0..3 {
        let bench = Bench::open(api);
        bench.assert_works();
        for _ in 0..100 {
            bench.launch(Launch::affine(BENCH_WORDS, [1, 1])).unwrap();
        }
        drop(bench);
        // The runtime's threads would now run into unmapped code.
        sleep(Duration::from_millis(50));
    }
}

fn open_plugin() -> std::mem::ManuallyDrop<Library> {
    // SAFETY: its constructor is the one under test.
    std::mem::ManuallyDrop::new(unsafe { Library::new(fixtures::plugin()) }.unwrap())
}

fn call(plugin: &Library, name: &str) {
    // SAFETY: the callers name functions of this type.
    unsafe { plugin.get::<extern "C" fn()>(name.as_bytes()) }.unwrap()();
}

fn plugin_is_closed_and_opened_again(_: Api) {
    for _ in 0..3 {
        let plugin = std::mem::ManuallyDrop::into_inner(open_plugin());
        call(&plugin, "count");
        // Lavapipe calls `dlopen` to compile, so nothing may wait for that inside `dlclose`.
        if !is_on_cpu() {
            call(&plugin, "finish");
        }
        plugin.close().unwrap();
    }
}

fn static_destructor_launches_a_kernel(_: Api) {
    let plugin = open_plugin();
    call(&plugin, "count");
    call(&plugin, "launch_from_the_destructor");
}

fn is_on_cpu() -> bool {
    std::env::var("IRONSTONE_DEVICE").unwrap() == "cpu"
}

/// Like the destructor of a static object, `action` runs after all that is registered later.
fn at_exit(action: impl Fn() + Send + Sync + 'static) {
    static ACTION: OnceLock<Box<dyn Fn() + Send + Sync>> = OnceLock::new();
    extern "C" fn handler() {
        ACTION.wait()();
    }
    ACTION.get_or_init(|| Box::new(action));
    // SAFETY: the handler is a plain function.
    unsafe { libc::atexit(handler) };
}

fn calls_after_the_runtimes_exit_handlers(api: Api) {
    static BENCH: OnceLock<Bench> = OnceLock::new();
    at_exit(move || {
        let bench = BENCH.wait();
        bench.assert_works();
        drop(Bench::open(api));
        // Lavapipe's compiler has gone by now.
        let new_kernel = bench.launch(Launch::single(c"reverse_bits", [0; 2]));
        assert_eq!(new_kernel.is_ok(), is_on_cpu());
        bench.launch(Launch::single(c"say", [1 << 15, 9])).unwrap();
    });
    let bench = BENCH.get_or_init(|| Bench::open(api));
    bench.launch(Launch::single(c"say", [0, 8])).unwrap();
    bench.assert_works();
}

fn first_use_in_an_exit_handler(api: Api) {
    at_exit(move || {
        let bench = Bench::open(api);
        bench.assert_works();
        bench.launch(Launch::single(c"say", [1 << 15, 9])).unwrap();
        forget(bench);
    });
}

fn exit_with_work_in_flight(api: Api) {
    let bench = Bench::open(api);
    for _ in 0..200 {
        bench.launch(Launch::affine(BENCH_WORDS, [1, 1])).unwrap();
    }
    bench
        .launch(Launch::single(c"reverse_bits", [0; 2]))
        .unwrap();
    forget(bench);
}

fn exit_with_a_fault_in_flight(api: Api) {
    let bench = Bench::open(api);
    bench.launch(Launch::single(c"trap_if", [1, 0])).unwrap();
    forget(bench);
}

fn exit_while_threads_make_calls(api: Api) {
    let (sender, working) = std::sync::mpsc::sync_channel(0);
    for _ in 0..4 {
        let sender = sender.clone();
        thread::spawn(move || {
            let bench = Bench::open(api);
            bench.assert_works();
            sender.send(()).unwrap();
            loop {
                // A driver that has gone may refuse these.
                let _ = bench.launch(Launch::affine(BENCH_WORDS, [1, 1]));
                let _ = bench.read();
            }
        });
    }
    assert_eq!(working.iter().take(4).count(), 4);
}

fn exit_from_a_callback(api: Api) {
    let bench = Bench::open(api);
    let exit = Box::new(|| std::process::exit(0));
    bench.gpu.call(bench.stream.raw, exit).unwrap();
    panic!("the stream went on: {:?}", bench.finish());
}

fn exit_with_an_endless_kernel(api: Api) {
    let bench = Bench::open(api);
    bench
        .launch(Launch::single(c"wait_for_word", [1, 0]))
        .unwrap();
    forget(bench);
}

/// The second kernel starts only after the time that an exit gives to kernels that cannot print.
fn exit_keeps_buffered_printf(api: Api) {
    let bench = Bench::open(api);
    bench.launch(Launch::single(c"say", [1 << 15, 1])).unwrap();
    if api == Api::Hip {
        bench.pause(Duration::from_millis(5500));
    }
    bench.launch(Launch::single(c"say", [1 << 15, 2])).unwrap();
    forget(bench);
}

fn exit_keeps_hostcall_printf(_: Api) {
    call(&open_plugin(), "greet_without_waiting");
}
