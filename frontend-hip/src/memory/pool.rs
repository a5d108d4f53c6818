//! Stream-ordered allocation: the handles and attributes of the core's pools.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_uint};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use ironstone_core::{Address, Gauge};
use parking_lot::Mutex;

use super::{Block, Kind};
use crate::abi::{Handle, In, Out, Table, Tag, require};
use crate::device::Device;
use crate::error::{Code, Result};
use crate::stream::Stream;
use crate::{entry, graph};

const FOLLOW_EVENTS: c_int = 1;
const OPPORTUNISTIC: c_int = 2;
const INTERNAL_DEPENDENCIES: c_int = 3;
const RELEASE_THRESHOLD: c_int = 4;
const RESERVED: c_int = 5;
const RESERVED_HIGH: c_int = 6;
const USED: c_int = 7;
const USED_HIGH: c_int = 8;

const PINNED: c_int = 1;
const MANAGED: c_int = 2;
const ON_DEVICE: c_int = 1;
const ON_HOST: std::ops::RangeInclusive<c_int> = 2..=4;
pub(super) const FILE_DESCRIPTOR: c_int = 1;

pub(super) const READ: c_uint = 1;
pub(super) const READ_WRITE: c_uint = 3;

pub(super) static POOLS: Table<Pool> = Table::new(Tag::Pool, Code::InvalidValue);

/// `hipMemLocation`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Location {
    kind: c_int,
    ordinal: c_int,
}

impl Location {
    pub(super) fn device(self) -> Result<&'static Device> {
        require(self.kind == ON_DEVICE)?;
        Device::get(self.ordinal).or(Err(Code::InvalidValue))
    }

    pub(super) fn ordinal_or_host(self) -> Result<c_int> {
        if ON_HOST.contains(&self.kind) {
            return Ok(super::managed::CPU);
        }
        require(self.kind == ON_DEVICE).map(|()| self.ordinal)
    }
}

/// Pools hold only a device's own memory.
fn device_of_pools(place: In<Location>, kind: c_int) -> Result<c_int> {
    let place = place.read()?;
    require(kind == PINNED || kind == MANAGED)?;
    if kind == MANAGED || ON_HOST.contains(&place.kind) {
        return Err(Code::NotSupported);
    }
    Ok(place.device()?.ordinal as c_int)
}

/// `hipMemAccessDesc`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Access {
    pub(super) location: Location,
    pub(super) flags: c_uint,
}

impl Access {
    /// Lets the device that it names reach memory of `owner`, and returns that device.
    pub(crate) fn grant(self, owner: &Device) -> Result<&'static Device> {
        require(self.location.kind == ON_DEVICE && matches!(self.flags, 0 | READ | READ_WRITE))?;
        let device = Device::get(self.location.ordinal)?;
        if device.is(owner) && self.flags != READ_WRITE {
            return Err(Code::InvalidDevice);
        }
        if !device.is(owner) && self.flags != 0 {
            device.link_to(owner).ok_or(Code::InvalidDevice)?;
            device.context.reach(&owner.context)?;
        }
        Ok(device)
    }
}

/// Applications may only set a high mark to 0, which means to start again from now.
pub(crate) fn reset_high(gauge: &mut Gauge, value: In<u64>) -> Result {
    require(value.read()? == 0).map(|()| gauge.reset_high())
}

/// How `hipMemPoolProps` and `hipMemAllocationProp` both begin.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Placement {
    allocation_type: c_int,
    pub(super) shareable_handle_types: c_int,
    location: Location,
}

/// `hipMemPoolProps`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Properties {
    pub(crate) placement: Placement,
    security_attributes: usize,
    max_size: u64,
    reserved: [u8; 56],
}

impl Properties {
    pub(crate) fn of(device: &Device) -> Self {
        Self {
            placement: Placement::on(device),
            security_attributes: 0,
            max_size: 0,
            reserved: [0; 56],
        }
    }
}

impl Placement {
    pub(super) fn on(device: &Device) -> Self {
        Self {
            allocation_type: PINNED,
            shareable_handle_types: 0,
            location: Location {
                kind: ON_DEVICE,
                ordinal: device.ordinal as c_int,
            },
        }
    }

    pub(crate) fn device(&self) -> Result<&'static Device> {
        require(self.allocation_type == PINNED)?;
        require(matches!(self.shareable_handle_types, 0 | FILE_DESCRIPTOR))?;
        self.location.device()
    }
}

#[derive(Default)]
pub(crate) struct DevicePools {
    default: OnceLock<Result<Arc<Pool>>>,
    chosen: Mutex<Option<Arc<Pool>>>,
    all: Mutex<Vec<Weak<Pool>>>,
    /// Spares a synchronising call the locks, in a program that has no pool.
    any: AtomicBool,
}

