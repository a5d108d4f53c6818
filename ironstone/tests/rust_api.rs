//! The Rust API, on the CPU and on Vulkan.

#![cfg(all(feature = "roc", feature = "pal", feature = "null"))]
#![allow(clippy::undocumented_unsafe_blocks, reason = "the kernels are below")]

use std::thread;

use ironstone::{Buffer, Device, Error, Grid, Kernel, Result, SharedMemory, Source};

const OPENCL: &str = "
    // Long enough for whatever does not wait for it to overtake it.
    uint slowly(uint x, uint rounds) {
        uint y = x;
        for (uint i = 0; i < rounds; i++) y = y * 1664525 + 1013904223;
        return y == x ? 0 : x;
    }
    kernel void slow_add(global const uint *from, global uint *restrict to, uint add, uint rounds) {
        size_t i = get_global_id(0);
        to[i] = slowly(add, rounds) + from[slowly(1, rounds + 1) * i];
    }
    kernel void typed(global float4 *x, float a, int2 b, local int *c) { x->w = a + b.y; }
    kernel void slow_trap(global const uint *from, global uint *to, uint rounds) {
        if (slowly(*from + 1, rounds)) __builtin_trap();
    }
    kernel void trap(global uint *x) { __builtin_trap(); }";

const HIP: &str = "
    __device__ int launches = 40;
    struct Step { int times; short plus; short unused; };
    namespace demo { template <class T> __global__ void reverse(T *x, Step step) {
        extern __shared__ int row[];
        int i = threadIdx.y * blockDim.x + threadIdx.x, n = blockDim.x * blockDim.y;
        row[i] = x[i];
        __syncthreads();
        x[i] = row[n - 1 - i] * step.times + step.plus;
        if (i == 0) launches++;
    } }
    template __global__ void demo::reverse(int *, Step);
    __global__ void twin(int) {}
    __global__ void twin(float) {}";

const ROUNDS: u32 = 3_000_001;

fn devices() -> [Device; 2] {
    ["cpu", "vulkan"].map(|selector| Device::open(selector).unwrap())
}

fn kernel(device: &Device, name: &str) -> Kernel {
    let program = device.build(&Source::opencl(OPENCL)).unwrap();
    program.kernel(name).unwrap()
}

#[track_caller]
fn assert_says<T: std::fmt::Debug>(result: Result<T>, text: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(text), "{message}");
}

#[test]
fn buffers_order_the_commands_of_different_streams() -> Result<()> {
    for device in devices() {
        let slow_add = kernel(&device, "slow_add");
        let [first, second] = [device.stream()?, device.stream()?];
        let add = |from: &Buffer<u32>, to: &mut Buffer<u32>, add: u32| unsafe {
            first.launch(&slow_add, Grid::exact([2], [2]), (from, to, add, ROUNDS))
        };
        let mut input = device.buffer(&[1, 2])?;
        let (mut output, mut copy) = (device.zeroed(2)?, device.zeroed(2)?);

        add(&input, &mut output, 10)?;
        second.copy(&output, &mut copy)?;
        assert_eq!(copy.to_vec()?, [11, 12], "a read after a write");

        add(&input, &mut output, 20)?;
        second.fill(&mut input, 5)?;
        assert_eq!(output.to_vec()?, [21, 22], "a write after a read");

        add(&input, &mut output, 30)?;
        second.fill(&mut output, 9)?;
        device.synchronize()?;
        assert_eq!(output.to_vec()?, [9, 9], "a write after a write");

        add(&input, &mut output, 40)?;
        input.write(1, &[6])?;
        assert_eq!(output.to_vec()?, [45, 45], "the host's write after a read");

        add(&input, &mut output, 50)?;
        drop(input);
        let _reused = device.buffer(&[0u32, 0])?;
        drop((first, slow_add));
        assert_eq!(output.to_vec()?, [55, 56], "a drop after a read");
    }
    Ok(())
}

