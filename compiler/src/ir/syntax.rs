//! The grammar of LLVM's assembly, as LLVM prints it. Every part is a slice of its statement.

use std::{fmt, iter};

/// One a line, but for a `switch`, which has its cases on lines of their own. Lines that are blank
/// or only a comment are left out.
pub(super) fn statements(assembly: &str) -> impl Iterator<Item = &str> {
    let mut lines = assembly.lines();
    iter::from_fn(move || {
        let first = lines.find(|line| !line.is_empty() && !line.starts_with(';'))?;
        let is_closing = |line: &&str| line.trim_start().starts_with(']');
        let last = match first.starts_with(' ') && first.ends_with('[') {
            true => lines.find(is_closing)?,
            false => first,
        };
        Some(span(assembly, first, last))
    })
}

/// Words, commas, and bracketed groups as wholes, up to a comment. A word may hold quoted text.
pub(crate) fn tokens(text: &str) -> impl Iterator<Item = &str> + Clone {
    let mut rest = text;
    iter::from_fn(move || {
        rest = rest.trim_ascii_start();
        let bytes = rest.as_bytes();
        let (mut end, mut depth, mut is_quoted) = (0, 0, false);
        while let Some(&byte) = bytes.get(end) {
            match byte {
                // A quote in a string is written as `\22`.
                b'"' => is_quoted = !is_quoted,
                _ if is_quoted => {}
                b'(' | b'[' | b'{' | b'<' if depth == 0 && end > 0 => break,
                b'(' | b'[' | b'{' | b'<' => depth += 1,
                b')' | b']' | b'}' | b'>' if depth > 1 => depth -= 1,
                b')' | b']' | b'}' | b'>' => {
                    end += 1;
                    break;
                }
                b',' if end == 0 => {
                    end = 1;
                    break;
                }
                b' ' | b'\n' | b',' | b';' if depth == 0 => break,
                _ => {}
            }
            end += 1;
        }
        let token;
        (token, rest) = rest.split_at(end);
        (end > 0).then_some(token)
    })
}

/// What a group holds between its brackets.
pub(super) fn inside(group: &str) -> &str {
    group
        .get(1..group.len().saturating_sub(1))
        .unwrap_or_default()
}

/// Where `part`, a slice of `text`, starts.
pub(super) fn offset(text: &str, part: &str) -> usize {
    part.as_ptr().addr() - text.as_ptr().addr()
}

/// The slice of `text` from `first` to `last`, which are slices of it.
fn span<'a>(text: &'a str, first: &str, last: &str) -> &'a str {
    &text[offset(text, first)..offset(text, last) + last.len()]
}

fn after<'a>(text: &'a str, part: &str) -> &'a str {
    &text[offset(text, part) + part.len()..]
}

/// The parts of a list, between its commas.
fn list(text: &str) -> impl Iterator<Item = Operand<'_>> + Clone {
    let mut tokens = tokens(text);
    iter::from_fn(move || {
        let first = tokens.next()?;
        let last = tokens.by_ref().take_while(|&token| token != ",").last();
        Some(Operand(span(text, first, last.unwrap_or(first))))
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Type<'a>(pub(crate) &'a str);

impl<'a> Type<'a> {
    /// For a vector, how many elements it has.
    pub(crate) fn lanes(self) -> Option<usize> {
        let (lanes, _) = self.0.strip_prefix('<')?.split_once(" x ")?;
        lanes.parse().ok()
    }

    /// A vector's element, or else the type itself.
    pub(crate) fn element(self) -> Self {
        let vector = self.lanes().and_then(|_| inside(self.0).split_once(" x "));
        vector.map_or(self, |(_, element)| Self(element))
    }

    /// The type of the same shape with another element.
    pub(crate) fn with_element(self, element: &str) -> String {
        (self.lanes()).map_or(element.into(), |lanes| format!("<{lanes} x {element}>"))
    }

    /// The width of an integer, or of a vector's integers.
    pub(crate) fn integer_bits(self) -> Option<u32> {
        self.element().0.strip_prefix('i')?.parse().ok()
    }

    pub(crate) fn is_pointer(self) -> bool {
        tokens(self.0).next() == Some("ptr")
    }
}

impl fmt::Display for Type<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

/// An operand, argument or parameter: flags, a type, attributes and a value, each if it is there.
#[derive(Clone, Copy)]
pub(crate) struct Operand<'a>(pub(crate) &'a str);

impl<'a> Operand<'a> {
    pub(crate) fn ty(self) -> Option<Type<'a>> {
        const NAMED: [&str; 7] = ["void", "half", "bfloat", "float", "double", "ptr", "target"];
        let is_type = |token: &&str| {
            let is_followed = !after(self.0, token).is_empty();
            NAMED.contains(token)
                || Type(token).integer_bits().is_some()
                || token.starts_with(['<', '[', '{'])
                || (token.starts_with('%') && is_followed)
        };
        let first = tokens(self.0).find(is_type)?;
        let mut rest = tokens(after(self.0, first));
        let last = match (first, rest.next()) {
            ("ptr", Some("addrspace")) => rest.next()?,
            ("target", Some(parameters)) => parameters,
            _ => first,
        };
        Some(Type(span(self.0, first, last)))
    }

    /// A name or a literal. For a constant expression, it is the group of its operands.
    pub(crate) fn value(self) -> &'a str {
        tokens(self.0).last().unwrap_or_default()
    }

    /// What follows the type: for an operand with no attributes, the value however it is written.
    pub(crate) fn untyped(self) -> &'a str {
        self.ty()
            .map_or(self.0, |ty| after(self.0, ty.0).trim_start())
    }

    pub(crate) fn has(self, keyword: &str) -> bool {
        tokens(self.0).any(|token| token == keyword)
    }

    pub(crate) fn is_constant(self) -> bool {
        !self.value().starts_with('%')
    }

    /// The two sides of a cast's `VALUE to TYPE`.
    pub(crate) fn cast(self) -> Option<(Self, Type<'a>)> {
        let to = tokens(self.0).find(|&token| token == "to")?;
        let source = self.0[..offset(self.0, to)].trim_end();
        Some((Self(source), Type(after(self.0, to).trim_start())))
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Instruction<'a> {
    pub(crate) text: &'a str,
    pub(crate) result: Option<&'a str>,
    pub(crate) opcode: &'a str,
}

