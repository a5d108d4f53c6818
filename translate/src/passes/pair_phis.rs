//! Makes one `I64` phi of two that are used as a pair. Registers are 32 bits wide.

use rustc_hash::FxHashSet;

use crate::Context;
use crate::ir::edit::{Insertions, Replacements, append};
use crate::ir::{Op, Type, Value};

pub fn run(cx: &mut Context) {
    let uniformity = cx.uniformity();
    let function = cx.edit_instructions();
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
