//! What an address points into.

use std::ffi::{c_int, c_uint};

use ironstone_core::{Address, Span};

use super::{BLOCKS, Block, Kind};
use crate::abi::{Handle, In, Out, require};
use crate::device::Device;
use crate::error::{Code, Result};
use crate::image::array::Array;
use crate::{context, registry};

pub(super) const NO_DEVICE: c_int = -2;

/// `hipMemoryType`, which HIP 6 renumbered.
#[derive(Clone, Copy)]
pub(super) struct MemoryTypes {
    pub(super) host: c_int,
    pub(super) device: c_int,
    pub(super) array: c_int,
    pub(super) unified: c_int,
    managed: c_int,
    /// HIP 5 has an error instead.
    unregistered: Option<c_int>,
}

pub(super) const HIP_5: MemoryTypes = MemoryTypes {
    host: 0,
    device: 1,
    array: 2,
    unified: 3,
    managed: 0,
    unregistered: None,
};

pub(super) const HIP_6: MemoryTypes = MemoryTypes {
    host: 1,
    device: 2,
    array: 10,
    unified: 11,
    managed: 3,
    unregistered: Some(0),
};

/// `hipPointerAttribute_t`.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Attributes {
    memory_type: c_int,
    ordinal: c_int,
    device_pointer: Address,
    host_pointer: Address,
    is_managed: c_int,
    flags: c_uint,
}

fn attributes(address: Address, types: MemoryTypes) -> Result<Attributes> {
    Device::all()?;
    let Some((span, offset)) = Span::find(address) else {
        return Ok(Attributes {
            memory_type: types.unregistered.ok_or(Code::InvalidValue)?,
            ordinal: NO_DEVICE,
            ..Attributes::default()
        });
    };
    let block = Block::find(address).map(|(block, _)| block);
    let (memory_type, on_host) = match block.as_ref().map(|block| &block.kind) {
        Some(Kind::Host | Kind::Registered) => (types.host, true),
        Some(Kind::Managed(_) | Kind::ManagedVariable(_)) => (types.managed, true),
        _ => (types.device, false),
    };
    Ok(Attributes {
        memory_type,
        ordinal: Device::owning(&span.context)?.ordinal as c_int,
        device_pointer: span.address + offset,
        host_pointer: span
            .host
            .filter(|_| on_host)
            .map_or(0, |host| host + offset),
        is_managed: block.as_ref().is_some_and(Block::is_managed).into(),
        flags: block.map_or(0, |block| block.flags),
    })
}

/// Writes a `hipPointer_attribute`.
fn attribute(value: Out<u8>, name: c_int, address: Address, types: MemoryTypes) -> Result {
    if name == 2 && Array::image(address).is_ok() {
        return value.cast().write(types.array);
    }
    let Some((span, offset)) = Span::find(address) else {
        return default_attribute(value, name).and(Err(Code::InvalidValue));
    };
    let (offset, size) = super::offset_and_size(address).unwrap_or((offset, span.size));
    let all = attributes(address, types)?;
    match name {
        1 => value
            .cast()
            .write(context::primary(Device::get(all.ordinal)?)?),
        2 => value.cast().write(all.memory_type),
        3 => value.cast().write(all.device_pointer),
        4 => value
            .cast()
            .write(all.host_pointer)
            .and(require(all.host_pointer != 0)),
        6 => value
            .cast()
            .write(Block::find(address).is_some_and(|(block, _)| block.is_synchronous)),
        7 => value.cast().write(span.id as u32),
        8 => value.cast().write(all.is_managed != 0),
        9 => value.cast().write(all.ordinal),
        11 => value.cast().write(address - offset),
        // AMD's runtime writes 32 bits, so callers give room for no more.
        12 => value
            .cast()
            .write(u32::try_from(size).or(Err(Code::InvalidValue))?),
        // Memory is always mapped.
        13 => value.cast().write(true),
        16 => value.cast().write(all.flags),
        17 => value.cast::<Handle>().write(match Block::find(address) {
            Some((
                Block {
                    kind: Kind::Pooled(pool),
                    ..
                },
                _,
            )) => pool.handle(),
            _ => 0,
        }),
        5 | 10 | 14 | 15 => Err(Code::NotSupported),
        _ => Err(Code::InvalidValue),
    }
}