#[test]
fn threads_share_a_kernel_and_an_input() -> Result<()> {
    let device = Device::open("cpu")?;
    let (slow_add, input) = (kernel(&device, "slow_add"), device.buffer(&[1u32, 2])?);
    let work = |add: u32| {
        let device = Device::open("cpu:0")?;
        let mut output = device.zeroed::<u32>(2)?;
        let arguments = (&input, &mut output, add, 1001);
        unsafe {
            device
                .stream()?
                .launch(&slow_add, Grid::exact([2], [1]), arguments)
        }?;
        output.to_vec()
    };
    thread::scope(|scope| {
        let threads = [1, 2, 3, 4].map(|add| (add, scope.spawn(move || work(add))));
        for (add, thread) in threads {
            assert_eq!(thread.join().unwrap(), Ok(vec![add + 1, add + 2]));
        }
    });
    Ok(())
}

#[test]
fn hip_kernels_take_structs_shared_memory_and_variables() -> Result<()> {
    let bundle = Source::hip(HIP).compile(&["gfx1030"])?;
    for device in devices() {
        let mut program = device.load(&bundle)?;
        let reverse = program.kernel("demo::reverse<int>")?;
        let mut values = device.buffer(&[1, 2, 3, 4, 5, 6])?;
        let grid = Grid::groups([1, 1], [3, 2]).shared_memory(24);
        unsafe {
            device
                .stream()?
                .launch(&reverse, grid, (&mut values, [10, 1]))
        }?;
        assert_eq!(program.variable("launches"), Ok(41));
        assert_eq!(values.to_vec()?, [61, 51, 41, 31, 21, 11]);

        assert_says(program.set_variable("launches", &1u64), "has 4 bytes");
        assert_says(program.kernel("twin"), "_Z4twini, _Z4twinf");
        assert_says(program.kernel("absent"), "no symbol `absent`");
    }
    Ok(())
}

#[test]
fn arguments_are_checked() -> Result<()> {
    let [device, other] = devices();
    let (stream, typed) = (device.stream()?, kernel(&device, "typed"));
    let (mut x, mut integers) = (device.zeroed::<f32>(4)?, device.zeroed::<u32>(4)?);
    let (one, shared) = (Grid::exact([1], [1]), SharedMemory(4));
    macro_rules! refuses {
        ($kernel:expr, $grid:expr, $arguments:expr, $text:literal) => {
            assert_says(unsafe { stream.launch(&$kernel, $grid, $arguments) }, $text)
        };
    }
    refuses!(typed, one, (&mut x,), "has 4 parameters, and was given 1");
    refuses!(
        typed,
        one,
        (0u64, 1f32, [0, 2], shared),
        "a pointer to a buffer"
    );
    refuses!(
        typed,
        one,
        (&mut integers, 1f32, [0, 2], shared),
        "(`float4*`)"
    );
    refuses!(typed, one, (&mut x, 1f64, [0, 2], shared), "given f64");
    refuses!(typed, one, (&mut x, 1i32, [0, 2], shared), "given i32");
    refuses!(
        typed,
        one,
        (&mut x, 1f32, &integers, shared),
        "value of 8 bytes"
    );
    refuses!(
        typed,
        one,
        (&mut x, 1f32, [0, 2], 4u32),
        "pointer to shared"
    );
    let too_much = SharedMemory(usize::MAX);
    refuses!(
        typed,
        one,
        (&mut x, 1f32, [0, 2], too_much),
        "out of resources"
    );
    refuses!(typed, Grid::covering([9], [0]), (), "workgroup size");
    refuses!(typed, Grid::groups([usize::MAX], [2]), (), "grid size");
    let slow_add = kernel(&device, "slow_add");
    refuses!(slow_add, one, (&integers, &integers, 1, 1), "pass `&mut`");
    let mut foreign = other.zeroed::<u8>(16)?;
    refuses!(typed, one, (&mut foreign, 1f32, [0, 2], shared), "vulkan:0");

    unsafe { stream.launch(&typed, one, (&mut x, 1f32, [0, 2], shared)) }?;
    assert_eq!(x.to_vec()?, [0.0, 0.0, 0.0, 3.0]);
    Ok(())
}

