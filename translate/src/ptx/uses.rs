//! Who uses each value, which decides whether and how it is emitted.

use smallvec::SmallVec;

use crate::ir::{Function, Op, Terminator, Value};
use crate::simt::inputs::packet_bytes;

pub(super) struct Uses {
    is_live: Vec<bool>,
    users: Vec<SmallVec<[Value; 2]>>,
    bits_matter: Vec<bool>,
    becomes_integer: Vec<bool>,
}

impl Uses {
    pub fn new(function: &Function) -> Self {
        let of_kind = |is_wanted: fn(Op) -> bool| {
            (function.values()).filter(move |&value| is_wanted(function[value].op))
        };
        // A load from the dispatch packet becomes a parameter, and needs no address.
        let has_operands = |value: Value| packet_bytes(function, value).is_none();
        let is_live = sources(function, roots(function), has_operands);
        let mut users = vec![SmallVec::new(); function.insts.len()];
        for user in (function.values()).filter(|&it| is_live[it.index()] && has_operands(it)) {
            (function[user].args.iter()).for_each(|arg| users[arg.index()].push(user));
        }
        let copies = |op| {
            use Op::{Bitcast, FAbs, FNeg, Flush, Phi, Select};
            matches!(op, Bitcast | FAbs | FNeg | Flush | Phi | Select)
        };
        let shows_bits = of_kind(|op| matches!(op, Op::Bitcast | Op::Atomic(..)));
        let conversions = of_kind(|op| matches!(op, Op::FloatToInt { .. }));
        let is_float_or_its_user = |value: Value| {
            let inst = &function[value];
            inst.ty.is_float() && inst.op != Op::Bitcast || matches!(inst.op, Op::FloatToInt { .. })
        };
        Uses {
            is_live,
            users,
            bits_matter: sources(function, shows_bits, |it| {
                copies(function[it].op) || matches!(function[it].op, Op::Atomic(..))
            }),
            becomes_integer: sources(function, conversions, is_float_or_its_user),
        }
    }

    pub fn is_live(&self, value: Value) -> bool {
        self.is_live[value.index()]
    }

    /// The live instructions that take it. A branch is not among them.
    pub fn users(&self, value: Value) -> &[Value] {
        &self.users[value.index()]
    }

    /// Whether the payload and the sign of a NaN in this float can be seen.
    pub fn bits_matter(&self, value: Value) -> bool {
        self.bits_matter[value.index()]
    }

    /// Whether arithmetic on this float leads to a conversion to an integer.
    pub fn becomes_integer(&self, value: Value) -> bool {
        self.becomes_integer[value.index()]
    }
}

/// The values that are needed for their own sake: effects, and the conditions of branches.
pub(super) fn roots(function: &Function) -> impl Iterator<Item = Value> {
    let conditions = function.blocks.iter().filter_map(|it| match it.terminator {
        Terminator::Branch { cond, .. } => Some(cond),
        _ => None,
    });
    (function.values().filter(|&it| function[it].op.has_effect())).chain(conditions)
}

/// Marks `roots`, and the operands of each marked value that `follows` accepts.
fn sources(
    function: &Function,
    roots: impl Iterator<Item = Value>,
    follows: impl Fn(Value) -> bool,
) -> Vec<bool> {
    let (mut work, mut marked) = (Vec::from_iter(roots), vec![false; function.insts.len()]);
    while let Some(value) = work.pop() {
        if !std::mem::replace(&mut marked[value.index()], true) && follows(value) {
            work.extend(&function[value].args);
        }
    }
    marked
}
