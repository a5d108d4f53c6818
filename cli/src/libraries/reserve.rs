//! Memory for the runtime's bookkeeping, for when the C library has no more.
//!
//! Rust aborts when an allocation fails, and its standard library does not always ask the global
//! allocator. So the linker sends this library's calls of `malloc` and its kin here (`--wrap`).

use std::alloc::Layout;
use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};
use std::sync::{Mutex, MutexGuard, PoisonError};

use linked_list_allocator::Heap;

/// Its pages cost nothing until they are used.
const RESERVE_BYTES: usize = 16 << 20;
/// What `malloc` aligns to. Each block of the reserve has its `Layout` in this much before it.
const HEADER_BYTES: usize = 16;

static mut RESERVE: MaybeUninit<[u8; RESERVE_BYTES]> = MaybeUninit::uninit();
/// The standard library's lock, since it never allocates.
static HEAP: Mutex<Heap> = Mutex::new(Heap::empty());

unsafe extern "C" {
    safe fn __real_malloc(size: usize) -> *mut u8;
    safe fn __real_calloc(count: usize, size: usize) -> *mut u8;
    fn __real_posix_memalign(block: *mut *mut u8, alignment: usize, size: usize) -> c_int;
    fn __real_realloc(block: *mut u8, size: usize) -> *mut u8;
    fn __real_free(block: *mut u8);
}

fn heap() -> MutexGuard<'static, Heap> {
    let mut heap = HEAP.lock().unwrap_or_else(PoisonError::into_inner);
    if heap.bottom().is_null() {
        // SAFETY: the bytes live for ever, and are given to the heap once.
        unsafe { heap.init((&raw mut RESERVE).cast(), RESERVE_BYTES) };
    }
    heap
}

fn is_in_reserve(block: *mut u8) -> bool {
    block.addr().wrapping_sub((&raw const RESERVE).addr()) < RESERVE_BYTES
}

/// A block of the reserve, or null. It starts one alignment into what the heap gave.
#[cold]
fn take(size: usize, alignment: usize) -> *mut u8 {
    let alignment = alignment.max(HEADER_BYTES);
    let take = || {
        let layout =
            Layout::from_size_align(size.max(1).checked_add(alignment)?, alignment).ok()?;
        let start = heap().allocate_first_fit(layout).ok()?;
        // SAFETY: the heap's block holds the header and then `size` bytes.
        unsafe {
            let block = start.add(alignment);
            block.sub(HEADER_BYTES).cast().write(layout);
            Some(block.as_ptr())
        }
    };
    take().unwrap_or(ptr::null_mut())
}

/// # Safety
/// `block` came from [`take`], and is live.
unsafe fn layout_of(block: *mut u8) -> Layout {
    // SAFETY: the caller's promise.
    unsafe { block.sub(HEADER_BYTES).cast::<Layout>().read() }
}

#[unsafe(no_mangle)]
extern "C" fn __wrap_malloc(size: usize) -> *mut u8 {
    match __real_malloc(size) {
        block if block.is_null() => take(size, 1),
        block => block,
    }
}

#[unsafe(no_mangle)]
extern "C" fn __wrap_calloc(count: usize, size: usize) -> *mut u8 {
    let mut block = __real_calloc(count, size);
    if block.is_null() {
        block = take(count.saturating_mul(size), 1);
        // SAFETY: a block has the size that was asked for.
        NonNull::new(block).inspect(|block| unsafe { block.write_bytes(0, count * size) });
    }
    block
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_posix_memalign(
    block: *mut *mut u8,
    align: usize,
    size: usize,
) -> c_int {
    // SAFETY: C's contract.
    unsafe {
        let status = __real_posix_memalign(block, align, size);
        if status != libc::ENOMEM {
            return status;
        }
        *block = take(size, align);
        if (*block).is_null() { status } else { 0 }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_realloc(block: *mut u8, size: usize) -> *mut u8 {
    // SAFETY: C's contract. A `realloc` that fails leaves the block as it was.
    unsafe {
        let old_size = if is_in_reserve(block) {
            layout_of(block).size() - layout_of(block).align()
        } else {
            match __real_realloc(block, size) {
                resized if !resized.is_null() || size == 0 => return resized,
                _ => libc::malloc_usable_size(block.cast()),
            }
        };
        let moved = __wrap_malloc(size);
        if !moved.is_null() {
            moved.copy_from_nonoverlapping(block, size.min(old_size));
            __wrap_free(block);
        }
        moved
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_free(block: *mut u8) {
    // SAFETY: C's contract, and a block's address says where it came from.
    unsafe {
        if !is_in_reserve(block) {
            return __real_free(block);
        }
        let layout = layout_of(block);
        heap().deallocate(NonNull::new_unchecked(block.sub(layout.align())), layout);
    }
}
