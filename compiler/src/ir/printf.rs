//! OpenCL's `printf`, lowered in LLVM IR text to the records that AMD's runtimes read.
//!
//! LLVM's own pass misplaces the arguments after a string of 4, 8, … characters and those of `%F`
//! and `%A`, narrows constant doubles, drops a string that is chosen at run time, and gives every
//! object the same IDs. It is left only the calls whose format is not a literal.

use std::collections::HashMap;
use std::fmt::Write;

/// The function that a lowered `printf` calls, and so the sign that a module has one.
pub(crate) const ALLOCATOR: &str = "__printf_alloc";

const CALLEE: &str = "(ptr addrspace(4), ...) @printf(";

/// The room for a string that is chosen at run time, unless the module has a longer one.
const UNKNOWN_STRING_BYTES: usize = 256;

/// Above the number of any metadata node of a compiler's.
const FIRST_NODE: usize = 1 << 30;

const SUPPORT: &str = "
declare ptr addrspace(1) @__printf_alloc(i32)
define internal void @printf.copy(ptr addrspace(1) %room, ptr %text, i32 %last) alwaysinline nounwind {
start:
  %is_null = icmp eq ptr %text, null
  br label %test
test:
  %at = phi i32 [ 0, %start ], [ %next, %copy ]
  %to = getelementptr i8, ptr addrspace(1) %room, i32 %at
  %is_last = icmp eq i32 %at, %last
  %stops = or i1 %is_null, %is_last
  br i1 %stops, label %end, label %copy
copy:
  %from = getelementptr i8, ptr %text, i32 %at
  %byte = load i8, ptr %from
  store i8 %byte, ptr addrspace(1) %to
  %next = add i32 %at, 1
  %has_ended = icmp eq i8 %byte, 0
  br i1 %has_ended, label %end, label %test
end:
  store i8 0, ptr addrspace(1) %to
  ret void
}
";

/// How the formats of a build are told apart.
pub(crate) enum Ids {
    /// For a whole program, after this many. AMD's runtime keeps a table of them.
    Counted(u32),
    /// For a part that other builds' parts will join.
    Hashed,
}

impl Ids {
    fn of(&mut self, entry: &str) -> u32 {
        match self {
            Ids::Counted(count) => {
                *count += 1;
                *count
            }
            Ids::Hashed => {
                let [a, b, c, d, ..] = *blake3::hash(entry.as_bytes()).as_bytes();
                u32::from_le_bytes([a, b, c, d]) >> 2 | 1 << 30
            }
        }
    }
}

/// Replaces each call of `printf` in an unoptimised module by one of a function that writes its record.
pub(crate) fn lower(module: &str, ids: &mut Ids) -> String {
    let mut strings: Strings = module.lines().filter_map(string_constant).collect();
    let (mut text, mut writers, mut entries) = (String::new(), String::new(), Vec::new());
    for line in module.lines() {
        if line.starts_with("define ") {
            strings.retain(|name, _| name.starts_with('@'));
        }
        strings.extend(alias(line, &strings));
        let call = line.split_once(CALLEE).filter(|_| line.starts_with("  "));
        match call.and_then(|(start, rest)| Some((start, rest, Record::of(rest, &strings)?))) {
            Some((start, rest, record)) => {
                let (name, entry) = (format!("@printf.{}", entries.len()), record.entry());
                let id = ids.of(&entry);
                writers += &record.writer(&name, id);
                entries.push(format!("{id}:{entry}"));
                text.extend([start, &name, "(", rest, "\n"]);
            }
            None => text.extend([line, "\n"]),
        }
    }
    if entries.is_empty() {
        return text;
    }
    let nodes: Vec<_> = (0..entries.len())
        .map(|index| format!("!{}", FIRST_NODE + index))
        .collect();
    for (node, entry) in nodes.iter().zip(entries) {
        let bytes: String = entry.bytes().map(|byte| format!("\\{byte:02X}")).collect();
        _ = writeln!(text, "{node} = !{{!\"{bytes}\"}}");
    }
    let list = nodes.join(", ");
    format!("{text}!llvm.printf.fmts = !{{{list}}}\n{SUPPORT}{writers}")
}