impl DevicePools {
    fn all(&self) -> Vec<Arc<Pool>> {
        self.all.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// What each synchronising call does.
    pub(crate) fn release_surplus(&self) {
        if self.any.load(Ordering::Relaxed) {
            for pool in self.all() {
                pool.blocks.release_surplus();
            }
        }
    }

    pub(super) fn reset(&self) {
        *self.chosen.lock() = None;
        for pool in self.all() {
            pool.blocks.reset();
            *pool.settings.lock() = Settings::default();
        }
    }
}

#[derive(Default)]
struct Settings {
    /// What other devices were given, by ordinal.
    access: BTreeMap<usize, c_uint>,
    /// It is only read back, since a pool never makes one stream wait for another.
    forbids_internal_dependencies: bool,
}

pub(crate) struct Pool {
    pub(super) device: &'static Device,
    pub(super) is_shareable: bool,
    handle: OnceLock<Handle>,
    pub(super) blocks: ironstone_core::Pool,
    settings: Mutex<Settings>,
}

impl Pool {
    pub(super) fn create(
        device: &'static Device,
        max_size: u64,
        is_shareable: bool,
    ) -> Result<Arc<Self>> {
        let max_size = if max_size == 0 { u64::MAX } else { max_size };
        let pool = Arc::new(Self {
            device,
            is_shareable,
            handle: OnceLock::new(),
            blocks: ironstone_core::Pool::new(&device.context, max_size),
            settings: Mutex::default(),
        });
        let _ = pool.handle.set(POOLS.insert(pool.clone())?);
        let mut all = device.pools.all.lock();
        all.retain(|pool| pool.strong_count() > 0);
        all.push(Arc::downgrade(&pool));
        device.pools.any.store(true, Ordering::Relaxed);
        Ok(pool)
    }

    fn default_of(device: &'static Device) -> Result<Arc<Self>> {
        device
            .pools
            .default
            .get_or_init(|| Self::create(device, 0, false))
            .clone()
    }

    fn current_of(device: &'static Device) -> Result<Arc<Self>> {
        let chosen = device.pools.chosen.lock().clone();
        chosen.map_or_else(|| Self::default_of(device), Ok)
    }

