//! What `--trace` and `perf` show of named ranges, builds and kernels.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use ironstone_xtask::dist::Dist;
use serde_json::Value;

use crate::program::{assert_in_order, finish, hip, ironstone, line};

const RANGES: &str = "profile/ranges.hip";

fn program() -> PathBuf {
    let stubs = Dist::for_tests()
        .unwrap()
        .root()
        .join("lib/ironstone/stubs");
    let flags = ["-g", "-L", stubs.to_str().unwrap(), "-l:libroctx64.so.4"];
    hip(RANGES, "gfx1030", &flags)
}

/// Compiles each kernel before it runs, into the cache in `folder`.
fn compiling(folder: &Path) -> Command {
    let mut command = ironstone(&["run", "--device", "cpu"]);
    command.env("IRONSTONE_CACHE_DIR", folder.join("cache"));
    command.env("IRONSTONE_CPU_TIER", "compiler");
    command
}

#[test]
fn a_trace_shows_named_ranges_and_builds() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("trace.json");
    let (_, status) = finish(
        compiling(folder.path())
            .arg("--trace")
            .arg(&file)
            .arg(program()),
    );
    assert_eq!(status, Some(0));
    let trace: Value = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    let span = |category: &str, phase: &str, name: &str| {
        let is_it = |it: &&Value| it["cat"] == category && it["ph"] == phase && it["name"] == name;
        let event = events.iter().find(is_it).expect(name);
        let [start, length] = ["ts", "dur"].map(|key| event[key].as_f64().unwrap_or(0.0));
        [start, start + length]
    };
    let nested = [
        [
            span("range", "b", "whole")[0],
            span("range", "e", "whole")[0],
        ],
        span("range", "X", "outer \"é\""),
        span("range", "X", "inner"),
        span("build", "X", "compile kernel churn(float*, int)"),
    ];
    assert!(nested.is_sorted_by(|outer, inner| outer[0] <= inner[0] && inner[1] <= outer[1]));
    assert!(span("range", "i", "launched")[0] >= nested[3][1]);
}

/// `perf` reads them from the library in the cache, as `addr2line` does.
#[test]
#[ignore = "debian: needs binutils"]
fn debian_compiled_kernels_have_their_names_and_lines() {
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(finish(compiling(folder.path()).arg(program())).1, Some(0));
    let mut objdump = Command::new("find");
    objdump
        .arg(folder.path())
        .args(["-type", "f", "-exec", "objdump", "-dlC", "{}", ";"]);
    let ([listing, _], _) = finish(&mut objdump);
    let busy = format!("ranges.hip:{}", line(RANGES, "busy"));
    assert_in_order(&listing, &["<churn(float*, int)>:", &busy]);
}
