//! Shared virtual memory (section 5.6). It is pinned memory, which is coherent, so maps have nothing
//! to move. A device that gives pinned memory an address of its own has none.

use std::collections::BTreeMap;
use std::ffi::c_void;

use ironstone_core::{
    ALLOCATION_ALIGNMENT, Address, Allocation, Coherence, Features, MemoryKind, Operation, Transfer,
};
use opencl_sys::*;
use parking_lot::Mutex;

use crate::buffer::KERNEL_ACCESS;
use crate::context::Context;
use crate::error::{Result, require};
use crate::icd::{Id, In, Out, UserData};
use crate::queue::{Command, Queue};
use crate::transfer::{MIGRATION_FLAGS, submit_copy, submit_fill};

type FreeCallback = unsafe extern "C" fn(cl_command_queue, u32, *mut *mut c_void, *mut c_void);

/// A huge page. Larger alignments would waste too much.
const MAX_ALIGNMENT: u32 = 2 << 20;

/// A context's allocations, by the address that the application has, with the size that it asked for.
#[derive(Default)]
pub(crate) struct SharedMemory(Mutex<BTreeMap<Address, (Allocation, u64)>>);

impl SharedMemory {
    /// The bytes from `address` to the end of the allocation that holds it.
    pub(crate) fn room_at(&self, address: Address) -> Option<u64> {
        let allocations = self.0.lock();
        let (start, (_, size)) = allocations.range(..=address).next_back()?;
        (start + size).checked_sub(address).filter(|&room| room > 0)
    }

    /// A range may be the application's own memory, but may not run off the end of an allocation.
    fn check_range(&self, address: Address, size: usize) -> Result {
        require(
            self.room_at(address).is_none_or(|room| size as u64 <= room),
            CL_INVALID_VALUE,
        )
    }

    /// A range must lie in an allocation.
    fn require_range(&self, address: Address, size: usize) -> Result {
        require(
            self.room_at(address)
                .is_some_and(|room| size as u64 <= room),
            CL_INVALID_VALUE,
        )
    }

    fn take(&self, address: Address) -> Option<Allocation> {
        let (allocation, _) = self.0.lock().remove(&address)?;
        allocation.note_released();
        Some(allocation)
    }
}

pub(crate) fn require_support(context: &Context) -> Result {
    let mut devices = context.online_devices();
    require(
        devices.all(|device| device.has_shared_memory()),
        CL_INVALID_OPERATION,
    )
}

fn command(
    kind: cl_command_type,
    queue: Id<Queue>,
    wait_count: u32,
    wait_list: In<cl_event>,
    event: Out<cl_event>,
) -> Result<Command> {
    let command = Command::new(kind, queue, wait_count, wait_list, event)?;
    require_support(&command.queue.context).map(|()| command)
}

pub(crate) fn allocate(
    context: Id<Context>,
    flags: cl_svm_mem_flags,
    size: usize,
    alignment: u32,
) -> Result<*mut c_void> {
    let context = context.get()?;
    require_support(&context)?;
    context.check_allocation_size(size)?;
    let all_have = |feature| context.online_devices().all(|device| device.has(feature));
    let atomics_fit = flags & CL_MEM_SVM_FINE_GRAIN_BUFFER != 0 && all_have(Features::HOST_ATOMICS);
    let allowed = KERNEL_ACCESS
        | CL_MEM_SVM_FINE_GRAIN_BUFFER
        | if atomics_fit { CL_MEM_SVM_ATOMICS } else { 0 };
    require(
        flags & !allowed == 0 && (flags & KERNEL_ACCESS).count_ones() <= 1,
        CL_INVALID_VALUE,
    )?;
    require(
        alignment.count_ones() <= 1 && alignment <= MAX_ALIGNMENT,
        CL_INVALID_VALUE,
    )?;
    let (size, alignment) = (size as u64, ALLOCATION_ALIGNMENT.max(alignment.into()));
    // Memory is pinned for one device, and others reach it only if they reach all of the host's.
    require(
        context.online_devices().count() == 1 || all_have(Features::PAGEABLE_ACCESS),
        CL_INVALID_OPERATION,
    )?;

    let device = context
        .online_devices()
        .next()
        .ok_or(CL_INVALID_OPERATION)?;
    // Only on coarse memory do all of a GPU's own atomics work.
    let coherence = match flags & CL_MEM_SVM_ATOMICS {
        0 => Coherence::Coarse,
        _ => Coherence::Fine,
    };
    let allocation = device
        .core
        .allocate_with(
            size + alignment - ALLOCATION_ALIGNMENT,
            MemoryKind::Pinned,
            coherence,
        )
        .map_err(|error| context.report(error))?;
    allocation.note_acquired();
    let address = allocation.address().next_multiple_of(alignment);
    context
        .shared_memory
        .0
        .lock()
        .insert(address, (allocation, size));
    Ok(address as *mut c_void)
}

