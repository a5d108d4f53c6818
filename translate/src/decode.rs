//! Reads machine code into instructions.
//!
//! A family of ISAs decides where an instruction's fields lie and how its opcodes are numbered.
//! An [`Instruction`] shows neither, so its meaning is written once for all families.

mod catalogue;
pub(crate) mod image;
mod instruction;
mod memory;
pub(crate) mod opcode;
mod print;
mod scalar;
mod tables;
mod vector;

pub use catalogue::{Treatment, opcodes};
pub use instruction::Instruction;
pub(crate) use instruction::{Address, Dpp, EXEC, Fill, Lanes, M0, Operand, Select, Source, VCC};

use opcode::{Op, Opcode};
use tables::Table;

/// ISAs that share their encodings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Family {
    /// RDNA 2.
    Gfx10,
    /// RDNA 3 and 3.5.
    Gfx11,
}

/// The processors whose code can be translated, the best tested first.
pub const ISAS: [(&str, Family); 16] = [
    ("gfx1030", Family::Gfx10),
    ("gfx1031", Family::Gfx10),
    ("gfx1032", Family::Gfx10),
    ("gfx1033", Family::Gfx10),
    ("gfx1034", Family::Gfx10),
    ("gfx1035", Family::Gfx10),
    ("gfx1036", Family::Gfx10),
    ("gfx10-3-generic", Family::Gfx10),
    ("gfx1100", Family::Gfx11),
    ("gfx1101", Family::Gfx11),
    ("gfx1102", Family::Gfx11),
    ("gfx1103", Family::Gfx11),
    ("gfx1150", Family::Gfx11),
    ("gfx1151", Family::Gfx11),
    ("gfx1152", Family::Gfx11),
    ("gfx11-generic", Family::Gfx11),
];

impl Family {
    const COUNT: usize = 2;

    /// The family of a processor such as `gfx1030`, if it is one of [`ISAS`].
    pub fn of(processor: &str) -> Option<Self> {
        ISAS.iter()
            .find(|(name, _)| *name == processor)
            .map(|&(_, family)| family)
    }
}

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
pub fn decode(family: Family, bytes: &[u8]) -> Result<Instruction, DecodeError> {
    let mut reader = Reader {
        family,
        bytes,
        consumed: 0,
        literal: None,
    };
    let word = reader.word()?;
    let mut instruction = match (word.bits(31, 26), family) {
        (0x00..=0x1f, _) => reader.short_vector(word),
        (0x20..=0x2f, _) => reader.scalar(word),
        (0x32, Family::Gfx11) => reader.dual(word),
        (0x33, _) if word.bits(25, 24) == 0 => reader.packed(word),
        (0x35, _) => reader.long_vector(word),
        (0x36, _) => reader.shared(word),
        (0x37, _) => reader.flat(word),
        (0x38, _) => reader.buffer(word),
        (0x3c, _) => reader.image(word),
        (0x3d, _) => reader.scalar_memory(word),
        _ => Err(DecodeError::Encoding(word.0)),
    }?;
    instruction.size = reader.consumed as u8;
    Ok(instruction)
}

/// The offset of each word of `text` that reads as `s_getpc_b64`.
pub(crate) fn find_get_pc(family: Family, text: &[u8]) -> impl Iterator<Item = usize> {
    const SOP1: u32 = 0x17d;
    let is_get_pc = move |word: Word| {
        word.bits(31, 23) == SOP1
            && tables::lookup(family, Table::Sop1, word.bits(15, 8))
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

struct Reader<'a> {
    family: Family,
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
            Op::FmaLiteral(index) => {
                inst.src[2] = inst.src[1];
                inst.src[usize::from(index)] = Operand::Literal(self.literal()?).into();
            }
            _ => {}
        }
        Ok(())
    }

    fn opcode(&self, table: Table, number: u32) -> Decoded<&'static Opcode> {
        tables::lookup(self.family, table, number).ok_or_else(|| DecodeError::Opcode {
            encoding: format!("{table:?}").to_uppercase(),
            number,
        })
    }

    fn operand(&mut self, code: u32) -> Decoded<Operand> {
        Ok(match (code, self.family) {
            (124, Family::Gfx10) | (125, Family::Gfx11) => Operand::Sgpr(M0),
            (124 | 125, _) => Operand::Null,
            (0..=127, _) => Operand::Sgpr(code as u16),
            (128..=192, _) => Operand::Integer(code as i32 - 128),
            (193..=208, _) => Operand::Integer(192 - code as i32),
            (235..=238, _) => Operand::Aperture {
                private: code >= 237,
                limit: code & 1 == 0,
            },
            (240..=248, _) => Operand::Float(code as u8 - 240),
            (251, _) => Operand::VccIsZero,
            (252, _) => Operand::ExecIsZero,
            (253, _) => Operand::Scc,
            (255, _) => Operand::Literal(self.literal()?),
            (256.., _) => Operand::Vgpr(code as u16 - 256),
            _ => return Err(DecodeError::Operand(code)),
        })
    }
}
