//! Gives generated code the kernel's source lines, for the host's profilers.

use std::fmt::Write;

use rustc_hash::FxHashMap;

use super::abi::ENTRY_SYMBOL;
use super::escape;
use crate::SourceMap;

/// The number of the first metadata node, after those of the generator.
const FIRST: usize = 100;

/// Adds debug information to a generated module. `line_of` gives an instruction's file and line.
pub fn attach_lines(
    module: &str,
    source_map: &SourceMap,
    kernel: &str,
    line_of: impl Fn(u32) -> Option<(String, u32)>,
) -> String {
    let mut nodes = Nodes::default();
    let kernel = escape(kernel.as_bytes());
    let file = nodes.add(format!("!DIFile(filename: \"{kernel}\", directory: \"\")"));
    let unit = nodes.add(format!(
        "distinct !DICompileUnit(language: DW_LANG_C_plus_plus, file: !{file}, emissionKind: FullDebug)"
    ));
    let ty = nodes.add("!DISubroutineType(types: !{})".into());
    let function = nodes.add(format!(
        "distinct !DISubprogram(name: \"{kernel}\", file: !{file}, type: !{ty}, spFlags: DISPFlagDefinition, unit: !{unit})"
    ));
    let mut known = FxHashMap::default();
    let mut location_of = |origin: Option<u32>| {
        *known.entry(origin).or_insert_with(|| {
            let (path, line) = origin.and_then(&line_of).unwrap_or_default();
            let file = nodes.add(format!(
                "!DIFile(filename: \"{}\", directory: \"\")",
                escape(path.as_bytes())
            ));
            let scope = nodes.add(format!(
                "!DILexicalBlockFile(scope: !{function}, file: !{file}, discriminator: 0)"
            ));
            nodes.add(format!(
                "!DILocation(line: {line}, scope: !{})",
                if line == 0 { function } else { scope }
            ))
        })
    };

    let (mut text, mut location) = (String::new(), None);
    let entry = format!("define i32 @{ENTRY_SYMBOL}(");
    for line in module.lines() {
        // Writing to a string cannot fail.
        _ = match (&mut location, line.strip_prefix("  ")) {
            (None, _) if line.starts_with(&entry) => {
                location = Some(location_of(None));
                writeln!(text, "{}!dbg !{function} {{", line.trim_end_matches('{'))
            }
            (Some(location), Some(instruction)) => {
                // An instruction with no result belongs with the one before it.
                if let Some(number) = result_number(instruction) {
                    *location = location_of(source_map.origin(number));
                }
                writeln!(text, "{line}, !dbg !{location}")
            }
            _ => {
                location.take_if(|_| line == "}");
                writeln!(text, "{line}")
            }
        };
    }
    let version = nodes.add("!{i32 2, !\"Debug Info Version\", i32 3}".into());
    _ = writeln!(
        text,
        "!llvm.dbg.cu = !{{!{unit}}}\n!llvm.module.flags = !{{!{version}}}"
    );
    text + &nodes.text
}

fn result_number(instruction: &str) -> Option<u32> {
    instruction
        .strip_prefix("%v")?
        .split_once(' ')?
        .0
        .parse()
        .ok()
}

#[derive(Default)]
struct Nodes {
    numbers: FxHashMap<String, usize>,
    text: String,
}

impl Nodes {
    fn add(&mut self, node: String) -> usize {
        let next = FIRST + self.numbers.len();
        *self.numbers.entry(node).or_insert_with_key(|node| {
            _ = writeln!(self.text, "!{next} = {node}");
            next
        })
    }
}
