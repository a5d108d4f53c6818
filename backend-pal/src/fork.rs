//! Keeps a forked child from running a driver's exit handlers.
//!
//! NVIDIA's driver closes the device in an exit handler. A child shares the driver's files, so
//! there the handler crashes, and the parent's device is lost. Mesa's handler joins threads
//! that the child does not have, and crashes if the C library has released their stacks.

use std::ffi::{c_int, c_void};

unsafe extern "C" {
    /// glibc's `atexit`, with the exit status and an argument.
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// Makes a forked child's exit end before it reaches any handler registered so far.
pub(crate) fn skip_driver_exit_in_children() {
    extern "C" fn handler(status: c_int, parent: *mut c_void) {
        if std::process::id() as usize != parent.addr() {
            // SAFETY: neither call has preconditions. `exit` would flush too, after the handlers.
            unsafe {
                libc::fflush(std::ptr::null_mut());
                libc::_exit(status);
            }
        }
    }
    let parent = std::ptr::without_provenance_mut(std::process::id() as usize);
    // SAFETY: the handler stays mapped, since the libraries are linked with `-z nodelete`.
    unsafe { on_exit(handler, parent) };
}

#[cfg(test)]
mod tests {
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
            super::skip_driver_exit_in_children();
            // SAFETY: this process has one thread.
            status_of(&|| unsafe { libc::exit(7) })
        });
        assert_eq!(status, 7);
    }
}
