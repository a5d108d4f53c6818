//! Opcode numbers. Each encoding has one table, with a column for each family.

mod image;
mod memory;
mod scalar;
mod vector;

use std::sync::LazyLock;

use super::Family;
use super::opcode::{Opcode, Ty};

/// An opcode and its number in each family that has it.
struct Row {
    numbers: [Option<u16>; Family::COUNT],
    opcode: Opcode,
}

/// Rows of `gfx10 gfx11 mnemonic Destination(Sources) operation;`, with `-` where a family lacks
/// the opcode.
macro_rules! rows {
    (@number -) => { None };
    (@number $number:literal) => { Some($number) };
    ($($gfx10:tt $gfx11:tt $name:ident $dst:ident($($src:ident),*) $op:expr;)*) => {
        &[$(Row {
            numbers: [rows!(@number $gfx10), rows!(@number $gfx11)],
            opcode: super::Opcode {
                name: stringify!($name),
                op: $op,
                dst: super::Ty::$dst,
                src: super::sources(&[$(super::Ty::$src),*]),
            },
        }),*]
    };
}
use rows;

const fn sources(given: &[Ty]) -> [Ty; 3] {
    let mut all = [Ty::None; 3];
    all.split_at_mut(given.len()).0.copy_from_slice(given);
    all
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Table {
    Sop1,
    Sop2,
    Sopk,
    Sopc,
    Sopp,
    Smem,
    Vop1,
    Vop2,
    Vopc,
    Vop3,
    Vop3p,
    Vopd,
    Ds,
    /// The flat, global, scratch and buffer encodings number their opcodes alike.
    Vmem,
    /// What only the buffer encoding has.
    Buffer,
    Image,
}

/// Opcodes by table, then by number.
type Index = Vec<Vec<Option<Opcode>>>;

static INDEXES: [LazyLock<Index>; Family::COUNT] = [
    LazyLock::new(|| index(Family::Gfx10)),
    LazyLock::new(|| index(Family::Gfx11)),
];

fn index(family: Family) -> Index {
    let comparisons = vector::comparisons();
    let tables = [
        (Table::Sop1, scalar::SOP1),
        (Table::Sop2, scalar::SOP2),
        (Table::Sopk, scalar::SOPK),
        (Table::Sopc, scalar::SOPC),
        (Table::Sopp, scalar::SOPP),
        (Table::Smem, memory::SMEM),
        (Table::Vop1, vector::VOP1),
        (Table::Vop2, vector::VOP2),
        (Table::Vopc, &comparisons),
        (Table::Vop3, vector::VOP3),
        (Table::Vop3p, vector::VOP3P),
        (Table::Vopd, vector::VOPD),
        (Table::Ds, memory::DS),
        (Table::Vmem, memory::VMEM),
        (Table::Buffer, memory::BUFFER),
        (Table::Image, image::IMAGE),
    ];
    let mut index = vec![Vec::new(); tables.len()];
    for (table, rows) in tables {
        let slots = &mut index[table as usize];
        for row in rows {
            if let Some(number) = row.numbers[family as usize].map(usize::from) {
                slots.resize(slots.len().max(number + 1), None);
                debug_assert!(
                    slots[number].is_none(),
                    "{table:?} {number} is listed twice"
                );
                slots[number] = Some(row.opcode);
            }
        }
    }
    index
}

pub(super) fn lookup(family: Family, table: Table, number: u32) -> Option<&'static Opcode> {
    INDEXES[family as usize][table as usize]
        .get(number as usize)?
        .as_ref()
}

pub(super) fn all(family: Family) -> impl Iterator<Item = &'static Opcode> {
    INDEXES[family as usize].iter().flatten().flatten()
}
