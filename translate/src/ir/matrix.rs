//! The layout of a matrix product across a wave.

/// The rows, the columns and the terms of each sum.
pub const MATRIX_SIDE: usize = 16;

/// What the words of a factor are packed with, the first in the lowest bits.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Element {
    Half,
    BrainHalf,
    I8,
    U8,
    I4,
    U4,
}

impl Element {
    pub const ALL: [Element; 6] = {
        use Element::*;
        [Half, BrainHalf, I8, U8, I4, U4]
    };

    pub fn bits(self) -> u32 {
        match self {
            Element::Half | Element::BrainHalf => 16,
            Element::I8 | Element::U8 => 8,
            Element::I4 | Element::U4 => 4,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Element::Half | Element::BrainHalf)
    }

    /// The word that holds element `k`, and its first bit there.
    pub fn place(self, k: usize) -> (usize, u32) {
        let bit = k as u32 * self.bits();
        (bit as usize / 32, bit % 32)
    }
}

/// `A * B + C` on 16 by 16 matrices. Its operands are the words of A, then of B, then of C.
///
/// Lane `i` of the first 16 holds row `i` of A, and lane `i` of every 16 holds column `i` of B. Each
/// word of C and of the result holds a row in every 16 lanes, the rows in order.
///
/// Floats are summed as singles, by one fused multiply-add after another. Integers wrap.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct Matrix {
    /// A's elements.
    pub rows: Element,
    /// B's, which are as wide.
    pub columns: Element,
}

impl Matrix {
    /// How many words each factor takes.
    pub fn words(self) -> usize {
        self.rows.place(MATRIX_SIDE).0
    }

    /// The operands that are A, B and C.
    pub fn split<T>(self, operands: &[T]) -> (&[T], &[T], &[T]) {
        let (factors, addends) = operands.split_at(2 * self.words());
        let (rows, columns) = factors.split_at(self.words());
        (rows, columns, addends)
    }
}
