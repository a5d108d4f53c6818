//! GCN 5, as changes to RDNA 2.

mod numbers;

use std::sync::OnceLock;

use super::encoding::{Ds, Encodings, Field, Flat, Format, Mimg, Mubuf, Smem, bit, bits, glc};
use super::operation::{Op, Scope};
use super::{Arithmetic, Family, MemoryModel, RegisterFiles, Table, gfx10};
use crate::ir::Layout;
pub(super) use numbers::GFX906_NUMBERING;

/// Those with `v_mad_mix`. Generic code has neither that nor `v_fma_mix`.
pub static GFX900: Family = Family {
    version: "900",
    processors: &["gfx900", "gfx902", "gfx909", "gfx90c", "gfx9-generic"],
    encodings: ENCODINGS,
    registers: REGISTERS,
    arithmetic: ARITHMETIC,
    entry: gfx10::ENTRY,
    memory: MEMORY,
    numbering: numbers::GFX900_NUMBERING,
    index: OnceLock::new(),
};

/// Those with `v_fma_mix`.
pub static GFX906: Family = Family {
    version: "906",
    processors: &["gfx906", "gfx904"],
    encodings: ENCODINGS,
    registers: REGISTERS,
    arithmetic: ARITHMETIC,
    entry: gfx10::ENTRY,
    memory: MEMORY,
    numbering: GFX906_NUMBERING,
    index: OnceLock::new(),
};

pub(super) const REGISTERS: RegisterFiles = RegisterFiles {
    permutes_whole_wave: true,
    ..gfx10::REGISTERS
};

pub(super) const ARITHMETIC: Arithmetic = Arithmetic {
    matrix_layouts: [Layout::Cdna; 2],
    ..gfx10::ARITHMETIC
};

pub(super) const MEMORY: MemoryModel = MemoryModel {
    fences: &[
        ("s_waitcnt", Op::WaitCounts),
        ("wbl2", Op::Release),
        ("s_dcache_wb", Op::Release),
        ("s_dcache_wb_vol", Op::Release),
        ("wbinvl1", Op::Acquire(Scope::Device)),
        ("wbinvl1_vol", Op::Acquire(Scope::Device)),
        ("invl2", Op::Acquire(Scope::Device)),
        ("inv", Op::Acquire(Scope::Device)),
        ("s_dcache_inv", Op::Acquire(Scope::Device)),
        ("s_dcache_inv_vol", Op::Acquire(Scope::Device)),
    ],
    has_oob_select: false,
    // A format's number is eight times DATA_FORMAT, plus NUM_FORMAT.
    #[rustfmt::skip]
    format_offsets: &[
        (8, -7), (16, -9), (23, -10), (24, -10), (36, -16), (39, -17), (40, -17), (47, -18),
        (48, -18), (55, -19), (56, -19), (63, -20), (64, -20), (72, -22), (80, -24), (92, -30),
        (95, -31), (96, -31), (103, -32), (108, -36), (111, -37), (116, -41), (119, -42),
    ],
    ..gfx10::MEMORY
};

pub(super) const ENCODINGS: Encodings = Encodings {
    prefixes: &[
        (Format::ShortVector, 0b0, 1),
        (Format::Scalar, 0b10, 2),
        (Format::Smem, 0b11_0000, 6),
        (Format::Vop3p, 0b1_1010_0111, 9),
        (Format::Vop3, 0b11_0100, 6),
        (Format::Ds, 0b11_0110, 6),
        (Format::Flat, 0b11_0111, 6),
        (Format::Mubuf, 0b11_1000, 6),
        (Format::Mimg, 0b11_1100, 6),
    ],
    vop3_promotions: &[
        (Table::Vopc, 0..256),
        (Table::Vop2, 256..320),
        (Table::Vop1, 320..448),
    ],
    clears_high_half: 256..496,
    smem: Smem {
        offset_enables: Some([bit(17), bit(14)]),
        policy: glc(16),
        ..gfx10::ENCODINGS.smem
    },
    ds: Ds {
        opcode: bits(24, 17),
        gds: bit(16),
        ..gfx10::ENCODINGS.ds
    },
    flat: Flat {
        offset: bits(12, 0),
        off: 0x7f,
        ..gfx10::ENCODINGS.flat
    },
    mubuf: Mubuf {
        opcode: bits(24, 18),
        ..gfx10::ENCODINGS.mubuf
    },
    mimg: Mimg {
        opcode_msb: Field::ABSENT,
        nsa: Field::ABSENT,
        dim: None,
        da: bit(14),
        r128: Field::ABSENT,
        a16: bit(15),
        ..gfx10::ENCODINGS.mimg
    },
    ..gfx10::ENCODINGS
};
