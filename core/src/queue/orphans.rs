//! What becomes of a queue whose stream has been dropped: its work, its threads and its fault.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::Queue;
use crate::Result;

impl Queue {
    /// Keeps the queue until its work has ended, and no longer.
    pub(crate) fn orphan(self: Arc<Self>) {
        self.orphaned.store(true, Ordering::Release);
        // A helper thread looks at the flag under its lock, so it sees that or the notice.
        drop(self.backlog.lock());
        self.backlog_changed.notify_one();
        drop(self.watched.lock());
        self.watched_changed.notify_one();
        match self.pending_work() {
            Some(end) => end.on_complete(move |outcome| self.leave(outcome)),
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
