//! Moves a cast, or a half of a value, out of a loop whose code does not use it.
//!
//! Registers hold a double as two words, so a loop takes its sums apart in each round for the code
//! after it. On a CPU those words would be saved at each barrier.

use crate::Context;
use crate::ir::{Block, Op};

pub fn run(cx: &mut Context) {
    let (cfg, loops) = (cx.cfg(), cx.loops());
    let function = cx.edit_instructions();
    // The lowest block that dominates each value's uses.
    let mut needed: Vec<Option<Block>> = vec![None; function.insts.len()];
    let need = |place: &mut Option<Block>, block: Block| {
        *place = Some(place.map_or(block, |other| cfg.common_dominator(other, block)));
    };
    for data in &function.blocks {
        for &phi in &data.phis {
            for (arg, &pred) in function[phi].args.iter().zip(&data.preds) {
                need(&mut needed[arg.index()], pred);
            }
        }
    }
    let mut arrivals = vec![Vec::new(); function.blocks.len()];
    for block in function.block_ids().rev() {
        let is_outside = |place: &Block| {
            let holds_both = |it| loops.contains(it, block);
            loops.innermost(*place).is_none_or(holds_both)
                && (loops.innermost(block)).is_some_and(|it| !loops.contains(it, *place))
        };
        for value in std::mem::take(&mut function[block].body).into_iter().rev() {
            let inst = &function[value];
            let is_cast = matches!(inst.op, Op::Bitcast | Op::Lo | Op::Hi);
            let exit = needed[value.index()].filter(|place| is_cast && is_outside(place));
            let home = exit.unwrap_or(block);
            (inst.args.iter()).for_each(|arg| need(&mut needed[arg.index()], home));
            arrivals[home.index()].push(value);
        }
    }
    for (data, mut body) in function.blocks.iter_mut().zip(arrivals) {
        body.reverse();
        data.body = body;
    }
}
