//! The two ways in which a kernel's `printf` reaches the host: as a hostcall message, or as a record
//! in a buffer that is read after the kernel has ended.

use super::format::{self, Arguments, Conversion};
use crate::memory::host_address;
use crate::queue::Queue;
use crate::{Address, Limit, Memory, MemoryKind, Result, messages, threads};

/// The buffer starts with two words: the bytes used after them, and the bytes available.
const HEADER_SIZE: u64 = 8;

unsafe extern "C" {
    static stdout: *mut libc::FILE;
    static stderr: *mut libc::FILE;
}

/// Goes through C's streams, so that the text keeps its place among the application's own.
fn emit(text: &[u8], to_stderr: bool) {
    // SAFETY: the C library keeps both streams, and locks them itself.
    unsafe {
        let stream = if to_stderr { stderr } else { stdout };
        libc::fwrite(text.as_ptr().cast(), 1, text.len(), stream);
        libc::fflush(stream);
    }
}

/// Arguments of 8 bytes each, but for strings, which are padded to that.
struct Words<'a>(&'a [u8]);

impl<'a> Arguments<'a> for Words<'a> {
    fn next(&mut self, conversion: Conversion) -> Option<&'a [u8]> {
        let size = match conversion {
            // A null string takes no room in a buffered record.
            Conversion::String if self.0.is_empty() => 0,
            Conversion::String => (self.0.iter().position(|&b| b == 0)? + 1).next_multiple_of(8),
            Conversion::Other => 8,
        };
        self.0.split_off(..size)
    }
}

/// Arguments whose sizes the metadata lists.
struct Listed<'a>(&'a [u8], std::slice::Iter<'a, usize>);

impl<'a> Arguments<'a> for Listed<'a> {
    fn next(&mut self, _: Conversion) -> Option<&'a [u8]> {
        self.0.split_off(..*self.1.next()?)
    }
}

/// Prints the message, if any, that a translator recovers from a kernel's failed assertion.
pub fn print_assertion(recover: impl FnOnce() -> Option<Vec<u8>> + Send) {
    if let Ok(Some(message)) = threads::isolate(recover) {
        print_message(&message);
    }
}

/// Prints a control word, a format and its arguments. Returns the length of the text.
pub(super) fn print_message(message: &[u8]) -> usize {
    let mut words = Words(message);
    let control = words.next(Conversion::Other).map_or(0, |word| word[0]);
    let template = words.next(Conversion::String).unwrap_or_default();
    let text = format::format(template, &mut words);
    emit(&text, control & 1 != 0);
    text.len()
}

/// One entry of the metadata's `ID:COUNT:SIZE:…:FORMAT` list.
struct Format {
    id: u32,
    sizes: Vec<usize>,
    template: String,
}

impl Format {
    fn parse(entry: &str) -> Option<Self> {
        let (id, rest) = entry.split_once(':')?;
        let (count, mut rest) = rest.split_once(':')?;
        let mut sizes = Vec::new();
        for _ in 0..count.parse::<u32>().ok()? {
            let size;
            (size, rest) = rest.split_once(':')?;
            sizes.push(size.parse::<u32>().ok()? as usize);
        }
        Some(Self {
            id: id.parse().ok()?,
            sizes,
            template: rest.into(),
        })
    }

    /// The bytes of its record, or the least that they can be if the metadata lists no sizes.
    fn record_size(&self) -> usize {
        match self.id {
            0 => 12 + 8 * self.template.replace("%%", "").matches('%').count(),
            _ => 4 + self.sizes.iter().sum::<usize>(),
        }
    }

