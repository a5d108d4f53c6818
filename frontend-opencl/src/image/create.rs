//! Creating images, on their own or over a buffer or another image (section 5.3.1).

use std::ffi::c_void;
use std::sync::Arc;

use ironstone_core::image::{Geometry, Layout};
use ironstone_core::{Address, MemoryKind};
use opencl_sys::*;

use super::{Descriptors, Image, devices_of, format, geometry_of, has_slices, pitches_of};
use crate::buffer::{self, Buffer, HOST_ACCESS, HOST_POINTER, KERNEL_ACCESS, Role};
use crate::context::Context;
use crate::error::{Result, require};
use crate::icd::{Id, In, Object, Ref};
use crate::storage::Storage;

pub(crate) fn any(
    context: Id<Context>,
    flags: cl_mem_flags,
    format: In<cl_image_format>,
    description: In<cl_image_desc>,
    host: In<c_void>,
) -> Result<Ref<Buffer>> {
    with_properties(context, In::NONE, flags, format, description, host)
}

pub(crate) fn with_properties(
    context: Id<Context>,
    properties: In<cl_mem_properties>,
    flags: cl_mem_flags,
    format: In<cl_image_format>,
    description: In<cl_image_desc>,
    host: In<c_void>,
) -> Result<Ref<Buffer>> {
    let (context, properties) = (context.get()?, properties.properties());
    require(properties.len() <= 1, CL_INVALID_PROPERTY)?;
    let mut image = create(context, flags, format, description.read(), host)?;
    image.properties = properties;
    Ok(Object::new(image))
}

pub(crate) fn plane(
    context: Id<Context>,
    flags: cl_mem_flags,
    format: In<cl_image_format>,
    width: usize,
    height: usize,
    row_pitch: usize,
    host: In<c_void>,
) -> Result<Ref<Buffer>> {
    let (size, pitches) = ([width, height, 0], [row_pitch, 0]);
    in_the_old_way(
        context,
        flags,
        format,
        CL_MEM_OBJECT_IMAGE2D,
        size,
        pitches,
        host,
    )
}

pub(crate) fn volume(
    context: Id<Context>,
    flags: cl_mem_flags,
    format: In<cl_image_format>,
    width: usize,
    height: usize,
    depth: usize,
    row_pitch: usize,
    slice_pitch: usize,
    host: In<c_void>,
) -> Result<Ref<Buffer>> {
    // This call takes no image of one slice.
    let depth = if depth == 1 { 0 } else { depth };
    let (size, pitches) = ([width, height, depth], [row_pitch, slice_pitch]);
    in_the_old_way(
        context,
        flags,
        format,
        CL_MEM_OBJECT_IMAGE3D,
        size,
        pitches,
        host,
    )
}

/// OpenCL 1.1 has one code for any bad size or pitch.
fn in_the_old_way(
    context: Id<Context>,
    flags: cl_mem_flags,
    format: In<cl_image_format>,
    image_type: cl_mem_object_type,
    [image_width, image_height, image_depth]: [usize; 3],
    [image_row_pitch, image_slice_pitch]: [usize; 2],
    host: In<c_void>,
) -> Result<Ref<Buffer>> {
    let description = cl_image_desc {
        image_type,
        image_width,
        image_height,
        image_depth,
        image_array_size: 0,
        image_row_pitch,
        image_slice_pitch,
        num_mip_levels: 0,
        num_samples: 0,
        buffer: std::ptr::null_mut(),
    };
    match create(context.get()?, flags, format, Some(description), host) {
        Err(CL_INVALID_IMAGE_DESCRIPTOR) => Err(CL_INVALID_IMAGE_SIZE),
        image => image.map(Object::new),
    }
}

/// An image that has been checked as far as it can be without its memory.
struct Request {
    context: Ref<Context>,
    flags: cl_mem_flags,
    kind: cl_mem_object_type,
    layout: Layout,
    /// Those that the application gave, with 0 replaced by what it stands for.
    pitches: [u64; 2],
    /// What every device asks of an address and a row pitch.
    alignment: u32,
}

