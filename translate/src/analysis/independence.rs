//! Proves that lanes may answer votes for themselves, and finds those that the whole wave must take.
//!
//! A compiler's vote, such as `s_cbranch_execz`, only skips work that EXEC masks anyway. Nothing
//! marks it as such, so each is checked. A lane that is [out of step](super::skips) must access no
//! memory, and must come to the join with the same values by any path, as far as they
//! [matter](super::demand) to it. A scalar that is written in the region and read after it fails that.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use super::demand::{Demand, lanes_of_access};
use super::skips::{DivergentLoop, LocalVotes, Skip, Skips};
use super::{Formula, MaskLogic};
use crate::Context;
use crate::ir::{Block, Function, Op, Terminator, Type, Value};

/// Keeping some votes can rule out others. After this many rounds, all are kept.
const MAX_ROUNDS: usize = 6;
/// How many merges, or operations on them, a value is followed through.
const MAX_STEPS: usize = 256;

/// Why a vote needs the whole wave. Each reads as what the vote does.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(crate) enum Reason {
    #[error("is read by lanes outside its mask")]
    ReadOutsideMask,
    #[error("guards work of lanes outside its mask")]
    GuardsOtherLanes,
    #[error("decides a value that lanes outside its mask use")]
    DecidesValue,
    #[error("ends a loop that changes a value of the lanes that have left it")]
    ChangesLeftLanes,
    #[error("steers control flow that is too irregular to check")]
    Irregular,
}

#[derive(Default)]
pub(crate) struct Independence {
    /// The [`Op::Any`]s and [`Op::ReadFirstLane`]s that need the whole wave. On a target whose lanes
    /// cannot diverge, one is enough to keep the wave whole, and no more are looked for.
    pub kept: BTreeMap<Value, Reason>,
    /// The cross-lane operations whose results matter to no lane, as when a mask that is filled in
    /// lane by lane starts as whatever its register last held.
    pub unused: Vec<Value>,
}

impl Independence {
    /// Values are numbered in order, and the marks of EXEC are still there.
    pub fn new(cx: &Context) -> Self {
        let function = cx.function();
        let (mut logic, homes) = (MaskLogic::new(cx), function.defining_blocks());
        tracing::trace!("checking the votes of:\n{function}");
        let mut kept = BTreeMap::new();
        for _ in 0..MAX_ROUNDS {
            let votes = LocalVotes { cx, kept: &kept };
            let Some(skips) = Skips::new(&votes, &mut logic) else {
                break;
            };
            let demand = Demand::new(&votes, &skips, &mut logic, &homes);
            let mut check = Check {
                function,
                votes: &votes,
                skips: &skips,
                demand: &demand,
                logic: &mut logic,
                homes: &homes,
                failed: Vec::new(),
            };
            check.all();
            let failed = check.failed;
            if failed.is_empty() {
                let is_unused = |&it: &Value| {
                    function[it].op.is_cross_lane() && demand.of(it) == Formula::FALSE
                };
                return Independence {
                    kept,
                    unused: function.values().filter(is_unused).collect(),
                };
            }
            if !cx.abilities.divergence {
                return Independence {
                    kept: failed.into_iter().collect(),
                    unused: Vec::new(),
                };
            }
            kept.extend(failed);
        }
        let is_vote = |&it: &Value| matches!(function[it].op, Op::Any | Op::ReadFirstLane);
        Independence {
            kept: (function.values().filter(is_vote))
                .map(|vote| (vote, Reason::Irregular))
                .collect(),
            unused: Vec::new(),
        }
    }
}

/// One word of a value, or a constant.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Word {
    Of(Value, u32),
    Constant(u32),
    Undefined,
}

struct Check<'a> {
    function: &'a Function,
    votes: &'a LocalVotes<'a>,
    skips: &'a Skips,
    demand: &'a Demand,
    logic: &'a mut MaskLogic,
    homes: &'a [Block],
    failed: Vec<(Value, Reason)>,
}

