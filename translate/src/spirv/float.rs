//! Floating-point expressions, with the accuracy that the IR demands and Vulkan does not promise.

use super::integer::IntoVal;
use super::interface::Features;
use super::module::{Module, Ty, Val};
use crate::ir::{self, Approx, FloatCond};
use crate::simt::Quirk;
use rspirv::spirv::{Decoration, GLOp, Op};
use smallvec::smallvec;
use std::f64::consts::{LN_2, LOG2_E, TAU};

pub(super) const MANTISSA_BITS: u64 = 23;
const ONE_BITS: u64 = 0x3f80_0000;
pub(super) const INFINITY_BITS: u64 = 0x7f80_0000;
pub(super) const MAGNITUDE: u64 = 0x7fff_ffff;

impl Module {
    /// One lane of an operation on floats, or `None` if `op` is not one.
    pub fn float_op(&self, op: ir::Op, ty: Ty, args: &[Val], features: &Features) -> Option<Val> {
        let emulated = features
            .emulate_denormals
            .then(|| self.keeping_denormals(op, ty, args, features));
        emulated
            .flatten()
            .or_else(|| self.device_float_op(op, ty, args, features))
    }

    /// Like [`Self::float_op`], with denormals left to the device.
    pub fn device_float_op(
        &self,
        op: ir::Op,
        ty: Ty,
        args: &[Val],
        features: &Features,
    ) -> Option<Val> {
        let a = *args.first()?;
        Some(match op {
            ir::Op::FAdd => self.exact(Op::FAdd, a, args[1]),
            ir::Op::FSub => self.exact(Op::FSub, a, args[1]),
            ir::Op::FMul => self.exact(Op::FMul, a, args[1]),
            ir::Op::Fma => self.fma(a, args[1], args[2]),
            ir::Op::FDiv if ty == Ty::F32 => self.divide(a, args[1], features),
            ir::Op::FDiv => self.exact(Op::FDiv, a, args[1]),
            ir::Op::Sqrt if ty == Ty::F32 => self.square_root(a, features),
            ir::Op::Sqrt => self.glsl(GLOp::Sqrt, ty, args),
            ir::Op::FNeg => self.negate(a),
            ir::Op::FAbs => self.glsl(GLOp::FAbs, ty, args),
            ir::Op::FMin => self.glsl(GLOp::NMin, ty, args),
            ir::Op::FMax => self.glsl(GLOp::NMax, ty, args),
            ir::Op::Floor => self.glsl(GLOp::Floor, ty, args),
            ir::Op::Ceil => self.glsl(GLOp::Ceil, ty, args),
            ir::Op::Trunc => self.glsl(GLOp::Trunc, ty, args),
            ir::Op::RoundEven => self.glsl(GLOp::RoundEven, ty, args),
            ir::Op::Approx(function) => self.approximate(function, a, features),
            ir::Op::FCmp(cond) => self.compare_floats(cond, a, args[1]),
            ir::Op::IntToFloat { signed } => self.op(
                if signed {
                    Op::ConvertSToF
                } else {
                    Op::ConvertUToF
                },
                ty,
                args,
            ),
            ir::Op::FloatToInt { signed } => self.saturate(a, signed),
            // Mesa would cancel a narrowing against the widening that follows it.
            ir::Op::FloatCast => self.uncontracted(self.op(Op::FConvert, ty, args)),
            _ => return self.half_op(op, args, features),
        })
    }

    /// `FNeg` or `FAbs` that keeps the other bits, where the float instruction may flush a
    /// denormal or quiet a NaN.
    pub fn change_sign(&self, op: ir::Op, a: Val) -> Val {
        let bits = self.bitcast(a.ty.as_int(), a);
        let sign = 1 << (8 * a.ty.bytes() - 1);
        let changed = match op {
            ir::Op::FNeg => self.op(
                Op::BitwiseXor,
                bits.ty,
                &[bits, self.constant(bits.ty, sign)],
            ),
            _ => self.and(bits, sign - 1),
        };
        self.bitcast(a.ty, changed)
    }

    /// An operation that the driver must round on its own.
    pub fn exact(&self, op: Op, a: Val, b: impl IntoVal) -> Val {
        self.uncontracted(self.op(op, a.ty, &[a, b.into_val(self, a.ty)]))
    }

    pub fn fma(&self, a: Val, b: impl IntoVal, c: impl IntoVal) -> Val {
        self.uncontracted(self.glsl(
            GLOp::Fma,
            a.ty,
            &[a, b.into_val(self, a.ty), c.into_val(self, a.ty)],
        ))
    }

    pub fn uncontracted(&self, result: Val) -> Val {
        self.decorate(result.id, Decoration::NoContraction, None);
        result
    }

    fn negate(&self, a: Val) -> Val {
        self.op(Op::FNegate, a.ty, &[a])
    }

