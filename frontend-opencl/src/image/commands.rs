//! Reading, writing, copying, filling and mapping images (sections 5.3.3 to 5.3.6).

use std::ffi::c_void;

use ironstone_core::image::{self as core, ChannelOrder, Geometry};
use ironstone_core::{Address, Features, Region, Transfer};
use opencl_sys::*;

use super::{has_slices, pitches_of};
use crate::buffer::Buffer;
use crate::error::{Result, report, require};
use crate::icd::{Id, In, Out, Ref};
use crate::map::{self, Mapping};
use crate::queue::{Command, Queue};
use crate::transfer::{READ, WRITE, directed, submit_copy};

/// A box within an image that a command uses. Its axes are the application's, for whom the layers
/// of a one-dimensional array are rows.
struct Window {
    buffer: Ref<Buffer>,
    image: core::Image,
    origin: [u64; 3],
    size: [u64; 3],
}

impl Window {
    fn new(
        command: &mut Command,
        image: Id<Buffer>,
        origin: &In<usize>,
        size: &In<usize>,
    ) -> Result<Self> {
        let buffer = image.get()?;
        let image = core::Image {
            layout: buffer.image()?.layout,
            address: command.address_of(&buffer)?,
        };
        require(
            command.queue.device.has(Features::IMAGES),
            CL_INVALID_OPERATION,
        )?;
        let read = |triple: &In<usize>| triple.cast().read().ok_or(CL_INVALID_VALUE);
        let window = Self {
            buffer,
            image,
            origin: read(origin)?,
            size: read(size)?,
        };
        let [origin, size] = window.in_layout();
        require(
            !size.contains(&0) && image.layout.contains(origin, size),
            CL_INVALID_VALUE,
        )?;
        Ok(window)
    }

    fn has_layers_as_rows(&self) -> bool {
        self.image.layout.geometry() == Geometry::LineArray
    }

    /// The origin and the size on the layout's axes.
    fn in_layout(&self) -> [[u64; 3]; 2] {
        let turn = |[x, y, z]: [u64; 3]| {
            if self.has_layers_as_rows() {
                [x, z, y]
            } else {
                [x, y, z]
            }
        };
        [self.origin, self.size].map(turn)
    }

    fn in_bytes(&self, texels: u64) -> u64 {
        texels * u64::from(self.image.layout.format().texel_size())
    }

    /// Bytes, rows and slices.
    fn extent(&self) -> [u64; 3] {
        [self.in_bytes(self.size[0]), self.size[1], self.size[2]]
    }

    fn region(&self, address: Address, [row, slice_pitch]: [u64; 2]) -> Region {
        let row_pitch = if self.has_layers_as_rows() {
            slice_pitch
        } else {
            row
        };
        Region {
            address,
            row_pitch,
            slice_pitch,
        }
    }

    /// The box, in a whole image at `start` with these pitches.
    fn within(&self, start: Address, pitches: [u64; 2]) -> Region {
        let [x, y, z] = self.in_layout()[0];
        self.region(
            start + z * pitches[1] + y * pitches[0] + self.in_bytes(x),
            pitches,
        )
    }

    fn on_device(&self) -> Region {
        self.within(self.image.address, pitches_of(&self.image.layout))
    }

    /// Memory that holds just the box. A pitch of 0 means that there are no gaps.
    fn beside(&self, address: Address, row_pitch: usize, slice_pitch: usize) -> Result<Region> {
        let at_least = |given: usize, least: Option<u64>| match (given as u64, least?) {
            (0, least) => Some(least),
            (given, least) => (given >= least).then_some(given),
        };
        let may_have_slices = has_slices(self.image.layout.geometry());
        require(slice_pitch == 0 || may_have_slices, CL_INVALID_VALUE)?;
        let pitches = || {
            let row = at_least(row_pitch, Some(self.extent()[0]))?;
            Some([
                row,
                at_least(slice_pitch, row.checked_mul(self.in_layout()[1][1]))?,
            ])
        };
        Ok(self.region(address, pitches().ok_or(CL_INVALID_VALUE)?))
    }