fn create(
    context: Ref<Context>,
    mut flags: cl_mem_flags,
    format: In<cl_image_format>,
    description: Option<cl_image_desc>,
    host: In<c_void>,
) -> Result<Buffer> {
    let alignments = devices_of(&context)?.map(|device| device.core.image_alignment());
    let alignment = alignments.max().unwrap_or(1);
    buffer::check_flags(flags, KERNEL_ACCESS | HOST_ACCESS | HOST_POINTER)?;
    let format = format.read().ok_or(CL_INVALID_IMAGE_FORMAT_DESCRIPTOR)?;
    let description = description.ok_or(CL_INVALID_IMAGE_DESCRIPTOR)?;
    let geometry = geometry_of(description.image_type).ok_or(CL_INVALID_IMAGE_DESCRIPTOR)?;
    let host = host.address().ok();
    let takes_pointer = flags & (CL_MEM_USE_HOST_PTR | CL_MEM_COPY_HOST_PTR) != 0;
    require(host.is_some() == takes_pointer, CL_INVALID_HOST_PTR)?;

    let parent = match (geometry, description.buffer.is_null()) {
        (Geometry::Buffer, _) | (Geometry::Plane, false) => {
            let parent = Id::<Buffer>::new(description.buffer).get().ok();
            Some(
                parent
                    .filter(|parent| parent.context == context)
                    .ok_or(CL_INVALID_IMAGE_DESCRIPTOR)?,
            )
        }
        (_, true) => None,
        (_, false) => return Err(CL_INVALID_IMAGE_DESCRIPTOR),
    };
    if let Some(parent) = &parent {
        flags = parent.flags_for_part(flags)?;
    }
    let format = format::find(format, geometry, flags)?;
    let size = size_of(&description, geometry)?;
    let layout = Layout::new(geometry, format, size).or(Err(CL_INVALID_IMAGE_SIZE))?;
    let may_have_pitches = host.is_some() || parent.is_some();
    let request = Request {
        pitches: given_pitches(&description, &layout, may_have_pitches)
            .ok_or(CL_INVALID_IMAGE_DESCRIPTOR)?,
        alignment: match geometry {
            Geometry::Buffer => format.texel_size(),
            _ => format.texel_size().max(alignment),
        },
        flags: if flags == 0 { CL_MEM_READ_WRITE } else { flags },
        kind: description.image_type,
        context,
        layout,
    };
    match parent {
        Some(parent) => request.over(parent),
        None => request.with_own_storage(host),
    }
}

fn size_of(description: &cl_image_desc, geometry: Geometry) -> Result<[u64; 3]> {
    let (width, height) = (description.image_width, description.image_height);
    let size = match geometry {
        Geometry::Line | Geometry::Buffer => [width, 1, 1],
        Geometry::LineArray => [width, 1, description.image_array_size],
        Geometry::Plane => [width, height, 1],
        Geometry::PlaneArray => [width, height, description.image_array_size],
        Geometry::Volume => [width, height, description.image_depth],
    };
    let is_plain = description.num_mip_levels == 0 && description.num_samples == 0;
    require(is_plain && !size.contains(&0), CL_INVALID_IMAGE_DESCRIPTOR)?;
    Ok(size.map(|size| size as u64))
}

fn given_pitches(description: &cl_image_desc, layout: &Layout, may_have: bool) -> Option<[u64; 2]> {
    let checked = |given: usize, unit: u64, least: u64| match given as u64 {
        0 => Some(least),
        given => (may_have && given >= least && given.is_multiple_of(unit)).then_some(given),
    };
    let [_, height, depth] = layout.size();
    let texel = layout.format().texel_size().into();
    let row = checked(description.image_row_pitch, texel, layout.row_pitch())?;
    // Beside a pointer, the specification gives it no meaning for an image without slices.
    let is_ignored = may_have && !has_slices(layout.geometry());
    let slice = description.image_slice_pitch * usize::from(!is_ignored);
    let slice = checked(slice, row, row.checked_mul(height)?)?;
    (slice.checked_mul(depth)? <= isize::MAX as u64).then_some([row, slice])
}

impl Request {
    /// The application's layout, if the devices can work in it at this address.
    fn layout_as_given(&self, address: Address) -> Option<Layout> {
        let [row, slice] = self.pitches;
        let is_aligned = (address | row).is_multiple_of(self.alignment.into());
        self.layout
            .with_pitches(row, slice)
            .ok()
            .filter(|_| is_aligned)
    }

