//! The regions that a lane may skip, or be dragged through, if it answers votes for itself.
//!
//! A branch on [`Op::Any`] goes the wave's way in the lanes of the vote's mask, its *guard*. The
//! others may go either way, and are *out of step* until the paths join.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::independence::Reason;
use super::{Formula, Loop, MaskLogic};
use crate::Context;
use crate::ir::{Block, Function, Input, Op, Terminator, Type, Value};

/// With more skips than this open at once, the search gives up.
const MAX_OPEN: usize = 48;
/// How deep the logic on votes, or in their masks, is followed.
const MAX_DEPTH: u32 = 8;

pub(super) struct Skip {
    pub branch: Block,
    pub join: Option<Block>,
    /// Whether it ends a [`DivergentLoop`].
    pub leaves_loop: bool,
    /// The edges of `join` that end the region, each with the lanes that are in step on it.
    pub arrivals: Vec<(usize, Formula)>,
}

/// A loop that lanes leave one by one, and that goes on while any is left.
#[derive(Clone, Copy)]
pub(super) struct DivergentLoop {
    pub exit: Block,
    /// The header's phi of the lanes that are left, and those that are left at `exit`.
    pub exec: Value,
    pub staying: Formula,
}

/// A skip, at a place in its region.
#[derive(Clone, Copy)]
struct Open {
    skip: usize,
    /// The guard or, for a wave that came into the region by another way, every lane.
    in_step: Formula,
    /// Whether a group of lanes comes here only if one of them is in step.
    is_witnessed: bool,
}

type OpenSet = SmallVec<[Open; 4]>;

pub(super) struct Skips {
    pub all: Vec<Skip>,
    /// By their headers.
    pub loops: FxHashMap<Block, DivergentLoop>,
    /// The branches whose regions have no form that can be checked.
    pub unchecked: Vec<Block>,
    open: Vec<OpenSet>,
    present: Vec<Formula>,
}

/// The votes that lanes are to answer for themselves.
pub(super) struct LocalVotes<'a> {
    pub cx: &'a Context,
    pub kept: &'a BTreeMap<Value, Reason>,
}

impl LocalVotes<'_> {
    /// If `value` is such a vote: the lanes that get the wave's answer, as the masks that they are all in.
    pub fn guard_masks(&self, value: Value) -> Option<SmallVec<[Value; 2]>> {
        let (function, uniformity) = (self.cx.function(), self.cx.active_uniformity());
        let inst = &function[value];
        match inst.op {
            _ if self.kept.contains_key(&value) => None,
            Op::ReadFirstLane if uniformity.is_uniform(inst.args[1]) => Some(inst.args[..1].into()),
            Op::Any => {
                let (mut masks, mut pending) = (SmallVec::new(), vec![(inst.args[0], MAX_DEPTH)]);
                while let Some((mask, depth)) = pending.pop() {
                    match function.operands::<2>(mask, Op::And) {
                        _ if uniformity.is_uniform(mask) => {}
                        Some(both) if depth > 0 => pending.extend(both.map(|it| (it, depth - 1))),
                        _ => masks.push(mask),
                    }
                }
                Some(masks)
            }
            _ => None,
        }
    }

    /// The lanes in which all of `votes` give the wave's answers.
    pub fn guard(&self, logic: &mut MaskLogic, votes: &[Value]) -> Formula {
        let masks = votes.iter().filter_map(|&vote| self.guard_masks(vote));
        masks.flatten().fold(Formula::TRUE, |guard, mask| {
            (logic.diagrams.and(guard, logic.of(mask))).unwrap_or(Formula::FALSE)
        })
    }

    /// The votes in the condition of a block's branch. With a successor, those that must have passed
    /// for it to go there.
    pub fn in_branch(&self, block: Block, to: Option<Block>) -> SmallVec<[Value; 2]> {
        let function = self.cx.function();
        let Terminator::Branch { cond, then, .. } = function[block].terminator else {
            return SmallVec::new();
        };
        let mut votes = SmallVec::new();
        let mut pending = vec![(cond, to.map(|to| to == then), MAX_DEPTH)];
        while let Some((value, outcome, depth)) = pending.pop() {
            let inst = &function[value];
            let of_operands = match (inst.op, outcome) {
                (Op::Any, None | Some(true)) if !self.kept.contains_key(&value) => {
                    votes.push(value);
                    continue;
                }
                _ if depth == 0 => continue,
                (Op::Not, _) => outcome.map(|it| !it),
                (Op::And, Some(true)) | (Op::Or, Some(false)) | (Op::And | Op::Or, None) => outcome,
                _ => continue,
            };
            pending.extend(inst.args.iter().map(|&arg| (arg, of_operands, depth - 1)));
        }
        votes
    }
}

