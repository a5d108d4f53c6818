//! Gives a SPIR module's functions the names and copies that they need on AMDGPU.

use std::collections::HashSet;

use super::remangle;

/// The name, with its `@`, in a line that defines, declares or calls a function.
fn name_in(line: &str) -> Option<&str> {
    let rest = &line[line.find('@')?..];
    Some(&rest[..rest.find('(')?])
}

fn derived(name: &str, suffix: &str) -> String {
    format!("@\"{}.{suffix}\"", name[1..].trim_matches('"'))
}

/// Renames the module's own overloads that differ only in a private and a generic pointer.
pub(super) fn keep_overloads_apart(module: &str) -> String {
    let definitions = module.lines().filter(|line| line.starts_with("define "));
    let (mut taken, mut module) = (HashSet::new(), module.to_owned());
    for name in definitions.filter_map(name_in) {
        if !taken.insert(remangle(name)) {
            let new = derived(name, "overload");
            module = module.replace(&format!("{name}("), &format!("{new}("));
        }
    }
    module
}

/// AMDGPU cannot call a kernel, so the calls of one go to a copy that is a plain function.
pub(super) fn copy_called_kernels(module: &str) -> String {
    let is_call = |line: &&str| line.starts_with("  ") && line.contains("call spir_");
    let called: HashSet<_> = module.lines().filter(is_call).filter_map(name_in).collect();
    let (mut copies, mut kernels) = (String::new(), HashSet::new());
    let mut lines = module.lines();
    while let Some(line) = lines.next() {
        let header = line.split_once(" spir_kernel ");
        let header = header.filter(|_| line.starts_with("define "));
        if let Some((_, header)) = header
            && let Some(name) = name_in(header).filter(|name| called.contains(name))
        {
            // A kernel's metadata ends its header.
            let header = header.trim_end_matches(" {").split(" !").next();
            let header = (header.unwrap_or_default()).replacen(name, &derived(name, "body"), 1);
            copies += &format!("define internal spir_func {header} {{\n");
            copies.extend(
                (lines.by_ref().take_while(|&line| line != "}")).flat_map(|line| [line, "\n"]),
            );
            copies += "}\n";
            kernels.insert(name);
        }
    }
    let redirect = |line: &str| match name_in(line)
        .filter(|name| is_call(&line) && kernels.contains(name))
    {
        Some(name) => {
            (line.replacen(name, &derived(name, "body"), 1)).replacen("spir_kernel", "spir_func", 1)
        }
        None => line.to_owned(),
    };
    let lines: Vec<_> = module.lines().chain(copies.lines()).map(redirect).collect();
    lines.join("\n")
}
