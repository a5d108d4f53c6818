//! Which allocations the application can still reach when it exits.
//!
//! As in LeakSanitizer, any aligned word counts as a pointer. The search starts from the static and
//! thread-local variables of the application and its libraries, and goes on through the blocks of
//! glibc's `malloc` and through the allocations that it finds.

use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;

use rustc_hash::FxHashSet;

use crate::check::arena::Arena;
use crate::memory::{PAGE, read_words};

/// How much of a block is searched. Larger ones hold data, and not pointers.
const MAX_SEARCHED: u64 = 16 << 20;
/// Their variables lead to freed blocks, and to the runtime's record of every allocation.
const UNSEARCHED_LIBRARIES: [&str; 3] = ["libc.so", "ld-linux", "libOpenCL"];
/// In the size of a `malloc` block: the block before it is in use; it has a mapping of its own.
const PREVIOUS_IN_USE: u64 = 1;
const IS_MAPPED: u64 = 2;

/// The starts of those that are reachable.
pub(super) fn reachable_allocations(arena: &Arena) -> FxHashSet<u64> {
    let (mut reached, mut seen) = (FxHashSet::default(), FxHashSet::default());
    let mut pending = variables();
    while let Some(Range { start, end }) = pending.pop() {
        let start = start.next_multiple_of(8);
        let mut words = vec![0; (end.saturating_sub(start).min(MAX_SEARCHED) / 8) as usize];
        for &word in read_words(start, &mut words) {
            if let Some(block) = arena.block_near(word) {
                if block.holds(word, 1) && reached.insert(block.start) {
                    pending.push(block.range());
                }
            } else if (1 << 16..1 << 47).contains(&word) && word % 16 == 0 && seen.insert(word) {
                pending.extend(malloc_block_at(word));
            }
        }
    }
    reached
}

/// The block that starts at `address`, if the words around it are those of one in use. A wrong
/// guess would lead on to the runtime's own records, and so hide leaks.
fn malloc_block_at(address: u64) -> Option<Range<u64>> {
    let word_at = |address: u64| read_words(address, &mut [0]).first().copied();
    let size_in = |header: u64| Some(header & !7).filter(|&it| it % 16 == 0 && it < 1 << 40);
    let header = word_at(address - 8)?;
    let size = size_in(header).filter(|&size| size >= 32)?;
    let is_in_use = match header & IS_MAPPED {
        0 => {
            let next = word_at(address + size - 8)?;
            let next_size = size_in(next).filter(|&size| size > 0)?;
            next & (PREVIOUS_IN_USE | IS_MAPPED) == PREVIOUS_IN_USE
                && word_at(address + size + next_size - 24).is_some()
        }
        _ => size % PAGE == 0 && address % PAGE == 16 && word_at(address - 16)? == 0,
    };
    (is_in_use && !is_in_a_library(address)).then(|| address..address + size - 8)
}

fn is_in_a_library(address: u64) -> bool {
    // SAFETY: zeros are a valid `Dl_info`, and the address is only looked up.
    unsafe { libc::dladdr(address as _, &mut std::mem::zeroed()) != 0 }
}

fn variables() -> Vec<Range<u64>> {
    unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, all: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, and `all` is the vector below.
        let (info, all, name, headers) = unsafe {
            let info = &*info;
            let headers = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            let name = CStr::from_ptr(info.dlpi_name).to_string_lossy();
            (info, &mut *all.cast::<Vec<Range<u64>>>(), name, headers)
        };
        let range = |header: &libc::Elf64_Phdr| {
            let start = match header.p_type {
                libc::PT_LOAD => info.dlpi_addr + header.p_vaddr,
                libc::PT_TLS if !info.dlpi_tls_data.is_null() => info.dlpi_tls_data as u64,
                _ => return None,
            };
            Some(start..start + header.p_memsz)
        };
        let own_code = variables as *const () as u64;
        let is_runtime = (headers.iter().filter_map(range)).any(|it| it.contains(&own_code));
        if !is_runtime && !UNSEARCHED_LIBRARIES.iter().any(|it| name.contains(it)) {
            let can_change =
                |it: &&libc::Elf64_Phdr| it.p_flags & libc::PF_W != 0 || it.p_type == libc::PT_TLS;
            all.extend(headers.iter().filter(can_change).filter_map(range));
        }
        0
    }
    let mut all = Vec::<Range<u64>>::new();
    // SAFETY: the callback is given the vector that it expects.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut all).cast()) };
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_found_whole_in_any_thread() {
        let find = || {
            for size in [1, 24, 100, 5000, 200_000, 64 << 20] {
                let block = Vec::<u8>::with_capacity(size);
                let start = block.as_ptr() as u64;
                let found = malloc_block_at(start).unwrap();
                assert!((size as u64..size as u64 + 2 * PAGE).contains(&(found.end - start)));
            }
        };
        find();
        std::thread::spawn(find).join().unwrap();
    }

    #[test]
    fn words_that_only_look_like_a_header_are_no_block() {
        #[repr(align(16))]
        struct Words([u64; 12]);
        const fn block_before(next: u64) -> Words {
            Words([0, 33, 0, 0, 0, next, 0, 0, 0, 0, 0, 0])
        }
        static IN_A_LIBRARY: Words = block_before(33);
        let is_block = |words: &Words| malloc_block_at(&raw const words.0[2] as u64).is_some();
        assert!(is_block(&block_before(std::hint::black_box(33))));
        assert!(!is_block(&block_before(std::hint::black_box(1))));
        assert!(!is_block(&IN_A_LIBRARY));
    }
}
