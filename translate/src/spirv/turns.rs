//! Lets a wave wait for another of its workgroup on lavapipe, which runs them one after another and
//! switches only at barriers.
//!
//! So a yield, and each round of a loop that polls shared memory, is a Vulkan barrier. That spoils it for the
//! kernel's own barriers. At those a wave publishes how many it has reached, and gives up its
//! turn until every other wave has reached as many, or has ended.

use super::emit::Emitter;
use super::module::{Pointer, Val};
use crate::analysis::waiting_loops;
use crate::ir::{AtomicOp, Block, Function, Op, Space};

pub(super) struct Turns {
    /// The blocks at whose end a wave gives up its turn.
    pub latches: Vec<Block>,
    /// How many of the kernel's barriers the wave has reached.
    pub reached: Pointer,
    /// Where each wave's copy of that is in shared memory.
    pub offset: u32,
}

/// The last blocks of the loops that poll shared memory. One that retries a compare-and-swap is left
/// alone: no wave can come between its load and its swap.
pub(crate) fn polling_latches(function: &Function) -> Vec<Block> {
    let polls = |&(latch, header): &(Block, Block)| {
        let blocks = &function.blocks[header.index()..=latch.index()];
        let ops = || {
            blocks
                .iter()
                .flat_map(|block| &block.body)
                .map(|&value| function[value].op)
        };
        ops().any(|op| op.space() == Some(Space::Shared) && !matches!(op, Op::Store(_)))
            && !ops().any(|op| matches!(op, Op::Barrier | Op::Atomic(_, AtomicOp::CompareSwap)))
    };
    let loops = waiting_loops(function).into_iter();
    loops.filter(polls).map(|(latch, _)| latch).collect()
}

impl Emitter<'_> {
    pub fn begin_turns(&self) {
        if let Some(turns) = &self.turns {
            self.publish_reached(turns, self.module.u32(0));
            self.round();
        }
    }

    pub fn end_turns(&self) {
        if let Some(turns) = &self.turns {
            self.publish_reached(turns, self.module.u32(u32::MAX));
        }
    }

    pub fn barrier_by_turns(&self, turns: &Turns) {
        let m = self.module;
        let reached = m.add(m.get(turns.reached), 1);
        self.publish_reached(turns, reached);
        m.repeat(|| {
            self.round();
            (0..self.lanes.waves).fold(m.bool(false), |waits, wave| {
                m.or(
                    m.below(self.read_published(m.u32(turns.offset + 4 * wave)), reached),
                    waits,
                )
            })
        });
    }

    fn publish_reached(&self, turns: &Turns, reached: Val) {
        let m = self.module;
        m.set(turns.reached, reached);
        let own = m.add(m.mul(self.wave(), 4), u64::from(turns.offset));
        self.publish(own, reached);
    }
}
