//! Spells out the lifter's own operations that no rule has folded away.

use super::rewrite::{Rewriter, with_rule};
use super::{Assumptions, Native};
use crate::ir::{Function, Input, Inst, IntCond, Op, Type, Value};

pub fn run(function: &mut Function, native: Native) {
    with_rule(function, &Assumptions::default(), |rewriter, value| {
        let Inst { op, args, .. } = rewriter.function[value].clone();
        let &[a, b, c] = &args[..] else {
            return None;
        };
        Some(match op {
            Op::AddCarry => with_carry(rewriter, Op::Add, a, b, c),
            Op::SubBorrow => with_carry(rewriter, Op::Sub, a, b, c),
            Op::CarryOut => {
                let sum = with_carry(rewriter, Op::Add, a, b, c);
                is_below(rewriter, sum, a, c)
            }
            Op::BorrowOut => is_below(rewriter, a, b, c),
            Op::WriteLane if !native.divergence => {
                let lane = rewriter.with_constant(
                    Op::And,
                    c,
                    (rewriter.function.facts.wave_size - 1).into(),
                );
                let own = rewriter.emit(Op::Input(Input::LaneId), Type::I32, &[]);
                let is_chosen = rewriter.emit(Op::ICmp(IntCond::Eq), Type::Bool, &[own, lane]);
                rewriter.select(is_chosen, b, a)
            }
            _ => return None,
        })
    });
}

fn with_carry(rewriter: &mut Rewriter<'_>, op: Op, a: Value, b: Value, carry: Value) -> Value {
    let [zero, one] = [0, 1].map(|bits| rewriter.constant(Type::I32, bits));
    let carry = rewriter.select(carry, one, zero);
    let partial = rewriter.apply(op, &[a, b]);
    rewriter.apply(op, &[partial, carry])
}

/// `a < b + carry`, without overflow.
fn is_below(rewriter: &mut Rewriter<'_>, a: Value, b: Value, carry: Value) -> Value {
    let [at_most, below] =
        [IntCond::LeU, IntCond::LtU].map(|cond| rewriter.emit(Op::ICmp(cond), Type::Bool, &[a, b]));
    rewriter.select(carry, at_most, below)
}
