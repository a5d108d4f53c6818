//! Device code for tests, built by the toolchain's clang with no runtime involved.

use std::path::Path;

use anyhow::Result;
use ironstone_compiler::repairing_clang;
use ironstone_setup::environment::device_libraries_flag;

use crate::process;
use crate::toolchain::Toolchain;

/// The code object of `source`, which is compiled or assembled as its extension says.
///
/// AMD's device libraries are linked unless `flags` has `-nogpulib`.
pub fn code_object(source: &Path, isa: &str, wave_size: u32, flags: &[&str]) -> Result<Vec<u8>> {
    let toolchain = Toolchain::locate()?;
    let output = tempfile::NamedTempFile::new()?;
    let mut clang = repairing_clang(&toolchain.prefix().join("bin/clang"))?;
    clang
        .args(["--no-default-config", "--target=amdgcn-amd-amdhsa"])
        .arg(format!("-mcpu={isa}"))
        .args((wave_size == 64).then_some("-mwavefrontsize64"))
        .arg(device_libraries_flag(toolchain.prefix()))
        .args(flags)
        .arg(source)
        .arg("-o")
        .arg(output.path());
    process::output(&mut clang)?;
    Ok(std::fs::read(output.path())?)
}