#[test]
fn ranges_and_sizes_are_checked() -> Result<()> {
    let device = Device::open("cpu")?;
    let (stream, mut buffer) = (device.stream()?, device.buffer(&[1u16, 2, 3])?);
    let mut two = [0; 2];
    buffer.read(1, &mut two)?;
    assert_eq!(two, [2, 3]);
    assert_says(buffer.read(2, &mut two), "overrun a buffer of 3");
    assert_says(buffer.write(usize::MAX, &two), "overrun");
    assert_says(device.zeroed::<u64>(usize::MAX), "out of memory");

    let mut empty = device.zeroed::<u16>(0)?;
    assert_says(stream.copy(&buffer, &mut empty), "3 elements to one of 0");
    stream.fill(&mut empty, 1)?;
    assert!(empty.to_vec()?.is_empty());
    Ok(())
}

#[test]
fn a_trap_reaches_whoever_uses_the_output() -> Result<()> {
    let device = Device::open_as("cpu", "gfx1031")?;
    let (stream, other) = (device.stream()?, device.stream()?);
    let (mut output, mut copy) = (device.zeroed::<u32>(1)?, device.zeroed(1)?);
    unsafe {
        stream.launch(
            &kernel(&device, "trap"),
            Grid::exact([1], [1]),
            (&mut output,),
        )
    }?;
    assert!(matches!(output.to_vec(), Err(Error::Trap(_))));
    assert!(matches!(
        other.copy(&output, &mut copy),
        Err(Error::Trap(_))
    ));
    assert_eq!(copy.to_vec()?, [0]);
    Ok(())
}

#[test]
fn a_later_trap_spoils_what_is_made_from_the_output_and_not_the_input() -> Result<()> {
    let device = Device::open_as("cpu", "gfx1032")?;
    let [first, second, third] = [device.stream()?, device.stream()?, device.stream()?];
    let [mut input, mut output, mut copy, mut last] =
        [(); 4].map(|()| device.zeroed::<u32>(1).unwrap());
    let arguments = (&input, &mut output, 30 * ROUNDS);
    unsafe {
        first.launch(
            &kernel(&device, "slow_trap"),
            Grid::exact([1], [1]),
            arguments,
        )
    }?;
    let result = (second.copy(&output, &mut copy))
        .and_then(|()| third.copy(&copy, &mut last))
        .and_then(|()| last.to_vec());
    assert!(matches!(result, Err(Error::Trap(_))), "{result:?}");
    input.write(0, &[4])?;
    assert_eq!(input.to_vec()?, [4]);
    Ok(())
}

#[test]
fn loading_runs_no_code() -> Result<()> {
    let source = "global int x; __attribute__((constructor)) void set(void) { *(volatile global int *)&x = 1; }
        kernel void get(global int *out) { *out = x; }";
    let source = Source::opencl(source).option("-cl-std=CL2.0");
    assert_says(Device::open("cpu")?.build(&source), "constructors");
    Ok(())
}

#[test]
fn bad_programs_are_explained() -> Result<()> {
    let device = Device::open_as("null", "gfx90a")?;
    let broken = Source::opencl("kernel void f() { g; }").name("my kernel.cl");
    assert_says(device.build(&broken), "my kernel.cl:1:19: error");
    assert_says(device.build(&broken.option("oops")), "`oops` is unknown");
    assert_says(device.load(b"text"), "invalid code object");
    let bundle = Source::hip(HIP).compile(&["gfx1030"])?;
    assert_says(device.load(&bundle), "--offload-arch=gfx90a");
    assert_says(Source::hip(HIP).compile(&["gfx9999"]), "gfx9999");
    assert_says(device.stream(), "only builds programs");
    Ok(())
}

ironstone::register_backend!("absent", || Err(Error::Unavailable("no such card".into())));
ironstone::register_backend!("twice", || Ok(Vec::new()));
ironstone::register_backend!("twice", || Ok(Vec::new()));

#[test]
fn devices_are_listed_and_selected() -> Result<()> {
    for device in devices() {
        assert!(Device::all().contains(&device), "{device:?}");
    }
    assert_says(Device::open("absent"), "no such card");
    assert_says(Device::open("twice"), "two backends are called `twice`");
    assert_says(Device::open("gpu"), "cpu, null, absent");
    Ok(())
}
