//! Allocating, registering and freeing memory.

mod attributes;
pub(crate) mod copy;
pub(crate) mod fill;
mod mapping;
pub(crate) mod pool;

use std::ffi::{c_int, c_uint};
use std::ptr::NonNull;
use std::sync::Arc;

use ironstone_core::{ALLOCATION_ALIGNMENT, Address, Allocation, MemoryKind, SharingKey, Span};
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::abi::{Out, require};
use crate::device::Device;
use crate::error::{Code, Result};
use crate::graph::capture;
use copy::{Extent, PitchedPointer};
use pool::Pool;

const HOST_COHERENT: c_uint = 0x4000_0000;
const HOST_NON_COHERENT: c_uint = 0x8000_0000;
/// Portable, mapped, write-combined, and the user's NUMA policy.
const HOST_HINTS: c_uint = 0x2000_0007;
/// Portable, mapped, I/O memory, and coarse-grained or read-only.
const REGISTER_FLAGS: c_uint = 0xf;

const ATTACH_GLOBAL: c_uint = 1;
const ATTACH_HOST: c_uint = 2;

const SIGNAL_MEMORY: c_uint = 2;
const LAST_DEVICE_FLAG: c_uint = 4;

/// The application's memory, by the ID of its span.
static BLOCKS: Mutex<FxHashMap<u64, Block>> = Mutex::new(FxHashMap::with_hasher(FxBuildHasher));

#[derive(Clone)]
enum Kind {
    Device,
    Pooled(Arc<Pool>),
    Host,
    Registered,
    /// Pinned host memory, which kernels reach in place.
    Managed,
    ManagedVariable,
    /// Opened from another process.
    Shared,
}

#[derive(Clone)]
struct Block {
    allocation: Arc<Allocation>,
    kind: Kind,
    flags: c_uint,
}

impl Block {
    fn publish(allocation: impl Into<Arc<Allocation>>, kind: Kind, flags: c_uint) -> Address {
        let allocation = allocation.into();
        let (id, address) = (allocation.span().id, allocation.address());
        if !matches!(kind, Kind::ManagedVariable) {
            ironstone_check::note_allocated(address);
        }
        let block = Self {
            allocation,
            kind,
            flags,
        };
        BLOCKS.lock().insert(id, block);
        address
    }

    /// The block that holds an address, and the address's offset in it.
    fn find(address: Address) -> Option<(Self, u64)> {
        let (span, offset) = Span::find(address)?;
        Some((BLOCKS.lock().get(&span.id)?.clone(), offset))
    }

    /// Takes the block that starts at an address from the application, if its kind is wanted.
    fn take(address: Address, wanted: impl Fn(&Kind) -> bool) -> Option<Self> {
        let (span, _) = Span::find(address).filter(|&(_, offset)| offset == 0)?;
        let mut blocks = BLOCKS.lock();
        wanted(&blocks.get(&span.id)?.kind).then(|| {
            ironstone_check::note_released(address);
            blocks.remove(&span.id)
        })?
    }

    fn is_managed(&self) -> bool {
        matches!(self.kind, Kind::Managed | Kind::ManagedVariable)
    }

    /// Frees it after the device's work, as the synchronous calls must.
    fn release(self) -> Result {
        let result = self.allocation.span().context.synchronize();
        if let Kind::Pooled(pool) = self.kind {
            pool.give_back(self.allocation, None);
        }
        Ok(result?)
    }
}

pub(crate) fn adopt_managed_variable(storage: Arc<Allocation>) {
    Block::publish(storage, Kind::ManagedVariable, ATTACH_GLOBAL);
}

pub(crate) fn adopt_graph_memory(allocation: Arc<Allocation>) {
    Block::publish(allocation, Kind::Device, 0);
}

pub(crate) fn forget(span: &Span) {
    let block = BLOCKS.lock().remove(&span.id);
    drop(block);
}

pub(crate) fn reset(device: &Device) {
    let doomed = |_: &u64, block: &mut Block| {
        let ours = Arc::ptr_eq(&block.allocation.span().context, &device.context);
        ours && !matches!(block.kind, Kind::ManagedVariable)
    };
    let blocks: Vec<_> = BLOCKS.lock().extract_if(doomed).collect();
    drop(blocks);
    device.pools.reset();
    mapping::reset(device);
}

fn allocate(pointer: Out<Address>, size: u64, kind: Kind, flags: c_uint) -> Result {
    pointer.write(0)?;
    let device = Device::current()?;
    if size == 0 {
        return Ok(());
    }
    capture::forbid_unsafe_call()?;
    let place = match kind {
        Kind::Device => MemoryKind::Device,
        _ => MemoryKind::Pinned,
    };
    pointer.write(Block::publish(
        device.context.allocate(size, place)?,
        kind,
        flags,
    ))
}

fn free(address: Address, wanted: impl Fn(&Kind) -> bool) -> Result {
    if address == 0 {
        return Device::current().map(drop);
    }
    capture::forbid_unsafe_call()?;
    Block::take(address, wanted)
        .ok_or(Code::InvalidValue)?
        .release()
}

/// Allocates rows whose pitch it returns.
fn allocate_rows(pointer: Out<Address>, width: u64, rows: Option<u64>) -> Result<u64> {
    let pitch = width.checked_next_multiple_of(ALLOCATION_ALIGNMENT);
    let size = pitch
        .zip(rows)
        .and_then(|(pitch, rows)| pitch.checked_mul(rows));
    hipMalloc(pointer, size.ok_or(Code::InvalidValue)?)?;
    pitch.ok_or(Code::InvalidValue)
}

