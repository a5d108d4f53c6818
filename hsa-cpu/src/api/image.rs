//! The image extension. Every image is linear, and a handle is the address of a descriptor.

use std::collections::BTreeMap;
use std::ffi::c_void;

use ironstone_code_object::image::*;
use ironstone_hsa_sys::*;
use parking_lot::Mutex;

use super::{Out, read};
use crate::entry_points as entry;
use crate::status::{INVALID_ARGUMENT, Result, explain, require};
use crate::topology::Agent;
use crate::transfer::{self, Pitched};

/// The size of the largest texel.
const DATA_ALIGNMENT: usize = 16;

/// What ROCr reports. Nothing here limits the number of handles.
const READ_HANDLES: u32 = 128;
const WRITE_HANDLES: u32 = 64;
const SAMPLER_HANDLES: u32 = 16;

/// Room for either kind of descriptor, as large and as aligned as runtimes expect it.
#[repr(C, align(16))]
struct Words(ImageDescriptor);

#[derive(Clone, Copy)]
struct Image {
    layout: Layout,
    address: usize,
}

static IMAGES: Mutex<BTreeMap<u64, (Box<Words>, Image)>> = Mutex::new(BTreeMap::new());
static SAMPLERS: Mutex<BTreeMap<u64, Box<Words>>> = Mutex::new(BTreeMap::new());

pub(super) static TABLE: hsa_ext_images_1_pfn_t = hsa_ext_images_1_pfn_t {
    hsa_ext_image_get_capability: Some(entry::hsa_ext_image_get_capability),
    hsa_ext_image_data_get_info: Some(entry::hsa_ext_image_data_get_info),
    hsa_ext_image_create: Some(entry::hsa_ext_image_create),
    hsa_ext_image_destroy: Some(entry::hsa_ext_image_destroy),
    hsa_ext_image_copy: Some(entry::hsa_ext_image_copy),
    hsa_ext_image_import: Some(entry::hsa_ext_image_import),
    hsa_ext_image_export: Some(entry::hsa_ext_image_export),
    hsa_ext_image_clear: Some(entry::hsa_ext_image_clear),
    hsa_ext_sampler_create: Some(entry::hsa_ext_sampler_create),
    hsa_ext_sampler_destroy: Some(entry::hsa_ext_sampler_destroy),
    hsa_ext_image_get_capability_with_layout: Some(entry::hsa_ext_image_get_capability_with_layout),
    hsa_ext_image_data_get_info_with_layout: Some(entry::hsa_ext_image_data_get_info_with_layout),
    hsa_ext_image_create_with_layout: Some(entry::hsa_ext_image_create_with_layout),
};

/// Answers the agent's attributes that the extension adds.
pub(super) fn agent_info(attribute: hsa_agent_info_t, out: Out<c_void>) -> Result {
    match attribute {
        HSA_EXT_AGENT_INFO_IMAGE_1D_MAX_ELEMENTS | HSA_EXT_AGENT_INFO_IMAGE_1DA_MAX_ELEMENTS => {
            out.answer(MAX_SIDE)
        }
        HSA_EXT_AGENT_INFO_IMAGE_1DB_MAX_ELEMENTS => out.answer(MAX_BUFFER_TEXELS),
        HSA_EXT_AGENT_INFO_IMAGE_2D_MAX_ELEMENTS
        | HSA_EXT_AGENT_INFO_IMAGE_2DA_MAX_ELEMENTS
        | HSA_EXT_AGENT_INFO_IMAGE_2DDEPTH_MAX_ELEMENTS
        | HSA_EXT_AGENT_INFO_IMAGE_2DADEPTH_MAX_ELEMENTS => out.answer([MAX_SIDE; 2]),
        HSA_EXT_AGENT_INFO_IMAGE_3D_MAX_ELEMENTS => out.answer(Geometry::Volume.max_size()),
        HSA_EXT_AGENT_INFO_IMAGE_ARRAY_MAX_LAYERS => out.answer(MAX_DEPTH),
        HSA_EXT_AGENT_INFO_MAX_IMAGE_RD_HANDLES => out.answer(READ_HANDLES),
        HSA_EXT_AGENT_INFO_MAX_IMAGE_RORW_HANDLES => out.answer(WRITE_HANDLES),
        HSA_EXT_AGENT_INFO_MAX_SAMPLER_HANDLERS => out.answer(SAMPLER_HANDLES),
        HSA_EXT_AGENT_INFO_IMAGE_LINEAR_ROW_PITCH_ALIGNMENT => out.answer(1u32),
        _ => Err(INVALID_ARGUMENT),
    }
}

