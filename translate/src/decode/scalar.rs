//! The fields of the scalar arithmetic encodings.

use super::{Decoded, Instruction, Operand, Reader, Word};
use crate::isa::Table;
use crate::isa::operation::{Indexing, Op, Ty};

impl Reader<'_> {
    pub(super) fn scalar(&mut self, word: Word) -> Decoded {
        let (table, number) = match word.bits(29, 23) {
            0x7f => (Table::Sopp, word.bits(22, 16)),
            0x7e => (Table::Sopc, word.bits(22, 16)),
            0x7d => (Table::Sop1, word.bits(15, 8)),
            0x60.. => (Table::Sopk, word.bits(27, 23)),
            number => (Table::Sop2, number),
        };
        let opcode = self.opcode(table, number)?;
        let mut inst = Instruction::new(opcode);
        if opcode.dst != Ty::None {
            inst.dst = self.operand(word.bits(22, 16))?;
        }
        match table {
            Table::Sopp => inst.immediate = word.signed_bits(15, 0),
            Table::Sopk => self.scalar_with_constant(word, &mut inst)?,
            _ if opcode.op == Op::SendMessageReturn => inst.immediate = word.bits(7, 0) as i32,
            _ => {
                for (index, low) in [(0, 0), (1, 8)] {
                    if opcode.src[index] != Ty::None {
                        inst.src[index] = self.operand(word.bits(low + 7, low))?.into();
                    }
                }
                if opcode.op == Op::Indexing(Indexing::On) {
                    inst.immediate = word.bits(11, 8) as i32;
                }
                self.implied_source(&mut inst)?;
            }
        }
        Ok(inst)
    }

    fn scalar_with_constant(&mut self, word: Word, inst: &mut Instruction) -> Decoded<()> {
        let register = self.operand(word.bits(22, 16))?;
        inst.immediate = word.signed_bits(15, 0);
        let signed = Operand::Literal(inst.immediate as u32);
        let sources = match (inst.opcode.op, inst.opcode.src) {
            (Op::SetRegister, [Ty::None, ..]) => [Operand::Literal(self.literal()?), Operand::Null],
            (Op::SetRegister, _) => [register, Operand::Null],
            (_, [_, Ty::U32, _]) => [register, Operand::Literal(word.bits(15, 0))],
            (_, [_, Ty::I32, _]) => [register, signed],
            (_, [Ty::I32, ..]) => [signed, Operand::Null],
            _ => return Ok(()),
        };
        [inst.src[0], inst.src[1]] = sources.map(Into::into);
        Ok(())
    }
}
