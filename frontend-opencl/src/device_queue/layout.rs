//! The memory that AMD's device library keeps a queue's commands and events in.
//!
//! It is pinned, and so has one address on the host and on the device. Kernels can write any of it,
//! so the host follows no pointer that it finds there.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicU64};

use ironstone_core::{Address, Allocation, Context, Error, MemoryKind, Result};

pub(crate) const EVENTS: u32 = 8192;
/// A block's captured variables, and the 256 bytes of hidden arguments after them.
const ARGUMENT_SIZE: usize = 1024 + 256;
const WAIT_LIST_LENGTH: usize = 32;
/// The state of a slot that holds a marker, and not a kernel.
const MARKER: u32 = 3;

/// The slots follow it.
#[repr(C)]
struct Header {
    slot_count: u32,
    event_count: u32,
    event_mask: Address,
    events: Address,
    slot_mask: Address,
    commands_added: u32,
    wait_list_length: u32,
    argument_size: u32,
    mask_stride: u32,
    unused: [u64; 2],
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Slot {
    state: u32,
    flags: u32,
    order: u32,
    children: u32,
    event: Address,
    parent: Address,
    wait_list: Address,
    wait_count: u32,
    unused: [u32; 5],
    packet: Packet,
}

/// HSA's kernel dispatch packet.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Packet {
    header: u16,
    pub(super) dimensions: u16,
    pub(super) work_group: [u16; 3],
    padding: u16,
    pub(super) grid: [u32; 3],
    private_size: u32,
    pub(super) shared_memory_size: u32,
    pub(super) kernel_object: Address,
    arguments: Address,
    unused: [u64; 2],
}

/// What a slot points to.
#[repr(C)]
struct Operands {
    arguments: [u8; ARGUMENT_SIZE],
    wait_list: [Address; WAIT_LIST_LENGTH],
}

#[repr(C)]
pub(super) struct Event {
    status: AtomicI32,
    references: AtomicU32,
    /// The command's start, its end, and the end of its last child.
    times: [AtomicU64; 3],
    /// Where `capture_event_profiling_info` wants the durations.
    capture: AtomicU64,
}

#[repr(C)]
struct Pool {
    /// What every kernel takes for its own slot, and counts its children in.
    parent: Slot,
    mask: [AtomicU32; EVENTS as usize / 32],
    events: [Event; EVENTS as usize],
}

const _: () = assert!(size_of::<Header>() == 64 && size_of::<Slot>() == 128);

fn zeroed(device: &Arc<Context>, size: usize, zeros: usize) -> Result<Allocation> {
    let memory = device.allocate(size as u64, MemoryKind::Pinned)?;
    // SAFETY: the memory is new, and the callers clear no more than they ask for.
    unsafe { (memory.address() as *mut u8).write_bytes(0, zeros) };
    Ok(memory)
}

pub(super) struct Events(Allocation);

impl Events {
    pub(super) fn new(device: &Arc<Context>) -> Result<Self> {
        zeroed(device, size_of::<Pool>(), size_of::<Pool>()).map(Self)
    }

    fn mask(&self) -> &[AtomicU32] {
        // SAFETY: the allocation is a `Pool`, and this part of it is all atomics.
        unsafe { &(*(self.0.address() as *const Pool)).mask }
    }

    fn all(&self) -> &[Event] {
        // SAFETY: as for the mask.
        unsafe { &(*(self.0.address() as *const Pool)).events }
    }

    pub(super) fn parent(&self) -> Address {
        self.0.address() + std::mem::offset_of!(Pool, parent) as u64
    }

    fn at(&self, address: Address) -> Result<&Event> {
        let offset = address.wrapping_sub(self.all().as_ptr() as Address) as usize;
        let event = self.all().get(offset / size_of::<Event>());
        event
            .filter(|_| offset.is_multiple_of(size_of::<Event>()))
            .ok_or_else(|| Error::Trap("a kernel queued a command with an invalid event".into()))
    }

    pub(super) fn release(&self, event: &Event) {
        if event.references.fetch_sub(1, AcqRel) == 1 {
            let offset = std::ptr::from_ref(event).addr() - self.all().as_ptr().addr();
            let index = offset / size_of::<Event>();
            self.mask()[index / 32].fetch_and(!(1 << (index % 32)), Release);
        }
    }

    /// Frees every event, those that kernels forgot to release included.
    pub(super) fn clear(&self) {
        self.mask().iter().for_each(|word| word.store(0, Relaxed));
    }
}

impl Event {
    pub(super) fn status(&self) -> i32 {
        self.status.load(Acquire)
    }

    /// Returns where a kernel asked for the durations, if one did.
    pub(super) fn end(&self, status: i32, times: [u64; 3]) -> Option<Address> {
        for (own, time) in self.times.iter().zip(times) {
            own.store(time, Relaxed);
        }
        self.status.store(status, Release);
        Some(self.capture.load(Acquire)).filter(|&address| address != 0)
    }
}

