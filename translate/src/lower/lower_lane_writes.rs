//! Spells out a write to one lane as a select. A target whose lanes can diverge keeps it, since all
//! of them must be present there.

use crate::Context;
use crate::ir::{Input, IntCond, Op, Type};
use crate::rewrite::with_rule;

pub fn run(cx: &mut Context) {
    if cx.abilities.divergence || !cx.function().has(|op| op == Op::WriteLane) {
        return;
    }
    let last_lane = cx.function().facts.wave_size - 1;
    with_rule(cx, |rewriter, value| {
        let [old, new, lane] = rewriter.operands(value, Op::WriteLane)?;
        let lane = rewriter.with_constant(Op::And, lane, last_lane.into());
        let own = rewriter.emit(Op::Input(Input::LaneId), Type::I32, &[]);
        let is_chosen = rewriter.emit(Op::ICmp(IntCond::Eq), Type::Bool, &[own, lane]);
        Some(rewriter.select(is_chosen, new, old))
    });
}
