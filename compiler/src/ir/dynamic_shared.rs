//! Keeps LLVM from miscompiling a function, not inlined, that names `extern __shared__` memory.
//!
//! The function looks the memory's address up by its kernel's number. Before llvm-project's change
//! 107092, LLVM has by then decided that no kernel needs to pass that number.

use std::collections::HashSet;

const DECISION: &str = " \"amdgpu-no-lds-kernel-id\"";

/// A call of this keeps LLVM from deciding so again. A kernel cannot hold its body.
const ASKER: &str = r#"
declare i32 @llvm.amdgcn.lds.kernel.id()
define internal void @kernel.number() noinline nounwind {
  %number = call i32 @llvm.amdgcn.lds.kernel.id()
  call void asm sideeffect "", "s"(i32 %number)
  ret void
}
"#;

/// The module's IR text with such functions asking for the number, or `None` if it has none.
pub(super) fn pass_kernel_numbers(module: &str) -> Option<String> {
    let names: HashSet<_> = module.lines().filter_map(dynamic_variable).collect();
    if names.is_empty() || module.contains("@llvm.amdgcn.lds.kernel.id(") {
        return None;
    }
    let is_at_risk = |definition: &str| {
        let header = definition.lines().next().unwrap_or_default();
        let mut words = definition.split([' ', ',', ')', '\n']);
        !header.contains("amdgpu_kernel ") && words.any(|word| names.contains(word))
    };
    let mut parts = module.split("\ndefine ");
    let (mut text, mut is_changed) = (parts.next()?.to_owned(), false);
    for part in parts {
        let (definition, rest) = part.split_at(part.find("\n}").unwrap_or(part.len()));
        let mut lines: Vec<_> = definition.lines().collect();
        if is_at_risk(definition) {
            let first = lines.iter().position(|line| line.starts_with("  "))?;
            lines.insert(first, "  call void @kernel.number()");
            is_changed = true;
        }
        text.extend(["\ndefine ", &lines.join("\n"), rest]);
    }
    is_changed.then(|| text.replace(DECISION, "") + ASKER)
}

fn dynamic_variable(line: &str) -> Option<&str> {
    let (name, rest) = line.split_once(" = external ")?;
    rest.contains("addrspace(3) global [0 x ").then_some(name)
}