impl<'a> Instruction<'a> {
    /// `None` for a label, which is not indented.
    pub(super) fn parse(text: &'a str) -> Option<Self> {
        let mut tokens = tokens(text.strip_prefix(' ')?).peekable();
        let result = tokens.next_if(|token| token.starts_with('%'));
        let opcode = tokens.find(|token| !["=", "tail", "musttail", "notail"].contains(token))?;
        Some(Self {
            text,
            result,
            opcode,
        })
    }

    fn all_operands(self) -> impl Iterator<Item = Operand<'a>> + Clone {
        list(after(self.text, self.opcode))
    }

    /// Without the metadata that is attached.
    pub(crate) fn operands(self) -> impl Iterator<Item = Operand<'a>> + Clone {
        self.all_operands().take_while(|it| !it.0.starts_with('!'))
    }

    /// The attachment of this kind, such as `!dbg !7`.
    pub(crate) fn metadata(self, kind: &str) -> Option<&'a str> {
        let found = (self.all_operands()).find(|it| tokens(it.0).next() == Some(kind));
        found.map(|operand| operand.0)
    }

    /// The values that a `phi` chooses among.
    pub(crate) fn incoming(self) -> impl Iterator<Item = Operand<'a>> {
        (self.operands()).filter_map(|pair| list(inside(pair.value())).next())
    }

    /// `None` unless it calls a function by name.
    pub(crate) fn call(self) -> Option<Call<'a>> {
        let rest = (self.opcode == "call").then(|| after(self.text, self.opcode))?;
        let mut tokens = tokens(rest).skip_while(|token| !token.starts_with('@'));
        let (callee, arguments) = (tokens.next()?, tokens.next()?);
        Some(Call {
            returned: Operand(rest[..offset(rest, callee)].trim()),
            callee,
            arguments,
        })
    }

    /// Whether `name` is anywhere among the operands, constant expressions included.
    pub(crate) fn mentions(self, name: &str) -> bool {
        fn holds(text: &str, name: &str) -> bool {
            let is_group = |token: &str| token.starts_with(['(', '[', '{', '<']);
            tokens(text).any(|it| it == name || (is_group(it) && holds(inside(it), name)))
        }
        holds(after(self.text, self.opcode), name)
    }
}

pub(crate) struct Call<'a> {
    /// The calling convention, and the result's attributes and type.
    pub(crate) returned: Operand<'a>,
    pub(crate) callee: &'a str,
    arguments: &'a str,
}

impl<'a> Call<'a> {
    pub(crate) fn arguments(&self) -> impl Iterator<Item = Operand<'a>> + use<'a> {
        list(inside(self.arguments))
    }
}

/// A function's header.
pub(crate) struct Signature<'a> {
    /// From `define` or `declare` to the result's type.
    pub(crate) keywords: &'a str,
    /// In its parentheses.
    pub(crate) parameter_list: &'a str,
    /// All that follows the parameters, metadata included.
    pub(crate) attributes: &'a str,
}

impl<'a> Signature<'a> {
    pub(super) fn parse(header: &'a str) -> Self {
        let end = &header[header.len()..];
        let mut tokens = tokens(header).skip_while(|token| !token.starts_with('@'));
        let (name, parameter_list) = (tokens.next().unwrap_or(end), tokens.next().unwrap_or(end));
        Self {
            keywords: &header[..offset(header, name)],
            parameter_list,
            attributes: after(header, parameter_list),
        }
    }

    pub(crate) fn has_keyword(&self, keyword: &str) -> bool {
        Operand(self.keywords).has(keyword)
    }

    pub(crate) fn parameters(&self) -> impl Iterator<Item = Operand<'a>> + use<'a> {
        list(inside(self.parameter_list))
    }
}

/// A global variable.
pub(crate) struct Variable<'a> {
    pub(crate) name: &'a str,
    /// Its linkage, visibility and address space.
    pub(crate) keywords: Operand<'a>,
    /// `global` or `constant`.
    pub(crate) kind: &'a str,
    /// Its type, and its initialiser if it has one.
    pub(crate) contents: Operand<'a>,
}

impl<'a> Variable<'a> {
    pub(super) fn parse(text: &'a str) -> Option<Self> {
        let name = tokens(text).next().filter(|it| it.starts_with('@'))?;
        let kind = tokens(text).find(|&token| token == "global" || token == "constant")?;
        Some(Self {
            name,
            keywords: Operand(&text[name.len()..offset(text, kind)]),
            kind,
            contents: list(after(text, kind)).next()?,
        })
    }

    pub(crate) fn address_space(&self) -> u32 {
        let mut tokens = tokens(self.keywords.0).skip_while(|&token| token != "addrspace");
        (tokens.nth(1).and_then(|it| inside(it).parse().ok())).unwrap_or(0)
    }
}
