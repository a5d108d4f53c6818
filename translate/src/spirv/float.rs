//! Floating-point expressions, with the accuracy that the IR demands and Vulkan does not promise.

use super::emit::Emitter;
use super::integer::IntoVal;
use super::interface::{Division, Features, Floats, Support};
use super::module::{Module, Ty, Val};
use crate::analysis::tells_denormals;
use crate::ir::{self, Approx, FloatCond, Value};
use crate::simt::Quirk;
use crate::simt::approximations::{LOG2_TAIL, ROOT_HALF_BITS, SMALL_ANGLE};
use rspirv::spirv::{Capability, Decoration, ExecutionMode, GlslStd450Op, Op};
use smallvec::smallvec;
use std::f64::consts::{LN_2, LOG2_E, TAU};

pub(super) const MANTISSA_BITS: u64 = 23;
pub(super) const INFINITY_BITS: u64 = 0x7f80_0000;
pub(super) const MAGNITUDE: u64 = 0x7fff_ffff;

/// What becomes of the denormals of one width.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Denormals {
    /// The device keeps them, or there are none.
    Kept,
    /// The shader's own code keeps them.
    Emulated,
    /// The device flushes them, as the kernel asks.
    Flushed,
}

/// How a shader's arithmetic is done.
#[derive(Clone, Copy)]
pub(super) struct FloatMode<'a> {
    features: &'a Features,
    flushes_singles: bool,
    may_meet_denormals: bool,
}

impl FloatMode<'_> {
    pub fn floats(&self, ty: Ty) -> &Floats {
        match ty {
            Ty::F64 => &self.features.doubles,
            _ => &self.features.singles,
        }
    }

    pub fn divides_exactly(&self, ty: Ty) -> bool {
        let floats = self.floats(ty);
        let asks_for_rounding = floats.rounds_to_nearest && !self.forgoes_controls();
        floats.division == Division::Exact
            || floats.division == Division::Refinable && asks_for_rounding
    }

    /// Whether the shader must not ask for controls that would stop the device from flushing.
    fn forgoes_controls(&self) -> bool {
        self.flushes_singles && self.features.driver.has(Quirk::OneDenormalMode)
    }

    pub fn denormals(&self, ty: Ty) -> Denormals {
        if ty == Ty::F32 && self.flushes_singles {
            Denormals::Flushed
        } else if self.may_meet_denormals && self.floats(ty).keeps_denormals == Support::Lacking {
            Denormals::Emulated
        } else {
            Denormals::Kept
        }
    }
}

impl<'a> Emitter<'a> {
    pub fn float_mode(&self) -> FloatMode<'a> {
        FloatMode {
            features: &self.target.features,
            flushes_singles: self.function.facts.flushes_singles,
            may_meet_denormals: true,
        }
    }

    /// The mode for the instruction `value`, which emulates only if that may meet a denormal.
    pub fn float_mode_of(&self, value: Value) -> FloatMode<'a> {
        let (function, magnitudes) = (self.function, &self.magnitudes);
        let mut values = function[value].args.iter().copied().chain([value]);
        FloatMode {
            may_meet_denormals: tells_denormals(function, &function[value])
                && values.any(|value| magnitudes.may_be_denormal(function, value)),
            ..self.float_mode()
        }
    }

    /// Asks for the same in every shader, since a device may not let two widths differ.
    pub fn declare_float_controls(&self) {
        use ExecutionMode::{
            DenormFlushToZero, DenormPreserve, RoundingModeRTE, SignedZeroInfNanPreserve,
        };
        let (m, features) = (self.module, &self.target.features);
        let halves =
            (features.exact_halves && !self.has(Quirk::NoHalfControls)).then_some(Floats::IEEE);
        let (mut halves, mut singles) = (halves.unwrap_or_default(), features.singles);
        if self.float_mode().forgoes_controls() {
            (halves.keeps_denormals, singles.rounds_to_nearest) = (Support::Lacking, false);
        }
        let widths = [
            (16, halves, false),
            (32, singles, self.function.facts.flushes_singles),
            (64, features.doubles, false),
        ];
        for (bits, floats, flushes) in widths {
            let controls = [
                (
                    floats.preserves_specials,
                    Capability::SignedZeroInfNanPreserve,
                    SignedZeroInfNanPreserve,
                ),
                (
                    floats.rounds_to_nearest,
                    Capability::RoundingModeRTE,
                    RoundingModeRTE,
                ),
                (
                    !flushes && floats.keeps_denormals == Support::OnRequest,
                    Capability::DenormPreserve,
                    DenormPreserve,
                ),
                (
                    flushes && floats.flushes_denormals == Support::OnRequest,
                    Capability::DenormFlushToZero,
                    DenormFlushToZero,
                ),
            ];
            for (_, capability, mode) in controls.into_iter().filter(|control| control.0) {
                m.require(capability);
                m.execution_mode(mode, &[bits]);
            }
        }
    }
}

