//! The ELF layer of a code object: segments, symbols, relocations and notes.

use std::ops::Range;

use object::elf::{self, FileHeader64};
use object::read::elf::{
    FileHeader, ProgramHeader, Rela, SectionHeader, SectionTable, Sym, SymbolTable,
};
use object::{LittleEndian as LE, SectionIndex, SymbolIndex};

use crate::TargetId;
use crate::declaration::Declaration;
use crate::error::{Error, Result, malformed, within_limit};
use crate::reader::{Reader, Shortfall, end_of};

pub(crate) const MAGIC: &[u8] = &elf::ELFMAG;
const MAX_IMAGE_SIZE: u64 = 1 << 40;
const MAX_ALIGNMENT: u64 = 1 << 30;
const PAGE_SIZE: u64 = 4096;
const ELFOSABI_AMDGPU_HSA: u8 = 64;
const STT_AMDGPU_HSA_KERNEL: u8 = 10;
const STT_AMDGPU_HSA_METADATA: u8 = 12;

type Header = FileHeader64<LE>;

/// What a part of a code object holds, and who uses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SegmentKind {
    /// Variables that are meant for all of a program's devices.
    ProgramGlobal,
    /// The device's own variables.
    Global,
    /// Constants and kernel descriptors.
    ReadOnly,
    /// Instructions.
    Code,
}

impl SegmentKind {
    /// HSA's own program headers state the kind, and for `PT_LOAD` the permissions tell it.
    fn of(segment: &elf::ProgramHeader64<LE>) -> Option<Self> {
        let has = |flag| segment.p_flags(LE) & flag != 0;
        match segment.p_type(LE) {
            elf::PT_LOAD if has(elf::PF_X) => Some(Self::Code),
            elf::PT_LOAD if has(elf::PF_W) => Some(Self::Global),
            elf::PT_LOAD => Some(Self::ReadOnly),
            other => [
                Self::ProgramGlobal,
                Self::Global,
                Self::ReadOnly,
                Self::Code,
            ]
            .get(other.checked_sub(elf::PT_LOOS)? as usize)
            .copied(),
        }
    }
}

/// A loadable part of the image. Addresses are offsets from the image's base.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Segment {
    pub kind: SegmentKind,
    pub address: u64,
    /// The size in memory. What the file does not hold is zero.
    pub size: u64,
    pub writable: bool,
    pub executable: bool,
    pub(crate) file_range: Range<usize>,
}

impl Segment {
    pub(crate) fn holds(&self, address: u64, size: u64) -> bool {
        let end = address.checked_add(size);
        address >= self.address && end.is_some_and(|end| end <= self.address + self.size)
    }
}

/// What a [`Symbol`] names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SymbolKind {
    /// Code: a kernel's entry or a callee.
    Function,
    /// A kernel descriptor, `NAME.kd`.
    KernelDescriptor,
    /// Data: a `__device__` or `__constant__` variable, or a table of the compiler's.
    Variable,
}

/// A function or an object that the code object defines.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Symbol {
    pub name: String,
    pub kind: SymbolKind,
    /// The offset from the image's base.
    pub address: u64,
    pub size: u64,
    /// Whether its binding is global or weak.
    pub global: bool,
}

/// How a [`Relocation`] stores its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RelocationKind {
    /// All 64 bits.
    Address64,
    /// The low 32 bits.
    AddressLow32,
    /// The high 32 bits.
    AddressHigh32,
}

/// A place in the image that the loader fills with an address.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Relocation {
    /// The place, as an offset from the image's base.
    pub address: u64,
    pub kind: RelocationKind,
    /// The undefined symbol that the value is relative to; `None` for the image's own base.
    pub external: Option<String>,
    /// Added to that. Without `external`, it is the address in the image that is pointed at.
    pub addend: i64,
    pub(crate) weak: bool,
}

impl Relocation {
    /// How many bytes it fills.
    pub fn size(&self) -> u64 {
        match self.kind {
            RelocationKind::Address64 => 8,
            RelocationKind::AddressLow32 | RelocationKind::AddressHigh32 => 4,
        }
    }
}

fn header(file: &[u8]) -> Result<&Header> {
    let header = Header::parse(file).map_err(|error| match file.starts_with(MAGIC) {
        true => malformed(error),
        false => crate::bundle::refusal(file),
    })?;
    header.endian().map_err(malformed)?;
    Ok(header)
}

