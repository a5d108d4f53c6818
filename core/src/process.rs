//! What happens to the runtime when the process forks or exits.

mod last_thread;

use std::ffi::{c_int, c_void};
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Once, Weak};
use std::time::{Duration, Instant};
use std::{mem, ptr};

use parking_lot::{Mutex, RwLock};

use crate::queue::Queue;
use crate::{Context, Error, Result, messages, trace};

/// How long an exiting process waits for work in flight.
const EXIT_GRACE: Duration = Duration::from_secs(5);
/// How long it waits for a kernel that may still print, whose output would be lost.
const PRINTING_EXIT_GRACE: Duration = Duration::from_secs(30);

static FORKED: AtomicBool = AtomicBool::new(false);
static DRAINS_FIRST: AtomicBool = AtomicBool::new(false);
static EXIT_HAS_BEGUN: AtomicBool = AtomicBool::new(false);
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

/// Whether the process is known to be running its exit handlers and static destructors.
pub fn exit_has_begun() -> bool {
    EXIT_HAS_BEGUN.load(Ordering::Relaxed) || is_exiting()
}

/// Whether the process is exiting, and releases nothing more to its drivers.
pub fn is_exiting() -> bool {
    EXITING.load(Ordering::Relaxed)
}

/// Whether resources must be leaked: they are a parent's, or their driver may be gone.
pub(crate) fn must_leak() -> bool {
    FORKED.load(Ordering::Relaxed) || is_exiting()
}

/// Runs what gives resources back to a driver, on any thread, unless they must be leaked.
pub(crate) fn release(action: impl FnOnce()) {
    let releasing = (!must_leak()).then(|| RELEASING.read_recursive());
    if releasing.is_none() || must_leak() {
        return mem::forget(action);
    }
    action();
}

/// Runs what reads a driver's memory, unless the process is exiting. An exit waits for it.
pub(crate) fn unless_exiting<T>(action: impl FnOnce() -> T) -> Option<T> {
    let _releasing = RELEASING.read_recursive();
    (!is_exiting()).then(action)
}

/// Fails unless the host could give `size` more bytes now. For work that cannot stop half way.
pub(crate) fn require_headroom(size: usize) -> Result<()> {
    // SAFETY: the block is freed unused. The libraries have a reserve behind `malloc`, but not this.
    let has_room = unsafe {
        // The optimiser would assume that an unused allocation succeeds.
        let probe = std::hint::black_box(libc::aligned_alloc(16, size.max(1).next_multiple_of(16)));
        libc::free(probe);
        !probe.is_null()
    };
    let size = size as u64;
    has_room.then_some(()).ok_or(Error::OutOfMemory { size })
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
    notice_start_of_exit();
    last_thread::watch_this_thread();
    let mut contexts = CONTEXTS.lock();
    contexts.retain(|context| context.strong_count() > 0);
    contexts.push(Arc::downgrade(context));
}

/// Exit handlers run last in, first out, so this is called once a driver is open: the work then
/// ends before that driver's own handlers take it apart. Each context registers, since each may
/// have opened another driver; the latest registration does the work for all.
pub(crate) fn drain_at_exit(context: &Context) {
    extern "C" fn before_drivers() {
        if !must_leak() {
            drain();
            trace::flush();
            EXITING.store(true, Ordering::Relaxed);
            drop(RELEASING.try_write_for(EXIT_GRACE));
        }
    }
    context.at_exit.call_once(|| {
        // SAFETY: the handler stays mapped, since the libraries are linked with `-z nodelete`.
        unsafe { libc::atexit(before_drivers) };
    });
}

/// Has work in flight end before any exit handler runs. That is for a driver which compiles on a
/// thread of its own, and so keeps registering handlers that would run before ours.
pub fn drain_first_at_exit() {
    DRAINS_FIRST.store(true, Ordering::Relaxed);
    notice_start_of_exit();
}

/// What comes before any exit handler.
fn begin_exit() {
    if DRAINS_FIRST.load(Ordering::Relaxed) && !must_leak() {
        drain();
    }
    EXIT_HAS_BEGUN.store(true, Ordering::Relaxed);
}

/// Newer C libraries run the main thread's thread-local destructors on `pthread_exit` too.
fn resume_after_main() {
    EXIT_HAS_BEGUN.store(false, Ordering::Relaxed);
}

/// `exit` runs its caller's thread-local destructors before any handler, so the main thread's tell
/// of an exit. On any other thread, this does nothing.
fn notice_start_of_exit() {
    type Destructor = extern "C" fn(*mut c_void);
    type Register = extern "C" fn(Destructor, *mut c_void, *const c_void) -> c_int;
    extern "C" fn before_handlers(_: *mut c_void) {
        begin_exit();
    }
    static REGISTERED: Once = Once::new();
    // SAFETY: the function has this type in glibc, and takes any address in the caller's library.
    // It is looked up by name, since the libraries hide it from Rust's own thread-locals.
    unsafe {
        if libc::gettid() == libc::getpid() {
            REGISTERED.call_once(|| {
                let found = libc::dlsym(libc::RTLD_DEFAULT, c"__cxa_thread_atexit_impl".as_ptr());
                let register = mem::transmute::<*mut c_void, Option<Register>>(found);
                let library = (&raw const REGISTERED).cast();
                register.map(|register| register(before_handlers, ptr::null_mut(), library));
            });
        }
    }
}

/// The dynamic loader calls this after every exit handler and static destructor, which may have
/// queued work of their own.
#[used]
#[unsafe(link_section = ".fini_array")]
static LAST_OF_ALL: extern "C" fn() = {
    extern "C" fn after_destructors() {
        if is_exiting() && check_process().is_ok() {
            drain();
        }
        trace::finish();
    }
    after_destructors
};

/// Waits for the work in flight, unless it has been given up on already.
fn drain() {
    static GAVE_UP: AtomicBool = AtomicBool::new(false);
    if GAVE_UP.load(Ordering::Relaxed) {
        return;
    }
    let started = Instant::now();
    let contexts: Vec<_> = CONTEXTS.lock().iter().filter_map(Weak::upgrade).collect();
    let queues = contexts.iter().flat_map(|context| context.queues());
    let is_stuck = |queue: &Arc<Queue>| {
        let has_drained = queue.drain(started + EXIT_GRACE)
            || (queue.may_print() && queue.drain(started + PRINTING_EXIT_GRACE));
        !has_drained
    };
    if queues.filter(is_stuck).count() > 0 {
        GAVE_UP.store(true, Ordering::Relaxed);
        let waited = started.elapsed().as_secs();
        let message = format!("ironstone: exiting with work still running after {waited} s\n");
        let _ = std::io::stderr().write_all(message.as_bytes());
    }
    for context in &contexts {
        let fault = context.inherited_fault.try_lock_for(EXIT_GRACE);
        if let Some(fault) = fault.and_then(|mut fault| fault.take()) {
            messages::explain_fault(&fault);
        }
    }
}
