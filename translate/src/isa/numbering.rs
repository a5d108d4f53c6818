//! A family's opcode numbers, stated as changes to another family's.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::opcodes;
use super::operation::{Condition, Op, Opcode, Test, Ty, Writes};

/// A space of opcode numbers.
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

pub(super) struct Numbering {
    /// An opcode keeps its number from here, unless it is in `removed` or `runs`.
    pub inherits: Option<&'static Numbering>,
    pub removed: &'static [&'static str],
    /// The opcodes that are new, or that have moved.
    pub runs: &'static [Run],
    /// What `v_cmpx` writes.
    pub cmpx: Writes,
    /// All the vector comparisons: these are not inherited.
    pub comparisons: &'static [ComparisonRun],
}

/// Opcodes with consecutive numbers.
pub(super) struct Run {
    pub table: Table,
    pub first: u16,
    pub names: &'static [&'static str],
}

/// Groups of `Table { first number: mnemonic mnemonic …; … }`.
macro_rules! runs {
    ($($table:ident { $($first:literal: $($name:ident)+;)* })*) => {
        &[$($(Run {
            table: crate::isa::Table::$table,
            first: $first,
            names: &[$(stringify!($name)),+],
        },)*)*]
    };
}
pub(super) use runs;

/// Vector comparisons of one type, with consecutive numbers.
pub(super) struct ComparisonRun {
    ty: Ty,
    /// The bits of each [`Condition`], or `None` for the class test.
    conditions: Option<Range<u8>>,
    first_cmp: u16,
    first_cmpx: u16,
}

impl ComparisonRun {
    pub const fn ordering(ty: Ty, conditions: Range<u8>, first_cmp: u16, first_cmpx: u16) -> Self {
        ComparisonRun {
            conditions: Some(conditions),
            ..Self::class(ty, first_cmp, first_cmpx)
        }
    }

    pub const fn class(ty: Ty, cmp: u16, cmpx: u16) -> Self {
        ComparisonRun {
            ty,
            conditions: None,
            first_cmp: cmp,
            first_cmpx: cmpx,
        }
    }

    fn opcodes(&self, cmpx: Writes) -> Vec<(u16, Opcode)> {
        let (tests, second) = match self.conditions.clone() {
            Some(all) => (all.map(Condition).map(Test::Order).collect(), self.ty),
            None if self.ty == Ty::F16 => (vec![Test::Class], Ty::U16),
            None => (vec![Test::Class], Ty::U32),
        };
        let mut opcodes = Vec::new();
        for (name, writes, first) in [
            ("v_cmp", Writes::Destination, self.first_cmp),
            ("v_cmpx", cmpx, self.first_cmpx),
        ] {
            opcodes.extend((first..).zip(tests.iter().map(|&test| Opcode {
                name,
                op: Op::Compare(test, writes),
                dst: Ty::Mask,
                src: [self.ty, second, Ty::None],
            })));
        }
        opcodes
    }
}

impl Numbering {
    /// The table and the number of each mnemonic.
    fn resolve(&self) -> FxHashMap<&'static str, (Table, u16)> {
        let mut numbers = self.inherits.map(Self::resolve).unwrap_or_default();
        for name in self.removed {
            let inherited = numbers.remove(name);
            debug_assert!(inherited.is_some(), "{name} is removed but not inherited");
        }
        for run in self.runs {
            for (number, &name) in (run.first..).zip(run.names) {
                let inherited = numbers.insert(name, (run.table, number));
                debug_assert_ne!(inherited, Some((run.table, number)), "{name} has not moved");
            }
        }
        numbers
    }
}

/// Opcodes by table, then by number.
#[derive(Default)]
pub(super) struct OpcodeIndex(Vec<Vec<Option<Opcode>>>);

impl OpcodeIndex {
    /// `overrides` gives some mnemonics another operation than the one they are listed with.
    pub fn new(numbering: &Numbering, overrides: &[(&str, Op)]) -> Self {
        let (mut index, mut numbers) = (Self::default(), numbering.resolve());
        for &opcode in opcodes::all() {
            if let Some((table, number)) = numbers.remove(opcode.name) {
                let overridden = overrides.iter().find(|(name, _)| *name == opcode.name);
                let op = overridden.map_or(opcode.op, |&(_, op)| op);
                index.insert(table, number, Opcode { op, ..opcode });
            }
        }
        debug_assert!(numbers.is_empty(), "{numbers:?} are not opcodes");
        let comparisons = numbering.comparisons.iter();
        for (number, opcode) in comparisons.flat_map(|run| run.opcodes(numbering.cmpx)) {
            index.insert(Table::Vopc, number, opcode);
        }
        index
    }

    fn insert(&mut self, table: Table, number: u16, opcode: Opcode) {
        let (at, number) = (table as usize, usize::from(number));
        self.0.resize(self.0.len().max(at + 1), Vec::new());
        let slots = &mut self.0[at];
        slots.resize(slots.len().max(number + 1), None);
        let earlier = slots[number].replace(opcode);
        debug_assert!(earlier.is_none(), "{table:?} {number} is used twice");
    }

    pub fn get(&self, table: Table, number: u32) -> Option<&Opcode> {
        self.0.get(table as usize)?.get(number as usize)?.as_ref()
    }

    pub fn all(&self) -> impl Iterator<Item = &Opcode> {
        self.0.iter().flatten().flatten()
    }
}
