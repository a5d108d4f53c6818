//! Reading, writing, copying, filling and migrating buffers (sections 5.2.2, 5.2.3 and 5.5.4).

mod rectangle;

use std::ffi::c_void;
use std::sync::Arc;

use ironstone_core::{Address, Fill, Region, Transfer};
use opencl_sys::*;

use self::rectangle::Rectangle;
use crate::buffer::Buffer;
use crate::error::{Result, report, require};
use crate::icd::{Id, In, Out};
use crate::queue::{Command, Queue};

pub(crate) const MIGRATION_FLAGS: cl_mem_migration_flags =
    CL_MIGRATE_MEM_OBJECT_HOST | CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED;

/// The ways in which bytes pass between a memory object and the host, as a call's `READS`.
pub(crate) const READ: bool = true;
pub(crate) const WRITE: bool = false;

/// The copy from `buffer` to the host or the other way, if its flags allow that.
pub(crate) fn directed<const READS: bool>(
    buffer: &Buffer,
    device: Region,
    host: Region,
    extent: [u64; 3],
) -> Result<Transfer> {
    let (destination, source) = match READS {
        READ => buffer.check_host_read().map(|()| (host, device))?,
        WRITE => buffer.check_host_write().map(|()| (device, host))?,
    };
    Ok(Transfer {
        destination,
        source,
        extent,
    })
}

fn exchange<const READS: bool>(
    mut command: Command,
    (buffer, in_buffer): (Id<Buffer>, Rectangle),
    (pointer, in_host): (In<c_void>, Rectangle),
    blocking: bool,
) -> Result {
    let buffer = buffer.plain()?;
    let device = in_buffer.at(command.address_of(&buffer)?)?;
    in_buffer.check_within(&buffer)?;
    let host = in_host.at(pointer.address()?)?;
    let transfer = directed::<READS>(&buffer, device, host, in_buffer.extent)?;
    // SAFETY: the buffer's range was checked, and the application keeps its own memory valid.
    unsafe { submit_copy(command, transfer, blocking) }
}

fn copy_between(
    mut command: Command,
    source: (Id<Buffer>, Rectangle),
    destination: (Id<Buffer>, Rectangle),
) -> Result {
    let (from, to) = (source.1, destination.1);
    let (source, destination) = (source.0.plain()?, destination.0.plain()?);
    let transfer = Transfer {
        destination: to.at(command.address_of(&destination)?)?,
        source: from.at(command.address_of(&source)?)?,
        extent: from.extent,
    };
    from.check_within(&source)?;
    to.check_within(&destination)?;
    require(
        from.extent[0] > 0 && (source != destination || from.shares_a_pitch(&to)),
        CL_INVALID_VALUE,
    )?;
    let overlaps = Arc::ptr_eq(&source.storage, &destination.storage)
        && from.overlaps(source.offset, to, destination.offset);
    require(!overlaps, CL_MEM_COPY_OVERLAP)?;
    // SAFETY: both ranges were checked against their buffers.
    unsafe { submit_copy(command, transfer, false) }
}

/// # Safety
/// As for [`Command::submit`].
pub(crate) unsafe fn submit_copy(command: Command, transfer: Transfer, blocking: bool) -> Result {
    // A buffer may be read into the very host memory that it uses.
    if transfer.extent[0] == 0 || transfer.destination == transfer.source {
        return command.submit_marker(blocking);
    }
    // SAFETY: the caller's promise.
    unsafe { command.submit(&transfer.into(), blocking) }
}

/// # Safety
/// As for [`Command::submit`].
pub(crate) unsafe fn submit_fill(
    command: Command,
    destination: Address,
    size: usize,
    pattern: In<c_void>,
    pattern_size: usize,
) -> Result {
    require(
        pattern_size.is_power_of_two() && pattern_size <= 128,
        CL_INVALID_VALUE,
    )?;
    let pattern = pattern.cast::<u8>();
    let fill = Fill::linear(
        destination,
        size as u64,
        pattern.slice(pattern_size).ok_or(CL_INVALID_VALUE)?,
    )
    .map_err(report)?;
    if size == 0 {
        return command.submit_marker(false);
    }
    // SAFETY: the caller's promise.
    unsafe { command.submit(&fill.into(), false) }
}

pub(crate) fn linear<const READS: bool>(
    queue: Id<Queue>,
    buffer: Id<Buffer>,
    blocking: bool,
    offset: usize,
    size: usize,
    pointer: In<c_void>,
    wait_count: u32,
    wait_list: In<cl_event>,
    event: Out<cl_event>,
) -> Result {
    let kind = match READS {
        READ => CL_COMMAND_READ_BUFFER,
        WRITE => CL_COMMAND_WRITE_BUFFER,
    };
    let command = Command::new(kind, queue, wait_count, wait_list, event)?;
    let (device, host) = (Rectangle::linear(offset, size), Rectangle::linear(0, size));
    exchange::<READS>(command, (buffer, device), (pointer, host), blocking)
}

