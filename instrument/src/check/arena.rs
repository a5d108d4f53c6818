//! Where allocations live while they are checked.
//!
//! Each has a *slot* of address space to itself, several times its size. So an address names its
//! allocation by arithmetic alone, an overrun harms nothing, and a freed slot can stay empty until
//! all the others have been used.
//!
//! New memory is filled with [`POISON`]. Whatever the host then writes, by a copy, a map or a plain
//! pointer, shows by replacing it. A kernel's first write to a word also sets its byte of shadow memory.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64};

use parking_lot::Mutex;

use crate::check::{allocation_log, reporting};

/// A NaN as a `float`, and twice over as a `double`. No `memset` gives it.
const POISON: u32 = 0xfff7_a5c3;
/// Filling makes memory resident, so the rest of a larger allocation counts as initialised.
const MAX_FILLED: u64 = 1 << 30;

/// The sizes of slots, as powers of two. There is a region of [`REGION_BITS`] for each.
const SLOT_BITS: [u32; 3] = [26, 33, 39];
const REGION_BITS: u32 = 43;
const SIZE: u64 = (SLOT_BITS.len() as u64) << REGION_BITS;
/// The device library's `malloc` needs this of its slabs.
const ALIGNMENT: u64 = 2 << 20;
const PAGE: u64 = 4096;

static ARENA: OnceLock<Option<Arena>> = OnceLock::new();

pub(crate) struct Arena {
    base: u64,
    /// A second range like the first, where each slot holds the [`History`] of its allocation's words.
    histories: u64,
    slots: [Box<[Slot]>; SLOT_BITS.len()],
    /// The free slots of each region, the longest free first.
    free_slots: Mutex<[VecDeque<u32>; SLOT_BITS.len()]>,
}

#[derive(Default)]
struct Slot {
    start: AtomicU64,
    size: AtomicU64,
    is_live: AtomicBool,
}

/// The latest write of a word and one of its reads, for the detection of races.
pub(crate) type History = [AtomicU64; 2];

/// The latest allocation in a slot.
#[derive(Clone, Copy)]
pub(crate) struct Block {
    pub start: u64,
    pub size: u64,
    pub is_live: bool,
}

impl Block {
    pub fn range(self) -> Range<u64> {
        self.start..self.start + self.size
    }

    pub fn holds(self, address: u64, bytes: u64) -> bool {
        let offset = address.wrapping_sub(self.start);
        self.is_live && offset < self.size && bytes <= self.size - offset
    }
}

/// The address of `size` bytes, and of whole pages around them.
pub(crate) fn allocate(size: usize) -> Option<usize> {
    let arena = ARENA.get_or_init(Arena::reserve).as_ref();
    let start = arena.and_then(|arena| arena.take(size as u64));
    if start.is_none() {
        reporting::mark_incomplete("there is no address space left to check allocations in");
    }
    start.map(|start| start as usize)
}

/// Frees what [`allocate`] gave, or returns false if `address` is not from there.
pub(crate) fn free(address: usize) -> bool {
    let slot = Arena::get().and_then(|arena| Some((arena, arena.locate(address as u64)?)));
    let Some((arena, (region, index))) = slot else {
        return false;
    };
    allocation_log::note_released(address as u64);
    arena.slots[region][index].is_live.store(false, Release);
    let slot = arena.slot_range(region, index);
    let shadow = arena.shadow_address(slot.start)..arena.shadow_address(slot.end);
    let histories = [slot.start, slot.end].map(|it| it - arena.base + arena.histories);
    for range in [slot, shadow, histories[0]..histories[1]] {
        // SAFETY: the range is in the arena, and only this allocation used it.
        unsafe { map(Some(range.start), range.end - range.start) };
    }
    arena.free_slots.lock()[region].push_back(index as u32);
    true
}

/// Maps zeros that cost nothing until they are touched.
///
/// # Safety
/// The range at `at` is the caller's to replace.
unsafe fn map(at: Option<u64>, size: u64) -> Option<u64> {
    let fixed = at.map_or(0, |_| libc::MAP_FIXED);
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | fixed;
    let (access, size) = (libc::PROT_READ | libc::PROT_WRITE, size as usize);
    // SAFETY: as the caller promises. The advice changes no contents.
    unsafe {
        let start = libc::mmap(at.unwrap_or(0) as _, size, access, flags, -1, 0);
        (start != libc::MAP_FAILED).then(|| {
            libc::madvise(start, size, libc::MADV_DONTDUMP);
            libc::madvise(start, size, libc::MADV_NOHUGEPAGE);
            start as u64
        })
    }
}

