//! Constant propagation over registers, for the few values that decide how code is lifted:
//! addresses in the image, the scratch descriptor and MODE.
//!
//! A call is taken to preserve the scratch descriptor, as the calling convention says. That it has
//! preserved an address is checked when the kernel goes there.

use std::collections::BTreeMap;

use ironstone_code_object::CodeObject;

use super::mode::{FP_DENORM, FP_ROUND, KnownMode};
use super::scalar::HardwareField;
use crate::decode::{Address, Instruction, Operand};
use crate::isa::operation::{Alu, Carry, Op, Ty};

/// Where the calling convention keeps the return address.
pub(super) const RETURN_ADDRESS: Operand = Operand::Sgpr(30);

/// What is known where an instruction runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Facts {
    pub mode: KnownMode,
    /// The instruction's buffer descriptor is the one for scratch; at a call, `s[0:3]` is.
    pub scratch: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Known {
    /// The low word of a pointer to this offset in the image.
    Address(u64),
    /// The same, unless a call has changed it since.
    AddressBeforeCall(u64),
    /// The last word of the scratch descriptor.
    Scratch,
}

impl Known {
    fn after_call(self) -> Self {
        match self {
            Known::Address(address) => Known::AddressBeforeCall(address),
            other => other,
        }
    }

    /// Another address, which is as certain as this one.
    fn map_address(self, map: impl FnOnce(u64) -> Option<u64>) -> Option<Self> {
        match self {
            Known::Address(address) => map(address).map(Known::Address),
            Known::AddressBeforeCall(address) => map(address).map(Known::AddressBeforeCall),
            Known::Scratch => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Holder {
    Sgpr(u16),
    Vgpr(u16),
    /// A spill slot, at an offset from a frame register.
    Stack(Option<u16>, i32),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct State {
    /// By holder and lane; a scalar register has lane 0 alone.
    values: BTreeMap<(Holder, i32), Known>,
    mode: KnownMode,
    /// Whether [`RETURN_ADDRESS`] may hold a result of arithmetic, and not a copy.
    pub has_computed_return: bool,
}

impl State {
    pub fn on_entry(facts: Facts) -> Self {
        let scratch = facts
            .scratch
            .then_some(((Holder::Sgpr(3), 0), Known::Scratch));
        State {
            values: scratch.into_iter().collect(),
            mode: facts.mode,
            has_computed_return: false,
        }
    }

    /// Keeps what `other` knows too. Returns whether anything was lost.
    pub fn meet(&mut self, other: &State) -> bool {
        let before = (self.values.len(), self.mode, self.has_computed_return);
        let mut is_less_certain = false;
        self.values
            .retain(|place, value| match other.values.get(place) {
                Some(theirs) if theirs == value => true,
                Some(theirs) if theirs.after_call() == value.after_call() => {
                    is_less_certain |= *value != value.after_call();
                    *value = value.after_call();
                    true
                }
                _ => false,
            });
        self.mode = self.mode.union(other.mode);
        self.has_computed_return |= other.has_computed_return;
        is_less_certain || before != (self.values.len(), self.mode, self.has_computed_return)
    }

    pub fn return_from_call(&mut self, mode_from_callees: KnownMode) {
        self.mode = self.mode.union(mode_from_callees);
        self.values
            .values_mut()
            .for_each(|value| *value = value.after_call());
    }

    pub fn facts(&self, inst: &Instruction) -> Facts {
        let descriptor = match inst.address {
            Address::Buffer { descriptor, .. } => descriptor,
            _ => Operand::Sgpr(0),
        };
        Facts {
            mode: self.mode,
            scratch: self.get(descriptor.plus(3), 0) == Some(Known::Scratch),
        }
    }

    /// The offset in the image that a pair of scalar registers points at.
    pub fn address(&self, operand: Operand) -> Option<u64> {
        match self.get(operand, 0)? {
            Known::Address(address) | Known::AddressBeforeCall(address) => Some(address),
            Known::Scratch => None,
        }
    }

    /// That offset, if a call could have changed the registers since it was known.
    pub fn address_before_call(&self, operand: Operand) -> Option<u64> {
        match self.get(operand, 0)? {
            Known::AddressBeforeCall(address) => Some(address),
            _ => None,
        }
    }

    pub fn step(&mut self, object: &CodeObject, next: u64, inst: &Instruction) {
        let [a, b, _] = inst.src.map(|source| source.operand);
        let dst = holder(inst.dst);
        let in_dst =
            |lane, known: Option<Known>| dst.zip(known).map(|(dst, known)| ((dst, lane), known));
        let mut learnt = Vec::new();
        match (inst.opcode.op, b) {
            (Op::SetRoundMode, _) => self.set_mode_field(FP_ROUND, inst),
            (Op::SetDenormMode, _) => self.set_mode_field(FP_DENORM, inst),
            (Op::SetRegister, _) => self.set_register(inst),
            (Op::GetPc, _) => learnt.extend(in_dst(0, Some(Known::Address(next)))),
            (Op::ScalarCarry(carry), _) if inst.opcode.src[2] == Ty::None => {
                let sum = self
                    .get(a, 0)
                    .zip(b.constant())
                    .and_then(|(known, distance)| {
                        let distance = if carry == Carry::Plus {
                            distance
                        } else {
                            -distance
                        };
                        known.map_address(|address| Some(address.wrapping_add_signed(distance)))
                    });
                learnt.extend(in_dst(0, sum));
            }
            (Op::Scalar(Alu::Move, _) | Op::Vector(Alu::Move), _) => {
                for word in 0..inst.opcode.dst.registers() {
                    learnt.extend(self.copy(holder(a.plus(word)), holder(inst.dst.plus(word))));
                }
            }
            (Op::ReadLane, Operand::Integer(lane)) => learnt.extend(in_dst(0, self.get(a, lane))),
            (Op::WriteLane, Operand::Integer(lane)) => {
                learnt.extend(self.copy(dst, dst).filter(|((_, other), _)| *other != lane));
                learnt.extend(in_dst(lane, self.get(a, 0)));
            }
            (Op::Load(_), _) => {
                learnt.extend(self.copy(spill_slot(inst), dst));
                learnt.extend(in_dst(0, self.linked_address(object, inst)));
            }
            (Op::Store(_), _) => {
                learnt.extend(self.copy(holder(a), spill_slot(inst)));
                self.forget(spill_slot(inst));
            }
            _ => {}
        }
        // A pointer's low word is in an even register, so a mask's width does not matter.
        for half in inst.halves() {
            (0..half.opcode.dst.registers())
                .for_each(|word| self.forget(holder(half.dst.plus(word))));
            self.forget(holder(half.carry));
        }
        self.values.extend(learnt);
        let mut written = (0..inst.opcode.dst.registers()).map(|word| inst.dst.plus(word));
        if written.any(|register| register == RETURN_ADDRESS) {
            self.has_computed_return = !matches!(
                inst.opcode.op,
                Op::Scalar(Alu::Move, _)
                    | Op::ReadLane
                    | Op::ReadFirstLane
                    | Op::Load(_)
                    | Op::Flow(_)
            );
        }
    }

    fn get(&self, operand: Operand, lane: i32) -> Option<Known> {
        self.values.get(&(holder(operand)?, lane)).copied()
    }

    fn copy(
        &self,
        from: Option<Holder>,
        to: Option<Holder>,
    ) -> impl Iterator<Item = ((Holder, i32), Known)> {
        from.zip(to).into_iter().flat_map(|(from, to)| {
            let lanes = self.values.range((from, 0)..=(from, i32::MAX));
            lanes.map(move |(&(_, lane), &known)| ((to, lane), known))
        })
    }

    fn forget(&mut self, holder: Option<Holder>) {
        let Some(holder) = holder else { return };
        while let Some((&place, _)) = self
            .values
            .range((holder, i32::MIN)..=(holder, i32::MAX))
            .next()
        {
            self.values.remove(&place);
        }
    }

    fn set_mode_field(&mut self, offset: u32, inst: &Instruction) {
        let bits = i64::from(inst.immediate) << offset;
        self.mode.write(0xf << offset, Some(bits));
    }

    fn set_register(&mut self, inst: &Instruction) {
        let field = HardwareField::of(inst);
        if field.register == HardwareField::MODE {
            let bits = inst.src[0]
                .operand
                .constant()
                .map(|bits| bits << field.offset);
            self.mode.write(field.mask(), bits);
        }
    }

    /// What a scalar load reads from the global offset table. A variable could have changed.
    fn linked_address(&self, object: &CodeObject, inst: &Instruction) -> Option<Known> {
        let Address::Scalar {
            base,
            offset: Operand::Null,
        } = inst.address
        else {
            return None;
        };
        self.get(base, 0)?.map_address(|base| {
            let place = base.wrapping_add_signed(inst.immediate.into());
            let relocations = object.relocations();
            let relocation = &relocations[relocations
                .binary_search_by_key(&place, |entry| entry.address)
                .ok()?];
            let is_variable = object
                .variables()
                .any(|variable| place.wrapping_sub(variable.address) < variable.size);
            (relocation.external.is_none() && !is_variable).then_some(relocation.addend as u64)
        })
    }
}

fn holder(operand: Operand) -> Option<Holder> {
    match operand {
        Operand::Sgpr(index) => Some(Holder::Sgpr(index)),
        Operand::Vgpr(index) => Some(Holder::Vgpr(index)),
        _ => None,
    }
}

fn spill_slot(inst: &Instruction) -> Option<Holder> {
    let (Address::Buffer {
        index: Operand::Null,
        vector: Operand::Null,
        offset: frame,
        ..
    }
    | Address::Scratch {
        vector: Operand::Null,
        base: frame,
    }) = inst.address
    else {
        return None;
    };
    match frame {
        Operand::Null | Operand::Integer(0) => Some(Holder::Stack(None, inst.immediate)),
        // The stack and frame pointers. Any other register is a temporary for a far slot.
        Operand::Sgpr(index @ (32 | 33)) => Some(Holder::Stack(Some(index), inst.immediate)),
        _ => None,
    }
}
