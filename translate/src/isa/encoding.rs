//! Where a family puts the fields of its instructions. The names are the ISA manuals'.
//!
//! A field that no family moves is not listed here: the decoder knows its place.

use std::ops::Range;

use super::Table;

/// Some bits of an instruction or a descriptor, counted from the start of its first word.
#[derive(Clone, Copy)]
pub(crate) struct Field(u128);

pub(super) const fn bits(high: u32, low: u32) -> Field {
    Field((2 << high) - (1 << low))
}

pub(super) const fn bit(index: u32) -> Field {
    bits(index, index)
}

impl Field {
    /// A field that the family lacks. It reads as zero.
    pub const ABSENT: Field = Field(0);

    /// A flag that is set if either is.
    pub const fn or(self, other: Field) -> Field {
        Field(self.0 | other.0)
    }

    pub fn first_bit(self) -> u32 {
        self.0.trailing_zeros() % u128::BITS
    }

    pub fn width(self) -> u32 {
        self.0.count_ones()
    }

    pub fn of(self, words: u128) -> u32 {
        ((words & self.0) >> self.first_bit()) as u32
    }

    pub fn signed_of(self, words: u128) -> i32 {
        let unused = 32 - self.width();
        (self.of(words) << unused) as i32 >> unused
    }

    pub fn is_set_in(self, words: u128) -> bool {
        words & self.0 != 0
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Format {
    /// VOP1, VOP2 and VOPC.
    ShortVector,
    /// SOP1, SOP2, SOPK, SOPC and SOPP.
    Scalar,
    Vop3,
    Vop3p,
    Vopd,
    Smem,
    Ds,
    Flat,
    Mubuf,
    Mimg,
}

pub(crate) struct Encodings {
    /// Each format, with the leading bits of its first word and how many those are.
    pub prefixes: &'static [(Format, u32, u32)],
    /// The VOP3 opcode numbers that stand for the opcodes of a short encoding, from its first on.
    pub vop3_promotions: &'static [(Table, Range<u32>)],
    pub has_sdwa: bool,
    pub smem: Smem,
    pub ds: Ds,
    pub flat: Flat,
    pub mubuf: Mubuf,
    pub mimg: Mimg,
}

impl Encodings {
    pub fn format(&self, word: u32) -> Option<Format> {
        let mut prefixes = self.prefixes.iter();
        let found = prefixes.find(|&&(_, prefix, length)| word >> (32 - length) == prefix);
        found.map(|&(format, ..)| format)
    }
}

pub(crate) struct Smem {
    pub opcode: Field,
    pub offset: Field,
    pub soffset: Field,
    /// The cache policy bits that make a load coherent.
    pub glc: Field,
}

pub(crate) struct Ds {
    pub opcode: Field,
    pub gds: Field,
    /// A compare-and-swap has the expected value in DATA0, and the new one in DATA1.
    pub compares_with_data0: bool,
}

/// The flat, scratch and global instructions.
pub(crate) struct Flat {
    pub opcode: Field,
    pub offset: Field,
    pub segment: Field,
    pub glc: Field,
    pub lds: Field,
    pub saddr: Field,
    /// Whether a scratch address has a VGPR. Without this bit, it has one unless it has an SGPR.
    pub sve: Option<Field>,
}

pub(crate) struct Mubuf {
    pub opcode: Field,
    pub offset: Field,
    pub offen: Field,
    pub idxen: Field,
    pub glc: Field,
    pub lds: Field,
    pub tfe: Field,
}

pub(crate) struct Mimg {
    pub opcode: Field,
    /// Bit 7 of the opcode, where it lies apart from the others.
    pub opcode_msb: Field,
    /// How many more words hold address registers.
    pub nsa: Field,
    pub dim: Field,
    pub dmask: Field,
    pub unorm: Field,
    pub glc: Field,
    pub r128: Field,
    pub a16: Field,
    pub d16: Field,
    /// TFE and LWE, which ask for a residency status.
    pub status: Field,
    pub srsrc: Field,
    pub ssamp: Field,
}
