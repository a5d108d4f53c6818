//! Arithmetic on several narrow elements in each register.

use super::convert::{bfloat16_to_float, float_to_bfloat16, unpack};
use super::expr::Expr;
use super::integer::differences;
use super::mode::flush;
use super::registers::interpret;
use super::{Lifted, Wave, float, halves};
use crate::decode::{Instruction, Operand, Select, Source, UnusedBits};
use crate::ir::{self, Dot, Op};
use crate::isa::Summation;
use crate::isa::operation::Op::{Accumulate, PackedAccumulate, Vector};
use crate::isa::operation::{Alu, Element, Part, Ty};

impl<'a> Wave<'a> {
    pub(super) fn packed(&self, inst: &Instruction, alu: Alu, reversed: bool) -> Lifted {
        let [low, high] = [lower, upper].map(|half| {
            let args = [0, 1, 2].map(|index| {
                let ty = inst.opcode.src[index];
                match ty {
                    Ty::None => self.ir.word(0),
                    _ => interpret(
                        self.packed_word(inst, index, ty),
                        &half(inst.src[index]),
                        ty,
                    ),
                }
            });
            Ok(self.finish(inst, self.apply(inst, alu, reversed, args)?))
        });
        self.write(inst.dst, halves::pair(low?, high?));
        Ok(())
    }

    /// `op_sel` picks a register of each pair, as it picks a half elsewhere.
    pub(super) fn packed_pair(&self, inst: &Instruction, alu: Alu) -> Lifted {
        let read = |source: Source, ty| {
            let word = match (source.operand, source.select) {
                (Operand::Integer(_), Select::Half(1)) => self.pair(source.operand).high(),
                (Operand::Float(_), Select::Half(1)) => self.ir.word(0),
                (operand, select) => self.word(operand.plus((select == Select::Half(1)).into())),
            };
            interpret(
                word,
                &Source {
                    select: Select::Whole,
                    ..source
                },
                ty,
            )
        };
        for (at, half) in (0..).zip([lower, upper]) {
            let result = if alu == Alu::Move {
                read(inst.src[usize::from(at)], Ty::U32)
            } else {
                let args = [0, 1, 2].map(|index| read(half(inst.src[index]), Ty::F32));
                self.finish(inst, self.apply(inst, alu, false, args)?)
            };
            self.write(inst.dst.plus(at), result);
        }
        Ok(())
    }

    pub(super) fn mix(&self, inst: &Instruction, alu: Alu, part: Part) -> Lifted {
        let args = [0, 1, 2].map(|index| {
            let source = &inst.src[index];
            let ty = if source.select == Select::Whole {
                Ty::F32
            } else {
                Ty::F16
            };
            self.flush_source(self.source(inst, index, source, ty), ty)
        });
        let result = self.finish(
            inst,
            float::apply(alu, Ty::F32, args, self.rounding(Ty::F32))?,
        );
        let select = match part {
            Part::Whole => Select::Whole,
            Part::Low => Select::Half(0),
            Part::High => Select::Half(1),
        };
        self.write_field(inst.dst, select.field(), UnusedBits::Preserve, result);
        Ok(())
    }

