//! The part of a shared object that is never loaded: its symbol table and debug information.

use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget, SectionKind, SymbolKind, elf};

use super::{ENTRY_BYTES, Linker, Result, WORD, bytes_of, pair};

/// Its name, its type and its relocated bytes.
type UnloadedSection = (Vec<u8>, u32, Vec<u8>);

pub(super) const HEADER_BYTES: u16 = 64;
/// The section that holds the names of sections and symbols alike.
pub(super) const NAMES: u16 = 1;
const TEXT: u32 = 2;

/// Where the section headers are.
pub(super) struct Table {
    pub offset: u64,
    pub count: u16,
}

#[derive(Default)]
struct Names(Vec<u8>);

impl Names {
    fn add(&mut self, name: &[u8]) -> u32 {
        let offset = self.0.len() as u32;
        self.0.extend(name.iter().chain(&[0]));
        offset
    }
}

impl Linker<'_> {
    /// `name` takes the place of the names of exported functions.
    pub(super) fn append_sections(&mut self, name: &str) -> Result<Table> {
        let mut names = Names::default();
        names.add(b"");
        let mut symbols = vec![0; 3];
        for symbol in self
            .file
            .symbols()
            .filter(|it| it.kind() == SymbolKind::Text)
        {
            if let Some(address) = self.address_of(symbol.index())? {
                let own = symbol.name_bytes()?;
                let name = names.add(if symbol.is_global() {
                    name.as_bytes()
                } else {
                    own
                });
                let kind = u32::from(elf::STB_GLOBAL << 4 | elf::STT_FUNC) | TEXT << 16;
                symbols.extend([pair(name, kind), address, symbol.size()]);
            }
        }
        let mut code = self
            .file
            .sections()
            .filter(|it| it.kind() == SectionKind::Text);
        let code = code.next().ok_or("there is no code")?;
        let (start, size) = (self.sections[&code.index()], code.size());
        let flags = u64::from(elf::SHF_ALLOC | elf::SHF_EXECINSTR);
        let text = [
            pair(names.add(b".text"), elf::SHT_PROGBITS),
            flags,
            start,
            start,
            size,
            0,
            1,
            0,
        ];

        let mut unloaded = vec![(b".symtab".to_vec(), elf::SHT_SYMTAB, bytes_of(&symbols))];
        unloaded.extend(self.debug_sections()?);
        let mut headers = vec![[0; 8], [0; 8], text];
        for (name, kind, bytes) in unloaded {
            let (links, entry_bytes) = match kind {
                elf::SHT_SYMTAB => (pair(NAMES.into(), 1), ENTRY_BYTES),
                _ => (0, 0),
            };
            let (offset, size) = (self.append(WORD, &bytes), bytes.len() as u64);
            headers.push([
                pair(names.add(&name), kind),
                0,
                0,
                offset,
                size,
                links,
                1,
                entry_bytes,
            ]);
        }
        let own = pair(names.add(b".strtab"), elf::SHT_STRTAB);
        let (offset, size) = (self.append(1, &names.0), names.0.len() as u64);
        headers[usize::from(NAMES)] = [own, 0, 0, offset, size, 0, 1, 0];
        Ok(Table {
            offset: self.append_words(headers.as_flattened()),
            count: headers.len() as u16,
        })
    }

    fn debug_sections(&self) -> Result<Vec<UnloadedSection>> {
        let mut sections = Vec::new();
        for section in self.file.sections() {
            let (name, mut bytes) = (section.name_bytes()?, Vec::new());
            if !name.starts_with(b".debug_") {
                continue;
            }
            bytes.extend(section.data()?);
            for (at, relocation) in section.relocations() {
                let RelocationTarget::Symbol(symbol) = relocation.target() else {
                    return Err("a relocation names no symbol".into());
                };
                // A reference to another debug section is an offset from its start.
                let target = self.address_of(symbol)?.unwrap_or(0);
                let value = target
                    .wrapping_add_signed(relocation.addend())
                    .to_le_bytes();
                let size = usize::from(relocation.size() / 8);
                bytes[at as usize..][..size].copy_from_slice(&value[..size]);
            }
            sections.push((name.to_vec(), elf::SHT_PROGBITS, bytes));
        }
        Ok(sections)
    }
}
