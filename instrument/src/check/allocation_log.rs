//! Which allocations are the application's, where it made and freed them, and which it leaks.

use std::collections::BTreeMap;
use std::process;
use std::sync::OnceLock;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::check::arena::Arena;
use crate::check::backtrace::Backtrace;
use crate::check::finding::{Allocation, Finding, Kind, Memory};
use crate::check::reporting::{Entry, JOURNAL};
use crate::check::{python, reachability};
use crate::debug_info::Location;

/// How many freed allocations keep their history.
const FREES_PER_GENERATION: usize = 1 << 16;

static LOG: Mutex<Log> = Mutex::new(Log {
    live: BTreeMap::new(),
    freed: [BTreeMap::new(), BTreeMap::new()],
    has_exited: false,
});
/// The process that owns them. A forked child inherits the exit handler, but not the duty to free.
static PROCESS: OnceLock<u32> = OnceLock::new();

struct Log {
    live: BTreeMap<u64, Backtrace>,
    /// Who allocated and who freed, in a newer generation and an older.
    freed: [BTreeMap<u64, [Backtrace; 2]>; 2],
    has_exited: bool,
}

pub(crate) fn note_allocated(address: u64) {
    PROCESS.get_or_init(|| {
        // SAFETY: the handler stays mapped, since the libraries are linked with `-z nodelete`.
        unsafe { libc::atexit(list_leaks) };
        process::id()
    });
    let backtrace = Backtrace::capture();
    LOG.lock().live.insert(address, backtrace);
}

pub(crate) fn note_released(address: u64) {
    if PROCESS.get().is_none_or(|&id| id != process::id()) {
        return;
    }
    let backtrace = Backtrace::capture();
    let mut log = LOG.lock();
    let Some(allocated_by) = log.live.remove(&address) else {
        return;
    };
    if log.freed[0].len() == FREES_PER_GENERATION {
        log.freed[1] = std::mem::take(&mut log.freed[0]);
    }
    log.freed[0].insert(address, [allocated_by, backtrace]);
    if log.has_exited {
        JOURNAL.append([Entry::Released(process::id(), address)]);
    }
}

/// Where the allocation at `address` was made, and where it was freed.
pub(crate) fn history(address: u64) -> [Option<Location>; 2] {
    let log = LOG.lock();
    let freed = log.freed.iter().find_map(|freed| freed.get(&address));
    let backtrace = match (log.live.get(&address), freed) {
        (None, Some(both)) => both.clone().map(Some),
        (allocated_by, _) => [allocated_by.cloned(), None],
    };
    drop(log);
    backtrace.map(|backtrace| backtrace?.locate())
}

/// Static destructors may run after this, so a later release cancels its leak in the journal.
extern "C" fn list_leaks() {
    let is_owner = PROCESS.get() == Some(&process::id());
    let Some(arena) = Arena::get().filter(|_| is_owner) else {
        return;
    };
    let mut log = LOG.lock();
    log.has_exited = true;
    // Python keeps addresses in forms that no search would know, and finalises only some objects.
    let needs_search = !log.live.is_empty() && !python::is_present();
    let reached = needs_search.then(|| reachability::reachable_allocations(arena));
    let mut located = FxHashMap::default();
    let leaks = log.live.iter().filter_map(|(&address, backtrace)| {
        let is_reachable = reached.as_ref().is_none_or(|it| it.contains(&address));
        let location = (!is_reachable).then(|| {
            let known = located.entry(&backtrace.frames);
            known.or_insert_with(|| backtrace.locate()).clone()
        });
        let mut leak = Finding::new(Kind::Leak, location.flatten().unwrap_or_default());
        let size = arena.block_near(address)?.size;
        leak.allocation = Some(Allocation::new(Memory::Global, address, size));
        Some(Entry::Unfreed {
            process: process::id(),
            leak,
            is_reachable,
        })
    });
    JOURNAL.append(leaks);
}