pub(crate) unsafe fn hsa_amd_image_get_info_max_dim(
    agent: hsa_agent_t,
    attribute: hsa_agent_info_t,
    value: *mut c_void,
) -> Result {
    Agent::find(agent)?;
    // SAFETY: the caller's contract.
    agent_info(attribute, unsafe { Out::new(value) }?)
}

fn geometry_of(geometry: hsa_ext_image_geometry_t) -> Result<Geometry> {
    Geometry::from_hsa(geometry).ok_or(INVALID_ARGUMENT)
}

fn format_of(format: hsa_ext_image_format_t) -> Option<Format> {
    Format::from_hsa(format.channel_order, format.channel_type)
}

fn layout_of(
    description: hsa_ext_image_descriptor_t,
    access: hsa_access_permission_t,
    arrangement: hsa_ext_image_data_layout_t,
    [row_pitch, slice_pitch]: [usize; 2],
) -> Result<Layout> {
    require(
        (HSA_ACCESS_PERMISSION_RO..=HSA_ACCESS_PERMISSION_RW).contains(&access)
            && arrangement <= HSA_EXT_IMAGE_DATA_LAYOUT_LINEAR,
        INVALID_ARGUMENT,
    )?;
    let geometry = geometry_of(description.geometry)?;
    let format = format_of(description.format).ok_or_else(|| {
        explain(
            HSA_EXT_STATUS_ERROR_IMAGE_FORMAT_UNSUPPORTED,
            "the agent has no such image format",
        )
    })?;
    let size = [
        description.width,
        description.height,
        description.depth,
        description.array_size,
    ];
    let size = geometry.size_from_hsa(size.map(|size| size as u64));
    Layout::new(geometry, format, size)
        .map_err(|error| explain(HSA_EXT_STATUS_ERROR_IMAGE_SIZE_UNSUPPORTED, error))?
        .with_pitches(row_pitch as u64, slice_pitch as u64)
        .map_err(|error| explain(HSA_EXT_STATUS_ERROR_IMAGE_PITCH_UNSUPPORTED, error))
}

pub(crate) unsafe fn hsa_ext_image_get_capability(
    agent: hsa_agent_t,
    geometry: hsa_ext_image_geometry_t,
    format: *const hsa_ext_image_format_t,
    capabilities: *mut u32,
) -> Result {
    Agent::find(agent)?;
    geometry_of(geometry)?;
    // SAFETY: the caller's contract.
    let (format, out) = unsafe { (read(format)?, Out::new(capabilities)?) };
    let reads =
        HSA_EXT_IMAGE_CAPABILITY_READ_ONLY | HSA_EXT_IMAGE_CAPABILITY_ACCESS_INVARIANT_DATA_LAYOUT;
    out.put(match format_of(format) {
        Some(format) if format.is_writable() => {
            reads | HSA_EXT_IMAGE_CAPABILITY_WRITE_ONLY | HSA_EXT_IMAGE_CAPABILITY_READ_WRITE
        }
        Some(_) => reads,
        None => HSA_EXT_IMAGE_CAPABILITY_NOT_SUPPORTED,
    })
}

pub(crate) unsafe fn hsa_ext_image_get_capability_with_layout(
    agent: hsa_agent_t,
    geometry: hsa_ext_image_geometry_t,
    format: *const hsa_ext_image_format_t,
    arrangement: hsa_ext_image_data_layout_t,
    capabilities: *mut u32,
) -> Result {
    require(
        arrangement == HSA_EXT_IMAGE_DATA_LAYOUT_LINEAR,
        INVALID_ARGUMENT,
    )?;
    // SAFETY: the caller's contract.
    unsafe { hsa_ext_image_get_capability(agent, geometry, format, capabilities) }
}

pub(crate) unsafe fn hsa_ext_image_data_get_info(
    agent: hsa_agent_t,
    description: *const hsa_ext_image_descriptor_t,
    access: hsa_access_permission_t,
    info: *mut hsa_ext_image_data_info_t,
) -> Result {
    let opaque = HSA_EXT_IMAGE_DATA_LAYOUT_OPAQUE;
    // SAFETY: the caller's contract.
    unsafe {
        hsa_ext_image_data_get_info_with_layout(agent, description, access, opaque, 0, 0, info)
    }
}

