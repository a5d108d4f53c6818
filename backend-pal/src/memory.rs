//! The device's heaps. Small allocations share large blocks, because Vulkan's are slow and few.

mod block;
mod reservation;

use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use ash::vk;
use ironstone_core::Memory;
use parking_lot::{Mutex, RwLock};
use range_alloc::RangeAllocator;

use self::block::Block;
pub(crate) use self::reservation::address_bias;
use crate::adapter::Adapter;
use crate::error::{Error, Result};
use crate::gpu::Gpu;

const GRANULE: u64 = ironstone_core::ALLOCATION_ALIGNMENT;

/// Kept mapped after a block's last allocation: compilers widen loads past the end of an array.
const TAIL: u64 = GRANULE;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Heap {
    /// The device's own memory.
    Device,
    /// Host memory, at its device address on the host too if the driver can put it there.
    Pinned,
    /// Host memory that the backend itself reads and writes.
    Staging,
    /// Written by the host and read by kernels, so near the device where it can be.
    Arguments,
    /// As `Pinned`, but in the device's memory. A running kernel sees
    /// the host's writes there; those to the host's own memory can stay behind the GPU's cache.
    Mailbox,
}

impl Heap {
    const COUNT: usize = 5;

    fn shared_block_bytes(self) -> u64 {
        match self {
            Self::Device => 64 << 20,
            Self::Pinned => 8 << 20,
            Self::Staging | Self::Arguments | Self::Mailbox => 2 << 20,
        }
    }
}

/// A place in a Vulkan buffer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Location {
    pub buffer: vk::Buffer,
    pub offset: u64,
    pub address: u64,
    /// The host's address of the same byte, where it has one.
    pub host: Option<u64>,
}

impl Location {
    /// # Safety
    /// The allocation is mapped, has room for `bytes` here, and nothing else is using them.
    pub unsafe fn write(self, bytes: &[u8]) {
        if let Some(host) = self.host {
            // SAFETY: the caller's promise is the same.
            unsafe { (host as *mut u8).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        }
    }

    pub fn add(self, bytes: u64) -> Self {
        Self {
            buffer: self.buffer,
            offset: self.offset + bytes,
            address: self.address + bytes,
            host: self.host.map(|host| host + bytes),
        }
    }
}

struct SharedBlock {
    block: Arc<Block>,
    free: RangeAllocator<u64>,
}

pub(crate) struct Heaps {
    pub gpu: Arc<Gpu>,
    /// Each heap's shared blocks, by device address.
    shared: [Mutex<BTreeMap<u64, SharedBlock>>; Heap::COUNT],
    /// Each allocation's start and size. Two imports can share an address, but not a buffer.
    live: RwLock<BTreeMap<(u64, vk::Buffer), (Location, u64)>>,
}

/// Memory that goes back to its heap on drop, which must come after the work that uses it.
pub(crate) struct Allocation {
    heaps: Arc<Heaps>,
    block: Arc<Block>,
    offset: u64,
    pub size: u64,
    /// The heap and the range to give back, unless the block is this allocation's alone.
    share: Option<(Heap, Range<u64>)>,
}

impl Heaps {
    pub fn new(gpu: Arc<Gpu>) -> Arc<Self> {
        Arc::new(Self {
            gpu,
            shared: Default::default(),
            live: RwLock::default(),
        })
    }

    pub fn largest_allocation(adapter: &Adapter) -> u64 {
        // Room for a block's padding, and for rounding it to any page size.
        const OVERHEAD: u64 = 1 << 20;
        let largest_block = adapter.local_bytes().min(adapter.max_buffer_bytes());
        largest_block.saturating_sub(OVERHEAD)
    }

    pub fn allocate(self: &Arc<Self>, heap: Heap, size: u64, alignment: u64) -> Result<Allocation> {
        let alignment = alignment.max(GRANULE);
        // Room to align within, since a driver promises little about a block's own address.
        let padded = (size.max(1).checked_next_multiple_of(GRANULE))
            .and_then(|size| size.checked_add(alignment - GRANULE))
            .ok_or(Error::OutOfMemory)?;
        let (block, start, share) = if padded > heap.shared_block_bytes() / 4 {
            let block = self.new_block(heap, padded.saturating_add(GRANULE + TAIL))?;
            (block, 0, None)
        } else {
            let (block, range) = self.take_share(heap, padded)?;
            (block, range.start, Some((heap, range)))
        };
        let offset = (block.address + start).next_multiple_of(alignment) - block.address;
        Ok(self.admit(Allocation {
            heaps: self.clone(),
            block,
            offset,
            size,
            share,
        }))
    }

