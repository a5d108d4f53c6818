//! Waves of 64 on two warps, for kernels that need more registers than two lanes on a thread can have.
//!
//! The two warps meet at a named barrier of their own, and pass words through a mailbox in shared memory.

use super::emit::{Emitter, carried_words};
use super::lane_order::LanePlacement;
use super::matrix::{self, load_factors};
use super::memory::WIDEST;
use super::writer::{Class, Operand, int, put};
use super::{Target, WARP_SIZE};
use crate::Context;
use crate::ir::{Op, Terminator};
use crate::simt::Launch;

pub(super) const MAILBOX: &str = "wave_mailbox";

const WAVE_SIZE: u32 = 2 * WARP_SIZE;
/// Two lanes that carry more leave a thread too few registers. With less, splitting is the slower
/// way, as both warps load the same factors.
const MOST_WORDS_OF_ONE_PART: u32 = 112;
/// In a larger workgroup, the multiprocessor's registers run out before a thread's.
const MAX_WORK_ITEMS: u32 = 384;
/// An exchange through the mailbox costs about as much as this many other instructions.
const COST_OF_EXCHANGE: usize = 32;

/// The bytes of the mailbox, for a block of `threads`.
pub(super) fn mailbox_bytes(threads: u32) -> u32 {
    4 * threads
}

/// The best placement with split waves, if that is better than two lanes on a thread.
pub(super) fn placement(cx: &Context, target: Target, launch: &Launch) -> Option<LanePlacement> {
    let (function, loops) = (cx.function(), cx.loops());
    let facts = &function.facts;
    let shared_bytes = facts.shared_allocation(launch.dynamic_shared_bytes)
        + WIDEST
        + mailbox_bytes(MAX_WORK_ITEMS);
    // A warp that had left through a trap would be waited for by the other.
    let may_trap = (function.blocks.iter()).any(|it| matches!(it.terminator, Terminator::Trap(_)));
    let would_gain = !cx.is_exact()
        && function.needs_other_lanes
        && facts.wave_size == WAVE_SIZE
        && carried_words(cx) > MOST_WORDS_OF_ONE_PART
        && launch.work_items() <= MAX_WORK_ITEMS
        && shared_bytes <= target.max_shared_bytes;
    if !would_gain || may_trap {
        return None;
    }
    let repeated = function.block_ids().filter(|&it| loops.is_in_loop(it));
    let ops = Vec::from_iter(
        repeated
            .flat_map(|it| function[it].values())
            .map(|it| function[it].op),
    );
    let is_exchange = |op: &&Op| {
        matches!(
            op,
            Op::Shuffle | Op::ReadLane | Op::ReadFirstLane | Op::Ballot
        )
    };
    if ops.iter().filter(is_exchange).count() * COST_OF_EXCHANGE > ops.len() {
        return None;
    }
    matrix::best_placement(cx, true).filter(|&it| load_factors::are_mostly_loaded(cx, it))
}

impl Emitter<'_> {
    fn own_barrier(&self) -> Operand {
        self.writer.word("add.u32", &[self.wave(), int(1u32)])
    }

    /// Brings the wave's two warps together, and orders their accesses.
    pub fn meet_other_warp(&self) {
        put!(self.writer, "bar.sync {}, {WAVE_SIZE}", self.own_barrier());
    }

    pub fn holds_in_either_warp(&self, predicate: Operand) -> Operand {
        let operands = [self.own_barrier(), int(WAVE_SIZE), predicate];
        self.writer
            .op("bar.red.or.pred", Class::Predicate, &operands)
    }

    /// `word` as the threads in each of the wave's `slots` have it.
    pub fn through_mailbox<const N: usize>(
        &self,
        word: Operand,
        slots: [Operand; N],
    ) -> [Operand; N] {
        let (w, thread) = (self.writer, self.thread());
        let place = |thread| {
            w.word(
                "mad.lo.u32",
                &[thread, int(4u32), w.copy(Class::B32, MAILBOX)],
            )
        };
        put!(
            w,
            "st.shared.b32 [{}], {}",
            place(thread),
            w.in_register(Class::B32, word)
        );
        self.meet_other_warp();
        let words = slots.map(|slot| {
            let (first, slot) = (
                w.word("and.b32", &[thread, int(!(WAVE_SIZE - 1))]),
                w.word("and.b32", &[slot, int(WAVE_SIZE - 1)]),
            );
            let result = w.register(Class::B32);
            put!(
                w,
                "ld.shared.b32 {result}, [{}]",
                place(w.word("or.b32", &[first, slot]))
            );
            result
        });
        self.meet_other_warp();
        words
    }
}
