//! Allocating, registering and freeing memory.

mod attributes;
mod coherence;
pub(crate) mod copy;
pub(crate) mod fill;
mod managed;
mod mapping;
pub(crate) mod pool;
mod sharing;
pub(crate) mod variable;
pub(crate) mod word;

use std::ffi::c_uint;
use std::ptr::NonNull;
use std::sync::Arc;

use ironstone_core::{ALLOCATION_ALIGNMENT, Address, Allocation, Error, MemoryKind, Span};
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use crate::abi::{Out, require};
use crate::device::Device;
use crate::entry;
use crate::error::{Code, Result};
use crate::graph::{self, capture};
use copy::{Extent, PitchedPointer};
use managed::Hints;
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

/// Ranges that were registered when they were already part of one that devices reach.
static INNER_REGISTRATIONS: Mutex<FxHashSet<Address>> =
    Mutex::new(FxHashSet::with_hasher(FxBuildHasher));

#[derive(Clone)]
enum Kind {
    Device,
    Pooled(Arc<Pool>),
    Host,
    Registered,
    /// Pinned host memory, unless the device's driver moves pages.
    Managed(Arc<Hints>),
    ManagedVariable(Arc<Hints>),
    /// A graph's, of which the application has some parts.
    Lent(Arc<graph::memory::Loans>),
    /// Opened from another process.
    Shared,
}

impl Kind {
    /// Whether the calls that free take it. As in AMD's runtime, any of them does.
    fn can_be_freed(&self) -> bool {
        !matches!(
            self,
            Self::Registered | Self::ManagedVariable(_) | Self::Shared
        )
    }
}

#[derive(Clone)]
struct Block {
    allocation: Arc<Allocation>,
    kind: Kind,
    flags: c_uint,
    /// The application has asked that synchronous calls always wait for it.
    is_synchronous: bool,
}

impl Block {
    fn new(allocation: Arc<Allocation>, kind: Kind, flags: c_uint) -> Self {
        Self {
            allocation,
            kind,
            flags,
            is_synchronous: false,
        }
    }

    fn publish(allocation: impl Into<Arc<Allocation>>, kind: Kind, flags: c_uint) -> Address {
        let allocation = allocation.into();
        let id = allocation.span().id;
        let address = match kind {
            Kind::Host | Kind::Managed(_) | Kind::ManagedVariable(_) => allocation.host_address(),
            _ => allocation.address(),
        };
        if !matches!(kind, Kind::ManagedVariable(_)) {
            allocation.note_acquired();
        }
        BLOCKS.lock().insert(id, Self::new(allocation, kind, flags));
        address
    }

    /// The block that holds an address, and the address's offset in it.
    fn find(address: Address) -> Option<(Self, u64)> {
        let (span, offset) = Span::find(address)?;
        Some((BLOCKS.lock().get(&span.id)?.clone(), offset))
    }

    /// Takes the block that starts at an address from the application, if its kind is wanted.
    fn take(address: Address, wanted: impl Fn(&Kind) -> bool) -> Option<Self> {
        let (span, offset) = Span::find(address)?;
        let mut blocks = BLOCKS.lock();
        let block = blocks.get(&span.id).filter(|block| wanted(&block.kind))?;
        match &block.kind {
            Kind::Lent(loans) if loans.end(address)? > 0 => return Some(block.clone()),
            Kind::Lent(_) => {}
            _ if offset > 0 => return None,
            _ => {}
        }
        block.allocation.note_released();
        blocks.remove(&span.id)
    }

    fn is_managed(&self) -> bool {
        matches!(self.kind, Kind::Managed(_) | Kind::ManagedVariable(_))
    }

    /// Frees it after the device's work, as the synchronous calls must.
    fn release(self) -> Result {
        let result = self.allocation.synchronize();
        if self.kind.can_be_freed() && !matches!(self.kind, Kind::Lent(_)) {
            self.allocation.note_expired();
        }
        match self.kind {
            Kind::Pooled(pool) => pool.blocks.free(self.allocation),
            Kind::Registered => self.allocation.withdraw(),
            _ => {}
        }
        Ok(result?)
    }
}

/// Gives the application a part of a graph's memory.
pub(crate) fn lend(allocation: &Arc<Allocation>, loan: graph::memory::Loan) {
    let mut blocks = BLOCKS.lock();
    let block = blocks.entry(allocation.span().id).or_insert_with(|| {
        allocation.note_acquired();
        Block::new(allocation.clone(), Kind::Lent(Arc::default()), 0)
    });
    if let Kind::Lent(loans) = &block.kind {
        loans.add(loan);
    }
}

/// An address's offset in what the application knows as one allocation, and that allocation's size.
fn offset_and_size(address: Address) -> Option<(u64, u64)> {
    let (span, offset) = Span::find(address)?;
    match BLOCKS.lock().get(&span.id).map(|block| &block.kind) {
        Some(Kind::Lent(loans)) => loans.offset_and_size(address),
        _ => Some((offset, span.size)),
    }
}

/// The offset in an allocation of `device` that the host sees only through a stream.
pub(crate) fn hidden_offset(address: Address, device: &Device) -> Option<u64> {
    let (block, offset) = Block::find(address)?;
    let is_hidden = matches!(block.kind, Kind::Device | Kind::Pooled(_))
        && block.flags == 0
        && !block.is_synchronous
        && Arc::ptr_eq(&block.allocation.span().context, &device.context);
    is_hidden.then_some(offset)
}

