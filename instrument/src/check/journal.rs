//! The file in which the checked processes note what they find, for `ironstone run` to sum up.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};
use std::fs::OpenOptions;
use std::io::{self, BufRead, Write};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Once};

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use crate::check::finding::{Finding, Key, count};

/// Names the journal, and so turns checking on.
pub const JOURNAL_VARIABLE: &str = "IRONSTONE_CHECK_JOURNAL";

#[inline]
pub(crate) fn path() -> Option<&'static Path> {
    static PATH: LazyLock<Option<PathBuf>> =
        LazyLock::new(|| std::env::var_os(JOURNAL_VARIABLE).map(PathBuf::from));
    PATH.as_deref()
}

/// One line of the journal. Allocations are named by their process and address.
#[derive(Serialize, Deserialize)]
pub(crate) enum Entry {
    Checked(String),
    Found(Finding),
    Unfreed(u32, u64, Finding),
    Released(u32, u64),
    Incomplete(String),
}

pub(crate) fn append(entries: impl IntoIterator<Item = Entry>) {
    let write = || {
        let mut text = Vec::new();
        for entry in entries {
            serde_json::to_writer(&mut text, &entry)?;
            text.push(b'\n');
        }
        let path = path().ok_or(io::ErrorKind::NotFound)?;
        // One write, which other processes' cannot split.
        OpenOptions::new().append(true).open(path)?.write_all(&text)
    };
    if let Err(error) = write() {
        print(&format!("cannot write the checker's journal: {error}\n"));
    }
}

fn print(text: &str) {
    _ = io::stderr().write_all(format!("ironstone: {text}").as_bytes());
}

/// Shows a finding at once, as the kernel may never end, unless its site has been reported.
pub(crate) fn report(finding: Finding) {
    static REPORTED: LazyLock<Mutex<FxHashSet<Key>>> = LazyLock::new(Mutex::default);
    if REPORTED.lock().insert(finding.key()) {
        print(&finding.to_string());
        append([Entry::Found(finding)]);
    }
}

/// Says that the run is not checked in full, which fails it.
pub(crate) fn mark_incomplete(reason: &str) {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| append([Entry::Incomplete(reason.to_owned())]));
}

/// The result of a run, from its journal.
#[derive(Default, Serialize)]
pub struct Summary {
    /// One for each site, leaks last.
    pub findings: Vec<Finding>,
    /// How many different kernels ran.
    pub kernels_checked: usize,
    /// Why some of the run went unchecked.
    pub incomplete: Option<String>,
}

impl Summary {
    pub fn read(journal: impl BufRead) -> io::Result<Summary> {
        let mut summary = Summary::default();
        let (mut kernels, mut keys) = (FxHashSet::default(), FxHashSet::default());
        let mut unfreed = BTreeMap::new();
        for line in journal.split(b'\n') {
            // A process that was killed may have left half a line.
            match serde_json::from_slice(&line?) {
                Ok(Entry::Checked(kernel)) => _ = kernels.insert(kernel),
                Ok(Entry::Found(finding)) if keys.insert(finding.key()) => {
                    summary.findings.push(finding)
                }
                Ok(Entry::Unfreed(process, address, leak)) => {
                    unfreed.insert((process, address), leak);
                }
                Ok(Entry::Released(process, address)) => _ = unfreed.remove(&(process, address)),
                Ok(Entry::Incomplete(reason)) => summary.incomplete = Some(reason),
                _ => {}
            }
        }
        let mut positions = FxHashMap::default();
        for leak in unfreed.into_values() {
            let size = leak.allocation.as_ref().map_or(0, |it| it.size);
            let position = *positions.entry(leak.key()).or_insert_with(|| {
                summary.findings.push(leak);
                summary.findings.len() - 1
            });
            let total = summary.findings[position].leaked.get_or_insert_default();
            total.allocations += 1;
            total.bytes += size;
        }
        summary.kernels_checked = kernels.len();
        Ok(summary)
    }
}

impl Display for Summary {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let kernels = count(self.kernels_checked as u64, "kernel");
        let errors = count(self.findings.len() as u64, "error");
        write!(f, "checked {kernels}, found {errors}")?;
        match &self.incomplete {
            Some(reason) => write!(f, "; the check is incomplete, as {reason}"),
            None => Ok(()),
        }
    }
}
