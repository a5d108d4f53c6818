//! llama.cpp's `test-backend-ops`, from Debian unstable. It compares each operation of ggml's HIP
//! backend with the CPU backend's.

use std::process::Command;
use std::rc::Rc;

use anyhow::Result;
use ironstone_xtask::process;

use super::batch::{Batch, Event};
use super::debian::Debian;
use super::rig::{Case, Rig};

pub const HIP_BACKEND: &str = "libggml0-backend-hip";

const PROGRAM: &str = "/usr/libexec/x86_64-linux-gnu/llama.cpp-tests/test-backend-ops";

pub fn cases(rig: &Rig) -> Result<Vec<Case>> {
    let tests = Operations(Debian::with(&["llama.cpp-tests", HIP_BACKEND])?);
    let list = process::output(
        tests
            .in_mode(rig, "cpu", "support")?
            .args(["--output", "csv"]),
    )?;
    let batch = Rc::new(tests) as Rc<dyn Batch>;
    let mut seen = std::collections::HashSet::new();
    let names = list.lines().skip(1).filter_map(|row| {
        let mut fields = row.split("\",\"").skip(1);
        Some(format!("{}({})", fields.next()?, fields.next()?))
    });
    let names = names.filter(|name| seen.insert(name.clone()));
    Ok(names.map(|name| Case::in_batch(name, &batch)).collect())
}

struct Operations(Debian);

impl Operations {
    fn in_mode(&self, rig: &Rig, device: &str, mode: &str) -> Result<Command> {
        // A case's line must not wait in a buffer while the next one crashes.
        let mut command = self.0.on(rig, device, "stdbuf")?;
        command.args(["--output=L", PROGRAM, mode, "-b", "ROCm0"]);
        Ok(command)
    }
}

impl Batch for Operations {
    fn command(&self, rig: &Rig, device: &str, cases: &[&str]) -> Result<Command> {
        let mut command = self.in_mode(rig, device, "test")?;
        command.args(["-o", &cases.join(",")]);
        Ok(command)
    }

    fn read(&self, line: &str) -> Option<(String, Event)> {
        let (before, verdict) = line.rsplit_once("): ")?;
        let event = match verdict {
            _ if verdict.contains("not supported") => Event::Skipped,
            _ if verdict.contains("FAIL") => Event::Failed,
            _ if verdict.contains("OK") => Event::Passed,
            _ => return None,
        };
        // The line of a failure starts with how large the error is.
        Some((format!("{})", before.rsplit("  ").next()?), event))
    }
}
