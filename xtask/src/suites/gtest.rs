//! The GoogleTest programs of AMD's libraries, from Debian unstable.

use std::process::Command;
use std::rc::Rc;

use anyhow::{Result, ensure};

use super::batch::{Batch, Event};
use super::debian::Debian;
use super::rig::{Case, Finished, Rig};

/// The reference BLAS and LAPACK. Debian's default takes most of the tests' time.
pub const FAST_BLAS: &str = "libopenblas0-pthread";

/// Those that AMD runs on each change. The others are for larger matrices.
pub fn rocsolver_cases(rig: &Rig) -> Result<Vec<Case>> {
    let debian = Debian::with(&["librocsolver0-tests", FAST_BLAS])?;
    let program = Program::new(&debian, "librocsolver0-tests/rocsolver-test", &[]);
    program.cases(rig, "checkin*")
}

pub fn rocfft_cases(rig: &Rig) -> Result<Vec<Case>> {
    // Its list depends on the seed. By default it skips a case in which a call fails.
    const OPTIONS: &[&str] = &["--seed=1", "--skip_runtime_fails=0", "--R=1"];
    let debian = Debian::with(&["librocfft0-tests"])?;
    let program = Program::new(&debian, "librocfft0-tests/rocfft-test", OPTIONS);
    // These compare with a database of earlier runs.
    program.cases(rig, "-*bitwise_repro*")
}

pub fn rocrand_cases(rig: &Rig) -> Result<Vec<Case>> {
    each_program(rig, "librocrand1-tests")
}

pub fn rocprim_cases(rig: &Rig) -> Result<Vec<Case>> {
    each_program(rig, "librocprim-tests")
}

fn each_program(rig: &Rig, package: &str) -> Result<Vec<Case>> {
    let debian = Debian::with(&[package])?;
    let mut cases = Vec::new();
    for file in test_programs(&debian, package)? {
        let program = Program {
            prefix: format!("{file}:"),
            ..Program::new(&debian, &format!("{package}/{file}"), &[])
        };
        cases.extend(program.cases(rig, "*")?);
    }
    Ok(cases)
}

/// The names of a package's test programs, in order.
pub fn test_programs(debian: &Debian, package: &str) -> Result<Vec<String>> {
    let mut files = Vec::new();
    for entry in debian.host_path(installed(package)).read_dir()? {
        files.push(entry?.file_name().to_string_lossy().into_owned());
    }
    files.retain(|file| file.starts_with("test_"));
    files.sort_unstable();
    Ok(files)
}

/// The path in the root of a package's tests.
pub fn installed(path: &str) -> String {
    format!("/usr/libexec/rocm/{path}")
}

struct Program {
    debian: Debian,
    path: String,
    options: &'static [&'static str],
    /// What its cases' names start with, before the program's own names for them.
    prefix: String,
}

impl Program {
    fn new(debian: &Debian, path: &str, options: &'static [&'static str]) -> Self {
        Self {
            debian: debian.clone(),
            path: installed(path),
            options,
            prefix: String::new(),
        }
    }

    fn with_filter(&self, rig: &Rig, device: &str, filter: &str) -> Result<Command> {
        let mut command = self.debian.on(rig, device, &self.path)?;
        command.args(self.options);
        command.arg(format!("--gtest_filter={filter}"));
        Ok(command)
    }

    fn cases(self, rig: &Rig, filter: &str) -> Result<Vec<Case>> {
        let mut command = self.with_filter(rig, "cpu", filter)?;
        let list = Finished::of(command.arg("--gtest_list_tests"))?;
        ensure!(list.success, "{} lists nothing: {}", self.path, list.text);
        let (prefix, batch) = (self.prefix.clone(), Rc::new(self) as Rc<dyn Batch>);
        let case = |name| Case::in_batch(format!("{prefix}{name}"), &batch);
        Ok(listed(&list.text).map(case).collect())
    }
}

impl Batch for Program {
    fn command(&self, rig: &Rig, device: &str, cases: &[&str]) -> Result<Command> {
        let names = Vec::from_iter(cases.iter().map(|case| &case[self.prefix.len()..]));
        self.with_filter(rig, device, &names.join(":"))
    }

    fn read(&self, line: &str) -> Option<(String, Event)> {
        read(line).map(|(name, event)| (format!("{}{name}", self.prefix), event))
    }
}

/// The tests that are not disabled. A list has a line `SUITE.`, and then each of its tests indented.
fn listed(list: &str) -> impl Iterator<Item = String> {
    let mut suite = None;
    let names = list.lines().filter_map(move |line| {
        let word = line.split_whitespace().next()?;
        if !line.starts_with("  ") {
            suite = word.ends_with('.').then_some(word);
            return None;
        }
        Some(format!("{}{word}", suite?))
    });
    names.filter(|name| !name.contains("DISABLED_"))
}

/// The test that a line of GoogleTest's output is about, and what became of it.
pub fn read(line: &str) -> Option<(&str, Event)> {
    let marks = [
        ("[ RUN      ] ", Event::Started),
        ("[       OK ] ", Event::Passed),
        ("[  SKIPPED ] ", Event::Skipped),
        ("[  FAILED  ] ", Event::Failed),
    ];
    marks.into_iter().find_map(|(mark, event)| {
        let (_, rest) = line.split_once(mark)?;
        Some((rest.split([' ', ',']).next()?, event))
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_list_is_read_past_banners_comments_and_disabled_tests() {
        let list = "Version 1\n  indented\nA/0.  # TypeParam = int\n  x/1  # GetParam() = 2\n  DISABLED_y\nB.\n  z\n";
        assert_eq!(Vec::from_iter(super::listed(list)), ["A/0.x/1", "B.z"]);
    }
}