impl Arena {
    pub fn get() -> Option<&'static Arena> {
        ARENA.get()?.as_ref()
    }

    fn reserve() -> Option<Arena> {
        // SAFETY: nothing is replaced.
        let (start, histories) = unsafe {
            (
                map(None, SIZE + SIZE / 4 + 2 * ALIGNMENT)?,
                map(None, SIZE)?,
            )
        };
        let counts = SLOT_BITS.map(|bits| 1 << (REGION_BITS - bits));
        Some(Arena {
            base: (start + PAGE).next_multiple_of(ALIGNMENT),
            histories,
            slots: counts.map(|count| (0..count).map(|_| Slot::default()).collect()),
            free_slots: Mutex::new(counts.map(|count| (0..count).collect())),
        })
    }

    fn take(&self, size: u64) -> Option<u64> {
        let mut free_slots = self.free_slots.lock();
        let (region, index) = (0..SLOT_BITS.len())
            .filter(|&region| size <= 1 << (SLOT_BITS[region] - 2))
            .find_map(|region| Some((region, free_slots[region].pop_front()? as usize)))?;
        drop(free_slots);
        // Staggered, so that a round offset from one allocation does not land in another.
        let unit = if size < ALIGNMENT {
            67 * PAGE
        } else {
            ALIGNMENT
        };
        let quarter = 1 << (SLOT_BITS[region] - 2);
        let start = self.slot_range(region, index).start + quarter + index as u64 * unit % quarter;
        // A word on each side is filled too, as the neighbour that `is_uninitialised` asks for.
        let words = size.min(MAX_FILLED).div_ceil(4) as usize + 2;
        // SAFETY: the words are in the slot, which nobody else has.
        unsafe { std::slice::from_raw_parts_mut((start - 4) as *mut u32, words) }.fill(POISON);
        let slot = &self.slots[region][index];
        slot.start.store(start, Relaxed);
        slot.size.store(size, Relaxed);
        slot.is_live.store(true, Release);
        Some(start)
    }

    fn slot_range(&self, region: usize, index: usize) -> Range<u64> {
        let bits = SLOT_BITS[region];
        let start = self.base + ((region as u64) << REGION_BITS) + ((index as u64) << bits);
        start..start + (1 << bits)
    }

    /// The region and the slot of an address.
    fn locate(&self, address: u64) -> Option<(usize, usize)> {
        let offset = address.wrapping_sub(self.base);
        let region = (offset >> REGION_BITS) as usize;
        let index = (offset % (1 << REGION_BITS)) >> SLOT_BITS.get(region)?;
        Some((region, index as usize))
    }

    /// What the slot of `address` holds or last held. One that was never used gives a size of zero.
    pub fn block_near(&self, address: u64) -> Option<Block> {
        let (region, index) = self.locate(address)?;
        let slot = &self.slots[region][index];
        Some(Block {
            is_live: slot.is_live.load(Acquire),
            start: slot.start.load(Relaxed),
            size: slot.size.load(Relaxed),
        })
    }

    /// Makes every later access to the allocation at `address` a use after its free.
    pub fn expire(&self, address: u64) {
        if let Some((region, index)) = self.locate(address) {
            self.slots[region][index].is_live.store(false, Release);
        }
    }

    /// The history of each word of `block`, as far as it is filled.
    pub fn histories(&self, block: Block) -> &[History] {
        let Some((region, index)) = self.locate(block.start) else {
            return &[];
        };
        let start = self.slot_range(region, index).start - self.base + self.histories;
        let words = block.size.min(MAX_FILLED).div_ceil(4) as usize;
        // SAFETY: a slot is four times its largest allocation, and the range is mapped for good.
        unsafe { std::slice::from_raw_parts(start as *const History, words) }
    }

    pub fn forget_histories(&self) {
        // SAFETY: the range holds only histories, for which zeros are valid.
        unsafe { map(Some(self.histories), SIZE) };
    }

    fn shadow_address(&self, address: u64) -> u64 {
        self.base + SIZE + (address - self.base) / 4
    }

    /// The word that holds `address`, and its shadow byte: 1 if a kernel was the first to write it.
    fn word(&self, address: u64) -> (&AtomicU32, &AtomicU8) {
        assert!(address.wrapping_sub(self.base) < SIZE);
        // SAFETY: both are aligned and in the arena, which is mapped for good.
        unsafe {
            (
                AtomicU32::from_ptr((address & !3) as _),
                AtomicU8::from_ptr(self.shadow_address(address) as _),
            )
        }
    }

    /// Whether nothing has written the word of `block` that holds `address`. The host's data can
    /// hold the pattern by chance, so a neighbouring word must have been poisoned too.
    #[inline]
    pub fn is_uninitialised(&self, block: Block, address: u64) -> bool {
        let (word, shadow) = self.word(address);
        let was_poisoned = |address: u64| {
            let (word, shadow) = self.word(address);
            word.load(Relaxed) == POISON || shadow.load(Relaxed) != 0
        };
        word.load(Relaxed) == POISON
            && shadow.load(Relaxed) == 0
            && block.holds(address & !3, 4)
            && (was_poisoned(address - 4) || was_poisoned(address + 4))
    }

    /// A kernel is about to write an untainted value at `address`.
    #[inline]
    pub fn mark_initialised(&self, address: u64) {
        let (word, shadow) = self.word(address);
        if word.load(Relaxed) == POISON {
            shadow.store(1, Relaxed);
        }
    }
}
