//! The CPU's interpreter and compiler, and the change from one to the other.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::fd::FromRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::ptr::{null, null_mut};
use std::sync::LazyLock;
use std::time::Duration;

use ironstone_xtask::dist::Dist;
use ironstone_xtask::process;
use tempfile::TempDir;

const TIER: &str = "IRONSTONE_CPU_TIER";
const KERNELS: usize = 3;
const WORK: &str = "20";

/// `tiers.hip`, with its cache in `folder`.
fn program(folder: &TempDir, options: &[&str], steps: &str) -> Command {
    static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/tiers.hip");
        let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("tiers");
        let mut cc = Dist::for_tests().unwrap().ironstone();
        process::output(cc.args(["cc", "-O2", "-o"]).arg(&program).arg(source)).unwrap();
        program
    });
    let mut command = Dist::for_tests().unwrap().ironstone();
    command.args(["run", "--device", "cpu"]).args(options);
    command.arg("--").arg(&*BUILT).arg(steps);
    command.env("IRONSTONE_CACHE_DIR", folder.path().join("cache"));
    command.env_remove(TIER).stdin(Stdio::null());
    command
}

fn without_compiler<'a>(command: &'a mut Command, folder: &TempDir) -> &'a mut Command {
    command.env("IRONSTONE_TOOLCHAIN", folder.path().join("absent"))
}

/// Lets the program go on until each kernel's log has `message`. Returns what it printed.
fn run_until_each_logs(command: &mut Command, message: &str) -> String {
    command.env("IRONSTONE_LOG", "debug");
    let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = piped.stderr(Stdio::piped()).spawn().unwrap();
    let log = BufReader::new(child.stderr.take().unwrap()).lines();
    let mut matches = log.map(Result::unwrap).filter(|it| it.contains(message));
    assert_eq!(matches.by_ref().take(KERNELS).count(), KERNELS);
    drop(child.stdin.take());
    matches.for_each(drop);
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn compiled_code_takes_over_with_the_same_bits() {
    let folder = tempfile::tempdir().unwrap();
    let both = run_until_each_logs(&mut program(&folder, &[], WORK), "built a kernel");
    for tier in ["interpreter", "compiler"] {
        let alone = process::output(program(&folder, &[], WORK).env(TIER, tier));
        assert_eq!(alone.unwrap().trim(), both.trim(), "{tier}");
    }
}

#[test]
fn both_tiers_can_keep_to_avx2() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = program(&folder, &[], "1");
    command.env("IRONSTONE_CPU_VECTORS", "avx2");
    let interpreted = process::output(command.env(TIER, "interpreter")).unwrap();
    command.env(TIER, "compiler").env("IRONSTONE_LOG", "debug");
    let output = command.output().unwrap();
    let [text, log] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert_eq!(text.trim(), interpreted.trim());
    assert!(log.contains("generating code") && !log.contains("Avx512"));
}

#[test]
fn a_prebuilt_program_runs_and_is_checked_with_no_compiler() {
    let folder = tempfile::tempdir().unwrap();
    for options in [&[][..], &["--check"]] {
        process::output(without_compiler(
            &mut program(&folder, options, "1"),
            &folder,
        ))
        .unwrap();
    }
}

#[test]
fn a_kernel_that_was_hot_is_compiled_by_the_next_process() {
    let folder = tempfile::tempdir().unwrap();
    let mut first = program(&folder, &[], WORK);
    run_until_each_logs(without_compiler(&mut first, &folder), "is worth compiling");
    run_until_each_logs(&mut program(&folder, &[], "0"), "built a kernel");
}

/// A toolchain whose clang makes the file `started`, and then waits for the file `go`.
fn slow_toolchain(folder: &TempDir) -> PathBuf {
    let (prefix, clang) = (
        folder.path().join("slow"),
        folder.path().join("slow/bin/clang"),
    );
    let script = "#!/bin/sh\ncd \"${0%/bin/*}\"; : >started; until [ -e go ]; do sleep 0.1; done\n";
    fs::create_dir_all(prefix.join("bin")).unwrap();
    fs::write(&clang, script).unwrap();
    fs::set_permissions(&clang, fs::Permissions::from_mode(0o755)).unwrap();
    prefix
}

#[test]
fn an_exit_neither_waits_for_the_compiler_nor_leaves_its_files() {
    let (folder, temporary) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let (prefix, mut command) = (slow_toolchain(&folder), program(&folder, &[], WORK));
    command
        .env("IRONSTONE_TOOLCHAIN", &prefix)
        .env("TMPDIR", temporary.path());
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    while !prefix.join("started").exists() {
        assert_eq!(child.try_wait().unwrap(), None);
        std::thread::sleep(Duration::from_millis(10));
    }
    assert!(child.wait().unwrap().success());
    assert_eq!(temporary.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_terminal_is_told_of_a_long_wait() {
    let folder = tempfile::tempdir().unwrap();
    let prefix = slow_toolchain(&folder);
    let (mut ours, mut theirs) = (0, 0);
    // SAFETY: it writes two new descriptors, which the files then own.
    let [terminal, device] = unsafe {
        assert_eq!(
            libc::openpty(&mut ours, &mut theirs, null_mut(), null(), null()),
            0
        );
        [ours, theirs].map(|it| File::from_raw_fd(it))
    };
    let mut command = program(&folder, &[], "0");
    command
        .env(TIER, "compiler")
        .env("IRONSTONE_TOOLCHAIN", &prefix);
    let mut child = command.stderr(device).spawn().unwrap();
    drop(command);
    let first_line = BufReader::new(&terminal).lines().next();
    fs::write(prefix.join("go"), "").unwrap();
    child.wait().unwrap();
    assert_eq!(
        first_line.unwrap().unwrap(),
        "ironstone: waiting for kernel many_groups to be built for the CPU"
    );
}