    pub(super) fn dot(&self, inst: &Instruction, elements: [Element; 2]) -> Expr<'a> {
        let element = elements[0];
        let ty = if element == Element::Half {
            Ty::F16
        } else {
            Ty::U16
        };
        let (dst, summation) = (inst.opcode.dst, self.code.family.arithmetic.summation);
        // With a `bf16` result, RDNA 3 takes and gives no denormals.
        let flushes = dst == Ty::U16 && summation == Some(Summation::Rdna3);
        let factors = [0, 1].map(|index| {
            let source = inst.src[index];
            let word = match (source.operand, element) {
                (Operand::Float(_), Element::BFloat16) => twice(self.raw(source.operand) >> 16),
                _ => self.packed_word(inst, index, ty),
            };
            let word = with_packed_modifiers(word, source, element);
            match flushes {
                true => flush_bfloat16_pair(word),
                false => word,
            }
        });
        let [left, right] = [0, 1].map(|index| self.element_type(elements[index], inst.src[index]));
        let dot = Dot {
            left,
            right,
            saturates: inst.clamp && !left.is_float(),
        };
        let sum = |accumulator: Expr<'a>| match self.dot_adder([left, right], dst) {
            Some(adder) => {
                let factors = [(left, factors[0]), (right, factors[1])].map(|(element, word)| {
                    Vec::from_iter((0..dot.terms()).map(|k| unpack(element, k, |_| word)))
                });
                (self.sum_products(adder, factors, accumulator.bits())).float()
            }
            None => {
                let operands = [factors[0], factors[1], accumulator];
                self.ir.emit(Op::Dot(dot), dot.ty(), &operands)
            }
        };
        match (self.addend(inst.src[2], dst), dst) {
            (addend, _) if flushes => {
                float_to_bfloat16(flush(sum(flush(bfloat16_to_float(addend)))))
            }
            (addend, Ty::U16) => float_to_bfloat16(sum(bfloat16_to_float(addend))),
            (addend, _) => sum(addend),
        }
    }

    /// The bits of a source with several elements. An inline half fills only the low half, except
    /// where the instruction cannot select it for both and the family replicates it.
    fn packed_word(&self, inst: &Instruction, index: usize, ty: Ty) -> Expr<'a> {
        let operand = inst.src[index].operand;
        let selects = match inst.opcode.op {
            Accumulate(_) | PackedAccumulate(_) => false,
            Vector(Alu::Dot(_)) => inst.opcode.dst.bytes() == 4,
            _ => true,
        };
        match operand {
            Operand::Float(_) | Operand::Integer(_)
                if !selects && self.code.family.registers.replicates_inline_halves =>
            {
                twice(self.word_for(operand, ty))
            }
            Operand::Float(_) => self.word_for(operand, ty),
            _ => self.source(inst, index, &operand.into(), Ty::U32),
        }
    }

    /// What a sum of products is added to. Only a float takes modifiers, and an inline constant is
    /// the same in either half.
    pub(super) fn addend(&self, source: Source, ty: Ty) -> Expr<'a> {
        let operand = source.operand;
        let select = match operand {
            _ if ty.bytes() == 4 => Select::Whole,
            // A `bf16` is the top of a single.
            Operand::Float(_) if ty == Ty::U16 => Select::Half(1),
            Operand::Float(_) | Operand::Integer(_) => Select::Half(0),
            _ => source.select,
        };
        let source = match ty {
            Ty::I32 | Ty::U32 => operand.into(),
            _ => Source {
                operand,
                select,
                ..source
            },
        };
        self.read(&source, ty)
    }

    /// Four masked sums of differences over a sliding window, each added to a word of its own.
    pub(super) fn masked_quad_sad(&self, inst: &Instruction) {
        let window = self.read(&inst.src[0], Ty::U64);
        let reference = self.read(&inst.src[1], Ty::U32);
        for at in 0..4 {
            let sum = differences((window >> (8 * i64::from(at))).low(), reference, 8, true);
            let addend = self.word(inst.src[2].operand.plus(at));
            let room = if inst.clamp { !addend } else { addend.like(-1) };
            self.write(inst.dst.plus(at), addend + sum.binary(Op::MinU, room));
        }
    }

    /// What `source` is packed with.
    pub(super) fn element_type(&self, element: Element, source: Source) -> ir::Element {
        let [fp8, bf8] = self.code.family.arithmetic.byte_floats;
        let (width, is_signed) = match element {
            Element::Double => return ir::Element::Double,
            Element::Single => return ir::Element::Single,
            Element::Tf32 => return ir::Element::Tf32,
            Element::Half => return ir::Element::Half,
            Element::BFloat16 => return ir::Element::BFloat16,
            Element::Fp8 | Element::Chosen => return fp8,
            Element::Bf8 => return bf8,
            Element::Fp6 => return ir::Element::E2M3,
            Element::Bf6 => return ir::Element::E3M2,
            Element::Fp4 => return ir::Element::E2M1,
            Element::Signed(width) => (width, true),
            Element::Unsigned(width) => (width, false),
            // For these integers, `neg` says that they are signed.
            Element::SignedIfNeg(width) => (width, source.neg),
        };
        match (width, is_signed) {
            (4, true) => ir::Element::I4,
            (4, false) => ir::Element::U4,
            (8, true) => ir::Element::I8,
            (8, false) => ir::Element::U8,
            (_, true) => ir::Element::I16,
            (_, false) => ir::Element::U16,
        }
    }
}

fn twice(half: Expr) -> Expr {
    half.join(half)
}

/// A dot product's factor: `op_sel` picks each half, and 16-bit elements take `abs` and `neg`.
fn with_packed_modifiers(word: Expr, source: Source, element: Element) -> Expr {
    let has_halves = matches!(
        element,
        Element::Half | Element::BFloat16 | Element::Signed(16) | Element::Unsigned(16)
    );
    let is_inline = matches!(source.operand, Operand::Float(_) | Operand::Integer(_));
    let word = match [source.select, source.upper_select].map(|select| select.field().0) {
        [0, 16] => word,
        _ if is_inline && !has_halves => word,
        [low, high] => (word >> i64::from(low)).join(word >> i64::from(high)),
    };
    if !has_halves {
        return word;
    }
    let word = word & if source.abs { 0x7fff_7fff } else { -1 };
    with_negated_halves(word, source)
}

fn flush_bfloat16_pair(word: Expr) -> Expr {
    const EXPONENTS: i64 = 0x7f80_7f80;
    const SIGNS: i64 = 0x8000_8000;
    // An exponent that is not zero carries into its sign bit.
    let normals = ((word & EXPONENTS) + EXPONENTS) & SIGNS;
    word & ((normals - (normals >> 15)) | SIGNS)
}

pub(super) fn with_negated_halves(word: Expr, source: Source) -> Expr {
    match i64::from(source.neg) << 15 | i64::from(source.upper_neg) << 31 {
        0 => word,
        signs => word ^ signs,
    }
}

fn lower(source: Source) -> Source {
    source
}

fn upper(source: Source) -> Source {
    Source {
        select: source.upper_select,
        neg: source.upper_neg,
        ..source
    }
}
