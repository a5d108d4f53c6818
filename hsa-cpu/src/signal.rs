//! Signals: a 64-bit value that threads and queues change and wait for.

use std::collections::VecDeque;
use std::mem::offset_of;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use ironstone_hsa_sys::*;
use rustc_hash::FxHashSet;

use crate::status::{Result, require};
use crate::sync::Mutex;
use crate::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use crate::watch;

/// An `amd_signal_t`, which AMD's HIP runtime and device libraries reach into, and our own state.
///
/// A signal's memory is reused but never freed: whoever changes the value looks for watchers
/// afterwards, and by then a waiter may have destroyed the signal.
#[repr(C, align(64))]
#[derive(Default)]
pub(crate) struct Signal {
    kind: AtomicI64,
    pub value: AtomicI64,
    /// Always null, so that device code does not try to raise an interrupt.
    event_mailbox: u64,
    event_id: u64,
    start_time: AtomicU64,
    end_time: AtomicU64,
    reserved: [u64; 2],
    /// Whether [`watch`] holds anything for this signal.
    pub watched: AtomicBool,
    /// Whether the value's address was given out, so that it can change without notice.
    pub exposed: AtomicBool,
}

const _: () = {
    assert!(offset_of!(Signal, value) == offset_of!(amd_signal_t, __bindgen_anon_1));
    assert!(offset_of!(Signal, start_time) == offset_of!(amd_signal_t, start_ts));
    assert!(offset_of!(Signal, watched) == size_of::<amd_signal_t>());
};

#[derive(Default)]
struct Registry {
    live: FxHashSet<u64>,
    spare: VecDeque<&'static Signal>,
}

static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(Mutex::default);

impl Signal {
    pub(crate) fn create(kind: amd_signal_kind_t, value: i64) -> &'static Signal {
        let mut registry = REGISTRY.lock();
        let signal = (registry.spare.pop_front()).unwrap_or_else(|| Box::leak(Box::default()));
        signal.kind.store(kind.into(), Relaxed);
        signal.value.store(value, Relaxed);
        signal.exposed.store(false, Relaxed);
        signal.set_times(0, 0);
        registry.live.insert(signal.handle().handle);
        signal
    }

    pub(crate) fn destroy(&'static self) {
        watch::forget(self);
        let mut registry = REGISTRY.lock();
        if registry.live.remove(&self.handle().handle) {
            registry.spare.push_back(self);
        }
    }

    /// The live signal that `handle` names.
    pub(crate) fn find(handle: hsa_signal_t) -> Result<&'static Signal> {
        let live = REGISTRY.lock().live.contains(&handle.handle);
        require(live, HSA_STATUS_ERROR_INVALID_SIGNAL)?;
        // SAFETY: the registry holds only the addresses of signals.
        unsafe { Self::from_handle(handle) }.ok_or(HSA_STATUS_ERROR_INVALID_SIGNAL)
    }

    /// # Safety
    /// `handle` is 0, or has at some time named a signal.
    #[inline]
    pub(crate) unsafe fn from_handle(handle: hsa_signal_t) -> Option<&'static Signal> {
        // SAFETY: signals are never freed.
        unsafe { (handle.handle as *const Signal).as_ref() }
    }

    pub(crate) fn handle(&self) -> hsa_signal_t {
        hsa_signal_t {
            handle: std::ptr::from_ref(self) as u64,
        }
    }

    #[inline]
    pub(crate) fn load(&self) -> i64 {
        self.value.load(SeqCst)
    }

    /// Changes the value with a sequentially consistent operation, and sets off what waited.
    #[inline]
    pub(crate) fn update<T>(&self, change: impl FnOnce(&AtomicI64) -> T) -> T {
        let result = change(&self.value);
        if self.watched.load(SeqCst) {
            watch::take_met(self)
                .into_iter()
                .for_each(watch::Action::start);
        }
        result
    }

    /// Records when the command that this signal completes ran. Changing the value publishes it.
    pub(crate) fn set_times(&self, start: u64, end: u64) {
        self.start_time.store(start, Relaxed);
        self.end_time.store(end, Relaxed);
    }

    pub(crate) fn times(&self) -> (u64, u64) {
        (self.start_time.load(Relaxed), self.end_time.load(Relaxed))
    }
}

/// A test of a signal's value.
#[derive(Clone, Copy)]
pub(crate) struct Condition {
    pub signal: &'static Signal,
    pub comparison: hsa_signal_condition_t,
    pub operand: i64,
    pub mask: i64,
}

impl Condition {
    pub(crate) fn new(
        signal: &'static Signal,
        comparison: hsa_signal_condition_t,
        operand: i64,
    ) -> Self {
        Condition {
            signal,
            comparison,
            operand,
            mask: -1,
        }
    }

    /// What packets and copies ask of the signals that they depend on.
    pub(crate) fn is_zero(signal: &'static Signal) -> Self {
        Self::new(signal, HSA_SIGNAL_CONDITION_EQ, 0)
    }

    /// The signal's value, if it passes. An unknown comparison passes, so that nothing hangs.
    #[inline]
    pub(crate) fn met(&self) -> Option<i64> {
        let value = self.signal.load();
        let masked = value & self.mask;
        let passes = match self.comparison {
            HSA_SIGNAL_CONDITION_EQ => masked == self.operand,
            HSA_SIGNAL_CONDITION_NE => masked != self.operand,
            HSA_SIGNAL_CONDITION_LT => masked < self.operand,
            HSA_SIGNAL_CONDITION_GTE => masked >= self.operand,
            _ => true,
        };
        passes.then_some(value)
    }
}
