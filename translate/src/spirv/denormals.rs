//! Arithmetic that keeps denormals on a device that may not.
//!
//! Each operand is split into a mantissa between 1 and 2 and an exponent. The device computes with
//! the mantissas, where nothing underflows, and integer code rounds the result into place.

use super::module::{Module, Ty, Val};
use crate::ir::{self, FloatCond, FloatFormat, IntCond};
use rspirv::spirv::{GlslStd450Op, Op};

/// A float, as `mantissa * 2^exponent`.
#[derive(Clone, Copy)]
pub(super) struct Unpacked {
    /// From 1 up to 2, with the float's sign. A zero, an infinity or a NaN is its own mantissa.
    pub mantissa: Val,
    /// A signed `U32`. That of zero is below any other's.
    pub exponent: Val,
    /// Whether it is finite and not zero.
    pub is_ordinary: Val,
}

impl Ty {
    pub fn format(self) -> FloatFormat {
        match self {
            Ty::F64 | Ty::U64 => FloatFormat::DOUBLE,
            _ => FloatFormat::SINGLE,
        }
    }
}

impl Module {
    /// One lane of an operation that needs no rounding, or `None` if `op` is not one.
    pub fn keeping_denormals(&self, op: ir::Op, ty: Ty, args: &[Val]) -> Option<Val> {
        let a = args[0];
        Some(match op {
            ir::Op::FloatCast if ty == Ty::F64 => self.widen(a),
            ir::Op::FloatCast => self.narrow(a),
            ir::Op::Floor => self.glsl(GlslStd450Op::Floor, ty, &[self.raised_to_normal(a)]),
            ir::Op::Ceil => self.glsl(GlslStd450Op::Ceil, ty, &[self.raised_to_normal(a)]),
            ir::Op::FCmp(cond) => self.compare_bits(cond, a, args[1])?,
            ir::Op::FMin | ir::Op::FMax => {
                let b = args[1];
                let [low, high] = if op == ir::Op::FMin { [a, b] } else { [b, a] };
                let wins = self.compare(IntCond::LtS, self.rank(low), self.rank(high));
                let wins = self.or(self.and(wins, self.not(self.is_nan(a))), self.is_nan(b));
                self.select_bits(wins, a, b)
            }
            _ => return None,
        })
    }

    /// The factors and the addend that make a multiply-add of a sum or a product.
    pub fn as_fma(&self, op: ir::Op, args: &[Val]) -> [Val; 3] {
        let (a, b, format) = (args[0], args[1], args[0].ty.format());
        let constant = |bits| self.constant(a.ty, bits);
        match op {
            ir::Op::FAdd => [b, constant(format.power_of_two(0)), a],
            ir::Op::FSub => [b, constant(format.power_of_two(0) | format.sign()), a],
            ir::Op::FMul => [a, b, constant(format.sign())],
            _ => [a, b, args[2]],
        }
    }

    /// `a * b + c`, rounded once, for any operands.
    pub fn fma_keeping_denormals(&self, operands: [Val; 3]) -> Val {
        let [a, b, c] = operands.map(|operand| self.unpack(operand));
        let product_exponent = self.add(a.exponent, b.exponent);
        let exponent = self.glsl(GlslStd450Op::SMax, Ty::U32, &[product_exponent, c.exponent]);
        // A term that lies below all of the other's digits counts only by its sign.
        let farthest = 2 * c.mantissa.ty.format().fraction_bits as u64 + 6;
        let aligned = |mantissa: Val, own| {
            let distance = self.min(self.sub(exponent, own), farthest);
            self.scaled(mantissa, self.sub(0, distance))
        };
        let (a, b, c) = (
            aligned(a.mantissa, product_exponent),
            b.mantissa,
            aligned(c.mantissa, c.exponent),
        );
        let result = self.fma(a, b, c);

        // Boldo and Muller's exact error of a multiply-add.
        let product = self.exact(Op::FMul, a, b);
        let (low, lowest) = self.two_sum(c, self.fma(a, b, self.negate(product)));
        let (high, middle) = self.two_sum(product, low);
        let error = self.exact(Op::FAdd, self.exact(Op::FSub, high, result), middle);
        self.pack(result, exponent, self.exact(Op::FAdd, error, lowest))
    }

