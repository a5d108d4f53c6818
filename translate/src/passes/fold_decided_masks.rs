//! Replaces each use of a mask that the branches leading to it have decided.

use crate::Context;
use crate::analysis::{Formula, MaskLogic};
use crate::ir::edit::Insertions;
use crate::ir::{Function, Op, Terminator, Type, Value};

pub fn run(cx: &mut Context) {
    let mut logic = MaskLogic::new(cx);
    let function = cx.edit_instructions();
    let mut insertions = Insertions::new(function);
    let constants = [false, true].map(|value| insertions.boolean(function, value));
    let fold = |logic: &mut MaskLogic, function: &Function, given: Formula, value: Value| {
        let is_open =
            function[value].ty == Type::Bool && !matches!(function[value].op, Op::Const(_));
        let decided = is_open
            .then(|| logic.diagrams.decide(given, logic.of(value)))
            .flatten();
        decided.map_or(value, |result| constants[usize::from(result)])
    };
    for block in function.block_ids() {
        for (edge, pred) in function[block].preds.clone().into_iter().enumerate() {
            let given = logic.edge(function, pred, block);
            for phi in function[block].phis.clone() {
                function[phi].args[edge] =
                    fold(&mut logic, function, given, function[phi].args[edge]);
            }
        }
        let given = logic.path(block);
        for value in function[block].body.clone() {
            for index in 0..function[value].args.len() {
                function[value].args[index] =
                    fold(&mut logic, function, given, function[value].args[index]);
            }
        }
    }
    // Last, because the facts on edges are read from the conditions.
    for block in function.block_ids() {
        if let Terminator::Branch {
            cond,
            then,
            otherwise,
        } = function[block].terminator
        {
            let given = logic.path(block);
            let cond = fold(&mut logic, function, given, cond);
            function[block].terminator = Terminator::Branch {
                cond,
                then,
                otherwise,
            };
        }
    }
    insertions.apply(function);
}
