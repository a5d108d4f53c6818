//! Changes to LLVM IR text, for what AMD's compiler refuses or gets wrong.

pub(crate) mod builtins;
mod dynamic_shared;
mod kernel_calls;
mod lane_extracts;
pub(crate) mod printf;
pub(crate) mod spir;

/// An optimised module without what the code generator refuses or gets wrong, if it has any of that.
pub(crate) fn repair(module: &str) -> Option<String> {
    let repairs: [fn(&str) -> Option<String>; 3] = [
        |module| kernel_calls::redirect(module, "amdgpu_kernel"),
        lane_extracts::expand,
        dynamic_shared::pass_kernel_numbers,
    ];
    repairs.iter().fold(None, |repaired, repair| {
        repair(repaired.as_deref().unwrap_or(module)).or(repaired)
    })
}

/// The name, with its `@`, in a line that defines, declares or calls a function.
fn name_in(line: &str) -> Option<&str> {
    let rest = &line[line.find('@')?..];
    Some(&rest[..rest.find('(')?])
}

/// The name of a new function or value that belongs to `name`. Both have their `@` or `%`.
fn derived(name: &str, suffix: &str) -> String {
    let (sigil, name) = name.split_at_checked(1).unwrap_or_default();
    format!("{sigil}\"{}.{suffix}\"", name.trim_matches('"'))
}
