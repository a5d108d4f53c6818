//! A matrix product as multiply-adds of an element of A and a piece of a row of B.

use crate::ir::{Factor, Matrix, Slot};

/// This many neighbouring lanes hold neighbouring columns, of B and of one row of C.
pub const PIECE: usize = 16;

/// The most elements of a factor that one lane holds.
pub const MAX_ELEMENTS: usize = 16;

/// Each sum takes its terms in order, so that every way of computing it gives the same bits.
pub struct Plan {
    /// For each piece of C, by its index and then its lanes: the lane of A, and the first lane of B,
    /// that hold its first term.
    pub pieces: Vec<[usize; 2]>,
    /// For each term: its index in A and in B, and how many lanes further it is than the first.
    pub terms: Vec<[Slot; 2]>,
}

impl Plan {
    pub fn new(matrix: Matrix) -> Plan {
        let sources = |sum, k| [Factor::A, Factor::B].map(|it| matrix.source(it, sum, k));
        let lanes = || (0..matrix.layout.lanes()).step_by(PIECE);
        let pieces =
            (0..matrix.sums()).flat_map(|index| lanes().map(move |lane| Slot { lane, index }));
        let first = Slot { lane: 0, index: 0 };
        Plan {
            pieces: (pieces.map(|sum| sources(sum, 0).map(|it| it.lane))).collect(),
            terms: (0..matrix.depth.into())
                .map(|k| sources(first, k))
                .collect(),
        }
    }
}