    /// The rounded sum, and its exact error.
    fn two_sum(&self, a: Val, b: Val) -> (Val, Val) {
        let minus = |x, y| self.exact(Op::FSub, x, y);
        let sum = self.exact(Op::FAdd, a, b);
        let b_part = minus(sum, a);
        let error = self.exact(Op::FAdd, minus(a, minus(sum, b_part)), minus(b, b_part));
        (sum, error)
    }

    pub fn unpack(&self, a: Val) -> Unpacked {
        let format = a.ty.format();
        let (one, magnitude) = (format.power_of_two(0), self.magnitude(a));
        // A denormal's fraction as a number, which the subtraction normalises.
        let fraction = self.exact(Op::FSub, self.bitcast(a.ty, self.or(magnitude, one)), 1.0);
        let is_tiny = self.below(magnitude, format.min_normal());
        let normal = self.select(is_tiny, self.magnitude(fraction), magnitude);
        let bias = self.select(
            is_tiny,
            self.u32(2 * format.bias as u32 - 1),
            format.bias as u64,
        );
        let mantissa = self.or(self.and(normal, format.min_normal() - 1), one);
        let mantissa = self.or(mantissa, self.sign_bit(a));
        let is_ordinary = self.is_ordinary(magnitude);
        Unpacked {
            mantissa: self.bitcast(a.ty, self.select(is_ordinary, mantissa, self.bits(a))),
            exponent: self.sub(self.exponent_field(normal), bias),
            is_ordinary,
        }
    }

    /// Rounds `(a + error) * 2^exponent`, where `a` is the float nearest that sum and no denormal.
    /// Only the sign of `error` counts: it breaks a tie between two denormals.
    pub fn pack(&self, a: Val, exponent: Val, error: Val) -> Val {
        let (format, magnitude) = (a.ty.format(), self.magnitude(a));
        let field = self.add(self.exponent_field(magnitude), exponent);
        let clamp = |value: Val, least: i32, most: i32| {
            let [least, most] = [least, most].map(|limit| self.u32(limit as u32));
            let clamped = self.glsl(GlslStd450Op::SClamp, Ty::U32, &[value, least, most]);
            self.resize(magnitude.ty, clamped)
        };

        // Two more bits at the bottom hold the error.
        let fraction = self.and(magnitude, format.min_normal() - 1);
        let digits = self.shl(self.or(fraction, format.min_normal()), 2);
        let is_exact = self.compare_floats(FloatCond::Eq, error, 0.0);
        let digits = self.select(is_exact, digits, self.step_toward(digits, a, error));
        let dropped = clamp(self.sub(3, field), 2, format.fraction_bits + 4);
        let half = self.shl(self.constant(digits.ty, 1), self.add(dropped, u64::MAX));
        let to_even = self.add(self.and(self.shr(digits, dropped), 1), u64::MAX);
        let rounded = self.shr(self.add(self.add(digits, half), to_even), dropped);

        // The leading digit adds one to the exponent.
        let field = clamp(self.add(field, u64::MAX), 0, 2 * format.bias);
        let packed = self.add(self.shl(field, format.fraction_bits as u64), rounded);
        let packed = self.or(self.min(packed, format.infinity()), self.sign_bit(a));
        let packed = self.select(self.is_ordinary(magnitude), packed, self.bits(a));
        self.bitcast(a.ty, packed)
    }

    /// `integer`, plus one if the floats `a` and `b` have the same sign, and otherwise minus one.
    pub fn step_toward(&self, integer: Val, a: Val, b: Val) -> Val {
        let agree = self.equal(self.sign_bit(a), self.sign_bit(b));
        let step = self.select(agree, self.constant(integer.ty, 1), u64::MAX);
        self.add(integer, step)
    }

    /// `a * 2^exponent`, where that power is a normal number.
    pub fn scaled(&self, a: Val, exponent: Val) -> Val {
        let format = a.ty.format();
        let field = self.resize(a.ty.as_int(), self.add(exponent, format.bias as u64));
        let factor = self.shl(field, format.fraction_bits as u64);
        self.exact(Op::FMul, a, self.bitcast(a.ty, factor))
    }

