//! The lanes in which each value matters: those whose accesses or branches can depend on it.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};

use super::skips::{LocalVotes, Skips};
use super::{Formula, MaskLogic};
use crate::ir::{Block, Function, Op, Terminator, Type, Value};

/// A value whose demand has grown this often, round a loop, matters in every lane.
const MAX_VISITS: u8 = 8;

pub(super) struct Demand {
    lanes: Vec<Formula>,
    /// The lanes that use a value after a divergent loop, by the loop's header.
    pub after_loops: FxHashMap<(Block, Value), Formula>,
}

impl Demand {
    /// Values are numbered in order.
    pub fn new(votes: &LocalVotes, skips: &Skips, logic: &mut MaskLogic, homes: &[Block]) -> Self {
        let function = votes.cx.function();
        let marks = function
            .values()
            .filter_map(|it| function.operands(it, Op::Exec));
        let mut solver = Solver {
            demand: Demand {
                lanes: vec![Formula::FALSE; function.insts.len()],
                after_loops: FxHashMap::default(),
            },
            execs: marks.map(|[mask]| mask).collect(),
            pending: BTreeSet::new(),
            function,
            votes,
            skips,
            logic,
            homes,
        };
        function
            .block_ids()
            .for_each(|block| solver.add_roots(block));
        let mut visits = vec![0u8; function.insts.len()];
        while let Some(value) = solver.pending.pop_last() {
            visits[value.index()] += 1;
            if visits[value.index()] == MAX_VISITS {
                solver.demand.lanes[value.index()] = Formula::TRUE;
            }
            solver.pass_on(value);
        }
        solver.demand
    }

    pub fn of(&self, value: Value) -> Formula {
        self.lanes[value.index()]
    }
}

/// The lanes that take part in an access. Those of a scalar load are whichever come there.
pub(super) fn lanes_of_access(
    votes: &LocalVotes,
    logic: &MaskLogic,
    access: Value,
    present: Formula,
) -> Formula {
    let (inst, uniformity) = (&votes.cx.function()[access], votes.cx.uniformity());
    let is_scalar = inst.args.iter().all(|&arg| uniformity.is_uniform(arg));
    match inst.op {
        Op::Load(_) if is_scalar => present,
        _ => logic.of(inst.args[0]),
    }
}

struct Solver<'a> {
    demand: Demand,
    function: &'a Function,
    votes: &'a LocalVotes<'a>,
    skips: &'a Skips,
    logic: &'a mut MaskLogic,
    homes: &'a [Block],
    /// The masks that are EXEC somewhere.
    execs: FxHashSet<Value>,
    pending: BTreeSet<Value>,
}

