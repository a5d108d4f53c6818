//! RDNA 1, as changes to RDNA 2.

mod numbers;

use std::sync::OnceLock;

use super::{Family, gfx10};

pub static GFX10_1: Family = Family {
    version: "10.1",
    processors: &[
        "gfx1010",
        "gfx1011",
        "gfx1012",
        "gfx1013",
        "gfx10-1-generic",
    ],
    encodings: gfx10::ENCODINGS,
    registers: gfx10::REGISTERS,
    arithmetic: gfx10::ARITHMETIC,
    entry: gfx10::ENTRY,
    memory: gfx10::MEMORY,
    numbering: numbers::NUMBERING,
    index: OnceLock::new(),
};
