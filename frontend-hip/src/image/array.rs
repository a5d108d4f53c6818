//! Arrays and mipmapped arrays.

use std::ffi::c_uint;
use std::sync::{Arc, Weak};

use ironstone_core::image::{Geometry, Image, Layout};
use ironstone_core::{Address, Allocation, Error};

use super::Objects;
use super::format::{Channels, Element};
use crate::abi::{Handle, In, Out, require};
use crate::device::Device;
use crate::error::{Code, Result};
use crate::graph::capture;
use crate::memory::copy::Extent;

const LAYERED: c_uint = 1;
pub(super) const SURFACE: c_uint = 2;
const GATHER: c_uint = 8;

pub(super) static ARRAYS: Objects<Array> = Objects::new();
pub(super) static MIPMAPS: Objects<Array> = Objects::new();

/// `HIP_ARRAY_DESCRIPTOR`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Shape2d {
    pub(super) width: u64,
    pub(super) height: u64,
    pub(super) element: Element,
}

/// `HIP_ARRAY3D_DESCRIPTOR`. The size on an axis that the array lacks is 0.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Shape {
    extent: Extent,
    pub(super) element: Element,
    pub(super) flags: c_uint,
}

impl Shape {
    fn of_channels(channels: In<Channels>, extent: Extent, flags: c_uint) -> Result<Self> {
        Ok(Self {
            extent,
            element: channels.read()?.element()?,
            flags,
        })
    }

    /// Cube maps are refused, as by AMD's runtime.
    fn layout(self) -> Result<Layout> {
        let Extent {
            width,
            height,
            depth,
        } = self.extent;
        let geometry = match (height, depth, self.flags & LAYERED != 0) {
            (0, 0, false) => Geometry::Line,
            (_, 0, false) => Geometry::Plane,
            (1.., _, false) => Geometry::Volume,
            (0, 1.., true) => Geometry::LineArray,
            (_, 1.., true) => Geometry::PlaneArray,
            _ => return Err(Code::InvalidValue),
        };
        require(self.flags & !(LAYERED | SURFACE | GATHER) == 0)?;
        let size = [width, height.max(1), depth.max(1)];
        Ok(Layout::new(geometry, self.element.format()?, size).map_err(Error::from)?)
    }
}

/// `hipArray` or `hipMipmappedArray`, whose fields programs can read in some versions of HIP.
#[repr(C)]
struct Fields {
    data: Address,
    channels: Channels,
    kind: c_uint,
    size: [c_uint; 3],
    /// Here the two differ.
    rest: [c_uint; 5],
}

/// Its address is its handle.
#[repr(C)]
pub(crate) struct Array {
    fields: Fields,
    pub(super) shape: Shape,
    pub(super) image: Image,
    memory: Weak<Allocation>,
    /// A level of a mipmapped array does not keep the memory: programs need not free one.
    _owned: Option<Arc<Allocation>>,
}

impl Array {
    /// The texels of the array with this handle.
    pub(crate) fn image(handle: Handle) -> Result<Image> {
        let array = ARRAYS.get(handle)?;
        array.memory().map(|_| array.image)
    }

    pub(super) fn memory(&self) -> Result<Arc<Allocation>> {
        self.memory.upgrade().ok_or(Code::InvalidValue)
    }

