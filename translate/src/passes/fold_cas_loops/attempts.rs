//! Proves that nothing after a compare-and-swap loop can tell how many attempts failed.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{SwapLoop, derived};
use crate::analysis::{Diagrams, Formula};
use crate::ir::{Block, Function, Op, Terminator, Type, Value};

/// A loop whose masks can be in more states than this is left alone.
const MAX_STATES: usize = 16;

pub fn are_unobserved(function: &Function, block: Block, found: &SwapLoop) -> bool {
    let changing = derived(function, block, &function[block].phis);
    let mut history = history(function, block, found, &changing);
    // The restoring of EXEC can be sound as a whole though its operands are not.
    let later = || function.block_ids().filter(|&other| other != block);
    for &value in later().flat_map(|other| &function[other].body) {
        let args = &function[value].args;
        if is_mask_logic(function, value) && args.iter().any(|arg| history.contains(arg)) {
            history.insert(value);
        }
    }
    let mut observed = Vec::new();
    for data in later().map(|other| &function[other]) {
        let users = data.values().filter(|user| !history.contains(user));
        observed.extend(users.flat_map(|user| &function[user].args));
        if let Terminator::Branch { cond, .. } = data.terminator {
            observed.push(cond);
        }
    }
    observed.retain(|value| history.contains(value));
    let varies = |value: Value| history.contains(&value) || changing.contains(&value);
    Masks::new(function, block, found, &observed, varies)
        .and_then(|masks| masks.always_end_alike(&observed))
        .unwrap_or(false)
}

/// The values of the loop that may depend on more than the lane's own last attempt.
fn history(
    function: &Function,
    block: Block,
    found: &SwapLoop,
    changing: &FxHashSet<Value>,
) -> FxHashSet<Value> {
    let (data, mask) = (&function[block], function[found.swap].args[0]);
    let mut history: FxHashSet<_> = data.phis.iter().copied().collect();
    history.remove(&found.expected);
    for &value in &data.body {
        let inst = &function[value];
        let is_carried = |phi| data.phis.contains(&phi) && function[phi].args[found.back] == value;
        let keeps_last = (function.operands(value, Op::Select)).is_some_and(|[lanes, new, old]| {
            lanes == mask && is_carried(old) && !history.contains(&new)
        });
        let passes_on = |arg: &Value| {
            history.contains(arg) || inst.op.is_cross_lane() && changing.contains(arg)
        };
        let is_last_attempt = value == found.swap || value == found.expected || keeps_last;
        if !is_last_attempt && inst.args.iter().any(passes_on) {
            history.insert(value);
        }
    }
    history
}

/// Whether each lane's bit of `value` follows from its bits of the operands.
fn is_mask_logic(function: &Function, value: Value) -> bool {
    let inst = &function[value];
    (inst.ty == Type::Bool || inst.ty == function.mask_type())
        && matches!(
            inst.op,
            Op::And | Op::Or | Op::Xor | Op::Not | Op::Ballot | Op::LaneBit
        )
}

/// One lane's bits of a loop's masks, as a machine whose input is whether the attempt succeeded.
struct Masks<'a> {
    function: &'a Function,
    found: &'a SwapLoop,
    diagrams: Diagrams,
    formulas: FxHashMap<Value, Formula>,
    phis: Vec<Value>,
    /// Each follows its operands.
    logic: Vec<Value>,
}

impl<'a> Masks<'a> {
    /// `None` if something `observed` is made of more than masks.
    fn new(
        function: &'a Function,
        block: Block,
        found: &'a SwapLoop,
        observed: &[Value],
        varies: impl Fn(Value) -> bool,
    ) -> Option<Self> {
        let (mut diagrams, mut formulas) = (Diagrams::new(), FxHashMap::default());
        let (mut phis, mut logic) = (Vec::new(), FxHashSet::default());
        let mut seen = FxHashSet::from_iter([found.succeeded]);
        let mut pending = [observed, &[found.failed]].concat();
        while let Some(value) = pending.pop() {
            if !seen.insert(value) {
                continue;
            }
            if !varies(value) {
                let formula = match function.constant(value) {
                    Some(0) => Formula::FALSE,
                    Some(bits) if bits == function[value].ty.ones() => Formula::TRUE,
                    _ => diagrams.fresh(),
                };
                formulas.insert(value, formula);
                continue;
            }
            if function[block].phis.contains(&value) {
                phis.push(value);
            } else if is_mask_logic(function, value) {
                logic.insert(value);
            } else {
                return None;
            }
            pending.extend(&function[value].args);
        }
        Some(Masks {
            function,
            found,
            diagrams,
            formulas,
            phis,
            logic: function.values().filter(|it| logic.contains(it)).collect(),
        })
    }

    /// Whether `observed` ends, after any attempts, as it does when the first one succeeds.
    fn always_end_alike(mut self, observed: &[Value]) -> Option<bool> {
        let mut states = vec![self.on_edge(1 - self.found.back)];
        self.attempt(&states[0], Formula::TRUE)?;
        let folded = Vec::from_iter(observed.iter().map(|value| self.formulas[value]));
        for index in 0..MAX_STATES {
            let Some(state) = states.get(index).cloned() else {
                return Some(true);
            };
            for succeeded in [Formula::TRUE, Formula::FALSE] {
                self.attempt(&state, succeeded)?;
                let goes_on = self.formulas[&self.found.failed];
                for (value, &folded) in observed.iter().zip(&folded) {
                    let at_end = self.diagrams.and_not(self.formulas[value], goes_on)?;
                    if at_end != self.diagrams.and_not(folded, goes_on)? {
                        return Some(false);
                    }
                }
                let next = self.on_edge(self.found.back);
                if !states.contains(&next) {
                    states.push(next);
                }
            }
        }
        None
    }

    fn on_edge(&self, edge: usize) -> Vec<Formula> {
        let incoming = |&phi: &Value| self.formulas[&self.function[phi].args[edge]];
        self.phis.iter().map(incoming).collect()
    }

    fn attempt(&mut self, state: &[Formula], succeeded: Formula) -> Option<()> {
        let phis = self.phis.iter().copied().zip(state.iter().copied());
        (self.formulas).extend(phis.chain([(self.found.succeeded, succeeded)]));
        for &value in &self.logic {
            let inst = &self.function[value];
            let [a, b] = [0, inst.args.len() - 1].map(|at| self.formulas[&inst.args[at]]);
            let formula = match inst.op {
                Op::And => self.diagrams.and(a, b)?,
                Op::Or => self.diagrams.or(a, b)?,
                Op::Not => self.diagrams.not(a)?,
                Op::Xor => {
                    let inverse = self.diagrams.not(b)?;
                    self.diagrams.choose(a, inverse, b)?
                }
                _ => a,
            };
            self.formulas.insert(value, formula);
        }
        Some(())
    }
}
