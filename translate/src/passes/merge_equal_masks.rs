//! Replaces each mask by an equal one that was computed earlier, such as EXEC after a region by EXEC
//! before it.

use rustc_hash::FxHashMap;

use crate::Context;
use crate::analysis::{Formula, MaskLogic};
use crate::ir::edit::{Insertions, Replacements};
use crate::ir::{Block, Type, Value};

pub fn run(cx: &mut Context) {
    let (cfg, uniformity, logic) = (cx.cfg(), cx.uniformity(), MaskLogic::new(cx));
    let function = cx.edit_instructions();
    let mut insertions = Insertions::new(function);
    let mut replacements = Replacements::default();
    let mut earliest: FxHashMap<Formula, (Block, Value)> = FxHashMap::default();
    for block in cfg.preorder() {
        let masks: Vec<Value> = function[block]
            .values()
            .filter(|&value| function[value].ty == Type::Bool)
            .collect();
        for mask in masks {
            let formula = logic.of(mask);
            if let Some(constant) = formula.constant() {
                replacements.insert(mask, insertions.boolean(function, constant));
            } else if let Some(&(home, equal)) = earliest.get(&formula)
                && cfg.dominates(home, block)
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
