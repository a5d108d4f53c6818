//! Finds the sums that a loop can keep in one register.
//!
//! Given a copy at each end of the loop, `ptxas` often keeps both, and spills what they push out.

use rustc_hash::{FxHashMap, FxHashSet};

use super::rare_paths::RarePaths;
use super::uses::Uses;
use crate::Context;
use crate::ir::{Op, Value};

pub(super) struct Accumulators {
    phis: FxHashSet<Value>,
    /// Each phi, by the value that it has in the next round.
    updates: FxHashMap<Value, Value>,
}

impl Accumulators {
    pub fn new(cx: &Context, uses: &Uses, rare_paths: &RarePaths) -> Self {
        let (function, cfg, loops) = (cx.function(), cx.cfg(), cx.loops());
        let (homes, uniformity) = (function.defining_blocks(), cx.uniformity());
        let mut updates = FxHashMap::default();
        for it in loops.all().iter().filter(|it| it.entries.len() == 1) {
            let [(latch, header)] = loops.back_edges(&cfg, it)[..] else {
                continue;
            };
            // These read their operands where they stand, and do so once a round.
            let is_step = |value: Value| {
                matches!(function[value].op, Op::Fma | Op::FAdd)
                    && rare_paths.is_usual(value)
                    && (loops.innermost(homes[value.index()])).map(|it| it.header()) == Some(header)
            };
            for &phi in &function[header].phis {
                let last = function.phi_operand(phi, header, latch);
                let is_done_before_last = |&user: &Value| {
                    let [from, to] = [user, last].map(|it| homes[it.index()]);
                    is_step(user) && user <= last && cfg.dominates(from, to)
                };
                if is_step(last)
                    && rare_paths.is_usual(phi)
                    && uniformity.is_uniform(phi) == uniformity.is_uniform(last)
                    && uses.users(phi).iter().all(is_done_before_last)
                {
                    updates.entry(last).or_insert(phi);
                }
            }
        }
        Accumulators {
            phis: updates.values().copied().collect(),
            updates,
        }
    }

    pub fn contains(&self, phi: Value) -> bool {
        self.phis.contains(&phi)
    }

    pub fn updated_by(&self, value: Value) -> Option<Value> {
        self.updates.get(&value).copied()
    }
}