pub(crate) unsafe fn hsa_ext_image_data_get_info_with_layout(
    agent: hsa_agent_t,
    description: *const hsa_ext_image_descriptor_t,
    access: hsa_access_permission_t,
    arrangement: hsa_ext_image_data_layout_t,
    row_pitch: usize,
    slice_pitch: usize,
    info: *mut hsa_ext_image_data_info_t,
) -> Result {
    Agent::find(agent)?;
    // SAFETY: the caller's contract.
    let (description, out) = unsafe { (read(description)?, Out::new(info)?) };
    let layout = layout_of(description, access, arrangement, [row_pitch, slice_pitch])?;
    out.put(hsa_ext_image_data_info_t {
        size: layout.bytes() as usize,
        alignment: DATA_ALIGNMENT,
    })
}

pub(crate) unsafe fn hsa_ext_image_create(
    agent: hsa_agent_t,
    description: *const hsa_ext_image_descriptor_t,
    data: *const c_void,
    access: hsa_access_permission_t,
    image: *mut hsa_ext_image_t,
) -> Result {
    let opaque = HSA_EXT_IMAGE_DATA_LAYOUT_OPAQUE;
    // SAFETY: the caller's contract.
    unsafe {
        hsa_ext_image_create_with_layout(agent, description, data, access, opaque, 0, 0, image)
    }
}

pub(crate) unsafe fn hsa_ext_image_create_with_layout(
    agent: hsa_agent_t,
    description: *const hsa_ext_image_descriptor_t,
    data: *const c_void,
    access: hsa_access_permission_t,
    arrangement: hsa_ext_image_data_layout_t,
    row_pitch: usize,
    slice_pitch: usize,
    image: *mut hsa_ext_image_t,
) -> Result {
    Agent::find(agent)?;
    // SAFETY: the caller's contract.
    let (description, out) = unsafe { (read(description)?, Out::new(image)?) };
    let layout = layout_of(description, access, arrangement, [row_pitch, slice_pitch])?;
    let address = data as usize;
    let is_aligned = address.is_multiple_of(layout.format().texel_size() as usize);
    require(address != 0 && is_aligned, INVALID_ARGUMENT)?;
    let words = Box::new(Words(layout.descriptor(address as u64)));
    let handle = words.0.as_ptr() as u64;
    IMAGES
        .lock()
        .insert(handle, (words, Image { layout, address }));
    out.put(hsa_ext_image_t { handle })
}

pub(crate) fn hsa_ext_image_destroy(agent: hsa_agent_t, image: hsa_ext_image_t) -> Result {
    Agent::find(agent)?;
    require(
        IMAGES.lock().remove(&image.handle).is_some(),
        INVALID_ARGUMENT,
    )
}

/// A box within an image.
struct Window {
    format: Format,
    start: Pitched,
    /// Bytes in a row, rows and slices.
    extent: [usize; 3],
}

impl Window {
    fn new(
        agent: hsa_agent_t,
        image: hsa_ext_image_t,
        offset: hsa_dim3_t,
        range: hsa_dim3_t,
    ) -> Result<Self> {
        Agent::find(agent)?;
        let Image { layout, address } = IMAGES.lock().get(&image.handle).ok_or(INVALID_ARGUMENT)?.1;
        // The layers of a one-dimensional array are counted on the second axis.
        let has_line_layers = layout.geometry() == Geometry::LineArray;
        let [origin, extent] = [offset, range].map(|hsa_dim3_t { x, y, z }| {
            if has_line_layers {
                [x, z, y]
            } else {
                [x, y, z]
            }
            .map(u64::from)
        });
        require(layout.contains(origin, extent), INVALID_ARGUMENT)?;
        let format = layout.format();
        let slice_pitch = layout.slice_pitch() as usize;
        Ok(Self {
            format,
            start: Pitched {
                address: address + layout.offset(origin) as usize,
                row_pitch: if has_line_layers {
                    slice_pitch
                } else {
                    layout.row_pitch() as usize
                },
                slice_pitch,
            },
            extent: [range.x * format.texel_size(), range.y, range.z].map(|size| size as usize),
        })
    }

