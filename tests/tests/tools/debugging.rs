//! Scripted gdb sessions under `ironstone debug`. Each needs Debian's gdb.

use std::path::{Path, PathBuf};

use crate::program::{assert_in_order, finish, hip, ironstone, line, opencl};

const KERNELS: &str = "debug/kernels.hip";

/// An ISA, and the size of its waves.
const TARGETS: [(&str, u32); 2] = [("gfx1030", 32), ("gfx942", 64)];

fn programs(level: &str) -> [(PathBuf, u32); 2] {
    TARGETS.map(|(isa, size)| (hip(KERNELS, isa, &["-g", level]), size))
}

fn at(mark: &str) -> String {
    format!("kernels.hip:{}", line(KERNELS, mark))
}

/// Each step is a command, and what it must print, in order.
#[track_caller]
fn session(options: &[&str], program: &Path, arguments: &[&str], steps: &[(&str, &[&str])]) {
    const SEPARATOR: &str = "<next step>";
    let mut gdb = ironstone(&["debug"]);
    gdb.args(options).args(["-nx", "-batch"]);
    for (command, _) in steps {
        gdb.args(["-ex", &format!("echo {SEPARATOR}"), "-ex", command]);
    }
    let ([text, errors], _) = finish(gdb.arg("--").arg(program).args(arguments));
    assert!(!errors.contains("Python Exception"));
    let answers = Vec::from_iter(text.split(SEPARATOR).skip(1));
    assert_eq!(answers.len(), steps.len());
    for (answer, (_, parts)) in answers.into_iter().zip(steps) {
        assert_in_order(answer, parts);
    }
}

#[test]
#[ignore = "debian: needs gdb"]
fn debian_a_breakpoint_shows_one_threads_variables() {
    let condition = format!(
        "break {} if threadIdx.x == 70 && blockIdx.x == 1",
        at("branch")
    );
    for (program, _) in programs("-O0") {
        let steps: &[(_, &[_])] = &[
            (&*format!("break {}", at("host")), &[]),
            (&condition, &[]),
            ("run", &["main (", "@host"]),
            (
                "continue",
                &[
                    "reverse (out=0x",
                    "scale=2)",
                    "@branch",
                    "[Block (1, 0, 0), thread (70, 0, 0)]",
                ],
            ),
            (
                "info locals",
                &[
                    "id = 166",
                    "point = {x = 332, weight = 0.5}",
                    "own = {166, 167, 168}",
                ],
            ),
            ("print tile[0]@2", &["{37864, 38636}"]),
            ("print blockDim", &["{x = 96, y = 1, z = 1}"]),
            ("print gridDim.x + bias", &["= 1004"]),
            ("print out[0]", &["= 37098"]),
            ("set var tile[25] = 7", &[]),
            (&format!("break {}", at("end")), &[]),
            ("continue", &["main (", "@end"]),
            ("print out[166]", &["= 5\n"]),
            ("continue", &["hipSuccess 37098", "exited normally"]),
        ];
        session(&[], &program, &["reverse"], steps);
    }
}

#[test]
#[ignore = "debian: needs gdb"]
fn debian_stepping_and_backtraces_follow_one_thread() {
    for (program, _) in programs("-O0") {
        let steps: &[(_, &[_])] = &[
            (&*format!("tbreak {} if id == 67", at("own")), &[]),
            ("run", &["@own"]),
            ("next", &["@call"]),
            ("step", &["score (point=", "@score"]),
            ("step", &["square (n=134)", "@square"]),
            (
                "backtrace",
                &[
                    "#0  square (n=134)",
                    "in score (",
                    &at("score"),
                    "in reverse (",
                    &at("call"),
                ],
            ),
            ("up 2", &["@call"]),
            ("print own", &["{67, 68, 69}"]),
            ("down 2", &["@square"]),
            ("next", &["return product"]),
            ("print product", &["= 17956"]),
            ("finish", &["score (point="]),
            ("finish", &["reverse (out="]),
            ("next", &["@barrier"]),
            ("next", &["@branch"]),
            ("next", &["@odd"]),
            ("next", &["@last"]),
            ("print id", &["= 67"]),
            ("break square if n == 400", &[]),
            (
                "continue",
                &["square (n=400)", "[Block (2, 0, 0), thread (8, 0, 0)]"],
            ),
            ("continue", &["exited normally"]),
        ];
        session(&[], &program, &["reverse"], steps);
    }
}

