//! How far a virtual GPU has got: one signal that each of its commands decrements.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use ironstone_core::{Error, Result, Tick};
use ironstone_hsa_sys::hsa_signal_t;

use crate::runtime::Runtime;
use crate::signal::Signal;

/// The signal's value at tick 0. Values stay positive, so signed and unsigned tests agree.
const ORIGIN: i64 = 1 << 62;

pub(crate) struct Timeline {
    runtime: &'static Runtime,
    signal: Signal,
    /// The last tick that completed, and why no later one will.
    failure: OnceLock<(Tick, Error)>,
}

impl Timeline {
    pub(crate) fn new(runtime: &'static Runtime) -> Result<Self> {
        Ok(Timeline {
            runtime,
            signal: Signal::new(runtime, ORIGIN)?,
            failure: OnceLock::new(),
        })
    }

    pub(crate) fn signal(&self) -> hsa_signal_t {
        self.signal.handle()
    }

    /// The signal is under this value from `tick` on.
    pub(crate) fn bound(tick: Tick) -> i64 {
        ORIGIN - tick as i64 + 1
    }

    fn counted(&self) -> Tick {
        (ORIGIN - self.signal.load()) as Tick
    }

    pub(crate) fn reached(&self, tick: Tick) -> Result<bool> {
        // Read first: a failure is recorded before it moves the signal.
        let counted = self.counted();
        match self.failure.get() {
            Some((last, error)) if tick > *last => Err(error.clone()),
            _ => Ok(counted >= tick),
        }
    }

    pub(crate) fn wait(&self, tick: Tick, timeout: Option<Duration>) -> Result<bool> {
        let mut start = None;
        while !self.reached(tick)? {
            let mut ticks = u64::MAX;
            if let Some(timeout) = timeout {
                let left = timeout.saturating_sub(start.get_or_insert_with(Instant::now).elapsed());
                if left.is_zero() {
                    return Ok(false);
                }
                ticks = self.runtime.ticks(left);
            }
            self.signal.wait_below(Self::bound(tick), ticks);
        }
        Ok(true)
    }

    /// Fails every tick that has not completed, and releases whoever waits for one.
    pub(crate) fn fail(&self, error: Error) {
        self.failure.get_or_init(|| (self.counted(), error));
        self.signal.store(0);
    }
}
