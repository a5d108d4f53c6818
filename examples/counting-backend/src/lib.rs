//! A backend that wraps the CPU's, counts the calls that it gets, and prints the counts at exit.

use std::any::Any;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Once};
use std::time::Duration;

use ironstone::backend::{
    CodeObject, Coherence, Command, Describer, Device, Memory, MemoryKind, Priority, Program, SharingKey,
    Tick, VirtualGpu, VirtualMemory,
};
use ironstone::{Backend, DeviceInfo, Result};
// Linking the frontends makes this library a whole runtime.
use {ironstone_hip as _, ironstone_opencl as _};

ironstone::register_backend!("counting", devices);

pub static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);
pub static LOADS: AtomicU64 = AtomicU64::new(0);
pub static DISPATCHES: AtomicU64 = AtomicU64::new(0);
pub static OTHER_COMMANDS: AtomicU64 = AtomicU64::new(0);

pub fn devices() -> Result<Vec<Arc<dyn Device>>> {
    static AT_EXIT: Once = Once::new();
    // SAFETY: the library is never unloaded.
    AT_EXIT.call_once(|| _ = unsafe { libc::atexit(print_counts) });
    let devices = Backend::Cpu.devices()?.into_iter();
    Ok(devices.map(|cpu| Arc::new(Counting(cpu)) as _).collect())
}

extern "C" fn print_counts() {
    eprintln!(
        "counting: allocations {ALLOCATIONS:?}, loads {LOADS:?}, dispatches {DISPATCHES:?}, \
         other commands {OTHER_COMMANDS:?}"
    );
}

struct Counting(Arc<dyn Device>);

// SAFETY: it passes every call on to a device, and every result back.
unsafe impl Device for Counting {
    fn info(&self) -> &DeviceInfo {
        self.0.info()
    }

    fn allocate(&self, size: u64, kind: MemoryKind) -> Result<Box<dyn Memory>> {
        ALLOCATIONS.fetch_add(1, Relaxed);
        self.0.allocate(size, kind)
    }

    fn load(&self, object: &CodeObject) -> Result<Box<dyn Program>> {
        LOADS.fetch_add(1, Relaxed);
        self.0.load(object)
    }

    fn create_virtual_gpu(&self, priority: Priority) -> Result<Box<dyn VirtualGpu>> {
        Ok(Box::new(Queue(self.0.create_virtual_gpu(priority)?)))
    }

    // The rest are optional.

    fn allocate_with(
        &self,
        size: u64,
        kind: MemoryKind,
        coherence: Coherence,
    ) -> Result<Box<dyn Memory>> {
        ALLOCATIONS.fetch_add(1, Relaxed);
        self.0.allocate_with(size, kind, coherence)
    }

    unsafe fn register(&self, host: NonNull<u8>, size: u64) -> Result<Box<dyn Memory>> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.0.register(host, size) }
    }

    fn open_shared(&self, key: &SharingKey, size: u64) -> Result<Box<dyn Memory>> {
        self.0.open_shared(key, size)
    }

    fn virtual_memory(&self) -> Option<&dyn VirtualMemory> {
        self.0.virtual_memory()
    }

    fn describer(&self) -> &dyn Describer {
        self.0.describer()
    }
}

struct Queue(Box<dyn VirtualGpu>);

impl VirtualGpu for Queue {
    unsafe fn submit(&self, command: &Command<'_>) -> Result<Tick> {
        match command {
            Command::Dispatch(_) => DISPATCHES.fetch_add(1, Relaxed),
            _ => OTHER_COMMANDS.fetch_add(1, Relaxed),
        };
        // SAFETY: the caller's promise is the same.
        unsafe { self.0.submit(command) }
    }

    fn wait_for(&self, other: &dyn VirtualGpu, tick: Tick) -> Result<bool> {
        // The wrapped backend knows only its own queues.
        match (other as &dyn Any).downcast_ref::<Self>() {
            Some(other) => self.0.wait_for(&*other.0, tick),
            None => Ok(false),
        }
    }

    fn wait(&self, tick: Tick, timeout: Option<Duration>) -> Result<bool> {
        self.0.wait(tick, timeout)
    }

    fn timestamp(&self, slot: u32) -> Result<u64> {
        self.0.timestamp(slot)
    }
}
