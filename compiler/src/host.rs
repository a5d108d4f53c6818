//! LLVM IR to a shared object for this machine.

use std::fs;

use crate::error::{Result, failed_to};
use crate::toolchain::{self, build_folder, joined, llvm_tool, run_tool};

/// Compiles LLVM IR text to a shared object that needs no C library or start files.
///
/// `flags` follow `-O2 -fPIC` on clang's command line, and so override them. Nothing is cached
/// here, since the caller can name the result before it has the IR: call this from
/// [`Cache::file_or_insert_with`](crate::Cache::file_or_insert_with).
pub fn compile_host_library(llvm_ir: &str, flags: &[&str]) -> Result<Vec<u8>> {
    let (clang, lld) = (llvm_tool("clang")?, llvm_tool("ld.lld")?);
    let folder = build_folder()?;
    let (input, output) = (
        folder.path().join("kernel.ll"),
        folder.path().join("kernel.so"),
    );
    fs::write(&input, llvm_ir).map_err(failed_to("write LLVM IR to a temporary file"))?;
    let mut command = toolchain::command(clang);
    command
        .env("TMPDIR", folder.path())
        .args(["-O2", "-fPIC", "-shared", "-nostdlib", "-fuse-ld=lld"])
        .args([
            "-Wno-override-module",
            "-fno-crash-diagnostics",
            "-Wl,--threads=1",
        ])
        .arg(joined("--ld-path=", &lld))
        .args(flags)
        .arg(input)
        .arg("-o")
        .arg(&output);
    run_tool(&mut command, &output)
}