    /// Lets the device reach host memory.
    ///
    /// # Safety
    /// The range must stay mapped, readable and writable, while the allocation lives.
    pub unsafe fn import(self: &Arc<Self>, range: Range<u64>) -> Result<Allocation> {
        let _permit = self.gpu.enter()?;
        // SAFETY: the caller's promise is the same.
        let block = unsafe { Block::import(&self.gpu, range.clone()) }?;
        Ok(self.admit(Allocation {
            heaps: self.clone(),
            offset: range.start - block.host.unwrap_or(range.start),
            size: range.end - range.start,
            block: Arc::new(block),
            share: None,
        }))
    }

    /// Finds the buffer that holds a range of device addresses.
    pub fn locate(&self, address: u64, size: u64) -> Result<Location> {
        let live = self.live.read();
        let below = live.range(..(address + 1, vk::Buffer::null())).rev();
        below
            .map(|(_, entry)| entry)
            .find(|(start, length)| address + size <= start.address + length)
            .map(|(start, _)| start.add(address - start.address))
            .ok_or(Error::UnknownAddress(address))
    }

    /// Where the allocation that holds `address` starts.
    pub fn start_of(&self, address: u64) -> Option<u64> {
        let live = self.live.read();
        let below = ..(address.checked_add(1)?, vk::Buffer::null());
        let (_, (start, size)) = live.range(below).next_back()?;
        (address - start.address < *size).then_some(start.address)
    }

    fn admit(&self, allocation: Allocation) -> Allocation {
        let start = allocation.start();
        let key = (start.address, start.buffer);
        self.live.write().insert(key, (start, allocation.size));
        allocation
    }

    fn new_block(&self, heap: Heap, size: u64) -> Result<Arc<Block>> {
        let _permit = self.gpu.enter()?;
        Block::allocate(&self.gpu, heap, size).map(Arc::new)
    }

    fn take_share(&self, heap: Heap, size: u64) -> Result<(Arc<Block>, Range<u64>)> {
        let mut blocks = self.shared[heap as usize].lock();
        loop {
            for shared in blocks.values_mut() {
                if let Ok(range) = shared.free.allocate_range(size) {
                    return Ok((shared.block.clone(), range));
                }
            }
            let block = self.new_block(heap, heap.shared_block_bytes())?;
            let first = block.address.next_multiple_of(GRANULE) - block.address;
            let free = RangeAllocator::new(first..block.size - TAIL);
            blocks.insert(block.address, SharedBlock { block, free });
        }
    }

    fn give_back(&self, heap: Heap, block: u64, range: Range<u64>) {
        let mut blocks = self.shared[heap as usize].lock();
        let Some(shared) = blocks.get_mut(&block) else {
            return;
        };
        shared.free.free_range(range);
        // One empty block stays, so that a loop of allocating and freeing never reaches the driver.
        let is_empty = |shared: &&SharedBlock| shared.free.is_empty();
        if shared.free.is_empty() && blocks.values().filter(is_empty).count() > 1 {
            blocks.remove(&block);
        }
    }
}

impl Memory for Allocation {
    fn address(&self) -> u64 {
        self.block.address + self.offset
    }

    fn host(&self) -> Option<NonNull<u8>> {
        NonNull::new(self.start().host? as *mut u8)
    }
}

impl Allocation {
    pub fn start(&self) -> Location {
        let block = Location {
            buffer: self.block.buffer,
            offset: 0,
            address: self.block.address,
            host: self.block.host,
        };
        block.add(self.offset)
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let key = (self.address(), self.block.buffer);
        self.heaps.live.write().remove(&key);
        if let Some((heap, range)) = self.share.take() {
            self.heaps.give_back(heap, self.block.address, range);
        }
    }
}