    /// Memory that holds a box of the same extent. A pitch that is too small means no gaps.
    fn beside(&self, address: usize, row_pitch: usize, slice_pitch: usize) -> Result<Pitched> {
        require(address != 0, INVALID_ARGUMENT)?;
        let row_pitch = row_pitch.max(self.extent[0]);
        Ok(Pitched {
            address,
            row_pitch,
            slice_pitch: slice_pitch.max(row_pitch * self.extent[1]),
        })
    }

    /// # Safety
    /// Both ends hold a box of this extent.
    unsafe fn copy(&self, to: Pitched, from: Pitched) -> Result {
        // SAFETY: the caller's promise.
        unsafe { transfer::copy_box(to, from, self.extent) };
        Ok(())
    }
}

pub(crate) unsafe fn hsa_ext_image_import(
    agent: hsa_agent_t,
    source: *const c_void,
    row_pitch: usize,
    slice_pitch: usize,
    image: hsa_ext_image_t,
    region: *const hsa_ext_image_region_t,
) -> Result {
    // SAFETY: the caller's contract.
    unsafe {
        let region = read(region)?;
        let window = Window::new(agent, image, region.offset, region.range)?;
        window.copy(
            window.start,
            window.beside(source as usize, row_pitch, slice_pitch)?,
        )
    }
}

pub(crate) unsafe fn hsa_ext_image_export(
    agent: hsa_agent_t,
    image: hsa_ext_image_t,
    destination: *mut c_void,
    row_pitch: usize,
    slice_pitch: usize,
    region: *const hsa_ext_image_region_t,
) -> Result {
    // SAFETY: the caller's contract.
    unsafe {
        let region = read(region)?;
        let window = Window::new(agent, image, region.offset, region.range)?;
        window.copy(
            window.beside(destination as usize, row_pitch, slice_pitch)?,
            window.start,
        )
    }
}

pub(crate) unsafe fn hsa_ext_image_copy(
    agent: hsa_agent_t,
    source: hsa_ext_image_t,
    source_offset: *const hsa_dim3_t,
    destination: hsa_ext_image_t,
    destination_offset: *const hsa_dim3_t,
    range: *const hsa_dim3_t,
) -> Result {
    // SAFETY: the caller's contract.
    unsafe {
        let from = Window::new(agent, source, read(source_offset)?, read(range)?)?;
        let to = Window::new(agent, destination, read(destination_offset)?, read(range)?)?;
        require(from.format == to.format, INVALID_ARGUMENT)?;
        to.copy(to.start, from.start)
    }
}

pub(crate) unsafe fn hsa_ext_image_clear(
    agent: hsa_agent_t,
    image: hsa_ext_image_t,
    colour: *const c_void,
    region: *const hsa_ext_image_region_t,
) -> Result {
    // SAFETY: the caller's contract, by which a depth has one component and a colour four.
    unsafe {
        let region = read(region)?;
        let window = Window::new(agent, image, region.offset, region.range)?;
        let colour = match window.format.order() {
            ChannelOrder::Depth => [read(colour.cast())?; 4],
            _ => read(colour.cast())?,
        };
        let row = window.format.encode(colour).repeat(region.range.x as usize);
        window.copy(window.start, Pitched::linear(row.as_ptr() as usize))
    }
}

pub(crate) unsafe fn hsa_ext_sampler_create(
    agent: hsa_agent_t,
    description: *const hsa_ext_sampler_descriptor_t,
    sampler: *mut hsa_ext_sampler_t,
) -> Result {
    Agent::find(agent)?;
    // SAFETY: the caller's contract.
    let (description, out) = unsafe { (read(description)?, Out::new(sampler)?) };
    let sampler = Sampler::from_hsa(
        description.coordinate_mode,
        description.filter_mode,
        description.address_mode,
    )
    .ok_or(INVALID_ARGUMENT)?;
    let mut words = Box::new(Words([0; 12]));
    words.0[..4].copy_from_slice(&sampler.descriptor());
    let handle = words.0.as_ptr() as u64;
    SAMPLERS.lock().insert(handle, words);
    out.put(hsa_ext_sampler_t { handle })
}

pub(crate) fn hsa_ext_sampler_destroy(agent: hsa_agent_t, sampler: hsa_ext_sampler_t) -> Result {
    Agent::find(agent)?;
    require(
        SAMPLERS.lock().remove(&sampler.handle).is_some(),
        INVALID_ARGUMENT,
    )
}
