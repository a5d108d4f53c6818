//! Code objects as assembly libraries have them: linked from many objects, with labels and long jumps.

use std::fs;
use std::path::Path;

use ironstone_xtask::dist::Dist;
use ironstone_xtask::process;
use serde_json::Value;

fn ironstone(folder: &Path, arguments: &str) -> String {
    let mut command = Dist::for_tests().unwrap().ironstone();
    process::output(command.current_dir(folder).args(arguments.split(' '))).unwrap()
}

/// Writes `NAME.s`, which holds one kernel of no stated size, and its metadata note.
fn write_kernel(folder: &Path, name: &str, body: &str) {
    let source = format!(
        ".text\n.globl {name}\n.p2align 8\n.type {name},@function\n{name}:\n{body}\ns_endpgm
         .rodata\n.p2align 6\n.amdhsa_kernel {name}\n.amdhsa_user_sgpr_kernarg_segment_ptr 1
         .amdhsa_wavefront_size32 1\n.amdhsa_next_free_vgpr 8\n.amdhsa_next_free_sgpr 16\n.end_amdhsa_kernel
         .amdgpu_metadata\n---\namdhsa.version: [1, 2]\namdhsa.printf: ['1:0:{name}']\namdhsa.kernels:
- {{.name: {name}, .symbol: {name}.kd, .kernarg_segment_size: 8, .kernarg_segment_align: 8, \
         .group_segment_fixed_size: 0, .private_segment_fixed_size: 0, .wavefront_size: 32, \
         .sgpr_count: 16, .vgpr_count: 8, .max_flat_workgroup_size: 64}}\n...\n.end_amdgpu_metadata\n"
    );
    fs::write(folder.join(format!("{name}.s")), source).unwrap();
}

/// A folder in which `library.co` is linked from three kernels.
fn library() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, body) in [
        (
            "first",
            "s_movk_i32 s4, 0x111\nlabel:\ns_movk_i32 s4, 0x222",
        ),
        ("second", "label:\ns_movk_i32 s4, 0x333"),
        (
            "wild",
            "s_load_dwordx2 s[4:5], s[0:1], 0\ns_setpc_b64 s[4:5]",
        ),
    ] {
        write_kernel(folder.path(), name, body);
    }
    let link = "compile first.s second.s wild.s -t gfx1030 -o library.co";
    ironstone(folder.path(), link);
    folder
}

#[test]
fn each_linked_object_keeps_its_kernels() {
    let report = ironstone(library().path(), "inspect library.co --json");
    let report: Value = serde_json::from_str(&report).unwrap();
    let kernels = report["code_objects"][0]["kernels"].as_array().unwrap();
    let names = Vec::from_iter(kernels.iter().map(|kernel| &kernel["name"]));
    assert_eq!(names, ["first", "second", "wild"]);
}

#[test]
fn a_kernel_is_disassembled_past_its_labels_and_no_further() {
    let listing = ironstone(
        library().path(),
        "inspect library.co -k first --disassemble",
    );
    let found = ["0x111", "0x222", "0x333"].map(|operand| listing.contains(operand));
    assert_eq!(found, [true, true, false], "{listing}");
}

#[test]
fn the_high_half_of_a_register_is_disassembled() {
    let folder = tempfile::tempdir().unwrap();
    write_kernel(folder.path(), "halves", ".long 0x65030181");
    ironstone(folder.path(), "compile halves.s -t gfx1100 -o halves.co");
    let listing = ironstone(folder.path(), "inspect halves.co --disassemble");
    assert!(
        listing.contains("v_add_f16_e32 v1.h, v1.h, v0.h"),
        "{listing}"
    );
}

#[test]
fn an_unresolved_jump_is_reported_with_its_offset() {
    let folder = library();
    let listing = ironstone(folder.path(), "inspect library.co -k wild --disassemble");
    let jump = listing.lines().find(|line| line.contains("s_setpc_b64"));
    let (_, address) = jump.unwrap().split_once("// ").unwrap();
    let offset = u64::from_str_radix(address.split(':').next().unwrap(), 16).unwrap();
    let report = ironstone(folder.path(), "inspect library.co --translate");
    assert_eq!(report.matches("unresolved jump").count(), 1, "{report}");
    assert!(
        report.contains(&format!("at offset {offset:#x}")),
        "{report}"
    );
}

#[test]
fn a_kernel_prints_with_its_own_objects_formats() {
    let file = fs::read(library().path().join("library.co")).unwrap();
    let object = ironstone_code_object::CodeObject::parse(file).unwrap();
    for name in ["first", "second", "wild"] {
        let kernel = object.kernel(name).unwrap();
        let formats = Vec::from_iter(object.printf_formats_for(&kernel));
        assert_eq!((formats[0], formats.len()), (&format!("1:0:{name}"), 3));
    }
}
