//! Image objects (section 5.3).

pub(crate) mod commands;
pub(crate) mod create;
pub(crate) mod format;
pub(crate) mod sampler;

use std::sync::OnceLock;

use ironstone_code_object::{Access, Argument};
use ironstone_core::image::{self as core, Geometry, Layout};
use ironstone_core::{Address, Allocation, Features};
use opencl_sys::*;

use crate::buffer::{Buffer, Role};
use crate::context::Context;
use crate::device::Device;
use crate::error::{Result, require};
use crate::icd::{Id, Ref, Value};
use crate::queue::{Command, Queue};

/// Each with the start of its type's name in OpenCL C.
const GEOMETRIES: [(cl_mem_object_type, Geometry, &str); 6] = [
    (CL_MEM_OBJECT_IMAGE1D, Geometry::Line, "image1d"),
    (
        CL_MEM_OBJECT_IMAGE1D_BUFFER,
        Geometry::Buffer,
        "image1d_buffer",
    ),
    (
        CL_MEM_OBJECT_IMAGE1D_ARRAY,
        Geometry::LineArray,
        "image1d_array",
    ),
    (CL_MEM_OBJECT_IMAGE2D, Geometry::Plane, "image2d"),
    (
        CL_MEM_OBJECT_IMAGE2D_ARRAY,
        Geometry::PlaneArray,
        "image2d_array",
    ),
    (CL_MEM_OBJECT_IMAGE3D, Geometry::Volume, "image3d"),
];

/// `None` for a name that a `typedef` has given.
fn geometry_of_type(name: &str) -> Option<Geometry> {
    let name = name.strip_suffix("_t")?.trim_end_matches("_depth");
    Some(GEOMETRIES.iter().find(|entry| entry.2 == name)?.1)
}

fn geometry_of(kind: cl_mem_object_type) -> Option<Geometry> {
    Some(GEOMETRIES.iter().find(|entry| entry.0 == kind)?.1)
}

fn has_slices(geometry: Geometry) -> bool {
    matches!(
        geometry,
        Geometry::LineArray | Geometry::PlaneArray | Geometry::Volume
    )
}

/// What a memory object that is an image has besides its bytes.
pub(crate) struct Image {
    pub(crate) kind: cl_mem_object_type,
    layout: Layout,
    /// The application's memory and its pitches, with `CL_MEM_USE_HOST_PTR`, where the devices
    /// cannot work in that layout. Maps copy to it and from it.
    apart: Option<(Address, [u64; 2])>,
    descriptors: Descriptors,
}

impl Image {
    /// From row to row and from slice to slice, as the application sees the image.
    fn host_pitches(&self) -> [u64; 2] {
        self.apart
            .map_or(pitches_of(&self.layout), |(_, pitches)| pitches)
    }

    /// As [`Self::host_pitches`], with 0 if there are no slices.
    fn reported_pitches(&self) -> [usize; 2] {
        let [row, slice] = self.host_pitches().map(|pitch| pitch as usize);
        [
            row,
            if has_slices(self.layout.geometry()) {
                slice
            } else {
                0
            },
        ]
    }
}

fn pitches_of(layout: &Layout) -> [u64; 2] {
    [layout.row_pitch(), layout.slice_pitch()]
}

/// An object's descriptor on each device of its context, made when a kernel there first needs it.
struct Descriptors(Vec<OnceLock<Allocation>>);

impl Descriptors {
    fn new(context: &Context) -> Self {
        Self(context.devices.iter().map(|_| OnceLock::new()).collect())
    }

    fn address(
        &self,
        queue: &Queue,
        make: impl FnOnce() -> ironstone_core::Result<Allocation>,
    ) -> Result<Address> {
        let slot = &self.0[queue.device_index];
        if let Some(descriptor) = slot.get() {
            return Ok(descriptor.address());
        }
        let descriptor = make().map_err(|error| queue.context.report(error))?;
        Ok(slot.get_or_init(|| descriptor).address())
    }
}

impl Buffer {
    fn image(&self) -> Result<&Image> {
        match &self.role {
            Role::Image(image) => Ok(image),
            _ => Err(CL_INVALID_MEM_OBJECT),
        }
    }