    pub(super) fn handle(&self) -> Handle {
        self.handle.get().copied().unwrap_or_default()
    }
}

fn allocate(pointer: Out<Address>, size: u64, pool: Option<Handle>, stream: Handle) -> Result {
    pointer.write(0)?;
    let stream = Stream::get_or(stream, Code::InvalidHandle)?;
    let pool = pool.map_or_else(|| Pool::current_of(stream.device), |pool| POOLS.get(pool))?;
    if size == 0 {
        return Ok(());
    }
    if stream.capturing.is_active() {
        return pointer.write(graph::memory::capture_allocation(
            &stream,
            pool.device,
            size,
        )?);
    }
    let allocation = pool.blocks.allocate(size, &stream.queue)?;
    pointer.write(Block::publish(allocation, Kind::Pooled(pool), 0))
}

/// Takes memory from the application, to be used again when the stream has come this far.
pub(crate) fn free_in_order(address: Address, queue: &ironstone_core::Stream) -> Result {
    let block = Block::take(address, Kind::can_be_freed).ok_or(Code::InvalidValue)?;
    // Other memory is released by dropping it, which waits for all the work so far.
    if let Kind::Pooled(pool) = block.kind {
        pool.blocks.free_after(block.allocation, queue)?;
    }
    Ok(())
}

api!(
    fn hipMallocAsync(pointer: Out<Address>, size: u64, stream: Handle) -> Result {
        allocate(pointer, size, None, stream)
    }

    fn hipMallocFromPoolAsync(
        pointer: Out<Address>,
        size: u64,
        pool: Handle,
        stream: Handle,
    ) -> Result {
        allocate(pointer, size, Some(pool), stream)
    }

    #[hip7]
    fn hipFreeAsync(address: Address, stream: Handle) -> Result {
        let stream = Stream::get_or(stream, Code::InvalidHandle)?;
        if address == 0 {
            return require(entry::is_hip_7());
        }
        if stream.capturing.is_active() {
            return stream.enqueue(&graph::memory::release(address)?);
        }
        free_in_order(address, stream.ordered()?)
    }

    fn hipDeviceGetDefaultMemPool(pool: Out<Handle>, ordinal: c_int) -> Result {
        pool.check()?
            .write(Pool::default_of(Device::get(ordinal)?)?.handle())
    }

    fn hipDeviceGetMemPool(pool: Out<Handle>, ordinal: c_int) -> Result {
        pool.check()?
            .write(Pool::current_of(Device::get(ordinal).or(Err(Code::InvalidValue))?)?.handle())
    }

    fn hipDeviceSetMemPool(ordinal: c_int, pool: Handle) -> Result {
        let (pool, device) = (
            POOLS.get(pool)?,
            Device::get(ordinal).or(Err(Code::InvalidValue))?,
        );
        if !pool.device.is(device) {
            return Err(Code::InvalidDevice);
        }
        *device.pools.chosen.lock() = Some(pool);
        Ok(())
    }

    fn hipMemGetDefaultMemPool(pool: Out<Handle>, place: In<Location>, kind: c_int) -> Result {
        hipDeviceGetDefaultMemPool(pool.check()?, device_of_pools(place, kind)?)
    }

    fn hipMemGetMemPool(pool: Out<Handle>, place: In<Location>, kind: c_int) -> Result {
        hipDeviceGetMemPool(pool.check()?, device_of_pools(place, kind)?)
    }

    fn hipMemSetMemPool(place: In<Location>, kind: c_int, pool: Handle) -> Result {
        hipDeviceSetMemPool(device_of_pools(place, kind)?, pool)
    }

    fn hipMemPoolCreate(pool: Out<Handle>, properties: In<Properties>) -> Result {
        let Properties {
            placement,
            max_size,
            ..
        } = pool.check().and(properties.read())?;
        let is_shareable = placement.shareable_handle_types != 0;
        pool.write(Pool::create(placement.device()?, max_size, is_shareable)?.handle())
    }

    /// Its blocks stay until they are freed.
    fn hipMemPoolDestroy(handle: Handle) -> Result {
        let device = POOLS.get(handle)?.device;
        require(handle != Pool::default_of(device)?.handle())?;
        let chosen = device
            .pools
            .chosen
            .lock()
            .take_if(|pool| pool.handle() == handle);
        drop(chosen);
        POOLS.remove(handle).map(drop)
    }

    fn hipMemPoolTrimTo(pool: Handle, keep: u64) -> Result {
        POOLS.get(pool).map(|pool| pool.blocks.trim(keep))
    }

    fn hipMemPoolGetAttribute(pool: Handle, name: c_int, value: Out<u64>) -> Result {
        let pool = POOLS.get(pool)?;
        let attributes = pool.blocks.with_attributes(|attributes| *attributes);
        let policy = |is_on: bool| value.cast().write(c_int::from(is_on));
        match name {
            FOLLOW_EVENTS => policy(attributes.follows_events),
            OPPORTUNISTIC => policy(attributes.is_opportunistic),
            INTERNAL_DEPENDENCIES => policy(!pool.settings.lock().forbids_internal_dependencies),
            RELEASE_THRESHOLD => value.write(attributes.release_threshold),
            RESERVED => value.write(attributes.reserved.current),
            RESERVED_HIGH => value.write(attributes.reserved.high),
            USED => value.write(attributes.used.current),
            USED_HIGH => value.write(attributes.used.high),
            _ => Err(Code::InvalidValue),
        }
    }

    fn hipMemPoolSetAttribute(pool: Handle, name: c_int, value: In<u64>) -> Result {
        let pool = POOLS.get(pool)?;
        let is_on = value.cast::<c_int>().read()? != 0;
        pool.blocks.with_attributes(|attributes| {
            match name {
                FOLLOW_EVENTS => attributes.follows_events = is_on,
                OPPORTUNISTIC => attributes.is_opportunistic = is_on,
                INTERNAL_DEPENDENCIES => {
                    pool.settings.lock().forbids_internal_dependencies = !is_on;
                }
                RELEASE_THRESHOLD => attributes.release_threshold = value.read()?,
                RESERVED_HIGH => reset_high(&mut attributes.reserved, value)?,
                USED_HIGH => reset_high(&mut attributes.used, value)?,
                _ => return Err(Code::InvalidValue),
            }
            Ok(())
        })
    }

    fn hipMemPoolGetAccess(flags: Out<c_uint>, pool: Handle, location: In<Location>) -> Result {
        let (pool, device) = (POOLS.get(pool)?, location.read()?.device()?);
        let given = pool.settings.lock().access.get(&device.ordinal).copied();
        flags.write(given.unwrap_or(if pool.device.is(device) {
            READ_WRITE
        } else {
            0
        }))
    }

    /// A device that may reach a pool can reach all of the owner's memory, from then on.
    fn hipMemPoolSetAccess(pool: Handle, list: In<Access>, count: usize) -> Result {
        let pool = POOLS.get(pool)?;
        require(!list.is_null())?;
        if count > Device::all()?.len() {
            return Err(Code::InvalidDevice);
        }
        for access in list.to_vec(count)? {
            let device = access.grant(pool.device)?;
            pool.settings
                .lock()
                .access
                .insert(device.ordinal, access.flags);
        }
        Ok(())
    }
);
