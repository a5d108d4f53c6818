//! Each `Bool` of one lane, as a formula over the comparisons that it was built from.
//!
//! This is what proves that EXEC after an `if` or a loop is the EXEC before it. A mask that a
//! loop carries is described by an invariant: the strongest is assumed, and weakened until the
//! loop is seen to keep it.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::Cfg;
use super::bdd::{Diagrams, Formula};
use crate::Context;
use crate::ir::{Block, Function, Inst, Op, Terminator, Type, Value};

/// After this many rounds of weakening, no invariant is assumed.
const MAX_ROUNDS: usize = 8;

/// What a loop keeps true of a mask, strongest first.
#[derive(Clone, Copy, PartialEq, Eq, Default)]
enum Invariant {
    /// It stays as it was on entry.
    #[default]
    Unchanged,
    /// It holds exactly the lanes that entered the loop and have left it.
    Finished,
    /// It stays within its value on entry or, if that was empty, within EXEC on entry.
    Bounded,
    Unknown,
}

pub struct MaskLogic {
    pub diagrams: Diagrams,
    cfg: Rc<Cfg>,
    formulas: Vec<Formula>,
    /// The first variable made after each value.
    horizons: Vec<u32>,
    /// The first variable of each block.
    block_horizons: Vec<u32>,
    /// What the branches that lead to each block have established.
    paths: Vec<Formula>,
    /// For each join with masks, and each of its edges but the first: whether a wave came by it.
    edge_choices: Vec<Vec<Formula>>,
}

impl MaskLogic {
    pub fn new(cx: &Context) -> Self {
        let (function, cfg) = (cx.function(), cx.cfg());
        let mut logic = MaskLogic {
            diagrams: Diagrams::new(),
            cfg: cfg.clone(),
            formulas: vec![Formula::TRUE; function.insts.len()],
            horizons: vec![0; function.insts.len()],
            block_horizons: vec![0; function.blocks.len()],
            paths: vec![Formula::TRUE; function.blocks.len()],
            edge_choices: vec![Vec::new(); function.blocks.len()],
        };
        let mut invariants = FxHashMap::default();
        for block in function
            .block_ids()
            .filter(|&block| cfg.has_back_edge(block))
        {
            let masks = function[block]
                .phis
                .iter()
                .filter(|&&phi| function[phi].ty == Type::Bool);
            let strongest = if cfg.has_irreducible_back_edge(block) {
                Invariant::Unknown
            } else {
                Invariant::default()
            };
            invariants.extend(masks.map(|&phi| (phi, (block, strongest))));
        }
        for round in 1.. {
            logic.diagrams = Diagrams::new();
            for block in function.block_ids() {
                logic.describe_block(function, block, &invariants);
            }
            let mut all_hold = true;
            for (&phi, (block, invariant)) in &mut invariants {
                if !logic.is_kept(function, *block, phi, *invariant) {
                    all_hold = false;
                    *invariant = match invariant {
                        Invariant::Unchanged
                            if logic.leaves_with(function, *block, phi).is_some() =>
                        {
                            Invariant::Finished
                        }
                        Invariant::Unchanged | Invariant::Finished => Invariant::Bounded,
                        _ => Invariant::Unknown,
                    };
                }
            }
            if all_hold {
                break;
            }
            if round == MAX_ROUNDS {
                invariants
                    .values_mut()
                    .for_each(|entry| entry.1 = Invariant::Unknown);
            }
        }
        logic
    }

    /// The formula of a `Bool` that the function had when it was analysed.
    pub fn of(&self, value: Value) -> Formula {
        self.formulas[value.index()]
    }

    /// Whether every lane of `lanes` is proven to be in `mask`.
    pub fn implies(&mut self, lanes: Formula, mask: Formula) -> bool {
        self.diagrams.and(lanes, mask) == Some(lanes)
    }

    /// Whether two `Bool`s are proven equal in `lanes`.
    pub fn are_equal(&mut self, lanes: Formula, a: Value, b: Value) -> bool {
        let [a, b] = [a, b].map(|mask| self.diagrams.and(lanes, self.formulas[mask.index()]));
        a.is_some() && a == b
    }

    /// What holds in every lane throughout `block`.
    pub fn path(&self, block: Block) -> Formula {
        self.paths[block.index()]
    }

