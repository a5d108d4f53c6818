//! The fields of the memory encodings.

use super::{Address, DecodeError, Decoded, Instruction, Operand, Reader, Word};
use crate::isa::Table;
use crate::isa::operation::{Atomic, Op, Opcode, Ty};

/// As a base register, this code means that there is none.
const NO_BASE: u32 = 0x7f;

// The values of the SEG field.
const FLAT: u32 = 0;
const SCRATCH: u32 = 1;
const GLOBAL: u32 = 2;

impl Reader<'_> {
    pub(super) fn smem(&mut self, first: Word) -> Decoded {
        let (fields, words) = (&self.family.encodings.smem, first.followed_by(self.word()?));
        let mut inst = Instruction::new(self.opcode(Table::Smem, fields.opcode.of(words))?);
        if inst.opcode.dst != Ty::None {
            inst.dst = self.operand(first.bits(12, 6))?;
        }
        if let Op::Load(_) | Op::ScalarBufferLoad = inst.opcode.op {
            inst.address = Address::Scalar {
                base: self.operand(first.bits(5, 0) << 1)?,
                offset: self.operand(fields.soffset.of(words))?,
            };
        }
        inst.immediate = fields.offset.signed_of(words);
        inst.coherent = fields.glc.is_set_in(words);
        Ok(inst)
    }

    pub(super) fn ds(&mut self, first: Word) -> Decoded {
        let second = self.word()?;
        let (fields, words) = (&self.family.encodings.ds, first.followed_by(second));
        let opcode = self.opcode(Table::Ds, fields.opcode.of(words))?;
        let mut inst = with_data(opcode, second.vgpr(24), [second.vgpr(8), second.vgpr(16)]);
        if fields.compares_with_data0 && opcode.op == Op::Atomic(Atomic::CompareExchange) {
            inst.src.swap(0, 1);
        }
        inst.immediate = first.bits(15, 0) as i32;
        let vector = match opcode.op {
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
        let second = self.word()?;
        let (fields, words) = (&self.family.encodings.flat, first.followed_by(second));
        let opcode = self.opcode(Table::Vmem, fields.opcode.of(words))?;
        let glc = fields.glc.is_set_in(words);
        let mut inst = vector_memory(opcode, second.vgpr(24), second.vgpr(8), glc);
        inst.immediate = fields.offset.signed_of(words);
        let (segment, base_code) = (fields.segment.of(words), fields.saddr.of(words));
        let base = if base_code == NO_BASE {
            Operand::Null
        } else {
            self.operand(base_code)?
        };
        let has_vector = match (segment, fields.sve) {
            (SCRATCH, Some(sve)) => sve.is_set_in(words),
            (SCRATCH, None) => base == Operand::Null && base_code != NO_BASE,
            _ => !matches!(opcode.op, Op::LoadAddTid | Op::StoreAddTid),
        };
        let vector = if has_vector {
            second.vgpr(0)
        } else {
            Operand::Null
        };
        inst.address = match (segment, fields.lds.is_set_in(words)) {
            (FLAT, false) => Address::Flat(vector),
            (SCRATCH, false) => Address::Scratch { base, vector },
            (GLOBAL, false) => Address::Global { base, vector },
            _ => return Err(DecodeError::Encoding(first.0)),
        };
        Ok(inst)
    }

    pub(super) fn mubuf(&mut self, first: Word) -> Decoded {
        let second = self.word()?;
        let (fields, words) = (&self.family.encodings.mubuf, first.followed_by(second));
        let number = fields.opcode.of(words);
        let opcode = self
            .opcode(Table::Vmem, number)
            .or(self.opcode(Table::Buffer, number))?;
        if fields.lds.or(fields.tfe).is_set_in(words) {
            return Err(DecodeError::Encoding(first.0));
        }
        let [has_offset, has_index, glc] =
            [fields.offen, fields.idxen, fields.glc].map(|flag| flag.is_set_in(words));
        let mut inst = vector_memory(opcode, second.vgpr(8), second.vgpr(8), glc);
        inst.immediate = fields.offset.of(words) as i32;
        inst.address = Address::Buffer {
            descriptor: self.operand(second.bits(20, 16) << 2)?,
            index: if has_index {
                second.vgpr(0)
            } else {
                Operand::Null
            },
            vector: if has_offset {
                second.vgpr(0).plus(has_index.into())
            } else {
                Operand::Null
            },
            offset: match opcode.op {
                Op::Acquire(_) | Op::Nop => Operand::Null,
                _ => self.operand(second.bits(31, 24))?,
            },
        };
        Ok(inst)
    }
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

/// The GLC bit makes a load coherent, and an atomic return the old value.
pub(super) fn vector_memory(
    opcode: &'static Opcode,
    dst: Operand,
    data: Operand,
    glc: bool,
) -> Instruction {
    let mut inst = with_data(opcode, dst, [data, data.plus(opcode.src[0].registers())]);
    match opcode.op {
        Op::Atomic(_) if !glc => inst.dst = Operand::Null,
        _ => inst.coherent = glc,
    }
    inst
}
