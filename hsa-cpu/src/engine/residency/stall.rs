//! How the threads of a dispatch agree that it is stalled, and that more workgroups must start.
//!
//! One thread's workgroups may spin only because another thread has lost its core. So each must
//! have seen all of its own spin since any last made progress.

use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use ironstone_hsa_sys::translation::RESIDENT_WORKGROUPS;
use parking_lot::Mutex;

use crate::engine::pool::thread_count;

#[derive(Default)]
pub(super) struct Stall {
    threads: AtomicUsize,
    coroutines: AtomicUsize,
    vote: Mutex<Vote>,
}

#[derive(Default)]
struct Vote {
    /// Progress voids the vote, and starts the next.
    number: u64,
    stalled_threads: usize,
    /// How many workgroups each thread may hold. All have the same, which keeps their loads even.
    allowance: usize,
}

impl Vote {
    fn restart(&mut self, allowance: usize) {
        *self = Vote {
            number: self.number + 1,
            stalled_threads: 0,
            allowance,
        };
    }
}

/// What a thread's workgroups have done since it last looked at the vote.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Progress {
    None,
    Worked,
    Ended,
}

/// One thread of the dispatch.
pub(super) struct Member<'a> {
    stall: &'a Stall,
    progress: Cell<Progress>,
    /// The number of the vote that it last saw, and whether it is counted in that one.
    seen: Cell<(u64, bool)>,
}

impl Stall {
    pub(super) fn join(&self) -> Member<'_> {
        self.threads.fetch_add(1, Relaxed);
        Member {
            stall: self,
            progress: Cell::new(Progress::Worked),
            seen: Cell::new((0, false)),
        }
    }
}

impl Member<'_> {
    pub(super) fn note_work(&self) {
        self.progress.set(self.progress.get().max(Progress::Worked));
    }

    pub(super) fn note_end(&self) {
        self.progress.set(Progress::Ended);
    }

    /// Reports that this thread's `resident` workgroups all spin. Returns how many it may hold.
    pub(super) fn allowance_when_stalled(&self, resident: usize) -> usize {
        let mut vote = self.stall.vote.lock();
        let allowance = vote.allowance;
        match self.progress.replace(Progress::None) {
            Progress::Ended => vote.restart(0),
            Progress::Worked => vote.restart(allowance),
            Progress::None if resident >= allowance && self.seen.get() == (vote.number, false) => {
                vote.stalled_threads += 1;
                self.seen.set((vote.number, true));
            }
            Progress::None => {}
        }
        if vote.stalled_threads >= self.stall.threads.load(Relaxed) {
            vote.restart(2 * resident);
        }
        if self.seen.get().0 != vote.number {
            self.seen.set((vote.number, false));
        }
        vote.allowance
    }

    /// Counts one more coroutine, unless the dispatch has as many as it may and `must` is false.
    pub(super) fn take_place(&self, must: bool) -> bool {
        // The occupancy that is reported rounds the share of each compute unit up.
        let most = (RESIDENT_WORKGROUPS as usize).next_multiple_of(thread_count());
        let add = |count| (must || count < most).then_some(count + 1);
        (self.stall.coroutines.fetch_update(Relaxed, Relaxed, add)).is_ok()
    }

    pub(super) fn release_place(&self) {
        self.stall.coroutines.fetch_sub(1, Relaxed);
    }
}

impl Drop for Member<'_> {
    fn drop(&mut self) {
        self.stall.threads.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn more_may_start_only_when_every_thread_is_stalled() {
        let stall = Stall::default();
        let (one, other) = (stall.join(), stall.join());
        let insist = |member: &Member, resident| {
            [(); 4].map(|()| member.allowance_when_stalled(resident))[3]
        };
        assert_eq!(insist(&one, 1), 0);
        // The other's progress may be what the first was waiting for.
        assert_eq!(insist(&other, 1), 0);
        assert_eq!(insist(&one, 1), 2);
        // The first does not run ahead of a thread that has yet to use its allowance.
        assert_eq!((insist(&other, 1), insist(&one, 2)), (2, 2));
        assert_eq!(insist(&other, 2), 4);
        other.note_end();
        assert_eq!(insist(&other, 3), 0);
        drop(other);
        assert_eq!(insist(&one, 2), 4);
    }
}