pub(crate) fn is_amdgpu(file: &[u8]) -> bool {
    header(file).is_ok_and(|header| header.e_machine(LE) == elf::EM_AMDGPU)
}

/// The code object version, 2 to 6.
pub(crate) fn version(file: &[u8]) -> Result<u32> {
    let header = header(file)?;
    if header.e_machine(LE) != elf::EM_AMDGPU {
        return Err(Error::UnknownFormat);
    }
    if header.e_ident.os_abi != ELFOSABI_AMDGPU_HSA {
        return Err(Error::Unsupported(
            "AMDGPU code for an OS other than amdhsa".into(),
        ));
    }
    match u32::from(header.e_ident.abi_version) + 2 {
        version @ 2..=6 => Ok(version),
        version => Err(Error::Unsupported(format!("code object v{version}"))),
    }
}

pub(crate) fn target(file: &[u8]) -> Result<TargetId> {
    TargetId::from_elf_flags(header(file)?.e_flags(LE), version(file)?)
}

/// The contents of a named section of any 64-bit ELF file.
pub(crate) fn section<'a>(file: &'a [u8], name: &str) -> Result<Option<&'a [u8]>> {
    let sections = header(file)?.sections(LE, file).map_err(malformed)?;
    let section = sections.section_by_name(LE, name.as_bytes());
    let data = section.map(|(_, section)| section.data(LE, file));
    data.transpose().map_err(malformed)
}

/// The file's size, from a prefix that holds its header tables.
pub(crate) fn file_size(prefix: &[u8]) -> Result<usize, Shortfall> {
    Reader::at(prefix, 0).take(size_of::<Header>() as u64)?;
    version(prefix)?;
    let header = header(prefix)?;
    let table_end =
        |offset, count: u16, size: u16| end_of(offset, u64::from(count) * u64::from(size));
    let segments_end = table_end(
        header.e_phoff(LE),
        header.e_phnum(LE),
        header.e_phentsize(LE),
    )?;
    let sections_end = table_end(
        header.e_shoff(LE),
        header.e_shnum(LE),
        header.e_shentsize(LE),
    )?;
    let mut size = segments_end.max(sections_end).max(size_of::<Header>());
    if size > prefix.len() {
        return Err(Shortfall::Needs(size));
    }
    let segments = header.program_headers(LE, prefix).map_err(malformed)?;
    let sections = header.section_headers(LE, prefix).map_err(malformed)?;
    let segments = segments.iter().map(|segment| segment.file_range(LE));
    let sections = sections.iter().filter_map(|section| section.file_range(LE));
    for (offset, length) in segments.chain(sections) {
        size = size.max(end_of(offset, length)?);
    }
    Ok(size)
}

/// The contents of each note with this owner and type.
pub(crate) fn notes<'a>(file: &'a [u8], owner: &str, kind: u32) -> Result<Vec<&'a [u8]>> {
    let mut found = Vec::new();
    let mut unread = file.len() as u64;
    for section in header(file)?.section_headers(LE, file).map_err(malformed)? {
        let Some(notes) = section.notes(LE, file).map_err(malformed)? else {
            continue;
        };
        let rest = unread.checked_sub(section.sh_size(LE));
        unread = rest.ok_or_else(|| malformed("the sections of notes overlap"))?;
        for note in notes {
            let note = note.map_err(malformed)?;
            if note.name() == owner.as_bytes() && note.n_type(LE) == kind {
                found.push(note.desc());
            }
        }
    }
    Ok(found)
}

/// What a linked code object puts in memory.
pub(crate) struct Image {
    /// In order of address, without overlap.
    pub(crate) segments: Vec<Segment>,
    pub(crate) alignment: u64,
    /// In order of address.
    pub(crate) symbols: Vec<Symbol>,
    /// In order of address.
    pub(crate) relocations: Vec<Relocation>,
    /// Each image and sampler, after the address that gets its handle.
    pub(crate) declarations: Vec<(u64, Declaration)>,
}

