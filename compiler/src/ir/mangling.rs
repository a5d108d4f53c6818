//! The mangled names of OpenCL's functions that take a generic pointer.
//!
//! Up to LLVM 19 such a parameter states address space 0, and later it states none. The rest of the
//! name is the same. A call finds its function only if it is spelt as the device library was built.

use std::collections::HashMap;

use super::{Instruction, Module, replaced, tokens};

/// Spells the names of all plain overloaded functions with or without the flat address space.
/// `states_flat` says which, and is asked only if that matters.
pub(crate) fn respell_flat_pointers(module: &mut Module, states_flat: impl FnOnce() -> bool) {
    let spellings = |name: &str| {
        let [without, with] = ["P", "PU3AS0"].map(|pointer| respelt(name, pointer));
        (without != with).then_some((name.to_owned(), [without?, with?]))
    };
    let is_in_comdat = |attributes| tokens(attributes).any(|token| token == "comdat");
    let plain = (module.functions.iter()).filter(|it| !is_in_comdat(it.signature().attributes));
    let names: HashMap<_, _> = plain.filter_map(|it| spellings(it.name())).collect();
    if names.is_empty() {
        return;
    }
    let choice = usize::from(states_flat());
    let renamed = |text: &str, name: &str| Some(replaced(text, name, &names.get(name)?[choice]));
    let redirect = |it: Instruction| Some(vec![renamed(it.text, it.call()?.callee)?]);
    for function in &mut module.functions {
        function.apply(function.edits(redirect));
        if let Some(header) = renamed(&function.header, function.name()) {
            function.header = header.into();
        }
    }
}

/// `name` with `pointer` for each flat pointer. `None` unless it is that of a global function.
fn respelt(name: &str, pointer: &str) -> Option<String> {
    let mut rest = name.strip_prefix("@_Z")?;
    let mut text = "@_Z".to_owned();
    identifier_length(rest)?;
    while !rest.is_empty() {
        let length = match rest.as_bytes() {
            [b'P', b'U', b'3', b'A', b'S', b'1'..=b'9', ..] => 6,
            [b'P', ..] => {
                text += pointer;
                rest = rest.strip_prefix("PU3AS0").unwrap_or(&rest[1..]);
                continue;
            }
            // A vector's length, or the number of an earlier type.
            [b'D', b'v', ..] | [b'S', ..] => rest.find('_')? + 1,
            _ => identifier_length(rest).unwrap_or(1),
        };
        let part;
        (part, rest) = rest.split_at_checked(length)?;
        text += part;
    }
    Some(text)
}

/// With the number that comes before it.
fn identifier_length(text: &str) -> Option<usize> {
    let digits = text.find(|it: char| !it.is_ascii_digit())?;
    Some(digits + usize::from(text[..digits].parse::<u16>().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_flat_pointers_change() {
        for [with, without] in [
            ["@_Z6vload4mPU3AS0Kf", "@_Z6vload4mPKf"],
            ["@_Z5fractDv4_fPU3AS0S_", "@_Z5fractDv4_fPS_"],
            ["@_Z3PutPU3AS1fPU3AS05Point", "@_Z3PutPU3AS1fP5Point"],
            [
                "@_Z2cePU3AS0VU7_AtomiciPU3AS0ii12memory_orderS4_",
                "@_Z2cePVU7_AtomiciPii12memory_orderS4_",
            ],
        ] {
            assert_eq!(respelt(with, "P").unwrap(), without);
            assert_eq!(respelt(without, "PU3AS0").unwrap(), with);
        }
        assert_eq!(respelt("@_ZN1a1bEPf", "P"), None);
    }
}
