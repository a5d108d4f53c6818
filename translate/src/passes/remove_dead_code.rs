//! Removes what is not needed: decided branches, dead blocks, redundant phis, unused values.

use crate::Context;
use crate::analysis::Cfg;
use crate::ir::edit::Replacements;
use crate::ir::{Block, BlockData, Function, Op, Terminator, Value};

pub fn run(cx: &mut Context) {
    let function = cx.function();
    let is_foldable = |data: &BlockData| matches!(data.terminator, Terminator::Branch { cond, .. } if matches!(function[cond].op, Op::Const(_) | Op::Not));
    if function.blocks.iter().any(is_foldable) {
        fold_branches(cx.edit());
    }
    order_blocks(cx);
    let cfg = cx.cfg();
    let function = cx.edit_instructions();
    remove_redundant_phis(function, &cfg);
    remove_unused(function);
    if function.insts.len() > 2 * function.value_count() {
        function.renumber();
    }
    if (function.block_ids()).any(|block| sole_successor(function, block).is_some()) {
        merge_blocks(cx.edit());
        order_blocks(cx);
    }
}

fn fold_branches(function: &mut Function) {
    for block in function.block_ids() {
        let Terminator::Branch {
            cond,
            then,
            otherwise,
        } = function[block].terminator
        else {
            continue;
        };
        match function[cond].op {
            Op::Const(bits) => {
                let (taken, dropped) = if bits != 0 {
                    (then, otherwise)
                } else {
                    (otherwise, then)
                };
                function[block].terminator = Terminator::Jump(taken);
                retain_preds(function, dropped, |pred| pred != block);
            }
            Op::Not => {
                let cond = function[cond].args[0];
                function[block].terminator = Terminator::Branch {
                    cond,
                    then: otherwise,
                    otherwise: then,
                };
            }
            _ => {}
        }
    }
}

fn retain_preds(function: &mut Function, block: Block, keep: impl Fn(Block) -> bool) {
    for position in (0..function[block].preds.len()).rev() {
        if !keep(function[block].preds[position]) {
            function[block].preds.remove(position);
            for index in 0..function[block].phis.len() {
                let phi = function[block].phis[index];
                function[phi].args.remove(position);
            }
        }
    }
}

/// Keeps the reachable blocks, in reverse postorder.
fn order_blocks(cx: &mut Context) {
    let cfg = cx.cfg();
    if cx.function().block_ids().eq(cfg.order().iter().copied()) {
        return;
    }
    let function = cx.edit();
    let mut numbers = vec![Block::ENTRY; function.blocks.len()];
    for (number, &block) in cfg.order().iter().enumerate() {
        numbers[block.index()] = Block(number as u32);
        retain_preds(function, block, |pred| cfg.is_reachable(pred));
    }
    function.blocks = cfg
        .order()
        .iter()
        .map(|&block| take(function, block))
        .collect();
    for data in &mut function.blocks {
        data.preds
            .iter_mut()
            .for_each(|pred| *pred = numbers[pred.index()]);
        data.terminator
            .map_successors(|block| numbers[block.index()]);
    }
}

fn take(function: &mut Function, block: Block) -> BlockData {
    let empty = BlockData {
        phis: Vec::new(),
        body: Vec::new(),
        terminator: Terminator::Return,
        preds: Default::default(),
    };
    std::mem::replace(&mut function[block], empty)
}

fn remove_redundant_phis(function: &mut Function, cfg: &Cfg) {
    let homes = function.defining_blocks();
    let mut replacements = Replacements::default();
    let mut phis: Vec<Value> = function
        .blocks
        .iter()
        .flat_map(|data| data.phis.clone())
        .collect();
    loop {
        let before = phis.len();
        phis.retain(|&phi| {
            replacements.resolve_args(function, phi);
            let others = || {
                function[phi]
                    .args
                    .iter()
                    .copied()
                    .filter(move |&arg| arg != phi)
            };
            let is_defined = |&arg: &Value| function[arg].op != Op::Undef;
            let Some(only) = others().find(is_defined).or(others().next()) else {
                return true;
            };
            let (home, block) = (homes[only.index()], homes[phi.index()]);
            let is_redundant = others().filter(is_defined).all(|arg| arg == only)
                && home != block
                && cfg.dominates(home, block);
            if is_redundant {
                replacements.insert(phi, only);
            }
            !is_redundant
        });
        if phis.len() == before {
            return replacements.apply(function);
        }
    }
}

fn remove_unused(function: &mut Function) {
    let Function { blocks, insts, .. } = function;
    let mut used = vec![false; insts.len()];
    // Operands come before their users, so one sweep finds all but what only a loop's phi needs.
    let (mut is_swept, mut pending) = (used.clone(), Vec::new());
    for data in blocks.iter().rev() {
        if let Terminator::Branch { cond, .. } = data.terminator {
            used[cond.index()] = true;
        }
        for value in data.body.iter().rev() {
            let inst = &insts[value.index()];
            is_swept[value.index()] = true;
            used[value.index()] |= inst.op.has_effect();
            if used[value.index()] {
                inst.args.iter().for_each(|arg| used[arg.index()] = true);
            }
        }
        for phi in &data.phis {
            is_swept[phi.index()] = true;
            if used[phi.index()] {
                pending.extend_from_slice(&insts[phi.index()].args);
            }
        }
        while let Some(value) = pending.pop() {
            if !std::mem::replace(&mut used[value.index()], true) && is_swept[value.index()] {
                pending.extend_from_slice(&insts[value.index()].args);
            }
        }
    }
    for data in blocks {
        data.phis.retain(|value| used[value.index()]);
        data.body.retain(|value| used[value.index()]);
    }
}

/// The only successor of `block`, if nothing else leads there.
fn sole_successor(function: &Function, block: Block) -> Option<Block> {
    let Terminator::Jump(next) = function[block].terminator else {
        return None;
    };
    (function[next].preds.len() == 1 && function[next].phis.is_empty()).then_some(next)
}

fn merge_blocks(function: &mut Function) {
    for block in function.block_ids() {
        while let Some(next) = sole_successor(function, block) {
            let tail = take(function, next);
            function[block].body.extend(tail.body);
            function[block].terminator = tail.terminator;
            for successor in tail.terminator.successors() {
                for pred in function[successor]
                    .preds
                    .iter_mut()
                    .filter(|pred| **pred == next)
                {
                    *pred = block;
                }
            }
        }
    }
}