    fn finish(
        self,
        storage: Arc<Storage>,
        layout: Layout,
        apart: Option<(Address, [u64; 2])>,
    ) -> Buffer {
        let image = Image {
            kind: self.kind,
            layout,
            apart,
            descriptors: Descriptors::new(&self.context),
        };
        let size = (image.host_pitches()[1] * layout.size()[2]) as usize;
        Buffer::new(self.context, storage, size, self.flags, Role::Image(image))
    }

    fn over(self, parent: Ref<Buffer>) -> Result<Buffer> {
        let (layout, apart) = match &parent.role {
            Role::Plain => {
                let address = parent.host_pointer.unwrap_or(0) | parent.offset as u64;
                let layout = self
                    .layout_as_given(address)
                    .ok_or(CL_INVALID_IMAGE_FORMAT_DESCRIPTOR)?;
                require(
                    layout.slice_pitch() <= parent.size as u64,
                    CL_INVALID_IMAGE_SIZE,
                )?;
                (layout, None)
            }
            // Only the order of the channels may differ.
            Role::Image(other) => {
                let shape = |layout: &Layout| (layout.geometry(), layout.size());
                let is_alike = shape(&other.layout) == (Geometry::Plane, self.layout.size());
                require(
                    is_alike && shape(&other.layout) == shape(&self.layout),
                    CL_INVALID_IMAGE_DESCRIPTOR,
                )?;
                let format = self.layout.format();
                let has_type = format.channel_type() == other.layout.format().channel_type();
                let layout = other.layout.with_format(format).filter(|_| has_type);
                (
                    layout.ok_or(CL_INVALID_IMAGE_FORMAT_DESCRIPTOR)?,
                    other.apart,
                )
            }
            Role::Pipe(_) => return Err(CL_INVALID_IMAGE_DESCRIPTOR),
        };
        let mut image = self.finish(parent.storage.clone(), layout, apart);
        (image.offset, image.host_pointer) = (parent.offset, parent.host_pointer);
        image.parent = Some(parent);
        Ok(image)
    }

    fn with_own_storage(self, contents: Option<Address>) -> Result<Buffer> {
        let context = &self.context;
        let host_pointer = contents.filter(|_| self.flags & CL_MEM_USE_HOST_PTR != 0);
        let as_given = host_pointer.and_then(|address| self.layout_as_given(address));
        let layout = as_given.unwrap_or(self.layout.with_aligned_rows(self.alignment));
        context
            .check_allocation_size(layout.bytes() as usize)
            .or(Err(CL_MEM_OBJECT_ALLOCATION_FAILURE))?;
        let kind = match self.flags & CL_MEM_ALLOC_HOST_PTR {
            0 => MemoryKind::Device,
            _ => MemoryKind::Pinned,
        };
        let storage = Storage::new(
            context,
            layout.bytes(),
            kind,
            as_given.and(host_pointer),
            false,
        );
        let storage = storage.map_err(|error| context.report(error))?;
        if let Some(contents) = contents {
            // SAFETY: the application's pointer leads to an image with the pitches that it gave.
            let filled = unsafe {
                if self.pitches == pitches_of(&layout) {
                    storage.initialize(contents, layout.bytes())
                } else {
                    let bytes = rearranged(contents, self.pitches, &layout)?;
                    storage.initialize(bytes.as_ptr() as Address, layout.bytes())
                }
            };
            filled.map_err(|error| context.report(error))?;
        }
        let apart = host_pointer
            .filter(|_| as_given.is_none())
            .map(|address| (address, self.pitches));
        let mut image = self.finish(Arc::new(storage), layout, apart);
        image.host_pointer = host_pointer;
        Ok(image)
    }
}

/// A copy in `layout` of the image at `source`.
///
/// # Safety
/// `source` leads to an image of the layout's size and format, with these pitches.
unsafe fn rearranged(source: Address, [row, slice]: [u64; 2], layout: &Layout) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes
        .try_reserve_exact(layout.bytes() as usize)
        .or(Err(CL_OUT_OF_HOST_MEMORY))?;
    let [width, height, depth] = layout.size();
    let length = layout.offset([width, 0, 0]) as usize;
    for (y, z) in (0..depth).flat_map(|z| (0..height).map(move |y| (y, z))) {
        let start = (source + z * slice + y * row) as *const u8;
        bytes.resize(layout.offset([0, y, z]) as usize, 0);
        // SAFETY: the caller's promise.
        bytes.extend(unsafe { std::slice::from_raw_parts(start, length) });
    }
    Ok(bytes)
}