impl Image {
    pub(crate) fn read(file: &[u8]) -> Result<Self> {
        let header = header(file)?;
        if header.e_type(LE) != elf::ET_DYN {
            return Err(Error::Unsupported(
                "loading a code object that is not linked".into(),
            ));
        }
        let mut image = Self {
            segments: Vec::new(),
            alignment: PAGE_SIZE,
            symbols: Vec::new(),
            relocations: Vec::new(),
            declarations: Vec::new(),
        };
        for segment in header.program_headers(LE, file).map_err(malformed)? {
            if let Some(kind) = SegmentKind::of(segment) {
                image.add_segment(file, segment, kind)?;
            }
        }
        if image.size() == 0 {
            return Err(malformed("there is nothing to load"));
        }
        let sections = header.sections(LE, file).map_err(malformed)?;
        let mut names = Names {
            budget: file.len().saturating_mul(4),
        };
        image.read_symbols(file, &sections, &mut names)?;
        image.read_relocations(file, &sections, &mut names)?;
        image.read_declarations(file, &sections)?;
        Ok(image)
    }

    pub(crate) fn size(&self) -> u64 {
        self.segments
            .last()
            .map_or(0, |last| last.address + last.size)
    }

    /// The segment that holds all `size` bytes at `address`.
    pub(crate) fn segment_of(&self, address: u64, size: u64) -> Option<&Segment> {
        let after = self
            .segments
            .partition_point(|segment| segment.address <= address);
        self.segments[..after]
            .last()
            .filter(|segment| segment.holds(address, size))
    }

    fn add_segment(
        &mut self,
        file: &[u8],
        segment: &elf::ProgramHeader64<LE>,
        kind: SegmentKind,
    ) -> Result<()> {
        let (address, size) = (segment.p_vaddr(LE), segment.p_memsz(LE));
        within_limit(
            "the image's size",
            address.saturating_add(size),
            MAX_IMAGE_SIZE,
        )?;
        let (offset, file_size) = segment.file_range(LE);
        let file_range = end_of(offset, 0)?..end_of(offset, file_size)?;
        if file_range.end > file.len() || file_size > size || address < self.size() {
            return Err(malformed("a segment is out of bounds or out of order"));
        }
        let alignment = within_limit("a segment's alignment", segment.p_align(LE), MAX_ALIGNMENT)?;
        self.alignment = self.alignment.max(alignment.next_power_of_two());
        self.segments.push(Segment {
            kind,
            address,
            size,
            writable: segment.p_flags(LE) & elf::PF_W != 0,
            executable: segment.p_flags(LE) & elf::PF_X != 0,
            file_range,
        });
        Ok(())
    }

    fn read_symbols(
        &mut self,
        file: &[u8],
        sections: &SectionTable<'_, Header>,
        names: &mut Names,
    ) -> Result<()> {
        // The full table has the local functions too, but may have been stripped.
        let mut table = sections
            .symbols(LE, file, elf::SHT_SYMTAB)
            .map_err(malformed)?;
        if table.is_empty() {
            table = sections
                .symbols(LE, file, elf::SHT_DYNSYM)
                .map_err(malformed)?;
        }
        for symbol in table.iter() {
            let wanted = [elf::STT_FUNC, elf::STT_OBJECT, STT_AMDGPU_HSA_KERNEL];
            let section = symbol.st_shndx(LE);
            if !wanted.contains(&symbol.st_type())
                || [elf::SHN_UNDEF, elf::SHN_ABS].contains(&section)
            {
                continue;
            }
            let name = names.read(&table, symbol)?;
            let (address, size) = (symbol.st_value(LE), symbol.st_size(LE));
            if self.segment_of(address, size).is_none() {
                if size == 0 {
                    continue;
                }
                return Err(malformed(format!("symbol `{name}` lies outside the image")));
            }
            let kind = match symbol.st_type() {
                elf::STT_FUNC => SymbolKind::Function,
                elf::STT_OBJECT if !name.ends_with(".kd") => SymbolKind::Variable,
                _ => SymbolKind::KernelDescriptor,
            };
            self.symbols.push(Symbol {
                name,
                kind,
                address,
                size,
                global: !symbol.is_local(),
            });
        }
        self.symbols.sort_by_key(|symbol| symbol.address);
        Ok(())
    }

