//! Python packages that call HIP: AMD's own bindings, and tinygrad.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use ironstone_xtask::process::workspace_root;

use super::rig::{Case, Finished, NUMPY, Outcome, Rig, python_packages};

pub fn bindings_cases(_: &Rig) -> Result<Vec<Case>> {
    let packages = python_packages(&["hip-python==6.3.3.540.31", NUMPY])?;
    Ok(vec![Case::new("saxpy", move |rig, device| {
        let mut python = rig.python(device, &packages)?;
        matches_numpy(rig, python.arg(program("hip_python_saxpy.py")))
    })])
}

/// tinygrad takes OpenCL unless a program names HIP.
pub fn tinygrad_cases(_: &Rig) -> Result<Vec<Case>> {
    let packages = python_packages(&["tinygrad==0.14.0", NUMPY])?;
    let mut cases = Vec::new();
    for (route, start) in [("run", Rig::python as Start), ("env", python_under_env)] {
        for backend in [None, Some("HIP")] {
            let name = format!("{} under {route}", backend.unwrap_or("default"));
            let packages = packages.clone();
            cases.push(Case::new(name, move |rig, device| {
                let mut python = start(rig, device, &packages)?;
                matches_numpy(rig, python.arg(program("tinygrad_layer.py")).args(backend))
            }));
        }
    }
    Ok(cases)
}

type Start = fn(&Rig, &str, &Path) -> Result<Command>;

/// As [`Rig::python`], in a shell that has what `ironstone env` prints and nothing from `run`.
fn python_under_env(rig: &Rig, device: &str, packages: &Path) -> Result<Command> {
    // `run` passes on the device and the ISA, in variables that `env` reads.
    let script = r#"unset LD_AUDIT LD_LIBRARY_PATH OCL_ICD_VENDORS
        variables=$("$0" env) && eval "$variables" && exec python3 "$@""#;
    let mut shell = rig.command(device, "sh")?;
    shell
        .args(["-c", script])
        .arg(rig.dist().ironstone().get_program());
    shell.env("PYTHONPATH", packages);
    Ok(shell)
}

pub fn program(name: &str) -> PathBuf {
    workspace_root().join("tests/programs/python").join(name)
}

/// Runs a program that checks its own results. A framework can fall back on the host in silence,
/// so Ironstone's timeline must also show a kernel.
pub fn matches_numpy(rig: &Rig, python: &mut Command) -> Result<Outcome> {
    let timeline = rig.scratch().join("timeline.json");
    fs::write(&timeline, "")?;
    let run = Finished::of(python.env("IRONSTONE_TRACE", &timeline))?;
    if run.success && !fs::read_to_string(&timeline)?.contains(r#""cat":"kernel""#) {
        return Ok(Outcome::Fail(run.text + "no kernel ran on the device"));
    }
    Ok(run.expect("results match"))
}
