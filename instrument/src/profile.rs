//! The profiler behind `ironstone run --profile`: what a kernel would do on its AMD GPU, counted from
//! its machine code as it runs.
//!
//! Generated code does the counting, in a table that belongs to its host thread. It counts each *run* of
//! instructions with one EXEC, and how often each access repeats its last *pattern* of addresses. Only
//! a new pattern calls the monitor, which works out what the old one cost.

mod cost;
mod counters;
mod monitor;
mod operations;
mod report;
mod sites;

pub(crate) use counters::add_counters;
pub(crate) use monitor::{Launch, Monitor};
pub use report::{Counts, KernelProfile, LineProfile, Profile, Resources};

use crate::journal::Journal;

/// Names the journal, and so turns profiling on.
pub const JOURNAL_VARIABLE: &str = "IRONSTONE_PROFILE_JOURNAL";

static JOURNAL: Journal = Journal::named_by(JOURNAL_VARIABLE);

pub(crate) fn is_on() -> bool {
    JOURNAL.path().is_some()
}
