//! The streams on which a stream runs the independent parts of its graphs. Their failures are its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use super::Queue;
use crate::{Context, Error, Result, Stream};

#[derive(Default)]
pub(super) struct Branches {
    streams: Mutex<Vec<Arc<Stream>>>,
    /// Spares the waits of most streams the lock.
    any: AtomicBool,
}

impl Branches {
    fn all(&self) -> Vec<Arc<Stream>> {
        match self.any.load(Ordering::Acquire) {
            true => self.streams.lock().clone(),
            false => Vec::new(),
        }
    }

    /// Fails if a branch has faulted.
    pub(super) fn check(&self) -> Result<()> {
        let poll = |queue: &Queue| queue.reached(queue.last_tick(), Some(Duration::ZERO));
        (self.all().iter()).try_for_each(|branch| poll(&branch.queue).map(drop))
    }

    /// The first failure of an operation that a branch held on the host.
    pub(super) fn take_error(&self) -> Option<Error> {
        let take = |branch: &Arc<Stream>| branch.queue.backlog.lock().error.take();
        self.all().iter().map(take).fold(None, Option::or)
    }
}

impl Queue {
    /// Drops the branches of a stream that is dropped. They report no fault that it has reported.
    pub(super) fn drop_branches(&self) {
        let branches = std::mem::take(&mut *self.branches.streams.lock());
        let reported = self.reported.lock().clone();
        for branch in branches {
            (branch.queue.reported.lock()).clone_from(&reported);
        }
    }
}

impl Stream {
    /// A distinct branch for each of `contexts`. They are made at first use, and then kept.
    pub(crate) fn branches(&self, contexts: &[Arc<Context>]) -> Result<Vec<Arc<Stream>>> {
        if contexts.is_empty() {
            return Ok(Vec::new());
        }
        let branches = &self.queue.branches;
        let mut unused = branches.all();
        let branch = |context: &Arc<Context>| {
            let is_there = |branch: &Arc<Stream>| Arc::ptr_eq(branch.context(), context);
            if let Some(index) = unused.iter().position(is_there) {
                return Ok(unused.remove(index));
            }
            let new = Arc::new(self.sibling(context)?);
            branches.streams.lock().push(new.clone());
            branches.any.store(true, Ordering::Release);
            Ok(new)
        };
        contexts.iter().map(branch).collect()
    }
}
