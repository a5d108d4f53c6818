//! AMDGPU cannot call a kernel, so the calls of one go to a copy that is a plain function.

use std::collections::HashSet;

use super::{Function, Instruction, Module, Operand, derived, replaced, tokens};

/// What clang 21 and later put before the name of their own such copy.
const CLANGS_PREFIX: &str = "@__clang_ocl_kern_imp_";

/// A kernel always gets these IDs, so LLVM marks it as needing none. A function so marked gets none.
const IMPLIED_FOR_KERNELS: [&str; 2] = [
    r#""amdgpu-no-workitem-id-x""#,
    r#""amdgpu-no-workgroup-id-x""#,
];

/// Kernels are the functions with the calling convention `convention`. False if none is called.
pub(crate) fn redirect(module: &mut Module, convention: &str) -> bool {
    let calls = module.functions.iter().flat_map(Function::instructions);
    let called: HashSet<_> = calls.filter_map(|it| Some(it.call()?.callee)).collect();
    let is_called_kernel = |function: &&Function| {
        function.is_defined()
            && function.signature().has_keyword(convention)
            && called.contains(function.name())
    };
    let kernels: Vec<_> = module.functions.iter().filter(is_called_kernel).collect();
    let names: HashSet<_> = kernels.iter().map(|it| it.name().to_owned()).collect();
    let copies: Vec<_> = kernels.into_iter().map(plain_copy).collect();
    module.functions.extend(copies);

    let to_copy = |instruction: Instruction| {
        let call = instruction.call().filter(|it| names.contains(it.callee))?;
        let text = replaced(instruction.text, call.callee, &derived(call.callee, "body"));
        let stated = tokens(&text).find(|&token| token == convention);
        Some(vec![
            stated.map_or(text.clone(), |it| replaced(&text, it, "")),
        ])
    };
    for function in &mut module.functions {
        function.apply(function.edits(to_copy));
    }
    if !names.is_empty() {
        (IMPLIED_FOR_KERNELS.iter()).for_each(|attribute| module.remove_attribute(attribute));
    }
    !names.is_empty()
}

fn plain_copy<'a>(kernel: &Function<'a>) -> Function<'a> {
    let signature = kernel.signature();
    let groups = tokens(signature.attributes).filter(|token| token.starts_with('#'));
    let header = format!(
        "define internal void {}{} {}",
        derived(kernel.name(), "body"),
        signature.parameter_list,
        groups.collect::<String>()
    );
    Function {
        header: header.into(),
        body: kernel.body.clone(),
    }
}

/// Clang makes a callable copy of every OpenCL kernel, for other modules' sake. Where none will be
/// linked, this lets the optimiser drop the copies, which would double the code and the time.
pub(crate) fn internalise_clangs_copies(module: &mut Module) {
    const LINKAGE: [&str; 4] = ["define", "dso_local", "hidden", "protected"];
    for function in &mut module.functions {
        let keywords = function.signature().keywords;
        if function.is_defined()
            && function.name().starts_with(CLANGS_PREFIX)
            && let Some(returned) = Operand(keywords).ty()
            && (tokens(keywords)).all(|it| LINKAGE.contains(&it) || it == returned.0)
        {
            let internal = format!("define internal {returned} ");
            function.header = replaced(&function.header, keywords, &internal).into();
        }
    }
}
