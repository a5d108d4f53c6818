//! Every opcode's name, operand types and operation. Each family supplies its own numbers.
//!
//! An opcode that several families have is listed under its name in gfx10.3, and with the
//! encoding that it has there.

mod conversion;
mod image;
mod matrix;
mod memory;
mod scalar;
mod vector;

use super::operation::{Opcode, Ty};

/// Rows of `mnemonic Destination(Sources) operation;`.
macro_rules! opcodes {
    ($($name:ident $dst:ident($($src:ident),*) $op:expr;)*) => {
        &[$(Opcode {
            name: stringify!($name),
            op: $op,
            dst: super::Ty::$dst,
            src: super::sources(&[$(super::Ty::$src),*]),
        }),*]
    };
}
use opcodes;

const fn sources(given: &[Ty]) -> [Ty; 3] {
    let mut all = [Ty::None; 3];
    all.split_at_mut(given.len()).0.copy_from_slice(given);
    all
}

/// All but the vector comparisons, which are [generated](super::numbering::ComparisonRun).
pub(super) fn all() -> impl Iterator<Item = &'static Opcode> {
    let lists = [
        scalar::SOP1,
        scalar::SOP2,
        scalar::SOPK,
        scalar::SOPC,
        scalar::SOPP,
        vector::VOP1,
        vector::VOP2,
        vector::VOP3,
        vector::VOP3P,
        vector::VOPD,
        conversion::CONVERSIONS,
        matrix::WMMA,
        matrix::MFMA,
        memory::SMEM,
        memory::DS,
        memory::VMEM,
        memory::BUFFER,
        image::IMAGE,
    ];
    lists.into_iter().flatten()
}
