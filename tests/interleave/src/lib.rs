//! Stand-ins for `parking_lot`'s locks, `crossbeam`'s parker and the standard atomics, at each of
//! whose operations shuttle may switch threads.
//!
//! A crate's `sync` module swaps them in for its unit tests, so the code that is explored is the
//! code that ships. They keep no state of shuttle's, and so can live in statics. Like shuttle's own
//! atomics, they take every access as sequentially consistent.
//!
//! A timeout fires at once now and then, and otherwise only when the scenario is over. So a lost
//! wake-up is a deadlock, even where a timeout would have hidden it.

pub mod atomic;
mod locks;

use std::cell::{Cell, RefCell};
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use shuttle::rand::Rng;
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::thread::{self, Thread};
use shuttle::{Config, Runner};

pub use locks::{Condvar, Mutex, MutexGuard, Parker, Unparker};

/// How many schedules each of the two schedulers tries, unless `SHUTTLE_ITERATIONS` says otherwise.
const ITERATIONS: usize = 300;
/// How many ill-timed switches a bug may need, for the prioritising scheduler to look for it.
const BUG_DEPTH: usize = 3;

// Shuttle runs all of a scenario's threads on one of the system's.
thread_local! {
    static IS_EXPLORING: Cell<bool> = const { Cell::new(false) };
    static IS_OVER: Cell<bool> = const { Cell::new(false) };
    static BLOCKED: RefCell<Vec<Thread>> = const { RefCell::new(Vec::new()) };
}

/// Runs `scenario` under many seeded schedules, and panics if one fails or deadlocks.
pub fn explore(scenario: impl Fn() + Send + Sync + 'static) {
    // The code under test has statics.
    static TURN: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _alone = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let count = std::env::var("SHUTTLE_ITERATIONS").map_or(ITERATIONS, |n| n.parse().unwrap());
    let scenario = Arc::new(scenario);
    let run = move || {
        BLOCKED.take();
        IS_OVER.set(false);
        scenario();
        IS_OVER.set(true);
        wake_all();
    };
    let mut config = Config::new();
    config.stack_size = 1 << 20;
    IS_EXPLORING.set(true);
    Runner::new(RandomScheduler::new_from_seed(1, count), config.clone()).run(run.clone());
    Runner::new(PctScheduler::new_from_seed(1, BUG_DEPTH, count), config).run(run);
    IS_EXPLORING.set(false);
}

pub fn is_exploring() -> bool {
    IS_EXPLORING.get() && !std::thread::panicking()
}

/// Starts a thread of the scenario's. It must end once the scenario is over.
pub fn spawn<T: Send + 'static>(
    body: impl FnOnce() -> T + Send + 'static,
) -> thread::JoinHandle<T> {
    thread::spawn(body)
}

/// Lets another thread run.
pub fn switch() {
    if is_exploring() {
        thread::sleep(Duration::ZERO);
    }
}

/// Blocks until `is_ready`. Whoever makes it so calls [`wake_all`].
pub fn block_until(mut is_ready: impl FnMut() -> bool) {
    while !is_ready() {
        if IS_EXPLORING.get() {
            // Shuttle also wakes a parked thread for no reason.
            let current = thread::current();
            BLOCKED.with_borrow_mut(|blocked| {
                blocked.retain(|other| other.id() != current.id());
                blocked.push(current);
            });
            thread::park();
        } else {
            std::thread::yield_now();
        }
    }
}

/// As [`block_until`], for a wait that has a `timeout`. Says whether `is_ready` came true.
pub fn block_for(timeout: Option<Duration>, mut is_ready: impl FnMut() -> bool) -> bool {
    let expires_early = || is_exploring() && shuttle::rand::thread_rng().gen_ratio(1, 8);
    match timeout {
        None => block_until(&mut is_ready),
        Some(timeout) if timeout.is_zero() || expires_early() => switch(),
        Some(_) => block_until(|| is_ready() || IS_OVER.get()),
    }
    is_ready()
}

/// Has every blocked thread test its condition again.
pub fn wake_all() {
    if is_exploring() {
        BLOCKED.take().iter().for_each(Thread::unpark);
    }
}
