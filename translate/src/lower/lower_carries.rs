//! Spells out the carries and borrows that have not become 64-bit arithmetic.

use crate::Context;
use crate::ir::{Inst, IntCond, Op, Type, Value};
use crate::rewrite::{Rewriter, with_rule};

pub fn run(cx: &mut Context) {
    let has_carry = |op| {
        matches!(
            op,
            Op::AddCarry | Op::CarryOut | Op::SubBorrow | Op::BorrowOut
        )
    };
    if !cx.function().has(has_carry) {
        return;
    }
    with_rule(cx, |rewriter, value| {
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
