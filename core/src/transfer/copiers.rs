//! Threads that help one large transfer on the host. One core copies far slower than a GPU's bus.

use std::num::NonZero;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, TryRecvError};

use super::{Run, copy_on_host};
use crate::crowding::offer_core;
use crate::threads;

/// What makes starting a thread worth its time.
const BYTES_PER_HELPER: u64 = 4 << 20;
/// Past this, memory is the limit.
const MAX_HELPERS: usize = 7;
const PIECE_BYTES: u64 = 256 << 10;
/// About what a piece takes.
const PIECE_TIME: Duration = Duration::from_micros(30);
/// The next batch comes sooner than a sleeping thread wakes.
const SPIN: Duration = Duration::from_micros(300);

/// The helpers, if any. They end when this is dropped.
pub(super) struct Copiers(Option<(Sender<Run>, Arc<Pieces>)>);

struct Pieces {
    waiting: Receiver<Run>,
    unfinished: AtomicUsize,
}

impl Copiers {
    pub(super) fn for_bytes(bytes: u64) -> Self {
        static CORES: LazyLock<usize> =
            LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get));
        let wanted = ((bytes / BYTES_PER_HELPER) as usize).min(MAX_HELPERS);
        if wanted == 0 || *CORES == 1 {
            return Self(None);
        }
        let (sender, waiting) = crossbeam_channel::unbounded();
        let unfinished = AtomicUsize::new(0);
        let pieces = Arc::new(Pieces {
            waiting,
            unfinished,
        });
        for _ in 0..wanted.min(*CORES - 1) {
            let pieces = pieces.clone();
            // Without it the copy only takes longer.
            let _ = threads::spawn("ironstone-copy", move || pieces.help());
        }
        Self(Some((sender, pieces)))
    }

    /// Returns when all runs are copied.
    ///
    /// # Safety
    /// Each run's ranges are valid, and no run writes what another reads or writes.
    pub(super) unsafe fn copy(&self, runs: impl Iterator<Item = Run>) {
        let Some((sender, pieces)) = &self.0 else {
            // SAFETY: the caller vouches for the runs.
            return runs.for_each(|run| unsafe { copy_on_host(run) });
        };
        for (to, from, size) in runs {
            for at in (0..size).step_by(PIECE_BYTES as usize) {
                pieces.unfinished.fetch_add(1, Relaxed);
                // `pieces` keeps the channel open.
                let _ = sender.send((to + at, from + at, PIECE_BYTES.min(size - at)));
            }
        }
        pieces.waiting.try_iter().for_each(|run| pieces.copy(run));
        while pieces.unfinished.load(Acquire) != 0 {
            if !offer_core(Instant::now()) {
                thread::sleep(PIECE_TIME);
            }
        }
    }
}

impl Pieces {
    fn copy(&self, run: Run) {
        // SAFETY: only `Copiers::copy` sends runs, and it waits for this one to be finished.
        unsafe { copy_on_host(run) };
        self.unfinished.fetch_sub(1, Release);
    }

    fn help(&self) {
        while let Some(run) = self.next() {
            self.copy(run);
        }
    }

    fn next(&self) -> Option<Run> {
        let spin_end = Instant::now() + SPIN;
        loop {
            let now = Instant::now();
            match self.waiting.try_recv() {
                // The thread that sends the next batch may need this very core.
                Err(TryRecvError::Empty) if now < spin_end && offer_core(now) => {}
                Err(TryRecvError::Empty) => return self.waiting.recv().ok(),
                outcome => return outcome.ok(),
            }
        }
    }
}
