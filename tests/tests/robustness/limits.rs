//! Input past each limit in `docs/limits.md` and `docs/formats.md` is refused at once, in little
//! memory. The cap holds for the process and for its compiler.

use std::ffi::CString;
use std::time::Duration;

use crate::gpu::hip::Hip;
use crate::gpu::opencl::OpenCl;
use crate::gpu::{Api, Bench, Calls, Kind, Launch, Result};
use crate::harness::Scenario;
use crate::{fixtures, usage};

pub fn scenarios() -> Vec<Scenario> {
    let (cpu, opencl) = (&["cpu"], &[Api::OpenCl]);
    vec![
        scenario!(launches_and_allocations),
        scenario!(binaries).through(&[Api::Hip]).judged(|run| {
            let ended = run.succeed();
            let stderr = ended.text("stderr");
            assert_eq!(stderr.matches("over the limit").count(), 6, "{stderr}");
            ended.assert_printed("stderr", "depth limit");
        }),
        scenario!(hips_own).through(&[Api::Hip]),
        scenario!(printf_buffer).through(&[Api::Hip]).judged(|run| {
            let ended = run.succeed();
            let said = |word| ended.text("stdout").matches(word).count();
            assert_eq!((said("says 1"), said("says 2")), (64, (1024 - 8) / 8));
            assert_eq!(ended.text("stderr").matches("dropped").count(), 1);
            ended.assert_printed("stderr", "printf buffer of 1024 bytes");
        }),
        scenario!(source).on(cpu).through(opencl),
        scenario!(loop_nesting)
            .on(&["vulkan"])
            .through(opencl)
            .judged(|run| run.succeed().assert_printed("stderr", "48")),
    ]
}

fn under_a_cap(api: Api) -> Bench {
    usage::limit(libc::RLIMIT_DATA, 1 << 30);
    let bench = Bench::open(api);
    bench.assert_works();
    bench
}

/// The time is the processor's, which a busy machine does not stretch.
fn assert_refused<T>(what: &str, attempt: impl FnOnce() -> Result<T>) {
    let before = usage::cpu_time();
    assert!(attempt().is_err(), "{what} is accepted");
    let spent = usage::cpu_time() - before;
    assert!(spent < Duration::from_secs(1), "{what} took {spent:?}");
}

fn launches_and_allocations(api: Api) {
    let bench = under_a_cap(api);
    let launch = |items, group| {
        let affine = Launch::affine(items, [1, 0]);
        bench.launch(Launch { group, ..affine })
    };
    assert_refused("a large workgroup", || launch(1025, 1025));
    assert_refused("a long grid", || launch(1 << 32, 64));
    for words in [1 << 29, 1 << 40, usize::MAX / 4] {
        assert_refused("an allocation", || {
            let buffer = bench.gpu.own(Kind::Buffer, bench.gpu.allocate(words))?;
            bench.gpu.write(bench.stream.raw, buffer.raw, 0, &[1])
        });
    }
    bench.assert_works();
}

fn hips_own(api: Api) {
    let (bench, hip) = (under_a_cap(api), Hip::open().unwrap());
    let (program, buffer) = (bench.program.raw, bench.buffer.raw);
    type Attempt<'a> = &'a dyn Fn(usize) -> Result;
    let limits: [(_, _, Attempt); _] = [
        ("shared memory", 64 << 10, &|size| {
            hip.launch_with_shared(program, buffer, size)
        }),
        ("a stack", 128 << 10, &|size| hip.set_limit(0, size)),
        ("a printf buffer", u32::MAX as usize, &|size| {
            hip.set_limit(1, size)
        }),
        ("gathered arguments", 64 << 10, &|size| {
            hip.gather_arguments(size)
        }),
        ("graphs in graphs", 10_000, &|depth| hip.nest_graphs(depth)),
        ("an array", 16_384, &|width| hip.make_array(width)),
    ];
    for (what, most, attempt) in limits {
        assert_eq!(attempt(most), Ok(()), "{what}");
        assert_refused(what, || attempt(most + 1));
    }
    hip.set_limit(1, 1 << 20).unwrap();
    bench.assert_works();
}

fn printf_buffer(api: Api) {
    let (bench, hip) = (Bench::open(api), Hip::open().unwrap());
    for (word, items, bytes) in [(1, 64, 1000), (2, 256, 1024)] {
        hip.set_limit(1, bytes).unwrap();
        let say = Launch::single(c"say", [0, word]);
        bench.launch(Launch { items, ..say }).unwrap();
        bench.finish().unwrap();
    }
}

/// The test's code object, with `new` written at each place that `places` finds in it.
fn patched(places: impl Fn(&[u8]) -> Vec<usize>, new: &[u8]) -> Vec<u8> {
    let mut object = fixtures::code_object().to_vec();
    let places = places(&object);
    assert!(!places.is_empty());
    for place in places {
        object[place..][..new.len()].copy_from_slice(new);
    }
    object
}

