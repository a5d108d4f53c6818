//! The threads that help a caller through a range of work.
//!
//! The caller always takes part, so every queue progresses whatever the helpers are doing.

use std::cell::Cell;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Condvar, LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;
use ironstone_core::threads;

use crate::crowding::offer_core;

/// How long a thread with nothing to do spins before it sleeps.
const SPIN: Duration = Duration::from_micros(100);
/// How long it spins while others finish a job. Were it to sleep, it would be late for the next one.
const SPIN_BESIDE_WORK: Duration = Duration::from_millis(1);

/// How a range is cut up. Pieces are always handed out in ascending order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pieces {
    /// Large pieces first, then ever smaller ones so that all threads finish together.
    Shrinking,
    /// One item at a time, for items that may wait for each other.
    Single,
}

/// The number of threads that work on one range, the caller included.
pub(crate) fn thread_count() -> usize {
    static COUNT: LazyLock<usize> =
        LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));
    *COUNT
}

thread_local! {
    static MOST_HELPERS: Cell<usize> = const { Cell::new(usize::MAX) };
}

/// From now on, at most this many threads work on a range of the calling thread's.
pub(crate) fn limit_threads(count: usize) {
    MOST_HELPERS.set(count.saturating_sub(1));
}

/// Calls `work` once for each index below `count`, on all cores, and returns when all are done.
pub(crate) fn parallel_for(count: usize, work: &(dyn Fn(usize) + Sync)) {
    share(0..count as u64, Pieces::Shrinking, &|piece| {
        piece.for_each(|index| work(index as usize));
    });
}

/// Calls `work` on pieces that together cover `range`, and returns when all are done.
pub(super) fn share(range: Range<u64>, pieces: Pieces, work: &(dyn Fn(Range<u64>) + Sync)) {
    if range.is_empty() {
        return;
    }
    let most_helpers = MOST_HELPERS.get().min(thread_count() - 1);
    let wanted_helpers = (range.end - range.start - 1).min(most_helpers as u64);
    if wanted_helpers == 0 {
        return work(range);
    }
    let job = Job {
        next: CachePadded::new(AtomicU64::new(range.start)),
        end: range.end,
        pieces,
        work,
        helpers: AtomicUsize::new(0),
        most_helpers,
        owner: thread::current(),
    };
    let _posting = POOL.post(&job, wanted_helpers as usize);
    job.work_through();
}

struct Job<'a> {
    next: CachePadded<AtomicU64>,
    end: u64,
    pieces: Pieces,
    work: &'a (dyn Fn(Range<u64>) + Sync),
    /// Helpers that hold a reference to this job. Raised only under the pool's lock.
    helpers: AtomicUsize,
    most_helpers: usize,
    owner: Thread,
}

impl Job<'_> {
    fn piece_length(&self, start: u64) -> u64 {
        match self.pieces {
            Pieces::Shrinking => ((self.end - start) / (4 * thread_count() as u64)).max(1),
            Pieces::Single => 1,
        }
    }

    fn work_through(&self) {
        let advance = |start| (start < self.end).then(|| start + self.piece_length(start));
        while let Ok(start) = self.next.fetch_update(Relaxed, Relaxed, advance) {
            (self.work)(start..start + self.piece_length(start));
        }
    }

    fn has_work(&self) -> bool {
        self.next.load(Relaxed) < self.end
    }
}

