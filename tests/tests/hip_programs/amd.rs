//! The same programs on AMD's own `libamdhip64.so.6`, over `hsa-cpu`. It is the oracle for what the
//! cases expect, but for those that `programs/hip/differences.txt` lists.

use std::process::Command;

use ironstone_xtask::dist::Dist;

use crate::programs::{Compiler, PROGRAMS, Run, sources};

/// Each line's program and case.
fn differences() -> Vec<(String, String)> {
    let text = std::fs::read_to_string(sources().join("differences.txt")).unwrap();
    let lines = text
        .lines()
        .filter(|l| !l.is_empty() && !l.starts_with('#'));
    let parse = |line: &str| match line.split('|').map(str::trim).collect::<Vec<_>>()[..] {
        [program, case, reason] if !reason.is_empty() => (program.into(), case.into()),
        _ => panic!("`{line}` is not PROGRAM | CASE | REASON"),
    };
    lines.map(parse).collect()
}

#[test]
fn amds_runtime_passes_the_cases_that_are_not_listed_as_different() {
    let (dist, differences) = (Dist::for_tests().unwrap(), differences());
    for name in PROGRAMS.into_iter().filter(|&name| name != "hip7") {
        let command = || {
            // `LD_PRELOAD` cannot hold a path with a space, so the library is named from its folder.
            let mut command = Command::new("env");
            command.current_dir(dist.root().join("lib/hsa-cpu"));
            command.args([
                "-u",
                "IRONSTONE_DEVICE",
                "LD_PRELOAD=./libhsa-runtime64.so.1",
            ]);
            Compiler::Clang.equip(name, command.arg(Compiler::Clang.build(name)));
            command
        };
        let cases = Run::of(command().arg("--list")).stdout;
        let listed = differences.iter().filter(|(program, _)| program == name);
        let listed: Vec<_> = listed.map(|(_, case)| case).collect();
        for case in &listed {
            assert!(cases.lines().any(|line| line == *case), "no case {case}");
        }
        Run::passing(command().arg("--except").args(listed));
    }
}
