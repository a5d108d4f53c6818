//! Halves: the device's own where it has exact ones, and otherwise conversions that move the bits.

use super::float::{INFINITY_BITS, MAGNITUDE, MANTISSA_BITS};
use super::interface::Features;
use super::module::{Module, Ty, Val, Vals};
use crate::ir::{self, HalfOp};
use rspirv::spirv::Op;

impl Module {
    /// One lane of an operation on halves, or `None` if `op` is not one.
    pub fn half_op(&self, op: ir::Op, args: &[Val], features: &Features) -> Option<Val> {
        let converted = |ty, value| self.uncontracted(self.op(Op::FConvert, ty, &[value]));
        Some(match op {
            ir::Op::HalfToFloat if features.exact_halves => {
                converted(Ty::F32, self.as_halves(Ty::F16, args[0]))
            }
            ir::Op::FloatToHalf if features.exact_halves => {
                self.as_word(converted(Ty::F16, args[0]))
            }
            ir::Op::HalfToFloat => self.widen_half(args[0]),
            ir::Op::FloatToHalf => self.narrow_to_half(args[0]),
            ir::Op::Half(op) => self.half_arithmetic(op, Ty::F16, args),
            ir::Op::HalfPair(op) => self.half_arithmetic(op, Ty::HalfPair, args),
            _ => return None,
        })
    }

    fn half_arithmetic(&self, op: HalfOp, ty: Ty, words: &[Val]) -> Val {
        let args: Vals = words.iter().map(|&word| self.as_halves(ty, word)).collect();
        self.as_word(match op {
            HalfOp::Add => self.exact(Op::FAdd, args[0], args[1]),
            HalfOp::Sub => self.exact(Op::FSub, args[0], args[1]),
            HalfOp::Mul => self.exact(Op::FMul, args[0], args[1]),
            HalfOp::Fma => self.fma(args[0], args[1], args[2]),
        })
    }

    fn as_halves(&self, ty: Ty, word: Val) -> Val {
        self.bitcast(ty, self.resize(ty.as_int(), word))
    }

    fn as_word(&self, halves: Val) -> Val {
        self.resize(Ty::U32, self.bitcast(halves.ty.as_int(), halves))
    }

    /// Vulkan may flush denormal halves, so this moves the bits.
    fn widen_half(&self, half: Val) -> Val {
        let magnitude = self.and(half, 0x7fff);
        let rebias = self.select(
            self.below(magnitude, 0x7c00),
            self.u32(112 << MANTISSA_BITS),
            224 << MANTISSA_BITS,
        );
        let normal = self.add(self.shl(magnitude, 13), rebias);
        let denormal = self.exact(
            Op::FMul,
            self.op(Op::ConvertUToF, Ty::F32, &[magnitude]),
            0.5f64.powi(24),
        );
        let bits = self.select(
            self.below(magnitude, 0x400),
            self.bitcast(Ty::U32, denormal),
            normal,
        );
        self.bitcast(Ty::F32, self.or(bits, self.shl(self.and(half, 0x8000), 16)))
    }

    /// Vulkan leaves the rounding of this conversion open, so this moves the bits.
    fn narrow_to_half(&self, a: Val) -> Val {
        let bits = self.bitcast(Ty::U32, a);
        let magnitude = self.and(bits, MAGNITUDE);
        let to_even = self.add(
            self.and(self.shr(magnitude, 13), 1),
            0xfff_u64.wrapping_sub(112 << MANTISSA_BITS),
        );
        let normal = self.min(self.shr(self.add(magnitude, to_even), 13), 0x7c00);
        // The ulp of 0.5 is the least denormal half, so the addition does the rounding.
        let denormal = self.and(
            self.bitcast(
                Ty::U32,
                self.exact(Op::FAdd, self.bitcast(Ty::F32, magnitude), 0.5),
            ),
            0x7ff,
        );
        let number = self.select(
            self.below(magnitude, 113 << MANTISSA_BITS),
            denormal,
            normal,
        );
        let half = self.select(self.below(magnitude, INFINITY_BITS + 1), number, 0x7e00);
        self.or(half, self.and(self.shr(bits, 16), 0x8000))
    }
}
