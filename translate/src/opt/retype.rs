//! Gives phis the type of what they carry. Registers have none, and are 32 bits wide.

use super::Assumptions;
use super::edit::{Insertions, Replacements, append, spread};
use super::rewrite::with_rule;
use crate::ir::{Function, Op, Type, Uniformity, Value};
use rustc_hash::FxHashSet;

/// Makes one `I64` phi of two that are used as a pair.
pub fn pair_phis(function: &mut Function) {
    let uniformity = Uniformity::new(function);
    let mut insertions = Insertions::new(function);
    let mut replacements = Replacements::default();
    let mut pending: Vec<(Value, Value)> = function
        .values()
        .filter(|&value| function[value].op == Op::Pack)
        .map(|pack| (function[pack].args[0], function[pack].args[1]))
        .collect();
    let mut seen = FxHashSet::default();
    while let Some((low, high)) = pending.pop() {
        // A uniform half must stay uniform: a branch may depend on it.
        let are_alike = function[low].op == function[high].op
            && uniformity.is_uniform(low) == uniformity.is_uniform(high);
        if low == high || !are_alike || !seen.insert((low, high)) {
            continue;
        }
        let halves: Vec<_> = function[low]
            .args
            .iter()
            .copied()
            .zip(function[high].args.clone())
            .collect();
        match function[low].op {
            Op::Select if halves[0].0 == halves[0].1 => pending.extend(&halves[1..]),
            Op::Phi
                if insertions.home(low) == insertions.home(high)
                    && !replacements.contains(low)
                    && !replacements.contains(high) =>
            {
                let preds = function[insertions.home(low)].preds.clone();
                let pack = |(pred, &(low, high))| {
                    append(function, pred, Op::Pack, Type::I64, &[low, high])
                };
                let args: Vec<Value> = preds.into_iter().zip(&halves).map(pack).collect();
                let wide = insertions.beside(function, low, Op::Phi, Type::I64, &args);
                for (half, op) in [(low, Op::Lo), (high, Op::Hi)] {
                    replacements.insert(
                        half,
                        insertions.beside(function, half, op, Type::I32, &[wide]),
                    );
                }
                pending.extend(halves);
            }
            _ => {}
        }
    }
    insertions.apply(function);
    replacements.apply(function);
}

/// Does in 32 bits the 64-bit arithmetic whose high word nobody reads. The compiler uses its wide
/// multiply-add for narrow sums too, with any leftover as the high word.
pub fn narrow_arithmetic(function: &mut Function) {
    let wraps = |function: &Function, value: Value| {
        function[value].ty == Type::I64 && matches!(function[value].op, Op::Add | Op::Sub | Op::Mul)
    };
    let mut needs_all = vec![false; function.insts.len()];
    let values: Vec<Value> = function.values().collect();
    let phis = values
        .iter()
        .filter(|&&value| function[value].op == Op::Phi);
    for &user in phis.chain(values.iter().rev()) {
        let args = &function[user].args[..];
        let needed = match function[user].op {
            Op::Lo => &[],
            _ if needs_all[user.index()] => args,
            Op::Pack => &args[..1],
            Op::Hi => &[],
            _ if wraps(function, user) => &[],
            _ => args,
        };
        needed.iter().for_each(|arg| needs_all[arg.index()] = true);
    }
    with_rule(function, &Assumptions::default(), |rewriter, value| {
        (wraps(rewriter.function, value) && !needs_all[value.index()]).then(|| {
            let lows =
                [0, 1].map(|index| rewriter.emit(Op::Lo, Type::I32, &[rewriter.arg(value, index)]));
            let narrow = rewriter.apply(rewriter.op(value), &lows);
            rewriter.emit(Op::ZeroExtend, Type::I64, &[narrow])
        })
    });
}

/// Makes a float of each integer phi or select that a float flows into.
pub fn floats(function: &mut Function) {
    float_phis(function);
    with_rule(function, &Assumptions::default(), |rewriter, value| {
        let integer = rewriter.ty(value);
        let [cond, then, otherwise] = rewriter
            .operands(value, Op::Select)
            .filter(|_| integer.is_int())?;
        let [float] = rewriter
            .operands(then, Op::Bitcast)
            .or(rewriter.operands(otherwise, Op::Bitcast))?;
        let [then, otherwise] =
            [then, otherwise].map(|arm| rewriter.emit(Op::Bitcast, rewriter.ty(float), &[arm]));
        let selected = rewriter.select(cond, then, otherwise);
        Some(rewriter.emit(Op::Bitcast, integer, &[selected]))
    });
}

fn float_phis(function: &mut Function) {
    let is_integer = |value: Value, op: Op| function[value].op == op && function[value].ty.is_int();
    let holds_float = spread(
        function,
        |value| is_integer(value, Op::Bitcast),
        |value| is_integer(value, Op::Phi) || is_integer(value, Op::Select),
    );
    let phis: Vec<Value> = function
        .values()
        .filter(|&value| is_integer(value, Op::Phi) && holds_float[value.index()])
        .collect();
    let mut insertions = Insertions::new(function);
    let mut replacements = Replacements::default();
    for phi in phis {
        let integer = function[phi].ty;
        let float = if integer == Type::I32 {
            Type::F32
        } else {
            Type::F64
        };
        let edges = function[insertions.home(phi)]
            .preds
            .clone()
            .into_iter()
            .zip(function[phi].args.clone());
        let args: Vec<Value> = edges
            .map(|(pred, arg)| append(function, pred, Op::Bitcast, float, &[arg]))
            .collect();
        let retyped = insertions.beside(function, phi, Op::Phi, float, &args);
        replacements.insert(
            phi,
            insertions.beside(function, phi, Op::Bitcast, integer, &[retyped]),
        );
    }
    insertions.apply(function);
    replacements.apply(function);
}
