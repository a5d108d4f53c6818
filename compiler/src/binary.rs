//! The program binary that applications store: an ELF file of named sections.
//!
//! Version 1 has the sections `.ironstone.` + `version`, `kind`, `target` and `options`, which are
//! text, and any of `executable`, `bitcode`, and `source` with `language` and `source_name`.
//! Readers ignore other sections, so the version rises only for a change that they must not.

use ironstone_code_object::{self as code_object, Bytes, CodeObject, FatBinary, TargetId};
use object::elf::{self, FileHeader64, SectionHeader64};
use object::read::elf::{FileHeader, SectionHeader};
use object::{LittleEndian as LE, bytes_of, bytes_of_slice, from_bytes};

use crate::build::Format;
use crate::error::{Error, Result};
use crate::{Build, Input, Language, Options, Output, Stage};

const VERSION: &str = "1";
const PREFIX: &str = ".ironstone.";
const KINDS: [(BinaryKind, &str); 3] = [
    (BinaryKind::Object, "object"),
    (BinaryKind::Library, "library"),
    (BinaryKind::Executable, "executable"),
];
const LANGUAGES: [(Language, &str); 3] = [
    (Language::OpenClC, "opencl-c"),
    (Language::Hip, "hip"),
    (Language::Assembly, "assembly"),
];

/// How far a [`ProgramBinary`] has been built.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BinaryKind {
    /// Compiled to bitcode.
    Object,
    /// Linked with `-create-library`, and still bitcode.
    Library,
    Executable,
}

/// A built program with, on request, the earlier stages to build it again from.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProgramBinary {
    pub kind: BinaryKind,
    pub target: TargetId,
    /// The options that it was built with.
    pub options: String,
    /// The code object, if `kind` is [`BinaryKind::Executable`].
    pub executable: Option<Bytes>,
    pub bitcode: Option<Bytes>,
    pub source: Option<Input>,
}

impl ProgramBinary {
    /// `code` is a code object for an executable, and bitcode otherwise.
    pub fn new(kind: BinaryKind, target: TargetId, code: Bytes) -> Self {
        let executable = kind == BinaryKind::Executable;
        Self {
            kind,
            target,
            options: String::new(),
            executable: executable.then(|| code.clone()),
            bitcode: (!executable).then_some(code),
            source: None,
        }
    }

    /// What a build made, with the earlier stages that `-fbin-source` and `-fbin-llvmir` ask for.
    pub fn of(kind: BinaryKind, target: TargetId, output: &Output) -> Self {
        let binary = Self::new(kind, target, output.bytes.clone());
        Self {
            bitcode: binary.bitcode.clone().or(output.bitcode.clone()),
            source: output.source.clone(),
            ..binary
        }
    }

    /// Reads a program binary, a bare code object, bitcode, or a bundle's entry for `device`.
    /// It is an error if nothing in it can be run on, or built for, `device`.
    pub fn parse(bytes: impl Into<Bytes>, device: &TargetId) -> Result<Self> {
        let bytes: Bytes = bytes.into();
        let binary = match section(&bytes, "version") {
            Some(version) if version == VERSION => {
                Self::parse_sections(&bytes).ok_or_else(|| {
                    code_object::Error::Malformed(
                        "a section of the program binary is missing or wrong".into(),
                    )
                })?
            }
            Some(_) => return Err(unsupported("a program binary from a newer Ironstone")),
            None => Self::parse_foreign(bytes, device)?,
        };
        if let Some(executable) = &binary.executable {
            CodeObject::parse(executable.clone())?;
        }
        if binary.source.is_none() && !binary.target.runs_on(device) {
            return Err(Error::Binary(code_object::Error::NoCodeForTarget {
                wanted: *device,
                available: vec![binary.target.to_string()],
            }));
        }
        Ok(binary)
    }

    /// The code object in `bytes`, if that is a program binary with one, whatever its target.
    pub fn executable_in(bytes: &Bytes) -> Option<Bytes> {
        section(bytes, "executable")
    }

    fn parse_sections(file: &Bytes) -> Option<Self> {
        let text = |name| String::from_utf8(section(file, name)?.into()).ok();
        let source = match section(file, "source") {
            Some(source) => {
                let language = value_named(&LANGUAGES, &text("language")?)?;
                Some(Input::source(language, &text("source_name")?, source))
            }
            None => None,
        };
        let binary = Self {
            kind: value_named(&KINDS, &text("kind")?)?,
            target: text("target")?.parse().ok()?,
            options: text("options")?,
            executable: section(file, "executable"),
            bitcode: section(file, "bitcode"),
            source,
        };
        let code = match binary.kind {
            BinaryKind::Executable => &binary.executable,
            BinaryKind::Object | BinaryKind::Library => &binary.bitcode,
        };
        code.is_some().then_some(binary)
    }

    fn parse_foreign(bytes: Bytes, device: &TargetId) -> Result<Self> {
        if let Some(name) = legacy_format(&bytes) {
            return Err(unsupported(&format!(
                "{name}, which has no public compiler,"
            )));
        }
        let (target, code) = match Input::format_of(&bytes) {
            Some(Format::Bitcode) => (*device, bytes),
            _ => {
                let bundle = FatBinary::parse(bytes)?;
                let entry = bundle.entry_for(device)?;
                (entry.target().unwrap_or(*device), entry.bytes().clone())
            }
        };
        let kind = match Input::format_of(&code) {
            Some(Format::Bitcode) => BinaryKind::Object,
            _ => BinaryKind::Executable,
        };
        Ok(Self::new(kind, target, code))
    }

