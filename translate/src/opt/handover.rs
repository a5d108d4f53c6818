//! Finds where lanes each store to a buffer, and one place in it is then read, with no barrier.
//!
//! That is a race by the languages' rules, but within a wave it works on hardware, and programs
//! rely on it. Loads from each lane's own place are not suspected, since every loop has them.

use crate::ir::{Function, Op, Space, Type, Uniformity, Value};

/// A set of the kernel's pointer arguments. Those whose offsets differ by 512 share a bit.
type Buffers = u64;

/// Such a load, if there is one.
pub fn find(function: &Function, uniformity: &Uniformity) -> Option<Value> {
    let buffers = buffers(function);
    let mut stored_by_end = vec![0; function.blocks.len()];
    loop {
        let mut has_grown = false;
        for block in function.block_ids() {
            let preds = function[block].preds.iter();
            let mut stored = preds.fold(0, |all, pred| all | stored_by_end[pred.index()]);
            for &value in &function[block].body {
                let inst = &function[value];
                if inst.op.space() != Some(Space::Global) {
                    continue;
                }
                let named = buffers[inst.args[1].index()];
                match (inst.op, uniformity.is_uniform(inst.args[1])) {
                    (Op::Store(_), false) => stored |= named,
                    (Op::Load(_), true) if stored & named != 0 => return Some(value),
                    _ => {}
                }
            }
            has_grown |= std::mem::replace(&mut stored_by_end[block.index()], stored) != stored;
        }
        if !has_grown {
            return None;
        }
    }
}

/// The arguments that each value may be an offset from.
fn buffers(function: &Function) -> Vec<Buffers> {
    let mut buffers = vec![0; function.insts.len()];
    for value in function.values() {
        let inst = &function[value];
        buffers[value.index()] = match (inst.op, inst.ty) {
            (Op::Pack, _) => match function[inst.args[0]].op {
                Op::Argument(offset) => 1 << (offset / 8 % Buffers::BITS),
                _ => 0,
            },
            (Op::Add | Op::Phi | Op::Select, Type::I64) => {
                (inst.args.iter()).fold(0, |all, arg| all | buffers[arg.index()])
            }
            _ => 0,
        };
    }
    buffers
}
