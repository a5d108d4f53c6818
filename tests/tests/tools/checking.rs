//! `ironstone run --check` on the programs in `programs/check`.

use std::ffi::OsStr;
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use ironstone_instrument::check::MARK_WAVE_BARRIERS;
use serde_json::{Value, json};

use crate::program::{self, finish, ironstone};

const MARK: &str = "// finds: ";
/// Ends the mark of a bug that shows only in optimised code.
const IF_OPTIMISED: &str = " if optimised";

fn source(name: &str) -> PathBuf {
    program::source(&format!("check/{name}"))
}

pub fn hip(name: &str, isa: &str, flags: &[&str]) -> PathBuf {
    program::hip(&format!("check/{name}"), isa, flags)
}

fn checker() -> Command {
    ironstone(&["run", "--check"])
}

pub struct Outcome {
    pub status: Option<i32>,
    pub text: String,
    pub summary: Value,
}

impl Outcome {
    fn of(program: &[impl AsRef<OsStr>]) -> Outcome {
        Outcome::with(&["--check"], program)
    }

    pub fn with(options: &[&str], program: &[impl AsRef<OsStr>]) -> Outcome {
        let mut command = ironstone(&["run", "--json"]);
        let ([json, text], status) = finish(command.args(options).arg("--").args(program));
        Outcome {
            status,
            text,
            summary: serde_json::from_str(&json).unwrap(),
        }
    }

    pub fn findings(&self) -> &[Value] {
        self.summary["findings"].as_array().unwrap()
    }

    fn in_kernel(&self, name: &str) -> &Value {
        let is_in = |it: &&Value| it["kernel"].as_str().is_some_and(|it| it.starts_with(name));
        self.findings().iter().find(is_in).unwrap()
    }

    /// Requires a finding at each marked line of `sources`, and no other.
    fn assert_finds_the_marks(&self, sources: &[&str], is_optimised: bool) {
        let extension = |path: &str| path.rsplit('.').next().unwrap().to_owned();
        let mut expected = Vec::new();
        for name in sources {
            let text = fs::read_to_string(source(name)).unwrap();
            let marks = (1..).zip(text.lines()).filter_map(|(number, line)| {
                let mark = line.split_once(MARK)?.1;
                let kind = mark.trim_end_matches(IF_OPTIMISED);
                (is_optimised || kind == mark).then(|| (extension(name), number, kind.to_owned()))
            });
            expected.extend(marks);
        }
        let describe = |it: &Value| {
            let [file, kind] = ["file", "kind"].map(|key| it[key].as_str().unwrap_or_default());
            (
                extension(file),
                it["line"].as_u64().unwrap_or(0),
                kind.to_owned(),
            )
        };
        let mut found: Vec<_> = self.findings().iter().map(describe).collect();
        found.sort();
        found.dedup();
        expected.sort();
        assert_eq!(found, expected);
        assert_eq!(self.status, Some(1));
    }

    pub fn assert_is_clean(&self) {
        assert_eq!((self.findings(), self.status), (&[][..], Some(0)));
        assert!(self.summary["kernels_checked"].as_u64() > Some(0));
    }
}

static PLANTED: LazyLock<Outcome> =
    LazyLock::new(|| Outcome::of(&[&hip("planted.hip", "gfx1030", &["-g"])]));

#[test]
fn planted_hip_bugs_are_found_at_their_lines() {
    PLANTED.assert_finds_the_marks(&["planted.hip"], true);
}

#[test]
fn a_report_names_the_thread_and_the_allocation() {
    let finding = PLANTED.in_kernel("off_by_one");
    assert_eq!(finding["kernel"], "off_by_one(float*, int)");
    assert_eq!(
        (&finding["block"], &finding["thread"]),
        (&json!([3, 0, 0]), &json!([232, 0, 0]))
    );
    let fields = |kernel| {
        let allocation = &PLANTED.in_kernel(kernel)["allocation"];
        ["size", "distance", "argument"].map(|key| allocation[key].as_i64().unwrap())
    };
    assert_eq!(fields("off_by_one"), [4000, 0, 0]);
    assert_eq!(fields("left_neighbour"), [256, -4, 0]);
    assert_eq!(fields("far_index"), [4096, (4 << 24) - 4096, 0]);
    let freed = &PLANTED.in_kernel("write_freed")["allocation"];
    assert!(freed["allocated_at"]["line"].is_u64() && freed["freed_at"]["line"].is_u64());
    for text in [
        "in kernel off_by_one(float*, int), block (3, 0, 0), thread (232, 0, 0)",
        "0 bytes past the end of the 4000-byte allocation",
        "the 80-byte variable `table`",
        "0 bytes past the end of the 256-byte variable `first`",
        "leak: 300 bytes in 3 allocations never freed",
        "0x0 is in no allocation",
    ] {
        assert!(PLANTED.text.contains(text), "no `{text}`");
    }
}

#[test]
fn a_write_after_reads_races_with_another_waves_read() {
    let finding = PLANTED.in_kernel("scaled_in_place");
    assert_eq!(finding["related"][0]["thread"], json!([0, 0, 0]));
    assert!(finding["thread"][0].as_u64() >= Some(32));
}

#[test]
fn source_that_is_built_before_any_device_is_open_gets_lines() {
    let outcome = Outcome::of(&[&hip("run_time.hip", "gfx1030", &["-lhiprtc"])]);
    let finding = outcome.in_kernel("overrun");
    assert_eq!(finding["kind"], "out-of-bounds");
    assert_eq!(finding["line"], 2);
}