impl Solver<'_> {
    fn add_roots(&mut self, block: Block) {
        let (function, present) = (self.function, self.skips.present(block));
        for &value in &function[block].body {
            if let (Some(_), [mask, operands @ ..]) =
                (function[value].op.space(), &function[value].args[..])
            {
                let lanes = lanes_of_access(self.votes, self.logic, value, present);
                self.add(block, *mask, present);
                operands.iter().for_each(|&arg| self.add(block, arg, lanes));
            }
        }
        if let Terminator::Branch { cond, .. } = function[block].terminator {
            let votes = self.votes.in_branch(block, None);
            let guard = self.votes.guard(self.logic, &votes);
            let in_step = self.within(present, guard);
            self.add(block, cond, in_step);
            for vote in votes {
                self.add(block, function[vote].args[0], present);
            }
        }
    }

    fn pass_on(&mut self, value: Value) {
        let function = self.function;
        let (inst, home, lanes) = (
            &function[value],
            self.homes[value.index()],
            self.demand.of(value),
        );
        match (inst.op, &inst.args[..]) {
            (Op::Phi, _) => self.pass_to_edges(value, home, lanes),
            (Op::Select, &[cond, then, otherwise]) => {
                let (chosen, others) = self.split(lanes, cond);
                self.add(home, cond, lanes);
                self.add(home, then, chosen);
                self.add(home, otherwise, others);
            }
            // One operand must matter throughout, or neither would where both decide the result.
            (Op::And | Op::Or, &[a, b]) if inst.ty == Type::Bool => {
                let rank = |&mask: &Value| (!self.is_exec_or_rest(mask), mask);
                let [first, second] = if rank(&a) < rank(&b) { [a, b] } else { [b, a] };
                let (set, clear) = self.split(lanes, first);
                self.add(home, first, lanes);
                self.add(home, second, if inst.op == Op::And { set } else { clear });
            }
            (Op::Load(_), &[mask, address]) => {
                let (loading, _) = self.split(lanes, mask);
                self.add(home, address, loading);
            }
            (Op::Atomic(..), _) => {}
            (op, args) => {
                let reads_others =
                    op.reads_other_lanes() && self.votes.guard_masks(value).is_none();
                let lanes = if reads_others { Formula::TRUE } else { lanes };
                args.iter().for_each(|&arg| self.add(home, arg, lanes));
            }
        }
    }

    /// What is known of the lanes on one side of a loop's edge holds on the other only if it is
    /// older than the loop, or is whether they are still in it.
    fn pass_to_edges(&mut self, phi: Value, home: Block, lanes: Formula) {
        let function = self.function;
        let operands = function[phi].args.iter();
        let Some(exec) = self.skips.loops.get(&home).map(|it| it.exec) else {
            for (edge, &arg) in operands.enumerate() {
                let lanes = self.logic.on_edge(function, lanes, home, edge);
                self.add(home, arg, lanes);
            }
            return;
        };
        let (looping, left) = self.split(lanes, exec);
        let [looping, left] = [looping, left].map(|lanes| self.logic.before(lanes, home));
        for (edge, &arg) in operands.enumerate() {
            let is_looping = self.logic.of(function[exec].args[edge]);
            let lanes = self.logic.diagrams.choose(is_looping, looping, left);
            self.add(home, arg, lanes.unwrap_or(Formula::TRUE));
        }
    }

    fn is_exec_or_rest(&self, mask: Value) -> bool {
        let inverse = self.function.operands(mask, Op::Not);
        self.execs.contains(&mask) || inverse.is_some_and(|[it]| self.execs.contains(&it))
    }

    fn within(&mut self, lanes: Formula, mask: Formula) -> Formula {
        self.logic.diagrams.and(lanes, mask).unwrap_or(lanes)
    }

    /// Those of `lanes` that are in `mask`, and the rest.
    fn split(&mut self, lanes: Formula, mask: Value) -> (Formula, Formula) {
        let mask = self.logic.of(mask);
        let rest = self.logic.diagrams.and_not(lanes, mask);
        (self.within(lanes, mask), rest.unwrap_or(lanes))
    }

    /// Records a use in `block`.
    fn add(&mut self, block: Block, value: Value, lanes: Formula) {
        if lanes == Formula::FALSE
            || self.function[value].args.is_empty() && !self.function[value].op.is_cross_lane()
        {
            return;
        }
        let (lanes, home) = (self.logic.as_of(lanes, value), self.homes[value.index()]);
        let mut include = |known: &mut Formula| {
            let all = self
                .logic
                .diagrams
                .or(*known, lanes)
                .unwrap_or(Formula::TRUE);
            std::mem::replace(known, all) != all
        };
        if home != block && !self.skips.loops.is_empty() {
            let loops = self.votes.cx.loops();
            let left = loops
                .around(home)
                .take_while(|it| !loops.contains(it, block));
            for header in left
                .map(|it| it.header())
                .filter(|it| self.skips.loops.contains_key(it))
            {
                include(
                    self.demand
                        .after_loops
                        .entry((header, value))
                        .or_insert(Formula::FALSE),
                );
            }
        }
        if include(&mut self.demand.lanes[value.index()]) {
            self.pending.insert(value);
        }
    }
}