    /// A static relocation against a metadata symbol declares an image or a sampler. The other
    /// static relocations have been applied by the linker.
    fn read_declarations(
        &mut self,
        file: &[u8],
        sections: &SectionTable<'_, Header>,
    ) -> Result<()> {
        const R_AMDGPU_V1_INIT_SAMPLER: u32 = 4;
        const R_AMDGPU_V1_INIT_IMAGE: u32 = 5;
        let table = sections
            .symbols(LE, file, elf::SHT_SYMTAB)
            .map_err(malformed)?;
        let is_metadata = |symbol: &elf::Sym64<LE>| symbol.st_type() == STT_AMDGPU_HSA_METADATA;
        if !table.iter().any(is_metadata) {
            return Ok(());
        }
        let section = |index| sections.section(SectionIndex(index)).map_err(malformed);
        let mut unread = file.len() as u64;
        for list in sections.iter() {
            if list.sh_type(LE) != elf::SHT_RELA || list.link(LE) != table.section() {
                continue;
            }
            let rest = unread.checked_sub(list.sh_size(LE));
            unread = rest.ok_or_else(|| malformed("the sections of relocations overlap"))?;
            let entries: &[elf::Rela64<LE>] = list.data_as_array(LE, file).map_err(malformed)?;
            for entry in entries {
                let read = match entry.r_type(LE, false) {
                    R_AMDGPU_V1_INIT_SAMPLER => Declaration::sampler,
                    R_AMDGPU_V1_INIT_IMAGE => Declaration::image,
                    _ => continue,
                };
                let symbol = table.symbol(SymbolIndex(entry.r_sym(LE, false) as usize));
                let Some(symbol) = symbol.ok().filter(|symbol| is_metadata(symbol)) else {
                    continue;
                };
                // Both the symbol and the place are offsets in their sections.
                let records = section(symbol.st_shndx(LE).into())?.data(LE, file);
                let record = records
                    .map_err(malformed)?
                    .get(symbol.st_value(LE) as usize..);
                let start = section(list.sh_info(LE) as usize)?.sh_addr(LE);
                let address = start.saturating_add(entry.r_offset(LE));
                if self.segment_of(address, 8).is_none() {
                    return Err(malformed(
                        "the handle of an image or a sampler lies outside the image",
                    ));
                }
                self.declarations
                    .push((address, read(record.unwrap_or_default())?));
            }
        }
        Ok(())
    }

    fn read_relocations(
        &mut self,
        file: &[u8],
        sections: &SectionTable<'_, Header>,
        names: &mut Names,
    ) -> Result<()> {
        let dynamic = sections.iter().find(|section| {
            section.sh_type(LE) == elf::SHT_RELA
                && section.sh_flags(LE) & u64::from(elf::SHF_ALLOC) != 0
        });
        let Some(dynamic) = dynamic else {
            return Ok(());
        };
        let table = sections
            .symbols(LE, file, elf::SHT_DYNSYM)
            .map_err(malformed)?;
        let entries: &[elf::Rela64<LE>] = dynamic.data_as_array(LE, file).map_err(malformed)?;
        for entry in entries {
            // The R_AMDGPU_* numbers of LLVM's AMDGPU guide.
            let kind = match entry.r_type(LE, false) {
                0 => continue,
                1 | 6 => RelocationKind::AddressLow32,
                2 => RelocationKind::AddressHigh32,
                3 | 13 => RelocationKind::Address64,
                other => return Err(Error::Unsupported(format!("relocation type {other}"))),
            };
            let mut relocation = Relocation {
                address: entry.r_offset(LE),
                kind,
                external: None,
                addend: entry.r_addend(LE),
                weak: false,
            };
            if let index @ 1.. = entry.r_sym(LE, false) {
                let symbol = table
                    .symbol(SymbolIndex(index as usize))
                    .map_err(malformed)?;
                if symbol.is_undefined(LE) {
                    relocation.external = Some(names.read(&table, symbol)?);
                    relocation.weak = symbol.is_weak();
                } else {
                    relocation.addend =
                        relocation.addend.wrapping_add_unsigned(symbol.st_value(LE));
                }
            }
            if self
                .segment_of(relocation.address, relocation.size())
                .is_none()
            {
                return Err(malformed("a relocation lies outside the image"));
            }
            self.relocations.push(relocation);
        }
        self.relocations
            .sort_by_key(|relocation| relocation.address);
        Ok(())
    }
}

/// Copies symbol names. Many symbols can share one long string, so the total is bounded.
struct Names {
    budget: usize,
}

impl Names {
    fn read(&mut self, table: &SymbolTable<'_, Header>, symbol: &elf::Sym64<LE>) -> Result<String> {
        let name = table.symbol_name(LE, symbol).map_err(malformed)?;
        let rest = self.budget.checked_sub(name.len());
        self.budget = rest.ok_or_else(|| malformed("the symbol names are larger than the file"))?;
        Ok(String::from_utf8_lossy(name).into_owned())
    }
}
