//! Events between processes: two counters in a memory file, which the other opens through `/proc`.

use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::MmapRaw;

use crate::abi::require;
use crate::error::{Code, Result};
use crate::memory::fill::POLL_INTERVAL;

const BEGUN: usize = 0;
const ENDED: usize = 1;
const FILE_SIZE: u64 = 16;

/// `hipIpcEventHandle_t`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct SharedHandle {
    process: u32,
    descriptor: i32,
    /// Tells the file from a later one that got the same descriptor.
    inode: u64,
    reserved: [u64; 6],
}

/// How many recordings of an event have begun, and the latest that has ended.
pub(super) struct Progress {
    file: File,
    counters: MmapRaw,
}

/// An empty file with no name, which other processes can be given.
pub(crate) fn memory_file() -> Result<File> {
    // SAFETY: the name is a C string, and a descriptor that is not negative is new, and so ours.
    unsafe {
        match libc::memfd_create(c"ironstone".as_ptr(), libc::MFD_CLOEXEC) {
            ..0 => Err(Code::OperatingSystem),
            descriptor => Ok(File::from_raw_fd(descriptor)),
        }
    }
}

impl Progress {
    pub(super) fn new() -> Result<Arc<Self>> {
        let file = memory_file()?;
        file.set_len(FILE_SIZE).or(Err(Code::OutOfMemory))?;
        Self::of(file)
    }

    pub(super) fn open(handle: &SharedHandle) -> Result<Arc<Self>> {
        if handle.process == std::process::id() {
            return Err(Code::InvalidContext);
        }
        let path = format!("/proc/{}/fd/{}", handle.process, handle.descriptor);
        // Looked at before it is opened, since a stale handle can name any kind of file.
        let found = std::fs::metadata(&path).or(Err(Code::InvalidValue))?;
        require((found.ino(), found.len()) == (handle.inode, FILE_SIZE))?;
        let file = File::options().read(true).write(true).open(path);
        Self::of(file.or(Err(Code::InvalidValue))?)
    }

    fn of(file: File) -> Result<Arc<Self>> {
        let counters = MmapRaw::map_raw(&file).or(Err(Code::OutOfMemory))?;
        Ok(Arc::new(Self { file, counters }))
    }

    pub(super) fn handle(&self) -> Result<SharedHandle> {
        Ok(SharedHandle {
            process: std::process::id(),
            descriptor: self.file.as_raw_fd(),
            inode: self.file.metadata().or(Err(Code::OperatingSystem))?.ino(),
            reserved: [0; 6],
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
