//! Events between processes: two counters in a memory file.

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ironstone_core::memory_file::{self, Ticket};
use memmap2::MmapRaw;

use crate::abi::require;
use crate::error::{Code, Result};
use crate::memory::word::POLL_INTERVAL;

const BEGUN: usize = 0;
const ENDED: usize = 1;
const FILE_SIZE: u64 = 16;

/// `hipIpcEventHandle_t`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct SharedHandle {
    ticket: Ticket,
    reserved: [u32; 13],
}

/// How many recordings of an event have begun, and the latest that has ended.
pub(super) struct Progress {
    file: File,
    counters: MmapRaw,
}

impl Progress {
    pub(super) fn new() -> Result<Arc<Self>> {
        Self::of(memory_file::create(FILE_SIZE).or(Err(Code::OperatingSystem))?)
    }

    pub(super) fn open(handle: &SharedHandle) -> Result<Arc<Self>> {
        if handle.ticket.process == std::process::id() {
            return Err(Code::InvalidContext);
        }
        let (file, size) = handle.ticket.open().or(Err(Code::InvalidValue))?;
        require(size == FILE_SIZE)?;
        Self::of(file)
    }

    fn of(file: File) -> Result<Arc<Self>> {
        let counters = MmapRaw::map_raw(&file).or(Err(Code::OutOfMemory))?;
        Ok(Arc::new(Self { file, counters }))
    }

    pub(super) fn handle(&self) -> Result<SharedHandle> {
        Ok(SharedHandle {
            ticket: Ticket::of(&self.file).or(Err(Code::OperatingSystem))?,
            reserved: [0; 13],
        })
    }

    fn counter(&self, index: usize) -> &AtomicU64 {
        // SAFETY: the mapping holds both counters, and every process uses them atomically.
        unsafe { AtomicU64::from_ptr(self.counters.as_mut_ptr().cast::<u64>().add(index)) }
    }

    pub(super) fn begin(self: &Arc<Self>) -> Pending {
        Pending {
            number: self.counter(BEGUN).fetch_add(1, Ordering::AcqRel) + 1,
            progress: self.clone(),
        }
    }

    /// What waits for the latest recording, unless that has ended.
    pub(super) fn outstanding(self: &Arc<Self>) -> Option<impl Fn() + use<>> {
        let (latest, progress) = (self.counter(BEGUN).load(Ordering::Acquire), self.clone());
        let has_ended = move || progress.counter(ENDED).load(Ordering::Acquire) >= latest;
        (!has_ended()).then_some(move || {
            while !has_ended() {
                std::thread::sleep(POLL_INTERVAL);
            }
        })
    }
}

/// A recording. It also ends if its stream fails and drops it, so that no process waits for ever.
pub(super) struct Pending {
    progress: Arc<Progress>,
    number: u64,
}

impl Pending {
    pub(super) fn end(&self) {
        (self.progress.counter(ENDED)).fetch_max(self.number, Ordering::AcqRel);
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.end();
    }
}