/// `hipIpcMemHandle_t`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct SharedHandle {
    key: SharingKey,
    size: u64,
    /// Where the shared pointer is in the allocation.
    offset: u64,
    process: u32,
    reserved: [u8; 12],
}

api!(
    fn hipIpcGetMemHandle(handle: Out<SharedHandle>, address: Address) -> Result {
        let (block, offset) = Block::find(address).ok_or(Code::InvalidValue)?;
        handle.check()?.write(SharedHandle {
            key: block.allocation.share()?,
            size: block.allocation.size(),
            offset,
            process: std::process::id(),
            reserved: [0; 12],
        })
    }

    /// The one flag enables peer access when it is needed.
    fn hipIpcOpenMemHandle(pointer: Out<Address>, handle: SharedHandle, flags: c_uint) -> Result {
        require(!pointer.is_null() && flags <= 1 && handle.offset < handle.size)?;
        if handle.process == std::process::id() {
            return Err(Code::InvalidContext);
        }
        let allocation = Device::current()?
            .context
            .open_shared(&handle.key, handle.size)?;
        pointer.write(Block::publish(allocation, Kind::Shared, 0) + handle.offset)
    }

    fn hipIpcCloseMemHandle(address: Address) -> Result {
        let (span, _) = Span::find(address).ok_or(Code::InvalidValue)?;
        free(span.address, |kind| matches!(kind, Kind::Shared))
    }

    fn hipMalloc(pointer: Out<Address>, size: u64) -> Result {
        allocate(pointer, size, Kind::Device, 0)
    }

    fn hipExtMallocWithFlags(pointer: Out<Address>, size: u64, flags: c_uint) -> Result {
        require(flags <= LAST_DEVICE_FLAG)?;
        let kind = if flags == SIGNAL_MEMORY {
            Kind::Host
        } else {
            Kind::Device
        };
        allocate(pointer, size, kind, flags)
    }

    fn hipHostMalloc(pointer: Out<Address>, size: u64, flags: c_uint) -> Result {
        let coherence = flags & !HOST_HINTS;
        require(matches!(coherence, 0 | HOST_COHERENT | HOST_NON_COHERENT))?;
        allocate(pointer, size, Kind::Host, flags)
    }

    fn hipMallocHost(pointer: Out<Address>, size: u64) -> Result {
        hipHostMalloc(pointer, size, 0)
    }

    fn hipMallocManaged(pointer: Out<Address>, size: u64, flags: c_uint) -> Result {
        require(size > 0 && matches!(flags, ATTACH_GLOBAL | ATTACH_HOST))?;
        allocate(pointer, size, Kind::Managed, flags)
    }

    fn hipMallocPitch(pointer: Out<Address>, pitch: Out<u64>, width: u64, height: u64) -> Result {
        pitch
            .check()?
            .write(allocate_rows(pointer, width, Some(height))?)
    }

    fn hipMemAllocPitch(
        pointer: Out<Address>,
        pitch: Out<u64>,
        width: u64,
        height: u64,
        element_size: c_uint,
    ) -> Result {
        require(matches!(element_size, 4 | 8 | 16))?;
        hipMallocPitch(pointer, pitch, width, height)
    }

    fn hipMalloc3D(result: Out<PitchedPointer>, extent: Extent) -> Result {
        // The address is the first field.
        let pitch = allocate_rows(
            result.cast(),
            extent.width,
            extent.height.checked_mul(extent.depth),
        )?;
        result.write(PitchedPointer {
            address: result.cast().read()?,
            pitch,
            width: extent.width,
            height: extent.height,
        })
    }

    fn hipFree(address: Address) -> Result {
        free(address, |kind| {
            !matches!(
                kind,
                Kind::Registered | Kind::ManagedVariable | Kind::Shared
            )
        })
    }

    fn hipHostFree(address: Address) -> Result {
        free(address, |kind| matches!(kind, Kind::Host | Kind::Managed))
    }

    fn hipHostRegister(host: *mut u8, size: u64, flags: c_uint) -> Result {
        let host = NonNull::new(host).ok_or(Code::InvalidValue)?;
        require(flags & !REGISTER_FLAGS == 0 && size < 1 << 47)?;
        // SAFETY: HIP's contract has the application keep the range until it unregisters it.
        let allocation = unsafe { Device::current()?.context.register(host, size) }?;
        Block::publish(allocation, Kind::Registered, flags);
        Ok(())
    }

    fn hipHostUnregister(address: Address) -> Result {
        require(address != 0)?;
        let block = Block::take(address, |kind| matches!(kind, Kind::Registered));
        block.ok_or(Code::HostMemoryNotRegistered)?.release()
    }

    fn hipMemGetInfo(free: Out<u64>, total: Out<u64>) -> Result {
        let device = Device::current()?;
        free.write_if_wanted(device.context.available_memory());
        total.write_if_wanted(device.info().memory_size);
        Ok(())
    }

    /// Managed memory never moves, so there is nothing to fetch.
    fn hipMemPrefetchAsync(address: Address, size: u64, ordinal: c_int, stream: u64) -> Result {
        attributes::check_managed_range(address, size)?;
        attributes::check_location(ordinal)?;
        crate::stream::Stream::get(stream).map(drop)
    }

    /// Managed memory is always visible to every stream.
    fn hipStreamAttachMemAsync(stream: u64, address: Address, size: u64, flags: c_uint) -> Result {
        require(flags.is_power_of_two() && flags <= 4)?;
        attributes::check_managed_range(address, size.max(1))?;
        crate::stream::Stream::get(stream).map(drop)
    }
);
