//! LLVM IR to a shared object for this machine.

use std::fs;

use crate::error::{Result, failed_to};
use crate::toolchain::{self, build_folder, llvm_tool, run_tool};

/// Compiles LLVM IR text to a shared object that needs no C library or start files.
///
/// `flags` follow `-O2 -fPIC` on clang's command line, and so override them. Nothing is cached
/// here, since the caller can name the result before it has the IR: call this from
/// [`Cache::file_or_insert_with`](crate::Cache::file_or_insert_with).
pub fn compile_host_library(llvm_ir: &str, flags: &[&str]) -> Result<Vec<u8>> {
    let (clang, lld) = (llvm_tool("clang")?, llvm_tool("ld.lld")?);
    let folder = build_folder()?;
    let [input, object, output] =
        ["ll", "o", "so"].map(|kind| folder.path().join("kernel").with_extension(kind));
    fs::write(&input, llvm_ir).map_err(failed_to("write LLVM IR to a temporary file"))?;
    // Clang could run the linker, but not for an application that ignores `SIGCHLD`.
    let mut compile = toolchain::command(clang);
    compile
        .args([
            "-O2",
            "-fPIC",
            "-c",
            "-fintegrated-cc1",
            "--no-default-config",
        ])
        .args(["-Wno-override-module", "-fno-crash-diagnostics"])
        .args(flags);
    run_tool(compile.arg(input).arg("-o").arg(&object), &object)?;
    let mut link = toolchain::command(lld);
    link.args(["-shared", "--eh-frame-hdr", "--threads=1"]);
    run_tool(link.arg(object).arg("-o").arg(&output), &output)
}
