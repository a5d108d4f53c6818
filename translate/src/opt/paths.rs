//! Simplifies masks with what [`Logic`] proves of them.

use super::bdd::Formula;
use super::edit::{Insertions, Replacements};
use super::logic::Logic;
use crate::ir::{Block, Function, Op, Terminator, Type, Uniformity, Value};
use rustc_hash::FxHashMap;

/// Replaces each mask by an equal one that was computed earlier.
pub fn merge_equal_masks(function: &mut Function) {
    let logic = Logic::new(function);
    let uniformity = Uniformity::new(function);
    let mut insertions = Insertions::new(function);
    let mut replacements = Replacements::default();
    let mut earliest: FxHashMap<Formula, (Block, Value)> = FxHashMap::default();
    for block in logic.cfg.preorder() {
        let masks: Vec<Value> = function[block]
            .values()
            .filter(|&value| function[value].ty == Type::Bool)
            .collect();
        for mask in masks {
            let formula = logic.of(mask);
            if let Some(constant) = formula.constant() {
                replacements.insert(mask, insertions.boolean(function, constant));
            } else if let Some(&(home, equal)) = earliest.get(&formula)
                && logic.cfg.dominates(home, block)
            {
                if uniformity.is_uniform(equal) || !uniformity.is_uniform(mask) {
                    replacements.insert(mask, equal);
                }
            } else {
                earliest.insert(formula, (block, mask));
            }
        }
    }
    insertions.apply(function);
    replacements.apply(function);
}

/// Replaces each use of a mask that the branches leading to it have decided.
pub fn fold_decided_masks(function: &mut Function) {
    let mut logic = Logic::new(function);
    let mut insertions = Insertions::new(function);
    let constants = [false, true].map(|value| insertions.boolean(function, value));
    let fold = |logic: &mut Logic, function: &Function, given: Formula, value: Value| {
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
