//! Applications' signal handlers, which run one at a time on one thread, as in ROCr.

use std::ffi::c_void;

use crate::signal::Condition;
use crate::watch::{self, Action};
use crate::worker::Worker;

static THREAD: Worker<Box<dyn FnOnce() + Send>> = Worker::new("hsa-handlers", |job| job());

pub(crate) struct Handler {
    condition: Condition,
    /// Returns whether it wants to be called again.
    callback: unsafe extern "C" fn(i64, *mut c_void) -> bool,
    argument: usize,
}

impl Handler {
    /// # Safety
    /// `callback` may be called with `argument`, on any thread, until it returns false.
    pub(crate) unsafe fn install(
        condition: Condition,
        callback: unsafe extern "C" fn(i64, *mut c_void) -> bool,
        argument: *mut c_void,
    ) {
        Handler {
            condition,
            callback,
            argument: argument as usize,
        }
        .arm();
    }

    fn arm(self) {
        watch::when(self.condition, Action::Handler(self));
    }

    pub(crate) fn start(self) {
        let value = self.condition.signal.load();
        run(move || {
            // SAFETY: promised to `install`.
            if unsafe { (self.callback)(value, self.argument as *mut c_void) } {
                self.arm();
            }
        });
    }
}

/// Runs `job` on the handlers' thread.
pub(crate) fn run(job: impl FnOnce() + Send + 'static) {
    THREAD.send(Box::new(job));
}