impl Module {
    /// One lane of an operation on floats, or `None` if `op` is not one. A sum or a product is
    /// always the device's own: [`super::speculation`] sees to their denormals.
    pub fn float_op(&self, op: ir::Op, ty: Ty, args: &[Val], mode: FloatMode) -> Option<Val> {
        let a = *args.first()?;
        // A double's denormals are far below what a conversion to a single can tell from zero.
        let width = if op == ir::Op::FloatCast {
            Ty::F32
        } else {
            a.ty
        };
        let is_emulated = mode.denormals(width) == Denormals::Emulated;
        if is_emulated && let Some(result) = self.keeping_denormals(op, ty, args) {
            return Some(result);
        }
        Some(match op {
            ir::Op::FAdd => self.exact(Op::FAdd, a, args[1]),
            ir::Op::FSub => self.exact(Op::FSub, a, args[1]),
            ir::Op::FMul => self.exact(Op::FMul, a, args[1]),
            ir::Op::Fma => self.fma(a, args[1], args[2]),
            ir::Op::FDiv => self.divide(a, args[1], mode),
            ir::Op::Sqrt => self.square_root(a, mode),
            ir::Op::FNeg => self.negate(a),
            ir::Op::FAbs => self.glsl(GlslStd450Op::FAbs, ty, args),
            ir::Op::FMin => self.extremum(GlslStd450Op::NMin, Op::BitwiseOr, [a, args[1]], mode),
            ir::Op::FMax => self.extremum(GlslStd450Op::NMax, Op::BitwiseAnd, [a, args[1]], mode),
            ir::Op::Floor => self.glsl(GlslStd450Op::Floor, ty, args),
            ir::Op::Ceil => self.glsl(GlslStd450Op::Ceil, ty, args),
            ir::Op::Trunc => self.glsl(GlslStd450Op::Trunc, ty, args),
            ir::Op::RoundEven => self.glsl(GlslStd450Op::RoundEven, ty, args),
            // The compiler's exact root corrects this one by an ulp, and Vulkan allows more error.
            ir::Op::Approx(Approx::Sqrt) if mode.floats(ty).division == Division::Approximate => {
                self.square_root(a, mode)
            }
            ir::Op::Approx(function) if is_emulated => {
                self.approximate_keeping_denormals(function, a, mode)
            }
            ir::Op::Approx(function) => self.approximate(function, a, mode),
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
            _ => return self.half_op(op, args, mode.features),
        })
    }

