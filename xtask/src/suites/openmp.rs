//! OpenMP offload, built by Debian unstable's clang and run by its `libomptarget`, which calls HSA.

use std::path::PathBuf;

use anyhow::Result;
use ironstone_xtask::process::{self, workspace_root};

use super::debian::Debian;
use super::rig::{Case, Finished, Rig};

/// What the program is built for unless an ISA is asked for. The agent must then present it unasked.
const USUAL_ISA: &str = "gfx1030";

pub fn cases(rig: &Rig) -> Result<Vec<Case>> {
    let debian = Debian::with(&[
        "clang-21",
        "clang-tools-21",
        "lld-21",
        "liboffload-21-dev",
        "libomp-21-dev",
        "rocm-device-libs-21",
    ])?;
    let names = process::output(&mut debian.command(rig, build(&debian, rig)?)?)?;
    let case = |name: &str| {
        let (debian, argument) = (debian.clone(), name.to_owned());
        Case::new(name, move |rig, device| {
            let mut program = debian.on(rig, device, build(&debian, rig)?)?;
            program
                .arg(&argument)
                .env("OMP_TARGET_OFFLOAD", "mandatory");
            Ok(Finished::of(&mut program)?.expect("right on the device"))
        })
    };
    Ok(names.lines().map(case).collect())
}

fn build(debian: &Debian, rig: &Rig) -> Result<PathBuf> {
    let isa = rig.isa.as_deref().unwrap_or(USUAL_ISA);
    let program = rig.scratch().join(format!("offload-{isa}"));
    if !program.exists() {
        let mut clang = debian.command(rig, "clang-21")?;
        clang.args(["-O2", "-fopenmp", &format!("--offload-arch={isa}")]);
        clang.arg(workspace_root().join("tests/programs/openmp/offload.c"));
        process::output(clang.args(["-lm", "-o"]).arg(&program))?;
    }
    Ok(program)
}
