//! Decides whether a kernel's lanes need each other, and drops the lifter's EXEC marks.
//!
//! The compiler's code is right for any set of live lanes. So a wave can be split up unless the
//! program itself looks across lanes. A vote is the compiler's own, and not the program's, if it
//! asks only whether any lane is active: `s_cbranch_execz`, or a uniform condition under EXEC.

use std::collections::BTreeSet;
use std::rc::Rc;

use rustc_hash::FxHashSet;

use crate::Context;
use crate::analysis::{Formula, MaskLogic, Uniformity, tainted};
use crate::ir::{Block, Function, Op, Space, Terminator, Type, Value};
use crate::simt::keep_across_lanes;

pub fn run(cx: &mut Context) {
    if cx.is_exact() {
        cx.remark("runs as whole waves, in exact mode");
        let function = cx.edit_instructions();
        (function.needs_other_lanes, function.exchanges_registers) = (true, true);
        return function.remove(|op| op == Op::Exec);
    }
    let function = cx.function();
    let leftovers = leftover_masks(function);
    let mut votes = Votes::new(cx);
    votes.find_the_programs();
    let is_exchange = |&value: &Value| match function[value].op {
        Op::Any => false,
        Op::ReadFirstLane => !votes.uniformity.is_uniform(function[value].args[1]),
        op => op.is_cross_lane() && !leftovers.contains(&value),
    };
    let exchange = function.values().find(is_exchange);
    let programs = votes.programs;
    let exchange = exchange.or(programs.first().copied());
    let reason = exchange.or_else(|| {
        function
            .values()
            .find(|&value| may_signal_through_memory(function[value].op))
    });
    cx.remark(match reason.map(|value| &function[value]) {
        Some(inst) => format!(
            "runs as whole waves, since its {:?} at {:#x} involves other lanes",
            inst.op, inst.origin
        ),
        None => "has no lane that needs another, so it can run at any width".into(),
    });
    let diverges = cx.abilities.divergence;
    let function = cx.edit_instructions();
    function.exchanges_registers = exchange.is_some();
    function.needs_other_lanes = reason.is_some();
    if !function.exchanges_registers {
        for value in leftovers {
            function[value].op = Op::Const(0);
            function[value].args.clear();
        }
    }
    if diverges {
        keep_across_lanes(function, programs);
    }
    function.remove(|op| op == Op::Exec);
}

/// Within a wave, the compiler drops barriers and relies on lockstep. These are what remains.
fn may_signal_through_memory(op: Op) -> bool {
    op.space() == Some(Space::Shared)
        || matches!(op, Op::Barrier | Op::Fence(_))
        || matches!(op, Op::Load(access) | Op::Store(access) if access.coherent && access.space != Space::Private)
}

/// A mask that is filled in lane by lane starts as whatever its register last held. That reaches
/// only phis and the `old & !exec` half of each update.
fn leftover_masks(function: &Function) -> FxHashSet<Value> {
    let is_leftover = |value: Value| {
        function[value].op == Op::LaneBit
            && !matches!(
                function[function[value].args[0]].op,
                Op::ReadLane | Op::ReadFirstLane
            )
    };
    let mut leftovers: FxHashSet<Value> = function
        .values()
        .filter(|&value| is_leftover(value))
        .collect();
    let execs: FxHashSet<Value> = function
        .values()
        .filter(|&value| function[value].op == Op::Exec)
        .map(|mark| function[mark].args[0])
        .collect();
    let is_inactive =
        |&mask: &Value| function[mask].op == Op::Not && execs.contains(&function[mask].args[0]);
    for user in function.values() {
        let inst = &function[user];
        let only_keeps =
            inst.op == Op::Phi || inst.op == Op::And && inst.args.iter().any(is_inactive);
        if !only_keeps || execs.contains(&user) {
            inst.args.iter().for_each(|arg| _ = leftovers.remove(arg));
        }
    }
    leftovers
}

struct Votes<'a> {
    function: &'a Function,
    logic: MaskLogic,
    uniformity: Rc<Uniformity>,
    /// Votes, and logic on them.
    holds_vote: Vec<bool>,
    judged: FxHashSet<(Value, Formula)>,
    /// The votes that are the program's own.
    programs: BTreeSet<Value>,
}

impl<'a> Votes<'a> {
    fn new(cx: &'a Context) -> Self {
        let function = cx.function();
        Votes {
            function,
            logic: MaskLogic::new(cx),
            uniformity: cx.active_uniformity(),
            holds_vote: tainted(
                function,
                |value| function[value].op == Op::Any,
                |value| is_logic(function, value),
            ),
            judged: FxHashSet::default(),
            programs: BTreeSet::new(),
        }
    }

    /// Votes are judged where they are used, since one instruction may serve several places.
    fn find_the_programs(&mut self) {
        let function = self.function;
        let mut exit_execs = vec![Formula::TRUE; function.blocks.len()];
        for block in function.block_ids() {
            let mut exec = exit_execs[function[block]
                .preds
                .iter()
                .min()
                .unwrap_or(&Block::ENTRY)
                .index()];
            for &value in function[block]
                .body
                .iter()
                .filter(|&&value| !is_logic(function, value))
            {
                let inst = &function[value];
                inst.args.iter().for_each(|&arg| self.judge(arg, exec));
                if inst.op == Op::Exec {
                    exec = self.logic.of(inst.args[0]);
                }
            }
            exit_execs[block.index()] = exec;
            self.uses_on_exit(block)
                .for_each(|value| self.judge(value, exec));
        }
    }

    fn uses_on_exit(&self, block: Block) -> impl Iterator<Item = Value> + use<'a> {
        let function = self.function;
        let terminator = function[block].terminator;
        let cond = if let Terminator::Branch { cond, .. } = terminator {
            Some(cond)
        } else {
            None
        };
        let phi_args = terminator.successors().into_iter().flat_map(move |next| {
            let edge = function[next]
                .preds
                .iter()
                .position(|&pred| pred == block)
                .unwrap_or(0);
            function[next]
                .phis
                .iter()
                .map(move |&phi| function[phi].args[edge])
        });
        phi_args.chain(cond)
    }

    fn judge(&mut self, value: Value, exec: Formula) {
        let mut pending = vec![value];
        while let Some(value) = pending.pop() {
            if self.holds_vote[value.index()] && self.judged.insert((value, exec)) {
                let inst = &self.function[value];
                if inst.op != Op::Any {
                    pending.extend(&inst.args);
                } else if !self.is_uniform_under(inst.args[0], exec) {
                    self.programs.insert(value);
                }
            }
        }
    }

    /// Whether `mask` is EXEC, narrowed by nothing but conditions that all active lanes share.
    fn is_uniform_under(&mut self, mut mask: Value, exec: Formula) -> bool {
        while self.logic.of(mask) != exec {
            let inst = &self.function[mask];
            let is_shared = |index: usize| self.uniformity.is_uniform(inst.args[index]);
            mask = match inst.op {
                Op::And if is_shared(0) => inst.args[1],
                Op::And if is_shared(1) => inst.args[0],
                _ => return exec == Formula::TRUE && self.uniformity.is_uniform(mask),
            };
        }
        true
    }
}

fn is_logic(function: &Function, value: Value) -> bool {
    let inst = &function[value];
    inst.ty == Type::Bool && matches!(inst.op, Op::And | Op::Or | Op::Xor | Op::Not | Op::Select)
}
