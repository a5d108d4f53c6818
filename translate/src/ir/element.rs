//! The narrow numbers that dot products and matrix products take, several to a word.

use half::f16;

/// What the words of a factor are packed with, the first in the lowest bits.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Element {
    Half,
    BFloat16,
    I16,
    U16,
    I8,
    U8,
    I4,
    U4,
}

impl Element {
    pub const ALL: [Element; 8] = {
        use Element::*;
        [Half, BFloat16, I16, U16, I8, U8, I4, U4]
    };

    pub fn bits(self) -> u32 {
        match self {
            Element::Half | Element::BFloat16 | Element::I16 | Element::U16 => 16,
            Element::I8 | Element::U8 => 8,
            Element::I4 | Element::U4 => 4,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Element::Half | Element::BFloat16)
    }

    pub fn is_signed_integer(self) -> bool {
        matches!(self, Element::I16 | Element::I8 | Element::I4)
    }

    /// Whether the two can be the factors of one product: only integers' signedness may differ.
    pub fn pairs_with(self, other: Element) -> bool {
        self == other || self.bits() == other.bits() && !self.is_float() && !other.is_float()
    }

    /// The word that holds element `k`, and its first bit there.
    pub fn place(self, k: usize) -> (usize, u32) {
        let bit = k as u32 * self.bits();
        (bit as usize / 32, bit % 32)
    }

    /// The element that starts at bit `offset` of `word`, as the bits of an `F32` or an `I32`.
    pub fn extract(self, word: u32, offset: u32) -> u32 {
        let unused = 32 - self.bits();
        let at_top = word >> offset << unused;
        match self {
            Element::Half => f16::from_bits((at_top >> 16) as u16).to_f32().to_bits(),
            Element::BFloat16 => at_top,
            _ if self.is_signed_integer() => (at_top as i32 >> unused) as u32,
            _ => at_top >> unused,
        }
    }
}
