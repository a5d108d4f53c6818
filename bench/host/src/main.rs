//! Times some HIP calls with criterion. `cargo xtask bench --part host` runs it on both libraries:
//!
//!     host-costs LIBRARY BUNDLE RESULTS_FOLDER
//!     host-costs LIBRARY BUNDLE --streams
//!
//! A sample is many calls and the wait for their work, so nothing is hidden on another thread.

use std::ffi::{c_char, c_int, c_void};
use std::path::Path;
use std::ptr::{null, null_mut};
use std::time::{Duration, Instant};
use std::{env, fs};

use criterion::Criterion;
use libloading::Library;

type Handle = *mut c_void;

const GRAPH_NODES: u32 = 64;
/// How much longer ten times as many short-lived streams may take.
const MOST_STREAM_RATIO: f64 = 12.0;
const COPY_BYTES: usize = 64;
const COPY_BY_ADDRESS: c_int = 4;

#[derive(Clone, Copy)]
#[repr(C)]
struct Dim3([u32; 3]);

/// What hipcc wraps a program's bundle in.
#[repr(C)]
struct FatBinary {
    magic: [u8; 4],
    version: u32,
    bundle: *const u8,
    unused: usize,
}

/// Looks a function up, by its C signature, and gives a closure that calls it.
macro_rules! function {
    ($library:expr, $name:ident($($argument:ident: $type:ty),*) -> $result:ty) => {{
        type Function = unsafe extern "C" fn($($type),*) -> $result;
        // SAFETY: each use follows HIP's headers, and passes live handles and pointers.
        let function = unsafe { *$library.get::<Function>(stringify!($name).as_bytes()).unwrap() };
        // SAFETY: as above.
        move |$($argument: $type),*| unsafe { function($($argument),*) }
    }};
    ($library:expr, $name:ident($($argument:ident: $type:ty),*)) => {{
        let call = function!($library, $name($($argument: $type),*) -> c_int);
        move |$($argument: $type),*| assert_eq!(call($($argument),*), 0, stringify!($name))
    }};
}

/// Registers the kernel `count` as a program would, and gives the address that names it.
fn register(hip: &Library, bundle: Vec<u8>) -> Handle {
    let binary = Box::leak(Box::new(FatBinary {
        magic: *b"FPIH",
        version: 1,
        bundle: bundle.leak().as_ptr(),
        unused: 0,
    }));
    let module = function!(hip, __hipRegisterFatBinary(binary: *const FatBinary) -> Handle)(binary);
    let register = function!(hip, __hipRegisterFunction(
        module: Handle, stub: Handle, function: *const c_char, name: *const c_char, limit: c_int,
        a: usize, b: usize, c: usize, d: usize, e: usize
    ) -> ());
    let (stub, name) = (std::ptr::from_mut(binary).cast(), c"count".as_ptr());
    register(module, stub, name, name, -1, 0, 0, 0, 0, 0);
    stub
}

fn made(create: impl FnOnce(*mut Handle)) -> Handle {
    let mut handle = null_mut();
    create(&mut handle);
    handle
}

fn main() {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let [library, bundle, results] = &arguments[..] else {
        panic!("usage: host-costs LIBRARY BUNDLE RESULTS_FOLDER|--streams");
    };
    // SAFETY: it is a HIP runtime, and stays loaded.
    let hip = Box::leak(Box::new(unsafe { Library::new(library) }.unwrap()));
    let kernel = register(hip, fs::read(bundle).unwrap());

    let allocate = function!(hip, hipMalloc(memory: *mut Handle, size: usize));
    let allocate_pinned =
        function!(hip, hipHostMalloc(memory: *mut Handle, size: usize, flags: u32));
    let finish = function!(hip, hipStreamSynchronize(stream: Handle));
    let launch = function!(hip, hipLaunchKernel(
        kernel: Handle, grid: Dim3, block: Dim3, arguments: *const *const Handle, shared: usize, stream: Handle
    ));
    let copy = function!(hip, hipMemcpyAsync(to: Handle, from: Handle, size: usize, kind: c_int, stream: Handle));
    let record = function!(hip, hipEventRecord(event: Handle, stream: Handle));
    let replay = function!(hip, hipGraphLaunch(graph: Handle, stream: Handle));

    let create_stream = function!(hip, hipStreamCreate(stream: *mut Handle));
    let destroy_stream = function!(hip, hipStreamDestroy(stream: Handle));
    let stream = made(create_stream);
    let event = made(function!(hip, hipEventCreate(event: *mut Handle)));
    let total = made(|memory| allocate(memory, COPY_BYTES));
    let pinned = made(|memory| allocate_pinned(memory, COPY_BYTES, 0));
    let one = Dim3([1; 3]);
    let count_on = |stream| launch(kernel, one, one, &(&raw const total), 0, stream);
    let count = || count_on(stream);
    let download = || copy(pinned, total, COPY_BYTES, COPY_BY_ADDRESS, stream);
    let counted = || {
        download();
        finish(stream);
        // SAFETY: the host reaches pinned memory, and the copy has ended.
        unsafe { pinned.cast::<u64>().read_volatile() }
    };

    function!(hip, hipStreamBeginCapture(stream: Handle, mode: c_int))(stream, 0);
    (0..GRAPH_NODES).for_each(|_| count());
    let end_capture = function!(hip, hipStreamEndCapture(stream: Handle, graph: *mut Handle));
    let instantiate = function!(hip, hipGraphInstantiate(
        made: *mut Handle, graph: Handle, node: *const Handle, log: *const c_char, size: usize
    ));
    let graph = made(|graph| end_capture(stream, graph));
    let graph = made(|executable| instantiate(executable, graph, null(), null(), 0));

    let short_lived = || {
        let own = made(create_stream);
        count_on(own);
        destroy_stream(own);
    };
    let time_streams = |count: u32| {
        let (before, start) = (counted(), Instant::now());
        (0..count).for_each(|_| short_lived());
        assert_eq!(counted().wrapping_sub(before), u64::from(count));
        start.elapsed().as_secs_f64()
    };
    if results == "--streams" {
        // The best of a few, of which the first also builds the kernel.
        let best = |count| (0..3).map(|_| time_streams(count)).fold(f64::MAX, f64::min);
        let (few, many) = (best(5_000), best(50_000));
        let ratio = many / few;
        println!(
            "short-lived streams: 5,000 in {few:.2} s, 50,000 in {many:.2} s, ratio {ratio:.1}"
        );
        return assert!(ratio <= MOST_STREAM_RATIO, "their cost is not linear");
    }

    let mut criterion = Criterion::default()
        .output_directory(Path::new(results))
        .sample_size(30)
        .nresamples(2000)
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(1));
    let cases: [(_, u32, &dyn Fn()); 4] = [
        ("launch_call", 1, &count),
        ("small_async_copy", 0, &download),
        ("event_record", 0, &|| record(event, stream)),
        ("graph_node", GRAPH_NODES, &|| replay(graph, stream)),
    ];
    for (name, kernels, call) in cases {
        let sample = |calls: u64| {
            let (before, start) = (counted(), Instant::now());
            (0..calls).for_each(|_| call());
            finish(stream);
            let time = start.elapsed();
            assert_eq!(counted().wrapping_sub(before), calls * u64::from(kernels));
            time / kernels.max(1)
        };
        criterion.bench_function(name, |bencher| bencher.iter_custom(sample));
    }
}
