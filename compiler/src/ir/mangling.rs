//! The mangled names of OpenCL's built-in functions that take a generic pointer.
//!
//! Up to LLVM 19 such a parameter states address space 0, and later it states none. A call finds
//! its function only if it is spelt as the device library was built.

use std::collections::HashMap;

use super::{Instruction, Module, replaced, tokens};

const FLAT: &str = "U3AS0";

/// Spells the names of all plain overloaded functions with or without the flat address space.
/// `states_flat` says which, and is asked only if that matters.
pub(crate) fn respell_flat_pointers(module: &mut Module, states_flat: impl FnOnce() -> bool) {
    let spellings = |name: &str| {
        let [without, with] = [false, true].map(|states_flat| respelt(name, states_flat));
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

/// `None` for a name with more in it than OpenCL C's types.
fn respelt(name: &str, states_flat: bool) -> Option<String> {
    let mut reader = Reader {
        rest: name.strip_prefix("@_Z")?,
        seen: Vec::new(),
    };
    let mut writer = Writer {
        text: format!("@_Z{}", reader.identifier()?),
        seen: Vec::new(),
    };
    while !reader.rest.is_empty() {
        writer.write(&reader.ty()?.with_flat(states_flat));
    }
    Some(writer.text)
}

#[derive(Clone, PartialEq)]
enum Type<'a> {
    /// Such as `f`. Unlike every other type, it is never abbreviated.
    Scalar(&'a str),
    Named(&'a str),
    /// A vector or an atomic: what says so, and its element.
    Compound(&'a str, Box<Self>),
    /// An address space, `volatile` and `const`, all as one.
    Qualified(String, Box<Self>),
    Pointer(Box<Self>),
}

impl Type<'_> {
    fn with_flat(self, states_flat: bool) -> Self {
        let Self::Pointer(pointee) = self else {
            return self;
        };
        let (qualifiers, ty) = match *pointee {
            Self::Qualified(qualifiers, ty) => (qualifiers.replace(FLAT, ""), *ty),
            ty => (String::new(), ty),
        };
        let is_stated = states_flat && !qualifiers.starts_with('U');
        let qualifiers = [if is_stated { FLAT } else { "" }, &qualifiers].concat();
        let ty = ty.with_flat(states_flat);
        Self::Pointer(Box::new(match qualifiers.is_empty() {
            true => ty,
            false => Self::Qualified(qualifiers, Box::new(ty)),
        }))
    }
}

struct Reader<'a> {
    rest: &'a str,
    /// The types that an abbreviation can stand for.
    seen: Vec<Type<'a>>,
}

impl<'a> Reader<'a> {
    fn take(&mut self, length: usize) -> Option<&'a str> {
        let taken;
        (taken, self.rest) = self.rest.split_at_checked(length)?;
        Some(taken)
    }

    /// With the length that comes before it.
    fn identifier(&mut self) -> Option<&'a str> {
        let digits = self.rest.find(|it: char| !it.is_ascii_digit())?;
        self.take(digits + usize::from(self.rest[..digits].parse::<u16>().ok()?))
    }

    fn ty(&mut self) -> Option<Type<'a>> {
        let ty = match self.rest.as_bytes() {
            [b'S', ..] => {
                let number = self
                    .take(self.rest.find('_')? + 1)?
                    .trim_matches(['S', '_']);
                let index = usize::from_str_radix(number, 36).map_or(0, |it| it.saturating_add(1));
                return self.seen.get(index).cloned();
            }
            [b'D', b'h', ..] => return self.take(2).map(Type::Scalar),
            [b'a'..=b'z', ..] => return self.take(1).map(Type::Scalar),
            [b'0'..=b'9', ..] => Type::Named(self.identifier()?),
            [b'D', b'v', ..] => Type::Compound(self.take(self.rest.find('_')? + 1)?, self.inner()?),
            [b'U', b'7', ..] => Type::Compound(self.take("U7_Atomic".len())?, self.inner()?),
            [b'P', ..] => Type::Pointer(self.take(1).and_then(|_| self.inner())?),
            [b'U', b'3', b'A', b'S', ..] | [b'V' | b'K', ..] => {
                let space = if self.rest.starts_with('U') {
                    FLAT.len()
                } else {
                    0
                };
                let others = self.rest.get(space..)?.find(|it| it != 'V' && it != 'K')?;
                Type::Qualified(self.take(space + others)?.into(), self.inner()?)
            }
            _ => return None,
        };
        self.seen.push(ty.clone());
        Some(ty)
    }

    fn inner(&mut self) -> Option<Box<Type<'a>>> {
        // No built-in function's types nest deeply, and a hostile name must not overflow the stack.
        (self.rest.len() < 200).then(|| self.ty())?.map(Box::new)
    }
}

struct Writer<'a> {
    text: String,
    seen: Vec<Type<'a>>,
}

impl<'a> Writer<'a> {
    fn write(&mut self, ty: &Type<'a>) {
        const DIGITS: &str = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ";
        if let Some(index) = self.seen.iter().position(|it| it == ty) {
            let number = index.checked_sub(1).and_then(|it| DIGITS.get(it..=it));
            return self.text.extend(["S", number.unwrap_or_default(), "_"]);
        }
        let (start, inner) = match ty {
            Type::Scalar(code) => return self.text.push_str(code),
            Type::Named(name) => (*name, None),
            Type::Compound(start, inner) => (*start, Some(inner)),
            Type::Qualified(start, inner) => (start.as_str(), Some(inner)),
            Type::Pointer(inner) => ("P", Some(inner)),
        };
        self.text.push_str(start);
        if let Some(inner) = inner {
            self.write(inner);
        }
        self.seen.push(ty.clone());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn abbreviations_are_renumbered() {
        for [with, without] in [
            ["@_Z6vload4mPU3AS0Kf", "@_Z6vload4mPKf"],
            ["@_Z5fractDv4_fPU3AS0S_", "@_Z5fractDv4_fPS_"],
            ["@_Z6sincosfPU3AS1f", "@_Z6sincosfPU3AS1f"],
            [
                "@_Z2cePU3AS0VU7_AtomiciPU3AS0ii12memory_orderS4_",
                "@_Z2cePVU7_AtomiciPii12memory_orderS3_",
            ],
        ] {
            assert_eq!(respelt(with, false).unwrap(), without);
            assert_eq!(respelt(without, true).unwrap(), with);
        }
        assert_eq!(respelt("@_ZN1a1bEPf", true), None);
    }
}
