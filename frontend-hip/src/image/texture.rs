//! Texture and surface objects. Each is the address of the descriptors that kernels read.

use std::ffi::{c_int, c_uint};
use std::sync::Arc;

use ironstone_core::image::{Addressing, Filter, Geometry, Image, Layout, Sampler};
use ironstone_core::{ALLOCATION_ALIGNMENT, Address, Allocation, Error, Span};

use super::Objects;
use super::array::{ARRAYS, MIPMAPS, SURFACE};
use super::format::{self, Channels, Element};
use crate::abi::{Handle, In, Out, require};
use crate::device::Device;
use crate::error::{Code, Result};

// `hipResourceType`.
pub(super) const ARRAY: c_uint = 0;
pub(super) const MIPMAP: c_uint = 1;
pub(super) const LINEAR: c_uint = 2;
pub(super) const PITCHED: c_uint = 3;

// `hipTextureReadMode`.
pub(super) const READ_ELEMENTS: c_uint = 0;
pub(super) const READ_FRACTIONS: c_uint = 1;

pub(super) static TEXTURES: Objects<Texture> = Objects::new();
pub(super) static SURFACES: Objects<(Allocation, Arc<Allocation>)> = Objects::new();

/// `hipResourceDesc`, with its union laid out as the largest member.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Resource {
    pub(super) kind: c_uint,
    /// An array's handle, or an address.
    pub(super) source: Address,
    pub(super) channels: Channels,
    /// The size in bytes of linear memory; or a width, a height and a pitch.
    pub(super) sizes: [u64; 3],
}

/// `hipResourceViewDesc`. As in AMD's runtime, only the format has an effect.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct View {
    format: c_uint,
    size: [u64; 3],
    levels: [c_uint; 2],
    layers: [c_uint; 2],
}

/// The part that every description of a texture has in common.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Levels {
    /// An upper bound, which an isotropic filter meets.
    pub(super) anisotropy: c_uint,
    pub(super) filter: c_uint,
    pub(super) bias: f32,
    pub(super) range: [f32; 2],
}

/// `hipTextureDesc`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Sampling {
    pub(super) addressing: [c_uint; 3],
    pub(super) filter: c_uint,
    pub(super) read_mode: c_uint,
    pub(super) srgb: c_int,
    /// Kept for queries. As in AMD's runtime, the border is always zero.
    pub(super) border: [f32; 4],
    pub(super) normalized: c_int,
    pub(super) levels: Levels,
}

pub(super) struct Texture {
    pub(super) resource: Resource,
    pub(super) sampling: Sampling,
    pub(super) view: View,
    _descriptors: Allocation,
    _array: Option<Arc<Allocation>>,
}

impl Resource {
    pub(super) fn of_array(kind: c_uint, source: Handle) -> Self {
        Self {
            kind,
            source,
            ..Self::default()
        }
    }

    /// The texels, and their memory if it is an array's.
    fn image(&self) -> Result<(Image, Option<Arc<Allocation>>)> {
        let array = match self.kind {
            ARRAY => ARRAYS.get(self.source)?,
            MIPMAP => MIPMAPS.get(self.source)?,
            _ => return Ok((self.in_linear_memory()?, None)),
        };
        Ok((array.image, Some(array.memory()?)))
    }

    fn in_linear_memory(&self) -> Result<Image> {
        let format = self.channels.element()?.format()?;
        let layout = match (self.kind, self.sizes) {
            (LINEAR, [bytes, ..]) => {
                let width = bytes / u64::from(format.texel_size());
                Layout::new(Geometry::Buffer, format, [width, 1, 1])
            }
            (PITCHED, [width, height, pitch]) if pitch.is_multiple_of(ALLOCATION_ALIGNMENT) => {
                let layout = Layout::new(Geometry::Plane, format, [width, height, 1]);
                layout.and_then(|layout| layout.with_pitches(pitch, 0))
            }
            _ => return Err(Code::InvalidValue),
        };
        let layout = layout.map_err(Error::from)?;
        let (span, offset) = Span::find(self.source).ok_or(Code::InvalidValue)?;
        require(self.source.is_multiple_of(ALLOCATION_ALIGNMENT))?;
        require(layout.bytes() <= span.size - offset)?;
        Ok(Image {
            layout,
            address: span.address + offset,
        })
    }
}

