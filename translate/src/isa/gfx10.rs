//! RDNA 2.

mod numbers;

use std::sync::OnceLock;

use super::encoding::{
    Ds, Encodings, Field, Flat, Format, Mimg, Mubuf, Policy, Smem, bit, bits, glc,
};
use super::operation::{Op, Scope};
use super::{Arithmetic, EntryState, Family, MemoryModel, RegisterFiles, Table};
use crate::ir::{Element, Layout};
pub(super) use numbers::NUMBERING;

/// RDNA 2.
pub static GFX10: Family = Family {
    version: "10.3",
    processors: &[
        "gfx1030",
        "gfx1031",
        "gfx1032",
        "gfx1033",
        "gfx1034",
        "gfx1035",
        "gfx1036",
        "gfx10-3-generic",
    ],
    encodings: ENCODINGS,
    registers: REGISTERS,
    arithmetic: ARITHMETIC,
    entry: ENTRY,
    memory: MEMORY,
    numbering: NUMBERING,
    index: OnceLock::new(),
};

pub(super) const REGISTERS: RegisterFiles = RegisterFiles {
    m0: 124,
    null: 125,
    vgpr_granule: [8, 4],
    has_half_vgprs: false,
    replicates_inline_halves: false,
    permutes_whole_wave: false,
    cycle_bits: 20,
};

pub(super) const ARITHMETIC: Arithmetic = Arithmetic {
    has_ieee_mode: true,
    byte_floats: [Element::E4M3, Element::E5M2],
    matrix_layouts: [Layout::Rdna3Wave32, Layout::Rdna3Wave64],
    summation: None,
};

pub(super) const ENTRY: EntryState = EntryState {
    packs_workitem_ids: false,
    has_ids_in_ttmps: false,
    preloads_arguments: false,
};

pub(super) const MEMORY: MemoryModel = MemoryModel {
    fences: &[
        ("s_waitcnt_vscnt", Op::Release),
        ("gl0_inv", Op::Acquire(Scope::Workgroup)),
        ("gl1_inv", Op::Acquire(Scope::Device)),
        ("s_gl1_inv", Op::Acquire(Scope::Device)),
        ("s_dcache_inv", Op::Acquire(Scope::Device)),
        ("s_dcache_wb", Op::Release),
    ],
    has_oob_select: true,
    buffer_swizzle: bit(63),
    buffer_format: bits(114, 108),
    format_offsets: &[],
};

pub(super) const ENCODINGS: Encodings = Encodings {
    prefixes: &[
        (Format::ShortVector, 0b0, 1),
        (Format::Scalar, 0b10, 2),
        (Format::Vop3p, 0b1100_1100, 8),
        (Format::Vop3, 0b11_0101, 6),
        (Format::Ds, 0b11_0110, 6),
        (Format::Flat, 0b11_0111, 6),
        (Format::Mubuf, 0b11_1000, 6),
        (Format::Mimg, 0b11_1100, 6),
        (Format::Smem, 0b11_1101, 6),
    ],
    vop3_promotions: &[
        (Table::Vopc, 0..256),
        (Table::Vop2, 256..320),
        (Table::Vop1, 384..512),
    ],
    has_sdwa: true,
    clears_high_half: 0..0,
    acc_cd: None,
    smem: Smem {
        opcode: bits(25, 18),
        offset: bits(52, 32),
        soffset: bits(63, 57),
        offset_enables: None,
        policy: Policy {
            coherent: bit(16).or(bit(14)),
            ..glc(16)
        },
    },
    ds: Ds {
        opcode: bits(25, 18),
        gds: bit(17),
        acc: Field::ABSENT,
        compares_with_data0: true,
    },
    flat: Flat {
        words: 2,
        opcode: bits(24, 18),
        offset: bits(11, 0),
        segment: bits(15, 14),
        policy: glc(16),
        lds: bit(13),
        acc: Field::ABSENT,
        vaddr: bits(39, 32),
        vdata: bits(47, 40),
        vdst: bits(63, 56),
        saddr: bits(54, 48),
        off: REGISTERS.null,
        sve: None,
    },
    mubuf: Mubuf {
        words: 2,
        opcode: bits(25, 18),
        offset: bits(11, 0),
        offen: bit(12),
        idxen: bit(13),
        policy: glc(14),
        lds: bit(16),
        tfe: bit(55),
        acc: Field::ABSENT,
        vaddr: bits(39, 32),
        vdata: bits(47, 40),
        srsrc: bits(52, 48),
        soffset: bits(63, 56),
    },
    mimg: MIMG,
    vsample: MIMG,
};

const MIMG: Mimg = Mimg {
    words: 2,
    opcode: bits(24, 18),
    opcode_msb: bit(0),
    nsa: bits(2, 1),
    vaddr: &[bits(39, 32)],
    vdata: bits(47, 40),
    acc: Field::ABSENT,
    dim: Some(bits(5, 3)),
    da: Field::ABSENT,
    dmask: bits(11, 8),
    unorm: bit(12),
    policy: glc(13),
    r128: bit(15),
    a16: bit(62),
    d16: bit(63),
    status: bits(17, 16),
    srsrc: bits(52, 48),
    ssamp: bits(57, 53),
};