/// A field of the program header of the first loadable segment.
fn segment_field(offset: usize) -> impl Fn(&[u8]) -> Vec<usize> {
    const HEADER_SIZE: usize = 56;
    move |object| {
        let table = usize::from_le_bytes(*object[32..].first_chunk().unwrap());
        let mut headers = (table..).step_by(HEADER_SIZE);
        let is_loadable = |&header: &usize| object[header..].starts_with(&[1, 0, 0, 0]);
        vec![headers.find(is_loadable).unwrap() + offset]
    }
}

fn each(text: &[u8]) -> impl Fn(&[u8]) -> Vec<usize> {
    move |object| Vec::from_iter((0..object.len()).filter(|&at| object[at..].starts_with(text)))
}

fn binaries(api: Api) {
    let bench = under_a_cap(api);
    let words = |magic: &[u8], words: &[u64]| {
        let words = words.iter().flat_map(|word| word.to_le_bytes());
        Vec::from_iter(magic.iter().copied().chain(words).chain([0; 4096]))
    };
    let bundle = b"__CLANG_OFFLOAD_BUNDLE__";
    // MessagePack of the same length takes the place of entries that the runtime does not need.
    let language = b"\xa9.language\xa8OpenCL C\xb1.language_version";
    let nested = [&b"\xa0"[..], &[0x91; 36], b"\0\xa0\0"].concat();
    let size = b"\xb5.kernarg_segment_size";
    let arguments = [size, &b"\xce\0\x10\0\x01\xa0\xad............."[..]].concat();
    let one_byte_size = [size, &b"\x10\xa9.language"[..]].concat();
    let binaries = [
        (
            "a bundle that inflates",
            words(b"CCOB\x03\0\x01\0", &[64, (4 << 30) + 1]),
        ),
        ("many entries", words(bundle, &[1025])),
        ("a long entry ID", words(bundle, &[1, 0, 0, 1025])),
        (
            "a large image",
            patched(segment_field(40), &((1u64 << 40) + 1).to_le_bytes()),
        ),
        (
            "a large alignment",
            patched(segment_field(48), &(1u64 << 31).to_le_bytes()),
        ),
        ("deep metadata", patched(each(language), &nested)),
        ("large arguments", patched(each(&one_byte_size), &arguments)),
    ];
    for (what, binary) in binaries {
        assert_refused(what, || {
            let program = bench.gpu.own(Kind::Program, bench.gpu.load(&binary))?;
            let launch = Launch::single(c"trap_if", [0; 2]);
            (bench.gpu).launch(bench.stream.raw, program.raw, bench.buffer.raw, launch)
        });
    }
    bench.assert_works();
}

fn source(api: Api) {
    let bench = under_a_cap(api);
    let kernel = |body: &str| format!("kernel void k(global int *p) {{ {body} }}");
    let nested = |open: &str, close: &str| open.repeat(100_000) + "1" + &close.repeat(100_000);
    let sources = [
        (
            "parentheses",
            kernel(&format!("*p = {};", nested("(", ")"))),
        ),
        ("operators", kernel(&format!("*p = {};", nested("!", "")))),
        ("includes", "#include __FILE__".into()),
        (
            "private memory",
            kernel("volatile int a[1 << 26]; a[*p] = 1;"),
        ),
        (
            "shared memory",
            kernel("volatile local int a[1 << 26]; a[*p] = 1;"),
        ),
    ];
    for (what, source) in sources {
        let before = usage::cpu_time_of_children();
        let source = CString::new(source).unwrap();
        assert_refused(what, || OpenCl::open().unwrap().build(&source));
        let spent = usage::cpu_time_of_children() - before;
        assert!(spent < Duration::from_secs(1), "{what} took {spent:?}");
    }
    bench.assert_works();
}

fn loop_nesting(api: Api) {
    let (bench, opencl) = (under_a_cap(api), OpenCl::open().unwrap());
    let loops = (0..50).map(|level| format!("do {{ data[{level}] += a; "));
    let ends = (0..50).map(|level| format!("}} while (data[{level}] < b); "));
    let body = String::from_iter(loops.chain(ends));
    let source = format!("kernel void k(volatile global uint *data, uint a, uint b) {{ {body} }}");
    let program = opencl.compile(&CString::new(source).unwrap()).unwrap();
    let (stream, buffer) = (opencl.stream(false).unwrap(), opencl.allocate(50).unwrap());
    let launch = || opencl.launch(stream, program, buffer, Launch::single(c"k", [0; 2]));
    assert_refused("deep loops", launch);
    bench.assert_works();
}