#[test]
fn sound_kernels_give_no_report() {
    Outcome::of(&[&hip("sound.hip", "gfx1030", &["-g"])]).assert_is_clean();
}

#[test]
fn workgroups_that_wait_for_each_other_are_checked_apart() {
    let outcome = Outcome::of(&[&hip("resident.hip", "gfx1030", &["-g"])]);
    outcome.assert_finds_the_marks(&["resident.hip"], true);
    assert_eq!(outcome.in_kernel("meet")["block"], json!([700, 0, 0]));
}

#[test]
fn missing_waits_are_found_at_their_lines() {
    let program = hip("waits.hip", "gfx1030", &["-g"]);
    let outcome = Outcome::of(&[&program]);
    outcome.assert_finds_the_marks(&["waits.hip"], true);
    assert_eq!(
        outcome.in_kernel("wait_on_one_path")["block"],
        json!([1, 0, 0])
    );
}

#[test]
fn inspect_finds_missing_waits_on_any_path() {
    let inspect = |name| {
        let program = hip(name, "gfx1030", &["-g"]);
        finish(ironstone(&["inspect", "--check"]).arg(program))
    };
    let ([text, _], status) = inspect("waits.hip");
    assert_eq!(status, Some(1));
    let source = fs::read_to_string(source("waits.hip")).unwrap();
    for (number, line) in (1..).zip(source.lines()) {
        // The read of shared memory is sound alone: it is the barrier that comes too soon.
        let number = number - usize::from(line.contains("tile[127"));
        let place = format!("waits.hip:{number}) can come before");
        assert!(!line.contains(MARK) || text.contains(&place), "{line}");
    }
    assert_eq!(inspect("sound.hip").1, Some(0));
}

#[test]
fn races_in_global_memory_are_found_at_their_lines() {
    let outcome = Outcome::of(&[hip("global_races.hip", "gfx1030", &["-g"])]);
    outcome.assert_finds_the_marks(&["global_races.hip"], true);
    let finding = outcome.in_kernel("block_index_forgotten");
    assert_ne!(finding["block"], finding["related"][0]["block"]);
}

#[test]
fn the_kinds_that_correct_code_has_too_are_found_on_request() {
    for (name, kind) in [
        ("lockstep.hip", "missing-wave-barrier"),
        ("dropped.hip", "dropped-buffer-access"),
    ] {
        let program = [hip(name, "gfx1030", &["-g", MARK_WAVE_BARRIERS])];
        let outcome = Outcome::with(&[&format!("--check=default,{kind}")], &program);
        outcome.assert_finds_the_marks(&[name], true);
        Outcome::of(&program).assert_is_clean();
    }
}

#[test]
fn correct_code_that_looks_like_a_bug_fails_no_run() {
    for level in ["-O0", "-O3"] {
        let outcome = Outcome::of(&[hip("doubtful.hip", "gfx1030", &["-g", level])]);
        assert_eq!(outcome.status, Some(0));
        assert!(outcome.text.contains("warning: possible"));
        assert!((outcome.findings().iter()).all(|it| it["severity"] == "warning"));
    }
}

#[test]
#[ignore = "long: it builds and checks each program twice more, once unoptimised"]
fn other_builds_give_the_same_reports() {
    for (isa, level) in [("gfx1030", "-O0"), ("gfx1100", "-O3")] {
        let outcome = |name| Outcome::of(&[&hip(name, isa, &["-g", level])]);
        outcome("planted.hip").assert_finds_the_marks(&["planted.hip"], level != "-O0");
        outcome("sound.hip").assert_is_clean();
    }
}

#[test]
#[ignore = "debian: needs g++ and the ICD loader"]
fn debian_planted_opencl_bugs_are_found_at_their_lines() {
    let host = "planted_opencl.cpp";
    let program = program::opencl("c++", &format!("check/{host}"));
    let outcome = Outcome::of(&[&program, &source("planted.cl")]);
    outcome.assert_finds_the_marks(&["planted.cl", host], true);
}

#[test]
fn the_programs_own_failure_and_output_are_kept() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("é report.json");
    let mut command = checker();
    command.arg(format!("--json={}", file.display()));
    let output = command
        .args(["sh", "-c", "echo said; exit 7"])
        .output()
        .unwrap();
    assert_eq!(
        (output.status.code(), &output.stdout[..]),
        (Some(7), &b"said\n"[..])
    );
    let summary: Value = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
    assert_eq!(summary["kernels_checked"], 0);

    let killed = checker().args(["sh", "-c", "kill -9 $$"]).output().unwrap();
    assert_eq!(killed.status.code(), Some(128 + 9));
    let script = "sleep 1; kill $PPID; exec sleep 60";
    let ended = checker()
        .args(["--json", "sh", "-c", script])
        .output()
        .unwrap();
    assert_eq!(ended.status.code(), Some(128 + 15));
    assert!(serde_json::from_slice::<Value>(&ended.stdout).is_ok());
    let missing = checker()
        .arg(folder.path().join("missing"))
        .output()
        .unwrap();
    assert_eq!(missing.status.code(), Some(127));
}

#[test]
fn only_the_cpu_can_be_checked() {
    let output = checker()
        .args(["--device", "vulkan", "true"])
        .output()
        .unwrap();
    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("--check runs kernels on the CPU"));
}
