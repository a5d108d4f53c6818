//! Spells out matrix products as shuffles and multiply-adds, for a target that lacks them.

use rustc_hash::FxHashMap;

use super::elements::unpack;
use crate::Context;
use crate::ir::{Input, MATRIX_SIDE, Matrix, Op, Type, Value};
use crate::rewrite::{Rewriter, with_rule};

pub fn run(cx: &mut Context) {
    if cx.abilities.matrices || !cx.function().has(|op| matches!(op, Op::Matrix(_))) {
        return;
    }
    let mut sums = FxHashMap::<Value, Vec<Value>>::default();
    with_rule(cx, |rewriter, value| {
        match rewriter.op(value) {
            Op::Matrix(matrix) => {
                sums.insert(value, product(rewriter, matrix, value));
                // Nothing uses it now, so it is not placed.
                Some(value)
            }
            Op::Word(index) => Some(sums.get(&rewriter.arg(value, 0))?[usize::from(index)]),
            _ => None,
        }
    });
}

fn product(rewriter: &mut Rewriter<'_>, matrix: Matrix, value: Value) -> Vec<Value> {
    let operands = rewriter.function[value].args.clone();
    let (rows, columns, addends) = matrix.split(&operands);
    let column = unpack(rewriter, matrix.columns, columns);
    let lane = rewriter.emit(Op::Input(Input::LaneId), Type::I32, &[]);
    let group = rewriter.with_constant(Op::ShrU, lane, MATRIX_SIDE.ilog2().into());
    let first_rows = (0..).step_by(MATRIX_SIDE / addends.len());
    let sum = |(&addend, first_row): (&Value, u64)| {
        let holder = rewriter.with_constant(Op::Add, group, first_row);
        let fetch = |&word: &Value| rewriter.apply(Op::Shuffle, &[word, holder]);
        let row = Vec::from_iter(rows.iter().map(fetch));
        let terms = unpack(rewriter, matrix.rows, &row).into_iter().zip(&column);
        if !matrix.rows.is_float() {
            return terms.fold(addend, |sum, (a, &b)| {
                let product = rewriter.apply(Op::Mul, &[a, b]);
                rewriter.apply(Op::Add, &[sum, product])
            });
        }
        let addend = rewriter.emit(Op::Bitcast, Type::F32, &[addend]);
        let sum = terms.fold(addend, |sum, (a, &b)| rewriter.apply(Op::Fma, &[a, b, sum]));
        rewriter.emit(Op::Bitcast, Type::I32, &[sum])
    };
    addends.iter().zip(first_rows).map(sum).collect()
}
