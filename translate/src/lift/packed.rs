//! Arithmetic on several narrow elements in each register.

use super::convert::{brain_half_to_float, float_to_brain_half};
use super::expr::Expr;
use super::integer::saturate;
use super::{Lifted, Wave, float};
use crate::decode::opcode::{Alu, Element, Part, Ty};
use crate::decode::{Fill, Instruction, Select, Source};

impl<'a> Wave<'a> {
    pub(super) fn packed(&self, inst: &Instruction, alu: Alu, reversed: bool) -> Lifted {
        let [low, high] = [lower, upper].map(|half| {
            let args = [0, 1, 2].map(|index| {
                self.source(inst, index, &half(inst.src[index]), inst.opcode.src[index])
            });
            Ok(self.finish(inst, self.apply(inst, alu, reversed, args)?))
        });
        self.write(inst.dst, low?.join(high?));
        Ok(())
    }

    pub(super) fn mixed(&self, inst: &Instruction, part: Part) -> Lifted {
        let args = [0, 1, 2].map(|index| {
            let source = &inst.src[index];
            self.source(
                inst,
                index,
                source,
                if source.select == Select::Whole {
                    Ty::F32
                } else {
                    Ty::F16
                },
            )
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
        let addend = Source {
            select: if dst.bytes() == 2 {
                inst.src[2].select
            } else {
                Select::Whole
            },
            ..inst.src[2]
        };
        let addend = self.read(&addend, dst);
        let [a, b] = [0, 1].map(|index| self.elements(inst, index, element));
        let pairs = a.into_iter().zip(b);
        let accumulate = |sum, (a, b): (Expr<'a>, Expr<'a>)| a.fma(b, sum);
        match (element, dst) {
            (Element::BrainHalf, Ty::U16) => {
                float_to_brain_half(pairs.fold(brain_half_to_float(addend), accumulate))
            }
            (Element::Half | Element::BrainHalf, _) => pairs.fold(addend, accumulate),
            _ if inst.clamp => {
                let signed = dst.is_signed();
                saturate(
                    pairs.fold(addend.widen(signed), |sum, (a, b)| {
                        sum + a.widen(signed) * b.widen(signed)
                    }),
                    dst,
                )
            }
            _ => pairs.fold(addend, |sum, (a, b)| sum + a * b),
        }
    }

    fn elements(&self, inst: &Instruction, index: usize, element: Element) -> Vec<Expr<'a>> {
        let source = inst.src[index];
        let halves = |ty| {
            [lower, upper]
                .map(|half| self.source(inst, index, &half(source), ty))
                .to_vec()
        };
        let (width, signed) = match element {
            Element::Half => return halves(Ty::F16),
            Element::BrainHalf => {
                return halves(Ty::U16)
                    .into_iter()
                    .map(brain_half_to_float)
                    .collect();
            }
            Element::Signed(16) => return halves(Ty::I16),
            Element::Unsigned(16) => return halves(Ty::U16),
            Element::Signed(width) => (width.into(), true),
            Element::Unsigned(width) => (width.into(), false),
            Element::Either(width) => (width.into(), source.neg),
        };
        let word = self.source(inst, index, &source.operand.into(), Ty::U32);
        (0..32 / width)
            .map(|at| word.field(at * width, width, signed))
            .collect()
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
