//! A dot product within one lane.

use serde::{Deserialize, Serialize};

use super::{Element, Type};

/// The products of two words' elements, added to an accumulator.
///
/// Floats are summed as singles, by one fused multiply-add after another.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug, Serialize, Deserialize)]
pub struct Dot {
    pub left: Element,
    pub right: Element,
    /// The exact sum of integers is limited to 32 bits, and does not wrap.
    pub saturates: bool,
}

impl Dot {
    /// How many products there are.
    pub fn terms(self) -> usize {
        32 / self.left.bits() as usize
    }

    /// The type of the accumulator and of the result.
    pub fn ty(self) -> Type {
        match self.left.is_float() {
            true => Type::F32,
            false => Type::I32,
        }
    }

    /// Whether an integer accumulator is signed: it is if either factor is.
    pub fn is_signed(self) -> bool {
        self.left.is_signed_integer() || self.right.is_signed_integer()
    }

    /// The least and the greatest sum of integers.
    pub fn limits(self) -> (i64, i64) {
        match self.is_signed() {
            true => (i32::MIN.into(), i32::MAX.into()),
            false => (0, u32::MAX.into()),
        }
    }

    pub(super) fn evaluate(self, [left, right, accumulator]: [u32; 3]) -> u32 {
        let pairs = (0..self.terms()).map(|k| {
            let (_, offset) = self.left.place(k);
            [
                self.left.extract(left, offset),
                self.right.extract(right, offset),
            ]
        });
        if self.left.is_float() {
            let pairs = pairs.map(|pair| pair.map(f32::from_bits));
            let sum = pairs.fold(f32::from_bits(accumulator), |sum, [a, b]| a.mul_add(b, sum));
            return sum.to_bits();
        }
        let wide = |word: u32| match self.is_signed() {
            true => i64::from(word as i32),
            false => i64::from(word),
        };
        let sum = pairs.fold(wide(accumulator), |sum, [a, b]| sum + wide(a) * wide(b));
        let (least, greatest) = self.limits();
        match self.saturates {
            true => sum.clamp(least, greatest) as u32,
            false => sum as u32,
        }
    }
}
