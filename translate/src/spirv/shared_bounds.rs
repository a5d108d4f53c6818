//! Makes shared memory read as zero, and drop stores, outside the workgroup's allocation.
//!
//! An access that is known to be in range costs nothing. Any other is redirected, if it is out of
//! range, to one of two slots after the allocation: loads to one that holds zeros, and stores to
//! one that is never read. Where the device has no room for the slots, a branch skips the access.

use super::emit::Emitter;
use super::interface::Target;
use super::memory::{Flags, Place};
use super::module::Vals;
use crate::ir::{Function, Space};
use crate::simt::placement::Memory;
use crate::simt::{Addresses, Launch};

/// The size of each slot, which is that of the widest type that is accessed.
const SLOT_BYTES: u32 = 16;
/// Leaves room for the words that barriers keep in shared memory.
const RESERVED_BYTES: u32 = 256;

#[derive(Clone, Copy)]
pub(super) struct SharedBounds {
    /// The first address that is out of range.
    pub limit: u32,
    has_slots: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Read,
    /// A store or an atomic.
    Write,
}

impl SharedBounds {
    pub fn new(
        function: &Function,
        addresses: &Addresses,
        target: &Target,
        launch: &Launch,
    ) -> Self {
        let facts = &function.facts;
        let declared = (facts.shared_size).saturating_add(launch.dynamic_shared_bytes);
        if addresses.stay_below(function, Space::Shared, declared) {
            return SharedBounds {
                limit: declared,
                has_slots: false,
            };
        }
        let limit = facts.shared_allocation(launch.dynamic_shared_bytes);
        let room = target.max_shared_bytes.checked_sub(limit);
        SharedBounds {
            limit,
            has_slots: room.is_none_or(|room| room >= RESERVED_BYTES),
        }
    }

    /// The size of the allocation with its slots.
    pub fn bytes(self) -> u32 {
        self.limit + if self.has_slots { 2 * SLOT_BYTES } else { 0 }
    }
}

impl Emitter<'_> {
    /// Every invocation writes the zeros itself, so that none has to wait for another.
    pub fn clear_zero_slot(&self) {
        let (m, bounds) = (self.module, self.shared_bounds);
        for offset in (0..SLOT_BYTES).step_by(4).filter(|_| bounds.has_slots) {
            let word = self.shared_word(m.u32(bounds.limit + offset));
            self.write(word, m.u32(0), Flags::SHARED);
        }
    }

    /// Runs `access` on one naturally aligned element at `place`. Out of range, it gives zeros.
    pub fn within_bounds(
        &self,
        place: Place,
        direction: Direction,
        access: impl FnOnce(Place) -> Vals,
    ) -> Vals {
        if place.memory != Memory::Shared || place.in_range {
            return access(place);
        }
        let (m, bounds) = (self.module, self.shared_bounds);
        let (address, limit) = (self.address(place), u64::from(bounds.limit));
        if bounds.has_slots && direction == Direction::Read {
            return access(Place::shared(m.min(address, limit)));
        }
        let is_inside = m.below(address, limit);
        if !bounds.has_slots {
            return m.when(is_inside, || access(Place::shared(address)));
        }
        let address = m.select(is_inside, address, limit + u64::from(SLOT_BYTES));
        let results = access(Place::shared(address)).into_iter();
        results
            .map(|old| m.select(is_inside, old, m.constant(old.ty, 0)))
            .collect()
    }
}
