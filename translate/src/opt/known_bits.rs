//! Which bits of an integer are the same in every lane of every launch.

use super::{Assumptions, launch};
use crate::ir::{Bits, Function, Inst, Op, Value};

pub struct KnownBits {
    bits: Vec<Bits>,
    assumptions: Assumptions,
}

impl KnownBits {
    pub fn new(function: &Function, assumptions: &Assumptions) -> Self {
        let mut this = KnownBits {
            bits: vec![Bits::UNREACHED; function.insts.len()],
            assumptions: *assumptions,
        };
        for round in 0.. {
            let mut changed = false;
            for value in function.values() {
                let (old, inst) = (this.of(value), &function[value]);
                let mut new = this.derive(function, inst).either(old);
                // A counter would lose one high bit a round: keep only its alignment.
                if round > 0 && new != old && inst.op == Op::Phi {
                    let low = if round > 3 {
                        0
                    } else {
                        new.zeros & !new.zeros.wrapping_add(1)
                    };
                    new = Bits {
                        zeros: low | !inst.ty.ones(),
                        ones: 0,
                    };
                }
                changed |= new != old && inst.op == Op::Phi;
                this.bits[value.index()] = new;
            }
            if !changed {
                break;
            }
        }
        this
    }

    pub fn of(&self, value: Value) -> Bits {
        self.bits[value.index()]
    }

    /// Extends the analysis to the instructions made since, none of which may be a phi.
    pub fn extend(&mut self, function: &Function) {
        for inst in &function.insts[self.bits.len()..] {
            self.bits.push(self.derive(function, inst));
        }
    }

    /// Derives a value's bits again, after its operands were replaced.
    pub fn refresh(&mut self, function: &Function, value: Value) {
        self.bits[value.index()] = self.derive(function, &function[value]);
    }

    pub fn derive(&self, function: &Function, inst: &Inst) -> Bits {
        match inst.op {
            Op::Input(input) if inst.ty.is_int() => {
                launch::input_bits(function, &self.assumptions, input).of_type(inst.ty)
            }
            Op::Argument(offset) => {
                launch::argument_bits(function, &self.assumptions, offset).of_type(inst.ty)
            }
            _ => Bits::of_result(inst, |arg| self.of(arg)),
        }
    }
}
