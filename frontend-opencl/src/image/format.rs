//! Image formats (sections 5.3.1.1 and 5.3.2).

use ironstone_core::image::{ChannelOrder, ChannelType, Format, Geometry};
use opencl_sys::*;

use crate::buffer::{self, HOST_ACCESS, HOST_POINTER, KERNEL_ACCESS};
use crate::context::Context;
use crate::error::{Result, require};
use crate::icd::{Id, Out};

const ORDERS: [(cl_channel_order, ChannelOrder); 11] = [
    (CL_A, ChannelOrder::A),
    (CL_R, ChannelOrder::R),
    (CL_RG, ChannelOrder::Rg),
    (CL_RA, ChannelOrder::Ra),
    (CL_RGBA, ChannelOrder::Rgba),
    (CL_BGRA, ChannelOrder::Bgra),
    (CL_ARGB, ChannelOrder::Argb),
    (CL_sRGBA, ChannelOrder::Srgba),
    (CL_INTENSITY, ChannelOrder::Intensity),
    (CL_LUMINANCE, ChannelOrder::Luminance),
    (CL_DEPTH, ChannelOrder::Depth),
];

const TYPES: [(cl_channel_type, ChannelType); 12] = [
    (CL_SNORM_INT8, ChannelType::Snorm8),
    (CL_SNORM_INT16, ChannelType::Snorm16),
    (CL_UNORM_INT8, ChannelType::Unorm8),
    (CL_UNORM_INT16, ChannelType::Unorm16),
    (CL_SIGNED_INT8, ChannelType::I8),
    (CL_SIGNED_INT16, ChannelType::I16),
    (CL_SIGNED_INT32, ChannelType::I32),
    (CL_UNSIGNED_INT8, ChannelType::U8),
    (CL_UNSIGNED_INT16, ChannelType::U16),
    (CL_UNSIGNED_INT32, ChannelType::U32),
    (CL_HALF_FLOAT, ChannelType::F16),
    (CL_FLOAT, ChannelType::F32),
];

/// OpenCL's numbers for the order and the type.
pub(super) fn names(format: Format) -> [u32; 2] {
    let order = ORDERS.iter().find(|entry| entry.1 == format.order());
    let ty = TYPES.iter().find(|entry| entry.1 == format.channel_type());
    [
        order.map_or(0, |entry| entry.0),
        ty.map_or(0, |entry| entry.0),
    ]
}

/// The formats of images with this geometry and these flags.
fn supported(geometry: Geometry, flags: cl_mem_flags) -> impl Iterator<Item = Format> {
    Format::all().filter(move |format| match format.order() {
        ChannelOrder::Depth => matches!(geometry, Geometry::Plane | Geometry::PlaneArray),
        _ => format.is_writable() || flags & CL_MEM_READ_ONLY != 0 && geometry != Geometry::Buffer,
    })
}

pub(super) fn find(
    wanted: cl_image_format,
    geometry: Geometry,
    flags: cl_mem_flags,
) -> Result<Format> {
    let (order, ty) = (wanted.image_channel_order, wanted.image_channel_data_type);
    let is_packed = matches!(
        ty,
        CL_UNORM_SHORT_565 | CL_UNORM_SHORT_555 | CL_UNORM_INT_101010
    );
    let exists = (CL_R..=CL_ABGR).contains(&order)
        && (CL_SNORM_INT8..=CL_UNORM_INT_101010_2).contains(&ty)
        && is_packed == [CL_RGB, CL_RGBx].contains(&order);
    require(exists, CL_INVALID_IMAGE_FORMAT_DESCRIPTOR)?;
    supported(geometry, flags)
        .find(|&format| names(format) == [order, ty])
        .ok_or(CL_IMAGE_FORMAT_NOT_SUPPORTED)
}

pub(crate) fn list(
    id: Id<Context>,
    flags: cl_mem_flags,
    kind: cl_mem_object_type,
    capacity: u32,
    formats: Out<cl_image_format>,
    count: Out<u32>,
) -> Result {
    let context = id.get()?;
    let known = KERNEL_ACCESS | HOST_ACCESS | HOST_POINTER | CL_MEM_KERNEL_READ_AND_WRITE;
    buffer::check_flags(flags, known)?;
    let geometry = super::geometry_of(kind).ok_or(CL_INVALID_VALUE)?;
    require(capacity > 0 || formats.is_null(), CL_INVALID_VALUE)?;
    let has_images = super::devices_of(&context).is_ok();
    let all = || supported(geometry, flags).filter(|_| has_images).map(names);
    formats.set_all(
        all()
            .take(capacity as usize)
            .map(|[order, ty]| cl_image_format {
                image_channel_order: order,
                image_channel_data_type: ty,
            }),
    );
    count.set(all().count() as u32);
    Ok(())
}
