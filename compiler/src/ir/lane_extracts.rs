//! Keeps LLVM from miscompiling `int4 v = in[get_global_id(0)]; … v[k]`.
//!
//! Its code generator turns that into a load of one element, forgets that the address differs
//! between work-items, and gives them all the first one's value. That is so for integer elements,
//! before llvm-project's change 168785. A choice among constant indices says the same, safely.

use std::collections::HashSet;
use std::fmt::Write;

/// No longer vector is loaded whole.
const MOST_ELEMENTS: usize = 16;

/// An `extractelement` whose index is not a constant.
struct Extract<'a> {
    result: &'a str,
    elements: usize,
    element: &'a str,
    /// These two with their types.
    vector: &'a str,
    index: &'a str,
}

/// The module's IR text with each such extraction as a choice, or `None` if it has none.
pub(crate) fn expand(module: &str) -> Option<String> {
    let (mut text, mut expanded) = (String::new(), 0);
    // Private arrays become vectors too, and are better indexed by the hardware.
    let mut in_registers = HashSet::new();
    for line in module.lines() {
        match line.trim_start().split_once(" = ") {
            Some((value, rest))
                if rest.starts_with("insertelement ") || rest.starts_with("phi <") =>
            {
                in_registers.insert(value);
            }
            _ if line.starts_with("define ") => in_registers.clear(),
            _ => {}
        }
        let may_be_loaded = |extract: &Extract| !in_registers.contains(extract.vector_name());
        match Extract::parse(line).filter(may_be_loaded) {
            Some(extract) => {
                extract.write(&format!("%choice.{expanded}"), &mut text);
                expanded += 1;
            }
            None => text.extend([line, "\n"]),
        }
    }
    (expanded > 0).then_some(text)
}

impl<'a> Extract<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let (result, operands) = line.strip_prefix("  ")?.split_once(" = extractelement ")?;
        let (elements, rest) = operands.strip_prefix('<')?.split_once(" x ")?;
        let (element, _) = rest.split_once("> %")?;
        // A name from SPIR-V can hold a comma, and is then in quotes.
        let mut is_quoted = false;
        let mut operands = operands.split(|character| {
            is_quoted ^= character == '"';
            character == ',' && !is_quoted
        });
        let extract = Self {
            result,
            elements: elements.parse().ok()?,
            element,
            vector: operands.next()?,
            index: operands.next()?.trim_start(),
        };
        let is_at_risk = matches!(element, "i32" | "i16") && extract.index.contains('%');
        (is_at_risk && (2..=MOST_ELEMENTS).contains(&extract.elements)).then_some(extract)
    }

    fn vector_name(&self) -> &'a str {
        self.vector.split_once("> ").unwrap_or_default().1
    }

    /// The new values' names start with `stem`.
    fn write(&self, stem: &str, text: &mut String) {
        let (element, vector, index) = (self.element, self.vector, self.index);
        let mut chosen = "poison".to_owned();
        for at in 0..self.elements {
            let next = match at + 1 == self.elements {
                true => self.result.to_owned(),
                false => format!("{stem}.so_far.{at}"),
            };
            _ = writeln!(
                text,
                "  {stem}.element.{at} = extractelement {vector}, i32 {at}\n  \
                 {stem}.is.{at} = icmp eq {index}, {at}\n  \
                 {next} = select i1 {stem}.is.{at}, {element} {stem}.element.{at}, {element} {chosen}"
            );
            chosen = next;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_can_be_miscompiled_is_changed() {
        let changes = |line: &str| {
            let own = "  %own = insertelement <4 x i32> poison, i32 1, i32 0";
            expand(&format!("{own}\n  %1 = extractelement {line}\n")).is_some()
        };
        assert!(changes("<4 x i32> %0, i32 %k"));
        assert!(changes("<2 x i16> %0, i64 %k, !dbg !7"));
        assert!(changes("<4 x i32> %\"a, b\", i32 %k"));
        assert!(!changes("<4 x i32> %0, i32 3"));
        assert!(!changes("<4 x float> %0, i32 %k"));
        assert!(!changes("<4 x i32> %own, i32 %k"));
        assert!(!changes("<2 x i32> <i32 1, i32 2>, i32 %k"));
    }
}
