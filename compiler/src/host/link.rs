//! Makes one x86-64 object into a shared object. Starting lld for it would take as long as
//! compiling a small kernel.
//!
//! A byte's offset in the file is also its address. Code and constants come first, and then, on
//! pages of their own, the variables and the dynamic linker's tables. What only
//! [profilers](sections) read follows.

mod sections;

use std::collections::HashMap;

use object::read::elf::{ElfFile64, SectionHeader};
use object::{
    LittleEndian, Object, ObjectSection, ObjectSymbol, RelocationFlags, RelocationTarget,
    SectionIndex, SymbolIndex, elf,
};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const PAGE: u64 = 4096;
const WORD: u64 = 8;
const FILE_HEADER_BYTES: u64 = 64;
const SEGMENT_HEADER_BYTES: u64 = 56;
const SEGMENTS: u64 = 4;
/// The size of a symbol, and of a relocation.
const ENTRY_BYTES: u64 = 24;
/// `jmp *OFFSET(%rip)`, then padding to a word.
const STUB: [u8; WORD as usize] = [0xff, 0x25, 0, 0, 0, 0, 0xcc, 0xcc];

pub(super) fn shared_object(object: &[u8], name: &str) -> Result<Vec<u8>> {
    let file = ElfFile64::parse(object)?;
    let globals = file.symbols().filter(ObjectSymbol::is_global);
    let mut linker = Linker {
        globals: globals.map(|symbol| symbol.index()).collect(),
        file,
        image: vec![0; (FILE_HEADER_BYTES + SEGMENTS * SEGMENT_HEADER_BYTES) as usize],
        sections: HashMap::new(),
        stubs: 0,
        slots: 0,
        at_load: Vec::new(),
    };
    linker.place_sections(false)?;
    linker.stubs = linker.append(WORD, &STUB.repeat(linker.globals.len()));
    let data = linker.append(PAGE, &[]);
    linker.place_sections(true)?;
    linker.slots = linker.append_words(&vec![0; linker.globals.len()]);
    linker.bind_globals()?;
    linker.relocate()?;
    let dynamic = linker.append_tables()?;
    let end = linker.append(1, &[]);
    let sections = linker.append_sections(name)?;
    linker.write_headers([data, dynamic, end], sections);
    Ok(linker.image)
}

struct Linker<'a> {
    file: ElfFile64<'a, LittleEndian>,
    image: Vec<u8>,
    sections: HashMap<SectionIndex, u64>,
    /// Each has a slot that holds its address, and a stub that jumps there.
    globals: Vec<SymbolIndex>,
    stubs: u64,
    slots: u64,
    /// The relocations that are left to the dynamic linker.
    at_load: Vec<[u64; 3]>,
}

