//! Lets a wave wait for another of its workgroup on lavapipe, which runs them one after another and
//! switches only at barriers.
//!
//! So a yield, and each iteration of a loop that may be waiting, is a Vulkan barrier. That spoils it for the
//! kernel's own barriers. At those a wave publishes how many it has reached, and gives up its
//! turn until every other wave has reached as many, or has ended.

use super::emit::Emitter;
use super::module::{Pointer, Val};

pub(super) struct BarrierCounts {
    /// How many of the kernel's barriers the wave has reached.
    pub reached: Pointer,
    /// Where each wave's copy of that is in shared memory.
    pub offset: u32,
}

impl Emitter<'_> {
    pub fn begin_barrier_counts(&self) {
        if let Some(counts) = &self.barrier_counts {
            self.publish_reached(counts, self.module.u32(0));
            self.round();
        }
    }

    pub fn end_barrier_counts(&self) {
        if let Some(counts) = &self.barrier_counts {
            self.publish_reached(counts, self.module.u32(u32::MAX));
        }
    }

    pub fn counted_barrier(&self, counts: &BarrierCounts) {
        let m = self.module;
        let reached = m.add(m.get(counts.reached), 1);
        self.publish_reached(counts, reached);
        m.repeat(|| {
            self.round();
            (0..self.lanes.waves).fold(m.bool(false), |waits, wave| {
                m.or(
                    m.below(
                        self.read_published(m.u32(counts.offset + 4 * wave)),
                        reached,
                    ),
                    waits,
                )
            })
        });
    }

    fn publish_reached(&self, counts: &BarrierCounts, reached: Val) {
        let m = self.module;
        m.set(counts.reached, reached);
        let own = m.add(m.mul(self.wave(), 4), u64::from(counts.offset));
        self.publish(own, reached);
    }
}
