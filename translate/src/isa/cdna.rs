//! CDNA 1 to 4, each as changes to the one before, and the first to GCN 5.

mod numbers;

use std::sync::OnceLock;

use super::encoding::{Ds, Encodings, Field, Flat, Mimg, Mubuf, Policy, bit};
use super::{Arithmetic, EntryState, Family, RegisterFiles, Summation, gfx9, gfx10};
use crate::ir::Element;

/// MI100.
pub static GFX908: Family = Family {
    version: "908",
    processors: &["gfx908"],
    encodings: gfx9::ENCODINGS,
    registers: gfx9::REGISTERS,
    arithmetic: Arithmetic {
        summation: Some(Summation::Cdna1),
        ..gfx9::ARITHMETIC
    },
    entry: gfx10::ENTRY,
    memory: gfx9::MEMORY,
    numbering: numbers::GFX908_NUMBERING,
    index: OnceLock::new(),
};

/// MI200.
pub static GFX90A: Family = Family {
    version: "90a",
    processors: &["gfx90a"],
    encodings: CDNA2_ENCODINGS,
    registers: REGISTERS,
    arithmetic: Arithmetic {
        summation: Some(Summation::Cdna2),
        ..gfx9::ARITHMETIC
    },
    entry: ENTRY,
    memory: gfx9::MEMORY,
    numbering: numbers::GFX90A_NUMBERING,
    index: OnceLock::new(),
};

/// MI300. Generic code has no `fp8`, which is all that it would read differently on gfx950.
pub static GFX942: Family = Family {
    version: "942",
    processors: &["gfx942", "gfx9-4-generic"],
    encodings: CDNA3_ENCODINGS,
    registers: REGISTERS,
    arithmetic: Arithmetic {
        byte_floats: [Element::E4M3Fnuz, Element::E5M2Fnuz],
        summation: Some(Summation::Cdna3),
        ..gfx9::ARITHMETIC
    },
    entry: ENTRY,
    memory: gfx9::MEMORY,
    numbering: numbers::GFX942_NUMBERING,
    index: OnceLock::new(),
};

/// MI350.
pub static GFX950: Family = Family {
    version: "950",
    processors: &["gfx950"],
    encodings: CDNA3_ENCODINGS,
    registers: REGISTERS,
    arithmetic: gfx9::ARITHMETIC,
    entry: ENTRY,
    memory: gfx9::MEMORY,
    numbering: numbers::GFX950_NUMBERING,
    index: OnceLock::new(),
};

const REGISTERS: RegisterFiles = RegisterFiles {
    vgpr_granule: [8; 2],
    ..gfx9::REGISTERS
};

const ENTRY: EntryState = EntryState {
    packs_workitem_ids: true,
    preloads_arguments: true,
    ..gfx10::ENTRY
};

const CDNA2_ENCODINGS: Encodings = Encodings {
    acc_cd: Some(bit(15)),
    ds: Ds {
        acc: bit(25),
        ..gfx9::ENCODINGS.ds
    },
    flat: Flat {
        acc: bit(55),
        ..gfx9::ENCODINGS.flat
    },
    mubuf: Mubuf {
        acc: bit(55),
        tfe: Field::ABSENT,
        ..gfx9::ENCODINGS.mubuf
    },
    mimg: Mimg {
        acc: bit(16),
        status: bit(17),
        ..gfx9::ENCODINGS.mimg
    },
    ..gfx9::ENCODINGS
};

const CDNA3_ENCODINGS: Encodings = Encodings {
    flat: Flat {
        policy: scope_bits(16, 25),
        lds: Field::ABSENT,
        sve: Some(bit(13)),
        ..CDNA2_ENCODINGS.flat
    },
    mubuf: Mubuf {
        policy: scope_bits(14, 15),
        ..CDNA2_ENCODINGS.mubuf
    },
    ..CDNA2_ENCODINGS
};

/// SC1 and SC0 count the wave, the workgroup, the device and the system.
const fn scope_bits(sc0: u32, sc1: u32) -> Policy {
    Policy {
        coherent: bit(sc0).or(bit(sc1)),
        returns: bit(sc0),
        device_scope: Some(bit(sc1)),
    }
}
