//! `printf`'s `%F` and `%A`, whose arguments LLVM does not store for AMD GPUs.

use ironstone_core::PRINTF_CAPITALS;

/// Respells them as `%f` and `%a` with a mark after each, in the literals that follow `printf(`.
pub(crate) fn mark_capitals(source: &[u8]) -> Vec<u8> {
    const NAME: &[u8] = b"printf";
    let mut marked = Vec::with_capacity(source.len());
    let mut rest = source;
    while let Some(start) = rest.windows(NAME.len()).position(|word| word == NAME) {
        let (before, after) = rest.split_at(start + NAME.len());
        marked.extend(before);
        rest = after;
        let is_part_of_a_name = before[..start]
            .last()
            .is_some_and(|&byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if !is_part_of_a_name && copy_token(b'(', &mut rest, &mut marked) {
            while copy_token(b'"', &mut rest, &mut marked) {
                copy_literal(&mut rest, &mut marked);
            }
        }
    }
    marked.extend(rest);
    marked
}

/// Copies white space and `token`, if that is what comes next.
fn copy_token(token: u8, rest: &mut &[u8], marked: &mut Vec<u8>) -> bool {
    let Some(after) = rest.trim_ascii_start().strip_prefix(&[token]) else {
        return false;
    };
    marked.extend(&rest[..rest.len() - after.len()]);
    *rest = after;
    true
}

/// Copies a string's contents and its closing quote.
fn copy_literal(rest: &mut &[u8], marked: &mut Vec<u8>) {
    let mut in_conversion = false;
    while let Some(&byte) = rest.split_off_first() {
        match byte {
            b'A' | b'F' if in_conversion => {
                marked.extend([byte.to_ascii_lowercase(), PRINTF_CAPITALS]);
            }
            _ => marked.push(byte),
        }
        match byte {
            b'"' | b'\n' => return,
            b'\\' => marked.extend(rest.split_off_first()),
            _ => {}
        }
        in_conversion = match byte {
            b'%' => !in_conversion,
            _ => in_conversion && b"-+ #.0123456789vhl".contains(&byte),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_formats_conversions_are_marked() {
        let marked = |source: &str| {
            let text = String::from_utf8(mark_capitals(source.as_bytes())).unwrap();
            text.replace(char::from(PRINTF_CAPITALS), "^")
        };
        assert_eq!(
            marked(r#"printf ("F %-8.2F \"%%A" "%v2hlA %s", x, y, "%F");"#),
            r#"printf ("F %-8.2f^ \"%%A" "%v2hla^ %s", x, y, "%F");"#
        );
        for source in [r#"my_printf("%F")"#, "printf(\"", "printf(f, n %F)"] {
            assert_eq!(marked(source), source);
        }
    }
}
