//! RDNA 3 and 3.5, as changes to RDNA 2.

mod numbers;

use std::sync::OnceLock;

use super::encoding::{Ds, Encodings, Field, Flat, Format, Mimg, Mubuf, Smem, bit, bits, glc};
use super::{Arithmetic, EntryState, Family, MemoryModel, RegisterFiles, Summation, gfx10};
pub(super) use numbers::NUMBERING;

/// RDNA 3 and 3.5.
pub static GFX11: Family = Family {
    version: "11",
    processors: &[
        "gfx1100",
        "gfx1101",
        "gfx1102",
        "gfx1103",
        "gfx1150",
        "gfx1151",
        "gfx1152",
        "gfx1153",
        "gfx11-generic",
    ],
    encodings: ENCODINGS,
    registers: REGISTERS,
    arithmetic: Arithmetic {
        summation: Some(Summation::Rdna3),
        ..gfx10::ARITHMETIC
    },
    entry: ENTRY,
    memory: MEMORY,
    numbering: NUMBERING,
    index: OnceLock::new(),
};

pub(super) const REGISTERS: RegisterFiles = RegisterFiles {
    m0: 125,
    null: 124,
    has_half_vgprs: true,
    replicates_inline_halves: true,
    ..gfx10::REGISTERS
};

pub(super) const ENTRY: EntryState = EntryState {
    packs_workitem_ids: true,
    ..gfx10::ENTRY
};

pub(super) const MEMORY: MemoryModel = MemoryModel {
    buffer_swizzle: bits(63, 62),
    buffer_format: bits(113, 108),
    format_offsets: &[(30, 6), (31, 12), (34, 14)],
    ..gfx10::MEMORY
};

pub(super) const ENCODINGS: Encodings = Encodings {
    prefixes: &[
        (Format::ShortVector, 0b0, 1),
        (Format::Scalar, 0b10, 2),
        (Format::Vopd, 0b11_0010, 6),
        (Format::Vop3p, 0b1100_1100, 8),
        (Format::Vop3, 0b11_0101, 6),
        (Format::Ds, 0b11_0110, 6),
        (Format::Flat, 0b11_0111, 6),
        (Format::Mubuf, 0b11_1000, 6),
        (Format::Mimg, 0b11_1100, 6),
        (Format::Smem, 0b11_1101, 6),
    ],
    has_sdwa: false,
    smem: Smem {
        policy: glc(14),
        ..gfx10::ENCODINGS.smem
    },
    ds: Ds {
        compares_with_data0: false,
        ..gfx10::ENCODINGS.ds
    },
    flat: Flat {
        offset: bits(12, 0),
        segment: bits(17, 16),
        policy: glc(14),
        lds: Field::ABSENT,
        off: REGISTERS.null,
        sve: Some(bit(55)),
        ..gfx10::ENCODINGS.flat
    },
    mubuf: Mubuf {
        offen: bit(54),
        idxen: bit(55),
        lds: Field::ABSENT,
        tfe: bit(53),
        ..gfx10::ENCODINGS.mubuf
    },
    mimg: Mimg {
        opcode: bits(25, 18),
        opcode_msb: Field::ABSENT,
        nsa: bit(0),
        dim: Some(bits(4, 2)),
        unorm: bit(7),
        policy: glc(14),
        a16: bit(16),
        d16: bit(17),
        status: bits(54, 53),
        ssamp: bits(62, 58),
        ..gfx10::ENCODINGS.mimg
    },
    ..gfx10::ENCODINGS
};
