//! The shared, private and frame memory that each thread lends to the kernels it runs.

use std::cell::RefCell;
use std::io;

use ironstone_translate::cpu::abi::SHARED_REACH;
use memmap2::MmapMut;

use super::MAX_SHARED_SIZE;

const PAGE: usize = 4096;

/// Keeps the three memories' busiest lines in different sets of the first-level cache.
const STAGGER: usize = 1344;

#[derive(Clone, Copy)]
pub(super) struct Memories {
    pub shared: *mut u8,
    pub private: *mut u8,
    pub frames: *mut u8,
}

thread_local! {
    static ARENA: RefCell<Option<MmapMut>> = const { RefCell::new(None) };
}

/// The calling thread's memories. They are valid until it next calls this, or ends.
pub(super) fn of_this_thread(frame_bytes: usize, private_bytes: usize) -> io::Result<Memories> {
    let frames = 2 * SHARED_REACH + STAGGER;
    let private = frames + frame_bytes.next_multiple_of(PAGE) + STAGGER;
    let size = private + private_bytes;
    ARENA.with_borrow_mut(|arena| {
        let start = match arena {
            Some(arena) if arena.len() >= size => arena,
            _ => arena.insert(new_arena(size.next_power_of_two())?),
        }
        .as_mut_ptr();
        Ok(Memories {
            shared: start.wrapping_add(SHARED_REACH),
            private: start.wrapping_add(private),
            frames: start.wrapping_add(frames),
        })
    })
}

fn new_arena(size: usize) -> io::Result<MmapMut> {
    let mut arena = MmapMut::map_anon(size)?;
    // A masked access whose inactive lanes are on a page that was never touched is very slow.
    arena[SHARED_REACH - PAGE..][..MAX_SHARED_SIZE as usize + 2 * PAGE].fill(0);
    Ok(arena)
}
