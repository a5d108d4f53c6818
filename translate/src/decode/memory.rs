//! The fields of the memory encodings.

use super::{Address, DecodeError, Decoded, Instruction, Operand, Reader, Word, vgpr};
use crate::isa::Table;
use crate::isa::encoding::{Field, Policy};
use crate::isa::operation::{Atomic, Op, Opcode, Ty};

/// As a base register, this code means that there is none.
const NO_BASE: u32 = 0x7f;

// The values of the SEG field.
const FLAT: u32 = 0;
const SCRATCH: u32 = 1;
const GLOBAL: u32 = 2;

impl Reader<'_> {
    pub(super) fn smem(&mut self, first: Word) -> Decoded {
        let (fields, words) = (&self.family.encodings.smem, self.words(first, 2)?);
        let opcode = self.opcode(Table::Smem, fields.opcode.of(words))?;
        if (opcode.dst, opcode.src[0]) == (Ty::None, Ty::None) {
            return Ok(Instruction::new(opcode));
        }
        let data = self.operand(first.bits(12, 6))?;
        let mut inst = with_policy(opcode, data, data, &fields.policy, words);
        if opcode.op == Op::Clock {
            return Ok(inst);
        }
        let enables = fields.offset_enables;
        let [has_number, has_soffset] =
            enables.map_or([true; 2], |it| it.map(|bit| bit.is_set_in(words)));
        let offset = match (has_soffset, has_number) {
            (true, _) => self.operand(fields.soffset.of(words))?,
            (false, true) => Operand::Null,
            (false, false) => self.operand(fields.offset.of(words) & 0x7f)?,
        };
        let base = self.operand(first.bits(5, 0) << 1)?;
        inst.address = Address::Scalar { base, offset };
        if has_number {
            inst.immediate = fields.offset.signed_of(words);
        }
        Ok(inst)
    }

    pub(super) fn ds(&mut self, first: Word) -> Decoded {
        let (fields, second) = (&self.family.encodings.ds, self.word()?);
        let words = u128::from(first.0);
        let opcode = self.opcode(Table::Ds, fields.opcode.of(words))?;
        let [dst, data @ ..] =
            [24, 8, 16].map(|low| second.vgpr(low).accumulator_if(fields.acc.is_set_in(words)));
        let mut inst = with_data(opcode, dst, data);
        if fields.compares_with_data0 && opcode.op == Op::Atomic(Atomic::CompareExchange) {
            inst.src.swap(0, 1);
        }
        inst.immediate = first.bits(15, 0) as i32;
        let vector = match opcode.op {
            Op::Nop if fields.gds.is_set_in(words) => second.vgpr(0),
            Op::LoadAddTid | Op::StoreAddTid | Op::Append(_) | Op::Nop => Operand::Null,
            _ => second.vgpr(0),
        };
        inst.address = if fields.gds.is_set_in(words) {
            Address::GlobalDataShare(vector)
        } else {
            Address::Shared(vector)
        };
        Ok(inst)
    }

    pub(super) fn flat(&mut self, first: Word) -> Decoded {
        let fields = &self.family.encodings.flat;
        let words = self.words(first, fields.words)?;
        let opcode = self.opcode(Table::Vmem, fields.opcode.of(words))?;
        let [dst, data] = [fields.vdst, fields.vdata].map(|field| vgpr(words, field, fields.acc));
        let mut inst = with_policy(opcode, dst, data, &fields.policy, words);
        if fields.lds.is_set_in(words) || opcode.op == Op::LoadToShared {
            inst = to_shared(inst, first)?;
        }
        inst.immediate = fields.offset.signed_of(words);
        let (segment, base_code) = (fields.segment.of(words), fields.saddr.of(words));
        let base = if base_code == NO_BASE {
            Operand::Null
        } else {
            self.operand(base_code)?
        };
        let has_vector = match (segment, fields.sve) {
            (SCRATCH, Some(sve)) => sve.is_set_in(words),
            (SCRATCH, None) => base_code == fields.off,
            _ => !matches!(opcode.op, Op::LoadAddTid | Op::StoreAddTid),
        };
        let vector = if has_vector {
            vgpr(words, fields.vaddr, Field::ABSENT)
        } else {
            Operand::Null
        };
        inst.address = match segment {
            FLAT => Address::Flat(vector),
            SCRATCH => Address::Scratch { base, vector },
            GLOBAL => Address::Global { base, vector },
            _ => return Err(DecodeError::Encoding(first.0)),
        };
        Ok(inst)
    }

    pub(super) fn mubuf(&mut self, first: Word) -> Decoded {
        let fields = &self.family.encodings.mubuf;
        let words = self.words(first, fields.words)?;
        let number = fields.opcode.of(words);
        let opcode = self
            .opcode(Table::Buffer, number)
            .or_else(|_| self.opcode(Table::Vmem, number))?;
        if fields.tfe.is_set_in(words) {
            return Err(DecodeError::Encoding(first.0));
        }
        let [has_offset, has_index] =
            [fields.offen, fields.idxen].map(|flag| flag.is_set_in(words));
        let data = vgpr(words, fields.vdata, fields.acc);
        let mut inst = with_policy(opcode, data, data, &fields.policy, words);
        if fields.lds.is_set_in(words) {
            inst = to_shared(inst, first)?;
        }
        inst.immediate = fields.offset.of(words) as i32;
        let vaddr = vgpr(words, fields.vaddr, Field::ABSENT);
        inst.address = Address::Buffer {
            descriptor: self.operand(fields.srsrc.of(words) << 2)?,
            index: if has_index { vaddr } else { Operand::Null },
            vector: if has_offset {
                vaddr.plus(has_index.into())
            } else {
                Operand::Null
            },
            offset: match opcode.op {
                Op::Acquire(_) | Op::Release | Op::Nop => Operand::Null,
                _ => self.operand(fields.soffset.of(words))?,
            },
        };
        Ok(inst)
    }
}

fn to_shared(mut inst: Instruction, first: Word) -> Decoded {
    let (Op::Load(_) | Op::LoadToShared) = inst.opcode.op else {
        return Err(DecodeError::Encoding(first.0));
    };
    (inst.to_shared, inst.dst) = (true, Operand::Null);
    Ok(inst)
}

fn with_data(opcode: &'static Opcode, dst: Operand, data: [Operand; 2]) -> Instruction {
    let mut inst = Instruction::new(opcode);
    if opcode.dst != Ty::None {
        inst.dst = dst;
    }
    for ((source, ty), operand) in inst.src.iter_mut().zip(opcode.src).zip(data) {
        if ty != Ty::None {
            *source = operand.into();
        }
    }
    inst
}

/// An instruction whose data is one tuple, with what its cache policy bits say.
pub(super) fn with_policy(
    opcode: &'static Opcode,
    dst: Operand,
    data: Operand,
    policy: &Policy,
    words: u128,
) -> Instruction {
    let mut inst = with_data(opcode, dst, [data, data.plus(opcode.src[0].registers())]);
    match opcode.op {
        Op::Atomic(_) | Op::ScalarBufferAtomic(_) if !policy.returns.is_set_in(words) => {
            inst.dst = Operand::Null
        }
        _ => inst.coherent = policy.coherent.is_set_in(words),
    }
    inst.is_local = (policy.device_scope).is_some_and(|field| !field.is_set_in(words));
    inst
}
