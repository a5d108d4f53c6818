//! `ironstone conform`, and `ironstone inspect --emit`.

use std::path::Path;
use std::process::Command;

use ironstone_translate::ir::{Function, verify};
use ironstone_xtask::dist::Dist;
use serde_json::Value;

fn ironstone(arguments: &str) -> Command {
    let mut command = Dist::for_tests().unwrap().ironstone();
    command.args(arguments.split(' '));
    command
}

/// The exit status, and all that was printed.
fn run(command: &mut Command) -> (Option<i32>, String) {
    let output = command.output().unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat());
    (output.status.code(), printed.unwrap())
}

fn report(command: &mut Command) -> (Option<i32>, Value) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let (status, printed) = run(command.arg("--report").arg(file.path()));
    (status, serde_json::from_reader(file).expect(&printed))
}

#[test]
fn a_report_names_the_device_and_each_outcome() {
    let (status, report) = report(&mut ironstone(
        "conform --device cpu --isa gfx1100 division32 nothing_runs",
    ));
    assert_eq!(
        (status, &report["isa"]),
        (Some(0), &"gfx1100".into()),
        "{report}"
    );
    assert_eq!(report["cases"][0]["outcome"], "not_applicable");
    assert_eq!(report["cases"][1]["name"], "integers::division32");
    assert_eq!(report["cases"][1]["outcome"], "passed");
}

/// A stray store is for the CPU alone, since a GPU's could harm other programs.
#[test]
fn a_case_that_does_not_apply_is_never_run() {
    let mut command = ironstone("conform --device vulkan --case calls::wild_pointer");
    let (status, message) = run(&mut command);
    assert_eq!(status, Some(1), "{message}");
    assert!(message.contains("does not apply"), "{message}");
}

#[test]
fn a_failed_case_fails_the_run_and_says_why() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = ironstone("conform --device cpu division32 --programs");
    assert_eq!(run(command.arg(folder.path())).0, Some(0));
    for entry in folder.path().read_dir().unwrap() {
        std::fs::write(entry.unwrap().path(), "damaged").unwrap();
    }
    let (status, report) = report(&mut command);
    assert_eq!(
        (status, &report["cases"][0]["outcome"]),
        (Some(1), &"failed".into())
    );
    assert!(report["cases"][0]["reason"].is_string());

    let (status, message) = run(&mut ironstone("conform --device cpu nonsense"));
    assert!(
        status == Some(1) && message.contains("no case's name contains nonsense"),
        "{message}"
    );
}

#[test]
fn the_exact_mode_keeps_and_flushes_denormals_on_vulkan() {
    let mut command = ironstone(
        "conform --device vulkan denormals::operations denormals::atomics32 denormals::flushing",
    );
    let (status, report) = report(command.env(ironstone_translate::EXACT_VARIABLE, "1"));
    assert_eq!(status, Some(0), "{report}");
}

#[test]
fn the_exact_mode_gives_the_bits_that_were_captured_on_hardware() {
    for device in ["cpu", "vulkan"] {
        let mut command = ironstone(&format!("conform --device {device} captured_bits"));
        let (status, printed) = run(command.env(ironstone_translate::EXACT_VARIABLE, "1"));
        assert!(
            status == Some(0) && printed.contains("4 passed"),
            "{printed}"
        );
    }
}

#[test]
fn the_exact_mode_runs_whole_waves_on_each_device() {
    let folder = tempfile::tempdir().unwrap();
    let (source, program) = (
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/saxpy.hip"),
        folder.path().join("saxpy"),
    );
    let (status, printed) = run(ironstone("cc -o").arg(&program).arg(source));
    assert_eq!(status, Some(0), "{printed}");
    for device in ["cpu", "vulkan"] {
        for (flag, remark) in [(" --exact", "as its mode asks"), ("", "at any width")] {
            let mut command = ironstone(&format!("run{flag} --device {device} --"));
            let (status, printed) = run(command.arg(&program).env("IRONSTONE_LOG", "info"));
            assert_eq!(status, Some(0), "{printed}");
            assert!(printed.contains(remark), "{printed}");
        }
        let cases = "lockstep:: workgroups::reduction control::";
        let mut command = ironstone(&format!("conform --device {device} {cases}"));
        let (status, printed) = run(command.env(ironstone_translate::EXACT_VARIABLE, "1"));
        assert_eq!(status, Some(0), "{printed}");
    }
}

#[test]
fn each_stage_of_a_translation_is_printed() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("../translate/tests/spirv/kernels.cl");
    let file = tempfile::NamedTempFile::new().unwrap();
    let object = ironstone_xtask::kernels::code_object(&source, "gfx1030", 32, &["-O2"]);
    std::fs::write(&file, object.unwrap()).unwrap();
    let emit = |options: &str| {
        run(ironstone(&format!("inspect --kernel streams --emit {options}")).arg(file.path()))
    };
    for stage in ["lifted", "ir"] {
        verify(&emit(stage).1.parse::<Function>().unwrap()).unwrap();
    }
    assert!(emit("llvm").1.contains("\ndefine "));
    assert!(
        emit("spirv --workgroup-size 8,4")
            .1
            .contains("LocalSize 32 1 1")
    );
    assert_eq!(emit("spirv --workgroup-size 0").0, Some(1));
}
