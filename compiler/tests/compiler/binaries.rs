//! Program binaries.

use ironstone_compiler::{BinaryKind, Error, ProgramBinary, Stage};

use crate::{empty_build, opencl, target};

/// Written by the first release, from [`with_source`]. Every later one must read it.
const VERSION_1: &[u8] = include_bytes!("../fixtures/version1.bin");
/// From the same release: a compiled object, which holds LLVM 19's bitcode of a kernel that prints.
const VERSION_1_BITCODE: &[u8] = include_bytes!("../fixtures/version1-bitcode.bin");
const SOURCE: &str = "kernel void NAME(global int *x) { *x = 1; }";

fn with_source() -> ProgramBinary {
    built_with("-DNAME=first -fbin-source")
}

fn built_with(options: &str) -> ProgramBinary {
    let output = opencl(SOURCE, options).run(Stage::Executable).unwrap();
    let mut binary = ProgramBinary::of(BinaryKind::Executable, target("gfx1030"), &output);
    binary.options = options.into();
    binary
}

/// The kernel's name and the target that a build from `binary` gives.
fn built(binary: &ProgramBinary, isa: &str, options: &str) -> String {
    let object = binary
        .build(empty_build(isa, options))
        .unwrap()
        .code_object()
        .unwrap();
    format!(
        "{} {}",
        object.kernel_names().collect::<String>(),
        object.target()
    )
}

#[test]
fn a_binary_round_trips() {
    let binary = with_source();
    assert_eq!(
        ProgramBinary::parse(binary.to_bytes(), &binary.target).unwrap(),
        binary
    );
}

#[test]
fn earlier_stages_are_kept_on_request() {
    for (options, expected) in [
        ("", (false, false)),
        ("-fbin-source -fno-bin-amdil", (true, false)),
        ("-fbin-llvmir -fbin-source -fno-bin-source", (false, true)),
    ] {
        let binary = built_with(options);
        let kept = (binary.source.is_some(), binary.bitcode.is_some());
        assert_eq!(kept, expected, "{options}");
    }
}

#[test]
fn a_stored_binary_is_built_again_only_when_it_must_be() {
    let mut binary = ProgramBinary::parse(VERSION_1, &target("gfx1030")).unwrap();
    let reused = binary
        .build(empty_build("gfx1030", "-w -D NAME=first"))
        .unwrap()
        .bytes;
    assert_eq!(
        reused.as_ptr(),
        binary.executable.as_ref().unwrap().as_ptr()
    );
    assert_eq!(built(&binary, "gfx1030", "-DNAME=second"), "second gfx1030");
    assert_eq!(built(&binary, "gfx90a", "-DNAME=first"), "first gfx90a");

    binary.source = None;
    assert_eq!(built(&binary, "gfx1030", "-DNAME=second"), "first gfx1030");
    let message = ProgramBinary::parse(binary.to_bytes(), &target("gfx90a"))
        .unwrap_err()
        .to_string();
    assert!(message.contains("holds code for gfx1030"), "{message}");
}

#[test]
fn stored_bitcode_still_builds() {
    let binary = ProgramBinary::parse(VERSION_1_BITCODE, &target("gfx1030")).unwrap();
    assert!(binary.bitcode.is_some() && binary.executable.is_none());
    assert_eq!(built(&binary, "gfx1030", ""), "stored gfx1030");
}

#[test]
fn bare_code_is_a_binary_too() {
    for (stage, kind) in [
        (Stage::Bitcode, BinaryKind::Object),
        (Stage::Executable, BinaryKind::Executable),
    ] {
        let code = opencl(SOURCE, "").run(stage).unwrap().bytes;
        let binary = ProgramBinary::parse(code, &target("gfx1030")).unwrap();
        assert_eq!(
            (binary.kind, built(&binary, "gfx1030", "").as_str()),
            (kind, "NAME gfx1030")
        );
    }
}

#[test]
fn other_bytes_are_refused() {
    let parse = |bytes: &[u8]| ProgramBinary::parse(bytes.to_vec(), &target("gfx1030"));
    for length in (0..VERSION_1.len()).step_by(61) {
        assert!(
            matches!(parse(&VERSION_1[..length]), Err(Error::Binary(_))),
            "{length}"
        );
    }
    let mut newer = VERSION_1.to_vec();
    newer[64] = b'2';
    for (bytes, named) in [
        (&newer[..], "newer Ironstone"),
        (b"HSA BRIG....", "HSAIL"),
        (b"il_cs_2_0\n", "AMDIL"),
    ] {
        assert!(
            parse(bytes).unwrap_err().to_string().contains(named),
            "{named}"
        );
    }
}
