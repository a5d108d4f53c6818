//! A matrix product across a wave: its shape, and where each element lies in the registers.

use serde::{Deserialize, Serialize};

use super::{Element, Type};

/// How many consecutive terms share one scale.
pub const SCALE_BLOCK: usize = 32;

/// `A * B + C` for each of `blocks` independent sets of matrices. C is square.
///
/// The operands are the words of A, of B and of C, and then [any others](MatrixOperands). The result
/// lies as C does. Every lane takes part, whatever EXEC is.
///
/// Integers wrap. Floats are summed at least as accurately as by one fused multiply-add after
/// another, in any order: as doubles if the factors are, and otherwise as singles.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug, Serialize, Deserialize)]
pub struct Matrix {
    pub layout: Layout,
    /// The rows of A, and the columns of B: 4, 16 or 32.
    pub side: u8,
    /// The columns of A, and the rows of B.
    pub depth: u8,
    pub blocks: u8,
    /// A's elements.
    pub rows: Element,
    /// B's elements.
    pub columns: Element,
    pub form: MatrixForm,
}

/// Whose instructions' arrangement of registers a product has.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug, Serialize, Deserialize)]
pub enum Layout {
    /// MFMA. Each group of `side` lanes holds some of the terms of every row of A, or column of B.
    Cdna,
    /// WMMA. Lane `i` of the first 16 holds all of row `i` of A, and lane `i` of every 16 all of
    /// column `i` of B.
    Rdna3Wave32,
    Rdna3Wave64,
    /// WMMA. Each group of 16 lanes holds some of the terms.
    Rdna4Wave32,
    Rdna4Wave64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug, Serialize, Deserialize)]
pub enum MatrixForm {
    Dense,
    /// Of integers. The whole of each sum is clamped to a signed word. No target gets one.
    Saturating,
    /// A holds two of every four terms. One more operand has two bits for each element of A in its
    /// lane, which say which of the four it is.
    Sparse,
    /// Two more operands hold scales for A and for B in their low byte: 2 to that power less 127,
    /// or NaN for 255. Lane `line + side * n` has the scale of the `n`th [`SCALE_BLOCK`].
    Scaled,
    /// Dense, with this many words of A and of B, each where the target's own instruction wants it.
    /// A factor for which the count is zero is as usual. Only a generator's own passes make one.
    Arranged([u8; 2]),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Factor {
    A,
    B,
}

/// An element of an operand: number `index` of those that are packed in its words in one lane.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Slot {
    pub lane: usize,
    pub index: usize,
}

/// An element of C, or of the result.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Cell {
    pub block: usize,
    pub row: usize,
    pub column: usize,
}

pub struct MatrixOperands<'a, T> {
    pub a: &'a [T],
    pub b: &'a [T],
    pub c: &'a [T],
    /// Those of the [`MatrixForm`].
    pub rest: &'a [T],
}

impl<'a, T> MatrixOperands<'a, T> {
    pub fn factor(&self, factor: Factor) -> &'a [T] {
        [self.a, self.b][factor as usize]
    }
}

impl Layout {
    pub const ALL: [Layout; 5] = {
        use Layout::*;
        [Cdna, Rdna3Wave32, Rdna3Wave64, Rdna4Wave32, Rdna4Wave64]
    };

    pub fn lanes(self) -> usize {
        match self {
            Layout::Rdna3Wave32 | Layout::Rdna4Wave32 => 32,
            Layout::Cdna | Layout::Rdna3Wave64 | Layout::Rdna4Wave64 => 64,
        }
    }

    pub fn is_rdna3(self) -> bool {
        matches!(self, Layout::Rdna3Wave32 | Layout::Rdna3Wave64)
    }
}

/// Each bit of a lane's number, and of an element's index, is one bit of a block, row, column or
/// term. So all these maps are sums over the bits of their arguments.
impl Matrix {
    pub fn element(self, factor: Factor) -> Element {
        match factor {
            Factor::A => self.rows,
            Factor::B => self.columns,
        }
    }

    /// The type of C's elements. An `F64` takes two words, the low one first.
    pub fn sum_type(self) -> Type {
        self.rows.wide_type()
    }

    /// How many elements of C each lane holds.
    pub fn sums(self) -> usize {
        usize::from(self.blocks) * usize::from(self.side).pow(2) / self.layout.lanes()
    }

    pub fn sum_words(self) -> usize {
        self.sums() * self.sum_type().bits() as usize / 32
    }

    /// How many terms of a row of A, or of a column of B, are held.
    pub fn terms(self, factor: Factor) -> usize {
        let is_compressed = (self.form, factor) == (MatrixForm::Sparse, Factor::A);
        usize::from(self.depth) >> usize::from(is_compressed)
    }

    /// Among how many lanes those are divided.
    pub fn groups(self, factor: Factor) -> usize {
        let lines = usize::from(self.side) * usize::from(self.blocks);
        let bits = self.terms(factor) * self.element(factor).bits() as usize;
        match self.layout.is_rdna3() {
            true => 1,
            false => (self.layout.lanes() / lines).min(bits / 32),
        }
    }