/// The module's constant strings, by the names of their variables.
type Strings<'a> = HashMap<&'a str, Vec<u8>>;

fn string_constant(line: &str) -> Option<(&str, Vec<u8>)> {
    let (name, rest) = line.split_once(" = ").filter(|_| line.starts_with('@'))?;
    let (length, value) = rest.split_once(" constant [")?.1.split_once(" x i8] ")?;
    length.parse::<usize>().ok()?;
    if value.starts_with("zeroinitializer") {
        return Some((name, Vec::new()));
    }
    let mut rest = value.strip_prefix("c\"")?.split('"').next()?.as_bytes();
    let mut bytes = Vec::new();
    while let Some(&byte) = rest.split_off_first() {
        bytes.push(match (byte, rest.first()) {
            (b'\\', Some(b'\\')) => *rest.split_off_first()?,
            (b'\\', _) => {
                u8::from_str_radix(str::from_utf8(rest.split_off(..2)?).ok()?, 16).ok()?
            }
            _ => byte,
        });
    }
    bytes.truncate(bytes.iter().position(|&byte| byte == 0)?);
    Some((name, bytes))
}

/// llvm-spirv reaches a string through a cast that changes nothing.
fn alias<'a>(line: &'a str, strings: &Strings) -> Option<(&'a str, Vec<u8>)> {
    let (name, rest) = line
        .trim_start()
        .split_once(" = bitcast ptr addrspace(4) ")?;
    Some((name, strings.get(rest.split_once(" to ")?.0)?.clone()))
}

/// What one call stores after its format's ID.
struct Record<'a> {
    format: &'a [u8],
    fields: Vec<Field<'a>>,
}

struct Field<'a> {
    /// The argument's type.
    ty: &'a str,
    kind: Kind,
    size: usize,
}

enum Kind {
    Plain,
    /// Converted to this type by this instruction, since a field is at least a word.
    Converted(&'static str, String),
    String,
}

impl<'a> Record<'a> {
    /// `call` starts at the first argument.
    fn of(call: &'a str, strings: &'a Strings) -> Option<Self> {
        let arguments = arguments(call)?;
        let literal = |argument: &str| strings.get(argument.rsplit(' ').next()?);
        let format = literal(arguments.first()?)?;
        let mut letters = conversions(format).into_iter();
        let field = |&argument: &&'a str| {
            let ty = type_of(argument)?;
            let (kind, size) = match (letters.next(), ty.starts_with("ptr")) {
                (Some(b's'), true) => {
                    let longest = || {
                        strings
                            .values()
                            .map(Vec::len)
                            .fold(UNKNOWN_STRING_BYTES, usize::max)
                    };
                    let length = literal(argument).map_or_else(longest, Vec::len);
                    (Kind::String, (length + 1).next_multiple_of(4))
                }
                (_, true) => (Kind::Converted("ptrtoint", "i64".into()), 8),
                _ => number(ty)?,
            };
            Some(Field { ty, kind, size })
        };
        let fields = arguments[1..].iter().map(field).collect::<Option<_>>()?;
        Some(Self { format, fields })
    }

    /// The metadata's `COUNT:SIZE:…:FORMAT`.
    fn entry(&self) -> String {
        let mut entry = format!("{}:", self.fields.len());
        for field in &self.fields {
            _ = write!(entry, "{}:", field.size);
        }
        for chunk in self.format.utf8_chunks() {
            for character in chunk.valid().chars() {
                match character {
                    ':' => entry += "\\72",
                    '\n' => entry += "\\n",
                    '\\' => entry += "\\134",
                    _ => entry.push(character),
                }
            }
            for byte in chunk.invalid() {
                _ = write!(entry, "\\{byte:o}");
            }
        }
        entry
    }

