//! Ranges of the host's address space held for the device, so that no address means two things.

use std::ops::Range;

/// Linux hands out nothing above this unless asked, so higher device addresses cannot collide.
const HOST_ADDRESS_END: u64 = 1 << 47;

/// Inaccessible pages, released on drop.
pub(super) struct Reservation(Range<u64>);

impl Reservation {
    /// Reserves the pages that `range` touches; `None` if the host uses one already.
    pub fn new(range: Range<u64>) -> Option<Self> {
        if range.start >= HOST_ADDRESS_END {
            return Some(Self(0..0));
        }
        let page = page_size();
        let start = range.start / page * page;
        let length = range.end.next_multiple_of(page) - start;
        let flags = libc::MAP_PRIVATE
            | libc::MAP_ANONYMOUS
            | libc::MAP_NORESERVE
            | libc::MAP_FIXED_NOREPLACE;
        // SAFETY: without MAP_FIXED, no existing mapping is touched.
        let mapped = unsafe { libc::mmap(start as _, length as _, libc::PROT_NONE, flags, -1, 0) };
        if mapped == libc::MAP_FAILED {
            return None;
        }
        // A kernel that does not know MAP_FIXED_NOREPLACE takes the address as a hint.
        let held = Self(mapped as u64..mapped as u64 + length);
        (held.0.start == start).then_some(held)
    }

    /// Whether the range lies in the host's address space at all.
    pub fn is_mappable(&self) -> bool {
        !self.0.is_empty()
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if self.is_mappable() {
            // SAFETY: the pages are this reservation's own.
            unsafe { libc::munmap(self.0.start as _, (self.0.end - self.0.start) as _) };
        }
    }
}

pub(super) fn page_size() -> u64 {
    // SAFETY: sysconf has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_in_use_is_refused_until_it_is_released() {
        let in_use = Box::new(7u64);
        let address = &raw const *in_use as u64;
        assert!(Reservation::new(address..address + 8).is_none());
        assert_eq!(*in_use, 7);

        let range = 0x1234_0000_0000..0x1234_0010_0000;
        let held = Reservation::new(range.clone()).unwrap();
        assert!(Reservation::new(range.end - 1..range.end + 1).is_none());
        drop(held);
        assert!(Reservation::new(range).is_some());
    }
}
