//! The numbers that dot products and matrix products take, most of them several to a word.

use half::f16;
use serde::{Deserialize, Serialize};

use super::Type;

/// What the words of a factor are packed with, the first in the lowest bits.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug, Serialize, Deserialize)]
pub enum Element {
    Double,
    Single,
    /// A single whose low 13 bits are ignored.
    Tf32,
    Half,
    BFloat16,
    /// The Open Compute Project's floats, by their bits of exponent and of fraction.
    E4M3,
    E5M2,
    E2M3,
    E3M2,
    E2M1,
    /// CDNA 3's: the bias is one greater, and the only special value is a NaN in place of -0.
    E4M3Fnuz,
    E5M2Fnuz,
    I16,
    U16,
    I8,
    U8,
    I4,
    U4,
}

/// The layout of a float of eight bits or fewer.
#[derive(Clone, Copy)]
pub struct SmallFloat {
    pub bits: u32,
    pub fraction_bits: u32,
    pub bias: i32,
    /// The bits of the greatest finite value.
    pub greatest: u32,
    /// Whether the next magnitude is infinity. Any other past `greatest` is a NaN.
    pub has_infinity: bool,
    /// Whether the bits of -0 are a NaN.
    pub has_unsigned_zero: bool,
}

impl SmallFloat {
    pub fn sign(self) -> u32 {
        1 << (self.bits - 1)
    }

    fn value(self, bits: u32) -> f32 {
        let magnitude = bits & (self.sign() - 1);
        let (exponent, one) = (magnitude >> self.fraction_bits, 1 << self.fraction_bits);
        let significand = magnitude % one + if exponent == 0 { 0 } else { one };
        let scale = exponent.max(1) as i32 - self.bias - self.fraction_bits as i32;
        let value = match magnitude {
            _ if self.has_unsigned_zero && bits == self.sign() => f32::NAN,
            _ if self.has_infinity && magnitude == self.greatest + 1 => f32::INFINITY,
            _ if magnitude > self.greatest => f32::NAN,
            _ => significand as f32 * 2_f32.powi(scale),
        };
        if bits == magnitude { value } else { -value }
    }
}

impl Element {
    pub const ALL: [Element; 18] = {
        use Element::*;
        [
            Double, Single, Tf32, Half, BFloat16, E4M3, E5M2, E2M3, E3M2, E2M1, E4M3Fnuz, E5M2Fnuz,
            I16, U16, I8, U8, I4, U4,
        ]
    };

    /// The bits of a single that [`Element::Tf32`] keeps.
    pub const TF32_MASK: u32 = !0x1fff;

    #[inline]
    pub fn bits(self) -> u32 {
        use Element::*;
        match self {
            Double => 64,
            Single | Tf32 => 32,
            Half | BFloat16 | I16 | U16 => 16,
            E4M3 | E5M2 | E4M3Fnuz | E5M2Fnuz | I8 | U8 => 8,
            E2M3 | E3M2 => 6,
            E2M1 | I4 | U4 => 4,
        }
    }

    #[inline]
    pub fn is_float(self) -> bool {
        !self.is_signed_integer() && !matches!(self, Element::U16 | Element::U8 | Element::U4)
    }

    #[inline]
    pub fn is_signed_integer(self) -> bool {
        matches!(self, Element::I16 | Element::I8 | Element::I4)
    }

    pub fn small_float(self) -> Option<SmallFloat> {
        let (fraction_bits, bias, greatest) = match self {
            Element::E4M3 => (3, 7, 0x7e),
            Element::E5M2 => (2, 15, 0x7b),
            Element::E4M3Fnuz => (3, 8, 0x7f),
            Element::E5M2Fnuz => (2, 16, 0x7f),
            Element::E2M3 => (3, 1, 0x1f),
            Element::E3M2 => (2, 3, 0x1f),
            Element::E2M1 => (1, 1, 0x7),
            _ => return None,
        };
        Some(SmallFloat {
            bits: self.bits(),
            fraction_bits,
            bias,
            greatest,
            has_infinity: self == Element::E5M2,
            has_unsigned_zero: matches!(self, Element::E4M3Fnuz | Element::E5M2Fnuz),
        })
    }

    /// The type that holds any such element, and their sums.
    pub fn wide_type(self) -> Type {
        match self {
            Element::Double => Type::F64,
            _ if self.is_float() => Type::F32,
            _ => Type::I32,
        }
    }

    /// Whether the two can be the factors of one product: only small floats and signedness mix.
    pub fn pairs_with(self, other: Element) -> bool {
        self == other
            || self.small_float().and(other.small_float()).is_some()
            || self.bits() == other.bits() && !self.is_float() && !other.is_float()
    }

    /// The word that holds element `k`, and its first bit there. It may go on into the next word.
    #[inline]
    pub fn place(self, k: usize) -> (usize, u32) {
        let bit = k as u32 * self.bits();
        (bit as usize / 32, bit % 32)
    }

    /// The element in the low bits of `bits`, as the bits of its [wide type](Self::wide_type).
    pub fn widen(self, bits: u64) -> u64 {
        let Some(unused) = 32_u32.checked_sub(self.bits()) else {
            return bits;
        };
        let at_top = (bits as u32) << unused;
        u64::from(match (self, self.small_float()) {
            (_, Some(format)) => format.value(at_top >> unused).to_bits(),
            (Element::Half, _) => f16::from_bits(bits as u16).to_f32().to_bits(),
            (Element::BFloat16, _) => at_top,
            (Element::Tf32, _) => at_top & Self::TF32_MASK,
            _ if self.is_signed_integer() => (at_top as i32 >> unused) as u32,
            _ => at_top >> unused,
        })
    }

    /// The element that starts at bit `offset` of `word`, as the bits of an `F32` or an `I32`.
    pub fn extract(self, word: u32, offset: u32) -> u32 {
        self.widen((word >> offset).into()) as u32
    }
}