impl Skips {
    /// `None` if there are too many. Blocks are in reverse postorder.
    pub fn new(votes: &LocalVotes, logic: &mut MaskLogic) -> Option<Self> {
        let (function, control, loops) =
            (votes.cx.function(), votes.cx.control(), votes.cx.loops());
        let divergent = |it: &Loop| Some((it.header(), divergent_loop(votes, logic, it)?));
        let mut this = Skips {
            all: Vec::new(),
            loops: loops.all().iter().filter_map(divergent).collect(),
            unchecked: Vec::new(),
            open: Vec::new(),
            present: Vec::new(),
        };
        let live = live_lanes(function, logic);
        let mut arriving: Vec<Vec<(Block, OpenSet)>> = vec![Vec::new(); function.blocks.len()];
        for block in function.block_ids() {
            let edges = std::mem::take(&mut arriving[block.index()]);
            let mut open = merged(logic, function, block, &edges);
            if let Some(&DivergentLoop { exit, exec, .. }) = this.loops.get(&block) {
                let is_witnessed = edges.iter().all(|&(pred, ref open)| {
                    let facts = logic.edge(function, pred, block);
                    let present = logic.diagrams.and(live, facts).unwrap_or(live);
                    let present = lanes_present(logic, present, open);
                    logic.implies(present, logic.of(function.phi_operand(exec, block, pred)))
                });
                open.push(Open {
                    skip: this.add(exit, control.join(exit), true),
                    in_step: logic.of(exec),
                    is_witnessed,
                });
            }
            if open.len() > MAX_OPEN {
                return None;
            }
            let present = lanes_present(logic, live, &open);
            let guard = votes.guard(logic, &votes.in_branch(block, None));
            let leaves_loop = (loops.innermost(block)).is_some_and(|it| {
                this.loops
                    .get(&it.header())
                    .is_some_and(|it| it.exit == block)
            });
            let skip = (!logic.implies(present, guard))
                .then(|| this.add(block, control.join(block), leaves_loop));
            this.present.push(present);
            this.open.push(open.clone());

            for next in function[block].terminator.successors() {
                let mut onward = open.clone();
                onward.extend(skip.map(|skip| Open {
                    skip,
                    in_step: guard,
                    is_witnessed: votes.guard(logic, &votes.in_branch(block, Some(next))) == guard,
                }));
                let edge = function[next]
                    .preds
                    .iter()
                    .position(|&pred| pred == block)?;
                onward.retain(|open| {
                    let skip = &mut this.all[open.skip];
                    let ends = skip.join == Some(next);
                    skip.arrivals.extend(ends.then_some((edge, open.in_step)));
                    !ends
                });
                if next > block {
                    arriving[next.index()].push((block, onward));
                } else {
                    this.check_back_edge(next, &onward);
                }
            }
        }
        Some(this)
    }

    /// The branches that leave some lanes out of step in `block`, each with the lanes that it does not.
    pub fn open_in(&self, block: Block) -> impl Iterator<Item = (Block, Formula)> {
        (self.open[block.index()].iter()).map(|it| (self.all[it.skip].branch, it.in_step))
    }

    /// Lanes that include all those in step in `block`, and one of any group that comes there.
    pub fn present(&self, block: Block) -> Formula {
        self.present[block.index()]
    }

    fn add(&mut self, branch: Block, join: Option<Block>, leaves_loop: bool) -> usize {
        self.all.push(Skip {
            branch,
            join,
            leaves_loop,
            arrivals: Vec::new(),
        });
        self.all.len() - 1
    }

    /// The header was described before the loop, so an iteration must add nothing to what is open.
    fn check_back_edge(&mut self, header: Block, carried: &[Open]) {
        let exit = self.loops.get(&header).map(|it| it.exit);
        for carried in carried {
            let branch = self.all[carried.skip].branch;
            let is_known =
                |it: &Open| it.skip == carried.skip && it.is_witnessed <= carried.is_witnessed;
            if Some(branch) != exit && !self.open[header.index()].iter().any(is_known) {
                self.unchecked.push(branch);
            }
        }
    }
}