impl Linker<'_> {
    fn append(&mut self, alignment: u64, bytes: &[u8]) -> u64 {
        let address = self.image.len().next_multiple_of(alignment.max(1) as usize);
        self.image.resize(address, 0);
        self.image.extend(bytes);
        address as u64
    }

    fn append_words(&mut self, words: &[u64]) -> u64 {
        self.append(WORD, &bytes_of(words))
    }

    fn place_sections(&mut self, writable: bool) -> Result<()> {
        let mut chosen = Vec::new();
        for section in self.file.sections() {
            let flags = section.elf_section_header().sh_flags(LittleEndian) as u32;
            if flags & elf::SHF_ALLOC != 0 && (flags & elf::SHF_WRITE != 0) == writable {
                let mut bytes = section.data()?.to_vec();
                bytes.resize(section.size() as usize, 0);
                chosen.push((section.index(), section.align(), bytes));
            }
        }
        for (index, alignment, bytes) in chosen {
            let address = self.append(alignment, &bytes);
            self.sections.insert(index, address);
        }
        Ok(())
    }

    /// `None` for a symbol that the process must supply, such as `memcpy`.
    fn address_of(&self, symbol: SymbolIndex) -> Result<Option<u64>> {
        let symbol = self.file.symbol_by_index(symbol)?;
        let start = symbol.section_index().and_then(|at| self.sections.get(&at));
        Ok(start.map(|start| start + symbol.address()))
    }

    /// How far a global's slot is from the first, and its stub likewise.
    fn offset_of(&self, symbol: SymbolIndex) -> Result<u64> {
        let position = self.globals.iter().position(|&global| global == symbol);
        Ok(WORD * position.ok_or("a local symbol is used as a global one")? as u64)
    }

    /// Has the word at `place` hold an address once the library is loaded.
    fn store_address(&mut self, place: u64, symbol: SymbolIndex, addend: u64) -> Result<()> {
        self.at_load.push(match self.address_of(symbol)? {
            Some(address) => [
                place,
                elf::R_X86_64_RELATIVE.into(),
                address.wrapping_add(addend),
            ],
            None => {
                let number = 1 + self.offset_of(symbol)? / WORD;
                [place, pair(elf::R_X86_64_64, number as u32), addend]
            }
        });
        Ok(())
    }

    fn store_distance(&mut self, place: u64, target: u64) -> Result<()> {
        let distance = i32::try_from(target.wrapping_sub(place) as i64)?;
        self.image[place as usize..][..4].copy_from_slice(&distance.to_le_bytes());
        Ok(())
    }

    fn bind_globals(&mut self) -> Result<()> {
        for symbol in self.globals.clone() {
            let offset = self.offset_of(symbol)?;
            self.store_address(self.slots + offset, symbol, 0)?;
            // The jump counts from the end of its operand.
            self.store_distance(self.stubs + offset + 2, self.slots + offset - 4)?;
        }
        Ok(())
    }

    fn relocate(&mut self) -> Result<()> {
        let mut relocations = Vec::new();
        for section in self.file.sections() {
            if let Some(start) = self.sections.get(&section.index()) {
                relocations.extend(section.relocations().map(|(at, how)| (start + at, how)));
            }
        }
        for (place, relocation) in relocations {
            let (RelocationTarget::Symbol(symbol), RelocationFlags::Elf { r_type }) =
                (relocation.target(), relocation.flags())
            else {
                return Err("a relocation names no symbol".into());
            };
            let addend = relocation.addend() as u64;
            let target = match (r_type, self.address_of(symbol)?) {
                (elf::R_X86_64_64, _) => {
                    self.store_address(place, symbol, addend)?;
                    continue;
                }
                (elf::R_X86_64_PC32 | elf::R_X86_64_PLT32, Some(address)) => address,
                (elf::R_X86_64_PLT32, None) => self.stubs + self.offset_of(symbol)?,
                (
                    elf::R_X86_64_GOTPCREL | elf::R_X86_64_GOTPCRELX | elf::R_X86_64_REX_GOTPCRELX,
                    _,
                ) => self.slots + self.offset_of(symbol)?,
                _ => return Err(format!("relocation {r_type} is not supported").into()),
            };
            self.store_distance(place, target.wrapping_add(addend))?;
        }
        Ok(())
    }

    /// Returns the address of the dynamic section, which comes last.
    fn append_tables(&mut self) -> Result<u64> {
        let (mut names, mut symbols) = (vec![0], vec![0; 3]);
        for &index in &self.globals {
            let (symbol, address) = (self.file.symbol_by_index(index)?, self.address_of(index)?);
            // Any section but 0 says that the symbol is defined.
            let kind = u32::from(symbol.elf_symbol().st_info) | u32::from(address.is_some()) << 16;
            let name = names.len() as u32;
            symbols.extend([pair(name, kind), address.unwrap_or(0), symbol.size()]);
            names.extend(symbol.name_bytes()?.iter().chain(&[0]));
        }
        // One bucket, whose chain runs from the last symbol down to the first.
        let count = self.globals.len() as u32;
        let hash = [1, count + 1, count, 0].into_iter().chain(0..count);
        let hash: Vec<_> = hash.flat_map(u32::to_le_bytes).collect();
        let at_load = self.at_load.concat();
        let entries = [
            (elf::DT_HASH, self.append(WORD, &hash)),
            (elf::DT_STRTAB, self.append(1, &names)),
            (elf::DT_STRSZ, names.len() as u64),
            (elf::DT_SYMTAB, self.append_words(&symbols)),
            (elf::DT_SYMENT, ENTRY_BYTES),
            (elf::DT_RELA, self.append_words(&at_load)),
            (elf::DT_RELASZ, WORD * at_load.len() as u64),
            (elf::DT_RELAENT, ENTRY_BYTES),
            (elf::DT_NULL, 0),
        ];
        Ok(self.append_words(
            entries
                .map(|(tag, value)| [tag.into(), value])
                .as_flattened(),
        ))
    }

    fn write_headers(&mut self, [data, dynamic, end]: [u64; 3], sections: sections::Table) {
        let segment = |kind, flags, start: u64, end: u64, alignment| {
            let (flags, size) = (elf::PF_R | flags, end - start);
            [
                pair(kind, flags),
                start,
                start,
                start,
                size,
                size,
                alignment,
            ]
        };
        let segments: [_; SEGMENTS as usize] = [
            segment(elf::PT_LOAD, elf::PF_X, 0, data, PAGE),
            segment(elf::PT_LOAD, elf::PF_W, data, end, PAGE),
            segment(elf::PT_DYNAMIC, elf::PF_W, dynamic, end, WORD),
            // Without it, the loader makes every stack executable.
            segment(elf::PT_GNU_STACK, elf::PF_W, 0, 0, WORD),
        ];
        let identity = [elf::ELFCLASS64, elf::ELFDATA2LSB, elf::EV_CURRENT, 0];
        let entry_point = 0;
        let headers = [
            &elf::ELFMAG[..],
            &identity,
            &[0; 8],
            &elf::ET_DYN.to_le_bytes(),
            &elf::EM_X86_64.to_le_bytes(),
            &u32::from(elf::EV_CURRENT).to_le_bytes(),
            &bytes_of(&[entry_point, FILE_HEADER_BYTES, sections.offset]),
            &[0; 4],
            &(FILE_HEADER_BYTES as u16).to_le_bytes(),
            &(SEGMENT_HEADER_BYTES as u16).to_le_bytes(),
            &(SEGMENTS as u16).to_le_bytes(),
            &sections::HEADER_BYTES.to_le_bytes(),
            &sections.count.to_le_bytes(),
            &sections::NAMES.to_le_bytes(),
            &bytes_of(segments.as_flattened()),
        ];
        let headers = headers.concat();
        self.image[..headers.len()].copy_from_slice(&headers);
    }
}

/// Two 32-bit fields as one word.
fn pair(first: u32, second: u32) -> u64 {
    u64::from(first) | u64::from(second) << 32
}

fn bytes_of(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}