#[test]
#[ignore = "debian: needs gdb"]
fn debian_threads_and_blocks_can_be_switched() {
    for (program, _) in programs("-O0") {
        let steps: &[(_, &[_])] = &[
            (&*format!("tbreak {} if blockIdx.x == 1", at("call")), &[]),
            ("run", &["[Block (1, 0, 0), thread (0, 0, 0)]"]),
            (
                "gpu thread 5",
                &["[Block (1, 0, 0), thread (5, 0, 0)]", "@call"],
            ),
            ("print id", &["= 101"]),
            ("gpu thread 90", &["thread (90, 0, 0)", "@call"]),
            ("print point.x", &["= 372"]),
            (
                "gpu block 3",
                &["[Block (3, 0, 0), thread (90, 0, 0)]", "@call"],
            ),
            ("print id", &["= 378"]),
            ("gpu block 0", &["That block has run"]),
            ("gpu thread 96", &["no such thread"]),
            ("gpu", &["[Block (3, 0, 0), thread (90, 0, 0)]"]),
            ("continue", &["hipSuccess 37098", "exited normally"]),
        ];
        session(&[], &program, &["reverse"], steps);
    }
}

#[test]
#[ignore = "debian: needs gdb"]
fn debian_optimised_code_shows_its_lines_and_registers() {
    for (program, wave_size) in programs("-O3") {
        let exec = format!("exec  {:#x}\n", u64::MAX >> (64 - wave_size));
        let steps: &[(_, &[_])] = &[
            // The host's code for the kernel must attract no breakpoint.
            ("set environment IRONSTONE_CPU_TIER compiler", &[][..]),
            ("tbreak reverse if threadIdx.x == 9", &[]),
            ("run", &["thread (9, 0, 0)"]),
            ("print amd.v[0]", &["= 9"]),
            ("gpu registers", &[&exec, "v0    0x00000009"]),
            // Part of this line is scheduled before the barrier, so only earlier waves have stored.
            (&format!("tbreak {} if threadIdx.x == 70", at("last")), &[]),
            ("continue", &["@last", "thread (70, 0, 0)"]),
            ("print tile[1]", &["= 1004"]),
            ("continue", &["exited normally"]),
        ];
        session(&[], &program, &["reverse"], steps);
    }
}

#[test]
#[ignore = "debian: needs gdb"]
fn debian_a_fault_an_assertion_and_a_finding_stop_the_program() {
    for (program, _) in programs("-O0") {
        let steps: &[(_, &[_])] = &[
            (
                "run",
                &[
                    "address 0x40",
                    "[Block (2, 0, 0), thread (70, 0, 0)]",
                    "@wild",
                ],
            ),
            ("print place", &["0x40"]),
            ("continue", &["hipErrorIllegalAddress"]),
        ];
        session(&[], &program, &["wild"], steps);
        let steps: &[(_, &[_])] = &[
            (
                "run",
                &[
                    "an assertion failed",
                    "[Block (1, 0, 0), thread (74, 0, 0)]",
                ],
            ),
            ("backtrace", &["asserts (limit=170)", &at("assert")]),
            ("continue", &["hipErrorLaunchFailure"]),
        ];
        session(&[], &program, &["asserts"], steps);
        let steps: &[(_, &[_])] = &[
            (
                "run",
                &[
                    "The checker",
                    "[Block (3, 0, 0), thread (95, 0, 0)]",
                    "@overrun",
                ],
            ),
            ("print id", &["= 383"]),
        ];
        session(&["--check"], &program, &["overruns"], steps);
    }
}

#[test]
#[ignore = "debian: needs gdb"]
fn debian_source_that_is_built_at_run_time_is_debugged_alike() {
    let (hiprtc, opencl) = (
        hip("debug/run_time.hip", "gfx1030", &["-lhiprtc"]),
        opencl("cc", "debug/opencl.c"),
    );
    for (isa, _) in TARGETS {
        let steps: &[(_, &[_])] = &[
            ("break triple.hip:3 if threadIdx.x == 100", &[][..]),
            (
                "run",
                &["triple (out=0x", "offset=100)", "value += offset;"],
            ),
            ("next", &["out[threadIdx.x] = value;"]),
            ("print value", &["= 400"]),
            ("continue", &["exited normally"]),
        ];
        session(&["--isa", isa], &hiprtc, &["-O0"], steps);
        let steps: &[(_, &[_])] = &[
            (
                "tbreak mirror if threadIdx.x == 100 && blockIdx.x == 1",
                &[][..],
            ),
            (
                "run",
                &[
                    "mirror (out=0x",
                    "offset=1000)",
                    "int id = get_local_id(0);",
                ],
            ),
            ("next 3", &["out[get_global_id(0)]"]),
            ("print tile[127 - id]", &["= 1027"]),
            ("print staged[id]", &["= -100"]),
            ("continue", &["exited normally"]),
        ];
        session(&["--isa", isa], &opencl, &["-cl-opt-disable"], steps);
    }
}

#[test]
fn a_missing_gdb_is_named() {
    let ([_, error], status) = finish(&mut ironstone(&["debug", "--gdb", "/no/gdb", "--", "true"]));
    assert_in_order(&error, &["cannot run /no/gdb", "install gdb"]);
    assert_ne!(status, Some(0));
}
