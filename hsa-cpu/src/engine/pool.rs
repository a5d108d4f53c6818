//! The threads that help a caller through a range of work.
//!
//! The caller always takes part, so every queue progresses whatever the helpers are doing.

use std::cell::{Cell, OnceCell};
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Condvar, LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;
use ironstone_core::crowding::offer_core;
use ironstone_core::threads;

/// How long a thread with nothing to do spins before it sleeps.
const SPIN: Duration = Duration::from_micros(100);
/// How long it spins while others finish a job. Were it to sleep, it would be late for the next one.
const SPIN_BESIDE_WORK: Duration = Duration::from_millis(1);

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
    share(0..count as u64, &|piece| {
        piece.for_each(|index| work(index as usize));
    });
}

/// Calls `work` on pieces that together cover `range`, and returns when all are done.
pub(super) fn share(range: Range<u64>, work: &(dyn Fn(Range<u64>) + Sync)) {
    if range.is_empty() {
        return;
    }
    if range.end - range.start == 1 || most_helpers() == 0 {
        return work(range);
    }
    let work_through = |cursor: &Cursor| {
        while let Some(piece) = cursor.take(u64::MAX) {
            work(piece);
        }
    };
    lead(range, &work_through, |cursor, call_helpers| {
        call_helpers();
        work_through(cursor);
    });
}

/// Runs `own_part` on this thread, which must exhaust the cursor over `range`. Once it calls its
/// second argument, other threads may run `help`. Returns when all of them have.
pub(super) fn lead(
    range: Range<u64>,
    help: &(dyn Fn(&Cursor) + Sync),
    own_part: impl FnOnce(&Cursor, &dyn Fn()),
) {
    let job = Job {
        cursor: Cursor {
            next: CachePadded::new(AtomicU64::new(range.start)),
            end: range.end,
        },
        help,
        helpers: AtomicUsize::new(0),
        most_helpers: most_helpers(),
        owner: thread::current(),
    };
    let wanted = (range.end - range.start - 1).min(job.most_helpers as u64) as usize;
    let posting = OnceCell::new();
    own_part(&job.cursor, &|| {
        if wanted > 0 && !job.cursor.is_exhausted() {
            posting.get_or_init(|| POOL.post(&job, wanted));
        }
    });
}

fn most_helpers() -> usize {
    MOST_HELPERS.get().min(thread_count() - 1)
}

/// Hands out the pieces of a range in ascending order: large ones first, then ever smaller ones so
/// that all threads finish together.
pub(super) struct Cursor {
    next: CachePadded<AtomicU64>,
    end: u64,
}

impl Cursor {
    /// The next piece, of 1 to `most` items.
    pub(super) fn take(&self, most: u64) -> Option<Range<u64>> {
        let shares = 4 * thread_count() as u64;
        let end_of = |start: u64| start + ((self.end - start) / shares).min(most).max(1);
        let advance = |start| (start < self.end).then(|| end_of(start));
        let start = self.next.fetch_update(Relaxed, Relaxed, advance).ok()?;
        Some(start..end_of(start))
    }

    pub(super) fn is_exhausted(&self) -> bool {
        self.next.load(Relaxed) >= self.end
    }

    /// Drops all that has not been handed out.
    pub(super) fn exhaust(&self) {
        self.next.store(self.end, Relaxed);
    }
}

struct Job<'a> {
    cursor: Cursor,
    help: &'a (dyn Fn(&Cursor) + Sync),
    /// Helpers that hold a reference to this job. Raised only under the pool's lock.
    helpers: AtomicUsize,
    most_helpers: usize,
    owner: Thread,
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

    /// Joins the unfinished job with the fewest helpers.
    fn help_once(&self) -> bool {
        let board = self.board();
        let neediest = (board.jobs.iter())
            // SAFETY: a job is alive while it is on the board, and then while `helpers` counts us.
            .map(|job| unsafe { job.0.as_ref() })
            .filter(|job| !job.cursor.is_exhausted())
            .filter(|job| job.helpers.load(Relaxed) < job.most_helpers)
            .min_by_key(|job| job.helpers.load(Relaxed));
        let Some(job) = neediest else { return false };
        job.helpers.fetch_add(1, Relaxed);
        drop(board);
        (job.help)(&job.cursor);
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
}