/// Whether the application knows the memory as the host's.
fn is_on_host(span: &Span) -> bool {
    let blocks = BLOCKS.lock();
    (blocks.get(&span.id)).is_some_and(|block| matches!(block.kind, Kind::Host | Kind::Registered))
}

fn is_within_host_block(address: Address, size: u64) -> bool {
    Span::find(address)
        .is_some_and(|(span, offset)| is_on_host(&span) && size <= span.size - offset)
}

pub(crate) fn reset(device: &Device) {
    let doomed = |_: &u64, block: &mut Block| {
        let ours = Arc::ptr_eq(&block.allocation.span().context, &device.context);
        ours && !matches!(block.kind, Kind::ManagedVariable(_))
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
    let context = &device.context;
    let allocation = match kind {
        Kind::Device => {
            context.allocate_with(size, MemoryKind::Device, coherence::of_device(flags))
        }
        Kind::Managed(_) => context.allocate_managed(size),
        _ => context.allocate_with(size, MemoryKind::Pinned, coherence::of_host(flags)),
    };
    pointer.write(Block::publish(allocation?, kind, flags))
}

fn free(address: Address, wanted: impl Fn(&Kind) -> bool) -> Result {
    if address == 0 {
        return Device::current().map(drop);
    }
    capture::forbid_unsafe_call()?;
    // AMD's runtime frees a block by any pointer into it.
    let (offset, _) = offset_and_size(address).ok_or(Code::InvalidValue)?;
    Block::take(address - offset, wanted)
        .ok_or(Code::InvalidValue)?
        .release()
}

/// Allocates rows whose pitch it returns.
fn allocate_rows(pointer: Out<Address>, width: u64, rows: u64) -> Result<u64> {
    let pitch = width.checked_next_multiple_of(ALLOCATION_ALIGNMENT);
    let pitch = pitch.ok_or(Code::InvalidValue)?;
    hipMalloc(pointer, pitch.saturating_mul(rows)).map(|()| pitch)
}

api!(
    fn hipMalloc(pointer: Out<Address>, size: u64) -> Result {
        allocate(pointer, size, Kind::Device, 0)
    }

    fn hipExtMallocWithFlags(pointer: Out<Address>, size: u64, flags: c_uint) -> Result {
        require(flags <= LAST_DEVICE_FLAG)?;
        let kind = if flags == SIGNAL_MEMORY {
            require(size == 8)?;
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
        allocate(pointer, size, Kind::Managed(Arc::default()), flags)
    }

    fn hipMallocPitch(pointer: Out<Address>, pitch: Out<u64>, width: u64, height: u64) -> Result {
        pitch.check()?.write(allocate_rows(pointer, width, height)?)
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
            extent.height.saturating_mul(extent.depth),
        )?;
        result.write(PitchedPointer {
            address: result.cast().read()?,
            pitch,
            width: extent.width,
            height: extent.height,
        })
    }

    #[hip7]
    fn hipFree(address: Address) -> Result {
        let is_pooled = |kind: &Kind| matches!(kind, Kind::Pooled(_));
        // HIP 7 does not wait for the device here. The block is used again once that is idle.
        if entry::is_hip_7()
            && let Some(Block {
                allocation,
                kind: Kind::Pooled(pool),
                ..
            }) = Block::take(address, is_pooled)
        {
            let context = allocation.span().context.clone();
            context.defer(move || pool.blocks.free(allocation));
            return Ok(());
        }
        free(address, Kind::can_be_freed)
    }

    fn hipHostFree(address: Address) -> Result {
        free(address, Kind::can_be_freed)
    }

    fn hipHostRegister(host: *mut u8, size: u64, flags: c_uint) -> Result {
        let host = NonNull::new(host).ok_or(Code::InvalidValue)?;
        require(flags & !REGISTER_FLAGS == 0 && size < 1 << 47)?;
        let (context, start) = (&Device::current()?.context, host.as_ptr() as Address);
        // AMD's runtime lets a range be registered again, and programs that free memory without
        // unregistering it rely on that.
        if let Some(old) = Block::take(start, |kind| matches!(kind, Kind::Registered)) {
            old.release()?;
        }
        // SAFETY: HIP's contract has the application keep the range until it unregisters it.
        match unsafe { context.register(host, size) } {
            Err(Error::AlreadyRegistered) if is_within_host_block(start, size) => {
                INNER_REGISTRATIONS.lock().insert(start);
            }
            allocation => drop(Block::publish(allocation?, Kind::Registered, flags)),
        }
        Ok(())
    }

    fn hipHostUnregister(address: Address) -> Result {
        require(address != 0)?;
        let is_inner = INNER_REGISTRATIONS.lock().remove(&address);
        match Block::take(address, |kind| matches!(kind, Kind::Registered)) {
            Some(block) => block.release(),
            None if is_inner => Ok(()),
            None => Err(Code::HostMemoryNotRegistered),
        }
    }

    fn hipMemGetInfo(free: Out<u64>, total: Out<u64>) -> Result {
        let device = Device::current()?;
        free.write_if_wanted(device.context.available_memory());
        total.write_if_wanted(device.info().memory_size);
        Ok(())
    }
);