impl Check<'_> {
    fn all(&mut self) {
        let (skips, demand) = (self.skips, self.demand);
        skips
            .unchecked
            .iter()
            .for_each(|&branch| self.fail(branch, Reason::Irregular));
        self.function
            .block_ids()
            .for_each(|block| self.block(block));
        for skip in skips.all.iter().filter(|it| !it.leaves_loop) {
            if let Some(phi) = self.unsettled_phi(skip) {
                tracing::trace!("{phi:?} depends on the path from {:?}", skip.branch);
                self.fail(skip.branch, Reason::DecidesValue);
            }
        }
        for (&(header, value), &lanes) in &demand.after_loops {
            let (lanes, mut steps) = (self.logic.before(lanes, header), MAX_STEPS);
            if !self.is_final(value, header, lanes, &mut steps) {
                tracing::trace!("{value:?} changes after lanes have left {header:?}");
                self.fail(skips.loops[&header].exit, Reason::ChangesLeftLanes);
            }
        }
    }

    /// Keeps the votes of a branch, and of those around it, since every lane must now come there.
    fn fail(&mut self, branch: Block, reason: Reason) {
        let around = (self.skips.open_in(branch)).map(|it| (it.0, Reason::GuardsOtherLanes));
        for (block, reason) in around.chain([(branch, reason)]) {
            let votes = self.votes.in_branch(block, None);
            self.failed
                .extend(votes.into_iter().map(|vote| (vote, reason)));
        }
    }

    /// Requires that `lanes` be in step in `block`.
    fn require_in_step(&mut self, block: Block, lanes: Formula) {
        for (branch, in_step) in self.skips.open_in(block) {
            if !self.logic.implies(lanes, in_step) {
                tracing::trace!("lanes that skip from {branch:?} act in {block:?}");
                self.fail(branch, Reason::GuardsOtherLanes);
            }
        }
    }

    fn block(&mut self, block: Block) {
        let (function, present) = (self.function, self.skips.present(block));
        let has_threads = self.votes.cx.abilities.divergence;
        for &value in &function[block].body {
            let (op, demand) = (function[value].op, self.demand.of(value));
            let acting = match op {
                Op::Barrier => Formula::TRUE,
                Op::Fence(_) | Op::Sleep | Op::Clock if has_threads => Formula::TRUE,
                _ if op.space().is_some() => {
                    lanes_of_access(self.votes, self.logic, value, present)
                }
                _ if demand == Formula::FALSE || !op.reads_other_lanes() => continue,
                _ if self.votes.guard_masks(value).is_some() => {
                    let guard = self.votes.guard(self.logic, &[value]);
                    if !self.logic.implies(demand, guard) {
                        tracing::trace!("{value:?} matters to lanes outside its mask");
                        self.failed.push((value, Reason::ReadOutsideMask));
                    }
                    continue;
                }
                _ => Formula::TRUE,
            };
            self.require_in_step(block, acting);
        }
        // A group that is wholly out of step must not trap, or loop, where the wave does not.
        if matches!(
            function[block].terminator,
            Terminator::Branch { .. } | Terminator::Trap(_)
        ) {
            self.require_in_step(block, present);
        }
        for vote in self.votes.in_branch(block, None) {
            let voters = self.votes.guard(self.logic, &[vote]);
            if !self.logic.implies(present, voters) {
                self.require_in_step(block, voters);
            }
        }
    }

    /// A phi at the join whose value, in a lane that is out of step, depends on the path there.
    fn unsettled_phi(&mut self, skip: &Skip) -> Option<Value> {
        let (function, join) = (self.function, skip.join?);
        let first_inside = Block(skip.branch.0 + 1);
        function[join].phis.iter().copied().find(|&phi| {
            let mut lanes = Formula::FALSE;
            for &(edge, in_step) in &skip.arrivals {
                let wanted = self
                    .logic
                    .on_edge(function, self.demand.of(phi), join, edge);
                let wanted = self.outside(wanted, in_step);
                let wanted = self.logic.before(wanted, first_inside);
                lanes = self
                    .logic
                    .diagrams
                    .or(lanes, wanted)
                    .unwrap_or(Formula::TRUE);
            }
            let operands = skip.arrivals.iter().map(|it| function[phi].args[it.0]);
            lanes != Formula::FALSE
                && !self.are_settled(&Vec::from_iter(operands), lanes, first_inside)
        })
    }

    /// Whether, in `lanes`, all of `values` equal something that was known before the block `first`.
    fn are_settled(&mut self, values: &[Value], lanes: Formula, first: Block) -> bool {
        if self.function[values[0]].ty == Type::Bool {
            let (mut may_be_set, mut may_be_clear) = (Formula::FALSE, Formula::FALSE);
            for &value in values {
                let mask = self.logic.of(value);
                let set = self.logic.diagrams.and(lanes, mask).unwrap_or(lanes);
                let clear = self.outside(lanes, mask);
                for (all, these) in [(&mut may_be_set, set), (&mut may_be_clear, clear)] {
                    let these = self.logic.before(these, first);
                    *all = self.logic.diagrams.or(*all, these).unwrap_or(Formula::TRUE);
                }
            }
            return self.logic.diagrams.and(may_be_set, may_be_clear) == Some(Formula::FALSE);
        }
        (0..self.function[values[0]].ty.bits() / 32).all(|index| {
            let words = values.iter().map(|&value| Word::Of(value, index));
            (self.sole_source(words.collect(), lanes, first))
                .is_some_and(|it| self.precedes(it, first))
        })
    }

    /// Whether, in `lanes`, `value` stays as it is from the iteration in which a lane leaves a loop.
    fn is_final(&mut self, value: Value, header: Block, lanes: Formula, steps: &mut usize) -> bool {
        let function = self.function;
        let DivergentLoop { exec, staying, .. } = self.skips.loops[&header];
        let leaving = self.outside(lanes, staying);
        let left = self.outside(lanes, self.logic.of(exec));
        if self.homes[value.index()] < header || self.are_settled(&[value], leaving, header) {
            return true;
        }
        let latches = function[header].preds.iter().enumerate();
        let latches = Vec::from_iter(latches.filter(|edge| *edge.1 >= header).map(|edge| edge.0));
        let carried = |phi: Value| latches.iter().map(move |&edge| function[phi].args[edge]);
        let is_carried = if function[value].ty == Type::Bool {
            let masks = function[header]
                .phis
                .iter()
                .filter(|&&it| function[it].ty == Type::Bool);
            masks.copied().any(|phi| {
                self.logic.are_equal(left, value, phi)
                    && carried(phi).all(|next| self.logic.are_equal(leaving, value, next))
            })
        } else {
            let inside = Block(header.0 + 1);
            (0..function[value].ty.bits() / 32).all(|index| {
                let word = Word::Of(value, index);
                let Some(Word::Of(phi, half)) = self.sole_source(vec![word], left, inside) else {
                    return false;
                };
                function[header].phis.contains(&phi)
                    && carried(phi).all(|next| {
                        let both = [word, Word::Of(next, half)];
                        let [own, next] = both.map(|it| self.copied_word(it, leaving));
                        own == next || self.sole_source(both.into(), leaving, inside).is_some()
                    })
            })
        };
        let inst = &function[value];
        let may_follow = inst.op.is_pure() && !inst.op.reads_other_lanes() && *steps > 0;
        *steps = steps.saturating_sub(1);
        is_carried
            || may_follow
                && inst
                    .args
                    .iter()
                    .all(|&it| self.is_final(it, header, lanes, steps))
    }

    /// The one word that all of `pending` hold in `lanes`, through the phis from the block `first` on.
    fn sole_source(
        &mut self,
        mut pending: Vec<Word>,
        lanes: Formula,
        first: Block,
    ) -> Option<Word> {
        let (mut source, mut seen) = (None, FxHashSet::default());
        while let Some(word) = pending.pop() {
            match self.copied_word(word, lanes) {
                word if !seen.insert(word) => {}
                _ if seen.len() > MAX_STEPS => return None,
                word @ Word::Of(phi, index)
                    if self.function[phi].op == Op::Phi && !self.precedes(word, first) =>
                {
                    pending.extend(
                        self.function[phi]
                            .args
                            .iter()
                            .map(|&it| Word::Of(it, index)),
                    );
                }
                word if source.is_none() => source = Some(word),
                _ => return None,
            }
        }
        source
    }

    /// Follows a word back through the operations that only copy it in `lanes`.
    fn copied_word(&mut self, mut word: Word, lanes: Formula) -> Word {
        while let Word::Of(value, index) = word {
            let inst = &self.function[value];
            word = match inst.op {
                Op::Const(bits) => Word::Constant((bits >> (32 * index)) as u32),
                Op::Undef => Word::Undefined,
                Op::Bitcast => Word::Of(inst.args[0], index),
                Op::Lo => Word::Of(inst.args[0], 0),
                Op::Hi => Word::Of(inst.args[0], 1),
                Op::Pack => Word::Of(inst.args[index as usize], 0),
                Op::ZeroExtend | Op::SignExtend if index == 0 => Word::Of(inst.args[0], 0),
                Op::ZeroExtend => Word::Constant(0),
                Op::Select => match self
                    .logic
                    .diagrams
                    .decide(lanes, self.logic.of(inst.args[0]))
                {
                    Some(true) => Word::Of(inst.args[1], index),
                    Some(false) => Word::Of(inst.args[2], index),
                    None => break,
                },
                _ => break,
            };
        }
        word
    }

    fn precedes(&self, word: Word, block: Block) -> bool {
        match word {
            Word::Of(value, _) => self.homes[value.index()] < block,
            Word::Constant(_) | Word::Undefined => true,
        }
    }

    fn outside(&mut self, lanes: Formula, mask: Formula) -> Formula {
        self.logic.diagrams.and_not(lanes, mask).unwrap_or(lanes)
    }
}
