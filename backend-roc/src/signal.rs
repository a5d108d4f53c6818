//! An owned HSA signal.

use ironstone_core::Result;
use ironstone_hsa_sys::*;

use crate::runtime::{Runtime, call};

pub(crate) struct Signal {
    runtime: &'static Runtime,
    handle: hsa_signal_t,
}

impl Signal {
    pub(crate) fn new(runtime: &'static Runtime, value: i64) -> Result<Self> {
        let mut handle = hsa_signal_t::default();
        // SAFETY: no list of consumers means any.
        unsafe {
            call!(
                runtime,
                hsa_signal_create(value, 0, std::ptr::null(), &mut handle)
            )
        }?;
        Ok(Signal { runtime, handle })
    }

    pub(crate) fn handle(&self) -> hsa_signal_t {
        self.handle
    }

    pub(crate) fn load(&self) -> i64 {
        // SAFETY: the signal is live.
        unsafe { self.runtime.api.hsa_signal_load_scacquire(self.handle) }
    }

    pub(crate) fn store(&self, value: i64) {
        // SAFETY: the signal is live.
        unsafe {
            self.runtime
                .api
                .hsa_signal_store_screlease(self.handle, value)
        }
    }

    /// Spins briefly, then sleeps, until the value is under `bound`. It may return sooner.
    pub(crate) fn wait_below(&self, bound: i64, timeout_ticks: u64) {
        let (below, blocked) = (HSA_SIGNAL_CONDITION_LT, HSA_WAIT_STATE_BLOCKED);
        // SAFETY: the signal is live.
        unsafe {
            self.runtime.api.hsa_signal_wait_scacquire(
                self.handle,
                below,
                bound,
                timeout_ticks,
                blocked,
            )
        };
    }
}

impl Drop for Signal {
    fn drop(&mut self) {
        // SAFETY: the signal is ours, and no packet that can still run names it.
        unsafe { self.runtime.api.hsa_signal_destroy(self.handle) };
    }
}
