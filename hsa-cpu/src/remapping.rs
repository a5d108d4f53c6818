//! Moves pages into a file under threads that are writing to them.
//!
//! The pages are read-only meanwhile. A write faults, waits in the signal handler, and is repeated.

use std::cell::Cell;
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;

use crate::engine;
use crate::mapping::{Mapping, READ_WRITE};
use crate::status::{OUT_OF_RESOURCES, Result};

/// Counts the starts and the ends of moves, so it is odd during one.
static EPOCH: AtomicU64 = AtomicU64::new(0);

/// Puts `file` behind all of `mapping`, with the same contents.
pub(crate) fn move_to_file(mapping: &Mapping, file: &File) -> Result {
    static TURN: Mutex<()> = Mutex::new(());
    let _alone = TURN.lock();
    let (address, size) = (mapping.address(), mapping.size());
    engine::claim_signals();
    EPOCH.fetch_add(1, SeqCst);
    let copy = || {
        mapping.protect(address, size, libc::PROT_READ)?;
        // SAFETY: the mapping is readable, and nothing can write to it now.
        let contents = unsafe { std::slice::from_raw_parts(mapping.pointer().cast(), size) };
        file.write_all_at(contents, 0).or(Err(OUT_OF_RESOURCES))?;
        mapping.place(address, size, READ_WRITE, file.as_fd(), 0)
    };
    let moved =
        copy().or_else(|status| mapping.protect(address, size, READ_WRITE).and(Err(status)));
    EPOCH.fetch_add(1, SeqCst);
    moved
}

/// For the signal handler: waits out a move, and says whether one may have caused this thread's fault.
///
/// A true fault is thus repeated once after each move, and then reported.
pub(crate) fn may_have_interfered() -> bool {
    thread_local!(static LAST_SEEN: Cell<u64> = const { Cell::new(0) });
    loop {
        match EPOCH.load(SeqCst) {
            epoch if epoch % 2 == 0 => return LAST_SEEN.replace(epoch) != epoch,
            _ => std::thread::yield_now(),
        }
    }
}
