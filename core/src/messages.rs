//! What a frontend says on standard error, where its API's code cannot tell what happened.

use std::collections::BTreeSet;
use std::io::Write;
use std::time::Duration;

use parking_lot::Mutex;

use crate::Error;

const MOST_MESSAGES: usize = 100;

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
