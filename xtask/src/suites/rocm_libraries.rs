//! Debian's prebuilt rocSPARSE, and its rocPRIM, which is headers.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};
use ironstone_xtask::process::{self, workspace_root};

use super::rig::{Case, Finished, Rig};

pub fn rocsparse_cases(rig: &Rig) -> Result<Vec<Case>> {
    cases(rig, "rocsparse", "check.cpp", &["-lrocsparse"])
}

pub fn rocprim_cases(rig: &Rig) -> Result<Vec<Case>> {
    cases(rig, "rocprim", "check.hip", &[])
}

/// Builds `tests/programs/LIBRARY/SOURCE` with Debian's hipcc, and asks it for its cases.
fn cases(rig: &Rig, library: &str, source: &str, flags: &[&str]) -> Result<Vec<Case>> {
    // hipcc passes its arguments through a shell, so they hold no folder's name.
    let link = rig.scratch().join("programs");
    if fs::symlink_metadata(&link).is_err() {
        std::os::unix::fs::symlink(workspace_root().join("tests/programs"), link)?;
    }
    let mut hipcc = Command::new("hipcc");
    hipcc.current_dir(rig.scratch()).args([
        "-O2",
        "-std=c++17",
        "--offload-arch=gfx1030",
        "-x",
        "hip",
    ]);
    hipcc.args([&format!("programs/{library}/{source}"), "-o", library]);
    process::run(hipcc.args(flags))
        .with_context(|| format!("this suite needs Debian 12's hipcc and lib{library}-dev"))?;

    let program = rig.scratch().join(library);
    let names = Finished::of(rig.command("cpu", &program)?.arg("--list"))?.text;
    let case = |name: &str| {
        let (program, own) = (program.clone(), name.to_owned());
        Case::new(name, move |rig, device| {
            let run = Finished::of(rig.command(device, &program)?.arg(&own))?;
            Ok(run.expect(&format!("ok {own}")))
        })
    };
    Ok(names.lines().map(case).collect())
}
