//! Computes one chain of integers after another, where a block's interleaved ones would not fit in registers.
//!
//! A GPU's compiler advances dozens of chains together, to hide their latency. A processor overlaps
//! consecutive chains by itself, and would spill each link of interleaved ones. Arithmetic on floats
//! keeps its order, since the generator tiles their grids of multiply-adds.

use super::sink_loads::{is_plain_load, place};
use crate::Context;
use crate::analysis::{Uniformity, spill_cost};
use crate::ir::{Function, Op, Terminator, Value};

/// A shorter block has too little to reorder.
const LEAST_LENGTH: usize = 48;

pub fn run(cx: &mut Context) {
    let wave_size = cx.function().facts.wave_size;
    let is_in_rows = |[x, _, _]: [u32; 3]| x.is_multiple_of(wave_size);
    let is_in_rows = cx.assumptions.workgroup_size.is_some_and(is_in_rows);
    let function = cx.edit_instructions();
    let uniformity = Uniformity::with_uniform_axes(function, [false, is_in_rows, is_in_rows]);
    let is_live_out = live_out(function);
    let mut marks = [(); 2].map(|()| vec![false; function.insts.len()]);
    for block in function.block_ids() {
        let body = &function[block].body;
        // The sums of matrix products are updated in place, which depends on their order.
        if body.len() < LEAST_LENGTH
            || body
                .iter()
                .any(|&it| matches!(function[it].op, Op::Matrix(_)))
        {
            continue;
        }
        let cost =
            |body: &[Value]| spill_cost(function, &uniformity, body, |it| is_live_out[it.index()]);
        let before = cost(body);
        // A few spills cost less than the overlap that would be lost.
        if 2 * before < body.len() {
            continue;
        }
        let order = on_demand(function, body, &mut marks);
        // The estimate is rough, so a small gain is not worth the risk.
        if 4 * cost(&order) < 3 * before {
            function[block].body = order;
        }
    }
}

/// Whether each value is used by a phi, a branch or another block.
fn live_out(function: &Function) -> Vec<bool> {
    let homes = function.defining_blocks();
    let mut is_live_out = vec![false; homes.len()];
    for block in function.block_ids() {
        for inst in function[block].values().map(|value| &function[value]) {
            for arg in &inst.args {
                is_live_out[arg.index()] |= inst.op == Op::Phi || homes[arg.index()] != block;
            }
        }
        if let Terminator::Branch { cond, .. } = function[block].terminator {
            is_live_out[cond.index()] = true;
        }
    }
    is_live_out
}

/// `body`, with loads and integer arithmetic at their first uses. No load passes an effect, and nothing
/// passes a place where the wave may stop. The marks are scratch space.
fn on_demand(
    function: &Function,
    body: &[Value],
    [is_waiting, is_used]: &mut [Vec<bool>; 2],
) -> Vec<Value> {
    let (mut order, mut waiting, mut loads) = (Vec::new(), Vec::new(), Vec::new());
    body.iter().for_each(|value| is_used[value.index()] = false);
    // What others wait for comes with them.
    let results = |waiting: &mut Vec<Value>, is_used: &[bool]| {
        Vec::from_iter(waiting.drain(..).filter(|it| !is_used[it.index()]))
    };
    for &value in body {
        let inst = &function[value];
        is_waiting[value.index()] = true;
        if is_plain_load(inst.op)
            || inst.op.is_pure() && (!inst.ty.is_float() || inst.op == Op::Bitcast)
        {
            inst.args.iter().for_each(|arg| is_used[arg.index()] = true);
            loads.extend(is_plain_load(inst.op).then_some(value));
            waiting.push(value);
            continue;
        }
        let due = match inst.op {
            op if op.is_pure() => Vec::new(),
            op if op.space().is_some() => std::mem::take(&mut loads),
            _ => results(&mut waiting, is_used),
        };
        for value in due.into_iter().chain([value]) {
            place(function, value, is_waiting, &mut order);
        }
    }
    for value in results(&mut waiting, is_used) {
        place(function, value, is_waiting, &mut order);
    }
    order
}
