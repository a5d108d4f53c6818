//! The runtime's own threads, and what keeps a bug on one from reaching the application.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread::{self, Builder, JoinHandle};
use std::{io, mem, ptr};

use crate::{Error, Result, process};

/// Generated code and applications' callbacks both expect a main thread's stack.
const STACK_BYTES: usize = 8 << 20;

/// Analyses recurse over a kernel's values and blocks. Only the pages that they reach cost memory.
const TRANSLATOR_STACK_BYTES: usize = 32 << 20;

/// What the host must have to spare before a translation starts.
const TRANSLATOR_HEAP_BYTES: usize = 32 << 20;

/// The signals that a thread's own instructions raise, and that kill the process if it blocks them.
const SYNCHRONOUS_SIGNALS: [libc::c_int; 6] = [
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGFPE,
    libc::SIGILL,
    libc::SIGTRAP,
    libc::SIGSYS,
];

/// Starts a thread that takes none of the application's signals, but a profiler's.
pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    start(name, STACK_BYTES, |builder| builder.spawn(body))
}

/// Runs `work`, and turns a panic into an error.
#[inline]
pub fn contain<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| panic.downcast_ref::<&str>().copied());
        Err(Error::Internal(text.unwrap_or("a panic").into()))
    })
}

/// Runs a translator with a stack of its own, since the application's may be tiny, and turns a
/// panic into an error.
pub fn isolate<T: Send>(translate: impl FnOnce() -> T + Send) -> Result<T> {
    process::require_headroom(TRANSLATOR_STACK_BYTES + TRANSLATOR_HEAP_BYTES)?;
    thread::scope(|scope| {
        let body = || contain(|| Ok(translate()));
        let spawn = |builder: Builder| builder.spawn_scoped(scope, body);
        let ended = start("ironstone-build", TRANSLATOR_STACK_BYTES, spawn)?.join();
        ended.unwrap_or_else(|_| Err(Error::Internal("a panic".into())))
    })
}

fn start<T>(name: &str, stack: usize, spawn: impl FnOnce(Builder) -> io::Result<T>) -> Result<T> {
    let started = without_signals(|| spawn(Builder::new().name(name.into()).stack_size(stack)));
    started.map_err(|error| Error::OutOfResources(format!("cannot start a thread: {error}")))
}

/// Runs `work`, whose new threads, such as a driver's, inherit a mask like that of [`spawn`]'s.
pub fn without_signals<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: a `sigset_t` is plain data, and both sets outlive the calls.
    let original = unsafe {
        let (mut blocked, mut original) = mem::zeroed();
        libc::sigfillset(&mut blocked);
        for signal in SYNCHRONOUS_SIGNALS.into_iter().chain([libc::SIGPROF]) {
            libc::sigdelset(&mut blocked, signal);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &blocked, &mut original);
        original
    };
    let result = work();
    // SAFETY: the set is the one that the call above filled.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &original, ptr::null_mut()) };
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_translator_has_a_deep_stack_and_its_panic_is_an_error() {
        fn descend(levels: u32) -> u32 {
            let frame = std::hint::black_box([1u8; 1 << 10]);
            (levels.checked_sub(1)).map_or(0, |rest| descend(rest) + u32::from(frame[9]))
        }
        assert_eq!(isolate(|| descend(10_000)), Ok(10_000));
        let panicked = isolate(|| -> u32 { panic!("lane {}", 65) });
        assert_eq!(panicked, Err(Error::Internal("lane 65".into())));
    }
}
