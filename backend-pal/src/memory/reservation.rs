//! Ranges of the host's address space held for the device, so that no address means two things.

use std::ops::Range;

const HOST_ADDRESS_END: u64 = 1 << 47;

/// Devices whose addresses must be moved get a window each, from here downwards. Linux puts nothing
/// there unasked, and nor does AddressSanitizer.
const FIRST_WINDOW: u64 = 0x4e00_0000_0000;
const WINDOW_SIZE: u64 = 1 << 40;
const WINDOWS: u64 = 32;

/// What to subtract from the addresses of a device that has given `first`, to make host addresses.
///
/// RADV's are sign-extended, from 0xffff_8000_0000_0000 up. Kernels cannot have those: a buffer
/// descriptor holds 48 bits of address, and AMD's libraries put a pointer's high word in one whole.
pub(crate) fn address_bias(first: u64, ordinal: u64) -> u64 {
    if first < HOST_ADDRESS_END {
        return 0;
    }
    let window = FIRST_WINDOW - ordinal % WINDOWS * WINDOW_SIZE;
    first / WINDOW_SIZE * WINDOW_SIZE - window
}

/// Inaccessible pages, released on drop.
pub(super) struct Reservation(Range<u64>);

impl Reservation {
    /// Reserves the pages that `range` touches; `None` if the host uses one already, or has none.
    pub fn new(range: Range<u64>) -> Option<Self> {
        if range.start >= HOST_ADDRESS_END || range.end > HOST_ADDRESS_END {
            return None;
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
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // SAFETY: the pages are this reservation's own.
        unsafe { libc::munmap(self.0.start as _, (self.0.end - self.0.start) as _) };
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
    fn two_devices_with_the_same_high_addresses_get_host_addresses_apart() {
        assert_eq!(address_bias(0x3_0000_0000, 1), 0);
        for first in [0xffff_8001_0020_0000, 0xffff_fffe_ffe0_0000, 1 << 47] {
            let reserve = |ordinal| {
                let start = first - address_bias(first, ordinal);
                Reservation::new(start..start + (1 << 20))
            };
            assert!([0, 1, 31].map(reserve).iter().all(Option::is_some));
        }
    }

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
