//! Arithmetic on several narrow elements in each register.

use super::convert::{brain_half_to_float, float_to_brain_half};
use super::expr::Expr;
use super::integer::{differences, saturate};
use super::registers::interpret;
use super::{Lifted, Wave, float, halves};
use crate::decode::opcode::{Alu, Element, Part, Ty};
use crate::decode::{Fill, Instruction, Operand, Select, Source};
use crate::ir::Op;

impl<'a> Wave<'a> {
    pub(super) fn packed(&self, inst: &Instruction, alu: Alu, reversed: bool) -> Lifted {
        let [low, high] = [lower, upper].map(|half| {
            let args = [0, 1, 2].map(|index| {
                self.source(inst, index, &half(inst.src[index]), inst.opcode.src[index])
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
        let dst = inst.opcode.dst;
        let select = if dst.bytes() == 2 {
            inst.src[2].select
        } else {
            Select::Whole
        };
        let addend = self.read(
            &Source {
                select,
                ..inst.src[2]
            },
            dst,
        );
        let [a, b] = [0, 1].map(|index| {
            elements(element, inst.src[index], |part, ty| {
                self.source(inst, index, &part, ty)
            })
        });
        sum_products(inst, element, a, b, addend)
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
                .flat_map(|word| elements(element, source, |part, ty| interpret(word, &part, ty)))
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
            let addend = inst.src[2];
            let addend = Source {
                operand: addend.operand.plus(at),
                select,
                abs: addend.upper_neg,
                ..addend
            };
            let sum = sum_products(inst, element, row, column.clone(), self.read(&addend, dst));
            self.write_field(
                inst.dst.plus(at),
                select.field(),
                Fill::Preserve,
                self.finish(inst, sum),
            );
        }
    }
}

fn elements<'a>(
    element: Element,
    source: Source,
    read: impl Fn(Source, Ty) -> Expr<'a>,
) -> Vec<Expr<'a>> {
    let halves = |ty| [lower, upper].map(|half| read(half(source), ty));
    let (width, signed) = match element {
        Element::Half => return halves(Ty::F16).to_vec(),
        Element::BrainHalf => return halves(Ty::U16).map(brain_half_to_float).to_vec(),
        Element::Signed(16) => return halves(Ty::I16).to_vec(),
        Element::Unsigned(16) => return halves(Ty::U16).to_vec(),
        Element::Signed(width) => (width.into(), true),
        Element::Unsigned(width) => (width.into(), false),
        Element::Either(width) => (width.into(), source.neg),
    };
    let word = read(source.operand.into(), Ty::U32);
    (0..32 / width)
        .map(|at| word.field(at * width, width, signed))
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
