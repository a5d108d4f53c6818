//! The tests in PyOpenCL's source package. A case is a test function, with all its parameters.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use ironstone_xtask::process;

use super::rig::{Case, Finished, Outcome, POCL, Rig, kept_folder, pip, python_packages};

const VERSION: &str = "2026.1.1";

pub fn cases(_: &Rig) -> Result<Vec<Case>> {
    let (package, source) = (
        format!("pyopencl=={VERSION}"),
        format!("pyopencl-{VERSION}"),
    );
    let packages = python_packages(&[&package, "pytest==9.2.0", "mako==1.4.3"])?;
    let tests = kept_folder(&source, |folder| {
        let only_source = ["--no-deps", "--no-binary", "pyopencl", &package];
        process::run(pip("download").args(only_source).current_dir(folder))?;
        let mut tar = Command::new("tar");
        tar.args(["-xf", &format!("{source}.tar.gz"), "--strip-components=2"]);
        process::run(tar.arg(format!("{source}/test")).current_dir(folder))
    })?;
    let case = |name: String| {
        let (packages, tests) = (packages.clone(), tests.clone());
        Case::new(name.clone(), move |rig, device| {
            let platform = if device == POCL {
                "portable"
            } else {
                "ironstone"
            };
            let mut pytest = rig.python(device, &packages)?;
            pytest.args(["-m", "pytest", "--tb=short", "--disable-warnings", &name]);
            pytest.envs([("PYOPENCL_TEST", platform), ("PYOPENCL_NO_CACHE", "1")]);
            let finished = Finished::of(pytest.current_dir(&tests))?;
            Ok(
                match finished.success && !finished.text.contains(" passed") {
                    true => Outcome::Skip,
                    false => finished.expect(" passed"),
                },
            )
        })
    };
    Ok(test_functions(&tests)?.into_iter().map(case).collect())
}

/// Each as `FILE::FUNCTION`. pytest itself needs a device to list them.
fn test_functions(folder: &Path) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder)? {
        let file = entry?.file_name().to_string_lossy().into_owned();
        if file.starts_with("test_") {
            let text = fs::read_to_string(folder.join(&file))?;
            let functions = (text.lines()).filter_map(|line| {
                // Some are made by a call, and assigned.
                let definition = line.strip_prefix("def ").unwrap_or(line);
                definition.strip_prefix("test_")?.split(['(', ' ']).next()
            });
            names.extend(functions.map(|function| format!("{file}::test_{function}")));
        }
    }
    names.sort_unstable();
    Ok(names)
}