    fn is_nan(&self, a: Val) -> Val {
        self.op(Op::IsNan, Ty::Bool, &[a])
    }

    pub fn compare_floats(&self, cond: FloatCond, a: Val, b: impl IntoVal) -> Val {
        let b = b.into_val(self, a.ty);
        let op = match cond {
            FloatCond::Eq => Op::FOrdEqual,
            FloatCond::Ne => Op::FOrdNotEqual,
            FloatCond::Lt => Op::FOrdLessThan,
            FloatCond::Le => Op::FOrdLessThanEqual,
            FloatCond::Unordered => return self.or(self.is_nan(a), self.is_nan(b)),
        };
        self.op(op, Ty::Bool, &[a, b])
    }

    fn reciprocal(&self, a: Val) -> Val {
        self.exact(Op::FDiv, 1.0.into_val(self, a.ty), a)
    }

    /// The driver's reciprocal, and that after a Newton step, which is a NaN for 0 and infinity.
    fn refined_reciprocal(&self, a: Val) -> (Val, Val) {
        let rough = self.reciprocal(a);
        (
            rough,
            self.fma(self.fma(self.negate(a), rough, 1.0), rough, rough),
        )
    }

    /// Whether the `f32` with these bits is positive, and so near 1 in exponent that no step of a
    /// division or a square root overflows or underflows.
    fn is_moderate(&self, bits: Val) -> Val {
        const REACH: u64 = 48 << MANTISSA_BITS;
        self.below(self.add(bits, REACH.wrapping_sub(ONE_BITS)), 2 * REACH)
    }

    /// Applies `operation` in double precision if there is any: rounding twice then does no harm.
    fn in_doubles(
        &self,
        args: &[Val],
        features: &Features,
        operation: impl Fn(&[Val]) -> Val,
    ) -> Val {
        if !features.float64 {
            return operation(args);
        }
        let wide: Vec<_> = args
            .iter()
            .map(|&arg| self.op(Op::FConvert, Ty::F64, &[arg]))
            .collect();
        self.op(Op::FConvert, Ty::F32, &[operation(&wide)])
    }

    /// Rounds correctly by Markstein's method: correct the quotient by its exact remainder.
    fn divide(&self, a: Val, b: Val, features: &Features) -> Val {
        let [a_moderate, b_moderate] =
            [a, b].map(|x| self.is_moderate(self.and(self.bitcast(Ty::U32, x), MAGNITUDE)));
        let corrected = || {
            let (_, reciprocal) = self.refined_reciprocal(b);
            let quotient = self.exact(Op::FMul, a, reciprocal);
            smallvec![self.fma(self.fma(self.negate(b), quotient, a), reciprocal, quotient)]
        };
        let extreme =
            || smallvec![self.in_doubles(&[a, b], features, |x| self.exact(Op::FDiv, x[0], x[1]))];
        self.branch(self.and(a_moderate, b_moderate), corrected, extreme)[0]
    }

    fn square_root(&self, a: Val, features: &Features) -> Val {
        let corrected = || {
            let inverse = self.glsl(GLOp::InverseSqrt, a.ty, &[a]);
            let root = self.exact(Op::FMul, a, inverse);
            smallvec![self.fma(
                self.fma(self.negate(root), root, a),
                self.exact(Op::FMul, inverse, 0.5),
                root
            )]
        };
        let extreme =
            || smallvec![self.in_doubles(&[a], features, |x| self.glsl(GLOp::Sqrt, x[0].ty, x))];
        self.branch(
            self.is_moderate(self.bitcast(Ty::U32, a)),
            corrected,
            extreme,
        )[0]
    }

    fn approximate(&self, function: Approx, a: Val, features: &Features) -> Val {
        let radians = || {
            let fraction = self.exact(Op::FSub, a, self.glsl(GLOp::RoundEven, a.ty, &[a]));
            self.exact(Op::FMul, fraction, TAU)
        };
        match function {
            // Integer division is built on this, and goes wrong if it is one ulp too high.
            Approx::Rcp if a.ty == Ty::F32 => {
                let (rough, refined) = self.refined_reciprocal(a);
                self.select(self.is_nan(refined), rough, refined)
            }
            Approx::Rcp => self.reciprocal(a),
            Approx::Rsq => self.glsl(GLOp::InverseSqrt, a.ty, &[a]),
            Approx::Sqrt => self.glsl(GLOp::Sqrt, a.ty, &[a]),
            Approx::Exp2 if features.driver.has(Quirk::RoughExp2) => self.exp2(a),
            Approx::Exp2 => self.glsl(GLOp::Exp2, a.ty, &[a]),
            Approx::Log2 => self.log2(a),
            Approx::SinTurns => self.sine(radians()),
            Approx::CosTurns => self.glsl(GLOp::Cos, a.ty, &[radians()]),
        }
    }

