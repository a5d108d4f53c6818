//! Ends the process with the application's last thread, once `main` has called `pthread_exit`.
//!
//! The C library exits when no thread is left, which the runtime's and its drivers' would prevent.
//! They block signals too, so the process would not even die of one.

use std::ffi::c_void;
use std::sync::{Once, OnceLock};
use std::time::Duration;
use std::{fs, ptr, thread};

use crate::threads;

const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The main thread loads most libraries, and may end without ever calling this one.
#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = watch_this_thread;

/// Has the calling thread's end noticed. A key's destructor does not run on `exit`.
pub(super) extern "C" fn watch_this_thread() {
    static KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();
    // SAFETY: the destructor stays mapped, since the libraries are linked with `-z nodelete`, and
    // ignores the value.
    unsafe {
        let create = || {
            let mut key = 0;
            (libc::pthread_key_create(&mut key, Some(on_thread_end)) == 0).then_some(key)
        };
        if let Some(key) = *KEY.get_or_init(create) {
            libc::pthread_setspecific(key, ptr::dangling());
        }
    }
}

extern "C" fn on_thread_end(_: *mut c_void) {
    static STARTED: Once = Once::new();
    // SAFETY: neither has a precondition.
    let (main, own) = unsafe { (libc::getpid(), libc::gettid()) };
    let main_has_ended = || own == main || Task::read(main).is_some_and(|task| task.has_ended);
    if super::check_process().is_ok() && main_has_ended() {
        STARTED.call_once(|| {
            super::resume_after_main();
            let signals = threads::SignalMask::current();
            let _ = threads::spawn("ironstone-exit", move || {
                wait_for_application();
                // Exit handlers expect the signals of the thread that they would have run on.
                signals.apply();
                super::begin_exit();
                // SAFETY: the C library would call it now, and no application thread is left to.
                unsafe { libc::exit(0) };
            });
        });
    }
}

struct Task {
    has_ended: bool,
    blocked_signals: u64,
}

impl Task {
    fn read(id: libc::pid_t) -> Option<Self> {
        let status = fs::read(format!("/proc/self/task/{id}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let field = |name| Some(status.lines().find_map(|it| it.strip_prefix(name))?.trim());
        Some(Self {
            has_ended: field("State:")?.starts_with(['Z', 'X']),
            blocked_signals: u64::from_str_radix(field("SigBlk:")?, 16).ok()?,
        })
    }
}

/// The IDs of the threads, if none is the application's. One that ends meanwhile may have started another.
fn only_runtime_threads() -> Option<Vec<libc::pid_t>> {
    let runtime_id = |entry: std::io::Result<fs::DirEntry>| {
        let id = entry.ok()?.file_name().to_str()?.parse().ok()?;
        let task = Task::read(id)?;
        (task.has_ended || threads::is_runtime_thread(id, task.blocked_signals)).then_some(id)
    };
    let entries = fs::read_dir("/proc/self/task").ok()?;
    entries.map(runtime_id).collect()
}

/// Two looks must agree, since a list of threads is not read in one step.
fn wait_for_application() {
    let mut before = None;
    loop {
        thread::sleep(POLL_INTERVAL);
        let now = only_runtime_threads();
        if now.is_some() && now == before {
            return;
        }
        before = now;
    }
}
