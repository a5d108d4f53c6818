//! Lets `__syncthreads_or` and other wave reductions build at `-O0`.
//!
//! AMD's device library has code for every generation in one function, behind tests of a constant.
//! Only the optimiser removes the other generations' code. Without it, gfx10 and later are asked
//! for DPP controls that they do not have.

use std::ops::RangeInclusive;

use super::Circumstances;
use crate::ir::{Instruction, Module};

/// The constant that the library tests. Optimising folds it away.
const ISA_VERSION: &str = "@__oclc_ISA_version";

/// Shifts and rotations of the whole wave, and broadcasts to the next rows.
const BEFORE_GFX10: [RangeInclusive<u32>; 2] = [0x130..=0x13f, 0x142..=0x143];

pub(super) fn remove(module: &mut Module, circumstances: Circumstances) -> bool {
    let (generation, _, _) = circumstances.processor.version();
    if generation < 10 || !module.variables().any(|it| it.name == ISA_VERSION) {
        return false;
    }
    let mut is_changed = false;
    for index in 0..module.functions.len() {
        let function = &module.functions[index];
        // The program's own functions are `optnone`, and a wrong control there is its own error.
        if function.is_defined() && !module.has_attribute(function, "optnone") {
            let edits = function.edits(without_old_control);
            is_changed |= module.functions[index].apply(edits);
        }
    }
    is_changed
}

fn without_old_control(instruction: Instruction) -> Option<Vec<String>> {
    let call = instruction.call()?;
    let place = match call.callee.strip_prefix("@llvm.amdgcn.")? {
        name if name.starts_with("update.dpp.") => 2,
        name if name.starts_with("mov.dpp.") => 1,
        _ => return None,
    };
    let control = call.arguments().nth(place)?.value().parse().ok()?;
    let (result, ty) = (instruction.result?, call.returned.ty()?);
    (BEFORE_GFX10.iter().any(|old| old.contains(&control)))
        .then(|| vec![format!("{result} = freeze {ty} poison")])
}