    /// A function that takes the call's arguments, and returns as `printf` does.
    fn writer(&self, name: &str, id: u32) -> String {
        let (mut parameters, mut stores, mut size) = (String::new(), String::new(), 4);
        for (index, field) in self.fields.iter().enumerate() {
            let (value, place) = (format!("%value{index}"), format!("%place{index}"));
            _ = write!(parameters, ", {} {value}", field.ty);
            _ = writeln!(
                stores,
                "  {place} = getelementptr i8, ptr addrspace(1) %record, i32 {size}\n  {}",
                field.store(&value, &place)
            );
            size += field.size;
        }
        format!(
            "define internal i32 {name}(ptr addrspace(4) %format{parameters}) alwaysinline nounwind {{
start:
  %record = call ptr addrspace(1) @{ALLOCATOR}(i32 {size})
  %is_full = icmp eq ptr addrspace(1) %record, null
  br i1 %is_full, label %drop, label %write
drop:
  ret i32 -1
write:
  store i32 {id}, ptr addrspace(1) %record, align 4
{stores}  ret i32 0
}}
"
        )
    }
}

impl Field<'_> {
    fn store(&self, value: &str, place: &str) -> String {
        let (ty, place) = (self.ty, format!("ptr addrspace(1) {place}"));
        match &self.kind {
            Kind::Plain => format!("store {ty} {value}, {place}, align 4"),
            Kind::Converted(cast, to) => format!(
                "{value}.wide = {cast} {ty} {value} to {to}\n  store {to} {value}.wide, {place}, align 4"
            ),
            Kind::String => {
                let cast = if ty == "ptr" {
                    "bitcast"
                } else {
                    "addrspacecast"
                };
                format!(
                    "{value}.flat = {cast} {ty} {value} to ptr\n  \
                     call void @printf.copy({place}, ptr {value}.flat, i32 {})",
                    self.size - 1
                )
            }
        }
    }
}

/// The arguments up to the call's closing parenthesis.
fn arguments(call: &str) -> Option<Vec<&str>> {
    let (mut arguments, mut start, mut depth, mut is_quoted) = (Vec::new(), 0, 0, false);
    for (at, character) in call.char_indices() {
        match character {
            '"' => is_quoted = !is_quoted,
            _ if is_quoted => {}
            ',' | ')' if depth == 0 => {
                arguments.push(call[start..at].trim());
                start = at + 1;
                if character == ')' {
                    return Some(arguments);
                }
            }
            '(' | '<' | '[' | '{' => depth += 1,
            ')' | '>' | ']' | '}' => depth -= 1,
            _ => {}
        }
    }
    None
}

/// `None` for a structure, which is passed by a pointer.
fn type_of(argument: &str) -> Option<&str> {
    let end = match argument {
        _ if argument.contains(" byval(") || argument.contains(" byref(") => return None,
        _ if argument.starts_with('<') => argument.find('>')? + 1,
        _ if argument.starts_with("ptr addrspace(") => argument.find(')')? + 1,
        _ => argument.find(' ')?,
    };
    Some(&argument[..end])
}

/// How a scalar or a vector is stored, and its size. A vector of three takes the room of four.
fn number(ty: &str) -> Option<(Kind, usize)> {
    let (lanes, element) = match ty.trim_matches(['<', '>']).split_once(" x ") {
        Some((lanes, element)) => (lanes.parse::<usize>().ok()?.next_power_of_two(), element),
        None => (1, ty),
    };
    let size = match element {
        "i8" => lanes,
        "i16" | "half" => 2 * lanes,
        "i32" | "float" => 4 * lanes,
        "i64" | "double" => 8 * lanes,
        _ => return None,
    };
    let widened = |cast, to| (Kind::Converted(cast, ty.replace(element, to)), 4 * lanes);
    Some(match element {
        _ if size >= 4 => (Kind::Plain, size),
        "half" => widened("fpext", "float"),
        _ => widened("sext", "i32"),
    })
}

/// For each argument that `format` takes: its conversion's letter, or `*`.
fn conversions(format: &[u8]) -> Vec<u8> {
    let (mut letters, mut is_inside) = (Vec::new(), false);
    for &byte in format {
        match byte {
            b'%' => is_inside = !is_inside,
            _ if !is_inside || b"-+ #.0123456789vhljztL".contains(&byte) => {}
            _ => {
                letters.push(byte);
                is_inside = byte == b'*';
            }
        }
    }
    letters
}
