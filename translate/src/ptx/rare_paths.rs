//! Takes the work that only an [`Op::Unlikely`] condition needs out of line.
//!
//! A *guarded* instruction is a `Select` on such a condition, or a store whose mask includes one.
//! Neighbouring ones share a branch, behind which all that only they need is computed.

use std::collections::BTreeSet;

use rustc_hash::FxHashSet;

use super::emit::Emitter;
use super::uses::roots;
use super::writer::{Class, Guard, Operand, Operands, put};
use crate::ir::{Function, Op, Space, Value};
use crate::simt::inputs::packet_bytes;

/// How deep in a tree of `And`s a mask's terms are looked for.
const MAX_MASK_DEPTH: u32 = 3;

pub(super) struct RarePaths {
    is_usual: Vec<bool>,
}

/// The guarded instructions whose rare side is yet to be emitted.
#[derive(Default)]
pub(super) struct Pending {
    values: Vec<Value>,
    is_any_rare: Option<Operand>,
}

/// The masks that `mask` is the `And` of, and itself.
pub(super) fn terms(function: &Function, mask: Value) -> Vec<Value> {
    let (mut terms, mut next) = (vec![mask], 0);
    for _ in 0..MAX_MASK_DEPTH {
        let level = std::mem::replace(&mut next, terms.len())..terms.len();
        for at in level {
            terms.extend(
                function
                    .operands::<2>(terms[at], Op::And)
                    .into_iter()
                    .flatten(),
            );
        }
    }
    terms
}

/// The condition of a guarded instruction.
fn guard(function: &Function, value: Value) -> Option<Value> {
    let is_unlikely = |&it: &Value| function[it].op == Op::Unlikely;
    match (function[value].op, &function[value].args[..]) {
        (Op::Select, &[cond, ..]) => Some(cond).filter(is_unlikely),
        (Op::Store(_), &[mask, ..]) => terms(function, mask).into_iter().find(is_unlikely),
        _ => None,
    }
}

/// The operands that a guarded instruction needs only if its condition holds.
fn rare_operands(function: &Function, value: Value) -> &[Value] {
    match function[value].op {
        Op::Select => &function[value].args[1..2],
        _ => &function[value].args,
    }
}

impl RarePaths {
    pub fn new(function: &Function) -> Self {
        let mut stretches = vec![0_u32; function.insts.len()];
        let mut stretch = 0;
        for data in &function.blocks {
            stretch += 1;
            for value in data.values() {
                stretches[value.index()] = stretch;
                stretch += u32::from(function[value].op.may_change(Space::Global));
            }
        }
        let can_wait_for = |value: Value, guarded: Value| match function[value].op {
            Op::Load(access) => {
                (access.space, access.coherent) == (Space::Global, false)
                    && packet_bytes(function, value).is_none()
                    && stretches[value.index()] == stretches[guarded.index()]
            }
            op => op.is_pure() && !op.is_cross_lane(),
        };

        let mut is_usual = vec![false; function.insts.len()];
        let (mut work, mut guarded) = (Vec::from_iter(roots(function)), Vec::new());
        loop {
            while let Some(value) = work.pop() {
                let inst = &function[value];
                if std::mem::replace(&mut is_usual[value.index()], true) {
                    continue;
                }
                if let Some(cond) = guard(function, value) {
                    guarded.push(value);
                    work.push(cond);
                    work.extend((inst.op == Op::Select).then(|| inst.args[2]));
                } else if packet_bytes(function, value).is_none() {
                    work.extend(&inst.args);
                }
            }
            let Some(value) = guarded.pop() else {
                return RarePaths { is_usual };
            };
            let (mut rare, mut seen) = (
                rare_operands(function, value).to_vec(),
                FxHashSet::default(),
            );
            while let Some(it) = rare.pop() {
                match is_usual[it.index()] || !seen.insert(it) {
                    true => {}
                    false if can_wait_for(it, value) => rare.extend(&function[it].args),
                    false => work.push(it),
                }
            }
        }
    }

    /// Whether `value` is needed, and not only behind a branch.
    pub fn is_usual(&self, value: Value) -> bool {
        self.is_usual[value.index()]
    }
}

impl Emitter<'_> {
    /// Emits `value`, or only its usual side if it is guarded.
    pub fn usual_side(&mut self, value: Value, pending: &mut Pending) {
        let (w, function) = (self.writer, self.function);
        let (inst, cond) = (&function[value], guard(function, value));
        let is_store = |value: Value| function[value].op.has_effect();
        let must_follow = |&earlier: &Value| match cond {
            Some(cond) => earlier == cond || inst.op == Op::Select && earlier == inst.args[2],
            None if is_store(earlier) => !inst.op.is_pure(),
            None => inst.op.may_change(Space::Global) || inst.args.contains(&earlier),
        };
        if pending.values.iter().any(must_follow) {
            self.rare_sides(pending);
        }
        let Some(cond) = cond else {
            let operands = self.instruction(value);
            return self.define(value, operands);
        };
        if inst.op == Op::Select {
            let usual = |part| w.copy(Class::of(inst.ty), self.part(inst.args[2], part));
            self.define(value, (0..self.part_count(value)).map(usual).collect());
        }
        if (pending.values.last()).is_none_or(|&last| guard(function, last) != Some(cond)) {
            let conds = self.all_parts(cond).into_iter().chain(pending.is_any_rare);
            pending.is_any_rare = conds.reduce(|a, b| w.or(a, b));
        }
        pending.values.push(value);
    }

    /// Emits the branch for all that is pending.
    pub fn rare_sides(&mut self, pending: &mut Pending) {
        let (w, function) = (self.writer, self.function);
        let Pending {
            values,
            is_any_rare: Some(is_any_rare),
        } = std::mem::take(pending)
        else {
            return;
        };
        // Values are numbered in the order of their definitions.
        let (mut needed, mut work) = (BTreeSet::from_iter(values.iter().copied()), Vec::new());
        work.extend(values.iter().flat_map(|&it| rare_operands(function, it)));
        while let Some(value) = work.pop() {
            if !self.rare_paths.is_usual(value) && needed.insert(value) {
                work.extend(&function[value].args);
            }
        }
        let rare = || {
            for &value in &needed {
                let inst = &function[value];
                if self.rare_paths.is_usual(value) && inst.op == Op::Select {
                    for part in 0..self.part_count(value) {
                        let [cond, then, result] =
                            [inst.args[0], inst.args[1], value].map(|it| self.part(it, part));
                        put!(
                            w,
                            "{}mov.{} {result}, {then}",
                            Guard(cond),
                            Class::of(inst.ty)
                        );
                    }
                } else {
                    let operands: Operands = self.instruction(value);
                    self.define(value, operands);
                }
            }
        };
        w.branch(is_any_rare, rare, || {});
    }
}
