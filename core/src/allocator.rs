//! The allocator of the C libraries, which outlives the exhaustion of the host's memory.
//!
//! Rust aborts when an allocation fails. So the runtime's small allocations go on in a reserve,
//! and work that needs large ones first asks whether the host has the room.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};
use std::sync::{Mutex, MutexGuard, PoisonError};

use linked_list_allocator::Heap;

use crate::{Error, Result};

/// Its pages cost nothing until they are used.
const RESERVE_BYTES: usize = 16 << 20;

struct Reserve {
    bytes: UnsafeCell<MaybeUninit<[u8; RESERVE_BYTES]>>,
}

// SAFETY: only `HEAP` hands the bytes out, each to one owner.
unsafe impl Sync for Reserve {}

static RESERVE: Reserve = Reserve {
    bytes: UnsafeCell::new(MaybeUninit::uninit()),
};
/// The standard library's lock, since it never allocates.
static HEAP: Mutex<Heap> = Mutex::new(Heap::empty());

#[cold]
fn heap() -> MutexGuard<'static, Heap> {
    let mut heap = HEAP.lock().unwrap_or_else(PoisonError::into_inner);
    if heap.bottom().is_null() {
        // SAFETY: the bytes live for ever, and are given to the heap once.
        unsafe { heap.init(RESERVE.bytes.get().cast(), RESERVE_BYTES) };
    }
    heap
}

fn is_in_reserve(block: *mut u8) -> bool {
    block.addr().wrapping_sub(RESERVE.bytes.get().addr()) < RESERVE_BYTES
}

#[cold]
fn take_from_reserve(layout: Layout) -> *mut u8 {
    let block = heap().allocate_first_fit(layout);
    block.map_or(ptr::null_mut(), NonNull::as_ptr)
}

/// Fails unless the host could give `size` more bytes now. For work that cannot stop half way.
pub(crate) fn require_headroom(size: usize) -> Result<()> {
    let mut probe = Vec::<u8>::new();
    // The optimiser would assume that an unused allocation succeeds.
    if probe.try_reserve_exact(size).is_err()
        || is_in_reserve(std::hint::black_box(probe.as_mut_ptr()))
    {
        return Err(Error::OutOfMemory { size: size as u64 });
    }
    Ok(())
}

/// The C library's allocator, with a reserve behind it.
pub struct Allocator;

// SAFETY: each block comes from one of two sound allocators, and its address says which.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise is the same.
        match unsafe { System.alloc(layout) } {
            block if block.is_null() => take_from_reserve(layout),
            block => block,
        }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise is the same, and a block has its layout's size.
        unsafe {
            let mut block = System.alloc_zeroed(layout);
            if block.is_null() {
                block = take_from_reserve(layout);
                NonNull::new(block).inspect(|block| block.write_bytes(0, layout.size()));
            }
            block
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block goes back to the allocator that it came from.
        unsafe {
            match is_in_reserve(block) {
                true => heap().deallocate(NonNull::new_unchecked(block), layout),
                false => System.dealloc(block, layout),
            }
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise is the same, and makes the new layout valid.
        unsafe {
            if !is_in_reserve(block)
                && let Some(resized) = NonNull::new(System.realloc(block, layout, size))
            {
                return resized.as_ptr();
            }
            let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, size.min(layout.size()));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}
