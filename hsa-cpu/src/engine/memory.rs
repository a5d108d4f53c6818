//! The shared, private and frame memory that workgroups run in.
//!
//! Each thread keeps one set. A workgroup that is resident beside the thread's own has a [`Slot`].

use std::cell::RefCell;
use std::io;

use corosensei::stack::{Stack, StackPointer};
use ironstone_translate::cpu::abi::{Launch, Needs, PRIVATE_SLACK, SHARED_REACH};
pub(super) use ironstone_translate::cpu::interpreter::Memories;
use memmap2::{Advice, MmapMut, MmapOptions};

use super::MAX_SHARED_SIZE;

const PAGE: usize = 4096;

/// Keeps the three memories' busiest lines in different sets of the first-level cache.
const STAGGER: usize = 1344;

const FRAMES_OFFSET: usize = 2 * SHARED_REACH + STAGGER;

/// What one workgroup needs, in bytes.
#[derive(Clone, Copy)]
pub(super) struct Sizes {
    pub shared: usize,
    pub private: usize,
    pub frames: usize,
}

impl Sizes {
    pub(super) fn of(launch: &Launch, needs: &Needs) -> Sizes {
        let lane_bytes = (launch.private_size + PRIVATE_SLACK) as usize;
        Sizes {
            shared: launch.shared_size as usize,
            private: needs.private_lanes as usize * lane_bytes,
            frames: needs.frame_bytes as usize,
        }
    }

    fn private_offset(self) -> usize {
        FRAMES_OFFSET + self.frames.next_multiple_of(PAGE) + STAGGER
    }

    fn total(self) -> usize {
        self.private_offset() + self.private
    }

    fn place(self, area: &mut [u8]) -> Memories {
        let start = area.as_mut_ptr();
        Memories {
            shared: start.wrapping_add(SHARED_REACH),
            private: start.wrapping_add(self.private_offset()),
            frames: start.wrapping_add(FRAMES_OFFSET),
        }
    }
}

thread_local! {
    static ARENA: RefCell<Option<MmapMut>> = const { RefCell::new(None) };
}

/// The calling thread's memories. They are valid until it next calls this, or ends.
pub(super) fn of_this_thread(sizes: Sizes) -> io::Result<Memories> {
    ARENA.with_borrow_mut(|arena| match arena {
        Some(arena) if arena.len() >= sizes.total() => Ok(sizes.place(arena)),
        _ => {
            let arena = arena.insert(MmapMut::map_anon(sizes.total().next_power_of_two())?);
            touch_shared(arena, MAX_SHARED_SIZE as usize);
            Ok(sizes.place(arena))
        }
    })
}

/// A masked access whose inactive lanes are on a page that was never touched is very slow.
fn touch_shared(area: &mut [u8], size: usize) {
    area[SHARED_REACH - PAGE..][..size + 2 * PAGE].fill(0);
}

/// A guard page, a stack and a workgroup's memories. Only the pages that are touched cost memory.
pub(super) struct Slot {
    mapping: MmapMut,
    stack_end: usize,
    pub memories: Memories,
}

impl Slot {
    pub(super) fn new(stack_bytes: usize, sizes: Sizes) -> io::Result<Self> {
        let stack_end = PAGE + stack_bytes.next_multiple_of(PAGE);
        let mut options = MmapOptions::new();
        options.len(stack_end + sizes.total()).no_reserve_swap();
        let mut mapping = options.map_anon()?;
        // A huge page would cost 2 MiB for a touch. Hosts that have none refuse the advice.
        let _ = mapping.advise(Advice::NoHugePage);
        // SAFETY: the page is this mapping's, and nothing reads it.
        if unsafe { libc::mprotect(mapping.as_mut_ptr().cast(), PAGE, libc::PROT_NONE) } != 0 {
            return Err(io::Error::last_os_error());
        }
        let area = &mut mapping[stack_end..];
        if sizes.shared > 0 {
            touch_shared(area, sizes.shared);
        }
        Ok(Slot {
            memories: sizes.place(area),
            mapping,
            stack_end,
        })
    }

    fn address(&self, offset: usize) -> StackPointer {
        StackPointer::new(self.mapping.as_ptr() as usize + offset).expect("a mapping is not null")
    }
}

// SAFETY: the stack is whole pages of the mapping, above a guard page.
unsafe impl Stack for Slot {
    fn base(&self) -> StackPointer {
        self.address(self.stack_end)
    }

    fn limit(&self) -> StackPointer {
        self.address(0)
    }
}