    /// Vulkan bounds only the absolute error of `Sin`, and OpenCL's `half_sin` and `half_cos` need a
    /// relative one. A small angle is its own sine to 18 bits; above that, NVIDIA's has 13.
    fn sine(&self, angle: Val) -> Val {
        const LIMIT: f64 = 1.0 / 256.0;
        let size = self.glsl(GLOp::FAbs, angle.ty, &[angle]);
        let is_small = self.compare_floats(FloatCond::Lt, size, LIMIT);
        self.select(is_small, angle, self.glsl(GLOp::Sin, angle.ty, &[angle]))
    }

    /// lavapipe's `Exp2` can be off by more than 2.5 ulp. With `a = n + f`, this is `2^n (1 + f P(f))`.
    fn exp2(&self, a: Val) -> Val {
        const P: [f64; 6] = [
            0.000154532,
            0.001339086,
            0.009618083,
            0.055503571,
            0.240226508,
            LN_2,
        ];
        let bounded = self.glsl(
            GLOp::NClamp,
            a.ty,
            &[a, (-150.0).into_val(self, a.ty), 150.0.into_val(self, a.ty)],
        );
        let n = self.glsl(GLOp::RoundEven, a.ty, &[bounded]);
        let f = self.exact(Op::FSub, bounded, n);
        // Half of `n` at a time is always a normal number's exponent.
        let biased = self.add(self.op(Op::ConvertFToS, Ty::U32, &[n]), 2 * 127);
        let half = self.shr(biased, 1);
        let scale = |x, exponent| {
            self.exact(
                Op::FMul,
                x,
                self.bitcast(Ty::F32, self.shl(exponent, MANTISSA_BITS)),
            )
        };
        let power = scale(
            scale(self.fma(self.polynomial(&P, f), f, 1.0), half),
            self.sub(biased, half),
        );
        self.select(self.is_nan(a), a, power)
    }

    /// The terms, highest power first, are interpolated at the Chebyshev nodes.
    fn polynomial(&self, terms: &[f64], x: Val) -> Val {
        let highest = terms[0].into_val(self, x.ty);
        terms[1..]
            .iter()
            .fold(highest, |sum, &term| self.fma(sum, x, term))
    }

    /// Near 1, Vulkan bounds only the absolute error of `Log2`. With `a = 2^e (1 + f)` and `1 + f`
    /// within √2 of 1, this is `e + f log2(e) + f² P(f)`.
    fn log2(&self, a: Val) -> Val {
        const P: [f64; 9] = [
            -0.110707245,
            0.183549369,
            -0.189390594,
            0.204932752,
            -0.239871792,
            0.288556818,
            -0.360685031,
            0.480898299,
            -0.721347487,
        ];
        const ROOT_HALF_BITS: u64 = 0x3f35_04f3;
        let bits = self.bitcast(Ty::U32, a);
        let scale = self.and(
            self.add(bits, ROOT_HALF_BITS.wrapping_neg()),
            !0 << MANTISSA_BITS,
        );
        let f = self.exact(Op::FSub, self.bitcast(Ty::F32, self.sub(bits, scale)), 1.0);
        let sum = self.polynomial(&P, f);
        let tail = self.exact(
            Op::FMul,
            self.fma(sum, f, LOG2_E - f64::from(LOG2_E as f32)),
            f,
        );
        let exponent = self.op(Op::ConvertSToF, Ty::F32, &[scale]);
        let normal = self.fma(
            exponent,
            0.5f64.powi(MANTISSA_BITS as i32),
            self.fma(f, LOG2_E, tail),
        );

        // Like the hardware, take a denormal as zero.
        let is_zero = self.below(self.and(bits, MAGNITUDE), 1 << MANTISSA_BITS);
        let otherwise = self.select(self.equal(bits, INFINITY_BITS), a, f64::NAN);
        let special = self.select(
            is_zero,
            f64::NEG_INFINITY.into_val(self, Ty::F32),
            otherwise,
        );
        let is_normal = self.below(
            self.add(bits, !0 << MANTISSA_BITS),
            INFINITY_BITS - (1 << MANTISSA_BITS),
        );
        self.select(is_normal, normal, special)
    }

    fn saturate(&self, a: Val, signed: bool) -> Val {
        let (convert, least, most) = if signed {
            (Op::ConvertFToS, f64::from(i32::MIN), i32::MAX as u32)
        } else {
            (Op::ConvertFToU, 0.0, u32::MAX)
        };
        let raised = self.glsl(GLOp::NMax, a.ty, &[a, least.into_val(self, a.ty)]);
        let fits = self.compare_floats(FloatCond::Lt, raised, f64::from(most) + 1.0);
        let result = self.select(fits, self.op(convert, Ty::U32, &[raised]), u64::from(most));
        if signed {
            self.select(self.is_nan(a), self.u32(0), result)
        } else {
            result
        }
    }
}
