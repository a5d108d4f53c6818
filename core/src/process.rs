//! What happens to the runtime when the process forks or exits.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Once, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};

use crate::{Context, Error, Result};

/// How long an exiting process waits for work in flight.
const EXIT_GRACE: Duration = Duration::from_secs(5);

static FORKED: AtomicBool = AtomicBool::new(false);
static EXITING: AtomicBool = AtomicBool::new(false);
/// Read while a resource is given back to its driver, so that an exit can wait for that to end.
static RELEASING: RwLock<()> = RwLock::new(());
static CONTEXTS: Mutex<Vec<Weak<Context>>> = Mutex::new(Vec::new());

/// Fails in a child that was forked after the first [`Context`] was made.
///
/// The child has none of the runtime's threads, and their locks may be held for ever, so a
/// frontend asks this before it touches any state.
#[inline]
pub fn check_process() -> Result<()> {
    if FORKED.load(Ordering::Relaxed) {
        return Err(Error::Forked);
    }
    Ok(())
}

/// Whether resources must be leaked: they are a parent's, or their driver may be gone.
pub(crate) fn must_leak() -> bool {
    FORKED.load(Ordering::Relaxed) || EXITING.load(Ordering::Relaxed)
}

/// Runs what gives resources back to a driver, on any thread, unless they must be leaked.
pub(crate) fn release(action: impl FnOnce()) {
    let releasing = (!must_leak()).then(|| RELEASING.read_recursive());
    if releasing.is_none() || must_leak() {
        return std::mem::forget(action);
    }
    action();
}

/// Nanoseconds on the clock of [`Times`](crate::Times).
pub fn now() -> u64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `time` is writable, and Linux always has this clock.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub(crate) fn watch(context: &Arc<Context>) {
    static ON_FORK: Once = Once::new();
    extern "C" fn in_child() {
        FORKED.store(true, Ordering::Relaxed);
    }
    ON_FORK.call_once(|| {
        // SAFETY: the handler only stores to an atomic, which is safe after a fork.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    });
    let mut contexts = CONTEXTS.lock();
    contexts.retain(|context| context.strong_count() > 0);
    contexts.push(Arc::downgrade(context));
}

/// Exit handlers run last in, first out, so this is called once a driver is open: the work then
/// ends before that driver's own handlers take it apart. Each context registers, since each may
/// have opened another driver; the latest registration does the work for all.
pub(crate) fn drain_at_exit(context: &Context) {
    extern "C" fn drain() {
        if must_leak() {
            return;
        }
        let deadline = Instant::now() + EXIT_GRACE;
        let contexts: Vec<_> = CONTEXTS.lock().iter().filter_map(Weak::upgrade).collect();
        for queue in contexts.iter().flat_map(|context| context.queues()) {
            queue.drain(deadline);
        }
        EXITING.store(true, Ordering::Relaxed);
        drop(RELEASING.try_write_for(EXIT_GRACE));
    }
    context.at_exit.call_once(|| {
        // SAFETY: the handler stays mapped, since the libraries are linked with `-z nodelete`.
        unsafe { libc::atexit(drain) };
    });
}

pub(crate) fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result<()> {
    match std::thread::Builder::new().name(name.into()).spawn(body) {
        Ok(_) => Ok(()),
        Err(error) => Err(Error::OutOfResources(format!(
            "cannot start a thread: {error}"
        ))),
    }
}
