//! How a checked process reports: on standard error at once, and in the journal for the summary.

use std::sync::{LazyLock, Once};

use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use crate::check::Settings;
use crate::check::finding::{Cause, Finding, Place};
use crate::journal::{self, Journal};

/// Names the journal, and so turns checking on.
pub const JOURNAL_VARIABLE: &str = "IRONSTONE_CHECK_JOURNAL";

pub(super) static JOURNAL: Journal = Journal::named_by(JOURNAL_VARIABLE);

/// One line of the journal. Allocations are named by their process and address.
#[derive(Serialize, Deserialize)]
pub(super) enum Entry {
    /// The first line, which `ironstone run` writes.
    Settings(Settings),
    Checked(String),
    Found(Finding),
    Unfreed {
        process: u32,
        leak: Finding,
        is_reachable: bool,
    },
    Released(u32, u64),
    Incomplete(String),
}

pub(crate) fn note_checked(kernel: &str) {
    JOURNAL.append([Entry::Checked(kernel.to_owned())]);
}

/// Shows the first finding of each cause at once, as the kernel may never end. Returns whether it did.
pub(super) fn report(finding: Finding, settings: &Settings) -> bool {
    type Seen = (FxHashSet<(Place, bool)>, FxHashSet<Cause>);
    static SEEN: LazyLock<Mutex<Seen>> = LazyLock::new(Mutex::default);
    let (places, causes) = &mut *SEEN.lock();
    let is_suppressed = settings.suppresses(&finding);
    // A suppressed kernel must not hide another that shares a line with it.
    if !places.insert((finding.place(), is_suppressed)) {
        return false;
    }
    let is_shown = !is_suppressed && causes.insert(finding.cause());
    if is_shown {
        journal::print(&finding.to_string());
    }
    JOURNAL.append([Entry::Found(finding)]);
    is_shown
}

/// Says that the run is not checked in full, which fails it.
pub(crate) fn mark_incomplete(reason: &str) {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| JOURNAL.append([Entry::Incomplete(reason.to_owned())]));
}