fn filter_of(mode: c_uint) -> Result<Filter> {
    let filter = [Filter::Nearest, Filter::Linear].get(mode as usize);
    filter.copied().ok_or(Code::InvalidValue)
}

impl Sampling {
    fn sampler(&self, kind: c_uint, has_integers: bool) -> Result<Sampler> {
        let normalized = self.normalized != 0;
        // Integers cannot be blended.
        let filter = |mode| {
            filter_of(mode).map(|filter| {
                if has_integers {
                    Filter::Nearest
                } else {
                    filter
                }
            })
        };
        // AMD's runtime gives every axis the first one's mode, so its programs often set no other.
        let addressing = match self.addressing[0] {
            0 if normalized => Addressing::Repeat,
            2 if normalized => Addressing::Mirror,
            3 => Addressing::Border,
            _ => Addressing::Edge,
        };
        let Levels { bias, range, .. } = self.levels;
        require(kind != MIPMAP || normalized)?;
        Ok(Sampler {
            normalized,
            addressing: [addressing; 3],
            filter: filter(self.filter)?,
            level_filter: (kind == MIPMAP)
                .then(|| filter(self.levels.filter))
                .transpose()?,
            level_bias: bias,
            // AMD's runtime ignores the range, so its programs leave it zero.
            level_range: (range[1] > 0.0).then_some(range),
        })
    }
}

pub(super) fn create(resource: Resource, sampling: Sampling, view: Option<View>) -> Result<Handle> {
    let device = Device::current()?;
    let (mut image, array) = resource.image()?;
    require(view.is_none() || array.is_some())?;
    let view = view.unwrap_or_default();
    let mut format = match view.format {
        0 => image.layout.format(),
        other => Element::of_view(other)?.format()?,
    };
    if sampling.read_mode == READ_FRACTIONS {
        format = format::normalized(format, sampling.srgb != 0);
    }
    image.layout = image.layout.with_format(format).ok_or(Code::InvalidValue)?;
    let sampler = match resource.kind {
        LINEAR => Sampler::default(),
        kind => sampling.sampler(kind, format.channel_type().is_integer())?,
    };
    let descriptors = device.context.describe_texture(&image, &sampler)?;
    let handle = descriptors.address();
    let texture = Texture {
        resource,
        sampling,
        view,
        _descriptors: descriptors,
        _array: array,
    };
    Ok(TEXTURES.insert(handle, device, Arc::new(texture)))
}

api!(
    fn hipCreateTextureObject(
        texture: Out<Handle>,
        resource: In<Resource>,
        sampling: In<Sampling>,
        view: In<View>,
    ) -> Result {
        texture.check()?.write(create(
            resource.read()?,
            sampling.read()?,
            view.read().ok(),
        )?)
    }

    fn hipDestroyTextureObject(texture: Handle) -> Result {
        match texture {
            0 => Ok(()),
            _ => TEXTURES.remove(texture).map(drop),
        }
    }

    fn hipGetTextureObjectResourceDesc(resource: Out<Resource>, texture: Handle) -> Result {
        resource.write(TEXTURES.get(texture)?.resource)
    }

    fn hipGetTextureObjectResourceViewDesc(view: Out<View>, texture: Handle) -> Result {
        view.write(TEXTURES.get(texture)?.view)
    }

    fn hipGetTextureObjectTextureDesc(sampling: Out<Sampling>, texture: Handle) -> Result {
        sampling.write(TEXTURES.get(texture)?.sampling)
    }

    fn hipCreateSurfaceObject(surface: Out<Handle>, resource: In<Resource>) -> Result {
        let (resource, device) = (resource.read()?, Device::current()?);
        require(!surface.is_null() && resource.kind == ARRAY)?;
        let array = ARRAYS.get(resource.source)?;
        require(array.shape.flags == 0 || array.shape.flags & SURFACE != 0)?;
        let (memory, descriptor) = (
            array.memory()?,
            device.context.describe_image(&array.image)?,
        );
        surface.write(SURFACES.insert(descriptor.address(), device, Arc::new((descriptor, memory))))
    }

    fn hipDestroySurfaceObject(surface: Handle) -> Result {
        match surface {
            0 => Ok(()),
            _ => SURFACES.remove(surface).map(drop),
        }
    }
);