pub(crate) fn copy(
    queue: Id<Queue>,
    source: Id<Buffer>,
    destination: Id<Buffer>,
    source_offset: usize,
    destination_offset: usize,
    size: usize,
    wait_count: u32,
    wait_list: In<cl_event>,
    event: Out<cl_event>,
) -> Result {
    let command = Command::new(CL_COMMAND_COPY_BUFFER, queue, wait_count, wait_list, event)?;
    let (from, to) = (
        Rectangle::linear(source_offset, size),
        Rectangle::linear(destination_offset, size),
    );
    copy_between(command, (source, from), (destination, to))
}

pub(crate) fn rectangle<const READS: bool>(
    queue: Id<Queue>,
    buffer: Id<Buffer>,
    blocking: bool,
    buffer_origin: In<usize>,
    host_origin: In<usize>,
    extent: In<usize>,
    buffer_row_pitch: usize,
    buffer_slice_pitch: usize,
    host_row_pitch: usize,
    host_slice_pitch: usize,
    pointer: In<c_void>,
    wait_count: u32,
    wait_list: In<cl_event>,
    event: Out<cl_event>,
) -> Result {
    let kind = match READS {
        READ => CL_COMMAND_READ_BUFFER_RECT,
        WRITE => CL_COMMAND_WRITE_BUFFER_RECT,
    };
    let command = Command::new(kind, queue, wait_count, wait_list, event)?;
    let device = Rectangle::from_c(
        &buffer_origin,
        &extent,
        buffer_row_pitch,
        buffer_slice_pitch,
    )?;
    let host = Rectangle::from_c(&host_origin, &extent, host_row_pitch, host_slice_pitch)?;
    exchange::<READS>(command, (buffer, device), (pointer, host), blocking)
}

pub(crate) fn copy_rectangle(
    queue: Id<Queue>,
    source: Id<Buffer>,
    destination: Id<Buffer>,
    source_origin: In<usize>,
    destination_origin: In<usize>,
    extent: In<usize>,
    source_row_pitch: usize,
    source_slice_pitch: usize,
    destination_row_pitch: usize,
    destination_slice_pitch: usize,
    wait_count: u32,
    wait_list: In<cl_event>,
    event: Out<cl_event>,
) -> Result {
    let command = Command::new(
        CL_COMMAND_COPY_BUFFER_RECT,
        queue,
        wait_count,
        wait_list,
        event,
    )?;
    let from = Rectangle::from_c(
        &source_origin,
        &extent,
        source_row_pitch,
        source_slice_pitch,
    )?;
    let to = Rectangle::from_c(
        &destination_origin,
        &extent,
        destination_row_pitch,
        destination_slice_pitch,
    )?;
    copy_between(command, (source, from), (destination, to))
}

pub(crate) fn fill(
    queue: Id<Queue>,
    buffer: Id<Buffer>,
    pattern: In<c_void>,
    pattern_size: usize,
    offset: usize,
    size: usize,
    wait_count: u32,
    wait_list: In<cl_event>,
    event: Out<cl_event>,
) -> Result {
    let mut command = Command::new(CL_COMMAND_FILL_BUFFER, queue, wait_count, wait_list, event)?;
    let buffer = buffer.plain()?;
    let start = command.address_of(&buffer)?;
    buffer.check_range(offset, size)?;
    require(offset.is_multiple_of(pattern_size), CL_INVALID_VALUE)?;
    // SAFETY: the range was checked against the buffer.
    unsafe { submit_fill(command, start + offset as u64, size, pattern, pattern_size) }
}

/// Every command brings its buffers to its device, so this one need do nothing more.
pub(crate) fn migrate(
    queue: Id<Queue>,
    count: u32,
    buffers: In<cl_mem>,
    flags: cl_mem_migration_flags,
    wait_count: u32,
    wait_list: In<cl_event>,
    event: Out<cl_event>,
) -> Result {
    let mut command = Command::new(
        CL_COMMAND_MIGRATE_MEM_OBJECTS,
        queue,
        wait_count,
        wait_list,
        event,
    )?;
    for buffer in Id::get_all(buffers.list(count)?)? {
        command.address_of(&buffer)?;
    }
    require(flags & !MIGRATION_FLAGS == 0, CL_INVALID_VALUE)?;
    command.submit_marker(false)
}
