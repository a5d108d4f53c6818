//! What becomes of a queue whose stream has been dropped: its work, its threads and its fault.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Queue;
use crate::{Event, Result};

/// How many dropped streams of a device may have work before a new stream waits for the oldest.
const MAX_ORPHANS: usize = 32;

/// The oldest may itself be waiting for the application. After this long, more are allowed.
const PATIENCE: Duration = Duration::from_secs(2);

/// The dropped streams that still have work. Each holds threads, so their number is bounded.
#[derive(Default)]
pub(crate) struct Orphans(Mutex<Unfinished>);

#[derive(Default)]
struct Unfinished {
    /// The end of each one's work, the oldest first.
    ends: BTreeMap<u64, Event>,
    next_key: u64,
    /// How many more than [`MAX_ORPHANS`] are allowed, until all have ended.
    excess: usize,
}

impl Orphans {
    /// Keeps a program that makes a stream for each task from running far ahead of the device.
    pub(crate) fn make_room(&self) {
        let mut unfinished = self.0.lock();
        while unfinished.ends.len() >= MAX_ORPHANS + unfinished.excess
            && let Some((&key, oldest)) = unfinished.ends.first_key_value()
        {
            let oldest = oldest.clone();
            drop(unfinished);
            let is_stuck = oldest.wait_until(Some(Instant::now() + PATIENCE)) == Ok(false);
            unfinished = self.0.lock();
            match is_stuck {
                true => unfinished.excess = 2 * unfinished.ends.len(),
                false => drop(unfinished.ends.remove(&key)),
            }
        }
    }

    fn add(&self, end: Event) -> u64 {
        let unfinished = &mut *self.0.lock();
        unfinished.next_key += 1;
        unfinished.ends.insert(unfinished.next_key, end);
        unfinished.next_key
    }

    fn remove(&self, key: u64) {
        let mut unfinished = self.0.lock();
        unfinished.ends.remove(&key);
        if unfinished.ends.is_empty() {
            *unfinished = Unfinished {
                next_key: unfinished.next_key,
                ..Unfinished::default()
            };
        }
    }
}

impl Queue {
    /// Keeps the queue until its work has ended, and no longer.
    pub(crate) fn orphan(self: Arc<Self>) {
        self.orphaned.store(true, Ordering::Release);
        // A helper thread looks at the flag under its lock, so it sees that or the notice.
        drop(self.backlog.lock());
        self.backlog_changed.notify_one();
        drop(self.watched.lock());
        self.watched_changed.notify_one();
        self.drop_branches();
        match self.pending_work() {
            Some(end) => {
                let key = self.context.orphans.add(end.clone());
                end.on_complete(move |outcome| {
                    self.context.orphans.remove(key);
                    self.leave(outcome);
                });
            }
            None => self.leave(self.reached(self.last_tick(), Some(Duration::ZERO))),
        }
    }

    pub(crate) fn is_orphan(&self) -> bool {
        self.orphaned.load(Ordering::Acquire)
    }

    /// Passes on a result that the application is about to get.
    #[inline]
    pub(crate) fn report<T>(&self, result: Result<T>) -> Result<T> {
        result.inspect_err(|error| *self.reported.lock() = Some(error.clone()))
    }

    /// Leaves a fault to the next wait for the device, unless the application has had it.
    pub(crate) fn leave<T>(&self, outcome: Result<T>) {
        let Err(fault) = outcome else { return };
        let mut inherited = self.context.inherited_fault.lock();
        if self.reported.lock().replace(fault.clone()).as_ref() != Some(&fault) {
            inherited.get_or_insert(fault);
        }
    }
}
