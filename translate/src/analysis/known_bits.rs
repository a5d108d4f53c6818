//! Which bits of an integer are the same in every lane of every launch.

use crate::Assumptions;
use crate::ir::{Bits, Function, Input, Inst, Op, Value};

const MAX_WORKGROUP_SIZE: u32 = 1024;
const KERNARG_ALIGNMENT: u64 = 16;

/// After this many changes, nothing is known of a phi.
const MAX_WIDENINGS: u8 = 4;

#[derive(Clone)]
pub struct KnownBits {
    bits: Vec<Bits>,
    assumptions: Assumptions,
}

impl KnownBits {
    pub fn new(function: &Function, assumptions: Assumptions) -> Self {
        Self::with_leaves(function, assumptions, |_| None)
    }

    /// For a generator, which writes zero for [`Op::Undef`] and knows more of some inputs.
    pub fn as_generated(function: &Function, input: impl Fn(Op) -> Option<Bits>) -> Self {
        Self::with_leaves(function, Assumptions::default(), |op| match op {
            Op::Undef => Some(Bits::exactly(0)),
            Op::Input(_) | Op::Argument(_) => input(op),
            _ => None,
        })
    }

    /// With the bits that `leaf` gives for an operation, whatever its operands are.
    pub(crate) fn with_leaves(
        function: &Function,
        assumptions: Assumptions,
        leaf: impl Fn(Op) -> Option<Bits>,
    ) -> Self {
        let mut this = KnownBits {
            bits: vec![Bits::UNREACHED; function.insts.len()],
            assumptions,
        };
        let mut widenings = vec![0; function.insts.len()];
        // When each value last changed, counting visits.
        let (mut changes, mut now) = (vec![0; function.insts.len()], 0);
        let visits_in_a_round = function.value_count();
        for round in 0.. {
            let mut changed = false;
            for value in function.values() {
                let (old, inst) = (this.of(value), &function[value]);
                now += 1;
                let is_seen = |arg: &Value| changes[arg.index()] + visits_in_a_round < now;
                if round > 0 && inst.args.iter().all(is_seen) {
                    continue;
                }
                let given = leaf(inst.op).map(|bits| bits.of_type(inst.ty));
                let mut new = (given.unwrap_or_else(|| this.derive(function, inst))).either(old);
                // A counter would lose one high bit a round: keep only its alignment.
                if round > 0 && new != old && inst.op == Op::Phi {
                    widenings[value.index()] += 1;
                    let low = match widenings[value.index()] < MAX_WIDENINGS {
                        true => new.zeros & !new.zeros.wrapping_add(1),
                        false => 0,
                    };
                    new = Bits::among(!low).of_type(inst.ty);
                }
                if new != old {
                    changed |= inst.op == Op::Phi;
                    (this.bits[value.index()], changes[value.index()]) = (new, now);
                }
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
                input_bits(function, &self.assumptions, input).of_type(inst.ty)
            }
            Op::Argument(offset) => {
                argument_bits(function, &self.assumptions, offset).of_type(inst.ty)
            }
            _ => Bits::of_result(inst, |arg| self.of(arg)),
        }
    }
}

fn input_bits(function: &Function, assumptions: &Assumptions, input: Input) -> Bits {
    let size = |axis: u8| {
        assumptions
            .workgroup_size
            .map_or(MAX_WORKGROUP_SIZE, |size| size[usize::from(axis)])
    };
    match input {
        Input::LocalId(axis @ ..2) if assumptions.ids_vary && size(axis) == 1 => Bits::at_most(1),
        Input::LocalId(axis) => Bits::at_most(size(axis).saturating_sub(1).into()),
        Input::LaneId => Bits::at_most((function.facts.wave_size - 1).into()),
        Input::KernargAddress => Bits::multiple_of(KERNARG_ALIGNMENT),
        _ => Bits::UNKNOWN,
    }
}

fn argument_bits(function: &Function, assumptions: &Assumptions, word: u32) -> Bits {
    let mut bits = Bits::UNKNOWN;
    let Some(sizes) = assumptions.workgroup_size else {
        return bits;
    };
    let facts = &function.facts;
    let fields = facts
        .hidden_group_size
        .into_iter()
        .zip(sizes)
        .chain(facts.hidden_remainder.into_iter().zip([0; 3]));
    for (offset, value) in fields {
        if let Some(offset) = offset.filter(|offset| offset & !2 == word) {
            bits.ones |= u64::from(value & 0xffff) << (offset % 4 * 8);
            bits.zeros |= u64::from(!value & 0xffff) << (offset % 4 * 8);
        }
    }
    bits
}
