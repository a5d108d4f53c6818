//! The vector unit: how its instructions take their sources and deliver their results.

use super::expr::Expr;
use super::integer::{self, add_with_carry};
use super::mode::{DX10_CLAMP, FP16_OVFL, IEEE, flush};
use super::registers::interpret;
use super::rounding::Rounding;
use super::{Lifted, Unsupported, Wave, convert, division, float, halves};
use crate::decode::{EXEC, Instruction, Operand, Source, UnusedBits, VCC};
use crate::ir;
use crate::isa::operation::{
    Alu, Carry, Condition, EQ, GE, GT, LE, LT, NE, ORDERED, Op, Test, Ty, UNORDERED, Writes,
};

impl<'a> Wave<'a> {
    pub(super) fn vector(&self, inst: &Instruction) -> Lifted {
        let opcode = inst.opcode;
        let result = match opcode.op {
            op if let Some(elements) = op.dot_elements() => self.dot(inst, elements),
            Op::Vector(alu) | Op::Accumulate(alu) => {
                self.apply(inst, alu, false, self.sources(inst))?
            }
            Op::Reversed(alu) => self.apply(inst, alu, true, self.sources(inst))?,
            Op::FmaLiteral(_) => self.apply(inst, Alu::Mad, false, self.sources(inst))?,
            Op::MadLiteral(_) => self.apply(inst, Alu::MadUnfused, false, self.sources(inst))?,
            Op::AccumulatorMove(..) => self.word(inst.src[0].operand),
            Op::BitTable => integer::from_truth_table(inst.immediate as u8, self.sources(inst)),
            Op::Pack(conversion) => return self.pack_floats(inst, conversion),
            Op::Unpack(conversion) => return self.unpack_floats(inst, conversion),
            Op::PackedPair(alu) => return self.packed_pair(inst, alu),
            Op::Packed(alu) | Op::PackedAccumulate(alu) => return self.packed(inst, alu, false),
            Op::PackedReversed(alu) => return self.packed(inst, alu, true),
            Op::Mix(alu, part) => return self.mix(inst, alu, part),
            Op::Matrix(product) => return self.matrix(inst, product),
            Op::MaskedQuadSad => {
                self.masked_quad_sad(inst);
                return Ok(());
            }
            Op::Permlane16(cross) => self.permlane16(inst, cross)?,
            Op::Compare(test, writes) => {
                let outcome = self.test(inst, test);
                self.write_mask(inst.dst, outcome);
                if writes != Writes::Destination {
                    self.write_mask(Operand::Sgpr(EXEC), outcome);
                }
                return Ok(());
            }
            _ => self.with_mask_operand(inst, self.sources(inst))?,
        };
        let bits = self.finish(inst, result);
        if opcode.dst.bytes() == 8 {
            self.write(inst.dst, bits);
        } else {
            let (offset, width) = inst.dst_select.field();
            self.write_field(
                inst.dst,
                (offset, width.min(opcode.dst.bits())),
                inst.dst_unused,
                bits,
            );
        }
        Ok(())
    }

