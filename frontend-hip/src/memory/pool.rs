//! Stream-ordered allocation. A freed block is used again by its own stream at once, and by others
//! when the stream has passed the free.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_uint};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use ironstone_core::{Address, Allocation, Error, Event, MemoryKind, Status};
use parking_lot::Mutex;

use super::{Block, Kind};
use crate::abi::{Handle, In, Out, Table, Tag, require};
use crate::device::Device;
use crate::error::{Code, Result};
use crate::graph;
use crate::stream::Stream;

const REUSE_POLICIES: std::ops::RangeInclusive<c_int> = 1..=3;
const RELEASE_THRESHOLD: c_int = 4;
const RESERVED: c_int = 5;
const RESERVED_HIGH: c_int = 6;
const USED: c_int = 7;
const USED_HIGH: c_int = 8;

const PINNED: c_int = 1;
const ON_DEVICE: c_int = 1;
pub(super) const READ_WRITE: c_uint = 3;

static POOLS: Table<Pool> = Table::new(Tag::Pool, Code::InvalidValue);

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
}

/// `hipMemAccessDesc`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Access {
    pub(super) location: Location,
    pub(super) flags: c_uint,
}

/// How `hipMemPoolProps` and `hipMemAllocationProp` both begin.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Placement {
    allocation_type: c_int,
    shareable_handle_types: c_int,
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
        if self.shareable_handle_types != 0 {
            return Err(Code::NotSupported);
        }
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
                let threshold = pool.state.lock().release_threshold;
                pool.trim(threshold);
            }
        }
    }

    pub(super) fn reset(&self) {
        *self.chosen.lock() = None;
        for pool in self.all() {
            drop(std::mem::take(&mut *pool.state.lock()));
        }
    }
}

struct Idle {
    allocation: Arc<Allocation>,
    /// The stream that freed it, and the point of the free.
    freed: Option<(Weak<Stream>, Event)>,
}

impl Idle {
    fn is_unused(&self) -> bool {
        let freed = self.freed.as_ref();
        freed.is_none_or(|(_, event)| event.status() == Status::Complete)
    }

    fn suits(&self, stream: &Arc<Stream>) -> bool {
        let freed = self.freed.as_ref();
        freed.is_some_and(|(owner, _)| owner.as_ptr() == Arc::as_ptr(stream)) || self.is_unused()
    }
}

#[derive(Default)]
struct State {
    /// By size, then ID.
    idle: BTreeMap<(u64, u64), Idle>,
    used: u64,
    used_high: u64,
    reserved: u64,
    reserved_high: u64,
    release_threshold: u64,
    policies_off: [bool; 3],
}

pub(crate) struct Pool {
    device: &'static Device,
    handle: OnceLock<Handle>,
    max_size: u64,
    state: Mutex<State>,
}

