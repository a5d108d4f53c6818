//! From an address in an ELF file to the source line, through its debug information.

pub(crate) mod variables;

use std::fmt::{self, Display, Formatter};

use addr2line::Context;
use gimli::{Dwarf, EndianSlice, LittleEndian, SectionId};
use ironstone_code_object::CodeObject;
use ironstone_core::demangle;
use object::{Object, ObjectSection};
use serde::{Deserialize, Serialize};

/// Clang puts an OpenCL kernel's source in a function with this before its name, which an
/// unoptimised kernel only calls.
pub(crate) const KERNEL_BODY_PREFIX: &str = "__clang_ocl_kern_imp_";

/// Parts of the paths of headers that users call, but do not write.
const LIBRARY_PATHS: [&str; 6] = [
    "/usr/include/",
    "/include/hip/",
    "/include/CL/",
    "/include/c++/",
    "/lib/clang/",
    "hiprtc_runtime.h",
];

/// A place in a program: as much of it as is known.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Location {
    pub file: Option<String>,
    pub line: Option<u32>,
    pub column: Option<u32>,
    /// The function or, in host code without debug information, the binary.
    pub function: String,
    /// The instruction's address in its binary or code object.
    pub instruction: u64,
}

impl Location {
    /// The instruction's offset, and any line.
    pub(crate) fn brief(&self) -> String {
        match self.file.as_ref().zip(self.line) {
            Some((file, line)) => format!("{:#x} ({file}:{line})", self.instruction),
            None => format!("{:#x}", self.instruction),
        }
    }

    pub(crate) fn is_user_code(&self) -> bool {
        let is_user_code = |file: &String| !LIBRARY_PATHS.iter().any(|part| file.contains(part));
        self.file.as_ref().is_some_and(is_user_code)
    }
}

impl Display for Location {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (Some(file), Some(line)) = (&self.file, self.line) else {
            return write!(f, "{:#x} in {}", self.instruction, self.function);
        };
        write!(f, "{file}:{line}")?;
        if let Some(column) = self.column {
            write!(f, ":{column}")?;
        }
        write!(f, " in {}", self.function)
    }
}

pub(crate) type Reader<'a> = EndianSlice<'a, LittleEndian>;

/// `None` if the file has no debug information.
pub(crate) fn dwarf(elf: &[u8]) -> Option<Dwarf<Reader<'_>>> {
    let file = object::File::parse(elf).ok()?;
    let contents = |id: SectionId| file.section_by_name(id.name())?.data().ok();
    contents(SectionId::DebugLine)?;
    let load = |id| Ok::<_, ()>(Reader::new(contents(id).unwrap_or(&[]), LittleEndian));
    Dwarf::load(load).ok()
}

pub(crate) struct Lines<'a>(Context<Reader<'a>>);

impl<'a> Lines<'a> {
    pub fn of(elf: &'a [u8]) -> Option<Self> {
        Context::from_dwarf(dwarf(elf)?).ok().map(Lines)
    }

    /// The place of an instruction, and then those of the calls that were inlined to put it there.
    pub fn frames(&self, instruction: u64) -> Vec<Location> {
        let Ok(mut frames) = self.0.find_frames(instruction).skip_all_loads() else {
            return Vec::new();
        };
        let describe = |frame: addr2line::Frame<_>| {
            let name = frame.function.as_ref().and_then(|it| it.raw_name().ok());
            let place = frame.location.as_ref();
            Location {
                file: place.and_then(|it| it.file).map(str::to_owned),
                line: place.and_then(|it| it.line).filter(|&line| line != 0),
                column: place.and_then(|it| it.column).filter(|&column| column != 0),
                function: demangle(&name.unwrap_or_default()),
                instruction,
            }
        };
        std::iter::from_fn(|| frames.next().ok()?)
            .map(describe)
            .collect()
    }

    pub fn is_user_code(&self, instruction: u64) -> bool {
        self.frames(instruction).iter().any(Location::is_user_code)
    }
}

/// Where a kernel's instruction is: at least one place, starting with the innermost that is in the
/// user's own source.
pub(crate) fn frames(
    object: &CodeObject,
    lines: Option<&Lines>,
    instruction: u64,
) -> Vec<Location> {
    let mut frames = lines.map_or(Vec::new(), |lines| lines.frames(instruction));
    let has_user_line = |frame: &Location| frame.is_user_code() && frame.line.is_some();
    frames.drain(..frames.iter().position(has_user_line).unwrap_or(0));
    if frames.is_empty() {
        frames.push(Location {
            instruction,
            ..Location::default()
        });
    }
    // Line tables name only the functions that hold inlined calls.
    if let Some((outermost, symbol)) = frames.last_mut().zip(object.function_at(instruction)) {
        outermost.function = demangle(&symbol.name);
    }
    frames
}

/// The place in the user's source of the instruction at this offset in `object`.
pub fn locate(object: &CodeObject, instruction: u64) -> Location {
    frames(object, Lines::of(object.bytes()).as_ref(), instruction).swap_remove(0)
}

/// Does what [`locate`] does for many instructions. `None` if `object` has no lines.
pub fn locator(object: &CodeObject) -> Option<impl Fn(u64) -> Location> {
    let lines = Lines::of(object.bytes())?;
    Some(move |instruction| frames(object, Some(&lines), instruction).swap_remove(0))
}