fn default_attribute(value: Out<u8>, name: c_int) -> Result {
    match name {
        1 | 3 | 4 | 11 | 17 => value.cast().write(0u64),
        2 | 7 | 12 | 16 => value.cast().write(0u32),
        6 | 8 | 13 => value.cast().write(false),
        9 => value.cast().write(NO_DEVICE),
        _ => Ok(()),
    }
}

fn several_attributes(
    count: c_uint,
    names: In<c_int>,
    values: In<Out<u8>>,
    address: Address,
    types: MemoryTypes,
) -> Result {
    require(count > 0 && address != 0)?;
    for index in 0..count as usize {
        // An attribute that the memory lacks gets its default value, and is no error here.
        let _ = attribute(values.at(index)?, names.at(index)?, address, types);
    }
    Ok(())
}

fn host_block(address: Address) -> Result<(Block, u64)> {
    let on_host = |(block, _): &(Block, u64)| {
        !matches!(
            block.kind,
            Kind::Device | Kind::Pooled(_) | Kind::Lent(_) | Kind::Shared
        )
    };
    Block::find(address)
        .filter(on_host)
        .ok_or(Code::InvalidValue)
}

api!(
    fn hipPointerGetAttributes(result: Out<Attributes>, address: Address) -> Result {
        require(address != 0)?;
        result.write(attributes(address, HIP_6)?)
    }

    fn hip7_hipPointerGetAttributes(result: Out<Attributes>, address: Address) -> Result {
        result.write_if_wanted(attributes(address, HIP_6)?);
        Ok(())
    }

    fn hip5_hipPointerGetAttributes(result: Out<Attributes>, address: Address) -> Result {
        result.write(Attributes::default())?;
        result.write(attributes(address, HIP_5)?)
    }

    fn hipPointerGetAttribute(value: Out<u8>, name: c_int, address: Address) -> Result {
        attribute(value, name, address, HIP_6)
    }

    fn hip5_hipPointerGetAttribute(value: Out<u8>, name: c_int, address: Address) -> Result {
        attribute(value, name, address, HIP_5)
    }

    fn hipDrvPointerGetAttributes(
        count: c_uint,
        names: In<c_int>,
        values: In<Out<u8>>,
        address: Address,
    ) -> Result {
        several_attributes(count, names, values, address, HIP_6)
    }

    fn hip5_hipDrvPointerGetAttributes(
        count: c_uint,
        names: In<c_int>,
        values: In<Out<u8>>,
        address: Address,
    ) -> Result {
        several_attributes(count, names, values, address, HIP_5)
    }

    /// The one attribute that can be set asks synchronous calls to wait.
    fn hipPointerSetAttribute(value: In<c_uint>, name: c_int, address: Address) -> Result {
        require(!value.is_null() && name == 6 && address != 0)?;
        let (span, _) = Span::find(address).ok_or(Code::InvalidDevicePointer)?;
        if let Some(block) = BLOCKS.lock().get_mut(&span.id) {
            block.is_synchronous = value.read()? != 0;
        }
        Ok(())
    }

    fn hipMemGetAddressRange(base: Out<Address>, size: Out<u64>, address: Address) -> Result {
        let (offset, length) = super::offset_and_size(address).ok_or(Code::NotFound)?;
        base.write_if_wanted(address - offset);
        size.write_if_wanted(length);
        Ok(())
    }

    fn hipMemPtrGetInfo(address: Address, size: Out<u64>) -> Result {
        let span = super::offset_and_size(address).map(|(_, size)| size);
        size.write(
            span.or((address == 0).then_some(0))
                .ok_or(Code::InvalidValue)?,
        )
    }

    fn hipHostGetDevicePointer(pointer: Out<Address>, host: Address, flags: c_uint) -> Result {
        require(flags == 0)?;
        let (block, offset) = host_block(host)?;
        pointer.write(block.allocation.address() + offset)
    }

    fn hipHostGetFlags(flags: Out<c_uint>, host: Address) -> Result {
        flags.write(host_block(host)?.0.flags)
    }

    fn hipGetSymbolAddress(address: Out<Address>, symbol: u64) -> Result {
        address
            .check()?
            .write(registry::variable(symbol, Device::current()?)?.0)
    }

    fn hipGetSymbolSize(size: Out<u64>, symbol: u64) -> Result {
        size.check()?
            .write(registry::variable(symbol, Device::current()?)?.1)
    }
);
