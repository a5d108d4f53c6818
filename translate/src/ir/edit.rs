//! Edits that a pass collects while it reads a function, and applies at its end.

use crate::ir::{Block, Function, Op, Terminator, Type, Value};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

/// Values to be replaced by others.
#[derive(Default)]
pub struct Replacements {
    by: Vec<Option<Value>>,
}

impl Replacements {
    pub fn insert(&mut self, old: Value, new: Value) {
        if self.by.len() <= old.index() {
            self.by.resize(old.index() + 1, None);
        }
        self.by[old.index()] = Some(new);
    }

    pub fn contains(&self, value: Value) -> bool {
        self.get(value).is_some()
    }

    pub fn resolve(&mut self, value: Value) -> Value {
        let mut last = value;
        while let Some(next) = self.get(last) {
            last = next;
        }
        if last != value {
            self.by[value.index()] = Some(last);
        }
        last
    }

    pub fn resolve_args(&mut self, function: &mut Function, value: Value) {
        for arg in &mut function[value].args {
            *arg = self.resolve(*arg);
        }
    }

    /// Updates the uses that lie on edges: phis and branch conditions.
    pub fn apply_to_edges(&mut self, function: &mut Function) {
        for block in function.block_ids() {
            for index in 0..function[block].phis.len() {
                self.resolve_args(function, function[block].phis[index]);
            }
            if let Terminator::Branch { cond, .. } = &mut function[block].terminator {
                *cond = self.resolve(*cond);
            }
        }
    }

    /// Updates every use, and takes the replaced values out of their blocks.
    pub fn apply(mut self, function: &mut Function) {
        if self.by.is_empty() {
            return;
        }
        for block in function.block_ids() {
            function[block].phis.retain(|&value| !self.contains(value));
            function[block].body.retain(|&value| !self.contains(value));
            for index in 0..function[block].body.len() {
                self.resolve_args(function, function[block].body[index]);
            }
        }
        self.apply_to_edges(function);
    }

    fn get(&self, value: Value) -> Option<Value> {
        self.by.get(value.index()).copied().flatten()
    }
}

/// New instructions, each placed so that it is available wherever an old one is.
pub struct Insertions {
    homes: Vec<Block>,
    after: FxHashMap<Value, Vec<Value>>,
    leaves: Vec<Value>,
}

impl Insertions {
    pub fn new(function: &Function) -> Self {
        Insertions {
            homes: function.defining_blocks(),
            after: FxHashMap::default(),
            leaves: Vec::new(),
        }
    }

    /// The block of an instruction that was there at the start.
    pub fn home(&self, value: Value) -> Block {
        self.homes[value.index()]
    }

    /// Adds an instruction beside the old instruction `anchor`. A phi's arguments may come later.
    pub fn beside(
        &mut self,
        function: &mut Function,
        anchor: Value,
        op: Op,
        ty: Type,
        args: &[Value],
    ) -> Value {
        let value = function.create(op, ty, args, function[anchor].origin);
        if op == Op::Phi {
            function[self.home(anchor)].phis.push(value);
        } else {
            self.after.entry(anchor).or_default().push(value);
        }
        value
    }

    /// Adds an instruction with no operands, available everywhere.
    pub fn leaf(&mut self, function: &mut Function, op: Op, ty: Type) -> Value {
        let value = function.create(op, ty, &[], 0);
        self.leaves.push(value);
        value
    }

    pub fn boolean(&mut self, function: &mut Function, value: bool) -> Value {
        self.leaf(function, Op::Const(value.into()), Type::Bool)
    }

    pub fn apply(mut self, function: &mut Function) {
        for data in &mut function.blocks {
            // Only the first block, the entry, finds any leaves left.
            let mut body = std::mem::take(&mut self.leaves);
            for phi in &data.phis {
                body.extend(self.after.remove(phi).unwrap_or_default());
            }
            for value in &data.body {
                body.push(*value);
                body.extend(self.after.remove(value).unwrap_or_default());
            }
            data.body = body;
        }
    }
}

/// Appends an instruction to `block`.
pub fn append(function: &mut Function, block: Block, op: Op, ty: Type, args: &[Value]) -> Value {
    let origin = args.first().map_or(0, |&arg| function[arg].origin);
    let value = function.create(op, ty, args, origin);
    function[block].body.push(value);
    value
}

/// Makes a block that loops to itself leave after its first round.
pub fn end_after_one_round(function: &mut Function, block: Block, origin: u32) {
    let never = function.create(Op::Const(0), Type::Bool, &[], origin);
    function[block].body.push(never);
    if let Terminator::Branch { cond, .. } = &mut function[block].terminator {
        *cond = never;
    }
}

impl Function {
    /// Numbers the values densely, in order.
    pub fn renumber(&mut self) {
        let order: Vec<Value> = self.values().collect();
        let mut numbers = vec![Value(0); self.insts.len()];
        for (number, value) in order.iter().enumerate() {
            numbers[value.index()] = Value(number as u32);
        }
        self.insts = order.iter().map(|&value| self[value].clone()).collect();
        let update = |value: &mut Value| *value = numbers[value.index()];
        self.insts
            .iter_mut()
            .flat_map(|inst| &mut inst.args)
            .for_each(update);
        for data in &mut self.blocks {
            data.phis.iter_mut().chain(&mut data.body).for_each(update);
            if let Terminator::Branch { cond, .. } = &mut data.terminator {
                update(cond);
            }
        }
    }

    /// Puts an `op`, which has no operand or result, ahead of each of `places`.
    pub(crate) fn insert_before(&mut self, places: &BTreeSet<Value>, op: Op) {
        for block in self.block_ids().filter(|_| !places.is_empty()) {
            for value in std::mem::take(&mut self[block].body) {
                if places.contains(&value) {
                    let new = self.create(op, Type::Void, &[], self[value].origin);
                    self[block].body.push(new);
                }
                self[block].body.push(value);
            }
        }
    }

    /// Drops the instructions of a kind, whose results nothing may use.
    pub(crate) fn remove(&mut self, is_unwanted: impl Fn(Op) -> bool) {
        let Function { blocks, insts, .. } = self;
        for data in blocks {
            (data.body).retain(|value| !is_unwanted(insts[value.index()].op));
        }
    }
}