    fn publish(shape: Shape, image: Image, memory: Arc<Allocation>, role: Role) -> Result<Handle> {
        let (Element { ty, count }, flags) = (shape.element, shape.flags);
        let (objects, rest) = match role {
            Role::Mipmap => (&MIPMAPS, [0, image.layout.levels() - 1, flags, ty, count]),
            Role::Array | Role::Level => (&ARRAYS, [ty, count, 0, 0, flags]),
        };
        let Extent {
            width,
            height,
            depth,
        } = shape.extent;
        let device = Device::owning(&memory.span().context)?;
        let array = Arc::new(Self {
            fields: Fields {
                data: image.address,
                channels: shape.element.channels()?,
                kind: 0,
                size: [width, height, depth].map(|size| size as c_uint),
                rest,
            },
            shape,
            image,
            memory: Arc::downgrade(&memory),
            _owned: (role != Role::Level).then_some(memory),
        });
        Ok(objects.insert(Arc::as_ptr(&array) as Handle, device, array))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Array,
    Mipmap,
    Level,
}

fn create(handle: Out<Handle>, shape: Shape, levels: c_uint, role: Role) -> Result {
    handle.check()?;
    capture::forbid_unsafe_call()?;
    let layout = shape.layout()?.with_levels(levels);
    require(levels <= layout.levels())?;
    let (image, memory) = Device::current()?.context.allocate_image(layout)?;
    handle.write(Array::publish(shape, image, Arc::new(memory), role)?)
}

/// Frees it after the device's work, as the synchronous calls must.
fn destroy(objects: &Objects<Array>, handle: Handle) -> Result {
    capture::forbid_unsafe_call()?;
    require(handle != 0)?;
    let array = objects.remove(handle).or(Err(Code::ContextIsDestroyed))?;
    match array.memory() {
        Ok(memory) => Ok(memory.span().context.synchronize()?),
        Err(_) => Ok(()),
    }
}

fn shape_of(array: Handle) -> Result<Shape> {
    Ok(ARRAYS.get(array).or(Err(Code::InvalidHandle))?.shape)
}

api!(
    fn hipMallocArray(
        array: Out<Handle>,
        channels: In<Channels>,
        width: u64,
        height: u64,
        flags: c_uint,
    ) -> Result {
        hipMalloc3DArray(
            array,
            channels,
            Extent {
                width,
                height,
                depth: 0,
            },
            flags,
        )
    }

    fn hipMalloc3DArray(
        array: Out<Handle>,
        channels: In<Channels>,
        extent: Extent,
        flags: c_uint,
    ) -> Result {
        create(
            array,
            Shape::of_channels(channels, extent, flags)?,
            1,
            Role::Array,
        )
    }

    fn hipArrayCreate(array: Out<Handle>, shape: In<Shape2d>) -> Result {
        let Shape2d {
            width,
            height,
            element,
        } = shape.read()?;
        let shape = Shape {
            extent: Extent {
                width,
                height,
                depth: 0,
            },
            element,
            flags: 0,
        };
        create(array, shape, 1, Role::Array)
    }

    fn hipArray3DCreate(array: Out<Handle>, shape: In<Shape>) -> Result {
        create(array, shape.read()?, 1, Role::Array)
    }

    fn hipFreeArray(array: Handle) -> Result {
        destroy(&ARRAYS, array)
    }

    fn hipArrayDestroy(array: Handle) -> Result {
        hipFreeArray(array)
    }

    fn hipGetChannelDesc(channels: Out<Channels>, array: Handle) -> Result {
        channels
            .check()?
            .write(shape_of(array)?.element.channels()?)
    }

    fn hipArrayGetInfo(
        channels: Out<Channels>,
        extent: Out<Extent>,
        flags: Out<c_uint>,
        array: Handle,
    ) -> Result {
        let shape = shape_of(array)?;
        channels.write_if_wanted(shape.element.channels()?);
        extent.write_if_wanted(shape.extent);
        flags.write_if_wanted(shape.flags);
        Ok(())
    }

    fn hipArrayGetDescriptor(shape: Out<Shape2d>, array: Handle) -> Result {
        let Shape {
            extent, element, ..
        } = shape_of(array)?;
        shape.write(Shape2d {
            width: extent.width,
            height: extent.height,
            element,
        })
    }

    fn hipArray3DGetDescriptor(shape: Out<Shape>, array: Handle) -> Result {
        shape.write(shape_of(array)?)
    }

    fn hipMallocMipmappedArray(
        mipmap: Out<Handle>,
        channels: In<Channels>,
        extent: Extent,
        levels: c_uint,
        flags: c_uint,
    ) -> Result {
        create(
            mipmap,
            Shape::of_channels(channels, extent, flags)?,
            levels,
            Role::Mipmap,
        )
    }

    fn hipMipmappedArrayCreate(mipmap: Out<Handle>, shape: In<Shape>, levels: c_uint) -> Result {
        create(mipmap, shape.read()?, levels, Role::Mipmap)
    }

    fn hipFreeMipmappedArray(mipmap: Handle) -> Result {
        destroy(&MIPMAPS, mipmap)
    }

    fn hipMipmappedArrayDestroy(mipmap: Handle) -> Result {
        hipFreeMipmappedArray(mipmap)
    }

    fn hipGetMipmappedArrayLevel(array: Out<Handle>, mipmap: Handle, level: c_uint) -> Result {
        array.check()?;
        let mipmap = MIPMAPS.get(mipmap).or(Err(Code::InvalidHandle))?;
        let image = mipmap.image.level(level).ok_or(Code::InvalidValue)?;
        let ([width, height, depth], whole) = (image.layout.size(), mipmap.shape.extent);
        let extent = Extent {
            width,
            height: height.min(whole.height),
            depth: depth.min(whole.depth),
        };
        let shape = Shape {
            extent,
            ..mipmap.shape
        };
        array.write(Array::publish(shape, image, mipmap.memory()?, Role::Level)?)
    }

    fn hipMipmappedArrayGetLevel(array: Out<Handle>, mipmap: Handle, level: c_uint) -> Result {
        hipGetMipmappedArrayLevel(array, mipmap, level)
    }
);
