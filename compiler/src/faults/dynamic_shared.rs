//! Keeps LLVM from miscompiling a function, not inlined, that names `extern __shared__` memory.
//!
//! The function looks the memory's address up by its kernel's number. Before llvm-project's change
//! 107092, LLVM has by then decided that no kernel needs to pass that number.

use crate::ir::{Instruction, Module, Variable};

const DECISION: &str = "\"amdgpu-no-lds-kernel-id\"";
const KERNEL_NUMBER: &str = "@llvm.amdgcn.lds.kernel.id";

/// A call of this keeps LLVM from deciding so again. A kernel cannot hold its body.
const ASKER: &str = r#"
declare i32 @llvm.amdgcn.lds.kernel.id()
define internal void @kernel.number() noinline nounwind {
  %number = call i32 @llvm.amdgcn.lds.kernel.id()
  call void asm sideeffect "", "s"(i32 %number)
  ret void
}
"#;

/// Has each such function ask for the number.
pub(super) fn pass_kernel_numbers(module: &mut Module) -> bool {
    let variables = module.variables().filter(is_dynamic);
    let names: Vec<_> = variables.map(|it| it.name.to_owned()).collect();
    if names.is_empty() || module.function(KERNEL_NUMBER).is_some() {
        return false;
    }
    let names_one = |instruction: Instruction| names.iter().any(|name| instruction.mentions(name));
    let mut is_changed = false;
    for function in &mut module.functions {
        if !function.is_kernel() && function.instructions().any(names_one) {
            let mut call = Some("call void @kernel.number()".to_owned());
            let edits = function.edits(|first| Some(vec![call.take()?, first.text.to_owned()]));
            is_changed |= function.apply(edits);
        }
    }
    if is_changed {
        module.remove_attribute(DECISION);
        module.append(ASKER);
    }
    is_changed
}

fn is_dynamic(variable: &Variable) -> bool {
    let is_empty = (variable.contents.ty()).is_some_and(|ty| ty.0.starts_with("[0 x "));
    variable.keywords.has("external") && variable.address_space() == 3 && is_empty
}
