//! Spells out `llvm.amdgcn.alignbyte` on gfx10, where LLVM 21 selects an instruction that it has no
//! encoding for, and crashes.

use super::Circumstances;
use crate::ir::{Instruction, Module, derived};

const FUNNEL_SHIFT: &str = "@llvm.fshr.i32";

pub(super) fn expand(module: &mut Module, circumstances: Circumstances) -> bool {
    if circumstances.processor.version().0 != 10 {
        return false;
    }
    let mut is_changed = false;
    for function in &mut module.functions {
        let edits = function.edits(as_funnel_shift);
        is_changed |= function.apply(edits);
    }
    if is_changed {
        module.append(&format!("declare i32 {FUNNEL_SHIFT}(i32, i32, i32)"));
    }
    is_changed
}

fn as_funnel_shift(instruction: Instruction) -> Option<Vec<String>> {
    let call = (instruction.call()).filter(|it| it.callee == "@llvm.amdgcn.alignbyte")?;
    let mut arguments = call.arguments().map(|it| it.value());
    let (high, low, bytes) = (arguments.next()?, arguments.next()?, arguments.next()?);
    let result = instruction.result?;
    let bits = derived(result, "bits");
    Some(vec![
        format!("{bits} = shl i32 {bytes}, 3"),
        format!("{result} = call i32 {FUNNEL_SHIFT}(i32 {high}, i32 {low}, i32 {bits})"),
    ])
}