/// What is open on any of the forward edges into `block`.
fn merged(
    logic: &mut MaskLogic,
    function: &Function,
    block: Block,
    edges: &[(Block, OpenSet)],
) -> OpenSet {
    let mut all = OpenSet::new();
    for &first in edges.iter().flat_map(|edge| &edge.1) {
        if all.iter().any(|it| it.skip == first.skip) {
            continue;
        }
        let find = |open: &OpenSet| open.iter().copied().find(|it| it.skip == first.skip);
        let on_edges = Vec::from_iter(edges.iter().map(|edge| find(&edge.1)));
        let is_witnessed = on_edges.iter().flatten().all(|it| it.is_witnessed);
        if on_edges
            .iter()
            .all(|it| it.is_some_and(|it| it.in_step == first.in_step))
        {
            all.push(Open {
                is_witnessed,
                ..first
            });
            continue;
        }
        let in_step_from = |pred: &Block| {
            let edge = edges.iter().position(|edge| edge.0 == *pred)?;
            Some(on_edges[edge].map_or(Formula::TRUE, |it| it.in_step))
        };
        let by_edge: Option<Vec<_>> = function[block].preds.iter().map(in_step_from).collect();
        all.push(
            match by_edge.and_then(|lanes| logic.by_edge(block, &lanes)) {
                Some(in_step) => Open {
                    in_step,
                    is_witnessed,
                    ..first
                },
                None => Open {
                    in_step: on_edges.iter().flatten().fold(Formula::TRUE, |lanes, it| {
                        (logic.diagrams.and(lanes, it.in_step)).unwrap_or(Formula::FALSE)
                    }),
                    is_witnessed: false,
                    ..first
                },
            },
        );
    }
    all
}

fn lanes_present(logic: &mut MaskLogic, live: Formula, open: &[Open]) -> Formula {
    let witnessed = open.iter().filter(|it| it.is_witnessed);
    witnessed.fold(live, |lanes, it| {
        logic.diagrams.and(lanes, it.in_step).unwrap_or(lanes)
    })
}

fn live_lanes(function: &Function, logic: &MaskLogic) -> Formula {
    let mut inputs = function[Block::ENTRY].values();
    let live = inputs.find(|&value| function[value].op == Op::Input(Input::LaneLive));
    live.map_or(Formula::TRUE, |value| logic.of(value))
}

fn divergent_loop(votes: &LocalVotes, logic: &mut MaskLogic, of: &Loop) -> Option<DivergentLoop> {
    let (function, cfg, loops) = (votes.cx.function(), votes.cx.cfg(), votes.cx.loops());
    let ends_in_trap = |block: Block| matches!(function[block].terminator, Terminator::Trap(_));
    let leaves = |&next: &Block| !loops.contains(of, next) && !ends_in_trap(next);
    let mut exits = (of.blocks.iter()).filter(|&&it| cfg.successors(it).iter().any(leaves));
    let (&exit, &[header]) = (exits.next()?, &of.entries[..]) else {
        return None;
    };
    let back_edges = loops.back_edges(&cfg, of);
    let onward = *cfg.successors(exit).iter().find(|&next| !leaves(next))?;
    let passed = votes.in_branch(exit, Some(onward));
    let staying = votes.guard(logic, &passed);
    let is_simple = exits.next().is_none()
        && !passed.is_empty()
        && staying == votes.guard(logic, &votes.in_branch(exit, None))
        && loops.innermost(exit)?.header() == header
        && back_edges.iter().all(|edge| cfg.dominates(exit, edge.0));
    let carries_them = |&phi: &Value| {
        function[phi].ty == Type::Bool
            && logic.implies(staying, logic.of(phi))
            && back_edges.iter().all(|&(latch, _)| {
                let next = logic.of(function.phi_operand(phi, header, latch));
                let voted = logic.of(function[passed[0]].args[0]);
                logic.implies(next, staying) && logic.implies(voted, next)
            })
    };
    let exec = is_simple.then(|| function[header].phis.iter().copied().find(carries_them))??;
    Some(DivergentLoop {
        exit,
        exec,
        staying,
    })
}
