//! Rounding, alignment and device limits, where a translator must add what its target lacks.

use ironstone_xtask::dist::Dist;
use ironstone_xtask::toolchain::Toolchain;
use std::path::Path;

#[test]
fn each_device_behaves_like_amd_hardware() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("programs/hip/lowering.hip");
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("lowering");
    let mut compiler = Toolchain::locate()
        .unwrap()
        .hip_compiler(&source, "gfx1030", &program);
    assert!(compiler.status().unwrap().success());
    for device in ["cpu", "vulkan"] {
        let run = Dist::for_tests()
            .unwrap()
            .run(device, &program)
            .output()
            .unwrap();
        let [stdout, stderr] =
            [&run.stdout, &run.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        assert_eq!(
            stdout, "ok rounding\nok alignment\nok limits\n",
            "on {device}: {stderr}"
        );
    }
}
