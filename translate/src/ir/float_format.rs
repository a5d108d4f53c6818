//! The bits of a float.

use super::Type;

/// The layout of `F32` or `F64`.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct FloatFormat {
    pub fraction_bits: i32,
    pub bias: i32,
}

impl FloatFormat {
    pub const SINGLE: Self = Self {
        fraction_bits: 23,
        bias: 127,
    };
    pub const DOUBLE: Self = Self {
        fraction_bits: 52,
        bias: 1023,
    };

    pub fn of(ty: Type) -> Self {
        match ty {
            Type::F64 => Self::DOUBLE,
            _ => Self::SINGLE,
        }
    }

    /// The exponent of the least normal number.
    pub fn min_exponent(self) -> i32 {
        1 - self.bias
    }

    /// The bits of `2^exponent`, which is normal, or infinity if that is one too large.
    pub fn power_of_two(self, exponent: i32) -> u64 {
        ((exponent + self.bias) as u64) << self.fraction_bits
    }

    /// The bits of the least normal number.
    pub fn min_normal(self) -> u64 {
        1 << self.fraction_bits
    }

    pub fn infinity(self) -> u64 {
        self.power_of_two(self.bias + 1)
    }

    pub fn sign(self) -> u64 {
        self.infinity() + self.min_normal()
    }
}
