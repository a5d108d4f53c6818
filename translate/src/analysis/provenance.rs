//! Which of a launch's pointers each global address is derived from.
//!
//! An access stays in the allocation of the pointer that it is derived from. A pointer is followed
//! by its high word, which an index leaves alone but for a carry.

use serde::{Deserialize, Serialize};

use crate::ir::{Function, Input, Op, Space, Type, Value};

/// A pointer that the launch gives, and can look up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Root {
    /// The eight bytes at this offset. They may turn out to be an integer.
    Argument(u32),
    Image,
}

/// A set of roots. The low bits are indices into a [`Provenance`]'s list.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Roots(u64);

impl Roots {
    /// A pointer that was loaded, or made in a way that is not followed.
    const UNKNOWN: Roots = Roots(1 << 63);
    /// The arguments, the packet and the runtime's other records, which no program's pointer names.
    const RUNTIME: Roots = Roots(1 << 62);
    const MAX_INDEXED: usize = 62;

    pub fn overlap(self, other: Roots) -> Overlap {
        if self.0 & other.0 != 0 {
            Overlap::Possible
        } else if self == Roots::RUNTIME || other == Roots::RUNTIME {
            Overlap::Never
        } else if (self.0 | other.0) & Roots::UNKNOWN.0 != 0 {
            Overlap::Possible
        } else {
            Overlap::IfInOneAllocation
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Overlap {
    Never,
    IfInOneAllocation,
    Possible,
}

pub(super) struct Provenance {
    roots: Vec<Root>,
    sets: Vec<Roots>,
}

impl Provenance {
    pub fn new(function: &Function) -> Self {
        let mut this = Provenance {
            roots: Vec::new(),
            sets: vec![Roots::default(); function.insts.len()],
        };
        let mut is_reached = vec![false; function.insts.len()];
        let accesses = function.values().map(|value| &function[value]);
        let global = accesses.filter(|inst| inst.op.space() == Some(Space::Global));
        let mut pending = Vec::from_iter(global.map(|inst| inst.args[1]));
        while let Some(value) = pending.pop() {
            if !std::mem::replace(&mut is_reached[value.index()], true) {
                this.sets[value.index()] = this.own_roots(function, value);
                pending.extend(carried_operands(function, value));
            }
        }
        let reached = Vec::from_iter(function.values().filter(|it| is_reached[it.index()]));
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for &value in &reached {
                let known = this.sets[value.index()].0;
                let operands = carried_operands(function, value).iter();
                let all = operands.fold(known, |all, arg| all | this.sets[arg.index()].0);
                this.sets[value.index()] = Roots(all);
                changed |= all != known;
            }
        }
        this
    }

    /// Of the address of a global access.
    pub fn of(&self, address: Value) -> Roots {
        match self.sets[address.index()] {
            Roots(0) => Roots::UNKNOWN,
            roots => roots,
        }
    }

    /// The members of a set that a launch can look up.
    pub fn list(&self, set: Roots) -> Vec<Root> {
        let members = self.roots.iter().enumerate();
        let members = members.filter(|(index, _)| set.0 >> index & 1 != 0);
        members.map(|(_, &root)| root).collect()
    }

    fn own_roots(&mut self, function: &Function, value: Value) -> Roots {
        let root = match function[value].op {
            Op::Argument(high_word @ 4..) => Root::Argument(high_word - 4),
            Op::Input(Input::ImageBase) => Root::Image,
            Op::Input(input) if input.ty() == Type::I64 && input != Input::DispatchId => {
                return Roots::RUNTIME;
            }
            Op::Load(_) | Op::Word(_) | Op::Atomic(..) | Op::Probe(_) => return Roots::UNKNOWN,
            _ => return Roots::default(),
        };
        let known = self.roots.iter().position(|&it| it == root);
        let index = known.unwrap_or(self.roots.len());
        if index == Roots::MAX_INDEXED {
            return Roots::UNKNOWN;
        }
        self.roots.extend(known.is_none().then_some(root));
        Roots(1 << index)
    }
}

/// The operands whose high word, or which as a high word, can become that of `value`.
fn carried_operands(function: &Function, value: Value) -> &[Value] {
    use Op::*;
    let inst = &function[value];
    match inst.op {
        Phi | Add | Sub | And | Or | Xor | MinS | MinU | MaxS | MaxU | Hi | Bitcast => &inst.args,
        Pack | Select | Active | ReadFirstLane => &inst.args[1..],
        ReadLane | Shuffle => &inst.args[..1],
        WriteLane | AddCarry | SubBorrow => &inst.args[..2],
        _ => &[],
    }
}
