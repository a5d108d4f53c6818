//! The layout of a matrix product across a wave.

use super::Element;

/// The rows, the columns and the terms of each sum.
pub const MATRIX_SIDE: usize = 16;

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
