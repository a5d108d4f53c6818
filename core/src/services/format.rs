//! C's `printf` formats, with OpenCL's vectors, applied to arguments that a kernel stored.

use std::ffi::{CString, c_int};

/// Widths and precisions are clamped to this, so that a wild one cannot take all memory.
const MAX_FIELD: i64 = 1 << 16;

#[derive(Clone, Copy)]
pub(super) enum Conversion {
    String,
    Other,
}

pub(super) trait Arguments<'a> {
    /// The bytes of the next argument.
    fn next(&mut self, conversion: Conversion) -> Option<&'a [u8]>;
}

/// Formats up to the template's end or its first NUL. From a conversion that is malformed or has no
/// argument, the rest is printed as it stands.
pub(super) fn format<'a>(template: &[u8], arguments: &mut impl Arguments<'a>) -> Vec<u8> {
    let mut rest = until_nul(template);
    let mut text = Vec::new();
    while let Some(percent) = rest.iter().position(|&byte| byte == b'%') {
        text.extend(&rest[..percent]);
        rest = &rest[percent..];
        match convert(&rest[1..], arguments, &mut text) {
            Some(after) => rest = after,
            None => break,
        }
    }
    text.extend(rest);
    text
}

fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

fn take<'t>(rest: &mut &'t [u8], wanted: impl Fn(&u8) -> bool) -> &'t [u8] {
    let taken;
    (taken, *rest) = rest.split_at(rest.iter().take_while(|byte| wanted(byte)).count());
    taken
}

fn skip(rest: &mut &[u8], byte: u8) -> bool {
    rest.first() == Some(&byte) && rest.split_off_first().is_some()
}

fn integer(bytes: &[u8]) -> u64 {
    let low_first = bytes.iter().take(8).rev();
    low_first.fold(0, |value, &byte| value << 8 | u64::from(byte))
}

/// Reads digits, or a `*` and its argument.
fn number<'a>(rest: &mut &[u8], arguments: &mut impl Arguments<'a>) -> Option<c_int> {
    let value = if skip(rest, b'*') {
        i64::from(integer(arguments.next(Conversion::Other)?) as i32)
    } else {
        let digits = take(rest, u8::is_ascii_digit).iter();
        digits.fold(0, |n, digit| {
            (n * 10 + i64::from(digit - b'0')).min(MAX_FIELD)
        })
    };
    Some(value.clamp(-MAX_FIELD, MAX_FIELD) as c_int)
}

/// Appends one conversion, and returns the template after it.
fn convert<'t, 'a>(
    mut rest: &'t [u8],
    arguments: &mut impl Arguments<'a>,
    text: &mut Vec<u8>,
) -> Option<&'t [u8]> {
    if skip(&mut rest, b'%') {
        text.push(b'%');
        return Some(rest);
    }
    let flags = take(&mut rest, |byte| b"-+ #0".contains(byte));
    let width = number(&mut rest, arguments)?;
    let precision = match skip(&mut rest, b'.') {
        true => number(&mut rest, arguments)?,
        false => -1,
    };
    let lanes = match skip(&mut rest, b'v') {
        true => number(&mut rest, arguments)?.max(1) as usize,
        false => 1,
    };
    let bits = match take(&mut rest, |byte| b"hljztL".contains(byte)) {
        b"hh" => 8,
        b"h" => 16,
        b"" | b"hl" => 32,
        _ => 64,
    };
    let letter = *rest.split_off_first()?;
    let bytes = arguments.next(match letter {
        b's' => Conversion::String,
        _ => Conversion::Other,
    })?;

    let length: &[u8] = if b"diouxX".contains(&letter) {
        b"ll"
    } else {
        b""
    };
    let spec = CString::new([b"%", flags, b"*.*", length, &[letter]].concat()).ok()?;
    macro_rules! print {
        ($text:expr, $value:expr) => {
            // SAFETY: the spec takes two ints, then one value whose type its letter decided.
            append($text, |to, size| unsafe {
                libc::snprintf(to.cast(), size, spec.as_ptr(), width, precision, $value)
            })
        };
    }
    // A vector of three takes the room of four.
    let lane_size = (bytes.len() / lanes.next_power_of_two()).max(1);
    for (index, lane) in bytes.chunks(lane_size).take(lanes).enumerate() {
        if index > 0 {
            text.push(b',');
        }
        let (value, unused) = (integer(lane), 64 - bits.min(8 * lane.len()));
        match letter {
            b'd' | b'i' => print!(text, (value << unused) as i64 >> unused),
            b'o' | b'u' | b'x' | b'X' => print!(text, value << unused >> unused),
            b'c' => print!(text, value as c_int),
            b'p' => print!(text, value as *const u8),
            b's' => {
                let string = CString::new(until_nul(lane)).ok()?;
                print!(text, string.as_ptr());
            }
            b'a' | b'A' | b'e' | b'E' | b'f' | b'F' | b'g' | b'G' => {
                let value = match lane.len() {
                    2 => half::f16::from_bits(value as u16).into(),
                    4 => f32::from_bits(value as u32).into(),
                    _ => f64::from_bits(value),
                };
                print!(text, value);
            }
            b'n' => {}
            _ => return None,
        }
    }
    Some(rest)
}

/// Appends what `print` writes. Like `snprintf`, it returns the length that it needs.
fn append(text: &mut Vec<u8>, print: impl Fn(*mut u8, usize) -> c_int) {
    let (start, length) = (text.len(), print(std::ptr::null_mut(), 0).max(0) as usize);
    text.resize(start + length + 1, 0);
    print(text[start..].as_mut_ptr(), length + 1);
    text.pop();
}
