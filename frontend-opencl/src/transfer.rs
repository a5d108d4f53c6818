//! Reading, writing, copying, filling and migrating buffers (sections 5.2.2, 5.2.3 and 5.5.4).

use std::ffi::c_void;
use std::sync::Arc;

use ironstone_core::{Address, Fill, Region, Transfer};
use opencl_sys::*;

use crate::buffer::Buffer;
use crate::error::{Result, report, require};
use crate::icd::{Id, In, Out};
use crate::queue::{Command, Queue};

pub(crate) const MIGRATION_FLAGS: cl_mem_migration_flags =
    CL_MIGRATE_MEM_OBJECT_HOST | CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED;

/// A box of bytes, rows and slices within linear memory.
#[derive(Clone, Copy, Debug)]
struct Rectangle {
    offset: usize,
    extent: [usize; 3],
    row_pitch: usize,
    slice_pitch: usize,
    /// Bytes from the first to just past the last.
    reach: usize,
}

impl Rectangle {
    fn linear(offset: usize, size: usize) -> Self {
        Self {
            offset,
            extent: [size, 1, 1],
            row_pitch: size,
            slice_pitch: size,
            reach: size,
        }
    }

    fn from_c(
        origin: &In<usize>,
        extent: &In<usize>,
        row_pitch: usize,
        slice_pitch: usize,
    ) -> Result<Self> {
        let rectangle = || {
            Self::new(
                origin.cast().read()?,
                extent.cast().read()?,
                row_pitch,
                slice_pitch,
            )
        };
        rectangle().ok_or(CL_INVALID_VALUE)
    }

    /// A pitch of 0 means that rows, or slices, follow each other closely.
    fn new(
        origin: [usize; 3],
        extent: [usize; 3],
        row_pitch: usize,
        slice_pitch: usize,
    ) -> Option<Self> {
        let [width, height, depth] = extent;
        let row_pitch = if row_pitch == 0 { width } else { row_pitch };
        let close_slices = row_pitch.checked_mul(height)?;
        let slice_pitch = if slice_pitch == 0 {
            close_slices
        } else {
            slice_pitch
        };
        if extent.contains(&0)
            || row_pitch < width
            || slice_pitch < close_slices
            || slice_pitch % row_pitch != 0
        {
            return None;
        }
        let offset_of = |[x, y, z]: [usize; 3]| {
            z.checked_mul(slice_pitch)?
                .checked_add(y.checked_mul(row_pitch)?)?
                .checked_add(x)
        };
        let reach = offset_of([width, height - 1, depth - 1])?;
        Some(Self {
            offset: offset_of(origin)?,
            extent,
            row_pitch,
            slice_pitch,
            reach,
        })
    }

    fn at(&self, base: Address) -> Result<Region> {
        let address = base
            .checked_add(self.offset as u64)
            .ok_or(CL_INVALID_VALUE)?;
        Ok(Region {
            address,
            row_pitch: self.row_pitch as u64,
            slice_pitch: self.slice_pitch as u64,
        })
    }

    /// Where each row starts, in ascending order.
    fn rows(self, base: usize) -> impl Iterator<Item = usize> {
        let slice = move |z| {
            (0..self.extent[1])
                .map(move |y| base + self.offset + z * self.slice_pitch + y * self.row_pitch)
        };
        (0..self.extent[2]).flat_map(slice)
    }

    /// Whether this box, at `base`, shares a byte with one of the same extent at `other_base`.
    fn overlaps(self, base: usize, other: Self, other_base: usize) -> bool {
        let (mut ours, mut theirs) = (
            self.rows(base).peekable(),
            other.rows(other_base).peekable(),
        );
        while let (Some(&a), Some(&b)) = (ours.peek(), theirs.peek()) {
            if a.abs_diff(b) < self.extent[0] {
                return true;
            }
            if a < b {
                ours.next()
            } else {
                theirs.next()
            };
        }
        false
    }
}

#[derive(Clone, Copy)]
enum Direction {
    ToHost,
    ToDevice,
}

fn exchange(
    mut command: Command,
    direction: Direction,
    (buffer, in_buffer): (Id<Buffer>, Rectangle),
    (pointer, in_host): (In<c_void>, Rectangle),
    blocking: bool,
) -> Result {
    let buffer = buffer.plain()?;
    let device = in_buffer.at(command.address_of(&buffer)?)?;
    buffer.check_range(in_buffer.offset, in_buffer.reach)?;
    let host = in_host.at(pointer.address()?)?;
    let (destination, source) = match direction {
        Direction::ToHost => buffer.check_host_read().map(|()| (host, device))?,
        Direction::ToDevice => buffer.check_host_write().map(|()| (device, host))?,
    };
    // SAFETY: the buffer's range was checked, and the application keeps its own memory valid.
    unsafe { submit_copy(command, destination, source, in_buffer.extent, blocking) }
}

