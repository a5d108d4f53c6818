//! Keeps the process's threads, and its forked children, out of a driver's exit handlers' way.
//!
//! NVIDIA's driver closes the device in an exit handler, while other threads still run. So each
//! call to a GPU's driver, and each access to memory that it has mapped, needs a [`Permit`].
//!
//! A child shares the driver's files, so there that handler crashes, and the parent's device is
//! lost. Mesa's joins threads that the child does not have.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use crate::error::{Error, Result};

/// How long an exit waits for permits. A signal handler may exit while its own thread holds one.
const PATIENCE: Duration = Duration::from_secs(1);

static DRIVERS: Gate = Gate::new();

/// The number of permits that are held, and [`Self::CLOSED`].
struct Gate(AtomicUsize);

/// While this lives, the driver's exit handlers wait.
#[must_use]
pub(crate) struct Permit(Option<&'static Gate>);

impl Gate {
    const CLOSED: usize = 1 << (usize::BITS - 1);

    const fn new() -> Self {
        Self(AtomicUsize::new(0))
    }

    fn enter(&'static self) -> Result<Permit> {
        let count = |state| (state & Self::CLOSED == 0).then_some(state + 1);
        match self.0.fetch_update(Acquire, Relaxed, count) {
            Ok(_) => Ok(Permit(Some(self))),
            Err(_) => Err(Error::Exiting),
        }
    }

    fn close(&self, patience: Duration) {
        let start = Instant::now();
        if self.0.fetch_or(Self::CLOSED, Relaxed) & Self::CLOSED != 0 {
            return;
        }
        while self.0.load(Acquire) != Self::CLOSED && start.elapsed() < patience {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

impl Permit {
    /// For a driver that still works after its exit handlers.
    pub const NEEDLESS: Self = Self(None);

    /// Fails once the process is exiting. Whatever the driver holds is then left to it.
    pub fn new() -> Result<Self> {
        if ironstone_core::is_exiting() {
            return Err(Error::Exiting);
        }
        DRIVERS.enter()
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if let Some(gate) = self.0 {
            gate.0.fetch_sub(1, Release);
        }
    }
}

unsafe extern "C" {
    /// glibc's `atexit`, with the exit status and an argument.
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// Goes in front of the exit handlers registered so far. A forked child's exit ends there, and the
/// parent's waits for the permits, once the core has seen the work in flight to its end.
pub(crate) fn precede_driver_handlers() {
    extern "C" fn handler(status: c_int, parent: *mut c_void) {
        if std::process::id() as usize != parent.addr() {
            // SAFETY: neither call has preconditions. `exit` would flush too, after the handlers.
            unsafe {
                libc::fflush(std::ptr::null_mut());
                libc::_exit(status);
            }
        }
        if ironstone_core::is_exiting() {
            DRIVERS.close(PATIENCE);
        }
    }
    let parent = std::ptr::without_provenance_mut(std::process::id() as usize);
    // SAFETY: the handler stays mapped, since the libraries are linked with `-z nodelete`.
    unsafe { on_exit(handler, parent) };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn closing_waits_for_the_calls_in_progress_and_refuses_later_ones() {
        static GATE: Gate = Gate::new();
        let permit = GATE.enter().unwrap();
        let closer = std::thread::spawn(|| GATE.close(Duration::from_secs(600)));
        while GATE.enter().is_ok() {
            std::thread::yield_now();
        }
        std::thread::sleep(Duration::from_millis(20));
        assert!(!closer.is_finished());
        drop(permit);
        closer.join().unwrap();
        assert!(matches!(GATE.enter(), Err(Error::Exiting)));
    }

    #[test]
    fn a_child_keeps_its_status_and_skips_earlier_handlers() {
        // Other tests' threads may hold the C library's locks, so it forks in a process of its own.
        const NAME: &str = "a_child_keeps_its_status_and_skips_earlier_handlers";
        if std::env::var_os(NAME).is_none() {
            let mut alone = std::process::Command::new(std::env::current_exe().unwrap());
            let output = alone.arg(NAME).env(NAME, "1").output().unwrap();
            let report = String::from_utf8_lossy(&output.stdout);
            return assert!(report.contains("ok. 1 passed"), "{report}");
        }
        extern "C" fn driver() {
            // SAFETY: it has no preconditions.
            unsafe { libc::_exit(99) };
        }
        let status_of = |body: &dyn Fn() -> i32| {
            let mut status = 0;
            // SAFETY: the child only registers handlers, forks, waits and exits.
            unsafe {
                match libc::fork() {
                    0 => libc::_exit(body()),
                    child => libc::waitpid(child, &mut status, 0),
                };
            }
            libc::WEXITSTATUS(status)
        };
        let status = status_of(&|| {
            // SAFETY: the handler is a plain function.
            unsafe { libc::atexit(driver) };
            precede_driver_handlers();
            // SAFETY: this process has one thread.
            status_of(&|| unsafe { libc::exit(7) })
        });
        assert_eq!(status, 7);
    }
}
