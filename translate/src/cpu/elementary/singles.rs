//! Arithmetic on singles that is either done at once or written as LLVM IR.

use crate::cpu::llvm::{F32, I32, Operand, Ty, Writer};

#[derive(Clone, Copy)]
pub enum Test {
    Is(f64),
    Above(f64),
    Below(f64),
    BelowOrNan(f64),
    IsNan,
}

/// An operation that takes the bits of singles for integers.
#[derive(Clone, Copy)]
pub enum OnBits {
    Add,
    Sub,
    Shl,
    ShrU,
    ShrS,
}

pub trait Singles {
    type Value;

    fn bits(&self, bits: u32) -> Self::Value;
    #[inline(always)]
    fn float(&self, value: f64) -> Self::Value {
        self.bits((value as f32).to_bits())
    }

    fn add(&mut self, a: &Self::Value, b: &Self::Value) -> Self::Value;
    fn sub(&mut self, a: &Self::Value, b: &Self::Value) -> Self::Value;
    fn mul(&mut self, a: &Self::Value, b: &Self::Value) -> Self::Value;
    fn fma(&mut self, a: &Self::Value, b: &Self::Value, c: &Self::Value) -> Self::Value;
    /// To the nearest integer, or the even one.
    fn round(&mut self, a: &Self::Value) -> Self::Value;
    fn copy_sign(&mut self, size: &Self::Value, sign: &Self::Value) -> Self::Value;
    fn on_bits(&mut self, op: OnBits, a: &Self::Value, b: &Self::Value) -> Self::Value;
    /// The value of a signed integer's bits.
    fn convert(&mut self, bits: &Self::Value) -> Self::Value;
    /// `a` where `x` passes the test, and `b` elsewhere.
    fn choose(
        &mut self,
        x: &Self::Value,
        test: Test,
        a: &Self::Value,
        b: &Self::Value,
    ) -> Self::Value;
}

/// On one lane, at once.
pub struct Now;

impl Singles for Now {
    type Value = f32;

    #[inline(always)]
    fn bits(&self, bits: u32) -> f32 {
        f32::from_bits(bits)
    }

    #[inline(always)]
    fn add(&mut self, a: &f32, b: &f32) -> f32 {
        a + b
    }

    #[inline(always)]
    fn sub(&mut self, a: &f32, b: &f32) -> f32 {
        a - b
    }

    #[inline(always)]
    fn mul(&mut self, a: &f32, b: &f32) -> f32 {
        a * b
    }

    #[inline(always)]
    fn fma(&mut self, a: &f32, b: &f32, c: &f32) -> f32 {
        a.mul_add(*b, *c)
    }

    #[inline(always)]
    fn round(&mut self, a: &f32) -> f32 {
        a.round_ties_even()
    }

    #[inline(always)]
    fn copy_sign(&mut self, size: &f32, sign: &f32) -> f32 {
        size.copysign(*sign)
    }

    #[inline(always)]
    fn on_bits(&mut self, op: OnBits, a: &f32, b: &f32) -> f32 {
        let (a, b) = (a.to_bits(), b.to_bits());
        f32::from_bits(match op {
            OnBits::Add => a.wrapping_add(b),
            OnBits::Sub => a.wrapping_sub(b),
            OnBits::Shl => a << b,
            OnBits::ShrU => a >> b,
            OnBits::ShrS => (a as i32 >> b) as u32,
        })
    }

    #[inline(always)]
    fn convert(&mut self, bits: &f32) -> f32 {
        bits.to_bits() as i32 as f32
    }

    #[inline(always)]
    fn choose(&mut self, &x: &f32, test: Test, &a: &f32, &b: &f32) -> f32 {
        let passes = match test {
            Test::Is(bound) => x == bound as f32,
            Test::Above(bound) => x > bound as f32,
            Test::Below(bound) => x < bound as f32,
            Test::BelowOrNan(bound) => (x < bound as f32) | x.is_nan(),
            Test::IsNan => x.is_nan(),
        };
        if passes { a } else { b }
    }
}

/// As instructions on a scalar or vector type.
pub struct Emitted<'a> {
    pub(in crate::cpu) w: &'a mut Writer,
    pub(in crate::cpu) ty: Ty,
}

impl Singles for Emitted<'_> {
    type Value = Operand;

    fn bits(&self, bits: u32) -> Operand {
        self.ty.constant(bits.into())
    }

    fn add(&mut self, a: &Operand, b: &Operand) -> Operand {
        self.w.binary("fadd", a, b)
    }

    fn sub(&mut self, a: &Operand, b: &Operand) -> Operand {
        self.w.binary("fsub", a, b)
    }

    fn mul(&mut self, a: &Operand, b: &Operand) -> Operand {
        self.w.binary("fmul", a, b)
    }

    fn fma(&mut self, a: &Operand, b: &Operand, c: &Operand) -> Operand {
        self.w.intrinsic("fma", &[a, b, c])
    }

    fn round(&mut self, a: &Operand) -> Operand {
        self.w.intrinsic("rint", &[a])
    }

    fn copy_sign(&mut self, size: &Operand, sign: &Operand) -> Operand {
        self.w.intrinsic("copysign", &[size, sign])
    }

    fn on_bits(&mut self, op: OnBits, a: &Operand, b: &Operand) -> Operand {
        let name = match op {
            OnBits::Add => "add",
            OnBits::Sub => "sub",
            OnBits::Shl => "shl",
            OnBits::ShrU => "lshr",
            OnBits::ShrS => "ashr",
        };
        let [a, b] = [a, b].map(|it| self.w.cast("bitcast", it, I32));
        let result = self.w.binary(name, &a, &b);
        self.w.cast("bitcast", &result, F32)
    }

    fn convert(&mut self, bits: &Operand) -> Operand {
        let integer = self.w.cast("bitcast", bits, I32);
        self.w.cast("sitofp", &integer, F32)
    }

    fn choose(&mut self, x: &Operand, test: Test, a: &Operand, b: &Operand) -> Operand {
        let (name, bound) = match test {
            Test::Is(bound) => ("fcmp oeq", bound),
            Test::Above(bound) => ("fcmp ogt", bound),
            Test::Below(bound) => ("fcmp olt", bound),
            Test::BelowOrNan(bound) => ("fcmp ult", bound),
            Test::IsNan => ("fcmp uno", 0.0),
        };
        let passes = self.w.compare(name, x, &self.float(bound));
        self.w.select(&passes, a, b)
    }
}
