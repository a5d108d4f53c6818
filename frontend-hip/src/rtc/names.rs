//! Name expressions, such as `scale<float>`, and the symbols that they stand for.
//!
//! Each becomes a pointer variable at the end of the source. That instantiates a template, and
//! the pointer's relocation names the symbol.

use std::ffi::CString;

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, RelocationTarget, SymbolKind};

const POINTER: &str = "__ironstone_name_";

/// The source text to append. The pointers are weak, so that programs can be linked together.
pub(super) fn pointers(expressions: &[String]) -> String {
    let pointer = |(index, expression): (usize, &String)| {
        let entity = expression.trim_start().trim_start_matches('&');
        format!(
            "\n\n#line 1 \"name expression\"\n\
             extern \"C\" {{ __device__ __attribute__((used, weak)) \
             const void *{POINTER}{index} = (const void *)&{entity}; }}\n"
        )
    };
    expressions.iter().enumerate().map(pointer).collect()
}

/// The symbol that each of the first `count` pointers leads to, in an ELF object.
pub(super) fn lowered(relocatable: &[u8], count: usize) -> Option<Vec<CString>> {
    let file = ElfFile64::<LittleEndian>::parse(relocatable).ok()?;
    let lower = |index| {
        let pointer = file.symbol_by_name(&format!("{POINTER}{index}"))?;
        let section = file.section_by_index(pointer.section_index()?).ok()?;
        let (_, relocation) = section
            .relocations()
            .find(|(offset, _)| *offset == pointer.address())?;
        let RelocationTarget::Symbol(target) = relocation.target() else {
            return None;
        };
        let mut target = file.symbol_by_index(target).ok()?;
        if target.kind() == SymbolKind::Section {
            // What is local to the object is reached from the start of its section.
            let place = (target.section_index(), relocation.addend() as u64);
            let mut named = file
                .symbols()
                .filter(|symbol| symbol.kind() != SymbolKind::Section);
            target = named.find(|symbol| (symbol.section_index(), symbol.address()) == place)?;
        }
        CString::new(target.name_bytes().ok()?).ok()
    };
    (0..count).map(lower).collect()
}