    /// OpenCL's formats have escapes. LLVM leaves a backslash of the format's own as it is.
    fn unescaped(&self) -> Vec<u8> {
        let (mut text, mut rest) = (Vec::new(), self.template.as_bytes());
        while let Some(&byte) = rest.split_off_first() {
            let (meant, length) = match (byte, rest) {
                (b'\\', [b'7', b'2', ..]) => (b':', 2),
                (b'\\', [a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', ..]) => {
                    ((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'), 3)
                }
                (b'\\', [b'a', ..]) => (0x07, 1),
                (b'\\', [b'b', ..]) => (0x08, 1),
                (b'\\', [b'f', ..]) => (0x0c, 1),
                (b'\\', [b'n', ..]) => (b'\n', 1),
                (b'\\', [b'r', ..]) => (b'\r', 1),
                (b'\\', [b'v', ..]) => (0x0b, 1),
                _ => (byte, 0),
            };
            text.push(meant);
            rest = &rest[length..];
        }
        text
    }
}

/// Decodes one record, as `-mprintf-kind=buffered` writes it: a word of flags and size, then the
/// format or its hash, then the arguments.
fn hashed_record(records: &mut &[u8], formats: &[Format]) -> Option<(Vec<u8>, bool)> {
    let control = u32::from_le_bytes(*records.first_chunk()?);
    let mut words = Words(records.split_off(..(control >> 2) as usize)?.get(4..)?);
    let template = if control & 2 == 0 {
        words.next(Conversion::String)?
    } else {
        let hash = u64::from_le_bytes(words.next(Conversion::Other)?.try_into().ok()?);
        formats.iter().find_map(|format| {
            let (key, template) = format.template.split_once(',')?;
            (u64::from_str_radix(key, 16) == Ok(hash)).then_some(template.as_bytes())
        })?
    };
    Some((format::format(template, &mut words), control & 1 != 0))
}

/// Decodes one record, as OpenCL C writes it: the format's ID, then the arguments.
fn numbered_record(records: &mut &[u8], formats: &[Format]) -> Option<(Vec<u8>, bool)> {
    let id = u32::from_le_bytes(records.split_off(..4)?.try_into().ok()?);
    let entry = formats.iter().find(|format| format.id == id)?;
    let bytes = records.split_off(..entry.sizes.iter().sum())?;
    let arguments = &mut Listed(bytes, entry.sizes.iter());
    Some((format::format(&entry.unescaped(), arguments), false))
}

/// The buffer of one launch.
pub(crate) struct PrintfBuffer {
    memory: Box<dyn Memory>,
    capacity: u64,
}

impl PrintfBuffer {
    pub(crate) fn take(queue: &Queue) -> Result<Self> {
        let context = &queue.context;
        let capacity = context.limit(Limit::PrintfBufferSize);
        let idle = queue.services.idle_printf_buffer.lock().take();
        let (dirty, memory) = match idle.filter(|buffer| buffer.capacity == capacity) {
            Some(buffer) => (buffer.used(), buffer.memory),
            None => {
                let size = HEADER_SIZE + capacity;
                (capacity, context.device.allocate(size, MemoryKind::Pinned)?)
            }
        };
        let host = host_address(&*memory);
        // SAFETY: the host reaches pinned memory, and no kernel is using it.
        unsafe {
            (host as *mut [u32; 2]).write([0, capacity as u32]);
            // LLVM's code does not store the NUL of a string that fills whole words.
            ((host + HEADER_SIZE) as *mut u8).write_bytes(0, dirty as usize);
        }
        Ok(Self { memory, capacity })
    }

    pub(crate) fn address(&self) -> Address {
        self.memory.address()
    }

    /// The bytes that the last kernel, which has ended, wrote.
    fn used(&self) -> u64 {
        // SAFETY: the buffer starts with this word.
        u64::from(unsafe { (host_address(&*self.memory) as *const u32).read() }).min(self.capacity)
    }

    /// Prints what a kernel, which has ended, wrote.
    pub(crate) fn print<'a>(self, queue: &Queue, formats: impl Iterator<Item = &'a String>) {
        // SAFETY: the kernel is done with the buffer, and the length is clamped to its size.
        let mut records = unsafe {
            let start = (host_address(&*self.memory) + HEADER_SIZE) as *const u8;
            std::slice::from_raw_parts(start, self.used() as usize)
        };
        let formats: Vec<_> = formats.filter_map(|f| Format::parse(f)).collect();
        let decode = match formats.iter().all(|format| format.id == 0) {
            true => hashed_record,
            false => numbered_record,
        };
        let mut largest = formats.iter().map(Format::record_size).max().unwrap_or(0);
        let mut left = records.len();
        while let Some((text, to_stderr)) = decode(&mut records, &formats) {
            emit(&text, to_stderr);
            (largest, left) = (largest.max(left - records.len()), records.len());
        }
        // A call that finds no room leaves no trace, and the device library keeps a header's worth.
        if self.used() + HEADER_SIZE + largest as u64 > self.capacity {
            messages::print_once(format!(
                "a kernel filled its printf buffer of {} bytes, and any further output was dropped; \
                 print less in one launch, or in HIP raise hipLimitPrintfFifoSize",
                self.capacity
            ));
        }
        *queue.services.idle_printf_buffer.lock() = Some(self);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn print(entry: &str, arguments: &[&[u8]]) -> String {
        let formats = [Format::parse(entry).unwrap()];
        let record = [&7u32.to_le_bytes()[..], &arguments.concat()].concat();
        let (text, _) = numbered_record(&mut &record[..], &formats).unwrap();
        String::from_utf8(text).unwrap()
    }

    #[test]
    fn opencl_records_hold_floats_strings_and_vectors() {
        let float = 1.5f32.to_le_bytes();
        let text = print("7:2:4:4:%.2f\\72 %s\\n", &[&float, b"abc\0"]);
        assert_eq!(text, "1.50: abc\n");
        assert_eq!(print("7:1:4:%v4hhd", &[&[1, 2, 255, 4]]), "1,2,-1,4");
        assert_eq!(print("7:1:16:%v3hlg", &[&float.repeat(4)]), "1.5,1.5,1.5");
    }

    #[test]
    fn hostcall_words_follow_c() {
        let words = [6, -3i64 as u64, u64::MAX, 2.5f64.to_bits(), 0x6968, 0x41];
        let bytes = words.map(u64::to_le_bytes).concat();
        let text = format::format(b"%*d|%llx|%e|%-4s|%c%%%d\0", &mut Words(&bytes));
        assert_eq!(text, b"    -3|ffffffffffffffff|2.500000e+00|hi  |A%%d");
    }
}
