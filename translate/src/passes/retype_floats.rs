//! Makes a float of each integer phi or select that a float flows into. Registers have no type.

use crate::Context;
use crate::analysis::tainted;
use crate::ir::edit::{Insertions, Replacements, append};
use crate::ir::{Function, Op, Type, Value};
use crate::rewrite::with_rule;

pub fn run(cx: &mut Context) {
    float_phis(cx.edit_instructions());
    with_rule(cx, |rewriter, value| {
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
    let holds_float = tainted(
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
