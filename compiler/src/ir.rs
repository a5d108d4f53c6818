//! Changes to LLVM IR text, for what AMD's compiler refuses or gets wrong.

pub(crate) mod builtins;
pub(crate) mod kernel_calls;
pub(crate) mod lane_extracts;
pub(crate) mod printf;
pub(crate) mod spir;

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