    /// The instructions with a second result, or a mask as a source.
    fn with_mask_operand(&self, inst: &Instruction, [a, b, c]: [Expr<'a>; 3]) -> Lifted<Expr<'a>> {
        let opcode = inst.opcode;
        Ok(match opcode.op {
            Op::VectorSelect => c.select(b, a),
            Op::VectorCarry(kind) => {
                let carry_in = if opcode.src[2] == Ty::Mask {
                    c
                } else {
                    self.ir.truth(false)
                };
                let (result, carry) = add_with_carry(kind, a, b, carry_in);
                self.write_mask(inst.carry, carry);
                result.unless(
                    carry & i64::from(inst.clamp),
                    if kind == Carry::Plus { -1 } else { 0 },
                )
            }
            Op::WideMad => {
                let signed = opcode.dst.is_signed();
                let product = a.widen(signed) * b.widen(signed);
                let sum = product + c;
                if inst.carry == Operand::Null && !inst.clamp {
                    return Ok(sum);
                }
                let (overflow, bit64, limit) = if signed {
                    let overflow = ((product ^ sum) & (c ^ sum)).sign_bit();
                    (
                        overflow,
                        overflow ^ sum.sign_bit(),
                        c.shift_right(63, true) ^ i64::MAX,
                    )
                } else {
                    (sum.lt(c), sum.lt(c), c.like(-1))
                };
                self.write_mask(inst.carry, bit64);
                sum.unless(overflow & i64::from(inst.clamp), limit)
            }
            Op::DivScale => {
                let sources = self.flush_sources(inst, [a, b, c]);
                let (scaled, rescale) = division::scale(sources);
                self.write_mask(inst.carry, rescale);
                let mask = self.active(self.writing.get() & rescale);
                (self.divisions.borrow_mut().sequences).note_scale(sources, scaled, mask);
                scaled
            }
            Op::DivFmas => {
                let (ty, rescale) = (opcode.dst, self.read(&Operand::Sgpr(VCC).into(), Ty::Mask));
                let result = division::fma_and_rescale(ty, [a, b, c], rescale, self.rounding(ty));
                (self.divisions.borrow_mut().sequences).note_fmas([a, b, c], rescale, result);
                result
            }
            Op::Swap => {
                let (other, width) = (inst.src[0], opcode.dst.bits());
                let own = self.word(inst.dst) >> i64::from(inst.dst_select.field().0);
                let field = (other.select.field().0, width);
                self.write_field(other.operand, field, UnusedBits::Preserve, own);
                a
            }
            _ => return Err(Unsupported),
        })
    }

    fn sources(&self, inst: &Instruction) -> [Expr<'a>; 3] {
        [0, 1, 2].map(|index| self.source(inst, index, &inst.src[index], inst.opcode.src[index]))
    }

    fn flush_sources(&self, inst: &Instruction, sources: [Expr<'a>; 3]) -> [Expr<'a>; 3] {
        [0, 1, 2].map(|index| self.flush_source(sources[index], inst.opcode.src[index]))
    }

    /// Reads `source` in the place of the instruction's source number `index`.
    pub(super) fn source(
        &self,
        inst: &Instruction,
        index: usize,
        source: &Source,
        ty: Ty,
    ) -> Expr<'a> {
        match inst.dpp {
            Some(dpp) if index == 0 => {
                let word =
                    |operand| self.read_other_lane(operand, dpp, self.source_lane(dpp.lanes));
                let bits = match ty.bytes() {
                    8 => word(source.operand).pack(word(source.operand.plus(1))),
                    _ => word(source.operand),
                };
                interpret(bits, source, ty)
            }
            _ => self.read(source, ty),
        }
    }

    pub(super) fn apply(
        &self,
        inst: &Instruction,
        alu: Alu,
        reversed: bool,
        mut args: [Expr<'a>; 3],
    ) -> Lifted<Expr<'a>> {
        let (dst, ty) = (inst.opcode.dst, inst.opcode.src[usize::from(reversed)]);
        if let Some(result) = self.float_min_max(alu, ty, args) {
            return Ok(result);
        }
        args = self.flush_sources(inst, args);
        if reversed {
            args.swap(0, 1);
        }
        let [a, b, c] = args;
        let rounding = self.rounding(dst);
        let mut divisions = self.divisions.borrow_mut();
        let result = match (alu, ty) {
            (Alu::MaskedBitCount(half), _) => integer::masked_bit_count(a, b, half, self.size),
            (Alu::DivFixup, Ty::F32 | Ty::F64)
                if divisions.sequences.is_complete(args, rounding) =>
            {
                division::divide(c, b, rounding)
            }
            (Alu::Ldexp, Ty::F32)
                if let (Rounding::Nearest, Some(quotient)) =
                    (rounding, divisions.scaled_quotient(a, b)) =>
            {
                quotient
            }
            (_, Ty::F16)
                if let (Rounding::Nearest, Ty::F16, 0) = (rounding, dst, inst.omod)
                    && self.mode_bit(FP16_OVFL).constant() == Some(0)
                    && let Some(result) = halves::apply(alu, args) =>
            {
                result
            }
            (Alu::Exp2 | Alu::Log2 | Alu::Sqrt | Alu::ReciprocalSqrt, Ty::F32)
            | (Alu::Reciprocal | Alu::ReciprocalForIntegers, Ty::F32) => {
                self.approximate_single(alu, a, divisions.is_mantissa(a))?
            }
            _ if dst == ty && ty.is_float() => float::apply(alu, ty, args, rounding)?,
            _ if dst.is_float() || ty.is_float() => convert::apply(alu, dst, args, ty, rounding)?,
            _ if inst.clamp => integer::apply_saturating(alu, dst, ty, args)?,
            _ => integer::apply(alu, dst, ty, args)?,
        };
        if ty == Ty::F32 {
            divisions.note(alu, a, result);
        }
        // The steps of a division are exact only while they keep denormals.
        let keeps_denormals = || {
            let both = self.keeps_denormal_sources(ty) & self.keeps_denormal_results(ty);
            both.constant() == Some(1)
        };
        if matches!(ty, Ty::F32 | Ty::F64) && (alu == Alu::Reciprocal || keeps_denormals()) {
            divisions.sequences.note_arithmetic(alu, args, result);
        }
        Ok(result)
    }

    /// These approximations of singles take and give no denormals, whatever MODE says.
    fn approximate_single(&self, alu: Alu, x: Expr<'a>, is_mantissa: bool) -> Lifted<Expr<'a>> {
        let of = |x| float::apply(alu, Ty::F32, [x; 3], Rounding::Nearest);
        match alu {
            _ if is_mantissa || matches!(x.op(), ir::Op::IntToFloat { .. }) && alu != Alu::Exp2 => {
                of(x)
            }
            // `finish` flushes the result.
            Alu::Exp2 if self.keeps_denormal_results(Ty::F32).constant() == Some(0) => of(x),
            Alu::Exp2 => of(x.unless(x.lt(f64::from(f32::MIN_EXP - 1)), f64::NEG_INFINITY)),
            Alu::Reciprocal | Alu::ReciprocalForIntegers => of(flush(x)).map(flush),
            _ => of(flush(x)),
        }
    }

    /// Applies the output modifiers to a float result, and gives any result's bits.
    pub(super) fn finish(&self, inst: &Instruction, mut result: Expr<'a>) -> Expr<'a> {
        let ty = inst.opcode.dst;
        if !ty.is_float() {
            return result;
        }
        // Dot products and matrix products ignore the output modifiers and MODE's rounding and
        // denormal bits.
        if inst.opcode.op.dot_elements().is_some() || matches!(inst.opcode.op, Op::Matrix(_)) {
            return match ty {
                Ty::F16 => self.round_to_half(result, Rounding::Nearest),
                _ => result.bits(),
            };
        }
        if inst.omod != 0 {
            let is_ignored = self.mode_bit(IEEE) | self.keeps_denormal_results(ty);
            result = result.unless_with(!is_ignored, || {
                let scaled = result * 2_f64.powi(inst.omod.into());
                scaled.unless(result.eq(0.0), 0.0)
            });
        }
        if inst.clamp {
            let keeps_nan = result.is_nan() & !self.mode_bit(DX10_CLAMP);
            result = result.clamp(0.0, 1.0).unless(keeps_nan, result);
        }
        if ty == Ty::F16 {
            result = self.round_to_half(result, self.rounding(ty));
        }
        self.flush_result(result, ty).bits()
    }

    pub(super) fn round_to_half(&self, value: Expr<'a>, rounding: Rounding<'a>) -> Expr<'a> {
        const GREATEST_HALF: f64 = 65504.0;
        rounding.to_half(value.unless_with(self.mode_bit(FP16_OVFL), || {
            value.unless(
                value.is_finite(),
                value.clamp(-GREATEST_HALF, GREATEST_HALF),
            )
        }))
    }

    fn test(&self, inst: &Instruction, test: Test) -> Expr<'a> {
        let [a, b, _] = self.sources(inst);
        match (test, inst.opcode.src[0]) {
            (Test::Order(condition), ty) => compare(
                condition,
                ty,
                self.flush_source(a, ty),
                self.flush_source(b, ty),
            ),
            (Test::Class, Ty::F16) => float::is_in_classes(halves::source_bits(a), Ty::F16, b),
            (Test::Class, ty) => float::is_in_classes(a.bits(), ty, b),
        }
    }
}

pub(super) fn compare<'a>(condition: Condition, ty: Ty, a: Expr<'a>, b: Expr<'a>) -> Expr<'a> {
    let signed = ty.is_signed();
    match condition {
        Condition(0) => a.ir.truth(false),
        EQ => a.eq(b),
        NE => a.ne(b),
        LT if signed => a.lt_signed(b),
        LE if signed => a.le_signed(b),
        LT => a.lt(b),
        LE => a.le(b),
        GT => compare(LT, ty, b, a),
        GE => compare(LE, ty, b, a),
        ORDERED if ty.is_float() => !a.unordered(b),
        ORDERED => a.ir.truth(true),
        UNORDERED => a.unordered(b),
        Condition(outcomes) => !compare(Condition(!outcomes & 15), ty, a, b),
    }
}
