//! KFD's topology, and ROCm SMI.

use crate::{Folder, require_no_driver};

fn folder() -> Folder {
    require_no_driver();
    Folder::with("discovery")
}

#[test]
fn each_way_of_building_a_c_program_finds_the_topology() {
    let folder = folder();
    for flags in [
        "-O0",
        "-O2 -D_FORTIFY_SOURCE=2",
        "-O2 -D_FORTIFY_SOURCE=2 -D_FILE_OFFSET_BITS=64 -fno-plt -Wl,-z,now",
        "-no-pie -fno-pic",
        "-fsanitize=address,undefined",
    ] {
        let script = format!("cc {flags} files.c -pthread -ldl -o files; ironstone run ./files");
        assert_eq!(folder.output(&script), "0 110000 ", "{flags}");
    }
}

#[test]
fn the_topology_holds_the_selected_devices() {
    let folder = folder();
    folder.output("cc files.c -pthread -ldl -o files");
    for (command, isas) in [
        ("--isa gfx1031 ./files", "0 100301 "),
        ("./files IRONSTONE_CPU_DEVICES=2", "0 110000 110000 "),
        (
            "--device cpu:1 ./files IRONSTONE_CPU_DEVICES=3",
            "0 110000 ",
        ),
        ("--device vulkan ./files", "0 110000 "),
        (
            "./files IRONSTONE_CACHE_DIR=/dev/null TMPDIR=.",
            "0 110000 ",
        ),
    ] {
        let found = folder.output(&format!("ironstone run {command}"));
        assert_eq!(found, isas, "{command}");
    }
    let script = "ironstone run --device cpu:7 test ! -e /sys/class/kfd 2>&1";
    assert!(folder.output(script).contains("there is no device cpu:7"));
}

#[test]
fn cpp_and_shell_tools_find_it_under_env() {
    let script = r#"eval "$(ironstone env)"; export IRONSTONE_CPU_DEVICES=2
        hipcc -x c++ -std=c++17 files.cpp -o files; ./files
        sh -c 'cd /sys/class/kfd/kfd/topology; ls nodes; cat /sys/module/amdgpu/initstate'
        find /sys/devices/virtual/kfd -name gpu_id | wc -l"#;
    assert_eq!(folder().output(script), "20\n1\n2\nlive\n3\n");
}

#[test]
fn nothing_is_written_until_a_program_asks() {
    let folder = folder();
    let run = "IRONSTONE_CACHE_DIR=cache ironstone run";
    folder.output(&format!("{run} ls /sys/class /dev"));
    assert!(!folder.join("cache").exists());
    folder.output(&format!("{run} ls /sys/class/kfd"));
    assert!(folder.join("cache").exists());
    // A cleaner of old files may take some of them.
    folder.output("find cache -name initstate -delete");
    let state = folder.output(&format!("{run} cat /sys/module/amdgpu/initstate"));
    assert_eq!(state, "live\n");
}

#[test]
fn the_amd_backend_is_not_fooled() {
    let report = folder().output("ironstone run ironstone info");
    assert!(report.contains("/dev/kfd is missing"), "{report}");
}

#[test]
fn rocm_smi_describes_the_devices_that_hip_has() {
    let folder = folder();
    // As from ROCm 6, whose library has another soname.
    folder.output(
        r#"nm -D --defined-only "$TREE/lib/ironstone/librocm_smi64.so.1" |
               sed 's/.* \(.*\)/int \1(void) { return -1; }/' |
               cc -xc - -shared -Wl,-soname,librocm_smi64.so.7 -o librocm_smi64.so
           ironstone cc -std=c++17 smi.hip -L. -lrocm_smi64 -o smi"#,
    );
    for (variables, expected) in [
        ("IRONSTONE_CPU_DEVICES=2", "0/2 gfx1100 1/2 gfx1100 "),
        (
            "IRONSTONE_CPU_DEVICES=3 HIP_VISIBLE_DEVICES=2",
            "2/3 gfx1100 ",
        ),
        (
            "IRONSTONE_DEVICE=vulkan IRONSTONE_ISA=gfx1030",
            "0/1 gfx1030 ",
        ),
    ] {
        let found = folder.output(&format!("{variables} ironstone run ./smi"));
        assert_eq!(found, expected, "{variables}");
    }
}
