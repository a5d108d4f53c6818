//! What a frontend says on standard error, where its API's code cannot tell what happened.

use std::collections::BTreeSet;
use std::io::{IsTerminal, Write};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use parking_lot::Mutex;

use crate::{Error, demangle, threads, trace};

const MOST_MESSAGES: usize = 100;

/// A longer silence looks like a hang.
const NOTICEABLE_WAIT: Duration = Duration::from_secs(2);

/// Prints `error`, unless it is the application's own mistake, whose code says enough.
pub fn explain(error: &Error) {
    match error {
        Error::InvalidValue(_)
        | Error::OutOfMemory { .. }
        | Error::AlreadyRegistered
        | Error::SymbolNotFound(_)
        | Error::InvalidWorkGroupSize(_)
        | Error::InvalidGridSize(_)
        | Error::Cancelled(_) => tracing::debug!("{error}"),
        _ => print_once(error.to_string()),
    }
}

/// Prints `error` if it is a kernel's fault. The application may never have waited for the kernel.
pub(crate) fn explain_fault(error: &Error) {
    if matches!(error, Error::MemoryFault(_) | Error::Trap(_)) {
        explain(error);
    }
}

/// Kept while the program waits for a compiler. If that takes long, a terminal is told what for.
/// A trace shows the wait.
#[must_use]
pub struct Notice {
    _waiting: Option<Sender<()>>,
    _slice: trace::Slice,
}

impl Notice {
    pub fn of_kernel(name: &str, target: &str) -> Self {
        Self::new(|| format!("kernel {} to be built for {target}", demangle(name)))
    }

    pub fn of_source(language: &str) -> Self {
        Self::new(|| format!("{language} source to be compiled"))
    }

    fn new(what: impl Fn() -> String) -> Self {
        let start = || {
            let (what, (waiting, ended)) = (what(), mpsc::channel());
            // With no thread to be had, the work matters more than the notice.
            let _ = threads::spawn("ironstone-wait", move || {
                if ended.recv_timeout(NOTICEABLE_WAIT) == Err(RecvTimeoutError::Timeout) {
                    let _ = writeln!(std::io::stderr(), "ironstone: waiting for {what}");
                }
            });
            waiting
        };
        Notice {
            _waiting: std::io::stderr().is_terminal().then(start),
            _slice: trace::Slice::of_build(|| format!("wait for {}", what())),
        }
    }
}

/// Prints a message the first time, since a program may fail in a loop.
pub fn print_once(message: String) {
    static PRINTED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    // In a forked child, the lock's holder may be gone.
    let Some(mut printed) = PRINTED.try_lock_for(Duration::from_millis(100)) else {
        return;
    };
    if printed.len() < MOST_MESSAGES && !printed.contains(&message) {
        let _ = writeln!(std::io::stderr(), "ironstone: {message}");
        printed.insert(message);
        if printed.len() == MOST_MESSAGES {
            let _ = writeln!(
                std::io::stderr(),
                "ironstone: further messages are left out"
            );
        }
    }
}
