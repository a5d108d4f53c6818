//! Python packages that call HIP: AMD's own bindings, and tinygrad.

use anyhow::Result;
use ironstone_xtask::process::workspace_root;
use ironstone_xtask::toolchain::Toolchain;

use super::rig::{Case, Finished, NUMPY, Rig, python_packages};

pub fn bindings_cases(_: &Rig) -> Result<Vec<Case>> {
    case("saxpy", "hip-python==6.3.3.540.31", "hip_python_saxpy.py")
}

pub fn tinygrad_cases(_: &Rig) -> Result<Vec<Case>> {
    case("layer", "tinygrad==0.14.0", "tinygrad_layer.py")
}

fn case(name: &str, package: &str, script: &str) -> Result<Vec<Case>> {
    let packages = python_packages(&[package, NUMPY])?;
    let script = workspace_root().join("tests/programs/python").join(script);
    Ok(vec![Case::new(name, move |rig, device| {
        let mut python = rig.python(device, &packages)?;
        // tinygrad looks there for the HIP library, and for comgr, with which it compiles.
        python.env("ROCM_PATH", Toolchain::locate()?.prefix());
        python.env("CACHEDB", rig.scratch().join("tinygrad.db"));
        Ok(Finished::of(python.arg(&script))?.expect("results match"))
    })])
}
