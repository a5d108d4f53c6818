//! `cargo xtask suites`: other people's prebuilt libraries, unchanged, on Ironstone's devices.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use ironstone_xtask::dist::{Dist, Profile};
use ironstone_xtask::process::{self, workspace_root};
use ironstone_xtask::toolchain::Toolchain;

#[derive(clap::Args)]
pub struct Args {
    /// A device to run on, as `ironstone run` names it; may be repeated
    #[arg(long = "device", value_name = "DEVICE", default_values = ["cpu", "vulkan"])]
    devices: Vec<String>,
}

pub fn run(args: &Args) -> Result<()> {
    Toolchain::ensure()?;
    let folder = tempfile::tempdir()?;
    let rocrand = build_rocrand_check(folder.path())?;
    let dist = Dist::build(Profile::Release)?;
    let mut failed = Vec::new();
    for device in &args.devices {
        println!("\nrocRAND on {device}");
        if !dist.run(device, &rocrand).status()?.success() {
            failed.push(device.as_str());
        }
    }
    ensure!(failed.is_empty(), "rocRAND failed on {}", failed.join(", "));
    Ok(())
}

/// The host's compiler builds it: the only device code is that of the system's library.
fn build_rocrand_check(folder: &Path) -> Result<PathBuf> {
    let program = folder.join("rocrand-check");
    let mut compiler = Command::new("c++");
    compiler
        .args(["-O1", "-std=c++17", "-D__HIP_PLATFORM_AMD__", "-o"])
        .arg(&program)
        .arg(workspace_root().join("tests/programs/rocrand/check.cpp"))
        .args(["-lrocrand", "-lamdhip64"]);
    process::run(&mut compiler)
        .context("the rocRAND check needs Debian 12's g++, librocrand-dev and libamdhip64-dev")?;
    Ok(program)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "debian: needs librocrand-dev"]
    fn debian_rocrand_gives_each_generators_integers() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let (rocrand, dist) = (build_rocrand_check(folder.path())?, Dist::for_tests()?);
        for device in ["cpu", "vulkan"] {
            let output = dist.run(device, &rocrand).arg("/uint").output()?;
            let report = String::from_utf8_lossy(&output.stdout);
            let errors = String::from_utf8_lossy(&output.stderr);
            let is_right = output.status.success() && report.ends_with("\n15 passed, 0 failed\n");
            assert!(is_right, "on {device}:\n{report}{errors}");
        }
        Ok(())
    }
}
