//! The checker behind `ironstone run --check`.
//!
//! `passes` put a probe before each access and barrier of a kernel, and `monitor` handles the probes
//! as the kernel runs. Compilers and libraries load much that they then discard, so an invalid load
//! is not reported at once. Its result is *tainted*, generated code propagates the taint, and the
//! load is reported when the taint reaches a *use*: a global store, a global address or a branch.
//!
//! A taint is an `I32` in each lane: the number of the invalid load, or zero for the empty taint.

mod allocation_log;
mod arena;
mod backtrace;
mod finding;
mod monitor;
mod passes;
mod python;
mod reachability;
mod reporting;
mod settings;
mod site;
mod summary;
mod waits;

use ironstone_core::Address;

pub(crate) use allocation_log::note_released;
use arena::Arena;
pub(crate) use arena::{allocate, free};
pub use finding::{Finding, Kind, Severity};
pub(crate) use monitor::{Launch, Monitor};
pub(crate) use passes::{after_passes, before_passes};
pub use reporting::JOURNAL_VARIABLE;
pub(crate) use reporting::{mark_incomplete, note_checked};
pub use settings::{Settings, SettingsError};
#[cfg(doc)]
pub(crate) use site::Site;
pub use summary::Summary;
pub use waits::{MARK_WAVE_BARRIERS, MissingWait, missing_waits};

pub(crate) fn note_acquired(address: Address) {
    let block = Arena::get().and_then(|arena| arena.block_near(address));
    if block.is_some_and(|block| block.start == address) {
        allocation_log::note_allocated(address);
    }
}

pub(crate) fn note_expired(address: Address) {
    if let Some(arena) = Arena::get() {
        arena.expire(address);
    }
}

pub(crate) fn has_reserved(address: Address) -> bool {
    Arena::get().is_some_and(|arena| arena.block_near(address).is_some())
}
