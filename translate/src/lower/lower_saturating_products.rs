//! Makes a saturating matrix product a plain one: as it is if its sums cannot overflow, and
//! otherwise with a saturating addition after it.

use rustc_hash::FxHashMap;

use crate::Context;
use crate::ir::{Function, Matrix, MatrixForm, Op, Type, Value};
use crate::rewrite::{Rewriter, with_rule};

/// One product adds less than 2^23, so this many in a row can follow a constant of 2^30.
const MAX_CHAIN: u32 = 64;
const MAX_CONSTANT: u32 = 1 << 30;

pub fn run(cx: &mut Context) {
    let saturating = |op| match op {
        Op::Matrix(matrix) if matrix.form == MatrixForm::Saturating => Some(matrix),
        _ => None,
    };
    if !cx.function().has(|op| saturating(op).is_some()) {
        return;
    }
    let mut sums = FxHashMap::<Value, Vec<Value>>::default();
    // For each plain product that stands for one: how many such lead to it from constants.
    let mut chains = FxHashMap::<Value, u32>::default();
    with_rule(cx, |rewriter, value| {
        if let Op::Word(index) = rewriter.op(value) {
            return Some(sums.get(&rewriter.arg(value, 0))?[usize::from(index)]);
        }
        let matrix = Matrix {
            form: MatrixForm::Dense,
            ..saturating(rewriter.op(value))?
        };
        let operands = rewriter.function[value].args.clone();
        let (factors, addends) = operands.split_at(operands.len() - matrix.sum_words());
        let lengths = addends
            .iter()
            .map(|&it| chain_length(rewriter.function, it, &chains));
        let chain = lengths.max().filter(|&it| it < MAX_CHAIN);
        let zero = rewriter.constant(Type::I32, 0);
        let kept = addends
            .iter()
            .map(|&it| if chain.is_some() { it } else { zero });
        let operands = Vec::from_iter(factors.iter().copied().chain(kept));
        let product = rewriter.emit(Op::Matrix(matrix), rewriter.ty(value), &operands);
        chains.extend(chain.map(|length| (product, length + 1)));
        let sum =
            |(index, &addend)| match (rewriter.emit(Op::Word(index), Type::I32, &[product]), chain)
            {
                (word, Some(_)) => word,
                (word, None) => add_saturating(rewriter, addend, word),
            };
        sums.insert(value, (0..).zip(addends).map(sum).collect());
        // Nothing uses it now, so it is not placed.
        Some(value)
    });
}

fn chain_length(function: &Function, addend: Value, chains: &FxHashMap<Value, u32>) -> u32 {
    match function[addend].op {
        Op::Const(bits) if (bits as i32).unsigned_abs() <= MAX_CONSTANT => 0,
        Op::Word(_) => chains
            .get(&function[addend].args[0])
            .copied()
            .unwrap_or(MAX_CHAIN),
        _ => MAX_CHAIN,
    }
}

/// Clamps `a` to what leaves room for `b`.
fn add_saturating(rewriter: &mut Rewriter<'_>, a: Value, b: Value) -> Value {
    let bounds = [
        (Op::MinS, Op::MaxS, i32::MIN),
        (Op::MaxS, Op::MinS, i32::MAX),
    ];
    let clamped = bounds.into_iter().fold(a, |a, (toward, clamp, limit)| {
        let limit = rewriter.constant(Type::I32, limit as u64);
        let share = rewriter.with_constant(toward, b, 0);
        let room = rewriter.apply(Op::Sub, &[limit, share]);
        rewriter.apply(clamp, &[a, room])
    });
    rewriter.apply(Op::Add, &[clamped, b])
}
