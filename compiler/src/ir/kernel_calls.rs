//! AMDGPU cannot call a kernel, so the calls of one go to a copy that is a plain function.

use std::collections::HashSet;

use super::{derived, name_in};

/// Kernels are the functions with the calling convention `convention`. `None` if none is called.
pub(crate) fn redirect(module: &str, convention: &str) -> Option<String> {
    let convention = format!(" {convention} ");
    let is_call = |line: &&str| line.starts_with("  ") && line.contains(" call ");
    let called: HashSet<_> = module.lines().filter(is_call).filter_map(name_in).collect();
    let (mut copies, mut kernels) = (String::new(), HashSet::new());
    let mut lines = module.lines();
    while let Some(line) = lines.next() {
        let header = line.split_once(&convention);
        let header = header.filter(|_| line.starts_with("define "));
        if let Some((_, header)) = header
            && let Some(name) = name_in(header).filter(|name| called.contains(name))
        {
            // A kernel's metadata ends its header.
            let header = header.trim_end_matches(" {").split(" !").next();
            let header = (header.unwrap_or_default()).replacen(name, &derived(name, "body"), 1);
            copies += &format!("define internal {header} {{\n");
            copies.extend(
                (lines.by_ref().take_while(|&line| line != "}")).flat_map(|line| [line, "\n"]),
            );
            copies += "}\n";
            kernels.insert(name);
        }
    }
    if kernels.is_empty() {
        return None;
    }
    let callee = |line| name_in(line).filter(|name| is_call(&line) && kernels.contains(name));
    let redirect = |line| match callee(line) {
        Some(name) => line
            .replacen(name, &derived(name, "body"), 1)
            .replacen(&convention, " ", 1),
        None => line.to_owned(),
    };
    let lines: Vec<_> = module.lines().chain(copies.lines()).map(redirect).collect();
    Some(lines.join("\n"))
}