    /// Gives a code object for `build`'s target and options, from the latest stage that fits
    /// them. `build` has no input of its own. A stored executable needs no compiler.
    pub fn build(&self, build: Build) -> Result<Output> {
        let same_options = Options::parse(&self.options)?.same_code_as(&build.options);
        let fits = self.target.runs_on(&build.target) && (same_options || self.source.is_none());
        let input = match (&self.executable, &self.bitcode, &self.source) {
            (Some(executable), ..) if fits => {
                return Ok(Output {
                    bitcode: self.bitcode.clone(),
                    source: self.source.clone(),
                    ..Output::new(executable.clone(), String::new(), Vec::new())
                });
            }
            (_, Some(bitcode), _) if fits => Input::compiled(bitcode.clone(), &build.target)?,
            (.., Some(source)) => source.clone(),
            _ => return Err(code_object::Error::IsaNotSupported(self.target).into()),
        };
        build.input(input).run(Stage::Executable)
    }

    /// The file that [`parse`](Self::parse) reads, in this release and every later one.
    pub fn to_bytes(&self) -> Vec<u8> {
        let target = self.target.to_string();
        let mut sections = vec![
            ("version", VERSION.as_bytes()),
            ("kind", name_of(&KINDS, self.kind).as_bytes()),
            ("target", target.as_bytes()),
            ("options", self.options.as_bytes()),
        ];
        sections.extend(self.executable.as_deref().map(|code| ("executable", code)));
        sections.extend(self.bitcode.as_deref().map(|code| ("bitcode", code)));
        if let Some(Input {
            format: Format::Source(language),
            name,
            bytes,
        }) = &self.source
        {
            sections.push(("language", name_of(&LANGUAGES, *language).as_bytes()));
            sections.extend([("source_name", name.as_bytes()), ("source", bytes)]);
        }
        write_elf(&sections)
    }
}

fn unsupported(what: &str) -> Error {
    code_object::Error::Unsupported(what.to_owned()).into()
}

fn value_named<T: Copy>(table: &[(T, &str)], name: &str) -> Option<T> {
    table.iter().find(|row| row.1 == name).map(|row| row.0)
}

fn name_of<T: PartialEq>(table: &[(T, &'static str)], value: T) -> &'static str {
    table
        .iter()
        .find(|row| row.0 == value)
        .map_or("", |row| row.1)
}

/// Recognises the intermediate languages of AMD's older OpenCL runtimes.
fn legacy_format(bytes: &[u8]) -> Option<&'static str> {
    let machine = bytes
        .get(18..20)
        .filter(|_| bytes.starts_with(&elf::ELFMAG));
    match machine.map(|machine| u16::from_le_bytes([machine[0], machine[1]])) {
        Some(0xaf5a | 0xaf5b) => Some("HSAIL"),
        Some(0x4154 | 0x4155) => Some("AMDIL"),
        _ if bytes.starts_with(b"HSA BRIG") => Some("HSAIL"),
        _ if bytes.starts_with(b"il_cs_") => Some("AMDIL"),
        _ => None,
    }
}

fn section(file: &Bytes, name: &str) -> Option<Bytes> {
    let sections = FileHeader64::<LE>::parse(&file[..])
        .ok()?
        .sections(LE, &file[..])
        .ok()?;
    let (_, section) = sections.section_by_name(LE, format!("{PREFIX}{name}").as_bytes())?;
    Some(file.slice_ref(section.data(LE, &file[..]).ok()?))
}

fn zeroed<T: object::Pod>() -> T {
    *from_bytes(&[0; 64]).expect("ELF headers have 64 bytes").0
}

fn write_elf(sections: &[(&str, &[u8])]) -> Vec<u8> {
    let mut file = vec![0; size_of::<FileHeader64<LE>>()];
    let mut headers = vec![zeroed::<SectionHeader64<LE>>()];
    let mut add = |name: usize, kind: u32, contents: &[u8]| {
        let mut header: SectionHeader64<LE> = zeroed();
        header.sh_name.set(LE, name as u32);
        header.sh_type.set(LE, kind);
        header.sh_offset.set(LE, file.len() as u64);
        header.sh_size.set(LE, contents.len() as u64);
        headers.push(header);
        file.extend(contents);
        file.resize(file.len().next_multiple_of(8), 0);
    };
    let mut names = "\0.shstrtab\0".to_owned();
    for (name, contents) in sections {
        add(names.len(), elf::SHT_PROGBITS, contents);
        names.extend([PREFIX, name, "\0"]);
    }
    add(1, elf::SHT_STRTAB, names.as_bytes());

    let mut header: FileHeader64<LE> = zeroed();
    header.e_ident.magic = elf::ELFMAG;
    header.e_ident.class = elf::ELFCLASS64;
    header.e_ident.data = elf::ELFDATA2LSB;
    header.e_ident.version = elf::EV_CURRENT;
    header.e_version.set(LE, elf::EV_CURRENT.into());
    header.e_ehsize.set(LE, size_of_val(&header) as u16);
    header.e_shoff.set(LE, file.len() as u64);
    header
        .e_shentsize
        .set(LE, size_of::<SectionHeader64<LE>>() as u16);
    header.e_shnum.set(LE, headers.len() as u16);
    header.e_shstrndx.set(LE, headers.len() as u16 - 1);
    file[..size_of_val(&header)].copy_from_slice(bytes_of(&header));
    file.extend(bytes_of_slice(&headers));
    file
}
