//! Spells a vote so that it stays the whole wave's when lanes answer the others for themselves.

use crate::ir::edit::{Insertions, Replacements};
use crate::ir::{Function, IntCond, Op, Type, Value};

/// Rewrites each of `votes` in terms of a ballot. It is an [`Op::Any`] or, in a wave of 32 lanes,
/// an [`Op::ReadFirstLane`].
pub fn keep_across_lanes(function: &mut Function, votes: impl IntoIterator<Item = Value>) {
    let (mut insertions, mut replacements) = (Insertions::new(function), Replacements::default());
    let bits = function.mask_type();
    for vote in votes {
        let inst = function[vote].clone();
        let mut emit = |op, ty, args: &[Value]| insertions.beside(function, vote, op, ty, args);
        let ballot = emit(Op::Ballot, bits, &inst.args[..1]);
        let result = if inst.op == Op::Any {
            let none = emit(Op::Const(0), bits, &[]);
            emit(Op::ICmp(IntCond::Ne), Type::Bool, &[ballot, none])
        } else {
            let first = emit(Op::TrailingZeros, Type::I32, &[ballot]);
            emit(Op::ReadLane, Type::I32, &[inst.args[1], first])
        };
        replacements.insert(vote, result);
    }
    insertions.apply(function);
    replacements.apply(function);
}
