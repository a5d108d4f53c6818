//! What signals and queues synchronise with. The unit tests swap in versions that shuttle schedules.

#[cfg(test)]
pub(crate) use ironstone_interleave::{Mutex, Parker, Unparker, atomic};
#[cfg(not(test))]
pub(crate) use {
    crossbeam_utils::sync::{Parker, Unparker},
    parking_lot::Mutex,
    std::sync::atomic,
};
