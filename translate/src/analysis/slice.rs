//! All that some branches depend on, through operands and through other branches.

use std::rc::Rc;

use rustc_hash::FxHashSet;

use super::Control;
use crate::Context;
use crate::ir::{Block, Function, Op, Terminator, Value};

/// A backward slice, which yields each of its values once. Memory is the caller's to follow.
pub(crate) struct Slice<'a, Scope> {
    function: &'a Function,
    control: Rc<Control>,
    homes: &'a [Block],
    /// The blocks whose values and branches count.
    scope: Scope,
    pending: Vec<Value>,
    values: FxHashSet<Value>,
    branches: FxHashSet<Block>,
}

impl<'a, Scope: Fn(Block, Part) -> bool> Slice<'a, Scope> {
    pub fn new(cx: &'a Context, homes: &'a [Block], scope: Scope) -> Self {
        Slice {
            function: cx.function(),
            control: cx.control(),
            homes,
            scope,
            pending: Vec::new(),
            values: FxHashSet::default(),
            branches: FxHashSet::default(),
        }
    }

    pub fn add_value(&mut self, value: Value) {
        if (self.scope)(self.homes[value.index()], Part::Values) && self.values.insert(value) {
            self.pending.push(value);
        }
    }

    /// Adds which way `block` goes, and whether it runs.
    pub fn add_branch(&mut self, block: Block) {
        let mut blocks = vec![block];
        while let Some(block) = blocks.pop() {
            if !self.branches.insert(block) {
                continue;
            }
            if let Terminator::Branch { cond, .. } = self.function[block].terminator
                && (self.scope)(block, Part::Branch)
            {
                self.add_value(cond);
            }
            let controllers = self.control.controllers(block).iter();
            blocks.extend(controllers.filter(|&&it| (self.scope)(it, Part::Values)));
        }
    }

    /// Adds whether `block` runs.
    pub fn add_control_of(&mut self, block: Block) {
        for &branch in self.control.clone().controllers(block) {
            self.add_branch(branch);
        }
    }
}

/// What a scope is asked about a block.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Part {
    Values,
    Branch,
}

impl<Scope: Fn(Block, Part) -> bool> Iterator for Slice<'_, Scope> {
    type Item = Value;

    fn next(&mut self) -> Option<Value> {
        let (function, value) = (self.function, self.pending.pop()?);
        function[value]
            .args
            .iter()
            .for_each(|&arg| self.add_value(arg));
        if function[value].op == Op::Phi {
            let preds = &function[self.homes[value.index()]].preds;
            preds.iter().for_each(|&pred| self.add_branch(pred));
        }
        Some(value)
    }
}