    /// What the branch at the end of `from` establishes in every lane by going to `to`.
    pub fn branch_fact(&mut self, function: &Function, from: Block, to: Block) -> Formula {
        match function[from].terminator {
            Terminator::Branch { cond, then, .. } if then == to => self.of(cond),
            Terminator::Branch { cond, .. } => {
                self.diagrams.not(self.of(cond)).unwrap_or(Formula::TRUE)
            }
            _ => Formula::TRUE,
        }
    }

    /// What holds in every lane on an edge.
    pub fn edge(&mut self, function: &Function, from: Block, to: Block) -> Formula {
        let fact = self.branch_fact(function, from, to);
        self.diagrams.and(self.path(from), fact).unwrap_or(fact)
    }

    /// In a join that has masks: `values[edge]`, for the edge that the wave came by.
    pub fn by_edge(&mut self, block: Block, values: &[Formula]) -> Option<Formula> {
        let choices = &self.edge_choices[block.index()];
        let mut others = choices.iter().zip(&values[1..]);
        (choices.len() + 1 == values.len()).then_some(())?;
        others.try_fold(values[0], |rest, (&chosen, &value)| {
            self.diagrams.choose(chosen, value, rest)
        })
    }

    /// What is known of `lanes` of `block` at the end of the predecessor on its `edge`.
    pub fn on_edge(
        &mut self,
        function: &Function,
        lanes: Formula,
        block: Block,
        edge: usize,
    ) -> Formula {
        // The last choice that holds is the one that counts.
        let choices = self.edge_choices[block.index()].iter().zip(1..);
        let lanes =
            choices
                .filter(|choice| choice.1 >= edge)
                .fold(lanes, |lanes, (&chosen, index)| {
                    let narrowed = match index == edge {
                        true => self.diagrams.and(lanes, chosen),
                        false => self.diagrams.and_not(lanes, chosen),
                    };
                    narrowed.unwrap_or(lanes)
                });
        let lanes = self.before(lanes, block);
        let facts = self.edge(function, function[block].preds[edge], block);
        self.diagrams.and(lanes, facts).unwrap_or(lanes)
    }

    /// `formula`, less what was not yet known when `value` was computed.
    pub fn as_of(&mut self, formula: Formula, value: Value) -> Formula {
        self.diagrams
            .forget_from(formula, self.horizons[value.index()])
    }

    /// `formula`, less what was not yet known before `block`.
    pub fn before(&mut self, formula: Formula, block: Block) -> Formula {
        let horizon = self.block_horizons.get(block.index());
        horizon.map_or(formula, |&it| self.diagrams.forget_from(formula, it))
    }

    fn describe_block(
        &mut self,
        function: &Function,
        block: Block,
        invariants: &FxHashMap<Value, (Block, Invariant)>,
    ) {
        let data = &function[block];
        self.block_horizons[block.index()] = self.diagrams.next_variable();
        self.paths[block.index()] = match data.preds[..] {
            [] => Formula::TRUE,
            [pred] => self.edge(function, pred, block),
            _ => self.path(self.cfg.idom(block)),
        };
        let mut masks: Vec<Value> = data
            .phis
            .iter()
            .copied()
            .filter(|&phi| function[phi].ty == Type::Bool)
            .collect();
        // The other invariants of a loop are stated in terms of its EXEC.
        masks.sort_by_key(|&phi| Some(phi) != entry_exec(function, block));
        self.edge_choices[block.index()].clear();
        for phi in masks {
            let formula = match invariants.get(&phi) {
                Some(&(_, invariant)) => self.assume(function, block, phi, invariant),
                None => {
                    let choices = &mut self.edge_choices[block.index()];
                    choices.resize_with(data.preds.len() - 1, || self.diagrams.fresh());
                    let operands = function[phi].args.iter().map(|&arg| self.of(arg));
                    self.by_edge(block, &Vec::from_iter(operands))
                }
            };
            self.formulas[phi.index()] = formula.unwrap_or_else(|| self.diagrams.fresh());
        }
        for &phi in &data.phis {
            self.horizons[phi.index()] = self.diagrams.next_variable();
        }
        for &value in &data.body {
            if function[value].ty == Type::Bool {
                let formula = self.describe(&function[value]);
                self.formulas[value.index()] = formula.unwrap_or_else(|| self.diagrams.fresh());
            }
            self.horizons[value.index()] = self.diagrams.next_variable();
        }
    }

