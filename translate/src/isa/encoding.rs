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
    /// RDNA 4's image instructions that have a sampler.
    Vsample,
}

pub(crate) struct Encodings {
    /// Each format, with the leading bits of its first word and how many those are.
    pub prefixes: &'static [(Format, u32, u32)],
    /// The VOP3 opcode numbers that stand for the opcodes of a short encoding, from its first on.
    pub vop3_promotions: &'static [(Table, Range<u32>)],
    pub has_sdwa: bool,
    /// The VOP3 opcode numbers that clear the high half beside a 16-bit result. If there are any,
    /// VOP1 and VOP2 do so too.
    pub clears_high_half: Range<u32>,
    /// Whether an MFMA's C and D are accumulation registers. Without this bit they always are.
    pub acc_cd: Option<Field>,
    pub smem: Smem,
    pub ds: Ds,
    pub flat: Flat,
    pub mubuf: Mubuf,
    pub mimg: Mimg,
    pub vsample: Mimg,
}

impl Encodings {
    pub fn format(&self, word: u32) -> Option<Format> {
        let mut prefixes = self.prefixes.iter();
        let found = prefixes.find(|&&(_, prefix, length)| word >> (32 - length) == prefix);
        found.map(|&(format, ..)| format)
    }
}

/// What an access's cache policy bits say.
pub(crate) struct Policy {
    /// Any of these makes a load coherent.
    pub coherent: Field,
    /// An atomic returns the old value.
    pub returns: Field,
    /// A cache operation reaches past the workgroup. Without this bit, its opcode says how far.
    pub device_scope: Option<Field>,
}

/// One bit, as GLC, that makes a load coherent and an atomic return the old value.
pub(super) const fn glc(index: u32) -> Policy {
    Policy {
        coherent: bit(index),
        returns: bit(index),
        device_scope: None,
    }
}

pub(crate) struct Smem {
    pub opcode: Field,
    pub offset: Field,
    pub soffset: Field,
    /// IMM and SOE: OFFSET is a number and not a register, and SOFFSET is used. Without these
    /// bits, both hold.
    pub offset_enables: Option<[Field; 2]>,
    pub policy: Policy,
}

pub(crate) struct Ds {
    pub opcode: Field,
    pub gds: Field,
    /// The data is in accumulation registers.
    pub acc: Field,
    /// A compare-and-swap has the expected value in DATA0, and the new one in DATA1.
    pub compares_with_data0: bool,
}

/// The flat, scratch and global instructions.
pub(crate) struct Flat {
    pub words: usize,
    pub opcode: Field,
    pub offset: Field,
    pub segment: Field,
    pub policy: Policy,
    pub lds: Field,
    pub acc: Field,
    pub vaddr: Field,
    pub vdata: Field,
    pub vdst: Field,
    pub saddr: Field,
    /// The SADDR of an address that is in vector registers alone.
    pub off: u32,
    /// Whether a scratch address has a VGPR. Without this bit, it has one if SADDR is `off`.
    pub sve: Option<Field>,
}

pub(crate) struct Mubuf {
    pub words: usize,
    pub opcode: Field,
    pub offset: Field,
    pub offen: Field,
    pub idxen: Field,
    pub policy: Policy,
    pub lds: Field,
    pub tfe: Field,
    pub acc: Field,
    pub vaddr: Field,
    pub vdata: Field,
    /// In units of four registers, like an image's descriptors.
    pub srsrc: Field,
    pub soffset: Field,
}

pub(crate) struct Mimg {
    pub words: usize,
    pub opcode: Field,
    /// Bit 7 of the opcode, where it lies apart from the others.
    pub opcode_msb: Field,
    /// How many more words hold address registers.
    pub nsa: Field,
    pub vaddr: &'static [Field],
    pub vdata: Field,
    pub acc: Field,
    /// Without this field, the descriptor gives the shape, and `da` says whether it has layers.
    pub dim: Option<Field>,
    pub da: Field,
    pub dmask: Field,
    pub unorm: Field,
    pub policy: Policy,
    pub r128: Field,
    pub a16: Field,
    pub d16: Field,
    /// TFE and LWE, which ask for a residency status.
    pub status: Field,
    pub srsrc: Field,
    pub ssamp: Field,
}
