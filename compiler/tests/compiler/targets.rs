//! Building for other GPUs, and their occupancy beside LLVM's own figure.

use std::fmt::Write;

use ironstone_code_object::Processor;
use ironstone_compiler::{Error, Input, Language, Stage};

use crate::{SCALE, empty_build, executable};

/// Kernels that are each short of one resource, to a different degree.
fn hungry_kernels() -> String {
    let mut source = String::new();
    for (vgpr, sgpr, lds, group) in [
        (0, 0, 1, 256),
        (24, 0, 1, 64),
        (40, 0, 1, 256),
        (65, 0, 1, 256),
        (97, 0, 1, 128),
        (200, 0, 1, 256),
        (0, 60, 1, 256),
        (0, 85, 1, 256),
        (0, 95, 1, 64),
        (0, 0, 1500, 64),
        (0, 0, 3000, 256),
        (0, 0, 8000, 128),
        (0, 0, 1, 768),
        (0, 0, 1, 128),
    ] {
        writeln!(
            source,
            "__attribute__((reqd_work_group_size({group}, 1, 1))) kernel void k{vgpr}_{sgpr}_{lds}_{group}(int i) {{ \
             volatile local int a[{lds}]; a[i] = 0; __asm__ volatile(\"\" ::: \"v{vgpr}\", \"s{sgpr}\"); }}"
        )
        .unwrap();
    }
    source
}

fn check_occupancy(isa: &str, options: &str) {
    let source = Input::source(Language::OpenClC, "hungry.cl", hungry_kernels());
    let listing = empty_build(isa, options)
        .input(source)
        .run(Stage::Assembly)
        .unwrap()
        .bytes;
    let lines = str::from_utf8(&listing).unwrap().lines();
    let llvm: Vec<u32> = lines
        .filter_map(|line| line.strip_prefix("; Occupancy: ")?.parse().ok())
        .collect();
    let object = executable(empty_build(isa, options).input(Input::source(
        Language::Assembly,
        "hungry.s",
        listing,
    )));
    let ours = object.kernels().map(|kernel| {
        object
            .target()
            .processor()
            .occupancy(&kernel.unwrap())
            .waves
    });
    assert_eq!(ours.collect::<Vec<_>>(), llvm, "{isa} {options}");
}

#[test]
fn occupancy_agrees_with_llvm() {
    for isa in [
        "gfx700", "gfx803", "gfx906", "gfx90a", "gfx1010", "gfx1030", "gfx1100", "gfx1200",
    ] {
        check_occupancy(isa, "");
    }
    check_occupancy("gfx1100", "-mwavefrontsize64");
    check_occupancy("gfx1030", "-mcumode");
}

#[test]
fn a_generic_target_has_its_device_library() {
    let source = "kernel void k(global float *x) { x[get_global_id(0)] = sin(*x); }";
    let source = Input::source(Language::OpenClC, "k.cl", source);
    let object = executable(empty_build("gfx10-3-generic", "").input(source));
    assert_eq!(object.version(), 6);
    assert!(object.target().runs_on(&crate::target("gfx1035")));
}

#[test]
#[ignore = "long: two builds for each of some fifty processors"]
fn long_every_processor_builds_opencl_and_hip() {
    let hip = "__global__ void scale(float *x) { x[threadIdx.x] *= sinf(x[0]); }";
    let mut unknown = Vec::new();
    for processor in Processor::all() {
        for input in [
            Input::source(Language::OpenClC, "k.cl", SCALE),
            Input::source(Language::Hip, "k.hip", hip),
        ] {
            match empty_build(processor.name(), "")
                .input(input)
                .run(Stage::Executable)
            {
                Ok(output) => assert_eq!(output.code_object().unwrap().target(), processor.into()),
                Err(Error::Unavailable(_)) => unknown.push(processor.name()),
                Err(error) => panic!("{processor}: {error}"),
            }
        }
    }
    unknown.dedup();
    assert_eq!(unknown, [""; 0]);
}
