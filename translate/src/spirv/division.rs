//! Correctly rounded division and square root, from the estimates that Vulkan promises.

use super::float::{Denormals, FloatMode};
use super::interface::Division;
use super::module::{Module, Ty, Val};
use crate::ir::FloatCond;
use rspirv::spirv::{GlslStd450Op, Op};
use smallvec::smallvec;

impl Module {
    pub fn divide(&self, a: Val, b: Val, mode: FloatMode) -> Val {
        let (division, denormals) = (mode.floats(a.ty).division, mode.denormals(a.ty));
        if mode.divides_exactly(a.ty) && denormals != Denormals::Emulated {
            return self.exact(Op::FDiv, a, b);
        }
        let extreme = || {
            let flushed = |x| self.flushed_if(denormals, x);
            let [a, b] = [a, b].map(|x| self.unpack(flushed(x)));
            let (top, bottom) = (a.mantissa, b.mantissa);
            let quotient = self.select(
                self.and(a.is_ordinary, b.is_ordinary),
                self.moderate_quotient(top, bottom, division),
                self.exact(Op::FDiv, top, bottom),
            );
            let error = self.exact(Op::FMul, self.remainder(top, bottom, quotient), bottom);
            let exponent = self.sub(a.exponent, b.exponent);
            smallvec![flushed(self.pack(quotient, exponent, error))]
        };
        let [a_moderate, b_moderate] = [a, b].map(|x| self.is_moderate(self.magnitude(x)));
        let moderate = || smallvec![self.moderate_quotient(a, b, division)];
        self.branch(self.and(a_moderate, b_moderate), moderate, extreme)[0]
    }

    pub fn square_root(&self, a: Val, mode: FloatMode) -> Val {
        let (division, denormals) = (mode.floats(a.ty).division, mode.denormals(a.ty));
        let device_root = |x| self.glsl(GlslStd450Op::Sqrt, a.ty, &[x]);
        if division == Division::Exact {
            return match denormals {
                Denormals::Emulated => self.root_of_mantissa(a, device_root),
                _ => device_root(a),
            };
        }
        let extreme = || {
            smallvec![self.root_of_mantissa(self.flushed_if(denormals, a), |x| {
                let (own, special) = (self.moderate_root(x, division), device_root(x));
                self.select(self.is_moderate(self.bits(x)), own, special)
            })]
        };
        let moderate = || smallvec![self.moderate_root(a, division)];
        self.branch(self.is_moderate(self.bits(a)), moderate, extreme)[0]
    }

    /// The driver's reciprocal, and that after a Newton step, which is a NaN for 0 and infinity.
    pub fn refined_reciprocal(&self, a: Val) -> (Val, Val) {
        let rough = self.reciprocal(a);
        (rough, self.newton_step(a, rough))
    }

    fn newton_step(&self, a: Val, reciprocal: Val) -> Val {
        let error = self.fma(self.negate(a), reciprocal, 1.0);
        self.fma(error, reciprocal, reciprocal)
    }

    fn flushed_if(&self, denormals: Denormals, a: Val) -> Val {
        match denormals {
            Denormals::Flushed => self.flushed(a),
            _ => a,
        }
    }

    /// Whether the float with these bits is positive, and so near 1 in exponent that no step of a
    /// division or a square root overflows or underflows.
    fn is_moderate(&self, bits: Val) -> Val {
        let format = bits.ty.format();
        let reach = (format.bias + 1) * 3 / 8;
        let [least, most] = [-reach, reach].map(|exponent| format.power_of_two(exponent));
        self.below(self.add(bits, least.wrapping_neg()), most - least)
    }

    /// `a - b * quotient`, which is exact if the quotient is within an ulp.
    fn remainder(&self, a: Val, b: Val, quotient: Val) -> Val {
        self.fma(self.negate(b), quotient, a)
    }

    /// Markstein's method: correct the quotient by its remainder.
    fn moderate_quotient(&self, a: Val, b: Val, division: Division) -> Val {
        if division == Division::Exact {
            return self.exact(Op::FDiv, a, b);
        }
        let (_, mut reciprocal) = self.refined_reciprocal(b);
        // Vulkan promises no more of a double than of a single.
        if a.ty == Ty::F64 {
            reciprocal = self.newton_step(b, reciprocal);
        }
        let rough = self.exact(Op::FMul, a, reciprocal);
        let quotient = self.fma(self.remainder(a, b, rough), reciprocal, rough);
        if division == Division::Refinable {
            return quotient;
        }
        let remainder = self.remainder(a, b, quotient);
        let neighbour = self.bitcast(a.ty, self.step_toward(self.bits(quotient), a, remainder));
        let [own, other] = [remainder, self.remainder(a, b, neighbour)].map(|x| self.magnitude(x));
        self.select(self.below(other, own), neighbour, quotient)
    }

    fn moderate_root(&self, a: Val, division: Division) -> Val {
        let inverse = self.glsl(GlslStd450Op::InverseSqrt, a.ty, &[a]);
        let mut root = self.exact(Op::FMul, a, inverse);
        let mut half_inverse = self.exact(Op::FMul, inverse, 0.5);
        if a.ty == Ty::F64 {
            let error = self.fma(self.negate(root), half_inverse, 0.5);
            [root, half_inverse] = [root, half_inverse].map(|x| self.fma(x, error, x));
        }
        let root = self.fma(self.remainder(a, root, root), half_inverse, root);
        if division == Division::Refinable {
            return root;
        }
        // Tuckerman's test: the nearest root has `root * below < a <= root * above`.
        let [below, above] = [u64::MAX, 1].map(|step| self.add(self.bits(root), step));
        let [below, above] = [below, above].map(|bits| self.bitcast(a.ty, bits));
        let reaches = |x| self.compare_floats(FloatCond::Le, self.remainder(a, root, x), 0.0);
        self.select(
            reaches(below),
            below,
            self.select(reaches(above), root, above),
        )
    }

    /// The square root of `a`, given a `root` that serves from 1 up to 4, and for special values.
    fn root_of_mantissa(&self, a: Val, root: impl FnOnce(Val) -> Val) -> Val {
        let parts = self.unpack(a);
        let mantissa = self.scaled(parts.mantissa, self.and(parts.exponent, 1));
        let halved = [parts.exponent, self.u32(1)];
        let exponent = self.op(Op::ShiftRightArithmetic, Ty::U32, &halved);
        let exponent = self.select(parts.is_ordinary, exponent, 0);
        self.scaled(root(mantissa), exponent)
    }
}