    /// The place in a buffer for the box's texels, with no gaps.
    fn in_buffer(
        &self,
        command: &mut Command,
        buffer: Id<Buffer>,
        offset: usize,
    ) -> Result<Region> {
        let buffer = buffer.plain()?;
        let is_own = self.image.layout.geometry() == Geometry::Buffer
            && self.buffer.parent.as_ref() == Some(&buffer);
        require(!is_own, CL_INVALID_MEM_OBJECT)?;
        let start = command.address_of(&buffer)?;
        buffer.check_range(offset, self.extent().iter().product::<u64>() as usize)?;
        self.beside(start + offset as u64, 0, 0)
    }

    /// # Safety
    /// Both regions are this window, or have been checked to hold as much.
    unsafe fn copy(&self, command: Command, to: Region, from: Region, blocking: bool) -> Result {
        let transfer = Transfer {
            destination: to,
            source: from,
            extent: self.extent(),
        };
        // SAFETY: the caller's promise.
        unsafe { submit_copy(command, transfer, blocking) }
    }
}

pub(crate) fn exchange<const READS: bool>(
    queue: Id<Queue>,
    image: Id<Buffer>,
    blocking: bool,
    origin: In<usize>,
    size: In<usize>,
    row_pitch: usize,
    slice_pitch: usize,
    pointer: In<c_void>,
    wait_count: u32,
    wait_list: In<cl_event>,
    event: Out<cl_event>,
) -> Result {
    let kind = match READS {
        READ => CL_COMMAND_READ_IMAGE,
        WRITE => CL_COMMAND_WRITE_IMAGE,
    };
    let mut command = Command::new(kind, queue, wait_count, wait_list, event)?;
    let window = Window::new(&mut command, image, &origin, &size)?;
    let host = window.beside(pointer.address()?, row_pitch, slice_pitch)?;
    let transfer = directed::<READS>(&window.buffer, window.on_device(), host, window.extent())?;
    // SAFETY: the application keeps its own memory valid.
    unsafe { submit_copy(command, transfer, blocking) }
}

pub(crate) fn copy(
    queue: Id<Queue>,
    source: Id<Buffer>,
    destination: Id<Buffer>,
    source_origin: In<usize>,
    destination_origin: In<usize>,
    size: In<usize>,
    wait_count: u32,
    wait_list: In<cl_event>,
    event: Out<cl_event>,
) -> Result {
    let mut command = Command::new(CL_COMMAND_COPY_IMAGE, queue, wait_count, wait_list, event)?;
    let from = Window::new(&mut command, source, &source_origin, &size)?;
    let to = Window::new(&mut command, destination, &destination_origin, &size)?;
    require(
        from.image.layout.format() == to.image.layout.format(),
        CL_IMAGE_FORMAT_MISMATCH,
    )?;
    let meets = |axis: usize| from.origin[axis].abs_diff(to.origin[axis]) < to.size[axis];
    require(
        from.buffer != to.buffer || !(0..3).all(meets),
        CL_MEM_COPY_OVERLAP,
    )?;
    // SAFETY: both windows have this size.
    unsafe { to.copy(command, to.on_device(), from.on_device(), false) }
}

pub(crate) fn copy_to_buffer(
    queue: Id<Queue>,
    image: Id<Buffer>,
    buffer: Id<Buffer>,
    origin: In<usize>,
    size: In<usize>,
    offset: usize,
    wait_count: u32,
    wait_list: In<cl_event>,
    event: Out<cl_event>,
) -> Result {
    let kind = CL_COMMAND_COPY_IMAGE_TO_BUFFER;
    let mut command = Command::new(kind, queue, wait_count, wait_list, event)?;
    let window = Window::new(&mut command, image, &origin, &size)?;
    let bytes = window.in_buffer(&mut command, buffer, offset)?;
    // SAFETY: the buffer's range was checked.
    unsafe { window.copy(command, bytes, window.on_device(), false) }
}