    /// Equal operands differ at most in sign, which `tie` settles.
    fn extremum(&self, extremum: GlslStd450Op, tie: Op, [a, b]: [Val; 2], mode: FloatMode) -> Val {
        let usual = self.glsl(extremum, a.ty, &[a, b]);
        let is_normal = |x| (self.bits_of(x)).is_some_and(|x| x & a.ty.format().infinity() != 0);
        if !mode.features.driver.has(Quirk::UnorderedZeros)
            || a == b
            || is_normal(a)
            || is_normal(b)
        {
            return usual;
        }
        let tied = self.op(tie, a.ty.as_int(), &[self.bits(a), self.bits(b)]);
        let is_tie = self.compare_floats(FloatCond::Eq, a, b);
        self.bitcast(a.ty, self.select(is_tie, tied, self.bits(usual)))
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
            GlslStd450Op::Fma,
            a.ty,
            &[a, b.into_val(self, a.ty), c.into_val(self, a.ty)],
        ))
    }

    pub fn uncontracted(&self, result: Val) -> Val {
        self.decorate(result.id, Decoration::NoContraction, None);
        result
    }

    pub fn negate(&self, a: Val) -> Val {
        self.op(Op::FNegate, a.ty, &[a])
    }

    pub fn is_nan(&self, a: Val) -> Val {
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

    pub fn reciprocal(&self, a: Val) -> Val {
        self.exact(Op::FDiv, 1.0.into_val(self, a.ty), a)
    }

    fn approximate_keeping_denormals(&self, function: Approx, a: Val, mode: FloatMode) -> Val {
        let usual = || self.approximate(function, a, mode);
        match function {
            Approx::Rcp => self.divide(1.0.into_val(self, a.ty), a, mode),
            Approx::Sqrt => self.square_root(a, mode),
            Approx::Rsq => self.reciprocal(self.square_root(a, mode)),
            Approx::SinTurns => {
                let factors = self.as_fma(ir::Op::FMul, &[a, TAU.into_val(self, a.ty)]);
                let tiny = || smallvec![self.fma_keeping_denormals(factors)];
                self.branch(self.is_denormal(a), tiny, || smallvec![usual()])[0]
            }
            _ => usual(),
        }
    }

    fn approximate(&self, function: Approx, a: Val, mode: FloatMode) -> Val {
        let radians = || {
            let fraction = self.exact(Op::FSub, a, self.glsl(GlslStd450Op::RoundEven, a.ty, &[a]));
            self.exact(Op::FMul, fraction, TAU)
        };
        match function {
            // Integer division is built on this, and goes wrong if it is one ulp too high.
            Approx::Rcp if a.ty == Ty::F32 && !mode.divides_exactly(a.ty) => {
                let (rough, refined) = self.refined_reciprocal(a);
                self.select(self.is_nan(refined), rough, refined)
            }
            Approx::Rcp => self.reciprocal(a),
            Approx::Rsq => self.glsl(GlslStd450Op::InverseSqrt, a.ty, &[a]),
            Approx::Sqrt => self.glsl(GlslStd450Op::Sqrt, a.ty, &[a]),
            Approx::Exp2 if mode.features.driver.has(Quirk::RoughExp2) => self.exp2(a),
            Approx::Exp2 => self.glsl(GlslStd450Op::Exp2, a.ty, &[a]),
            Approx::Log2 => self.log2(a),
            Approx::SinTurns => self.sine(radians()),
            Approx::CosTurns => self.glsl(GlslStd450Op::Cos, a.ty, &[radians()]),
        }
    }

    /// Vulkan bounds only the absolute error of `Sin`, and OpenCL's `half_sin` and `half_cos` need a
    /// relative one. A small angle is its own sine to 18 bits; above that, NVIDIA's has 13.
    fn sine(&self, angle: Val) -> Val {
        let size = self.glsl(GlslStd450Op::FAbs, angle.ty, &[angle]);
        let is_small = self.compare_floats(FloatCond::Lt, size, SMALL_ANGLE);
        self.select(
            is_small,
            angle,
            self.glsl(GlslStd450Op::Sin, angle.ty, &[angle]),
        )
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
            GlslStd450Op::NClamp,
            a.ty,
            &[a, (-150.0).into_val(self, a.ty), 150.0.into_val(self, a.ty)],
        );
        let n = self.glsl(GlslStd450Op::RoundEven, a.ty, &[bounded]);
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
        let bits = self.bitcast(Ty::U32, a);
        let scale = self.and(
            self.add(bits, ROOT_HALF_BITS.wrapping_neg()),
            !0 << MANTISSA_BITS,
        );
        let f = self.exact(Op::FSub, self.bitcast(Ty::F32, self.sub(bits, scale)), 1.0);
        let sum = self.polynomial(&LOG2_TAIL, f);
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
        let raised = self.glsl(GlslStd450Op::NMax, a.ty, &[a, least.into_val(self, a.ty)]);
        let fits = self.compare_floats(FloatCond::Lt, raised, f64::from(most) + 1.0);
        let result = self.select(fits, self.op(convert, Ty::U32, &[raised]), u64::from(most));
        if signed {
            self.select(self.is_nan(a), self.u32(0), result)
        } else {
            result
        }
    }
}
