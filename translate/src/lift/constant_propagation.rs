//! Constant propagation over registers, for the few values that decide how code is lifted:
//! addresses in the image, the scratch descriptor, MODE and which operands are indexed.
//!
//! A call is taken to preserve the scratch descriptor, as the calling convention says. That it has
//! preserved an address is checked when the kernel goes there.

use std::collections::BTreeMap;

use ironstone_code_object::CodeObject;

use super::mode::{FP_DENORM, FP_ROUND, KnownMode};
use super::relative_moves::IndexedOperands;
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
    pub indexed: IndexedOperands,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum TrackedValue {
    /// The low word of a pointer to this offset in the image.
    Address(u64),
    /// The same, unless a call has changed it since.
    AddressBeforeCall(u64),
    /// The last word of the scratch descriptor.
    Scratch,
}

impl TrackedValue {
    fn after_call(self) -> Self {
        match self {
            TrackedValue::Address(address) => TrackedValue::AddressBeforeCall(address),
            other => other,
        }
    }

    /// Another address, which is as certain as this one.
    fn map_address(self, map: impl FnOnce(u64) -> Option<u64>) -> Option<Self> {
        match self {
            TrackedValue::Address(address) => map(address).map(TrackedValue::Address),
            TrackedValue::AddressBeforeCall(address) => {
                map(address).map(TrackedValue::AddressBeforeCall)
            }
            TrackedValue::Scratch => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Location {
    Sgpr(u16),
    Vgpr(u16),
    /// A spill slot, at an offset from a frame register.
    Stack(Option<u16>, i32),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct State {
    /// By location and lane; a scalar register has lane 0 alone.
    values: BTreeMap<(Location, i32), TrackedValue>,
    mode: KnownMode,
    indexed: IndexedOperands,
    /// Whether [`RETURN_ADDRESS`] may hold a result of arithmetic, and not a copy.
    pub has_computed_return: bool,
}

impl State {
    pub fn on_entry(facts: Facts) -> Self {
        let scratch = facts
            .scratch
            .then_some(((Location::Sgpr(3), 0), TrackedValue::Scratch));
        State {
            values: scratch.into_iter().collect(),
            mode: facts.mode,
            indexed: facts.indexed,
            has_computed_return: false,
        }
    }

    /// Keeps what `other` knows too. Returns whether anything was lost.
    pub fn meet(&mut self, other: &State) -> bool {
        let before = (
            self.values.len(),
            self.mode,
            self.indexed,
            self.has_computed_return,
        );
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
        self.indexed = self.indexed.meet(other.indexed);
        self.has_computed_return |= other.has_computed_return;
        is_less_certain
            || before
                != (
                    self.values.len(),
                    self.mode,
                    self.indexed,
                    self.has_computed_return,
                )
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
            indexed: self.indexed,
            scratch: self.get(descriptor.plus(3), 0) == Some(TrackedValue::Scratch),
        }
    }

    /// The offset in the image that a pair of scalar registers points at.
    pub fn address(&self, operand: Operand) -> Option<u64> {
        match self.get(operand, 0)? {
            TrackedValue::Address(address) | TrackedValue::AddressBeforeCall(address) => {
                Some(address)
            }
            TrackedValue::Scratch => None,
        }
    }

    /// That offset, if a call could have changed the registers since it was known.
    pub fn address_before_call(&self, operand: Operand) -> Option<u64> {
        match self.get(operand, 0)? {
            TrackedValue::AddressBeforeCall(address) => Some(address),
            _ => None,
        }
    }

    pub fn step(&mut self, object: &CodeObject, next: u64, inst: &Instruction) {
        let [a, b, _] = inst.src.map(|source| source.operand);
        let dst = location(inst.dst);
        let in_dst = |lane, known: Option<TrackedValue>| {
            dst.zip(known).map(|(dst, known)| ((dst, lane), known))
        };
        let mut learnt = Vec::new();
        self.indexed = self.indexed.after(inst);
        match (inst.opcode.op, b) {
            (Op::SetRoundMode, _) => self.set_mode_field(FP_ROUND, inst),
            (Op::SetDenormMode, _) => self.set_mode_field(FP_DENORM, inst),
            (Op::SetRegister, _) => self.set_register(inst),
            (Op::GetPc, _) => learnt.extend(in_dst(0, Some(TrackedValue::Address(next)))),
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
            (Op::Scalar(Alu::Move, _) | Op::Vector(Alu::Move) | Op::AccumulatorMove(..), _) => {
                for word in 0..inst.opcode.dst.registers() {
                    learnt.extend(self.copy(location(a.plus(word)), location(inst.dst.plus(word))));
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
                learnt.extend(self.copy(location(a), spill_slot(inst)));
                self.forget(spill_slot(inst));
            }
            _ => {}
        }
        // A pointer's low word is in an even register, so a mask's width does not matter.
        for half in inst.halves() {
            (0..half.opcode.dst.registers())
                .for_each(|word| self.forget(location(half.dst.plus(word))));
            self.forget(location(half.carry));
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

    fn get(&self, operand: Operand, lane: i32) -> Option<TrackedValue> {
        self.values.get(&(location(operand)?, lane)).copied()
    }

    fn copy(
        &self,
        from: Option<Location>,
        to: Option<Location>,
    ) -> impl Iterator<Item = ((Location, i32), TrackedValue)> {
        from.zip(to).into_iter().flat_map(|(from, to)| {
            let lanes = self.values.range((from, 0)..=(from, i32::MAX));
            lanes.map(move |(&(_, lane), &known)| ((to, lane), known))
        })
    }

    fn forget(&mut self, location: Option<Location>) {
        let Some(location) = location else { return };
        while let Some((&place, _)) = self
            .values
            .range((location, i32::MIN)..=(location, i32::MAX))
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
    fn linked_address(&self, object: &CodeObject, inst: &Instruction) -> Option<TrackedValue> {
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

fn location(operand: Operand) -> Option<Location> {
    match operand {
        Operand::Sgpr(index) => Some(Location::Sgpr(index)),
        Operand::Vgpr(index) => Some(Location::Vgpr(index)),
        _ => None,
    }
}

fn spill_slot(inst: &Instruction) -> Option<Location> {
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
        Operand::Null | Operand::Integer(0) => Some(Location::Stack(None, inst.immediate)),
        // The stack and frame pointers. Any other register is a temporary for a far slot.
        Operand::Sgpr(index @ (32 | 33)) => Some(Location::Stack(Some(index), inst.immediate)),
        _ => None,
    }
}
