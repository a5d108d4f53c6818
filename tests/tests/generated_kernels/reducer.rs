//! Shrinks a failing kernel by deleting statements.

/// `source`, less each statement without which it still `fails`. The generator writes a statement
/// on one line, or on lines that open and close braces.
pub fn reduce(source: &str, fails: impl Fn(String) -> bool) -> String {
    let mut lines: Vec<&str> = source.lines().collect();
    let mut start = 0;
    while start < lines.len() {
        let shorter = statement_length(&lines[start..])
            .map(|length| [&lines[..start], &lines[start + length..]].concat());
        match shorter {
            Some(shorter) if fails(shorter.join("\n") + "\n") => lines = shorter,
            _ => start += 1,
        }
    }
    lines.join("\n") + "\n"
}

/// How many lines the statement on the first one takes, if deleting it may leave valid code.
fn statement_length(lines: &[&str]) -> Option<usize> {
    let needed = [
        "}", "break; }", "INLINE", "OUTLINE", "KERNEL", "BEGIN_", "END_", "#", "u32 ", "int ",
    ];
    if needed.iter().any(|start| lines[0].starts_with(start)) {
        return None;
    }
    let mut depth = 0;
    let closes = |line: &&str| {
        depth = depth + line.matches('{').count() - line.matches('}').count();
        depth == 0
    };
    Some(lines.iter().position(closes)? + 1)
}
