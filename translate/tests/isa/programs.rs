//! C++ programs give the same results translated as they do compiled for the host.

use std::path::Path;
use std::process::Command;

use crate::harness::{self, OTHER_TARGETS, Random, TARGETS, Target};

// These agree with `programs/case.h`.
const THREADS: usize = 60;
const INPUTS: usize = 6;
const OUTPUTS: usize = 64;

const FLAGS: [&str; 5] = [
    "-std=c++17",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fwrapv",
    "-fno-strict-aliasing",
];

/// Describes the first mismatch of each kernel in each build.
pub fn mismatches(file: &Path, builds: &[(Target, &str)]) -> Vec<String> {
    let mut random = Random(1);
    let input: Vec<u32> = (0..THREADS * INPUTS).map(|_| random.edge()).collect();
    let include = format!("-I{}", harness::source("programs").display());
    let expected = on_host(file, &include, &input);
    let mut found = Vec::new();
    for &(target, level) in builds {
        let flags = [
            &FLAGS[..],
            &[level, &include, "-nogpulib", "-fno-rtti", "-fno-exceptions"],
        ]
        .concat();
        let object = harness::build(file, target, &flags);
        assert_eq!(
            object.kernel_names().len() * THREADS * OUTPUTS,
            expected.len()
        );
        for (name, expected) in object
            .kernel_names()
            .zip(expected.chunks(THREADS * OUTPUTS))
        {
            let problem =
                |function| match harness::run(&object, function, THREADS, &input, expected.len()) {
                    Err(fault) => Some(fault.to_string()),
                    Ok(actual) => {
                        let at = actual.iter().zip(expected).position(|(a, b)| a != b)?;
                        let given = &input[at / OUTPUTS * INPUTS..][..INPUTS];
                        Some(format!(
                            "word {} is {:#x}, not {:#x}, for {given:x?}",
                            at % OUTPUTS,
                            actual[at],
                            expected[at]
                        ))
                    }
                };
            let [lifted, optimised] = harness::translate(&object, name);
            found.extend(problem(&optimised).map(|wrong| {
                let stage = if problem(&lifted).is_some() {
                    "as lifted"
                } else {
                    "once optimised"
                };
                format!("{name}, {target:?} {level}, {stage}: {wrong}")
            }));
        }
    }
    found
}

fn on_host(file: &Path, include: &str, input: &[u32]) -> Vec<u32> {
    let folder = tempfile::tempdir().unwrap();
    let [program, data] = ["program", "input"].map(|name| folder.path().join(name));
    let mut clang = Command::new(harness::toolchain("bin/clang"));
    harness::output_of(
        clang
            .args(FLAGS)
            .args([include, "-fno-rtti", "-fno-exceptions"])
            .arg(file)
            .args(["-lm", "-o"])
            .arg(&program),
    );
    std::fs::write(&data, harness::bytes(input)).unwrap();
    harness::words(&harness::output_of(
        Command::new(program).stdin(std::fs::File::open(data).unwrap()),
    ))
}

fn check(name: &str, builds: &[(Target, &str)]) {
    let found = mismatches(&harness::source("programs").join(name), builds);
    assert!(found.is_empty(), "{}", found.join("\n"));
}

/// Each processor and each wave size once.
const OPTIMISED: [(Target, &str); 2] = [(TARGETS[0], "-O3"), (TARGETS[3], "-O3")];

#[test]
fn integers() {
    check("integers.cpp", &OPTIMISED);
}

#[test]
fn floats() {
    // gfx1150 has scalar floats.
    check(
        "floats.cpp",
        &[OPTIMISED[0], (Target("gfx1150", 64), "-O3")],
    );
}

#[test]
fn rounding_modes() {
    check("rounding.cpp", &OPTIMISED[..1]);
}

#[test]
fn control_flow_calls_and_private_memory() {
    check("control.cpp", &TARGETS.map(|target| (target, "-O3")));
    check("control.cpp", &[(TARGETS[0], "-O0"), (TARGETS[2], "-O0")]);
}

#[test]
fn gcn_cdna_and_rdna_4() {
    let [gfx900, _, _, gfx90a, gfx942, gfx950, _, gfx1201, _] = OTHER_TARGETS;
    check("integers.cpp", &[(gfx900, "-O3"), (gfx950, "-O3")]);
    check("floats.cpp", &[(gfx90a, "-O3"), (gfx1201, "-O3")]);
    check(
        "control.cpp",
        &[(gfx90a, "-O0"), (gfx942, "-O3"), (gfx1201, "-O3")],
    );
}