    pub fn words(self, factor: Factor) -> usize {
        self.terms(factor) / self.groups(factor) * self.element(factor).bits() as usize / 32
    }

    pub fn operand_count(self) -> usize {
        let rest = match self.form {
            MatrixForm::Dense | MatrixForm::Saturating | MatrixForm::Arranged(_) => 0,
            MatrixForm::Sparse => 1,
            MatrixForm::Scaled => 2,
        };
        self.operand_words(Factor::A) + self.operand_words(Factor::B) + self.sum_words() + rest
    }

    /// How many words a factor has, if it is [arranged](MatrixForm::Arranged).
    pub fn arranged_words(self, factor: Factor) -> Option<usize> {
        match self.form {
            MatrixForm::Arranged(counts) => {
                Some(counts[factor as usize].into()).filter(|&it| it > 0)
            }
            _ => None,
        }
    }

    fn operand_words(self, factor: Factor) -> usize {
        (self.arranged_words(factor)).unwrap_or_else(|| self.words(factor))
    }

    pub fn split<T>(self, operands: &[T]) -> MatrixOperands<'_, T> {
        let (a, operands) = operands.split_at(self.operand_words(Factor::A));
        let (b, operands) = operands.split_at(self.operand_words(Factor::B));
        let (c, rest) = operands.split_at(self.sum_words());
        MatrixOperands { a, b, c, rest }
    }

    /// Which element of C a slot holds.
    pub fn cell(self, Slot { lane, index }: Slot) -> Cell {
        let side = usize::from(self.side);
        let (group, groups) = (lane / side, self.layout.lanes() / side);
        let (block, row) = match (self.layout, self.rows) {
            (Layout::Rdna3Wave32 | Layout::Rdna3Wave64, _) => (0, index * groups + group),
            (Layout::Rdna4Wave32 | Layout::Rdna4Wave64, _) => {
                (0, group % 2 * 8 + group / 2 * 4 + index)
            }
            (Layout::Cdna, Element::Double) if side == 4 => (group % 4, group / 4),
            (Layout::Cdna, Element::Double) => (0, index * groups + group),
            (Layout::Cdna, _) if side == 4 => (group, index),
            (Layout::Cdna, _) => {
                let rows = (index / 4 * groups + group) * 4 + index % 4;
                (rows / side, rows % side)
            }
        };
        let column = lane % side;
        Cell { block, row, column }
    }

    /// Where [held term](Self::terms) `k` of a row of A, or of a column of B, lies.
    pub fn slot(self, factor: Factor, block: usize, line: usize, k: usize) -> Slot {
        let (groups, run) = (self.groups(factor), self.run(factor));
        let group = match k / run % groups {
            group if self.layout == Layout::Rdna4Wave64 && groups == 4 && self.rows.bits() < 16 => {
                group / 2 + group % 2 * 2
            }
            group => group,
        };
        Slot {
            lane: (group * usize::from(self.blocks) + block) * usize::from(self.side) + line,
            index: k / (run * groups) * run + k % run,
        }
    }

    /// Where the sum in a slot of C takes held term `k` of a factor from.
    pub fn source(self, factor: Factor, sum: Slot, k: usize) -> Slot {
        let cell = self.cell(sum);
        match factor {
            Factor::A => self.slot(factor, cell.block, cell.row, k),
            Factor::B if self.layout.is_rdna3() => Slot { index: k, ..sum },
            Factor::B => self.slot(factor, cell.block, cell.column, k),
        }
    }

    /// How many consecutive held terms one lane has.
    fn run(self, factor: Factor) -> usize {
        let in_lane = self.terms(factor) / self.groups(factor);
        match (self.layout, self.element(factor).bits()) {
            (Layout::Cdna, bits @ (8 | 16)) => in_lane.min(128 / bits as usize),
            (Layout::Rdna4Wave32, 16) => in_lane / 2,
            _ => in_lane,
        }
    }

    /// Whether the shape fills whole registers of every lane.
    pub(super) fn is_valid(self) -> bool {
        let lines = usize::from(self.side) * usize::from(self.blocks);
        let has_shape = match self.layout {
            Layout::Cdna => matches!(self.side, 4 | 16 | 32) && (16..=64).contains(&lines),
            _ => (self.side, self.blocks) == (16, 1) && self.rows.bits() <= 16,
        };
        let fills_words = |factor| {
            let bits = self.terms(factor) * self.element(factor).bits() as usize;
            bits >= 32 && bits.is_multiple_of(32 * self.groups(factor))
        };
        has_shape
            && self.depth.is_power_of_two()
            && self.blocks.is_power_of_two()
            && self.rows.pairs_with(self.columns)
            && fills_words(Factor::A)
            && fills_words(Factor::B)
            && (2..=32).contains(&self.sum_words())
    }
}
