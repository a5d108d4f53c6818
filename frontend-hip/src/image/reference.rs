//! Texture references: a structure on the host, and a copy of it in a module's variable. Binding
//! one makes a texture object, which kernels find in that copy.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_uint};

use ironstone_core::image::MAX_BUFFER_TEXELS;
use ironstone_core::{ALLOCATION_ALIGNMENT, Address, Span};
use parking_lot::Mutex;

use super::array::{ARRAYS, MIPMAPS, Shape2d};
use super::format::{Channels, Element};
use super::texture::{
    self, ARRAY, LINEAR, Levels, MIPMAP, PITCHED, READ_FRACTIONS, Resource, Sampling, TEXTURES,
};
use crate::abi::{Handle, In, Out, Text, require};
use crate::device::Device;
use crate::error::{Code, Result};
use crate::memory::copy::hipMemcpyDtoD;
use crate::{module, registry};

const OVERRIDE_FORMAT: c_uint = 1;

/// The references that [`hipModuleGetTexRef`] has made, each with its module and its name. They
/// are never freed, since a program may still hold their addresses.
static IN_MODULES: Mutex<Vec<(Address, Handle, String)>> = Mutex::new(Vec::new());

/// By reference, the offset that its last binding of memory returned.
static OFFSETS: Mutex<BTreeMap<Address, u64>> = Mutex::new(BTreeMap::new());

/// `textureReference`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Reference {
    normalized: c_int,
    read_mode: c_uint,
    filter: c_uint,
    addressing: [c_uint; 3],
    channels: Channels,
    srgb: c_int,
    levels: Levels,
    texture: Handle,
    channel_count: c_uint,
    channel_type: c_uint,
}

impl Reference {
    fn sampling(&self) -> Sampling {
        Sampling {
            addressing: self.addressing,
            filter: self.filter,
            read_mode: self.read_mode,
            srgb: self.srgb,
            border: [0.0; 4],
            normalized: self.normalized,
            levels: self.levels,
        }
    }

    fn element(&self) -> Element {
        Element {
            ty: self.channel_type,
            count: self.channel_count,
        }
    }

    fn set_element(&mut self, element: Element) {
        (self.channel_type, self.channel_count) = (element.ty, element.count);
    }
}

/// Where kernels read the reference at this address of the host's.
fn on_device(host: Address) -> Result<Address> {
    let in_module = IN_MODULES
        .lock()
        .iter()
        .find(|entry| entry.0 == host)
        .cloned();
    let (address, size) = match in_module {
        Some((_, module, name)) => module::variable(module, &name)?,
        None => registry::variable(host, Device::current()?)?,
    };
    require(size >= size_of::<Reference>() as u64)?;
    Ok(address)
}

fn bind(place: Out<Reference>, resource: Resource) -> Result {
    let (mut reference, host) = (place.read()?, place.as_input().address());
    let copy = on_device(host)?;
    let new = texture::create(resource, reference.sampling(), None)?;
    let old = std::mem::replace(&mut reference.texture, new);
    place.write(reference)?;
    let copied = hipMemcpyDtoD(copy, host, size_of::<Reference>() as u64);
    drop(TEXTURES.remove(old));
    copied
}

/// Binds memory from the aligned address at or below `source`, and says how far below that is.
fn bind_memory(offset: Out<u64>, place: Out<Reference>, mut resource: Resource) -> Result {
    let skipped = resource.source % ALLOCATION_ALIGNMENT;
    let texel = u64::from(resource.channels.element()?.format()?.texel_size());
    require(skipped == 0 || !offset.is_null() && skipped.is_multiple_of(texel))?;
    resource.source -= skipped;
    let first = resource.sizes[0];
    resource.sizes[0] = match resource.kind {
        // The headers pass the greatest size there is, for "all of it".
        LINEAR if first >= c_uint::MAX.into() => {
            let (span, at) = Span::find(resource.source).ok_or(Code::InvalidValue)?;
            (span.size - at).min(texel * u64::from(MAX_BUFFER_TEXELS))
        }
        LINEAR => first + skipped,
        _ => first.saturating_add(skipped / texel),
    };
    bind(place, resource)?;
    OFFSETS.lock().insert(place.as_input().address(), skipped);
    offset.write_if_wanted(skipped);
    Ok(())
}

/// Binds an array, in its own format.
fn bind_array(place: Out<Reference>, kind: c_uint, array: Handle) -> Result {
    let arrays = if kind == MIPMAP { &MIPMAPS } else { &ARRAYS };
    let (element, mut reference) = (arrays.get(array)?.shape.element, place.read()?);
    reference.set_element(element);
    place.write(reference)?;
    bind(place, Resource::of_array(kind, array))
}

