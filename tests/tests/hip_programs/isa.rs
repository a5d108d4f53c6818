//! The ISA that a program is shown when `--isa` names none.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use ironstone_xtask::dist::Dist;
use ironstone_xtask::process;
use ironstone_xtask::toolchain::Toolchain;

use crate::programs::{Run, sources};

static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("hip-isa");
    fs::create_dir_all(&folder).unwrap();
    let toolchain = Toolchain::locate().unwrap();
    let library = sources().join("isa_library.hip");
    for (name, isa, flags) in [
        ("rdna2", "gfx1030", &[][..]),
        (
            "rdna3",
            "gfx1101",
            &["--offload-arch=gfx803", "--offload-compress"],
        ),
        ("both", "gfx1030", &["--offload-arch=gfx1100"]),
    ] {
        let mut clang = toolchain.hip_compiler(&library, isa, &folder.join(name));
        process::run(clang.args(["-shared", "-fPIC"]).args(flags)).unwrap();
    }
    for (name, flags) in [("native", &[][..]), ("python", &["-DPYTHON", "-rdynamic"])] {
        let source = sources().join("isa_host.hip");
        let mut clang = toolchain.hip_compiler(&source, "gfx1030", &folder.join(name));
        process::run(clang.arg("-ldl").args(flags)).unwrap();
    }
    folder
});

/// What each of the steps prints: see `isa_host.hip`.
fn answers(mut command: Command, steps: &str) -> String {
    let run = Run::of(command.current_dir(&*FOLDER).args(steps.split(' ')));
    assert!(run.succeeded);
    run.stdout.trim().replace('\n', " ")
}

fn host(device: &str, name: &str) -> Command {
    Dist::for_tests().unwrap().run(device, FOLDER.join(name))
}

#[test]
fn a_program_with_no_code_gets_the_default() {
    for device in ["cpu", "vulkan"] {
        assert_eq!(answers(host(device, "native"), "ask"), "gfx1100");
    }
}

#[test]
fn a_program_gets_an_isa_that_its_libraries_hold() {
    for (name, steps, expected) in [
        (
            "native",
            "init open=both ask call=both",
            "gfx1030 gfx1030/gfx1030",
        ),
        (
            "python",
            "open=both ask call=both",
            "gfx1100 gfx1100/gfx1100",
        ),
        (
            "python",
            "open=both open=rdna2 ask call=both",
            "gfx1030 gfx1030/gfx1030",
        ),
        (
            "native",
            "open=rdna3 ask call=rdna3",
            "gfx1101 gfx1101/gfx1101",
        ),
    ] {
        assert_eq!(
            answers(host("cpu", name), steps),
            expected,
            "{name} {steps}"
        );
    }
}

#[test]
fn a_later_library_is_told_of_the_isa_that_it_runs_as() {
    assert_eq!(
        answers(
            host("cpu", "native"),
            "ask call=rdna2 call=both call=rdna3 ask"
        ),
        "gfx1100 gfx1030/gfx1030 gfx1100/gfx1100 gfx1101/gfx1101 gfx1100"
    );
}

#[test]
fn a_named_isa_wins() {
    let mut command = host("cpu", "python");
    command.env("IRONSTONE_ISA", "gfx1030");
    assert_eq!(answers(command, "ask call=both"), "gfx1030 gfx1030/gfx1030");
}
