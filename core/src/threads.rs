//! The runtime's own threads, and what keeps a bug on one from reaching the application.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, Builder, JoinHandle};
use std::{io, mem, ptr};

use parking_lot::Mutex;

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

/// Linux never raises it. A driver's threads leave it unblocked, by which they are known.
const DRIVER_MARK: libc::c_int = libc::SIGSTKFLT;

/// The IDs of the threads that [`spawn`] has started.
static OWN: Mutex<BTreeSet<libc::pid_t>> = Mutex::new(BTreeSet::new());

/// How many threads are within [`without_signals`], and so look like a driver's.
static IN_DRIVER: AtomicUsize = AtomicUsize::new(0);

/// Starts a thread that takes none of the application's signals, but a profiler's.
pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let listed = move || {
        // SAFETY: it has no precondition.
        let id = unsafe { libc::gettid() };
        OWN.lock().insert(id);
        body();
        OWN.lock().remove(&id);
    };
    start(name, STACK_BYTES, |builder| builder.spawn(listed))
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
    let builder = Builder::new().name(name.into()).stack_size(stack);
    let started = SignalMask::all_but(harmless_signals()).during(|| spawn(builder));
    started.map_err(|error| Error::OutOfResources(format!("cannot start a thread: {error}")))
}

/// Runs a driver's `work`, whose new threads inherit a mask like that of [`spawn`]'s.
pub fn without_signals<T>(work: impl FnOnce() -> T) -> T {
    IN_DRIVER.fetch_add(1, Ordering::SeqCst);
    let result = SignalMask::all_but(harmless_signals().chain([DRIVER_MARK])).during(work);
    IN_DRIVER.fetch_sub(1, Ordering::SeqCst);
    result
}

fn harmless_signals() -> impl Iterator<Item = libc::c_int> {
    SYNCHRONOUS_SIGNALS.into_iter().chain([libc::SIGPROF])
}

/// Whether a thread is the runtime's or a driver's, given the mask that `/proc` shows for it.
pub(crate) fn is_runtime_thread(id: libc::pid_t, blocked_signals: u64) -> bool {
    let drivers = [
        SignalMask::all_but(harmless_signals().chain([DRIVER_MARK])),
        // Mesa gives its threads this mask, whenever it starts them.
        SignalMask::all_but([libc::SIGSEGV, libc::SIGSYS]),
    ];
    let is_drivers = drivers.iter().any(|mask| mask.bits() == blocked_signals);
    OWN.lock().contains(&id) || (is_drivers && IN_DRIVER.load(Ordering::SeqCst) == 0)
}

/// The signals that a thread blocks.
pub(crate) struct SignalMask(libc::sigset_t);

impl SignalMask {
    pub(crate) fn current() -> Self {
        // SAFETY: a `sigset_t` is plain data, and a null set changes nothing.
        unsafe {
            let mut set = mem::zeroed();
            libc::pthread_sigmask(libc::SIG_SETMASK, ptr::null(), &mut set);
            Self(set)
        }
    }

    fn all_but(signals: impl IntoIterator<Item = libc::c_int>) -> Self {
        // SAFETY: a `sigset_t` is plain data.
        unsafe {
            let mut set = mem::zeroed();
            libc::sigfillset(&mut set);
            for signal in signals.into_iter().chain([libc::SIGKILL, libc::SIGSTOP]) {
                libc::sigdelset(&mut set, signal);
            }
            Self(set)
        }
    }

    /// Makes it the calling thread's.
    pub(crate) fn apply(&self) {
        // SAFETY: the set is valid.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, ptr::null_mut()) };
    }

    fn during<T>(&self, work: impl FnOnce() -> T) -> T {
        let original = Self::current();
        self.apply();
        let result = work();
        original.apply();
        result
    }

    /// Bit 0 stands for signal 1.
    fn bits(&self) -> u64 {
        // SAFETY: the set is valid.
        let has = |bit: &libc::c_int| unsafe { libc::sigismember(&self.0, bit + 1) } == 1;
        (0..64).filter(has).map(|bit| 1 << bit).sum()
    }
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
