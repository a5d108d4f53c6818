//! OpenCL's `printf`, lowered to the records that AMD's runtimes read.
//!
//! LLVM's own pass misplaces the arguments after a string of 4, 8, … characters and those of `%F`
//! and `%A`, narrows constant doubles, drops a string that is chosen at run time, and gives every
//! object the same IDs. It is left only the calls whose format is not a literal.

use std::collections::HashMap;
use std::fmt::Write;

use super::{Instruction, Module, Operand, Type, Variable, replaced};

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
pub(crate) fn lower(module: &mut Module, ids: &mut Ids) {
    if module.function("@printf").is_none() {
        return;
    }
    let constants: Strings = module.variables().filter_map(string_constant).collect();
    let (mut writers, mut entries) = (String::new(), Vec::new());
    for function in &mut module.functions {
        let mut strings = constants.clone();
        let edits = function.edits(|instruction| {
            strings.extend(alias(instruction, &strings));
            let call = instruction.call().filter(|it| it.callee == "@printf")?;
            let record = Record::of(&Vec::from_iter(call.arguments()), &strings)?;
            let (name, entry) = (format!("@printf.{}", entries.len()), record.entry());
            let id = ids.of(&entry);
            writers += &record.writer(&name, id);
            entries.push(format!("{id}:{entry}"));
            // The writer is not variadic, so the call no longer states its callee's type.
            let redirected = replaced(instruction.text, call.callee, &name);
            Some(vec![redirected.replacen(call.returned.0, "i32", 1)])
        });
        function.apply(edits);
    }
    if entries.is_empty() {
        return;
    }
    let nodes: Vec<_> = (0..entries.len())
        .map(|index| format!("!{}", FIRST_NODE + index))
        .collect();
    let mut text = format!("!llvm.printf.fmts = !{{{}}}\n", nodes.join(", "));
    for (node, entry) in nodes.iter().zip(entries) {
        let bytes: String = entry.bytes().map(|byte| format!("\\{byte:02X}")).collect();
        _ = writeln!(text, "{node} = !{{!\"{bytes}\"}}");
    }
    module.append(&format!("{text}{SUPPORT}{writers}"));
}

/// The module's constant strings, by the names of their variables.
type Strings = HashMap<String, Vec<u8>>;

fn string_constant(variable: Variable) -> Option<(String, Vec<u8>)> {
    let contents = variable.contents;
    let is_text = |ty: Type| ty.0.matches('[').count() == 1 && ty.0.ends_with(" x i8]");
    let value =
        (variable.kind == "constant" && is_text(contents.ty()?)).then(|| contents.untyped())?;
    let mut bytes = Vec::new();
    if value != "zeroinitializer" {
        let mut rest = value.strip_prefix("c\"")?.strip_suffix('"')?.as_bytes();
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
    }
    Some((variable.name.to_owned(), bytes))
}

/// llvm-spirv reaches a string through a cast that changes nothing.
fn alias(instruction: Instruction, strings: &Strings) -> Option<(String, Vec<u8>)> {
    let cast = (instruction.opcode == "bitcast").then(|| instruction.operands().next())??;
    let string = strings.get(cast.cast()?.0.value())?;
    Some((instruction.result?.to_owned(), string.clone()))
}

/// What one call stores after its format's ID.
struct Record<'a> {
    format: &'a [u8],
    fields: Vec<Field<'a>>,
}

struct Field<'a> {
    /// The argument's type.
    ty: Type<'a>,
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
    fn of(arguments: &[Operand<'a>], strings: &'a Strings) -> Option<Self> {
        let literal = |argument: Operand| strings.get(argument.value());
        let format = literal(*arguments.first()?)?;
        let mut letters = conversions(format).into_iter();
        let field = |&argument: &Operand<'a>| {
            // A structure is passed by a pointer.
            let is_structure = argument.has("byval") || argument.has("byref");
            let ty = argument.ty().filter(|_| !is_structure)?;
            let (kind, size) = match (letters.next(), ty.is_pointer()) {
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
  %record = call ptr addrspace(1) @__printf_alloc(i32 {size})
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
                let cast = if ty.0 == "ptr" {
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

/// How a scalar or a vector is stored, and its size. A vector of three takes the room of four.
fn number(ty: Type) -> Option<(Kind, usize)> {
    let (lanes, element) = (ty.lanes().unwrap_or(1).next_power_of_two(), ty.element().0);
    let size = match element {
        "i8" => lanes,
        "i16" | "half" => 2 * lanes,
        "i32" | "float" => 4 * lanes,
        "i64" | "double" => 8 * lanes,
        _ => return None,
    };
    let widened = |cast, to| (Kind::Converted(cast, ty.with_element(to)), 4 * lanes);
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
