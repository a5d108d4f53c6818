//! Debian's prebuilt rocRAND.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use ironstone_xtask::process::{self, workspace_root};

use super::rig::{Case, Finished, Rig};

pub fn cases(rig: &Rig) -> Result<Vec<Case>> {
    let check = build_check(rig.scratch())?;
    Ok(vec![Case::new("generators", move |rig, device| {
        Ok(Finished::of(&mut rig.command(device, &check)?)?.expect(" passed, 0 failed"))
    })])
}

/// The host's compiler builds it: the only device code is that of the system's library.
fn build_check(folder: &Path) -> Result<PathBuf> {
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
    use ironstone_xtask::dist::Dist;

    use super::*;

    #[test]
    #[ignore = "debian: needs librocrand-dev"]
    fn debian_rocrand_gives_each_generators_integers() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let (rocrand, dist) = (build_check(folder.path())?, Dist::for_tests()?);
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
