//! Arithmetic on several narrow elements in each register.

use super::convert::{brain_half_to_float, float_to_brain_half};
use super::expr::Expr;
use super::integer::{differences, saturate};
use super::registers::interpret;
use super::{Lifted, Wave, float, halves};
use crate::decode::opcode::Op::{Accumulate, PackedAccumulate, Vector};
use crate::decode::opcode::{Alu, Element, Part, Ty};
use crate::decode::{Family, Fill, Instruction, Operand, Select, Source};
use crate::ir::Op;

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

    pub(super) fn mixed(&self, inst: &Instruction, part: Part) -> Lifted {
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
        self.write_field(inst.dst, select.field(), Fill::Preserve, result);
        Ok(())
    }

    pub(super) fn dot(&self, inst: &Instruction, element: Element) -> Expr<'a> {
        let ty = if element == Element::Half {
            Ty::F16
        } else {
            Ty::U16
        };
        let [a, b] = [0, 1].map(|index| {
            let source = inst.src[index];
            let word = match (source.operand, element) {
                (Operand::Float(_), Element::BrainHalf) => twice(self.raw(source.operand) >> 16),
                _ => self.packed_word(inst, index, ty),
            };
            elements(element, source, word)
        });
        sum_products(inst, element, a, b, self.addend(inst, 0))
    }

    /// The bits of a source with several elements. An inline half fills only the low half, except
    /// in those of RDNA 3's instructions that cannot select it for both.
    fn packed_word(&self, inst: &Instruction, index: usize, ty: Ty) -> Expr<'a> {
        let operand = inst.src[index].operand;
        let selects = match inst.opcode.op {
            Accumulate(_) | PackedAccumulate(_) => false,
            Vector(Alu::Dot(_)) => inst.opcode.dst.bytes() == 4,
            _ => true,
        };
        match operand {
            Operand::Float(_) | Operand::Integer(_)
                if !selects && self.code.family == Family::Gfx11 =>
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
            // A brain half is the top of a single.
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
    pub(super) fn wide_sums(&self, inst: &Instruction) {
        let window = self.read(&inst.src[0], Ty::U64);
        let reference = self.read(&inst.src[1], Ty::U32);
        for at in 0..4 {
            let sum = differences((window >> (8 * i64::from(at))).low(), reference, 8, true);
            let addend = self.word(inst.src[2].operand.plus(at));
            let room = if inst.clamp { !addend } else { addend.like(-1) };
            self.write(inst.dst.plus(at), addend + sum.binary(Op::MinU, room));
        }
    }

    /// Lane `i` holds row `i` of the first matrix and column `i` of the second. Each register of
    /// the addend and of the result holds one row for every 16 lanes.
    pub(super) fn matrix(&self, inst: &Instruction, element: Element) {
        let dst = inst.opcode.dst;
        let unpack = |index: usize, word: &dyn Fn(Operand) -> Expr<'a>| -> Vec<_> {
            let source = Source {
                select: Select::Half(0),
                upper_select: Select::Half(1),
                ..inst.src[index]
            };
            let words =
                (0..inst.opcode.src[index].registers()).map(|at| word(source.operand.plus(at)));
            words
                .flat_map(|word| elements(element, source, word))
                .collect()
        };
        let column = unpack(1, &|register| self.word(register));
        let select = if dst.bytes() == 2 {
            inst.src[2].select
        } else {
            Select::Whole
        };
        let rows_each = self.size as u16 / 16;
        for at in 0..16 / rows_each {
            let lane = (self.lane() >> 4) + i64::from(at * rows_each);
            let row = unpack(0, &|register| self.raw(register).binary(Op::Shuffle, lane));
            let sum = sum_products(inst, element, row, column.clone(), self.addend(inst, at));
            self.write_field(
                inst.dst.plus(at),
                select.field(),
                Fill::Preserve,
                self.finish(inst, sum),
            );
        }
    }
}

fn twice(half: Expr) -> Expr {
    half.join(half)
}

/// The elements of `word`, with the selections and modifiers of `source`.
fn elements<'a>(element: Element, source: Source, word: Expr<'a>) -> Vec<Expr<'a>> {
    let halves = |ty| [lower, upper].map(|half| interpret(word, &half(source), ty));
    let (width, signed) = match element {
        Element::Half => return halves(Ty::F16).to_vec(),
        Element::BrainHalf => return halves(Ty::U16).map(brain_half_to_float).to_vec(),
        Element::Signed(16) => return halves(Ty::I16).to_vec(),
        Element::Unsigned(16) => return halves(Ty::U16).to_vec(),
        Element::Signed(width) => (width, true),
        Element::Unsigned(width) => (width, false),
        Element::Either(width) => (width, source.neg),
    };
    let selects = match source.operand {
        Operand::Float(_) | Operand::Integer(_) => [Select::Half(0), Select::Half(1)],
        _ => [source.select, source.upper_select],
    };
    let starts = selects.into_iter().map(|select| select.field().0);
    starts
        .flat_map(|start| (start..start + 16).step_by(width.into()))
        .map(|offset| word.field(offset, width.into(), signed))
        .collect()
}

fn sum_products<'a>(
    inst: &Instruction,
    element: Element,
    a: Vec<Expr<'a>>,
    b: Vec<Expr<'a>>,
    addend: Expr<'a>,
) -> Expr<'a> {
    let (dst, pairs) = (inst.opcode.dst, a.into_iter().zip(b));
    let accumulate = |sum, (a, b): (Expr<'a>, Expr<'a>)| a.fma(b, sum);
    match (element, dst) {
        (Element::BrainHalf, Ty::U16) => {
            float_to_brain_half(pairs.fold(brain_half_to_float(addend), accumulate))
        }
        (Element::Half | Element::BrainHalf, _) => pairs.fold(addend, accumulate),
        _ if inst.clamp => {
            let wide = |value: Expr<'a>| value.widen(dst.is_signed());
            saturate(
                pairs.fold(wide(addend), |sum, (a, b)| sum + wide(a) * wide(b)),
                dst,
            )
        }
        _ => pairs.fold(addend, |sum, (a, b)| sum + a * b),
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