    fn describe(&mut self, inst: &Inst) -> Option<Formula> {
        let [a, b, c] = std::array::from_fn(|index| {
            inst.args
                .get(index)
                .map_or(Formula::TRUE, |&arg| self.of(arg))
        });
        let diagrams = &mut self.diagrams;
        match inst.op {
            Op::Const(bits) => Some(if bits != 0 {
                Formula::TRUE
            } else {
                Formula::FALSE
            }),
            Op::Not => diagrams.not(a),
            Op::And => diagrams.and(a, b),
            Op::Or => diagrams.or(a, b),
            Op::Xor => {
                let inverse = diagrams.not(b)?;
                diagrams.choose(a, inverse, b)
            }
            Op::Select => diagrams.choose(a, b, c),
            Op::Any => {
                let other_lanes = diagrams.fresh();
                diagrams.or(other_lanes, a)
            }
            _ => None,
        }
    }

    fn assume(
        &mut self,
        function: &Function,
        block: Block,
        phi: Value,
        invariant: Invariant,
    ) -> Option<Formula> {
        match invariant {
            Invariant::Unchanged => self.on_entry(function, block, phi),
            Invariant::Finished => {
                let exec = self.leaves_with(function, block, phi)?;
                self.diagrams
                    .and_not(self.on_entry(function, block, exec)?, self.of(exec))
            }
            Invariant::Bounded => {
                let lanes = self.diagrams.fresh();
                self.diagrams.and(lanes, self.bound(function, block, phi)?)
            }
            Invariant::Unknown => None,
        }
    }

    fn is_kept(
        &mut self,
        function: &Function,
        block: Block,
        phi: Value,
        invariant: Invariant,
    ) -> bool {
        (0..function[block].preds.len()).all(|edge| {
            let incoming = self.of(function[phi].args[edge]);
            let mut check = || match invariant {
                Invariant::Unchanged => {
                    let (first, from) = (
                        self.on_entry(function, block, phi)?,
                        function[block].preds[edge],
                    );
                    let given = self.edge(function, from, block);
                    Some(
                        incoming == first
                            || self.diagrams.and(given, incoming)?
                                == self.diagrams.and(given, first)?,
                    )
                }
                Invariant::Finished => {
                    let exec = self.leaves_with(function, block, phi)?;
                    let still_in = self.of(function[exec].args[edge]);
                    Some(
                        incoming
                            == self
                                .diagrams
                                .and_not(self.on_entry(function, block, exec)?, still_in)?,
                    )
                }
                Invariant::Bounded => self
                    .diagrams
                    .decide(incoming, self.bound(function, block, phi)?),
                Invariant::Unknown => Some(true),
            };
            check() == Some(true)
        })
    }

    /// The value of a loop's phi on entry, if all the ways in agree.
    fn on_entry(&self, function: &Function, block: Block, phi: Value) -> Option<Formula> {
        let edges = function[block].preds.iter().zip(&function[phi].args);
        let mut entries = edges
            .filter(|(pred, _)| !self.cfg.is_back_edge(**pred, block))
            .map(|(_, &arg)| self.of(arg));
        let first = entries.next()?;
        entries.all(|other| other == first).then_some(first)
    }

    /// The loop's EXEC phi, if `phi` starts empty and so may be collecting the lanes that leave.
    fn leaves_with(&self, function: &Function, block: Block, phi: Value) -> Option<Value> {
        let exec = entry_exec(function, block)
            .filter(|&exec| exec != phi && function[block].phis.contains(&exec))?;
        (self.on_entry(function, block, phi)? == Formula::FALSE).then_some(exec)
    }

    fn bound(&self, function: &Function, block: Block, phi: Value) -> Option<Formula> {
        self.on_entry(
            function,
            block,
            self.leaves_with(function, block, phi).unwrap_or(phi),
        )
    }
}

/// EXEC at the start of `block`, while the lifter's marks are still there.
pub fn entry_exec(function: &Function, block: Block) -> Option<Value> {
    let mark = function[block]
        .body
        .iter()
        .find(|&&value| function[value].op == Op::Exec)?;
    Some(function[*mark].args[0])
}
