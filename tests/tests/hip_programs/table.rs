//! What the libraries export, and the table of `docs/hip-functions.md`, which is made from what
//! the passing programs called.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::path::Path;
use std::process::Command;

use ironstone_xtask::dist::Dist;
use ironstone_xtask::process::workspace_root;
use ironstone_xtask::toolchain::Toolchain;

use crate::programs::{Compiler, PROGRAMS};

const DEVICES: [&str; 2] = ["cpu", "vulkan"];
const LEAST_TESTED_ON_CPU: usize = 400;

const TESTED: &str = "tested";
const UNTESTED: &str = "untested";
const MISSING: &str = "no";

/// The functions that a library defines, each with its version.
fn exports(library: &Path) -> BTreeSet<String> {
    let mut nm = Command::new("nm");
    let output = nm.args(["-D", "--defined-only"]).arg(library).output();
    let text = String::from_utf8(output.unwrap().stdout).unwrap();
    let functions = text.lines().filter_map(|line| line.split_once(" T "));
    functions.map(|(_, name)| name.to_owned()).collect()
}

#[test]
fn every_function_of_amds_libraries_is_exported_at_its_version() {
    let (dist, toolchain) = (Dist::for_tests().unwrap(), Toolchain::locate().unwrap());
    for name in ["libamdhip64", "libhiprtc"] {
        let theirs = exports(&toolchain.prefix().join(format!("lib/{name}.so.6")));
        for major in [6, 7] {
            let ours = exports(&dist.root().join(format!("lib/{name}.so.{major}")));
            let missing: Vec<_> = theirs.difference(&ours).collect();
            assert!(!theirs.is_empty() && missing.is_empty(), "{missing:?}");
        }
    }
}

/// The state on each device of each function of AMD's 6.3 library.
fn states() -> BTreeMap<String, [&'static str; 2]> {
    let (dist, toolchain) = (Dist::for_tests().unwrap(), Toolchain::locate().unwrap());
    let implemented = exports(&dist.root().join("lib/libironstone.so"));
    let aliases = include_str!("../../../frontend-hip/exports.txt").lines();
    let aliases: BTreeMap<_, _> = aliases.filter_map(|line| line.split_once(" = ")).collect();
    let runs = DEVICES.map(|device| PROGRAMS.map(|name| Compiler::Clang.passing(name, device)));
    let theirs = exports(&toolchain.prefix().join("lib/libamdhip64.so.6"));
    let names = theirs.iter().filter_map(|symbol| symbol.split('@').next());
    let row = |name: &str| {
        let function = *aliases.get(name).unwrap_or(&name);
        let exists = implemented.contains(&format!("ironstone_{function}"));
        // Some calls refuse an argument everywhere. One that refuses only here is missing here.
        let refuses = |device: usize| {
            runs[device]
                .iter()
                .any(|run| run.refused.contains(function))
        };
        let state = |device: usize| match runs[device].iter().any(|run| run.called.contains(name)) {
            _ if !exists || (refuses(device) && !refuses(0)) => MISSING,
            true => TESTED,
            false => UNTESTED,
        };
        (name.to_owned(), [state(0), state(1)])
    };
    names.map(row).collect()
}

fn page(states: &BTreeMap<String, [&str; 2]>) -> String {
    let mut text = String::from(
        "# HIP's functions, by backend\n\n\
         These are the functions of AMD's `libamdhip64.so.6`, release 6.3. `amd` has the same backend as `cpu`.\n\
         A function is *tested* if a passing case in `tests/programs/hip` called it on that device, and *no* means\n\
         that it answers `hipErrorNotSupported`. Most that are *untested* on `vulkan` need the result of one that it\n\
         refuses, or a second device. A test writes this page:\n\n\
         ```sh\nUPDATE_DOCS=1 cargo test -p ironstone-tests --test hip_programs table\n```\n\n\
         | | cpu | vulkan |\n| --- | --- | --- |\n",
    );
    for state in [TESTED, UNTESTED, MISSING] {
        let count = |device: usize| states.values().filter(|row| row[device] == state).count();
        writeln!(text, "| {state} | {} | {} |", count(0), count(1)).unwrap();
    }
    text.push_str("\n| function | cpu | vulkan |\n| --- | --- | --- |\n");
    for (name, [cpu, vulkan]) in states {
        writeln!(text, "| `{name}` | {cpu} | {vulkan} |").unwrap();
    }
    text
}

#[test]
fn the_table_of_functions_claims_only_what_is_tested() {
    let (states, path) = (states(), workspace_root().join("docs/hip-functions.md"));
    let current = page(&states);
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&path, &current).unwrap();
    }
    let tested = states.values().filter(|[cpu, _]| *cpu == TESTED).count();
    assert!(tested >= LEAST_TESTED_ON_CPU, "only {tested} are tested");
    let written = std::fs::read_to_string(path).unwrap();
    for (name, now) in &states {
        let start = format!("| `{name}` |");
        let row = written.lines().find_map(|line| line.strip_prefix(&start));
        let claims = row
            .unwrap_or_else(|| panic!("no row for {name}"))
            .split('|');
        for (claim, now) in claims.map(str::trim).zip(now) {
            let holds = claim == *now || (claim, *now) == (UNTESTED, TESTED);
            assert!(holds, "{name} is `{now}`, not `{claim}`: set UPDATE_DOCS=1");
        }
    }
}
