//! The fields of the memory encodings.

use super::opcode::{Atomic, Op, Opcode, Ty};
use super::tables::Table;
use super::{Address, DecodeError, Decoded, Family, Instruction, Operand, Reader, Word};

/// As a base register, this code means that there is none.
const NO_BASE: u32 = 0x7f;

impl Reader<'_> {
    pub(super) fn scalar_memory(&mut self, first: Word) -> Decoded {
        let second = self.word()?;
        let mut inst = Instruction::new(self.opcode(Table::Smem, first.bits(25, 18))?);
        if inst.opcode.dst != Ty::None {
            inst.dst = self.operand(first.bits(12, 6))?;
        }
        if let Op::Load(_) | Op::ScalarBufferLoad = inst.opcode.op {
            inst.address = Address::Scalar {
                base: self.operand(first.bits(5, 0) << 1)?,
                offset: self.operand(second.bits(31, 25))?,
            };
        }
        inst.immediate = second.signed_bits(20, 0);
        inst.coherent = match self.family {
            Family::Gfx10 => first.bit(16) || first.bit(14),
            Family::Gfx11 => first.bit(14),
        };
        Ok(inst)
    }

    pub(super) fn shared(&mut self, first: Word) -> Decoded {
        let second = self.word()?;
        let opcode = self.opcode(Table::Ds, first.bits(25, 18))?;
        let mut inst = with_data(opcode, second.vgpr(24), [second.vgpr(8), second.vgpr(16)]);
        if self.family == Family::Gfx10 && opcode.op == Op::Atomic(Atomic::CompareExchange) {
            inst.src.swap(0, 1);
        }
        inst.immediate = first.bits(15, 0) as i32;
        let vector = match opcode.op {
            Op::LoadByLane | Op::StoreByLane | Op::Append(_) | Op::Nop => Operand::Null,
            _ => second.vgpr(0),
        };
        inst.address = if first.bit(17) {
            Address::DeviceShared(vector)
        } else {
            Address::Shared(vector)
        };
        Ok(inst)
    }

    pub(super) fn flat(&mut self, first: Word) -> Decoded {
        let second = self.word()?;
        let opcode = self.opcode(Table::Vmem, first.bits(24, 18))?;
        let (offset, segment, glc, to_shared) = match self.family {
            Family::Gfx10 => (
                first.signed_bits(11, 0),
                first.bits(15, 14),
                16,
                first.bit(13),
            ),
            Family::Gfx11 => (first.signed_bits(12, 0), first.bits(17, 16), 14, false),
        };
        let mut inst = vector_memory(opcode, second.vgpr(24), second.vgpr(8), first.bit(glc));
        inst.immediate = offset;
        let base_code = second.bits(22, 16);
        let base = if base_code == NO_BASE {
            Operand::Null
        } else {
            self.operand(base_code)?
        };
        let has_vector = match (segment, self.family) {
            (1, Family::Gfx10) => base == Operand::Null && base_code != NO_BASE,
            (1, Family::Gfx11) => second.bit(23),
            _ => !matches!(opcode.op, Op::LoadByLane | Op::StoreByLane),
        };
        let vector = if has_vector {
            second.vgpr(0)
        } else {
            Operand::Null
        };
        inst.address = match (segment, to_shared) {
            (0, false) => Address::Flat(vector),
            (1, false) => Address::Scratch { base, vector },
            (2, false) => Address::Global { base, vector },
            _ => return Err(DecodeError::Encoding(first.0)),
        };
        Ok(inst)
    }

    pub(super) fn buffer(&mut self, first: Word) -> Decoded {
        let second = self.word()?;
        let number = first.bits(25, 18);
        let opcode = self
            .opcode(Table::Vmem, number)
            .or(self.opcode(Table::Buffer, number))?;
        let (has_offset, has_index, is_for_graphics) = match self.family {
            Family::Gfx10 => (
                first.bit(12),
                first.bit(13),
                first.bit(16) || second.bit(23),
            ),
            Family::Gfx11 => (second.bit(22), second.bit(23), second.bit(21)),
        };
        if is_for_graphics {
            return Err(DecodeError::Encoding(first.0));
        }
        let mut inst = vector_memory(opcode, second.vgpr(8), second.vgpr(8), first.bit(14));
        inst.immediate = first.bits(11, 0) as i32;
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
                Op::Invalidate(_) => Operand::Null,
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
