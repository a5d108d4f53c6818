//! Virtual memory management. A mapping is readable and writable by its own device, and by no other.

use std::collections::BTreeMap;
use std::ffi::c_uint;
use std::sync::Arc;

use ironstone_core::{Address, PhysicalMemory, Reservation};
use parking_lot::Mutex;

use super::pool::{Access, Location, Placement, READ_WRITE};
use crate::abi::{Handle, In, Out, Table, Tag, require};
use crate::device::Device;
use crate::error::{Code, Result};

static MEMORIES: Table<PhysicalMemory> = Table::new(Tag::PhysicalMemory, Code::InvalidValue);
static RESERVATIONS: Mutex<BTreeMap<Address, (&Device, Arc<Reservation>)>> =
    Mutex::new(BTreeMap::new());

/// `hipMemAllocationProp`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Properties {
    placement: Placement,
    security_attributes: usize,
    flags: u32,
}

fn reservation(address: Address) -> Result<(&'static Device, Arc<Reservation>)> {
    let reservations = RESERVATIONS.lock();
    let before = reservations
        .range(..=address)
        .next_back()
        .map(|(_, entry)| entry);
    before
        .filter(|(_, found)| found.range().contains(&address))
        .cloned()
        .ok_or(Code::InvalidValue)
}

pub(super) fn reset(device: &Device) {
    let ours = |_: &Address, (owner, _): &mut (&Device, _)| owner.is(device);
    let reservations: Vec<_> = RESERVATIONS.lock().extract_if(.., ours).collect();
    drop(reservations);
    MEMORIES
        .handles
        .remove_where(|memory| Arc::ptr_eq(memory.context(), &device.context));
}

api!(
    /// The least granularity is also the recommended one.
    fn hipMemGetAllocationGranularity(
        size: Out<u64>,
        properties: In<Properties>,
        which: c_uint,
    ) -> Result {
        require(which <= 1)?;
        size.write(
            properties
                .read()?
                .placement
                .device()?
                .context
                .mapping_granularity()?,
        )
    }

    fn hipMemAddressReserve(
        pointer: Out<Address>,
        size: u64,
        alignment: u64,
        hint: Address,
        flags: u64,
    ) -> Result {
        require(!pointer.is_null() && flags == 0)?;
        let device = Device::current()?;
        let reservation = Arc::new(Reservation::new(&device.context, size, alignment, hint)?);
        let start = reservation.range().start;
        RESERVATIONS.lock().insert(start, (device, reservation));
        pointer.write(start)
    }

    fn hipMemAddressFree(address: Address, size: u64) -> Result {
        let (_, found) = reservation(address)?;
        require(found.range() == (address..address.wrapping_add(size)))?;
        RESERVATIONS.lock().remove(&address);
        Ok(())
    }

    fn hipMemCreate(
        handle: Out<Handle>,
        size: u64,
        properties: In<Properties>,
        flags: u64,
    ) -> Result {
        require(!handle.is_null() && flags == 0)?;
        let device = properties.read()?.placement.device()?;
        handle.write(MEMORIES.insert(PhysicalMemory::new(&device.context, size)?)?)
    }

    /// The memory stays while it is mapped.
    fn hipMemRelease(handle: Handle) -> Result {
        MEMORIES.remove(handle).map(drop)
    }

    fn hipMemRetainAllocationHandle(handle: Out<Handle>, address: Address) -> Result {
        let (_, memory) = reservation(address)?
            .1
            .mapped_at(address)
            .ok_or(Code::InvalidValue)?;
        handle.check()?.write(MEMORIES.insert(memory)?)
    }

    fn hipMemGetAllocationPropertiesFromHandle(
        properties: Out<Properties>,
        handle: Handle,
    ) -> Result {
        properties.write(Properties {
            placement: Placement::on(Device::owning(MEMORIES.get(handle)?.context())?),
            security_attributes: 0,
            flags: 0,
        })
    }

    fn hipMemMap(address: Address, size: u64, offset: u64, handle: Handle, flags: u64) -> Result {
        let memory = MEMORIES.get(handle)?;
        require(offset == 0 && flags == 0 && size == memory.size())?;
        Ok(reservation(address)?.1.map(address, &memory)?)
    }

    fn hipMemUnmap(address: Address, size: u64) -> Result {
        Ok(reservation(address)?.1.unmap(address, size)?)
    }

    fn hipMemSetAccess(address: Address, size: u64, list: In<Access>, count: usize) -> Result {
        let (device, reservation) = reservation(address)?;
        reservation.mappings_of(address, size)?;
        require(count > 0)?;
        for access in list.to_vec(count)? {
            let own = device.is(access.location.device()?);
            if access.flags != if own { READ_WRITE } else { 0 } {
                return Err(Code::NotSupported);
            }
        }
        Ok(())
    }

    fn hipMemGetAccess(flags: Out<u64>, location: In<Location>, address: Address) -> Result {
        let (device, reservation) = reservation(address)?;
        require(reservation.mapped_at(address).is_some())?;
        let own = device.is(location.read()?.device()?);
        flags.write(if own { READ_WRITE.into() } else { 0 })
    }
);
