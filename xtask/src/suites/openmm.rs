//! OpenMM's OpenCL and HIP platforms, against its Reference platform.

use anyhow::Result;
use ironstone_xtask::process::workspace_root;

use super::rig::{Case, Finished, Rig, python_packages};

const OPENMM: &str = "openmm==8.6.1";

pub fn opencl_cases(_: &Rig) -> Result<Vec<Case>> {
    let variants = [
        ["single", "PME"],
        ["mixed", "CutoffPeriodic"],
        ["double", "PME"],
    ];
    let case =
        |variant: [&'static str; 2]| case(variant.join(" "), &[OPENMM], "OpenCL", variant, 0);
    variants.into_iter().map(case).collect()
}

/// Its two builds link `libamdhip64.so.6` and `libamdhip64.so.7`.
pub fn hip_cases(_: &Rig) -> Result<Vec<Case>> {
    let builds = [
        ("hip-6", "openmm-hip-6==8.6.1"),
        ("hip-7", "openmm-hip-7==8.6.1"),
    ];
    let case = |(name, build): (&str, _)| {
        case(name.into(), &[OPENMM, build], "HIP", ["single", "PME"], 100)
    };
    builds.into_iter().map(case).collect()
}

fn case(
    name: String,
    packages: &[&str],
    platform: &'static str,
    variant: [&'static str; 2],
    steps: u32,
) -> Result<Case> {
    let packages = python_packages(packages)?;
    let script = workspace_root().join("tests/programs/python/openmm_forces.py");
    Ok(Case::new(name, move |rig, device| {
        let mut python = rig.python(device, &packages)?;
        python.arg(&script).arg(platform).args(variant);
        Ok(Finished::of(python.arg(steps.to_string()))?.expect("forces:"))
    }))
}
