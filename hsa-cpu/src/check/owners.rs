//! Which allocations are the application's, where it made and freed them, and which it leaks.

use std::collections::BTreeMap;
use std::process;
use std::sync::OnceLock;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::check::arena::Arena;
use crate::check::callers::Callers;
use crate::check::finding::{Allocation, Finding, Kind, Memory};
use crate::check::journal::{self, Entry};
use crate::check::source::Location;

/// How many freed allocations keep their history.
const REMEMBERED: usize = 1 << 16;

static OWNERS: Mutex<Owners> = Mutex::new(Owners {
    live: BTreeMap::new(),
    freed: [BTreeMap::new(), BTreeMap::new()],
    has_exited: false,
});
/// The process that owns them. A forked child inherits the exit handler, but not the duty to free.
static PROCESS: OnceLock<u32> = OnceLock::new();

struct Owners {
    live: BTreeMap<u64, Callers>,
    /// Who allocated and who freed, in a newer generation and an older.
    freed: [BTreeMap<u64, [Callers; 2]>; 2],
    has_exited: bool,
}

pub(crate) fn note_allocated(address: u64) {
    PROCESS.get_or_init(|| {
        // SAFETY: the handler stays mapped, since the libraries are linked with `-z nodelete`.
        unsafe { libc::atexit(list_leaks) };
        process::id()
    });
    let callers = Callers::now();
    OWNERS.lock().live.insert(address, callers);
}

pub(crate) fn note_released(address: u64) {
    if PROCESS.get().is_none_or(|&id| id != process::id()) {
        return;
    }
    let callers = Callers::now();
    let mut owners = OWNERS.lock();
    let Some(allocators) = owners.live.remove(&address) else {
        return;
    };
    if owners.freed[0].len() == REMEMBERED {
        owners.freed[1] = std::mem::take(&mut owners.freed[0]);
    }
    owners.freed[0].insert(address, [allocators, callers]);
    if owners.has_exited {
        journal::append([Entry::Released(process::id(), address)]);
    }
}

/// Where the allocation at `address` was made, and where it was freed.
pub(crate) fn history(address: u64) -> [Option<Location>; 2] {
    let owners = OWNERS.lock();
    let freed = owners.freed.iter().find_map(|freed| freed.get(&address));
    let callers = match (owners.live.get(&address), freed) {
        (None, Some(both)) => both.clone().map(Some),
        (allocators, _) => [allocators.cloned(), None],
    };
    drop(owners);
    callers.map(|callers| callers?.locate())
}

/// Static destructors may run after this, so each later release takes its leak back.
extern "C" fn list_leaks() {
    let is_owner = PROCESS.get() == Some(&process::id());
    let Some(arena) = Arena::get().filter(|_| is_owner) else {
        return;
    };
    let mut owners = OWNERS.lock();
    owners.has_exited = true;
    let mut located = FxHashMap::default();
    let leaks = owners.live.iter().filter_map(|(&address, callers)| {
        let location = located.entry(callers).or_insert_with(|| callers.locate());
        let mut leak = Finding::new(Kind::Leak, location.clone().unwrap_or_default());
        let size = arena.block_near(address)?.size;
        leak.allocation = Some(Allocation::new(Memory::Global, address, size));
        Some(Entry::Unfreed(process::id(), address, leak))
    });
    journal::append(leaks);
}
