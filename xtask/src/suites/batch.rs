//! Many cases in one process, for test programs that take long to start.

use std::io::{self, BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;

use anyhow::{Context, Result};

use super::rig::{Outcome, Rig, TIME_LIMIT};

/// So that the names fit in one argument.
const MAX_CASES: usize = 200;

/// A program that runs the cases that it is given, and prints how each ends.
pub trait Batch {
    fn command(&self, rig: &Rig, device: &str, cases: &[&str]) -> Result<Command>;

    /// What a line of its output says, and of which case.
    fn read(&self, line: &str) -> Option<(String, Event)>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Started,
    Passed,
    Skipped,
    Failed,
}

/// Runs each case once. After a failure the rest get a new process, since a fault outlasts its case.
pub fn run(
    batch: &dyn Batch,
    rig: &Rig,
    device: &str,
    cases: &[&str],
    report: &mut dyn FnMut(&str, Outcome),
) -> Result<()> {
    for cases in cases.chunks(MAX_CASES) {
        let mut remaining = cases.to_vec();
        while !remaining.is_empty() {
            let command = batch.command(rig, device, &remaining)?;
            run_to_first_failure(batch, command, &mut remaining, report)?;
        }
    }
    Ok(())
}

fn run_to_first_failure(
    batch: &dyn Batch,
    mut command: Command,
    remaining: &mut Vec<&str>,
    report: &mut dyn FnMut(&str, Outcome),
) -> Result<()> {
    let (output, writer) = io::pipe()?;
    command.stdin(Stdio::null()).stdout(writer.try_clone()?);
    let mut child = (command.stderr(writer).spawn())
        .with_context(|| format!("cannot start {:?}", command.get_program()))?;
    // It holds the pipe open.
    drop(command);
    let (sender, lines) = mpsc::channel();
    let mut raw_lines = BufReader::new(output).split(b'\n').map_while(Result::ok);
    thread::spawn(move || raw_lines.try_for_each(|line| sender.send(line)));

    // A case is reported once another shows, so that a crash at the exit has one to fail.
    let mut current: Option<(&str, Event)> = None;
    let mut text = String::new();
    let failure = loop {
        let line = match lines.recv_timeout(TIME_LIMIT) {
            Ok(line) => String::from_utf8_lossy(&line).into_owned(),
            Err(RecvTimeoutError::Timeout) => break Some("it hung".to_owned()),
            Err(RecvTimeoutError::Disconnected) => {
                let status = child.wait()?;
                break (!status.success()).then(|| status.to_string());
            }
        };
        if let Some((name, event)) = batch.read(&line) {
            if let Some(index) = remaining.iter().position(|&case| case == name) {
                if let Some((case, event)) = current.replace((remaining.remove(index), event)) {
                    report(case, outcome(event, &text));
                }
                text.clear();
            } else if let Some((_, last)) = current.as_mut().filter(|(case, _)| *case == name) {
                *last = event;
            }
        }
        text += &line;
        text.push('\n');
        if let Some((_, Event::Failed)) = current {
            break Some(String::new());
        }
    };
    child.kill()?;
    child.wait()?;

    let Some(failure) = failure else {
        current.inspect(|&(case, event)| report(case, outcome(event, &text)));
        // The program has no such case for this device.
        remaining.drain(..).for_each(|it| report(it, Outcome::Skip));
        return Ok(());
    };
    let culprit = match current {
        Some((case, Event::Started | Event::Failed)) => case,
        Some((case, _)) if remaining.is_empty() => case,
        // Some programs name a case only when it has ended, and run them in the order of their list.
        ended => {
            ended.inspect(|&(case, event)| report(case, outcome(event, &text)));
            remaining.remove(0)
        }
    };
    report(culprit, Outcome::Fail(text + &failure));
    Ok(())
}

fn outcome(last: Event, text: &str) -> Outcome {
    match last {
        Event::Passed => Outcome::Pass,
        Event::Skipped => Outcome::Skip,
        Event::Started | Event::Failed => Outcome::Fail(text.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::super::gtest;
    use super::*;

    struct Script;

    impl Batch for Script {
        fn command(&self, _: &Rig, _: &str, cases: &[&str]) -> Result<Command> {
            let script = r#"for case; do
                [ $case = absent ] && continue
                echo "[ RUN      ] $case"
                case $case in
                    crash) kill -KILL $$;;
                    wrong) echo "[  FAILED  ] $case, where GetParam() = 1 (0 ms)"; poisoned=1;;
                    idle) echo "[  SKIPPED ] $case (0 ms)";;
                    *) [ $poisoned ] || echo "[       OK ] $case (0 ms)";;
                esac
            done"#;
            let mut command = Command::new("sh");
            command.args(["-c", script, "sh"]).args(cases);
            Ok(command)
        }

        fn read(&self, line: &str) -> Option<(String, Event)> {
            gtest::read(line).map(|(name, event)| (name.to_owned(), event))
        }
    }

    #[test]
    fn a_failure_or_a_crash_costs_only_its_own_case() -> Result<()> {
        let rig = Rig::new(ironstone_xtask::dist::Dist::for_tests()?)?;
        let cases = ["a", "crash", "b", "wrong", "idle", "absent", "c"];
        let mut seen = Vec::new();
        run(&Script, &rig, "cpu", &cases, &mut |case, outcome| {
            seen.push(match outcome {
                Outcome::Pass => format!("+{case}"),
                Outcome::Skip => format!("?{case}"),
                Outcome::Fail(_) => format!("-{case}"),
            });
        })?;
        assert_eq!(seen.join(" "), "+a -crash +b -wrong ?idle +c ?absent");
        Ok(())
    }
}
