//! The fixed addresses at which gdb finds the thread that is presented.

use std::io;
use std::sync::LazyLock;

use ironstone_translate::lift::Apertures;
use parking_lot::Mutex;

/// Real addresses, unlike the hardware's, so that gdb can follow a pointer into either memory. They
/// lie above a sanitizer's shadow, and below where Linux maps things.
pub(crate) const APERTURES: Apertures = Apertures {
    shared: 0x3000,
    private: 0x3001,
};
pub(super) const SHARED: u64 = (APERTURES.shared as u64) << 32;
pub(super) const PRIVATE: u64 = (APERTURES.private as u64) << 32;
pub(super) const VIEW: u64 = 0x3002 << 32;

/// More than a workgroup's shared memory, or a thread's private memory.
const WINDOW_SIZE: usize = 1 << 20;

pub(super) const SCALAR_REGISTERS: usize = 128;
pub(super) const VECTOR_REGISTERS: usize = 512;

/// Why the runtime, and not a breakpoint, stops the program. The extension has a message for each.
#[derive(Clone, Copy)]
pub(crate) enum Reason {
    Fault = 1,
    Trap,
    StackOverflow,
    Finding,
    Switched,
    NoSuchThread,
    BlockHasRun,
}

/// The extension reads the words up to `registers` by their positions.
#[repr(C)]
pub(super) struct View {
    pub is_presenting: u32,
    /// The extension sets it when the user sees a stop.
    pub has_stopped: u32,
    /// The extension sets it, and the next two, to see another thread.
    pub is_switching: u32,
    pub wanted_block: [u32; 3],
    pub wanted_thread: [u32; 3],
    /// Zero, or a [`Reason`].
    pub reason: u32,
    pub is_active: u32,
    pub has_ended: u32,
    pub block: [u32; 3],
    pub thread: [u32; 3],
    pub fault_address: u64,
    pub block_size: [u32; 3],
    pub block_counts: [u32; 3],
    pub wave_size: u32,
    pub registers: Registers,
}

/// The variable `amd`.
#[repr(C)]
pub(super) struct Registers {
    pub pc: u64,
    pub exec: u64,
    pub vcc: u64,
    pub dynamic_shared: u64,
    pub m0: u32,
    pub scc: u32,
    pub wave: u32,
    pub lane: u32,
    pub s: [u32; SCALAR_REGISTERS],
    pub v: [u32; VECTOR_REGISTERS],
}

pub(super) struct Windows {
    pub view: &'static mut View,
    pub shared: &'static mut [u8],
    pub private: &'static mut [u8],
}

/// One thread is presented at a time.
pub(super) static WINDOWS: LazyLock<io::Result<Mutex<Windows>>> = LazyLock::new(|| {
    let [view, shared, private] = [VIEW, SHARED, PRIVATE].map(map);
    // SAFETY: each is a new mapping of zeros, large enough, and never unmapped.
    Ok(Mutex::new(unsafe {
        Windows {
            view: &mut *view?.cast(),
            shared: std::slice::from_raw_parts_mut(shared?, WINDOW_SIZE),
            private: std::slice::from_raw_parts_mut(private?, WINDOW_SIZE),
        }
    }))
});

fn map(address: u64) -> io::Result<*mut u8> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: nothing is replaced.
    match unsafe { libc::mmap(address as _, WINDOW_SIZE, access, flags, -1, 0) } {
        libc::MAP_FAILED => Err(io::Error::last_os_error()),
        start => Ok(start.cast()),
    }
}
