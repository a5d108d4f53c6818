//! Ironstone's own tests of run-time compilation, with Debian unstable's comgr 3 as the compiler.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use ironstone_xtask::dist::DIST_VARIABLE;
use ironstone_xtask::process::{self, cargo};
use ironstone_xtask::toolchain::{TEST_TOOLCHAIN_VARIABLE, Toolchain};
use serde::Deserialize;

use super::debian::Debian;
use super::rig::{Case, Finished, Outcome, Rig};

const TEST_TARGETS: [&str; 4] = ["api", "compiler", "compiler_faults", "hiprtc"];

pub fn cases(rig: &Rig) -> Result<Vec<Case>> {
    let debian = Debian::with(&[
        "hipcc",
        "libamd-comgr3",
        "libamdhip64-dev",
        "libhiprtc-builtins6",
        "libvulkan1",
        "llvm-spirv-21",
    ])?;
    let mut cases = Vec::new();
    for (target, program) in test_programs()? {
        let mut list = command(&debian, rig, &program)?;
        let list = process::output(list.args(["--list", "--format=terse"]))?;
        for name in list.lines().filter_map(|it| it.strip_suffix(": test")) {
            let (debian, program, test) = (debian.clone(), program.clone(), name.to_owned());
            cases.push(Case::new(format!("{target}:{name}"), move |rig, device| {
                // The tests choose their own devices.
                if device != "cpu" {
                    return Ok(Outcome::Skip);
                }
                let finished =
                    Finished::of(command(&debian, rig, &program)?.args(["--exact", &test]))?;
                Ok(match finished.text.contains(" 1 ignored;") {
                    true => Outcome::Skip,
                    false => finished.expect(" 1 passed;"),
                })
            }));
        }
    }
    Ok(cases)
}

fn command(debian: &Debian, rig: &Rig, program: &Path) -> Result<Command> {
    let fetched = Toolchain::locate()?;
    let mut command = debian.command(rig, program)?;
    command
        .env("IRONSTONE_TOOLCHAIN", "/usr")
        .env(TEST_TOOLCHAIN_VARIABLE, fetched.prefix())
        .env(DIST_VARIABLE, rig.dist().root())
        .env("VK_DRIVER_FILES", fetched.lavapipe_manifest());
    Ok(command)
}

/// Builds them, and gives each one's name and file.
fn test_programs() -> Result<Vec<(String, PathBuf)>> {
    #[derive(Deserialize)]
    struct Artifact {
        target: Target,
        executable: PathBuf,
    }
    #[derive(Deserialize)]
    struct Target {
        name: String,
    }
    let mut build = cargo("test");
    build.args(["--workspace", "--no-run", "--message-format=json"]);
    build.args(TEST_TARGETS.map(|name| format!("--test={name}")));
    let messages = process::output(&mut build)?;
    let artifacts = (messages.lines()).filter_map(|it| serde_json::from_str::<Artifact>(it).ok());
    let programs = artifacts.map(|it| (it.target.name, it.executable));
    Ok(programs
        .filter(|(name, _)| TEST_TARGETS.contains(&&**name))
        .collect())
}
