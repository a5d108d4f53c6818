//! Programs that call HSA themselves.

use ironstone_hsa_sys::UNREPLACED_SUFFIX;

use crate::{Folder, require_no_driver};

/// Links AMD's own ROCr, and has it found before `LD_LIBRARY_PATH`.
const ROCR: &str = r#"-I"$TOOLCHAIN/include/hsa" "$TOOLCHAIN/lib/libhsa-runtime64.so" \
    -Wl,--allow-shlib-undefined,--disable-new-dtags,-rpath,"$PWD""#;

fn folder(build: &str) -> Folder {
    require_no_driver();
    let folder = Folder::with("hsa");
    folder.output(&format!(
        r#"ln -s "$TOOLCHAIN/lib/libhsa-runtime64.so.1" .; {build} {ROCR}"#
    ));
    folder
}

fn compile_kernel(isa: &str) -> String {
    format!("ironstone compile store.cl --target {isa} -o {isa}.hsaco")
}

#[test]
fn a_program_gets_the_selected_cpu_devices() {
    let folder = folder("cc list.c -o list");
    for (script, names) in [
        ("ironstone run ./list", "gfx1100 "),
        ("IRONSTONE_DEVICE= ironstone run ./list", "gfx1100 "),
        (
            r#"eval "$(ironstone env --isa gfx1031)"; ./list"#,
            "gfx1031 ",
        ),
        (
            "IRONSTONE_CPU_DEVICES=2 ironstone run ./list",
            "gfx1100 gfx1100 ",
        ),
        (
            "IRONSTONE_CPU_DEVICES=2 ironstone run --device cpu:1 ./list",
            "gfx1100 ",
        ),
    ] {
        assert_eq!(folder.output(&format!("{script} 2>&1")), names, "{script}");
    }
}

#[test]
fn it_is_told_once_if_another_device_was_selected_unless_it_only_probes() {
    let folder = folder("cc list.c -o list");
    let run = "IRONSTONE_CPU_DEVICES=2 ironstone run --device vulkan ./list";
    assert_eq!(
        folder.output(&format!("{run} 2>&1")),
        "ironstone: this program calls HSA itself, so it gets the `cpu` device and not `vulkan`\n\
         gfx1100 gfx1100 "
    );
    assert_eq!(folder.output(&format!("{run} count 2>&1")), "2");
}

#[test]
fn it_keeps_amds_runtime_when_amd_is_selected() {
    let folder = folder("cc list.c -o list");
    let loaded = |device| folder.output(&format!("ironstone run --device {device} ldd ./list"));
    assert!(loaded("cpu").contains("hsa-cpu/libhsa-runtime64.so.1"));
    assert!(!loaded("amd").contains("hsa-cpu"));
    // Ironstone's `amd` backend asks for it so, whatever is selected.
    let mapped = folder.output(&format!(
        "mkdir own; cc -xc /dev/null -shared -o own/libhsa-runtime64.so.1
         ironstone run env LD_PRELOAD=own/libhsa-runtime64.so.1{UNREPLACED_SUFFIX} cat /proc/self/maps"
    ));
    assert!(mapped.contains("own/libhsa-runtime64.so.1"), "{mapped}");
}

#[test]
fn the_agent_presents_the_isa_of_a_programs_openmp_code() {
    let folder = folder(
        "echo 'void __tgt_register_lib(void) {}' | cc -xc - -shared -o libomptarget.so; cc list.c",
    );
    let presented = |isa: &str, options: &str| {
        folder.output(&format!(
            r#"{}; cc list.c -DCODE_OBJECT='"{isa}.hsaco"' -L. -lomptarget {ROCR}
               ironstone run {options} ./a.out 2>&1"#,
            compile_kernel(isa)
        ))
    };
    assert_eq!(presented("gfx1030", ""), "gfx1030 ");
    assert_eq!(presented("gfx1102", ""), "gfx1102 ");
    assert_eq!(presented("gfx90a", ""), "gfx90a ");
    assert_eq!(presented("gfx10-3-generic", ""), "gfx1030 gfx10-3-generic ");
    // Code that stays on the host does not do so in silence.
    for (isa, options, device) in [
        ("gfx803", "", "gfx1100"),
        ("gfx1030", "--isa gfx1031", "gfx1031"),
    ] {
        let output = presented(isa, options);
        let reason = format!("code is for {isa} and the device is {device}");
        assert!(output.contains(&reason), "{output}");
    }
}

#[test]
fn a_kernel_runs_and_its_fault_is_heard_or_ends_the_program() {
    let build = format!("{}; cc launch.c -o launch", compile_kernel("gfx1100"));
    let folder = folder(&build);
    let run = |arguments: &str| {
        folder.output(&format!(
            "ironstone run {arguments} < gfx1100.hsaco 2>&1 || echo $?"
        ))
    };
    assert_eq!(run("./launch"), "value 42");
    let reason = "kernel store made an invalid memory access at address 0x40";
    let handled = run("./launch handled");
    let thread = "in store, block (0, 0, 0), thread (0, 0, 0) (build with -g for the line)";
    assert!(
        handled.contains(reason) && handled.ends_with(&format!("{thread}\nfault at 0x40, value 0")),
        "{handled}"
    );
    let unhandled = run("./launch unhandled");
    assert!(
        unhandled.contains(reason) && unhandled.ends_with("134\n"),
        "{unhandled}"
    );
    let checked = run("--check ./launch");
    assert!(
        checked.contains("checked 1 kernel, found 0 errors"),
        "{checked}"
    );
}

#[test]
fn hsa_knows_hips_memory_on_the_cpu_and_disowns_another_devices() {
    let folder = folder("ironstone cc -std=c++17 sharing.hip -o sharing");
    for (device, expected) in [
        ("cpu", "shared 42"),
        ("cpu:1", "shared 42"),
        ("vulkan", "unknown"),
    ] {
        let script = format!("IRONSTONE_CPU_DEVICES=3 ironstone run --device {device} ./sharing");
        assert_eq!(
            folder.output(&format!("{script} 2>&1")),
            expected,
            "{device}"
        );
    }
}

#[test]
fn ucx_is_told_to_ask_about_each_buffer_unless_the_user_has_chosen() {
    let script = "unset UCX_MEMTYPE_CACHE; ironstone run printenv UCX_MEMTYPE_CACHE
        UCX_MEMTYPE_CACHE=y ironstone run printenv UCX_MEMTYPE_CACHE";
    assert_eq!(Folder::with("hsa").output(script), "n\ny\n");
}