    /// `a`, or a zero of its sign if it is a denormal.
    pub fn flushed(&self, a: Val) -> Val {
        let is_tiny = self.below(self.magnitude(a), a.ty.format().min_normal());
        self.bitcast(a.ty, self.select(is_tiny, self.sign_bit(a), self.bits(a)))
    }

    pub fn is_denormal(&self, a: Val) -> Val {
        let magnitude = self.add(self.magnitude(a), u64::MAX);
        self.below(magnitude, a.ty.format().min_normal() - 1)
    }

    pub fn bits(&self, a: Val) -> Val {
        self.bitcast(a.ty.as_int(), a)
    }

    /// The bits of a float, without its sign.
    pub fn magnitude(&self, a: Val) -> Val {
        self.and(self.bits(a), a.ty.format().sign() - 1)
    }

    /// A choice of floats that no driver takes for arithmetic.
    pub fn select_bits(&self, cond: Val, a: Val, b: Val) -> Val {
        self.bitcast(a.ty, self.select(cond, self.bits(a), self.bits(b)))
    }

    fn sign_bit(&self, a: Val) -> Val {
        self.and(self.bits(a), a.ty.format().sign())
    }

    fn exponent_field(&self, magnitude: Val) -> Val {
        let fraction_bits = magnitude.ty.format().fraction_bits as u64;
        self.resize(Ty::U32, self.shr(magnitude, fraction_bits))
    }

    fn is_ordinary(&self, magnitude: Val) -> Val {
        let infinity = magnitude.ty.format().infinity();
        self.below(self.add(magnitude, u64::MAX), infinity - 1)
    }

    /// `a`, or a tiny normal number of its sign if it is a denormal.
    fn raised_to_normal(&self, a: Val) -> Val {
        let raised = self.or(self.bits(a), a.ty.format().min_normal());
        self.bitcast(a.ty, self.select(self.is_denormal(a), raised, self.bits(a)))
    }

    fn is_negative(&self, a: Val) -> Val {
        self.compare(IntCond::LtS, self.bits(a), 0)
    }

    /// A signed integer that orders floats, with -0 below +0.
    fn rank(&self, a: Val) -> Val {
        let magnitude = self.magnitude(a);
        self.select(self.is_negative(a), self.not(magnitude), magnitude)
    }

    fn compare_bits(&self, cond: FloatCond, a: Val, b: Val) -> Option<Val> {
        let on_integers = match cond {
            FloatCond::Eq => IntCond::Eq,
            FloatCond::Ne => IntCond::Ne,
            FloatCond::Lt => IntCond::LtS,
            FloatCond::Le => IntCond::LeS,
            FloatCond::Unordered => return None,
        };
        let signed = |x: Val| {
            let magnitude = self.magnitude(x);
            self.select(self.is_negative(x), self.sub(0, magnitude), magnitude)
        };
        let is_ordered = self.not(self.compare_floats(FloatCond::Unordered, a, b));
        Some(self.and(is_ordered, self.compare(on_integers, signed(a), signed(b))))
    }

    fn widen(&self, single: Val) -> Val {
        let units = self.op(Op::ConvertUToF, Ty::F64, &[self.magnitude(single)]);
        let small = self.exact(Op::FMul, units, f64::from(f32::from_bits(1)));
        let signed = self.select(self.is_negative(single), self.negate(small), small);
        let usual = self.uncontracted(self.op(Op::FConvert, Ty::F64, &[single]));
        self.select(self.is_denormal(single), signed, usual)
    }

    fn narrow(&self, double: Val) -> Val {
        let size = self.glsl(GlslStd450Op::FAbs, Ty::F64, &[double]);
        let units = self.exact(Op::FMul, size, f64::from(f32::from_bits(1)).recip());
        // The ulp of 2^52 is one, so the addition does the rounding.
        let rounded = self.exact(Op::FAdd, units, 2f64.powi(52));
        let [units_bits, bits] = [rounded, double].map(|x| self.split(self.bits(x)));
        let small = self.or(units_bits[0], self.and(bits[1], FloatFormat::SINGLE.sign()));
        let usual = self.uncontracted(self.op(Op::FConvert, Ty::F32, &[double]));
        let is_small = self.compare_floats(FloatCond::Lt, size, f64::from(f32::MIN_POSITIVE));
        self.bitcast(Ty::F32, self.select(is_small, small, self.bits(usual)))
    }
}