fn copy_between(
    mut command: Command,
    source: (Id<Buffer>, Rectangle),
    destination: (Id<Buffer>, Rectangle),
) -> Result {
    let (from, to) = (source.1, destination.1);
    let (source, destination) = (source.0.plain()?, destination.0.plain()?);
    let regions = (
        to.at(command.address_of(&destination)?)?,
        from.at(command.address_of(&source)?)?,
    );
    source.check_range(from.offset, from.reach)?;
    destination.check_range(to.offset, to.reach)?;
    let shares_a_pitch = from.row_pitch == to.row_pitch || from.slice_pitch == to.slice_pitch;
    require(
        from.reach > 0 && (source != destination || shares_a_pitch),
        CL_INVALID_VALUE,
    )?;
    let overlaps = Arc::ptr_eq(&source.storage, &destination.storage)
        && from.overlaps(source.offset, to, destination.offset);
    require(!overlaps, CL_MEM_COPY_OVERLAP)?;
    // SAFETY: both ranges were checked against their buffers.
    unsafe { submit_copy(command, regions.0, regions.1, from.extent, false) }
}

/// # Safety
/// As for [`Command::submit`].
pub(crate) unsafe fn submit_copy(
    command: Command,
    destination: Region,
    source: Region,
    extent: [usize; 3],
    blocking: bool,
) -> Result {
    // A buffer may be read into the very host memory that it uses.
    if extent[0] == 0 || destination == source {
        return command.submit_marker(blocking);
    }
    let transfer = Transfer {
        destination,
        source,
        extent: extent.map(|length| length as u64),
    };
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

pub(crate) fn read(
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
    let command = Command::new(CL_COMMAND_READ_BUFFER, queue, wait_count, wait_list, event)?;
    let (device, host) = (Rectangle::linear(offset, size), Rectangle::linear(0, size));
    exchange(
        command,
        Direction::ToHost,
        (buffer, device),
        (pointer, host),
        blocking,
    )
}

pub(crate) fn write(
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
    let command = Command::new(CL_COMMAND_WRITE_BUFFER, queue, wait_count, wait_list, event)?;
    let (device, host) = (Rectangle::linear(offset, size), Rectangle::linear(0, size));
    exchange(
        command,
        Direction::ToDevice,
        (buffer, device),
        (pointer, host),
        blocking,
    )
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

pub(crate) fn read_rectangle(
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
    let command = Command::new(
        CL_COMMAND_READ_BUFFER_RECT,
        queue,
        wait_count,
        wait_list,
        event,
    )?;
    let device = Rectangle::from_c(
        &buffer_origin,
        &extent,
        buffer_row_pitch,
        buffer_slice_pitch,
    )?;
    let host = Rectangle::from_c(&host_origin, &extent, host_row_pitch, host_slice_pitch)?;
    exchange(
        command,
        Direction::ToHost,
        (buffer, device),
        (pointer, host),
        blocking,
    )
}

pub(crate) fn write_rectangle(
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
    let command = Command::new(
        CL_COMMAND_WRITE_BUFFER_RECT,
        queue,
        wait_count,
        wait_list,
        event,
    )?;
    let device = Rectangle::from_c(
        &buffer_origin,
        &extent,
        buffer_row_pitch,
        buffer_slice_pitch,
    )?;
    let host = Rectangle::from_c(&host_origin, &extent, host_row_pitch, host_slice_pitch)?;
    exchange(
        command,
        Direction::ToDevice,
        (buffer, device),
        (pointer, host),
        blocking,
    )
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn interleaved_rows_do_not_overlap() {
        let columns = |x| Rectangle::new([x, 0, 0], [4, 8, 2], 8, 0).unwrap();
        assert!(!columns(0).overlaps(0, columns(4), 0));
        assert!(columns(0).overlaps(0, columns(3), 0));
        // The last column spills into the next row.
        assert!(columns(0).overlaps(0, columns(5), 0));
        assert!(!columns(0).overlaps(0, columns(0), 128));
    }

    #[test]
    fn a_box_too_large_to_address_is_refused() {
        assert!(Rectangle::new([0, 0, usize::MAX], [4, 4, 1], 0, 0).is_none());
        assert!(Rectangle::new([0; 3], [usize::MAX, 2, 1], 0, 0).is_none());
    }
}
