//! Finds where [`Op::ReadFirstLane`] may run with no lane active. It then reads lane 0.

use std::iter::successors;

use crate::analysis::{Cfg, Formula, MaskLogic};
use crate::ir::{Block, Function, Input, Op, Terminator, Type, Value};

/// How many blocks and operands are looked at for one read.
const MAX_STEPS: u32 = 2048;

/// Has each such read take the whole register.
pub fn widen_reads(function: &mut Function, cfg: &Cfg, logic: &mut MaskLogic) {
    let is_live = |&value: &Value| function[value].op == Op::Input(Input::LaneLive);
    let live = (function.values().find(is_live)).map_or(Formula::TRUE, |it| logic.of(it));
    for block in function.block_ids() {
        for index in 0..function[block].body.len() {
            let read = function[block].body[index];
            let Some([mask, own]) = function.operands(read, Op::ReadFirstLane) else {
                continue;
            };
            let Some([_, register]) = function.operands(own, Op::Active) else {
                continue;
            };
            let given = logic.path(block);
            let mut proof = Proof {
                function,
                cfg,
                logic,
                live,
                assumed: Vec::new(),
                steps: MAX_STEPS,
            };
            if !proof.has_a_lane(mask, block, given) {
                function[read].args[1] = register;
            }
        }
    }
}

struct Proof<'a> {
    function: &'a Function,
    cfg: &'a Cfg,
    logic: &'a mut MaskLogic,
    live: Formula,
    /// The phis that are being proved, by induction, to have a lane.
    assumed: Vec<Value>,
    steps: u32,
}

impl Proof<'_> {
    /// Whether `mask` covers one that has a lane, in `block` and with the facts `given`: the live
    /// lanes, the mask of a vote that was won, or a phi of such masks.
    fn has_a_lane(&mut self, mask: Value, block: Block, given: Formula) -> bool {
        if self.covers(mask, self.live, given) {
            return true;
        }
        let (function, cfg) = (self.function, self.cfg);
        let dominators = successors(Some(block), |&it| {
            (it != Block::ENTRY).then(|| cfg.idom(it))
        });
        for dominator in dominators {
            let data = &function[dominator];
            if !self.step() {
                return false;
            }
            if let Terminator::Branch { cond, .. } = data.terminator
                && self.covers_a_vote(mask, cond, given)
            {
                return true;
            }
            for &phi in data
                .phis
                .iter()
                .filter(|&&it| function[it].ty == Type::Bool)
            {
                if self.covers(mask, self.logic.of(phi), given) && self.always_has(phi, dominator) {
                    return true;
                }
            }
        }
        false
    }

    fn always_has(&mut self, phi: Value, block: Block) -> bool {
        if self.assumed.contains(&phi) {
            return true;
        }
        let function = self.function;
        self.assumed.push(phi);
        let mut edges = function[block].preds.iter().zip(&function[phi].args);
        let holds = edges.all(|(&pred, &mask)| {
            let given = self.logic.edge(function, pred, block);
            self.has_a_lane(mask, pred, given)
        });
        self.assumed.pop();
        holds
    }

    fn covers_a_vote(&mut self, mask: Value, cond: Value, given: Formula) -> bool {
        let inst = &self.function[cond];
        match inst.op {
            Op::Any => {
                self.logic.diagrams.decide(given, self.logic.of(cond)) == Some(true)
                    && self.covers(mask, self.logic.of(inst.args[0]), given)
            }
            Op::Not | Op::And | Op::Or if self.step() => {
                (inst.args.iter()).any(|&part| self.covers_a_vote(mask, part, given))
            }
            _ => false,
        }
    }

    fn covers(&mut self, mask: Value, lanes: Formula, given: Formula) -> bool {
        let (mask, diagrams) = (self.logic.of(mask), &mut self.logic.diagrams);
        let lanes = diagrams.and(lanes, given).unwrap_or(lanes);
        diagrams.and_not(lanes, mask) == Some(Formula::FALSE)
    }

    fn step(&mut self) -> bool {
        self.steps = self.steps.saturating_sub(1);
        self.steps > 0
    }
}
