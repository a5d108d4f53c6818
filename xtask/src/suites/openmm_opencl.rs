//! OpenMM's OpenCL platform, against its Reference platform.

use anyhow::Result;
use ironstone_xtask::process::workspace_root;

use super::rig::{Case, Finished, Rig, python_packages};

pub fn cases(_: &Rig) -> Result<Vec<Case>> {
    let packages = python_packages(&["openmm==8.6.1"])?;
    let script = workspace_root().join("tests/programs/opencl/openmm_forces.py");
    let case = |arguments: [&'static str; 2]| {
        let (packages, script) = (packages.clone(), script.clone());
        Case::new(arguments.join(" "), move |rig, device| {
            let mut python = rig.python(device, &packages)?;
            Ok(Finished::of(python.arg(&script).args(arguments))?.expect("forces:"))
        })
    };
    let variants = [
        ["single", "PME"],
        ["mixed", "CutoffPeriodic"],
        ["double", "PME"],
    ];
    Ok(variants.map(case).into())
}