/// Changes a setting. As in AMD's runtime, it takes effect when the reference is next bound.
fn set(place: Out<Reference>, change: impl FnOnce(&mut Reference)) -> Result {
    let mut reference = place.read()?;
    change(&mut reference);
    place.write(reference)
}

/// What a reference is bound to, if that is of one of these kinds.
fn bound(reference: In<Reference>, kinds: &[c_uint]) -> Result<Address> {
    let resource = TEXTURES.get(reference.read()?.texture)?.resource;
    require(kinds.contains(&resource.kind)).map(|()| resource.source)
}

api!(
    fn hipGetTextureReference(reference: Out<Address>, symbol: Address) -> Result {
        reference.check()?;
        on_device(symbol)?;
        reference.write(symbol)
    }

    fn hipModuleGetTexRef(reference: Out<Address>, module: Handle, name: Text) -> Result {
        let name = name.to_str()?;
        require(!reference.is_null() && !name.is_empty())?;
        module::variable(module, name)?;
        let mut known = IN_MODULES.lock();
        let found = known
            .iter()
            .find(|entry| entry.1 == module && entry.2 == name);
        let address = found.map(|entry| entry.0).unwrap_or_else(|| {
            let mut new = Reference {
                read_mode: READ_FRACTIONS,
                ..Reference::default()
            };
            new.set_element(Element::FLOAT);
            let address = Box::into_raw(Box::new(new)) as Address;
            known.push((address, module, name.into()));
            address
        });
        reference.write(address)
    }

    fn hipBindTexture(
        offset: Out<u64>,
        reference: Out<Reference>,
        source: Address,
        channels: In<Channels>,
        size: u64,
    ) -> Result {
        let resource = Resource {
            kind: LINEAR,
            source,
            channels: channels.read()?,
            sizes: [size, 0, 0],
        };
        bind_memory(offset, reference, resource)
    }

    fn hipBindTexture2D(
        offset: Out<u64>,
        reference: Out<Reference>,
        source: Address,
        channels: In<Channels>,
        width: u64,
        height: u64,
        pitch: u64,
    ) -> Result {
        require(pitch != 0)?;
        let resource = Resource {
            kind: PITCHED,
            source,
            channels: channels.read()?,
            sizes: [width, height, pitch],
        };
        bind_memory(offset, reference, resource)
    }

    fn hipBindTextureToArray(
        reference: Out<Reference>,
        array: Handle,
        channels: In<Channels>,
    ) -> Result {
        channels.read()?.element()?;
        bind_array(reference, ARRAY, array)
    }

    fn hipBindTextureToMipmappedArray(
        reference: Out<Reference>,
        mipmap: Handle,
        channels: In<Channels>,
    ) -> Result {
        channels.read()?.element()?;
        bind_array(reference, MIPMAP, mipmap)
    }

    fn hipUnbindTexture(place: Out<Reference>) -> Result {
        let mut reference = place.read()?;
        drop(TEXTURES.remove(std::mem::take(&mut reference.texture)));
        place.write(reference)
    }

    fn hipGetTextureAlignmentOffset(offset: Out<u64>, reference: In<Reference>) -> Result {
        reference.read()?;
        let of_memory = bound(reference, &[LINEAR, PITCHED]).ok();
        let last = of_memory.and_then(|_| OFFSETS.lock().get(&reference.address()).copied());
        offset.write(last.unwrap_or(0))
    }

    fn hipTexRefSetAddress(
        offset: Out<u64>,
        reference: Out<Reference>,
        source: Address,
        size: u64,
    ) -> Result {
        let channels = reference.read()?.element().channels()?;
        bind_memory(
            offset,
            reference,
            Resource {
                kind: LINEAR,
                source,
                channels,
                sizes: [size, 0, 0],
            },
        )
    }

    fn hipTexRefSetAddress2D(
        reference: Out<Reference>,
        shape: In<Shape2d>,
        source: Address,
        pitch: u64,
    ) -> Result {
        let Shape2d {
            width,
            height,
            element,
        } = shape.read()?;
        let resource = Resource {
            kind: PITCHED,
            source,
            channels: element.channels()?,
            sizes: [width, height, pitch],
        };
        bind_memory(Out::NULL, reference, resource)
    }

    fn hipTexRefSetArray(reference: Out<Reference>, array: Handle, flags: c_uint) -> Result {
        require(flags == OVERRIDE_FORMAT)?;
        bind_array(reference, ARRAY, array)
    }

    fn hipTexRefSetMipmappedArray(
        reference: Out<Reference>,
        mipmap: Handle,
        flags: c_uint,
    ) -> Result {
        require(flags == OVERRIDE_FORMAT)?;
        bind_array(reference, MIPMAP, mipmap)
    }

    fn hipTexRefGetAddress(address: Out<Address>, reference: In<Reference>) -> Result {
        address.write(bound(reference, &[LINEAR, PITCHED])?)
    }

    fn hipTexRefGetArray(array: Out<Handle>, reference: In<Reference>) -> Result {
        array.write(bound(reference, &[ARRAY])?)
    }

    fn hipTexRefGetMipMappedArray(mipmap: Out<Handle>, reference: In<Reference>) -> Result {
        mipmap.write(bound(reference, &[MIPMAP])?)
    }

    fn hipTexRefSetFormat(reference: Out<Reference>, ty: c_uint, count: c_uint) -> Result {
        set(reference, |reference| {
            reference.set_element(Element { ty, count })
        })
    }

    fn hipTexRefGetFormat(ty: Out<c_uint>, count: Out<c_uint>, reference: In<Reference>) -> Result {
        let element = reference.read()?.element();
        ty.write(element.ty).and(count.write(element.count))
    }

    fn hipTexRefSetFlags(reference: Out<Reference>, flags: c_uint) -> Result {
        let Sampling {
            read_mode,
            normalized,
            srgb,
            ..
        } = Sampling::default().with_flags(flags);
        set(reference, |reference| {
            *reference = Reference {
                read_mode,
                normalized,
                srgb,
                ..*reference
            }
        })
    }

    fn hipTexRefGetFlags(flags: Out<c_uint>, reference: In<Reference>) -> Result {
        flags.write(reference.read()?.sampling().flags())
    }

    fn hipTexRefSetAddressMode(reference: Out<Reference>, axis: c_uint, mode: c_uint) -> Result {
        require(axis < 3)?;
        set(reference, |reference| {
            reference.addressing[axis as usize] = mode
        })
    }

    fn hipTexRefGetAddressMode(
        mode: Out<c_uint>,
        reference: In<Reference>,
        axis: c_uint,
    ) -> Result {
        require(axis < 3)?;
        mode.write(reference.read()?.addressing[axis as usize])
    }

    fn hipTexRefSetFilterMode(reference: Out<Reference>, filter: c_uint) -> Result {
        set(reference, |reference| reference.filter = filter)
    }

    fn hipTexRefGetFilterMode(filter: Out<c_uint>, reference: In<Reference>) -> Result {
        filter.write(reference.read()?.filter)
    }

    fn hipTexRefSetMaxAnisotropy(reference: Out<Reference>, most: c_uint) -> Result {
        set(reference, |reference| reference.levels.anisotropy = most)
    }

    fn hipTexRefGetMaxAnisotropy(most: Out<c_uint>, reference: In<Reference>) -> Result {
        most.write(reference.read()?.levels.anisotropy)
    }

    fn hipTexRefSetMipmapFilterMode(reference: Out<Reference>, filter: c_uint) -> Result {
        set(reference, |reference| reference.levels.filter = filter)
    }

    fn hipTexRefGetMipmapFilterMode(filter: Out<c_uint>, reference: In<Reference>) -> Result {
        filter.write(reference.read()?.levels.filter)
    }

    fn hipTexRefSetMipmapLevelBias(reference: Out<Reference>, bias: f32) -> Result {
        set(reference, |reference| reference.levels.bias = bias)
    }

    fn hipTexRefGetMipmapLevelBias(bias: Out<f32>, reference: In<Reference>) -> Result {
        bias.write(reference.read()?.levels.bias)
    }

    fn hipTexRefSetMipmapLevelClamp(
        reference: Out<Reference>,
        least: f32,
        greatest: f32,
    ) -> Result {
        set(reference, |reference| {
            reference.levels.range = [least, greatest]
        })
    }

    fn hipTexRefGetMipmapLevelClamp(
        least: Out<f32>,
        greatest: Out<f32>,
        reference: In<Reference>,
    ) -> Result {
        let range = reference.read()?.levels.range;
        least.write(range[0]).and(greatest.write(range[1]))
    }

    /// As in AMD's runtime, a reference has no room for the colour, and the border stays zero.
    fn hipTexRefSetBorderColor(reference: In<Reference>, colour: In<[f32; 4]>) -> Result {
        require(!reference.is_null() && !colour.is_null())
    }

    fn hipTexRefGetBorderColor(colour: Out<[f32; 4]>, reference: In<Reference>) -> Result {
        colour.write(reference.read()?.sampling().border)
    }
);
