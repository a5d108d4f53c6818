//! Has each lane answer [`Op::Any`] and [`Op::ReadFirstLane`] for itself, and so branch on its own.
//!
//! The votes that need the whole wave have become ballots by now.

use crate::Context;
use crate::ir::Op;
use crate::rewrite::with_rule;

pub fn run(cx: &mut Context) {
    cx.branches_per_lane = true;
    with_rule(cx, |rewriter, value| {
        let inst = &rewriter.function[value];
        matches!(inst.op, Op::Any | Op::ReadFirstLane).then(|| inst.args[inst.args.len() - 1])
    });
}
