//! Lets the invocations of a wave branch apart, wherever its lanes do not need each other.
//!
//! An invocation answers a vote from its own lanes, so the subgroup diverges and reconverges as EXEC
//! did. The whole wave takes the votes that lead to an exchange between lanes, and those that
//! [`Independence`](crate::analysis::Independence) could not prove safe to answer so.

use std::rc::Rc;

use rustc_hash::FxHashSet;

use super::structure::{Flag, Node, Test};
use crate::Context;
use crate::analysis::{Uniformity, tainted};
use crate::ir::{Block, Function, Op, Space, Terminator, Type, Value};

/// The votes that the whole wave must take. Each other is left to the lanes of one invocation.
pub(super) fn votes_of_whole_wave(cx: &Context, nodes: &[Node], has_one_lane: bool) -> Vec<Value> {
    let function = cx.function();
    if cx.is_exact() {
        return Vec::from_iter(function.values().filter(|&it| function[it].op == Op::Any));
    }
    let mut needs = Needs::new(cx);
    needs.find_exchanges(has_one_lane, &cx.active_uniformity());
    while std::mem::take(&mut needs.changed) {
        needs.visit(nodes, false);
    }
    let is_kept = |&value: &Value| match function[value].op {
        Op::Any => needs.agreed[value.index()],
        Op::ReadFirstLane => has_one_lane && needs.agreed[value.index()],
        _ => false,
    };
    function.values().filter(is_kept).collect()
}

struct Needs<'a> {
    function: &'a Function,
    uniformity: Rc<Uniformity>,
    homes: Vec<Block>,
    /// Votes, and logic on them.
    holds_vote: Vec<bool>,
    /// The blocks that every invocation must run whenever one does.
    together: Vec<bool>,
    /// The uniform values that must really be the same in every invocation.
    agreed: Vec<bool>,
    /// Likewise the flags, and `None` for the selector.
    agreed_flags: FxHashSet<Option<Flag>>,
    /// Those of them that can be raised in an invocation with no active lane.
    idle_flags: FxHashSet<Flag>,
    changed: bool,
}

impl<'a> Needs<'a> {
    fn new(cx: &'a Context) -> Self {
        let function = cx.function();
        Needs {
            function,
            uniformity: cx.uniformity(),
            homes: function.defining_blocks(),
            holds_vote: tainted(
                function,
                |value| function[value].op == Op::Any,
                |value| function[value].ty == Type::Bool,
            ),
            together: vec![false; function.blocks.len()],
            agreed: vec![false; function.insts.len()],
            agreed_flags: FxHashSet::default(),
            idle_flags: FxHashSet::default(),
            changed: false,
        }
    }

    fn find_exchanges(&mut self, has_one_lane: bool, loaded_alike: &Uniformity) {
        let function = self.function;
        // A mask that is held as an integer has every lane's bit in every invocation.
        let is_mask_logic = |value: Value| {
            use Op::{And, Hi, Lo, Not, Or, Pack, Phi, Select, Xor};
            let inst = &function[value];
            matches!(
                inst.op,
                And | Or | Xor | Not | Select | Phi | Lo | Hi | Pack
            ) && inst.ty.is_int()
                && self.uniformity.is_uniform(value)
        };
        let is_ballot = |value: Value| function[value].op == Op::Ballot;
        let is_mask = tainted(function, is_ballot, is_mask_logic);
        for value in function.values() {
            let (inst, home) = (&function[value], self.homes[value.index()]);
            match inst.op {
                _ if is_mask[value.index()] => self.agree(value),
                Op::ReadFirstLane if has_one_lane && loaded_alike.is_uniform(inst.args[1]) => {}
                Op::ReadFirstLane | Op::ReadLane | Op::Clock => self.agree(value),
                Op::WriteLane => {
                    self.gather(home);
                    inst.args[1..].iter().for_each(|&arg| self.agree(arg));
                }
                Op::Shuffle
                | Op::Matrix(_)
                | Op::Barrier
                | Op::Fence(_)
                | Op::Sleep
                | Op::Yield => self.gather(home),
                Op::Load(access) if access.coherent && access.space != Space::Private => {
                    self.gather(home);
                }
                _ => {}
            }
        }
    }

