//! rocThrust's tests, from Debian unstable. They have Thrust's own driver, not GoogleTest.

use std::process::Command;
use std::rc::Rc;

use anyhow::{Result, ensure};

use super::batch::{Batch, Event};
use super::debian::Debian;
use super::gtest::{installed, test_programs};
use super::rig::{Case, Finished, Rig};

const PACKAGE: &str = "librocthrust-tests";

pub fn cases(rig: &Rig) -> Result<Vec<Case>> {
    let debian = Debian::with(&[PACKAGE])?;
    let mut cases = Vec::new();
    for file in test_programs(&debian, PACKAGE)? {
        let debian = debian.clone();
        let program = Rc::new(Program { debian, file });
        let list = Finished::of(program.on(rig, "cpu")?.arg("--list"))?;
        ensure!(
            list.success,
            "{} lists nothing: {}",
            program.file,
            list.text
        );
        let batch = program.clone() as Rc<dyn Batch>;
        // Those for host vectors never reach the device.
        let tests = list.text.lines().filter(|test| !test.ends_with("Host"));
        cases.extend(tests.map(|test| Case::in_batch(program.case_name(test), &batch)));
    }
    Ok(cases)
}

struct Program {
    debian: Debian,
    file: String,
}

impl Program {
    fn on(&self, rig: &Rig, device: &str) -> Result<Command> {
        let path = installed(&format!("{PACKAGE}/{}", self.file));
        self.debian.on(rig, device, path)
    }

    fn case_name(&self, test: &str) -> String {
        format!("{}:{test}", self.file)
    }
}

impl Batch for Program {
    fn command(&self, rig: &Rig, device: &str, cases: &[&str]) -> Result<Command> {
        let tests = cases.iter().filter_map(|case| case.split_once(':'));
        let mut command = self.on(rig, device)?;
        command.arg("--verbose").args(tests.map(|(_, test)| test));
        Ok(command)
    }

    fn read(&self, line: &str) -> Option<(String, Event)> {
        read(line).map(|(test, event)| (self.case_name(test), event))
    }
}

/// A test's line ends with its name, after the verdict.
fn read(line: &str) -> Option<(&str, Event)> {
    let marks = [
        ("\r[PASS]", Event::Passed),
        ("\r[KNOWN FAILURE]", Event::Skipped),
        ("\r[FAILURE]", Event::Failed),
        ("\r[ERROR]", Event::Failed),
    ];
    marks.into_iter().find_map(|(mark, event)| {
        let (_, rest) = line.split_once(mark)?;
        Some((rest.split_whitespace().next_back()?, event))
    })
}

#[cfg(test)]
mod tests {
    use super::{Event, read};

    #[test]
    fn a_verdict_is_read_from_the_line_that_announced_the_test() {
        let passed = read("Running TestA...\r[PASS]     48.659 ms TestA");
        assert_eq!(passed, Some(("TestA", Event::Passed)));
        let failed = read("Running TestB...\r[FAILURE]           TestB");
        assert_eq!(failed, Some(("TestB", Event::Failed)));
        assert_eq!(read("Running 9 unit tests."), None);
    }
}
