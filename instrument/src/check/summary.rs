//! The result of a checked run, from its journal.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};
use std::fs::File;
use std::io;

use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use crate::check::Settings;
use crate::check::finding::{Finding, Kind, Leaked, Severity, count};
use crate::check::reporting::Entry;
use crate::journal;

/// How many further places of one cause the text lists.
const LISTED_PLACES: usize = 12;

#[derive(Default, Serialize)]
pub struct Summary {
    /// One for each place, leaks last.
    pub findings: Vec<Finding>,
    /// How many different kernels ran.
    pub kernels_checked: usize,
    /// How many places had a finding that was suppressed.
    pub suppressed: usize,
    /// Memory that was never freed, but that the program could still have reached.
    still_reachable: Leaked,
    /// Why some of the run went unchecked.
    pub incomplete: Option<String>,
}

impl Summary {
    pub fn read(journal: File, settings: &Settings) -> io::Result<Summary> {
        let (mut summary, mut kernels) = (Summary::default(), FxHashSet::default());
        let (mut found, mut unfreed) = (Vec::new(), BTreeMap::new());
        for entry in journal::entries(journal) {
            match entry? {
                Entry::Settings(_) => {}
                Entry::Checked(kernel) => _ = kernels.insert(kernel),
                Entry::Found(finding) => found.push(finding),
                Entry::Unfreed {
                    process,
                    leak,
                    is_reachable,
                } => {
                    let address = leak.allocation.as_ref().map_or(0, |it| it.address);
                    unfreed.insert((process, address), (leak, is_reachable));
                }
                Entry::Released(process, address) => _ = unfreed.remove(&(process, address)),
                Entry::Incomplete(reason) => summary.incomplete = Some(reason),
            }
        }
        for (leak, is_reachable) in unfreed.into_values() {
            match is_reachable {
                true => summary.still_reachable.add(&leak),
                false => found.extend(settings.wants(Kind::Leak).then_some(leak)),
            }
        }
        summary.kernels_checked = kernels.len();
        summary.group(found, settings);
        Ok(summary)
    }

    /// Keeps one finding for each place, and numbers their causes.
    fn group(&mut self, found: Vec<Finding>, settings: &Settings) {
        let (mut positions, mut causes) = (FxHashMap::default(), FxHashMap::default());
        let mut suppressed = FxHashSet::default();
        for finding in found {
            if settings.suppresses(&finding) {
                suppressed.insert(finding.place());
                continue;
            }
            if self.findings.iter().any(|known| known.mirrors(&finding)) {
                continue;
            }
            let position = *positions.entry(finding.place()).or_insert_with(|| {
                let next = causes.len();
                self.findings.push(Finding {
                    group: *causes.entry(finding.cause()).or_insert(next),
                    ..finding.clone()
                });
                self.findings.len() - 1
            });
            if finding.kind == Kind::Leak {
                let total = self.findings[position].leaked.get_or_insert_default();
                total.add(&finding);
            }
        }
        self.suppressed = suppressed.len();
    }

    /// The findings of each cause, the first of which was shown in full.
    pub fn groups(&self) -> impl Iterator<Item = Vec<&Finding>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for finding in &self.findings {
            groups.entry(finding.group).or_default().push(finding);
        }
        groups.into_values()
    }

    pub fn fails(&self) -> bool {
        let is_error = |finding: &Finding| finding.severity == Severity::Error;
        self.incomplete.is_some() || self.findings.iter().any(is_error)
    }

    fn count_of(&self, severity: Severity) -> u64 {
        let groups = self.groups();
        groups.filter(|group| group[0].severity == severity).count() as u64
    }
}

/// What the program has not shown already, with `ironstone: ` before each part.
impl Display for Summary {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for group in self.groups() {
            let (first, others) = (group[0], &group[1..]);
            if first.kind == Kind::Leak {
                write!(f, "ironstone: {first}")?;
            } else if !others.is_empty() {
                let (problem, places) = (first.kind.problem(), others.len() as u64);
                let kernel = first.kernel.as_deref().unwrap_or_default();
                let places = count(places, "more place");
                writeln!(f, "ironstone: {problem} at {places} in kernel {kernel}")?;
                for other in others.iter().take(LISTED_PLACES) {
                    writeln!(f, "    at {}", other.location)?;
                }
                if others.len() > LISTED_PLACES {
                    writeln!(f, "    and others, which --json lists")?;
                }
            }
        }
        let kernels = count(self.kernels_checked as u64, "kernel");
        let errors = count(self.count_of(Severity::Error), "error");
        write!(f, "ironstone: checked {kernels}, found {errors}")?;
        if let warnings @ 1.. = self.count_of(Severity::Warning) {
            write!(f, " and {}", count(warnings, "warning"))?;
        }
        if self.suppressed > 0 {
            write!(f, "; suppressed {}", count(self.suppressed as u64, "place"))?;
        }
        match &self.incomplete {
            Some(reason) => write!(f, "; the check is incomplete, as {reason}"),
            None => Ok(()),
        }
    }
}