/// A job on its owner's stack, which [`Posting`] keeps alive while anyone can reach it.
#[derive(Clone, Copy, PartialEq)]
struct JobPointer(NonNull<Job<'static>>);

// SAFETY: `Job` is `Sync`, and the pointer is only ever used as a shared reference.
unsafe impl Send for JobPointer {}

struct Pool {
    board: Mutex<Board>,
    /// Counts postings, so that spinning helpers need not take the lock.
    postings: CachePadded<AtomicU64>,
    /// The jobs that some thread is still working on.
    running: CachePadded<AtomicUsize>,
    /// The standard one wakes all its sleepers at once, and `parking_lot`'s one after another.
    posted: Condvar,
}

struct Board {
    /// The oldest first.
    jobs: Vec<JobPointer>,
    helpers: usize,
    sleepers: usize,
}

static POOL: Pool = Pool {
    board: Mutex::new(Board {
        jobs: Vec::new(),
        helpers: 0,
        sleepers: 0,
    }),
    postings: CachePadded::new(AtomicU64::new(0)),
    running: CachePadded::new(AtomicUsize::new(0)),
    posted: Condvar::new(),
};

impl Pool {
    fn board(&self) -> MutexGuard<'_, Board> {
        self.board.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn post<'a>(&'static self, job: &'a Job<'a>, wanted_helpers: usize) -> Posting<'a> {
        let mut board = self.board();
        board.jobs.push(JobPointer(NonNull::from(job).cast()));
        self.postings.fetch_add(1, Release);
        self.running.fetch_add(1, Relaxed);
        self.start_helpers(&mut board);
        let sleepers = board.sleepers;
        drop(board);
        if wanted_helpers < sleepers {
            (0..wanted_helpers).for_each(|_| self.posted.notify_one());
        } else if sleepers > 0 {
            self.posted.notify_all();
        }
        Posting(job)
    }

    /// Starts those that are missing. One that cannot be started is tried again by the next job.
    fn start_helpers(&'static self, board: &mut Board) {
        while board.helpers + 1 < thread_count() {
            let name = format!("ironstone-cpu{}", board.helpers + 1);
            if let Err(error) = threads::spawn(&name, || self.help_for_ever()) {
                return tracing::warn!(%error, "cannot start a thread; this kernel has fewer cores");
            }
            board.helpers += 1;
        }
    }

    fn help_for_ever(&self) {
        loop {
            let seen = self.postings.load(Acquire);
            if self.help_once() || spin_until(|| self.postings.load(Relaxed) != seen) {
                continue;
            }
            let mut board = self.board();
            if self.postings.load(Relaxed) == seen {
                board.sleepers += 1;
                let woken = self.posted.wait(board);
                woken.unwrap_or_else(PoisonError::into_inner).sleepers -= 1;
            }
        }
    }

    /// Joins the oldest unfinished job whose items may wait for each other, or else the one with
    /// the fewest helpers. Two of the former that shared the helpers could both wait for ever.
    fn help_once(&self) -> bool {
        let board = self.board();
        let neediest = (board.jobs.iter())
            // SAFETY: a job is alive while it is on the board, and then while `helpers` counts us.
            .map(|job| unsafe { job.0.as_ref() })
            .filter(|job| job.has_work() && job.helpers.load(Relaxed) < job.most_helpers)
            .min_by_key(|job| match job.pieces {
                Pieces::Single => None,
                Pieces::Shrinking => Some(job.helpers.load(Relaxed)),
            });
        let Some(job) = neediest else { return false };
        job.helpers.fetch_add(1, Relaxed);
        drop(board);
        job.work_through();
        let owner = job.owner.clone();
        if job.helpers.fetch_sub(1, Release) == 1 {
            owner.unpark();
        }
        true
    }
}

/// Takes a job off the board when dropped, and waits for its helpers to leave.
struct Posting<'a>(&'a Job<'a>);

impl Drop for Posting<'_> {
    fn drop(&mut self) {
        let pointer = JobPointer(NonNull::from(self.0).cast());
        POOL.board().jobs.retain(|job| *job != pointer);
        let deserted = || self.0.helpers.load(Acquire) == 0;
        if !spin_until(deserted) {
            while !deserted() {
                thread::park();
            }
        }
        POOL.running.fetch_sub(1, Relaxed);
    }
}

/// Spins for a while, and says whether `condition` came true.
fn spin_until(condition: impl Fn() -> bool) -> bool {
    let mut times = None;
    loop {
        for _ in 0..64 {
            if condition() {
                return true;
            }
            std::hint::spin_loop();
        }
        let now = Instant::now();
        let (start, last_work) = times.get_or_insert((now, now));
        if POOL.running.load(Relaxed) > 0 {
            *last_work = now;
        }
        // The thread that would end this wait may need this very core.
        if now - *last_work > SPIN || now - *start > SPIN_BESIDE_WORK || !offer_core(now) {
            return false;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn concurrent_callers_each_get_every_index_once() {
        thread::scope(|scope| {
            for count in [0, 1, 2, 7, 1000] {
                scope.spawn(move || {
                    let visits: Vec<_> = (0..count).map(|_| AtomicUsize::new(0)).collect();
                    for _ in 0..20 {
                        parallel_for(count, &|index| _ = visits[index].fetch_add(1, Relaxed));
                    }
                    assert!(visits.iter().all(|visits| visits.load(Relaxed) == 20));
                });
            }
        });
    }

    #[test]
    fn jobs_that_each_need_every_thread_take_turns() {
        let count = thread_count() as u64;
        let meet = || {
            let arrived = AtomicU64::new(0);
            share(0..count, Pieces::Single, &|_| {
                arrived.fetch_add(1, Release);
                while arrived.load(Acquire) < count {
                    thread::yield_now();
                }
            });
            assert_eq!(arrived.into_inner(), count);
        };
        thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| (0..10).for_each(|_| meet()));
            }
        });
    }

    #[test]
    fn an_item_may_wait_for_the_one_before_it() {
        let finished = AtomicU64::new(0);
        share(0..50, Pieces::Single, &|piece| {
            for index in piece {
                while finished.load(Acquire) != index {
                    thread::yield_now();
                }
                finished.store(index + 1, Release);
            }
        });
        assert_eq!(finished.into_inner(), 50);
    }
}
