//! A family's opcodes, for reports on the translator.

use super::Instruction;
use crate::isa::Family;
use crate::isa::operation::Op;

/// What translation makes of an opcode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Treatment {
    Translated,
    /// A wait or a hint that no result depends on.
    Dropped,
    Refused,
}

/// One instruction, with no operands, for each opcode of a family.
pub fn opcodes(family: &'static Family) -> impl Iterator<Item = Instruction> {
    family.opcodes().map(Instruction::new)
}

impl Instruction {
    pub fn treatment(&self) -> Treatment {
        match self.opcode.op {
            Op::Nop => Treatment::Dropped,
            Op::Unsupported => Treatment::Refused,
            _ => Treatment::Translated,
        }
    }

    /// Itself, and then the other half of a dual-issue instruction.
    pub fn halves(&self) -> impl Iterator<Item = &Instruction> {
        std::iter::once(self).chain(self.second.as_deref())
    }
}
