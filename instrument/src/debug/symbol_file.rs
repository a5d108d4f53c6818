//! The x86-64 ELF file that describes a code object's stubs to gdb.

use gimli::LittleEndian;
use gimli::write::{EndianVec, Sections};
use ironstone_code_object::CodeObject;
use object::build::elf::{Builder, SectionData};
use object::{Endianness, elf};

use super::{dwarf, stubs};

#[derive(Debug, thiserror::Error)]
pub enum SymbolError {
    #[error("its debug information cannot be read: {0}")]
    Read(#[from] gimli::Error),
    #[error("its debug information cannot be converted: {0}")]
    Convert(#[from] gimli::write::ConvertError),
    #[error("its debug information cannot be written: {0}")]
    Write(#[from] gimli::write::Error),
    #[error("its symbol file cannot be written: {0}")]
    Elf(#[from] object::build::Error),
    #[error("there is no memory for its stubs: {0}")]
    Memory(#[from] std::io::Error),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Use {
    Placeholder,
    Loaded,
}

/// For stubs at `base`, and an image at `image_base`.
pub(super) fn write(
    object: &CodeObject,
    base: u64,
    image_base: u64,
    purpose: Use,
) -> Result<Vec<u8>, SymbolError> {
    let size = object.image_size().max(stubs::HELPERS_END);
    let mut sections = Sections::new(EndianVec::new(LittleEndian));
    dwarf::convert(object, base, image_base)?.write(&mut sections)?;
    stubs::unwinding(base, size).write_debug_frame(&mut sections.debug_frame)?;

    let mut file = Builder::new(Endianness::Little, true);
    (file.header.e_type, file.header.e_machine) = (elf::ET_EXEC, elf::EM_X86_64);
    let mut add_section = |name: &'static str, kind, data| {
        let section = file.sections.add();
        (section.name, section.sh_type, section.data) = (name.into(), kind, data);
        section.sh_addralign = 1;
        section.id()
    };
    let text = add_section(
        ".text",
        elf::SHT_NOBITS,
        SectionData::UninitializedData(size),
    );
    let note = SectionData::Note(build_id_note(object).into());
    let note = add_section(".note.gnu.build-id", elf::SHT_NOTE, note);
    sections.for_each(|id, data| {
        if !data.slice().is_empty() {
            let data = SectionData::Data(data.slice().to_vec().into());
            add_section(id.name(), elf::SHT_PROGBITS, data);
        }
        Ok::<_, SymbolError>(())
    })?;
    let symbols = add_section(".symtab", elf::SHT_SYMTAB, SectionData::Symbol);
    add_section(".strtab", elf::SHT_STRTAB, SectionData::String);
    add_section(".shstrtab", elf::SHT_STRTAB, SectionData::SectionString);
    file.sections.get_mut(note).sh_addralign = 4;
    file.sections.get_mut(symbols).sh_addralign = 8;
    let section = file.sections.get_mut(text);
    (section.sh_addr, section.sh_flags) = (base, (elf::SHF_ALLOC | elf::SHF_EXECINSTR).into());

    let renamed = super::names::renamed(object);
    let functions = object.functions().map(|it| {
        let name = renamed.get(&it.address).unwrap_or(&it.name);
        (name.as_str(), it.address, it.size)
    });
    let helpers = stubs::HELPERS.map(|(name, offset, code)| (name, offset, code.len() as u64));
    let helpers = helpers.into_iter().filter(|_| purpose == Use::Loaded);
    for (name, offset, size) in functions.chain(helpers) {
        let symbol = file.symbols.add();
        (symbol.name, symbol.section) = (name.as_bytes().to_vec().into(), Some(text));
        (symbol.st_value, symbol.st_size) = (base + offset, size);
        symbol.set_st_info(elf::STB_GLOBAL, elf::STT_FUNC);
    }
    let mut bytes = Vec::new();
    file.write(&mut bytes)?;
    Ok(bytes)
}

/// A build ID that the same source has for each ISA, by which the extension drops its placeholder.
pub(super) fn identity(object: &CodeObject) -> blake3::Hash {
    let mut names = Vec::from_iter(object.kernel_names());
    names.sort_unstable();
    blake3::hash(names.join("\0").as_bytes())
}

fn build_id_note(object: &CodeObject) -> Vec<u8> {
    let header = [4, blake3::OUT_LEN as u32, elf::NT_GNU_BUILD_ID].map(u32::to_le_bytes);
    [header.as_flattened(), b"GNU\0", identity(object).as_bytes()].concat()
}
