//! Which stream-ordered frees come before a stream's next work, so that it may reuse their blocks.

use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::Stream;

/// A stream remembers this many others. Forgetting one only delays the reuse of its blocks.
const REMEMBERED: usize = 16;

/// A stream's first `count` frees.
#[derive(Clone, Copy)]
pub struct FreeMark {
    stream: u64,
    count: u64,
}

pub(crate) struct Frees {
    /// Never the same for two streams of a process.
    stream: u64,
    own: AtomicU64,
    /// What it has waited for through events, the latest last.
    followed: Mutex<SmallVec<[FreeMark; 2]>>,
}

impl Default for Frees {
    fn default() -> Self {
        static NEXT_STREAM: AtomicU64 = AtomicU64::new(0);
        Self {
            stream: NEXT_STREAM.fetch_add(1, Ordering::Relaxed),
            own: AtomicU64::new(0),
            followed: Mutex::default(),
        }
    }
}

impl FreeMark {
    pub fn is_of(self, stream: &Stream) -> bool {
        self.stream == stream.frees.stream
    }
}

impl Stream {
    /// The frees that an event will cover, if it is recorded after this call.
    pub fn frees_so_far(&self) -> FreeMark {
        FreeMark {
            stream: self.frees.stream,
            count: self.frees.own.load(Ordering::Acquire),
        }
    }

    /// Counts a free that has been queued.
    pub(super) fn count_free(&self) -> FreeMark {
        FreeMark {
            stream: self.frees.stream,
            count: self.frees.own.fetch_add(1, Ordering::AcqRel) + 1,
        }
    }

    /// Notes that a wait for these frees has been queued.
    pub fn follow_frees(&self, mark: FreeMark) {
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
