//! What came of running cases on one device.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use ironstone_core::{Device, DeviceInfo};

use crate::Case;

/// A device, and the outcome of each case on it.
#[derive(Debug)]
#[non_exhaustive]
pub struct Report {
    pub device: DeviceInfo,
    pub cases: Vec<Entry>,
}

/// One line of a [`Report`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Entry {
    pub name: String,
    pub outcome: Outcome,
    /// Why it failed.
    pub reason: Option<String>,
    pub seconds: f32,
}

/// What came of one case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Passed,
    Failed,
    /// The device does not claim what the case needs.
    NotApplicable,
}

impl Report {
    /// Runs `cases` on `device`, in this process.
    pub fn of(device: &Arc<dyn Device>, cases: impl IntoIterator<Item = Case>) -> Self {
        let mut report = Self::new(device.info());
        for case in cases {
            report.record(&case, || case.run(device.clone(), None, None));
        }
        report
    }

    /// A report with no case yet.
    pub fn new(info: &DeviceInfo) -> Self {
        Self {
            device: info.clone(),
            cases: Vec::new(),
        }
    }

    /// Adds the outcome of `run`, which is called only if the case applies to the device.
    pub fn record(&mut self, case: &Case, run: impl FnOnce() -> Result<()>) -> &Entry {
        let start = Instant::now();
        let (outcome, reason) = match case.applies_to(&self.device).then(run) {
            None => (Outcome::NotApplicable, None),
            Some(Ok(())) => (Outcome::Passed, None),
            Some(Err(error)) => (Outcome::Failed, Some(format!("{error:#}"))),
        };
        let (name, seconds) = (case.name(), start.elapsed().as_secs_f32());
        self.cases.push_mut(Entry {
            name,
            outcome,
            reason,
            seconds,
        })
    }

    /// Whether no case failed.
    pub fn passed(&self) -> bool {
        self.count(Outcome::Failed) == 0
    }

    /// The line that names the device.
    pub fn heading(&self) -> String {
        let (version, device) = (env!("CARGO_PKG_VERSION"), &self.device);
        format!(
            "Ironstone {version} on {} as {} ({})",
            device.name,
            device.isa(),
            device.driver
        )
    }

    /// The line that counts the outcomes.
    pub fn summary(&self) -> String {
        let [passed, failed, others] = [Outcome::Passed, Outcome::Failed, Outcome::NotApplicable]
            .map(|outcome| self.count(outcome));
        format!("{passed} passed, {failed} failed, {others} not applicable")
    }

    fn count(&self, outcome: Outcome) -> usize {
        self.cases
            .iter()
            .filter(|entry| entry.outcome == outcome)
            .count()
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let word = match self.outcome {
            Outcome::Passed => "ok",
            Outcome::Failed => "FAILED",
            Outcome::NotApplicable => "n/a",
        };
        write!(f, "{word:<7}{}", self.name)?;
        let mut lines = self.reason.iter().flat_map(|reason| reason.lines());
        lines.try_for_each(|line| write!(f, "\n         {line}"))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.heading())?;
        self.cases
            .iter()
            .try_for_each(|entry| writeln!(f, "{entry}"))?;
        write!(f, "{}", self.summary())
    }
}