pub(crate) fn free(context: Id<Context>, pointer: *mut c_void) -> Result {
    let context = context.get()?;
    context.drop_when_idle(context.shared_memory.take(pointer as Address));
    Ok(())
}

pub(crate) fn enqueue_free(
    queue: Id<Queue>,
    count: u32,
    pointers: In<*mut c_void>,
    callback: Option<FreeCallback>,
    data: UserData,
    wait_count: u32,
    wait_list: In<cl_event>,
    event: Out<cl_event>,
) -> Result {
    let command = command(CL_COMMAND_SVM_FREE, queue, wait_count, wait_list, event)?;
    let pointers = pointers.optional_list(count).ok_or(CL_INVALID_VALUE)?;
    let addresses: Vec<_> = pointers.iter().map(|&pointer| pointer as Address).collect();
    let queue = command.queue.clone();
    let task = Operation::host(move || {
        let mut pointers: Vec<_> = addresses
            .iter()
            .map(|&address| address as *mut c_void)
            .collect();
        match callback {
            // SAFETY: the application gave this callback for this purpose.
            Some(callback) => unsafe {
                callback(queue.handle(), count, pointers.as_mut_ptr(), data.raw())
            },
            None => addresses
                .iter()
                .for_each(|&address| drop(queue.context.shared_memory.take(address))),
        }
        Ok(())
    });
    // SAFETY: the task reads and writes none of the memory.
    unsafe { command.submit(&task, false) }
}

pub(crate) fn copy(
    queue: Id<Queue>,
    blocking: bool,
    destination: In<c_void>,
    source: In<c_void>,
    size: usize,
    wait_count: u32,
    wait_list: In<cl_event>,
    event: Out<cl_event>,
) -> Result {
    let command = command(CL_COMMAND_SVM_MEMCPY, queue, wait_count, wait_list, event)?;
    let (destination, source) = (destination.address()?, source.address()?);
    require(
        destination.abs_diff(source) >= size as u64,
        CL_MEM_COPY_OVERLAP,
    )?;
    let shared = &command.queue.context.shared_memory;
    shared.check_range(destination, size)?;
    shared.check_range(source, size)?;
    let transfer = Transfer::linear(destination, source, size as u64);
    // SAFETY: the application keeps both ranges valid.
    unsafe { submit_copy(command, transfer, blocking) }
}

pub(crate) fn fill(
    queue: Id<Queue>,
    destination: In<c_void>,
    pattern: In<c_void>,
    pattern_size: usize,
    size: usize,
    wait_count: u32,
    wait_list: In<cl_event>,
    event: Out<cl_event>,
) -> Result {
    let command = command(CL_COMMAND_SVM_MEMFILL, queue, wait_count, wait_list, event)?;
    let destination = destination.address()?;
    require(
        destination.is_multiple_of(pattern_size as u64),
        CL_INVALID_VALUE,
    )?;
    command
        .queue
        .context
        .shared_memory
        .check_range(destination, size)?;
    // SAFETY: the application keeps the range valid.
    unsafe { submit_fill(command, destination, size, pattern, pattern_size) }
}

pub(crate) fn map(
    queue: Id<Queue>,
    blocking: bool,
    flags: cl_map_flags,
    pointer: In<c_void>,
    size: usize,
    wait_count: u32,
    wait_list: In<cl_event>,
    event: Out<cl_event>,
) -> Result {
    let command = command(CL_COMMAND_SVM_MAP, queue, wait_count, wait_list, event)?;
    crate::map::check_flags(flags)?;
    require(size > 0, CL_INVALID_VALUE)?;
    command
        .queue
        .context
        .shared_memory
        .check_range(pointer.address()?, size)?;
    command.submit_marker(blocking)
}

pub(crate) fn unmap(
    queue: Id<Queue>,
    pointer: In<c_void>,
    wait_count: u32,
    wait_list: In<cl_event>,
    event: Out<cl_event>,
) -> Result {
    let command = command(CL_COMMAND_SVM_UNMAP, queue, wait_count, wait_list, event)?;
    pointer.address()?;
    command.submit_marker(false)
}

pub(crate) fn migrate(
    queue: Id<Queue>,
    count: u32,
    pointers: In<*const c_void>,
    sizes: In<usize>,
    flags: cl_mem_migration_flags,
    wait_count: u32,
    wait_list: In<cl_event>,
    event: Out<cl_event>,
) -> Result {
    let command = command(
        CL_COMMAND_SVM_MIGRATE_MEM,
        queue,
        wait_count,
        wait_list,
        event,
    )?;
    require(flags & !MIGRATION_FLAGS == 0, CL_INVALID_VALUE)?;
    for (index, pointer) in pointers.pointers(count)?.iter().enumerate() {
        let size = sizes.slice(count as usize).map_or(0, |sizes| sizes[index]);
        command
            .queue
            .context
            .shared_memory
            .require_range(pointer.address()?, size)?;
    }
    command.submit_marker(false)
}
