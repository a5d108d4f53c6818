//! Texture objects, in the structures of the driver API.

use std::ffi::{c_int, c_uint};

use ironstone_core::Address;

use super::format::{Channels, Element};
use super::texture::{
    self, LINEAR, Levels, READ_ELEMENTS, READ_FRACTIONS, Resource, Sampling, TEXTURES, View,
};
use crate::abi::{Handle, In, Out};
use crate::error::Result;

const READ_AS_INTEGER: c_uint = 0x01;
const NORMALIZED_COORDINATES: c_uint = 0x02;
const SRGB: c_uint = 0x10;

impl Sampling {
    /// As `HIP_TRSF_*` bits.
    pub(super) fn flags(&self) -> c_uint {
        let bit = |is_set: bool, bit: c_uint| c_uint::from(is_set) * bit;
        bit(self.read_mode == READ_ELEMENTS, READ_AS_INTEGER)
            | bit(self.normalized != 0, NORMALIZED_COORDINATES)
            | bit(self.srgb != 0, SRGB)
    }

    pub(super) fn with_flags(self, flags: c_uint) -> Self {
        let has = |bit: c_uint| flags & bit != 0;
        Self {
            read_mode: if has(READ_AS_INTEGER) {
                READ_ELEMENTS
            } else {
                READ_FRACTIONS
            },
            normalized: has(NORMALIZED_COORDINATES).into(),
            srgb: has(SRGB).into(),
            ..self
        }
    }
}

/// `HIP_RESOURCE_DESC`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct DriverResource {
    kind: c_uint,
    source: Address,
    element: Element,
    sizes: [u64; 3],
    reserved: [c_int; 22],
    flags: c_uint,
}

/// `HIP_TEXTURE_DESC`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct DriverSampling {
    addressing: [c_uint; 3],
    filter: c_uint,
    flags: c_uint,
    levels: Levels,
    border: [f32; 4],
    reserved: [c_int; 12],
}

/// `HIP_RESOURCE_VIEW_DESC`.
#[repr(C)]
pub(crate) struct DriverView(View, [c_uint; 16]);

api!(
    fn hipTexObjectCreate(
        texture: Out<Handle>,
        resource: In<DriverResource>,
        sampling: In<DriverSampling>,
        view: In<View>,
    ) -> Result {
        let DriverResource {
            kind,
            source,
            element,
            sizes,
            ..
        } = resource.read()?;
        let channels = match kind {
            LINEAR.. => element.channels()?,
            _ => Channels::default(),
        };
        let DriverSampling {
            addressing,
            filter,
            flags,
            levels,
            border,
            ..
        } = sampling.read()?;
        let sampling = Sampling {
            addressing,
            filter,
            levels,
            border,
            ..Sampling::default()
        };
        let resource = Resource {
            kind,
            source,
            channels,
            sizes,
        };
        texture.check()?.write(texture::create(
            resource,
            sampling.with_flags(flags),
            view.read().ok(),
        )?)
    }

    fn hipTexObjectDestroy(texture: Handle) -> Result {
        texture::hipDestroyTextureObject(texture)
    }

    fn hipTexObjectGetResourceDesc(resource: Out<DriverResource>, texture: Handle) -> Result {
        let Resource {
            kind,
            source,
            channels,
            sizes,
        } = TEXTURES.get(texture)?.resource;
        let element = channels.element().unwrap_or_default();
        resource.write(DriverResource {
            kind,
            source,
            element,
            sizes,
            ..DriverResource::default()
        })
    }

    fn hipTexObjectGetResourceViewDesc(view: Out<DriverView>, texture: Handle) -> Result {
        view.write(DriverView(TEXTURES.get(texture)?.view, [0; 16]))
    }

    fn hipTexObjectGetTextureDesc(result: Out<DriverSampling>, texture: Handle) -> Result {
        let sampling = TEXTURES.get(texture)?.sampling;
        result.write(DriverSampling {
            addressing: sampling.addressing,
            filter: sampling.filter,
            flags: sampling.flags(),
            levels: sampling.levels,
            border: sampling.border,
            reserved: [0; 12],
        })
    }
);
