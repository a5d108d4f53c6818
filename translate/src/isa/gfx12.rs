//! RDNA 4, as changes to RDNA 3.

mod numbers;

use std::sync::OnceLock;

use super::encoding::{Ds, Encodings, Field, Flat, Format, Mimg, Mubuf, Policy, Smem, bit, bits};
use super::operation::{Op, Scope};
use super::{Arithmetic, EntryState, Family, MemoryModel, RegisterFiles, Summation, gfx10, gfx11};
use crate::ir::Layout;

pub static GFX12: Family = Family {
    version: "12",
    processors: &["gfx1201", "gfx1200", "gfx12-generic"],
    encodings: ENCODINGS,
    registers: RegisterFiles {
        permutes_whole_wave: true,
        cycle_bits: 64,
        ..gfx11::REGISTERS
    },
    arithmetic: Arithmetic {
        has_ieee_mode: false,
        matrix_layouts: [Layout::Rdna4Wave32, Layout::Rdna4Wave64],
        summation: Some(Summation::Rdna4),
        ..gfx10::ARITHMETIC
    },
    entry: EntryState {
        has_ids_in_ttmps: true,
        ..gfx11::ENTRY
    },
    memory: MemoryModel {
        fences: &[
            ("s_wait_storecnt", Op::Release),
            ("s_wait_storecnt_dscnt", Op::Release),
            ("wb", Op::Release),
            ("inv", Op::Acquire(Scope::Device)),
            ("wbinv", Op::Acquire(Scope::Device)),
            ("s_dcache_inv", Op::Acquire(Scope::Device)),
        ],
        ..gfx11::MEMORY
    },
    numbering: numbers::NUMBERING,
    index: OnceLock::new(),
};

/// SCOPE counts the compute unit, the shader engine, the device and the system.
const POLICY: Policy = Policy {
    coherent: bits(51, 50),
    returns: bit(52),
    device_scope: Some(bit(51)),
};

const ENCODINGS: Encodings = Encodings {
    prefixes: &[
        (Format::ShortVector, 0b0, 1),
        (Format::Scalar, 0b10, 2),
        (Format::Mubuf, 0b11_0001, 6),
        (Format::Vopd, 0b11_0010, 6),
        (Format::Vop3p, 0b1100_1100, 8),
        (Format::Mimg, 0b11_0100, 6),
        (Format::Vop3, 0b11_0101, 6),
        (Format::Ds, 0b11_0110, 6),
        (Format::Vsample, 0b11_1001, 6),
        (Format::Flat, 0b11_1011, 6),
        (Format::Smem, 0b11_1101, 6),
    ],
    smem: Smem {
        opcode: bits(18, 13),
        offset: bits(55, 32),
        policy: Policy {
            coherent: bits(22, 21),
            returns: Field::ABSENT,
            device_scope: None,
        },
        ..gfx11::ENCODINGS.smem
    },
    ds: Ds {
        gds: Field::ABSENT,
        ..gfx11::ENCODINGS.ds
    },
    flat: Flat {
        words: 3,
        opcode: bits(21, 14),
        offset: bits(95, 72),
        segment: bits(25, 24),
        policy: POLICY,
        vaddr: bits(71, 64),
        vdata: bits(62, 55),
        vdst: bits(39, 32),
        saddr: bits(6, 0),
        sve: Some(bit(49)),
        ..gfx11::ENCODINGS.flat
    },
    mubuf: Mubuf {
        words: 3,
        opcode: bits(21, 14),
        offset: bits(95, 72),
        offen: bit(62),
        idxen: bit(63),
        policy: POLICY,
        tfe: bit(22),
        vaddr: bits(71, 64),
        vdata: bits(39, 32),
        srsrc: bits(47, 43),
        soffset: bits(6, 0),
        ..gfx11::ENCODINGS.mubuf
    },
    mimg: VIMAGE,
    vsample: Mimg {
        vaddr: &[bits(71, 64), bits(79, 72), bits(87, 80), bits(95, 88)],
        unorm: bit(13),
        status: bit(3).or(bit(40)),
        ssamp: bits(61, 57),
        ..VIMAGE
    },
    ..gfx11::ENCODINGS
};

const VIMAGE: Mimg = Mimg {
    words: 3,
    opcode: bits(21, 14),
    nsa: Field::ABSENT,
    vaddr: &[
        bits(71, 64),
        bits(79, 72),
        bits(87, 80),
        bits(95, 88),
        bits(63, 56),
    ],
    vdata: bits(39, 32),
    dim: Some(bits(2, 0)),
    dmask: bits(25, 22),
    unorm: Field::ABSENT,
    policy: POLICY,
    r128: bit(4),
    a16: bit(6),
    d16: bit(5),
    status: bit(55),
    srsrc: bits(47, 43),
    ssamp: Field::ABSENT,
    ..gfx11::ENCODINGS.mimg
};
