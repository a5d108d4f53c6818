//! Virtual memory management.

use std::collections::btree_map::{BTreeMap, Entry};
use std::ffi::{c_int, c_uint};
use std::os::fd::IntoRawFd;
use std::sync::Arc;

use ironstone_core::{self as core, Address, PhysicalMemory, Reservation, messages};
use parking_lot::Mutex;

use super::pool::{Access, FILE_DESCRIPTOR, Location, Placement, READ, READ_WRITE};
use super::sharing::borrow_descriptor;
use crate::abi::{Handle, In, Out, Table, Tag, require};
use crate::device::Device;
use crate::error::{Code, Result};

static MEMORIES: Table<PhysicalMemory> = Table::new(Tag::PhysicalMemory, Code::InvalidValue);
/// The handle of each memory that has one, by that object's address, and how often it is held.
static HOLDS: Mutex<BTreeMap<usize, (Handle, u64)>> = Mutex::new(BTreeMap::new());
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

/// The memory's one handle, which must be released once more.
fn hold(memory: Arc<PhysicalMemory>) -> Result<Handle> {
    let mut holds = HOLDS.lock();
    let (handle, count) = match holds.entry(Arc::as_ptr(&memory).addr()) {
        Entry::Occupied(entry) => entry.into_mut(),
        Entry::Vacant(entry) => entry.insert((MEMORIES.insert(memory)?, 0)),
    };
    *count += 1;
    Ok(*handle)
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
    let mut holds = HOLDS.lock();
    MEMORIES
        .handles
        .remove_where(|memory| Arc::ptr_eq(memory.context(), &device.context));
    holds.retain(|_, &mut (handle, _)| MEMORIES.get(handle).is_ok());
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
        handle.write(hold(PhysicalMemory::new(&device.context, size)?)?)
    }

    /// The memory stays while it is mapped.
    fn hipMemRelease(handle: Handle) -> Result {
        let mut holds = HOLDS.lock();
        let key = Arc::as_ptr(&MEMORIES.get(handle)?).addr();
        let (_, count) = holds.get_mut(&key).ok_or(Code::InvalidValue)?;
        *count -= 1;
        if *count == 0 {
            holds.remove(&key);
            MEMORIES.remove(handle)?;
        }
        Ok(())
    }

    fn hipMemRetainAllocationHandle(handle: Out<Handle>, address: Address) -> Result {
        let (_, memory) = reservation(address)?
            .1
            .mapped_at(address)
            .ok_or(Code::InvalidValue)?;
        handle.check()?.write(hold(memory)?)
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
        let (_, reservation) = reservation(address)?;
        if reservation.mapped_at(address).is_some() {
            // AMD's runtime only logs this failure.
            messages::print_once("hipMemMap: the address is mapped already, and stays so".into());
            return Ok(());
        }
        Ok(reservation.map(address, &memory)?)
    }

    fn hipMemUnmap(address: Address, size: u64) -> Result {
        Ok(reservation(address)?.1.unmap(address, size)?)
    }

    fn hipMemSetAccess(address: Address, size: u64, list: In<Access>, count: usize) -> Result {
        let (_, reservation) = reservation(address)?;
        require(count > 0)?;
        for wanted in list.to_vec(count)? {
            let access = match wanted.flags {
                0 => core::Access::None,
                READ => core::Access::Read,
                READ_WRITE => core::Access::ReadWrite,
                _ => return Err(Code::InvalidValue),
            };
            reservation.protect(address, size, &wanted.location.device()?.context, access)?;
        }
        Ok(())
    }

    fn hipMemGetAccess(flags: Out<u64>, location: In<Location>, address: Address) -> Result {
        let context = &location.read()?.device()?.context;
        let access = reservation(address)?.1.access(address, context);
        flags.write(match access.ok_or(Code::InvalidValue)? {
            core::Access::None => 0,
            core::Access::Read => READ.into(),
            core::Access::ReadWrite => READ_WRITE.into(),
        })
    }

    fn hipMemExportToShareableHandle(
        descriptor: Out<c_int>,
        handle: Handle,
        kind: c_int,
        flags: u64,
    ) -> Result {
        require(!descriptor.is_null() && kind == FILE_DESCRIPTOR && flags == 0)?;
        descriptor.write(MEMORIES.get(handle)?.export()?.into_raw_fd())
    }

    /// HIP 6 takes a pointer to the descriptor, and HIP 7 the descriptor in a pointer's place, as
    /// CUDA does. No pointer is as small as a descriptor.
    fn hipMemImportFromShareableHandle(
        handle: Out<Handle>,
        shared: In<c_int>,
        kind: c_int,
    ) -> Result {
        const LOWEST_POINTER: u64 = 1 << 20;
        require(!handle.is_null() && !shared.is_null() && kind == FILE_DESCRIPTOR)?;
        let descriptor = match shared.address() {
            number @ ..LOWEST_POINTER => number as usize,
            _ => shared.read()? as usize,
        };
        let (context, file) = (&Device::current()?.context, borrow_descriptor(descriptor)?);
        handle.write(hold(PhysicalMemory::import(context, file)?)?)
    }
);
