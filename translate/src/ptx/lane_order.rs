//! Which lane each thread of a warp carries.
//!
//! A lane's *slot* is its thread's index in the warp, plus 32 if it is that thread's second lane, or
//! in the second warp of a split wave.

use super::writer::{Operand, Writer, ZERO, int};

pub(super) const SLOT_BITS: usize = 6;

/// For each bit of a slot, the bit of the lane's number that it is.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(super) struct LaneOrder(pub [u32; SLOT_BITS]);

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(super) struct LanePlacement {
    pub order: LaneOrder,
    /// Whether a wave of 64 is [on two warps](super::split_waves).
    pub is_split: bool,
}

impl LanePlacement {
    pub const NATURAL: Self = Self {
        order: LaneOrder::NATURAL,
        is_split: false,
    };
}

impl LaneOrder {
    pub const NATURAL: Self = Self([0, 1, 2, 3, 4, 5]);

    /// Every order of the lowest `bits` bits.
    pub fn all(bits: usize) -> Vec<Self> {
        (1..bits).fold(vec![Self::NATURAL], |orders, last| {
            let with_each_last = |order: Self| {
                (0..=last).map(move |other| {
                    let mut bits = order.0;
                    bits.swap(other, last);
                    Self(bits)
                })
            };
            orders.into_iter().flat_map(with_each_last).collect()
        })
    }

    pub fn lane(self, slot: u32) -> u32 {
        self.moves()
            .map(|(from, to)| (slot >> from & 1) << to)
            .sum()
    }

    pub fn slot(self, lane: u32) -> u32 {
        self.moves()
            .map(|(to, from)| (lane >> from & 1) << to)
            .sum()
    }

    pub fn emit_lane(self, w: &Writer, slot: Operand) -> Operand {
        move_bits(w, slot, self.moves())
    }

    /// Bits of `lane` beyond the sixth may be left in the result.
    pub fn emit_slot(self, w: &Writer, lane: Operand) -> Operand {
        match lane {
            Operand::Integer(lane) => int(self.slot(lane as u32)),
            _ => move_bits(w, lane, self.moves().map(|(slot, lane)| (lane, slot))),
        }
    }

    fn moves(self) -> impl Iterator<Item = (u32, u32)> + Clone {
        (0..).zip(self.0)
    }
}

/// Moves each bit from its first position to its second. Those that go as far move together.
fn move_bits(
    w: &Writer,
    word: Operand,
    moves: impl Iterator<Item = (u32, u32)> + Clone,
) -> Operand {
    if moves.clone().all(|(from, to)| from == to) {
        return word;
    }
    (-(SLOT_BITS as i32)..SLOT_BITS as i32).fold(ZERO, |moved, distance| {
        let group = moves
            .clone()
            .filter(|&(from, to)| to as i32 - from as i32 == distance);
        let mask: u32 = group.map(|(_, to)| 1 << to).sum();
        if mask == 0 {
            return moved;
        }
        let shift = if distance < 0 { "shr.u32" } else { "shl.b32" };
        let shifted = w.word(shift, &[word, int(distance.unsigned_abs())]);
        w.word("or.b32", &[w.word("and.b32", &[shifted, int(mask)]), moved])
    })
}