    /// Checks that this is an image which a kernel may use in this way.
    pub(crate) fn check_image_argument(&self, declared: &Argument) -> Result {
        let geometry = self.image()?.layout.geometry();
        let wanted = declared.type_name.as_deref().and_then(geometry_of_type);
        require(
            wanted.is_none_or(|it| it == geometry),
            CL_INVALID_MEM_OBJECT,
        )?;
        let forbidden = match declared.access {
            Some(Access::WriteOnly) => CL_MEM_READ_ONLY,
            Some(Access::ReadWrite) => CL_MEM_READ_ONLY | CL_MEM_WRITE_ONLY,
            _ => CL_MEM_WRITE_ONLY,
        };
        require(self.flags & forbidden == 0, CL_INVALID_ARG_VALUE)
    }
}

/// Notes that the command uses an image, and returns what its kernel gets for it.
pub(crate) fn argument(command: &mut Command, buffer: &Ref<Buffer>) -> Result<Address> {
    let (image, address) = (buffer.image()?, command.address_of(buffer)?);
    let texels = core::Image {
        layout: image.layout,
        address,
    };
    let queue = &command.queue;
    image
        .descriptors
        .address(queue, || queue.device.core.describe_image(&texels))
}

/// The devices that have images, of which there must be one.
fn devices_of(context: &Context) -> Result<impl Iterator<Item = &Ref<Device>>> {
    let devices = context.online_devices();
    let mut devices = devices
        .filter(|device| device.has(Features::IMAGES))
        .peekable();
    require(devices.peek().is_some(), CL_INVALID_OPERATION).map(|()| devices)
}

pub(crate) fn info(id: Id<Buffer>, name: cl_image_info) -> Result<Value> {
    let buffer = id.get()?;
    let image = buffer.image()?;
    let (layout, [width, height, depth]) = (&image.layout, image.layout.size());
    let if_one_of = |geometries: &[Geometry], size: u64| {
        Value::from(size as usize * usize::from(geometries.contains(&layout.geometry())))
    };
    use Geometry::*;
    Ok(match name {
        CL_IMAGE_FORMAT => Value::array(format::names(layout.format())),
        CL_IMAGE_ELEMENT_SIZE => (layout.format().texel_size() as usize).into(),
        CL_IMAGE_ROW_PITCH => image.reported_pitches()[0].into(),
        CL_IMAGE_SLICE_PITCH => image.reported_pitches()[1].into(),
        CL_IMAGE_WIDTH => (width as usize).into(),
        CL_IMAGE_HEIGHT => if_one_of(&[Plane, PlaneArray, Volume], height),
        CL_IMAGE_DEPTH => if_one_of(&[Volume], depth),
        CL_IMAGE_ARRAY_SIZE => if_one_of(&[LineArray, PlaneArray], depth),
        CL_IMAGE_BUFFER => buffer.parent.as_ref().into(),
        CL_IMAGE_NUM_MIP_LEVELS | CL_IMAGE_NUM_SAMPLES => 0u32.into(),
        _ => return Err(CL_INVALID_VALUE),
    })
}

/// The queries about a device's images, all of which are 0 if it has none.
pub(crate) fn device_info(device: &Device, name: cl_device_info) -> Option<Value> {
    let count = |value: u32| value * u32::from(device.has(Features::IMAGES));
    let size = |value: u32| Value::from(count(value) as usize);
    Some(match name {
        CL_DEVICE_IMAGE_SUPPORT => count(CL_TRUE).into(),
        CL_DEVICE_MAX_READ_IMAGE_ARGS => count(128).into(),
        CL_DEVICE_MAX_WRITE_IMAGE_ARGS | CL_DEVICE_MAX_READ_WRITE_IMAGE_ARGS => count(64).into(),
        CL_DEVICE_MAX_SAMPLERS => count(16).into(),
        // In texels, and so enough for those of one byte.
        CL_DEVICE_IMAGE_PITCH_ALIGNMENT | CL_DEVICE_IMAGE_BASE_ADDRESS_ALIGNMENT => {
            count(device.core.image_alignment()).into()
        }
        CL_DEVICE_IMAGE2D_MAX_WIDTH
        | CL_DEVICE_IMAGE2D_MAX_HEIGHT
        | CL_DEVICE_IMAGE3D_MAX_WIDTH
        | CL_DEVICE_IMAGE3D_MAX_HEIGHT => size(core::MAX_SIDE),
        CL_DEVICE_IMAGE3D_MAX_DEPTH | CL_DEVICE_IMAGE_MAX_ARRAY_SIZE => size(core::MAX_DEPTH),
        CL_DEVICE_IMAGE_MAX_BUFFER_SIZE => size(core::MAX_BUFFER_TEXELS),
        _ => return None,
    })
}
