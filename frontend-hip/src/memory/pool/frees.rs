//! Which stream-ordered frees come before a stream's next work, so that it may reuse their blocks.

use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::stream::Stream;

/// A stream remembers this many others. Forgetting one only delays the reuse of its blocks.
const REMEMBERED: usize = 16;

/// A stream's first `count` frees.
#[derive(Clone, Copy)]
pub(crate) struct FreeMark {
    stream: u64,
    count: u64,
}

#[derive(Default)]
pub(crate) struct Frees {
    own: AtomicU64,
    /// What it has waited for through events, the latest last.
    followed: Mutex<SmallVec<[FreeMark; 2]>>,
}

impl FreeMark {
    pub(crate) fn is_of(self, stream: &Stream) -> bool {
        self.stream == stream.id
    }
}

impl Stream {
    /// The frees that an event will cover, if it is recorded after this call.
    pub(crate) fn frees_so_far(&self) -> FreeMark {
        FreeMark {
            stream: self.id,
            count: self.frees.own.load(Ordering::Acquire),
        }
    }

    /// Counts a free that has been queued.
    pub(super) fn count_free(&self) -> FreeMark {
        FreeMark {
            stream: self.id,
            count: self.frees.own.fetch_add(1, Ordering::AcqRel) + 1,
        }
    }

    /// Notes that a wait for these frees has been queued.
    pub(crate) fn follow_frees(&self, mark: FreeMark) {
        if mark.count > 0 && !self.follows(mark) {
            let mut followed = self.frees.followed.lock();
            followed.retain(|old| old.stream != mark.stream);
            if followed.len() == REMEMBERED {
                followed.remove(0);
            }
            followed.push(mark);
        }
    }

    pub(super) fn follows(&self, mark: FreeMark) -> bool {
        let covers = |known: &FreeMark| known.stream == mark.stream && known.count >= mark.count;
        self.frees.followed.lock().iter().any(covers)
    }
}
