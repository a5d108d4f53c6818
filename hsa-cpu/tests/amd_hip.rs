//! AMD's own HIP runtime on `libhsa-runtime64.so.1`: the check that this runtime is true to ROCr.

use std::path::Path;
use std::process::Command;

use ironstone_xtask::dist::Dist;
use ironstone_xtask::toolchain::Toolchain;

#[test]
fn amds_hip_runtime_runs_a_program() {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("amd_hip");
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/amd_hip.hip");
    let mut clang = Toolchain::locate()
        .unwrap()
        .hip_compiler(&source, "gfx1030", &program);
    assert!(clang.status().unwrap().success());

    let library = Dist::for_tests()
        .unwrap()
        .root()
        .join("lib/hsa-cpu/libhsa-runtime64.so.1");
    // `LD_PRELOAD` cannot hold a path with a space, so the library is named from its own folder.
    let output = Command::new("timeout")
        .args([
            "300",
            "env",
            "LD_PRELOAD=./libhsa-runtime64.so.1",
            "IRONSTONE_CPU_DEVICES=2",
        ])
        .arg(program)
        .current_dir(library.parent().unwrap())
        .output()
        .unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    let sum: u64 = (0..300 * 1024).map(|index| index + 7).sum();
    let expected = format!("2 devices, gfx1030\nsum {sum}\nhostcall 42\n");
    assert_eq!(
        String::from_utf8_lossy(&output.stdout),
        expected,
        "{errors}"
    );
    assert!(output.status.success(), "{errors}");
}
