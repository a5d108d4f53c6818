//! Floating-point arithmetic. Each instruction names its rounding, so that `ptxas` fuses none.

use std::f64::consts::{LOG2_E, TAU};

use super::emit::Emitter;
use super::writer::{Class, Operand, ZERO, int, single};
use crate::ir::{Approx, FloatCond, FloatFormat, HalfOp, Op, Type, Value};
use crate::simt::approximations::{LOG2_TAIL, ROOT_HALF_BITS, SMALL_ANGLE};

impl Emitter<'_> {
    /// One part of `value`, or `None` if it is no such operation.
    pub fn float(&self, value: Value, part: u32) -> Option<Operand> {
        let (w, inst) = (self.writer, &self.function[value]);
        let (class, args) = (Class::of(inst.ty), self.operands(&inst.args, part));
        let source = self.function[*inst.args.first()?].ty;
        let (to, from) = (inst.ty.bits(), source.bits());
        let ftz = if self.flushes.is_folded(value) {
            ".ftz"
        } else {
            ""
        };
        let plain = |name: &str| {
            let result = self.accumulator(value, part);
            let result = result.unwrap_or_else(|| w.register(class));
            w.op_into(result, format_args!("{name}{ftz}.f{from}"), &args)
        };
        // AMD's approximations of singles flush in any mode, and NVIDIA's are slow unless they do.
        let approximate = |name: &str| {
            let ftz = if source == Type::F32 { ".ftz" } else { "" };
            w.op(format_args!("{name}.approx{ftz}.f{from}"), class, &args)
        };
        let round = |mode: &str| w.op(format_args!("cvt.{mode}.f{to}.f{to}"), class, &args);
        let on_bits = |name: &str, mask: u64| {
            w.op(
                format_args!("{name}.{class}"),
                class,
                &[w.in_register(class, args[0]), int(mask)],
            )
        };
        let format = FloatFormat::of(source);
        let letter = |signed: bool| if signed { 's' } else { 'u' };
        Some(match inst.op {
            Op::FAdd => plain("add.rn"),
            Op::FSub => plain("sub.rn"),
            Op::FMul => plain("mul.rn"),
            Op::FDiv if self.is_reciprocal_of_integer(value) => self.reciprocal(args[1]),
            Op::FDiv => plain("div.rn"),
            Op::Fma => plain("fma.rn"),
            Op::Sqrt => plain("sqrt.rn"),
            Op::FMin => plain("min"),
            Op::FMax => plain("max"),
            // The instructions become modifiers of their users, but do not keep a NaN's bits.
            Op::FNeg if self.uses.bits_matter(value) => on_bits("xor", format.sign()),
            Op::FAbs if self.uses.bits_matter(value) => on_bits("and", format.sign() - 1),
            Op::FNeg => plain("neg"),
            Op::FAbs => plain("abs"),
            Op::Floor => round("rmi"),
            Op::Ceil => round("rpi"),
            Op::Trunc => round("rzi"),
            Op::RoundEven => round("rni"),
            Op::Flush if self.flushes.is_folded(value) => args[0],
            Op::Flush => {
                let size = w.op(format_args!("abs.f{from}"), class, &args);
                let least = Operand::constant(source, format.min_normal());
                let is_tiny = w.test(format_args!("lt.f{from}"), size, least);
                w.select(class, is_tiny, on_bits("and", format.sign()), args[0])
            }
            // Integer division is built on the reciprocal, and goes wrong if that is one ulp too high.
            Op::Approx(Approx::Rcp)
                if self.is_rounded(value) || self.uses.becomes_integer(value) =>
            {
                plain("rcp.rn")
            }
            Op::Approx(Approx::Rcp) => approximate("rcp"),
            Op::Approx(Approx::Sqrt) if self.is_rounded(value) => plain("sqrt.rn"),
            Op::Approx(Approx::Sqrt) => approximate("sqrt"),
            Op::Approx(Approx::Rsq) => approximate("rsqrt"),
            Op::Approx(Approx::Exp2) if let Some(power) = self.unguarded_power(inst.args[0]) => {
                w.word("ex2.approx.ftz.f32", &[self.part(power, part)])
            }
            Op::Approx(Approx::Exp2) => approximate("ex2"),
            Op::Approx(Approx::Log2) => self.log2(w.in_register(class, args[0])),
            Op::Approx(Approx::CosTurns) => w.word("cos.approx.ftz.f32", &[self.radians(args[0])]),
            Op::Approx(Approx::SinTurns) => {
                let angle = self.radians(args[0]);
                let is_small = w.test("lt.f32", w.word("abs.f32", &[angle]), single(SMALL_ANGLE));
                w.select(
                    class,
                    is_small,
                    angle,
                    w.word("sin.approx.ftz.f32", &[angle]),
                )
            }
            Op::FCmp(cond) => plain(match cond {
                FloatCond::Eq => "setp.eq",
                FloatCond::Ne => "setp.ne",
                FloatCond::Lt => "setp.lt",
                FloatCond::Le => "setp.le",
                FloatCond::Unordered => "setp.nan",
            }),
            Op::IntToFloat { signed } => {
                let word = w.in_register(Class::B32, args[0]);
                w.op(
                    format_args!("cvt.rn.f{to}.{}32", letter(signed)),
                    class,
                    &[word],
                )
            }
            Op::FloatToInt { signed } => {
                let word = w.word(format_args!("cvt.rzi.{}32.f{from}", letter(signed)), &args);
                match source {
                    Type::F64 => w.select(class, w.test("nan.f64", args[0], args[0]), ZERO, word),
                    _ => word,
                }
            }
            Op::FloatCast if inst.ty == Type::F32 => w.word("cvt.rn.f32.f64", &args),
            Op::FloatCast => w.op("cvt.f64.f32", class, &args),
            Op::HalfToFloat => w.word("cvt.f32.f16", &[self.low_half(inst.args[0], part)]),
            Op::FloatToHalf => self.widen_half(w.op("cvt.rn.f16.f32", Class::B16, &args)),
            Op::Half(op) => {
                let halves = Vec::from_iter(inst.args.iter().map(|&arg| self.low_half(arg, part)));
                self.widen_half(w.op(
                    format_args!("{}.rn.f16", half_name(op)),
                    Class::B16,
                    &halves,
                ))
            }
            Op::HalfPair(op) => {
                let pairs = Vec::from_iter(args.iter().map(|&arg| w.in_register(class, arg)));
                w.word(format_args!("{}.rn.f16x2", half_name(op)), &pairs)
            }
            _ => return None,
        })
    }

    /// Whether an approximation is computed exactly. Those of doubles have no quick form that is close enough.
    fn is_rounded(&self, value: Value) -> bool {
        self.is_exact || self.function[value].ty == Type::F64
    }

    fn is_single(&self, value: Value, number: f32) -> bool {
        self.function[value].ty == Type::F32
            && self.function.constant(value) == Some(number.to_bits().into())
    }

    /// The `x` of a power of two that is `-inf` where `2^x` would be denormal. `.ftz` sees to that.
    fn unguarded_power(&self, guarded: Value) -> Option<Value> {
        let [is_tiny, instead, x] = self.function.operands(guarded, Op::Select)?;
        let [tested, limit] = self.function.operands(is_tiny, Op::FCmp(FloatCond::Lt))?;
        let is_guard = tested == x
            && self.is_single(limit, (f32::MIN_EXP - 1) as f32)
            && self.is_single(instead, f32::NEG_INFINITY);
        is_guard.then_some(x)
    }

    /// Whether a division is the first step of one of integers.
    fn is_reciprocal_of_integer(&self, quotient: Value) -> bool {
        let function = self.function;
        let is_word = |value: Value| matches!(function[value].op, Op::IntToFloat { .. });
        let Some([one, divisor]) = function.operands(quotient, Op::FDiv) else {
            return false;
        };
        let is_pair = function
            .operands(divisor, Op::Fma)
            .is_some_and(|[high, weight, low]| {
                is_word(high) && self.is_single(weight, (1_u64 << 32) as f32) && is_word(low)
            });
        self.is_single(one, 1.0) && (is_word(divisor) || is_pair)
    }

    /// `rcp.rn` of an integer, without the call that other arguments can need.
    fn reciprocal(&self, x: Operand) -> Operand {
        let w = self.writer;
        let estimate = w.word("rcp.approx.ftz.f32", &[x]);
        let error = w.word(
            "fma.rn.f32",
            &[w.word("neg.f32", &[x]), estimate, single(1.0)],
        );
        let refined = w.word("fma.rn.f32", &[estimate, error, estimate]);
        w.select(
            Class::B32,
            w.test("eq.f32", x, single(0.0)),
            estimate,
            refined,
        )
    }

    /// The low 16 bits of a word. An instruction on halves can take either half of a register.
    fn low_half(&self, word: Value, part: u32) -> Operand {
        let inst = &self.function[word];
        let constant = || self.function.constant(inst.args[1]);
        let half =
            |of: Value, index: usize| self.writer.halves(Class::B32, self.part(of, part))[index];
        match inst.op {
            Op::ShrU if constant() == Some(16) => half(inst.args[0], 1),
            Op::And if constant() == Some(0xffff) => self.low_half(inst.args[0], part),
            _ => half(word, 0),
        }
    }

    fn widen_half(&self, half: Operand) -> Operand {
        self.writer.word("cvt.u32.u16", &[half])
    }

    fn radians(&self, turns: Operand) -> Operand {
        let w = self.writer;
        let fraction = w.word("sub.rn.f32", &[turns, w.word("cvt.rni.f32.f32", &[turns])]);
        w.word("mul.rn.f32", &[fraction, single(TAU)])
    }

    /// `lg2.approx` has no relative error bound near 1, so it serves only for the special values.
    fn log2(&self, x: Operand) -> Operand {
        let (w, format) = (self.writer, FloatFormat::SINGLE);
        let fma = |a, b, c| w.word("fma.rn.f32", &[a, b, c]);
        let offset = w.word("sub.s32", &[x, int(ROOT_HALF_BITS)]);
        let scale = w.word("and.b32", &[offset, int(u32::MAX << format.fraction_bits)]);
        let f = w.word("sub.rn.f32", &[w.word("sub.s32", &[x, scale]), single(1.0)]);
        let [highest, others @ ..] = LOG2_TAIL.map(single);
        let sum = others
            .into_iter()
            .fold(highest, |sum, next| fma(sum, f, next));
        let rest_of_log2_e = single(LOG2_E - f64::from(LOG2_E as f32));
        let tail = w.word("mul.rn.f32", &[fma(sum, f, rest_of_log2_e), f]);
        let exponent = w.word("cvt.rn.f32.s32", &[scale]);
        let unit = single(0.5f64.powi(format.fraction_bits));
        let normal = fma(exponent, unit, fma(f, single(LOG2_E), tail));
        let rank = w.word("sub.s32", &[x, int(format.min_normal())]);
        let is_normal = w.test("lt.u32", rank, int(format.infinity() - format.min_normal()));
        w.select(
            Class::B32,
            is_normal,
            normal,
            w.word("lg2.approx.ftz.f32", &[x]),
        )
    }
}

fn half_name(op: HalfOp) -> &'static str {
    match op {
        HalfOp::Add => "add",
        HalfOp::Sub => "sub",
        HalfOp::Mul => "mul",
        HalfOp::Fma => "fma",
    }
}