pub(crate) fn copy_from_buffer(
    queue: Id<Queue>,
    buffer: Id<Buffer>,
    image: Id<Buffer>,
    offset: usize,
    origin: In<usize>,
    size: In<usize>,
    wait_count: u32,
    wait_list: In<cl_event>,
    event: Out<cl_event>,
) -> Result {
    let kind = CL_COMMAND_COPY_BUFFER_TO_IMAGE;
    let mut command = Command::new(kind, queue, wait_count, wait_list, event)?;
    let window = Window::new(&mut command, image, &origin, &size)?;
    let bytes = window.in_buffer(&mut command, buffer, offset)?;
    // SAFETY: the buffer's range was checked.
    unsafe { window.copy(command, window.on_device(), bytes, false) }
}

pub(crate) fn fill(
    queue: Id<Queue>,
    image: Id<Buffer>,
    colour: In<c_void>,
    origin: In<usize>,
    size: In<usize>,
    wait_count: u32,
    wait_list: In<cl_event>,
    event: Out<cl_event>,
) -> Result {
    let mut command = Command::new(CL_COMMAND_FILL_IMAGE, queue, wait_count, wait_list, event)?;
    let window = Window::new(&mut command, image, &origin, &size)?;
    let colour = match window.image.layout.format().order() {
        ChannelOrder::Depth => colour.cast().read().map(|depth: u32| [depth; 4]),
        _ => colour.cast().read(),
    };
    let [origin, size] = window.in_layout();
    let fill = window
        .image
        .fill(origin, size, colour.ok_or(CL_INVALID_VALUE)?);
    // SAFETY: the box lies in the image.
    unsafe { command.submit(&fill.map_err(report)?.into(), false) }
}

pub(crate) fn map(
    queue: Id<Queue>,
    image: Id<Buffer>,
    blocking: bool,
    flags: cl_map_flags,
    origin: In<usize>,
    size: In<usize>,
    row_pitch: Out<usize>,
    slice_pitch: Out<usize>,
    wait_count: u32,
    wait_list: In<cl_event>,
    event: Out<cl_event>,
) -> Result<*mut c_void> {
    let mut command = Command::new(CL_COMMAND_MAP_IMAGE, queue, wait_count, wait_list, event)?;
    let window = Window::new(&mut command, image, &origin, &size)?;
    let (buffer, image) = (&window.buffer, window.buffer.image()?);
    let lacks_slice_pitch = slice_pitch.is_null() && has_slices(image.layout.geometry());
    require(!row_pitch.is_null() && !lacks_slice_pitch, CL_INVALID_VALUE)?;
    map::check_access(buffer, flags)?;

    let (start, is_direct) = match image.apart {
        Some((address, _)) => (address, false),
        None => {
            let (view, is_direct) = buffer.storage.host_view().or(Err(CL_MAP_FAILURE))?;
            (view + buffer.offset as u64, is_direct)
        }
    };
    let host = window.within(start, image.host_pitches());
    if is_direct || flags == CL_MAP_WRITE_INVALIDATE_REGION {
        command.submit_marker(blocking)?;
    } else {
        // SAFETY: the host's view holds the whole image.
        unsafe { window.copy(command, host, window.on_device(), blocking) }?;
    }
    let write_back = (!is_direct && flags != CL_MAP_READ).then(|| Transfer {
        destination: window.within(0, pitches_of(&image.layout)),
        source: host,
        extent: window.extent(),
    });
    buffer.mappings.lock().push(Mapping {
        pointer: host.address,
        write_back,
    });
    row_pitch.set(image.reported_pitches()[0]);
    slice_pitch.set(image.reported_pitches()[1]);
    Ok(host.address as *mut c_void)
}
