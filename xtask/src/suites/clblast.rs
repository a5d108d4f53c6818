//! Debian's CLBlast test programs, which compare each routine with a BLAS on the host.

use anyhow::Result;

use super::rig::{Case, Finished, Rig, debian_files};

pub fn cases(_: &Rig) -> Result<Vec<Case>> {
    let case = |program: std::path::PathBuf| {
        let name = program.file_name()?.to_str()?;
        let routine = name.strip_prefix("clblast_test_")?.to_owned();
        Some(Case::new(routine, move |rig, device| {
            let finished = Finished::of(rig.command(device, &program)?.arg("-q"))?;
            Ok(finished.expect("test(s) passed"))
        }))
    };
    let files = debian_files("clblast-tests")?;
    Ok(files.into_iter().filter_map(case).collect())
}
