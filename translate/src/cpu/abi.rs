//! What generated code exports, and what it expects of its caller.

use std::sync::atomic::AtomicBool;

use serde::{Deserialize, Serialize};

/// The name of the exported [`Entry`].
pub const ENTRY_SYMBOL: &str = "ironstone_run";
/// The name of the exported [`Needs`].
pub const NEEDS_SYMBOL: &str = "ironstone_needs";
/// The name of a byte that only a kernel which runs in [rows](super::rows) exports: their axis.
pub const ROW_AXIS_SYMBOL: &str = "ironstone_row_axis";

/// The most threads that a workgroup may have.
pub const MAX_WORKGROUP_THREADS: u32 = 1024;

/// Shared addresses are clamped to a window of this size, with address zero in its middle.
pub(super) const SHARED_WINDOW: u64 = 1 << 19;
/// The largest constant that is added to a shared address after that.
pub(super) const SHARED_DISPLACEMENT_LIMIT: i64 = 1 << 17;
/// How far generated code can reach on each side of its `shared` pointer. That memory must start
/// as zeros, and only generated code may write to it: reads out of range rely on the zeros.
pub const SHARED_REACH: usize = SHARED_WINDOW as usize;

/// Private bytes per lane, past the launch's size, where out-of-range accesses land.
pub const PRIVATE_SLACK: u32 = 128;

/// The rounds of a waiting loop that a wave makes before it lets others run.
pub(super) const PATIENCE: u64 = 128;

/// Runs the workgroups `first..end`, at least one, with x fastest. The three memories belong to the
/// calling thread and are aligned to 64 bytes. Returns 0, or a [trap](crate::ir::Trap::to_word).
///
/// Some stores bypass the caches. The caller makes them visible with an `sfence`.
pub type Entry = unsafe extern "C" fn(
    launch: *const Launch,
    shared: *mut u8,
    private: *mut u8,
    frames: *mut u8,
    first: u64,
    end: u64,
) -> u32;

/// What a generated kernel needs in order to run.
#[repr(C)]
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Needs {
    /// The size of `frames`, where suspended waves keep their values.
    pub frame_bytes: u32,
    /// `private` holds this many lanes, each of [`Launch::private_size`] plus [`PRIVATE_SLACK`].
    pub private_lanes: u32,
    /// The least [`Launch::private_size`].
    pub private_size: u32,
    /// Not zero if a workgroup may wait for another, or for the host.
    pub waits: u32,
    /// Not zero if it may call a function of [another code object](crate::link).
    pub calls_through_pointers: u32,
}

/// One dispatch, as generated code sees it.
#[repr(C)]
pub struct Launch {
    pub kernarg: u64,
    pub packet: u64,
    pub queue: u64,
    pub dispatch_id: u64,
    pub image_base: u64,
    /// The address of the [linked images' bases](crate::lift::KernelCode::link_table).
    pub link_table: u64,
    /// The address of a zeroed [`Status`](crate::assertion::Status).
    pub status: u64,
    /// In threads.
    pub grid: [u32; 3],
    pub workgroup_size: [u32; 3],
    pub workgroup_count: [u32; 3],
    /// Bytes per workgroup, static and dynamic.
    pub shared_size: u32,
    /// Bytes per lane, a multiple of four.
    pub private_size: u32,
    pub clock: extern "C" fn() -> u64,
    /// Called when a workgroup can only wait. If it returns true, the kernel gives up.
    pub pause: extern "C" fn(&Launch) -> bool,
    /// The caller sets it to have the kernel give up. Only the interpreter looks at it unasked.
    pub abandoned: AtomicBool,
}