impl Pool {
    fn create(device: &'static Device, max_size: u64) -> Result<Arc<Self>> {
        let pool = Arc::new(Self {
            device,
            handle: OnceLock::new(),
            max_size: if max_size == 0 { u64::MAX } else { max_size },
            state: Mutex::default(),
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
            .get_or_init(|| Self::create(device, 0))
            .clone()
    }

    fn current_of(device: &'static Device) -> Result<Arc<Self>> {
        let chosen = device.pools.chosen.lock().clone();
        chosen.map_or_else(|| Self::default_of(device), Ok)
    }

    pub(super) fn handle(&self) -> Handle {
        self.handle.get().copied().unwrap_or_default()
    }

    fn take(&self, size: u64, stream: &Arc<Stream>) -> Result<Arc<Allocation>> {
        let mut state = self.state.lock();
        if state.used.saturating_add(size) > self.max_size {
            return Err(Code::OutOfMemory);
        }
        // A block much larger than the request is better kept for a larger one.
        let mut fitting = state
            .idle
            .range((size, 0)..=(size.saturating_mul(2), u64::MAX));
        let key = fitting
            .find(|(_, idle)| idle.suits(stream))
            .map(|(&key, _)| key);
        let allocation = match key.and_then(|key| state.idle.remove(&key)) {
            Some(idle) => idle.allocation,
            None => {
                drop(state);
                let allocation = Arc::new(self.allocate(size)?);
                state = self.state.lock();
                state.reserved += size;
                allocation
            }
        };
        state.used += allocation.size();
        state.used_high = state.used_high.max(state.used);
        state.reserved_high = state.reserved_high.max(state.reserved);
        Ok(allocation)
    }

    fn allocate(&self, size: u64) -> Result<Allocation> {
        let context = &self.device.context;
        match context.allocate(size, MemoryKind::Device) {
            Err(Error::OutOfMemory { .. }) => {
                context.synchronize()?;
                self.trim(0);
                Ok(context.allocate(size, MemoryKind::Device)?)
            }
            result => Ok(result?),
        }
    }

    pub(super) fn give_back(
        &self,
        allocation: Arc<Allocation>,
        freed: Option<(Weak<Stream>, Event)>,
    ) {
        let mut state = self.state.lock();
        state.used = state.used.saturating_sub(allocation.size());
        // Using the block again would hide its true size, and any use after this.
        if ironstone_check::is_on() {
            state.reserved = state.reserved.saturating_sub(allocation.size());
            return drop(state);
        }
        let key = (allocation.size(), allocation.span().id);
        state.idle.insert(key, Idle { allocation, freed });
    }

    fn trim(&self, keep: u64) {
        let mut guard = self.state.lock();
        let State { idle, reserved, .. } = &mut *guard;
        let surplus = idle.extract_if(.., |&(size, _), idle| {
            let release = *reserved > keep && idle.is_unused();
            *reserved = reserved.saturating_sub(if release { size } else { 0 });
            release
        });
        let surplus: Vec<_> = surplus.collect();
        drop(guard);
        drop(surplus);
    }
}

fn allocate(pointer: Out<Address>, size: u64, pool: Option<Handle>, stream: Handle) -> Result {
    pointer.write(0)?;
    let stream = Stream::get(stream)?;
    let pool = pool.map_or_else(|| Pool::current_of(stream.device), |pool| POOLS.get(pool))?;
    if size == 0 {
        return Ok(());
    }
    if stream.capturing.is_active() {
        let (work, address) = graph::allocation(pool.device, size)?;
        return stream.enqueue(&work).and(pointer.write(address));
    }
    let allocation = pool.take(size, &stream)?;
    pointer.write(Block::publish(allocation, Kind::Pooled(pool), 0))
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

    fn hipFreeAsync(address: Address, stream: Handle) -> Result {
        let stream = Stream::get(stream)?;
        if address == 0 {
            return Ok(());
        }
        if stream.capturing.is_active() {
            return stream.enqueue(&graph::release(address)?);
        }
        let block = Block::take(address, |kind| {
            matches!(kind, Kind::Device | Kind::Pooled(_))
        });
        let block = block.ok_or(Code::InvalidValue)?;
        // Other memory is released by dropping it, which waits for all the work so far.
        if let Kind::Pooled(pool) = block.kind {
            let freed = stream.ordered()?.record(false)?;
            pool.give_back(block.allocation, Some((Arc::downgrade(&stream), freed)));
        }
        Ok(())
    }

    fn hipDeviceGetDefaultMemPool(pool: Out<Handle>, ordinal: c_int) -> Result {
        pool.check()?
            .write(Pool::default_of(Device::get(ordinal)?)?.handle())
    }

    fn hipDeviceGetMemPool(pool: Out<Handle>, ordinal: c_int) -> Result {
        pool.check()?
            .write(Pool::current_of(Device::get(ordinal)?)?.handle())
    }

    fn hipDeviceSetMemPool(ordinal: c_int, pool: Handle) -> Result {
        let (pool, device) = (POOLS.get(pool)?, Device::get(ordinal)?);
        if !pool.device.is(device) {
            return Err(Code::InvalidDevice);
        }
        *device.pools.chosen.lock() = Some(pool);
        Ok(())
    }

    fn hipMemPoolCreate(pool: Out<Handle>, properties: In<Properties>) -> Result {
        let properties = properties.read()?;
        pool.check()?
            .write(Pool::create(properties.placement.device()?, properties.max_size)?.handle())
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
        POOLS.get(pool).map(|pool| pool.trim(keep))
    }

    fn hipMemPoolGetAttribute(pool: Handle, name: c_int, value: Out<u64>) -> Result {
        let pool = POOLS.get(pool)?;
        let state = pool.state.lock();
        if REUSE_POLICIES.contains(&name) {
            return value
                .cast()
                .write(c_int::from(!state.policies_off[name as usize - 1]));
        }
        value.write(match name {
            RELEASE_THRESHOLD => state.release_threshold,
            RESERVED => state.reserved,
            RESERVED_HIGH => state.reserved_high,
            USED => state.used,
            USED_HIGH => state.used_high,
            _ => return Err(Code::InvalidValue),
        })
    }

    fn hipMemPoolSetAttribute(pool: Handle, name: c_int, value: In<u64>) -> Result {
        let pool = POOLS.get(pool)?;
        let mut state = pool.state.lock();
        match name {
            _ if REUSE_POLICIES.contains(&name) => {
                state.policies_off[name as usize - 1] = value.cast::<c_int>().read()? == 0;
            }
            RELEASE_THRESHOLD => state.release_threshold = value.read()?,
            RESERVED_HIGH if value.read()? == 0 => state.reserved_high = state.reserved,
            USED_HIGH if value.read()? == 0 => state.used_high = state.used,
            _ => return Err(Code::InvalidValue),
        }
        Ok(())
    }

    fn hipMemPoolGetAccess(flags: Out<c_uint>, pool: Handle, location: In<Location>) -> Result {
        let own = POOLS.get(pool)?.device.is(location.read()?.device()?);
        flags.write(if own { READ_WRITE } else { 0 })
    }

    /// Only a pool's own device reaches it, and it always does.
    fn hipMemPoolSetAccess(pool: Handle, list: In<Access>, count: usize) -> Result {
        let pool = POOLS.get(pool)?;
        for access in list.to_vec(count)? {
            let own = pool.device.is(access.location.device()?);
            if access.flags != if own { READ_WRITE } else { 0 } {
                return Err(Code::InvalidDevice);
            }
        }
        Ok(())
    }
);
