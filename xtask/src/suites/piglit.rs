//! The `cl` profile of Debian's piglit.

use std::process::Command;

use anyhow::{Result, ensure};

use super::rig::{Case, Finished, Outcome, Rig, debian_files};

pub fn cases(_: &Rig) -> Result<Vec<Case>> {
    debian_files("piglit")?;
    let arguments = ["print-cmd", "cl", "--format", "{name}\t{command}"];
    let list = Finished::of(Command::new("/usr/bin/piglit").args(arguments))?;
    ensure!(list.success, "piglit cannot list its tests: {}", list.text);
    let mut tests: Vec<_> = list.text.lines().flat_map(|l| l.split_once('\t')).collect();
    tests.sort_unstable();
    let case = |(name, line): (&str, &str)| {
        let line = line.to_owned();
        Case::new(name, move |rig, device| run(rig, device, &line))
    };
    Ok(tests.into_iter().map(case).collect())
}

fn run(rig: &Rig, device: &str, line: &str) -> Result<Outcome> {
    // The program's path starts from piglit's own folder.
    let (program, arguments) = line.split_once(' ').unwrap_or((line, ""));
    let mut command = rig.command(device, format!("/usr/bin/{program}"))?;
    let finished = Finished::of(command.args(arguments.split_whitespace()))?;
    let verdict = |result| format!(r#"PIGLIT: {{"result": "{result}" }}"#);
    Ok(match finished.text.contains(&verdict("skip")) {
        true => Outcome::Skip,
        false => finished.expect(&verdict("pass")),
    })
}
