//! Shuffles, votes and atomics give what the same source gives under CUDA.

use std::path::{Path, PathBuf};
use std::process::Command;

use ironstone_xtask::dist::Dist;
use ironstone_xtask::process::output;
use ironstone_xtask::toolchain::Toolchain;

/// What `nvcc`'s build printed on an NVIDIA GPU.
const UNDER_CUDA: &str = include_str!("../programs/cuda/lanes.out");

fn source() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("programs/cuda/lanes.cu")
}

#[test]
fn each_device_gives_cudas_results() {
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("lanes-hip");
    let mut compiler = Toolchain::locate()
        .unwrap()
        .hip_compiler(&source(), "gfx1030", &program);
    output(compiler.arg("--offload-arch=gfx1100")).unwrap();
    for (device, isa) in [
        ("cpu", "gfx1030"),
        ("cpu", "gfx1100"),
        ("vulkan", "gfx1100"),
    ] {
        let mut run = Dist::for_tests().unwrap().run(device, &program);
        assert_eq!(
            output(run.env("IRONSTONE_ISA", isa)).unwrap(),
            UNDER_CUDA,
            "on {device} as {isa}"
        );
    }
}

#[test]
#[ignore = "nvidia: needs nvcc and an NVIDIA GPU"]
fn nvidia_gives_the_recorded_results() {
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("lanes-cuda");
    let mut nvcc = Command::new("nvcc");
    nvcc.args(["-O2", "-arch=native", "-o"]);
    output(nvcc.arg(&program).arg(source())).unwrap();
    assert_eq!(output(&mut Command::new(program)).unwrap(), UNDER_CUDA);
}
