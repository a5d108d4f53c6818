//! A program whose device code has been moved into kpack archives, as ROCm's packaging does it.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use ironstone_code_object::{FatBinary, write_bundle};
use ironstone_xtask::dist::Dist;
use memchr::memmem;
use serde_json::json;
use tempfile::TempDir;

use crate::programs::{Compiler, Run};

const NAME: &str = "bin/kernels";
const RAW_BLOCK_SIZE: usize = 1 << 16;

/// `bin/kernels`, which looks for its code in `.kpack/kernels_ISA.kpack`.
struct Package {
    folder: TempDir,
    code: Vec<u8>,
}

impl Package {
    fn new() -> Self {
        let original = Compiler::Clang.build("kernels");
        let mut program = fs::read(original).unwrap();
        let bundle = memmem::find(&program, b"__CLANG_OFFLOAD_BUNDLE__").unwrap();
        let binary = FatBinary::parse(program[bundle..].to_vec()).unwrap();
        let code = binary.entries()[0].bytes().to_vec();

        let paths = ["../absent.kpack", "../.kpack/kernels_@GFXARCH@.kpack"];
        let reference = json!({"kernel_name": NAME, "kpack_search_paths": paths});
        let reference = rmp_serde::to_vec(&reference).unwrap();
        program[bundle..][..reference.len()].copy_from_slice(&reference);
        let wrapper = memmem::find(&program, b"FPIH\x01\0\0\0").unwrap();
        program[wrapper..][..4].copy_from_slice(b"HIPK");

        let folder = tempfile::Builder::new().prefix("Zoë's ").tempdir().unwrap();
        for name in ["bin", ".kpack"] {
            fs::create_dir(folder.path().join(name)).unwrap();
        }
        fs::write(folder.path().join("bytes"), program).unwrap();
        // Were it written here, another test's child could hold it open, and it would not start.
        let mut install = Command::new("install");
        let status = install.args(["bytes", NAME]).current_dir(&folder).status();
        assert!(status.unwrap().success());
        Self { folder, code }
    }

    fn install(&self, isa: &str, archive: &[u8]) -> PathBuf {
        let path = format!(".kpack/kernels_{isa}.kpack");
        let path = self.folder.path().join(path);
        fs::write(&path, archive).unwrap();
        path
    }

    fn command(&self) -> Command {
        let mut command = (Dist::for_tests().unwrap()).run("cpu", self.folder.path().join(NAME));
        command.args(["saxpy", "device_variables"]);
        command
    }

    #[track_caller]
    fn fails_with(&self, message: &str) {
        let run = Run::of(&self.command());
        assert!(run.stdout.contains("FAILED saxpy") && run.stderr.contains(message));
    }
}

fn archive(isa: &str, code: &[u8], is_compressed: bool) -> Vec<u8> {
    let item = json!({"type": "hsaco", "ordinal": 1, "original_size": code.len()});
    let mut contents = json!({"format_version": 1, "toc": {
        format!("{NAME}#0"): {isa: item},
        format!("{NAME}#1"): {isa: {"ordinal": 0}},
    }});
    let body = if is_compressed {
        contents["compression_scheme"] = "zstd-per-kernel".into();
        contents["zstd_offset"] = 64.into();
        let sized = |frame: Vec<u8>| [(frame.len() as u32).to_le_bytes().into(), frame].concat();
        let frames = [&b"other"[..], code].map(zstd_frame).map(sized);
        [2u32.to_le_bytes().into(), frames.concat()].concat()
    } else {
        contents["blobs"] = json!([{"offset": 64, "size": 5}, {"offset": 69, "size": code.len()}]);
        [b"other", code].concat()
    };
    let mut header = [&b"KPAK\x01\0\0\0"[..], &(64 + body.len()).to_le_bytes()].concat();
    header.resize(64, 0);
    [header, body, rmp_serde::to_vec(&contents).unwrap()].concat()
}

/// A frame of raw blocks (RFC 8878, 3.1.1).
fn zstd_frame(bytes: &[u8]) -> Vec<u8> {
    let mut frame = b"\x28\xb5\x2f\xfd\x00\x38".to_vec();
    let mut blocks = bytes.chunks(RAW_BLOCK_SIZE).peekable();
    while let Some(block) = blocks.next() {
        let header = block.len() << 3 | usize::from(blocks.peek().is_none());
        frame.extend(header.to_le_bytes()[..3].iter().chain(block));
    }
    frame
}

#[test]
fn code_is_found_in_the_archive_for_the_device() {
    let package = Package::new();
    package.install("gfx803", &archive("gfx803", b"not for this device", true));
    package.install("gfx1010", b"damaged, and not for this device");
    let bundle = write_bundle(&[("gfx1030".parse().unwrap(), &package.code)]);
    for (code, is_compressed) in [
        (&package.code, false),
        (&package.code, true),
        (&bundle, true),
    ] {
        package.install("gfx1030", &archive("gfx1030", code, is_compressed));
        assert_eq!(Run::passing(&package.command()).stderr, "");
    }
}

#[test]
fn a_variable_can_name_the_archive() {
    let package = Package::new();
    let installed = package.install("gfx1030", &archive("gfx1030", &package.code, true));
    let moved = package.folder.path().join("moved");
    fs::rename(installed, &moved).unwrap();
    for variable in ["ROCM_KPACK_PATH", "ROCM_KPACK_PATH_PREFIX"] {
        Run::passing(package.command().env(variable, &moved));
    }
}

#[test]
fn an_absent_foreign_or_damaged_archive_is_explained() {
    let package = Package::new();
    package.fails_with("the device code of `bin/kernels#0` is in a kpack archive");
    let foreign = package.install("gfx803", &archive("gfx803", b"code", false));
    package.fails_with("it holds gfx803");
    fs::remove_file(foreign).unwrap();

    let whole = archive("gfx1030", &package.code, true);
    let changed = |at: usize, byte| [&whole[..at], &[byte], &whole[at + 1..]].concat();
    package.install("gfx1030", &changed(4, 2));
    package.fails_with("it has version 2, not 1");
    let (far_table, many_frames) = (changed(15, 0xff), changed(67, 0xff));
    for damaged in [
        &whole[..whole.len() - 1],
        &whole[..9],
        &far_table,
        &many_frames,
    ] {
        package.install("gfx1030", damaged);
        package.fails_with("kernels_gfx1030.kpack cannot be read");
    }
}
