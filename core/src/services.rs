//! What the host does for running kernels: `printf`, `assert`, `malloc` and grid barriers.

mod format;
mod hostcall;
mod printf;

use std::sync::OnceLock;

use parking_lot::Mutex;

use crate::memory::host_address;
use crate::queue::Queue;
use crate::transfer::StagingPool;
use crate::{Address, Command, Context, Grid, Memory, MemoryKind, Priority, Result};
pub(crate) use printf::PrintfBuffer;
pub use printf::print_assertion;

/// The size of the bookkeeping of the device library's `malloc`, which starts as zeros. The memory
/// that it hands out comes from hostcalls.
const HEAP_SIZE: u64 = 128 << 10;

/// What a device's queues share, each part set up by the first operation that needs it.
#[derive(Default)]
pub(crate) struct Services {
    set_up: Mutex<()>,
    hostcall: OnceLock<hostcall::Listener>,
    heap: OnceLock<Box<dyn Memory>>,
    idle_printf_buffer: Mutex<Option<PrintfBuffer>>,
    pub(crate) staging: StagingPool,
}

impl Services {
    fn get_or_make<'a, T>(
        &self,
        cell: &'a OnceLock<T>,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<&'a T> {
        if let Some(value) = cell.get() {
            return Ok(value);
        }
        let _alone = self.set_up.lock();
        match cell.get() {
            Some(value) => Ok(value),
            None => make().map(|value| cell.get_or_init(|| value)),
        }
    }
}

pub(crate) fn hostcall_buffer(queue: &Queue) -> Result<Address> {
    let (services, context) = (&queue.services, &queue.context);
    let listener = services.get_or_make(&services.hostcall, || hostcall::Listener::new(context))?;
    Ok(listener.address())
}

/// Wakes the listener, which then stays awake until each queue is past its `last_hostcall_tick`.
pub(crate) fn expect_hostcalls(queue: &Queue) {
    if let Some(listener) = queue.services.hostcall.get() {
        listener.wake();
    }
}

pub(crate) fn heap(queue: &Queue) -> Result<Address> {
    let (services, context) = (&queue.services, &queue.context);
    let heap = services.get_or_make(&services.heap, || {
        let heap = context.device.allocate(HEAP_SIZE, MemoryKind::Device)?;
        let gpu = context.device.create_virtual_gpu(Priority::Normal)?;
        let zero = Command::Fill {
            destination: heap.address(),
            size: HEAP_SIZE,
            pattern: &[0; 4],
        };
        // SAFETY: the range is the allocation, which outlives the wait.
        gpu.wait(unsafe { gpu.submit(&zero) }?, None)?;
        Ok(heap)
    })?;
    Ok(heap.address())
}

/// What the device library reads, and counts in, to make a cooperative grid wait for itself.
#[derive(Default)]
#[repr(C)]
struct GridBarrier {
    other_grids: Address,
    grid_index: u32,
    grid_count: u32,
    items_before: u64,
    items: u64,
    counters: [u32; 2],
    work_groups: u32,
}

pub(crate) fn grid_barrier(context: &Context, grid: &Grid) -> Result<Box<dyn Memory>> {
    let size = size_of::<GridBarrier>() as u64;
    let memory = context.device.allocate(size, MemoryKind::Pinned)?;
    let barrier = GridBarrier {
        work_groups: grid.work_groups() as u32,
        ..GridBarrier::default()
    };
    // SAFETY: the host reaches pinned memory, and no kernel knows it yet.
    unsafe { (host_address(&*memory) as *mut GridBarrier).write(barrier) };
    Ok(memory)
}