    fn gather(&mut self, block: Block) {
        self.changed |= !std::mem::replace(&mut self.together[block.index()], true);
    }

    /// Has every invocation compute the uniform `value`, and all that it comes from.
    fn agree(&mut self, value: Value) {
        let function = self.function;
        let mut work = vec![value];
        while let Some(value) = work.pop() {
            let (inst, home) = (&function[value], self.homes[value.index()]);
            if std::mem::replace(&mut self.agreed[value.index()], true) {
                continue;
            }
            self.changed = true;
            self.gather(home);
            match inst.op {
                Op::Any | Op::Ballot | Op::ReadFirstLane => {}
                Op::ReadLane => work.push(inst.args[1]),
                _ => work.extend(&inst.args),
            }
            if inst.op == Op::Phi {
                (function[home].preds.iter()).for_each(|&pred| self.gather(pred));
            }
        }
    }

    fn agree_on(&mut self, test: Test) {
        match test {
            Test::Always => {}
            Test::Value(value) => self.agree(value),
            Test::Selector(_) => self.changed |= self.agreed_flags.insert(None),
            Test::Flag(flag) => self.changed |= self.agreed_flags.insert(Some(flag)),
        }
    }

    /// Whether an invocation can pass `test` on account of another's lanes.
    fn admits_idle(&self, test: Test) -> bool {
        match test {
            Test::Always => false,
            Test::Value(value) => self.agreed[value.index()] && self.holds_vote[value.index()],
            Test::Selector(_) => self.agreed_flags.contains(&None),
            Test::Flag(flag) => self.idle_flags.contains(&flag),
        }
    }

    /// Gives whether the wave must run `nodes` together. `idle` says that an invocation can be
    /// here with no active lane.
    fn visit(&mut self, nodes: &[Node], idle: bool) -> bool {
        let mut together = false;
        for node in nodes {
            let (test, is_needed) = match node {
                Node::Block(block) => {
                    if idle {
                        self.protect_idle(*block);
                    }
                    (Test::Always, self.together[block.index()])
                }
                Node::Choose(_) => (Test::Always, self.agreed_flags.contains(&None)),
                // A flag that is only lowered is the same in the invocations that do not get here.
                Node::Set {
                    test: Test::Always,
                    outcome: false,
                    ..
                } => continue,
                Node::Set { flag, test, .. } => {
                    let is_needed = self.agreed_flags.contains(&Some(*flag));
                    if is_needed && (idle || self.admits_idle(*test)) {
                        self.changed |= self.idle_flags.insert(*flag);
                    }
                    (*test, is_needed)
                }
                Node::If {
                    test,
                    then,
                    otherwise,
                } => {
                    let idle = idle || self.admits_idle(*test);
                    (*test, self.visit(then, idle) | self.visit(otherwise, idle))
                }
                Node::Loop { body, again } => {
                    let test = Test::Flag(*again);
                    (test, self.visit(body, idle || self.admits_idle(test)))
                }
            };
            if is_needed {
                self.agree_on(test);
                together = true;
            }
        }
        together
    }

    /// No mask keeps an invocation from a scalar load or a scalar branch. If it had skipped the
    /// code that made their operands, it could fault, or loop for ever.
    fn protect_idle(&mut self, block: Block) {
        let function = self.function;
        for &value in &function[block].body {
            if let (Op::Load(_), &[mask, address]) = (function[value].op, &function[value].args[..])
                && self.uniformity.is_uniform(mask)
                && self.uniformity.is_uniform(address)
            {
                self.agree(address);
            }
        }
        if let Terminator::Branch { cond, .. } = function[block].terminator
            && !self.holds_vote[cond.index()]
        {
            self.agree(cond);
        }
    }
}