/// A command that has been taken from its queue.
pub(super) struct Command<'a> {
    /// With the arguments. A marker has none.
    pub(super) kernel: Option<(Packet, Vec<u8>)>,
    pub(super) after: Vec<&'a Event>,
    pub(super) event: Option<&'a Event>,
}

/// One queue: its header, its slots, a bit for each slot that is taken, and the slots' operands.
pub(crate) struct Commands {
    memory: Allocation,
    slot_count: usize,
    /// As the application gave it.
    pub(crate) size: u32,
}

impl Commands {
    /// A queue of size 0 is always full.
    pub(super) fn new(device: &Arc<Context>, events: &Events, size: u32) -> Result<Self> {
        let slots = (size as usize).div_ceil(size_of::<Slot>());
        let slot_count = slots.max(1).next_multiple_of(32);
        let start = Self::operands_offset(slot_count);
        let memory = zeroed(device, start + slot_count * size_of::<Operands>(), start)?;
        let queue = Self {
            memory,
            slot_count,
            size,
        };
        let header = Header {
            slot_count: slot_count as u32,
            event_count: EVENTS,
            event_mask: events.mask().as_ptr() as Address,
            events: events.all().as_ptr() as Address,
            slot_mask: queue.mask() as Address,
            commands_added: 0,
            wait_list_length: WAIT_LIST_LENGTH as u32,
            argument_size: ARGUMENT_SIZE as u32,
            mask_stride: 1,
            unused: [0; 2],
        };
        // SAFETY: each part lies in the allocation, which no kernel knows yet.
        unsafe {
            queue.header().write(header);
            queue.mask().write(if size == 0 { u32::MAX } else { 0 });
            for index in 0..slot_count {
                let (slot, operands) = (&mut *queue.slot(index), queue.operands(index));
                slot.wait_list = &raw const (*operands).wait_list as Address;
                slot.packet.arguments = &raw const (*operands).arguments as Address;
            }
        }
        Ok(queue)
    }

    /// What a kernel has as the `queue_t`.
    pub(crate) fn address(&self) -> Address {
        self.memory.address()
    }

    fn operands_offset(slot_count: usize) -> usize {
        let end = size_of::<Header>() + slot_count * size_of::<Slot>() + slot_count / 8;
        // Captured variables keep their alignment, which is at most a `long16`'s.
        end.next_multiple_of(128)
    }

    fn header(&self) -> *mut Header {
        self.address() as *mut Header
    }

    fn slot(&self, index: usize) -> *mut Slot {
        let first = self.header().wrapping_add(1).cast::<Slot>();
        first.wrapping_add(index)
    }

    fn mask(&self) -> *mut u32 {
        self.slot(self.slot_count).cast()
    }

    fn operands(&self, index: usize) -> *mut Operands {
        let first = self.address() as usize + Self::operands_offset(self.slot_count);
        (first as *mut Operands).wrapping_add(index)
    }

    /// Empties the queue, and returns its commands in the order in which they were added.
    ///
    /// # Safety
    /// No kernel that adds to the queue is running, and no other thread takes from it.
    pub(super) unsafe fn take<'a>(&self, events: &'a Events) -> Result<Vec<Command<'a>>> {
        // SAFETY: the caller's promise, and each part lies in the allocation.
        unsafe {
            if std::mem::take(&mut (*self.header()).commands_added) == 0 {
                return Ok(Vec::new());
            }
            let mut taken = Vec::new();
            for word in 0..self.slot_count / 32 {
                let mut bits = self.mask().add(word).replace(0);
                while bits != 0 {
                    taken.push(word * 32 + bits.trailing_zeros() as usize);
                    bits &= bits - 1;
                }
            }
            taken.sort_by_key(|&index| (*self.slot(index)).order);
            let decode = |index| Self::decode(&*self.slot(index), &*self.operands(index), events);
            taken.into_iter().map(decode).collect()
        }
    }

    /// Drops what a launch that failed has left behind.
    ///
    /// # Safety
    /// As for [`Self::take`].
    pub(super) unsafe fn clear(&self) {
        // SAFETY: the caller's promise.
        unsafe {
            (*self.header()).commands_added = 0;
            self.mask().write_bytes(0, self.slot_count / 32);
        }
    }

    fn decode<'a>(slot: &Slot, operands: &Operands, events: &'a Events) -> Result<Command<'a>> {
        let after = operands.wait_list.iter().take(slot.wait_count as usize);
        let event = (slot.event != 0).then(|| events.at(slot.event));
        Ok(Command {
            kernel: (slot.state != MARKER).then(|| (slot.packet, operands.arguments.to_vec())),
            after: after
                .map(|&event| events.at(event))
                .collect::<Result<_>>()?,
            event: event.transpose()?,
        })
    }
}
