//! Locks and condition variables with `parking_lot`'s interface, and a parker with `crossbeam`'s.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use parking_lot::lock_api;

use crate::{block_for, block_until, switch, wake_all};

pub type Mutex<T> = lock_api::Mutex<RawMutex, T>;
pub type MutexGuard<'a, T> = lock_api::MutexGuard<'a, RawMutex, T>;

fn time_until(deadline: Instant) -> Option<Duration> {
    Some(deadline.saturating_duration_since(Instant::now()))
}

pub struct RawMutex(AtomicBool);

// SAFETY: only the thread whose swap finds the flag clear holds the lock.
unsafe impl lock_api::RawMutex for RawMutex {
    const INIT: Self = Self(AtomicBool::new(false));
    type GuardMarker = lock_api::GuardNoSend;

    fn lock(&self) {
        switch();
        block_until(|| !self.0.swap(true, SeqCst));
    }

    fn try_lock(&self) -> bool {
        switch();
        !self.0.swap(true, SeqCst)
    }

    unsafe fn unlock(&self) {
        self.0.store(false, SeqCst);
        wake_all();
    }
}

// SAFETY: as above.
unsafe impl lock_api::RawMutexTimed for RawMutex {
    type Duration = Duration;
    type Instant = Instant;

    fn try_lock_for(&self, timeout: Duration) -> bool {
        block_for(Some(timeout), || !self.0.load(SeqCst)) && !self.0.swap(true, SeqCst)
    }

    fn try_lock_until(&self, deadline: Instant) -> bool {
        self.try_lock_for(time_until(deadline).unwrap_or_default())
    }
}

/// The flag of each waiter, oldest first.
#[derive(Default)]
pub struct Condvar(parking_lot::Mutex<VecDeque<Arc<AtomicBool>>>);

pub struct WaitTimeoutResult(bool);

impl WaitTimeoutResult {
    pub fn timed_out(&self) -> bool {
        self.0
    }
}

impl Condvar {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn notify_one(&self) {
        self.notify(1);
    }

    pub fn notify_all(&self) {
        self.notify(usize::MAX);
    }

    pub fn wait<T>(&self, guard: &mut MutexGuard<'_, T>) {
        self.block(guard, None);
    }

    pub fn wait_for<T>(&self, guard: &mut MutexGuard<'_, T>, time: Duration) -> WaitTimeoutResult {
        self.block(guard, Some(time))
    }

    pub fn wait_until<T>(&self, guard: &mut MutexGuard<'_, T>, end: Instant) -> WaitTimeoutResult {
        self.block(guard, time_until(end))
    }

    fn notify(&self, most: usize) {
        switch();
        let mut waiters = self.0.lock();
        let count = waiters.len().min(most);
        (waiters.drain(..count)).for_each(|waiter| waiter.store(true, SeqCst));
        drop(waiters);
        wake_all();
    }

    fn block<T>(&self, guard: &mut MutexGuard<'_, T>, time: Option<Duration>) -> WaitTimeoutResult {
        let is_notified = Arc::<AtomicBool>::default();
        self.0.lock().push_back(is_notified.clone());
        MutexGuard::unlocked(guard, || {
            let timed_out = !block_for(time, || is_notified.load(SeqCst));
            (self.0.lock()).retain(|waiter| !Arc::ptr_eq(waiter, &is_notified));
            WaitTimeoutResult(timed_out)
        })
    }
}

#[derive(Default)]
pub struct Parker(Unparker);

#[derive(Clone, Default)]
pub struct Unparker(Arc<AtomicBool>);

impl Parker {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn unparker(&self) -> &Unparker {
        &self.0
    }

    pub fn park(&self) {
        self.block(None);
    }

    pub fn park_deadline(&self, deadline: Instant) {
        self.block(time_until(deadline));
    }

    fn block(&self, timeout: Option<Duration>) {
        let token = &self.0.0;
        switch();
        block_for(timeout, || token.load(SeqCst));
        token.store(false, SeqCst);
    }
}

impl Unparker {
    pub fn unpark(&self) {
        switch();
        self.0.store(true, SeqCst);
        wake_all();
    }
}
