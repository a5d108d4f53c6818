//! Mapping buffers into the host's address space (sections 5.2.4 and 5.5.2).

use std::ffi::c_void;

use ironstone_core::{Address, Transfer};
use opencl_sys::*;

use crate::buffer::Buffer;
use crate::error::{Result, require};
use crate::icd::{Id, In, Out};
use crate::queue::{Command, Queue};

const WRITES: cl_map_flags = CL_MAP_WRITE | CL_MAP_WRITE_INVALIDATE_REGION;

pub(crate) struct Mapping {
    pub(crate) pointer: Address,
    /// The copy back to the device. Its destination counts from the start of the object.
    pub(crate) write_back: Option<Transfer>,
}

pub(crate) fn check_flags(flags: cl_map_flags) -> Result {
    let is_valid =
        flags == CL_MAP_WRITE_INVALIDATE_REGION || flags & !(CL_MAP_READ | CL_MAP_WRITE) == 0;
    require(is_valid, CL_INVALID_VALUE)
}

pub(crate) fn check_access(buffer: &Buffer, flags: cl_map_flags) -> Result {
    check_flags(flags)?;
    if flags & CL_MAP_READ != 0 {
        buffer.check_host_read()?;
    }
    if flags & WRITES != 0 {
        buffer.check_host_write()?;
    }
    Ok(())
}

pub(crate) fn map(
    queue: Id<Queue>,
    buffer: Id<Buffer>,
    blocking: bool,
    flags: cl_map_flags,
    offset: usize,
    size: usize,
    wait_count: u32,
    wait_list: In<cl_event>,
    event: Out<cl_event>,
) -> Result<*mut c_void> {
    let mut command = Command::new(CL_COMMAND_MAP_BUFFER, queue, wait_count, wait_list, event)?;
    let buffer = buffer.plain()?;
    let device = command.address_of(&buffer)?;
    require(size > 0, CL_INVALID_VALUE)?;
    buffer.check_range(offset, size)?;
    check_access(&buffer, flags)?;

    let (view, is_direct) = buffer.storage.host_view().map_err(|_| CL_MAP_FAILURE)?;
    let pointer = view + (buffer.offset + offset) as u64;
    if is_direct || flags == CL_MAP_WRITE_INVALIDATE_REGION {
        command.submit_marker(blocking)?;
    } else {
        let download = Transfer::linear(pointer, device + offset as u64, size as u64);
        // SAFETY: the range lies in the buffer, and so in its host view.
        unsafe { command.submit(&download.into(), blocking) }?;
    }
    let write_back = (!is_direct && flags != CL_MAP_READ)
        .then(|| Transfer::linear(offset as u64, pointer, size as u64));
    buffer.mappings.lock().push(Mapping {
        pointer,
        write_back,
    });
    Ok(pointer as *mut c_void)
}

pub(crate) fn unmap(
    queue: Id<Queue>,
    buffer: Id<Buffer>,
    pointer: In<c_void>,
    wait_count: u32,
    wait_list: In<cl_event>,
    event: Out<cl_event>,
) -> Result {
    let mut command = Command::new(
        CL_COMMAND_UNMAP_MEM_OBJECT,
        queue,
        wait_count,
        wait_list,
        event,
    )?;
    let buffer = buffer.get()?;
    let device = command.address_of(&buffer)?;
    let pointer = pointer.address()?;
    let mapping = {
        let mut mappings = buffer.mappings.lock();
        let index = mappings
            .iter()
            .rposition(|mapping| mapping.pointer == pointer);
        mappings.remove(index.ok_or(CL_INVALID_VALUE)?)
    };
    let Some(mut upload) = mapping.write_back else {
        return command.submit_marker(false);
    };
    upload.destination.address += device;
    // SAFETY: the range was checked when it was mapped.
    unsafe { command.submit(&upload.into(), false) }
}
