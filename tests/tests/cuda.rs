//! Shuffles, votes and atomics give what the same source gives under CUDA.

use std::path::{Path, PathBuf};
use std::process::Command;

use ironstone_xtask::dist::Dist;
use ironstone_xtask::toolchain::Toolchain;

/// What `nvcc`'s build printed on an NVIDIA GPU.
const UNDER_CUDA: &str = include_str!("../programs/cuda/lanes.out");

fn source() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("programs/cuda/lanes.cu")
}

fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}: {errors}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn each_device_gives_cudas_results() {
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("lanes-hip");
    let mut compiler = Toolchain::locate()
        .unwrap()
        .hip_compiler(&source(), "gfx1030", &program);
    output_of(compiler.arg("--offload-arch=gfx1100"));
    for (device, isa) in [
        ("cpu", "gfx1030"),
        ("cpu", "gfx1100"),
        ("vulkan", "gfx1100"),
    ] {
        let mut run = Dist::for_tests().unwrap().run(device, &program);
        assert_eq!(
            output_of(run.env("IRONSTONE_ISA", isa)),
            UNDER_CUDA,
            "on {device} as {isa}"
        );
    }
}

#[test]
#[ignore = "nvidia: needs nvcc and an NVIDIA GPU"]
fn nvidia_gives_the_recorded_results() {
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("lanes-cuda");
    output_of(
        Command::new("nvcc")
            .args(["-O2", "-arch=native", "-o"])
            .arg(&program)
            .arg(source()),
    );
    assert_eq!(output_of(&mut Command::new(program)), UNDER_CUDA);
}
