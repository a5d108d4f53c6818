//! Arithmetic on several narrow elements in each register.

use super::convert::{bfloat16_to_float, float_to_bfloat16};
use super::expr::Expr;
use super::integer::{differences, saturate};
use super::mode::flush;
use super::registers::interpret;
use super::{Lifted, Wave, float, halves};
use crate::decode::{Instruction, Operand, Select, Source, UnusedBits};
use crate::ir::{self, Dot, Factor, Layout, Matrix, MatrixForm, Op, Type};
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

    pub(super) fn fma_mix(&self, inst: &Instruction, part: Part) -> Lifted {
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
            float::apply(Alu::Mad, Ty::F32, args, self.rounding(Ty::F32))?,
        );
        let select = match part {
            Part::Whole => Select::Whole,
            Part::Low => Select::Half(0),
            Part::High => Select::Half(1),
        };
        self.write_field(inst.dst, select.field(), UnusedBits::Preserve, result);
        Ok(())
    }

    pub(super) fn dot(&self, inst: &Instruction, element: Element) -> Expr<'a> {
        let ty = if element == Element::Half {
            Ty::F16
        } else {
            Ty::U16
        };
        let factors = [0, 1].map(|index| {
            let source = inst.src[index];
            let word = match (source.operand, element) {
                (Operand::Float(_), Element::BFloat16) => twice(self.raw(source.operand) >> 16),
                _ => self.packed_word(inst, index, ty),
            };
            let word = with_packed_modifiers(word, source, element);
            match inst.opcode.dst {
                Ty::U16 => flush_bfloat16_pair(word),
                _ => word,
            }
        });
        let [left, right] = factor_elements(inst, element);
        let dot = Dot {
            left,
            right,
            saturates: inst.clamp && !left.is_float(),
        };
        let sum = |accumulator| {
            let operands = [factors[0], factors[1], accumulator];
            self.ir.emit(Op::Dot(dot), dot.ty(), &operands)
        };
        match (self.addend(inst, 0), inst.opcode.dst) {
            // With a `bf16` result, it takes and gives no denormals.
            (addend, Ty::U16) => float_to_bfloat16(flush(sum(flush(bfloat16_to_float(addend))))),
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

    /// Register `at` of what a sum of products is added to. Only a float takes modifiers, and an
    /// inline constant is the same in either half.
    fn addend(&self, inst: &Instruction, at: u16) -> Expr<'a> {
        let (source, ty) = (inst.src[2], inst.opcode.dst);
        let operand = source.operand.plus(at);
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

    pub(super) fn matrix(&self, inst: &Instruction, element: Element) {
        let dst = inst.opcode.dst;
        let [rows, columns] = factor_elements(inst, element);
        let matrix = Matrix {
            layout: if self.size == 32 {
                Layout::Rdna3Wave32
            } else {
                Layout::Rdna3Wave64
            },
            side: 16,
            depth: 16,
            blocks: 1,
            rows,
            columns,
            form: MatrixForm::Dense,
        };
        let mut operands = Vec::new();
        for (source, is_for_own_lane) in [(inst.src[0], false), (inst.src[1], true)] {
            operands.extend((0..matrix.words(Factor::A) as u16).map(|at| {
                let word = match source.operand.plus(at) {
                    register if is_for_own_lane => self.word(register),
                    register => self.raw(register),
                };
                if rows.is_float() {
                    with_negated_halves(word, source)
                } else {
                    word
                }
            }));
        }
        let count = matrix.sums();
        let addends = Vec::from_iter((0..count as u16).map(|at| self.addend(inst, at)));
        // The products of integers cannot overflow by themselves.
        let saturates = inst.clamp && !rows.is_float();
        operands.extend(addends.iter().map(|&addend| match dst {
            _ if saturates => addend.like(0),
            Ty::U16 => bfloat16_to_float(addend).bits(),
            _ => addend.bits(),
        }));
        let sums = (self.ir).emit(Op::Matrix(matrix), Type::Words(count as u8), &operands);
        let select = match dst.bytes() {
            2 => inst.src[2].select,
            _ => Select::Whole,
        };
        for (at, addend) in (0..).zip(addends) {
            let sum = match (sums.to(Op::Word(at), Type::I32), dst) {
                (sum, _) if saturates => saturate(sum.widen(true) + addend.widen(true), dst),
                (sum, Ty::U16) => float_to_bfloat16(sum.float()),
                (sum, _) if rows.is_float() => sum.float(),
                (sum, _) => sum,
            };
            let (register, sum) = (inst.dst.plus(at.into()), self.finish(inst, sum));
            self.write_field(register, select.field(), UnusedBits::Preserve, sum);
        }
    }
}

fn twice(half: Expr) -> Expr {
    half.join(half)
}

/// What the first two sources are packed with.
fn factor_elements(inst: &Instruction, element: Element) -> [ir::Element; 2] {
    [0, 1].map(|index| {
        let (width, is_signed) = match element {
            Element::Half => return ir::Element::Half,
            Element::BFloat16 => return ir::Element::BFloat16,
            Element::Signed(width) => (width, true),
            Element::Unsigned(width) => (width, false),
            // For these integers, `neg` says that they are signed.
            Element::SignedIfNeg(width) => (width, inst.src[index].neg),
        };
        match (width, is_signed) {
            (4, true) => ir::Element::I4,
            (4, false) => ir::Element::U4,
            (8, true) => ir::Element::I8,
            (8, false) => ir::Element::U8,
            (_, true) => ir::Element::I16,
            (_, false) => ir::Element::U16,
        }
    })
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

fn with_negated_halves(word: Expr, source: Source) -> Expr {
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
