//! Reads machine code into instructions.
//!
//! The [`Family`] says where an instruction's fields lie and how its opcodes are numbered.
//! An [`Instruction`] shows neither, so its meaning is written once for all families.

mod catalogue;
pub(crate) mod image;
mod instruction;
mod matrix;
mod memory;
mod print;
mod scalar;
mod vector;

pub use catalogue::{Treatment, opcodes};
pub use instruction::Instruction;
pub(crate) use instruction::{
    Address, Dpp, DppControl, EXEC, FIRST_AGPR, M0, Mfma, Operand, Select, Source, TTMP0,
    UnusedBits, VCC,
};

use crate::isa::encoding::{Field, Format};
use crate::isa::operation::{Op, Opcode};
use crate::isa::{Family, Table};

/// Why bytes are not an instruction.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DecodeError {
    #[error("the code ends inside an instruction")]
    Truncated,
    #[error("the word {0:#010x} starts no compute instruction")]
    Encoding(u32),
    #[error("{encoding} opcode {number} is unknown")]
    Opcode { encoding: String, number: u32 },
    #[error("operand {0} is reserved")]
    Operand(u32),
}

/// Decodes the instruction at the start of `bytes`.
pub fn decode(family: &'static Family, bytes: &[u8]) -> Result<Instruction, DecodeError> {
    let mut reader = Reader {
        family,
        bytes,
        consumed: 0,
        literal: None,
    };
    let word = reader.word()?;
    let format = family.encodings.format(word.0);
    let mut instruction = match format.ok_or(DecodeError::Encoding(word.0))? {
        Format::ShortVector => reader.short_vector(word),
        Format::Scalar => reader.scalar(word),
        Format::Vop3 => reader.vop3(word),
        Format::Vop3p => reader.vop3p(word),
        Format::Vopd => reader.vopd(word),
        Format::Smem => reader.smem(word),
        Format::Ds => reader.ds(word),
        Format::Flat => reader.flat(word),
        Format::Mubuf => reader.mubuf(word),
        Format::Mimg => reader.mimg(word, &family.encodings.mimg),
        Format::Vsample => reader.mimg(word, &family.encodings.vsample),
    }?;
    instruction.size = reader.consumed as u8;
    Ok(instruction)
}

/// The offset of each word of `text` that reads as `s_getpc_b64`.
pub(crate) fn find_get_pc(family: &'static Family, text: &[u8]) -> impl Iterator<Item = usize> {
    const SOP1: u32 = 0x17d;
    let is_get_pc = move |word: Word| {
        word.bits(31, 23) == SOP1
            && family
                .opcode(Table::Sop1, word.bits(15, 8))
                .is_some_and(|opcode| opcode.op == Op::GetPc)
    };
    let words = text.as_chunks().0.iter().enumerate();
    words.filter_map(move |(index, &word)| {
        is_get_pc(Word(u32::from_le_bytes(word))).then_some(4 * index)
    })
}

type Decoded<T = Instruction> = Result<T, DecodeError>;

#[derive(Clone, Copy)]
struct Word(u32);

impl Word {
    fn bits(self, high: u32, low: u32) -> u32 {
        self.0 << (31 - high) >> (31 - high + low)
    }

    fn signed_bits(self, high: u32, low: u32) -> i32 {
        (self.0 << (31 - high)) as i32 >> (31 - high + low)
    }

    fn bit(self, index: u32) -> bool {
        self.bits(index, index) != 0
    }

    fn vgpr(self, low: u32) -> Operand {
        Operand::Vgpr(self.bits(low + 7, low) as u16)
    }
}

/// The vector register in a field, or the accumulation register if `acc` is set.
fn vgpr(words: u128, field: Field, acc: Field) -> Operand {
    Operand::Vgpr(field.of(words) as u16).accumulator_if(acc.is_set_in(words))
}

struct Reader<'a> {
    family: &'static Family,
    bytes: &'a [u8],
    consumed: usize,
    literal: Option<u32>,
}

impl Reader<'_> {
    fn word(&mut self) -> Decoded<Word> {
        let bytes = self.bytes[self.consumed..]
            .first_chunk()
            .ok_or(DecodeError::Truncated)?;
        self.consumed += 4;
        Ok(Word(u32::from_le_bytes(*bytes)))
    }

    /// `count` words, of which `first` has been read, for a [`Field`] to be read from.
    fn words(&mut self, first: Word, count: usize) -> Decoded<u128> {
        (1..count).try_fold(first.0.into(), |words: u128, at| {
            Ok(words | u128::from(self.word()?.0) << (32 * at))
        })
    }

    /// The word after the instruction's own, which all its literal operands share.
    fn literal(&mut self) -> Decoded<u32> {
        if self.literal.is_none() {
            self.literal = Some(self.word()?.0);
        }
        self.literal.ok_or(DecodeError::Truncated)
    }

    /// Supplies the source of a multiply-add that has no field.
    fn implied_source(&mut self, inst: &mut Instruction) -> Decoded<()> {
        match inst.opcode.op {
            Op::Accumulate(_) | Op::PackedAccumulate(_) => inst.src[2] = inst.dst.into(),
            Op::FmaLiteral(index) | Op::MadLiteral(index) => {
                inst.src[2] = inst.src[1];
                inst.src[usize::from(index)] = Operand::Literal(self.literal()?).into();
            }
            _ => {}
        }
        Ok(())
    }

    fn opcode(&self, table: Table, number: u32) -> Decoded<&'static Opcode> {
        self.family
            .opcode(table, number)
            .ok_or_else(|| DecodeError::Opcode {
                encoding: format!("{table:?}").to_uppercase(),
                number,
            })
    }

    fn operand(&mut self, code: u32) -> Decoded<Operand> {
        Ok(match code {
            _ if code == self.family.registers.m0 => Operand::Sgpr(M0),
            _ if code == self.family.registers.null => Operand::Null,
            0..=127 => Operand::Sgpr(code as u16),
            128..=192 => Operand::Integer(code as i32 - 128),
            193..=208 => Operand::Integer(192 - code as i32),
            235..=238 => Operand::Aperture {
                private: code >= 237,
                limit: code & 1 == 0,
            },
            240..=248 => Operand::Float(code as u8 - 240),
            251 => Operand::VccIsZero,
            252 => Operand::ExecIsZero,
            253 => Operand::Scc,
            255 => Operand::Literal(self.literal()?),
            256.. => Operand::Vgpr(code as u16 - 256),
            _ => return Err(DecodeError::Operand(code)),
        })
    }
}
