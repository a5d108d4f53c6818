//! Clang's offload bundles, the fat binaries that HIP programs carry.

use std::ops::Range;

use bytes::Bytes;

use crate::error::{Error, Result, malformed, within_limit};
use crate::reader::{Reader, Shortfall, end_of};
use crate::{CodeObject, TargetId, compressed, elf, kpack};

const MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
const TRIPLES: [&str; 2] = ["amdgcn-amd-amdhsa", "spirv64-amd-amdhsa"];
const SPIRV_TARGET: &str = "amdgcnspirv";
const MAX_ENTRIES: u64 = 1024;
const MAX_ID_LENGTH: u64 = 1024;
const ENTRY_ALIGNMENT: usize = 4096;

/// What [`measure`] learnt from a prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// Call again with a prefix of this many bytes. A valid image has at least that many.
    Needs(usize),
    /// The whole image has this many bytes.
    Total(usize),
}

/// Finds the size of a bundle or code object that is known only by its address.
///
/// Start with an empty prefix and grow it as asked, until the answer is [`Extent::Total`].
pub fn measure(prefix: &[u8]) -> Result<Extent> {
    let total = || -> Result<usize, Shortfall> {
        match Container::of(prefix)? {
            Container::Elf => elf::file_size(prefix),
            Container::Plain => Ok(Directory::read(prefix)?.size),
            Container::Compressed => {
                let unsized_image = "a version 1 zlib bundle of unknown size".to_owned();
                let size = compressed::Header::read(prefix)?.total_size;
                Ok(size.ok_or(Error::Unsupported(unsized_image))?)
            }
        }
    };
    match total() {
        Ok(size) => Ok(Extent::Total(size)),
        Err(Shortfall::Needs(size)) => Ok(Extent::Needs(size)),
        Err(Shortfall::Invalid(error)) => Err(error),
    }
}

enum Container {
    Elf,
    Plain,
    Compressed,
}

impl Container {
    /// Asks for one byte at a time, so that nothing past a short foreign string is read.
    fn of(prefix: &[u8]) -> Result<Self, Shortfall> {
        let known = [
            (elf::MAGIC, Self::Elf),
            (MAGIC, Self::Plain),
            (compressed::MAGIC, Self::Compressed),
        ];
        for (magic, container) in known {
            if prefix.starts_with(magic) {
                return Ok(container);
            }
            if magic.starts_with(prefix) {
                return Err(Shortfall::Needs(prefix.len() + 1));
            }
        }
        let is_cut_short =
            |(magic, _): &(&[u8], _)| magic.len() > prefix.len() && magic.starts_with(prefix);
        match NOT_LOADABLE.iter().any(is_cut_short) {
            true => Err(Shortfall::Needs(prefix.len() + 1)),
            false => Err(refusal(prefix).into()),
        }
    }
}

/// The forms of device code that cannot be loaded as they are.
const NOT_LOADABLE: [(&[u8], &str); 4] = [
    (
        b"BC\xc0\xde",
        "loading LLVM bitcode, which needs a link first,",
    ),
    (
        b"\x03\x02\x23\x07",
        "loading SPIR-V that is not in an offload bundle",
    ),
    (
        b"\x10\xff\x10\xad",
        "loading LLVM's offload binary, which needs a link first,",
    ),
    (
        kpack::MAGIC,
        "reading a kpack archive apart from its library",
    ),
];

/// The error for bytes that are neither a code object nor a bundle.
pub(crate) fn refusal(bytes: &[u8]) -> Error {
    let known = NOT_LOADABLE
        .iter()
        .find(|(magic, _)| bytes.starts_with(magic));
    known.map_or(Error::UnknownFormat, |&(_, what)| {
        Error::Unsupported(what.into())
    })
}

struct Directory<'a> {
    entries: Vec<(&'a str, Range<usize>)>,
    size: usize,
}

impl<'a> Directory<'a> {
    fn read(bytes: &'a [u8]) -> Result<Self, Shortfall> {
        let mut reader = Reader::at(bytes, 0);
        if reader.take(MAGIC.len() as u64)? != MAGIC {
            return Err(Error::UnknownFormat.into());
        }
        let count = within_limit("a bundle's entry count", reader.little(8)?, MAX_ENTRIES)?;
        let mut entries = Vec::new();
        for _ in 0..count {
            let (offset, size) = (reader.little(8)?, reader.little(8)?);
            let length = within_limit("an entry ID's length", reader.little(8)?, MAX_ID_LENGTH)?;
            let id = str::from_utf8(reader.take(length)?).map_err(malformed)?;
            // An empty entry, such as the host's, may lie past the end.
            let offset = if size == 0 { 0 } else { offset };
            entries.push((id, end_of(offset, 0)?..end_of(offset, size)?));
        }
        let ends = entries.iter().map(|(_, range)| range.end);
        let size = ends.fold(reader.position(), usize::max);
        Ok(Self { entries, size })
    }
}

/// The device code for one target: a code object, LLVM bitcode or SPIR-V.
#[derive(Clone, Debug)]
pub struct BundleEntry {
    target_name: String,
    target: Option<TargetId>,
    bytes: Bytes,
}

impl BundleEntry {
    /// `None` for the host's entry and for other vendors'.
    fn new(id: &str, bytes: Bytes) -> Option<Self> {
        let (kind, name) = id.split_once('-')?;
        let stated = TRIPLES.iter().find_map(|it| name.strip_prefix(it))?;
        // Under the older offload kinds, only the code object states its features.
        let target = match kind {
            "hipv4" => name.parse().ok(),
            _ => elf::target(&bytes).or_else(|_| name.parse()).ok(),
        };
        let unknown = || stated.trim_start_matches('-').to_owned();
        Some(Self {
            target_name: target.map_or_else(unknown, |target: TargetId| target.to_string()),
            target,
            bytes,
        })
    }

    /// `None` for a processor newer than this release, and for SPIR-V.
    pub fn target(&self) -> Option<TargetId> {
        self.target
    }

    /// The target's name, known or not.
    pub fn target_name(&self) -> &str {
        &self.target_name
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }
}

/// Device code for several targets. Parsing a plain bundle reads only its directory.
#[derive(Clone, Debug)]
pub struct FatBinary {
    entries: Vec<BundleEntry>,
}

impl FatBinary {
    /// Reads an offload bundle, plain or compressed, or a lone code object.
    ///
    /// A `&'static [u8]`, a `Vec<u8>` or [`Bytes`] is taken without a copy.
    pub fn parse(bytes: impl Into<Bytes>) -> Result<Self> {
        Ok(Self::parse_first(bytes.into())?.0)
    }

    /// Reads, one at a time, every fat binary of a file: a host executable, library or object
    /// (from its `.hip_fatbin` section), a run of bundles, or a lone code object.
    pub fn parse_all(file: impl Into<Bytes>) -> Result<impl Iterator<Item = Result<Self>>> {
        let file: Bytes = file.into();
        let mut rest = match Container::of(&file)? {
            Container::Elf if !elf::is_amdgpu(&file) => {
                file.slice_ref(elf::section(&file, ".hip_fatbin")?.unwrap_or_default())
            }
            _ => file,
        };
        Ok(std::iter::from_fn(move || {
            let padding = rest.iter().position(|&byte| byte != 0)?;
            let next = std::mem::take(&mut rest).slice(padding..);
            Some(Self::parse_first(next.clone()).map(|(binary, size)| {
                rest = next.slice(size..);
                binary
            }))
        }))
    }

    /// Whether an image is a compressed bundle.
    pub fn is_compressed(image: &[u8]) -> bool {
        matches!(Container::of(image), Ok(Container::Compressed))
    }

    /// The known targets that an image has code for. Little of a compressed one is decoded.
    pub fn targets_of(image: impl Into<Bytes>) -> Result<Vec<TargetId>> {
        let image: Bytes = image.into();
        let from_start = || {
            let start = compressed::Header::read(&image).ok()?.first_block(&image)?;
            let ids = Directory::read(&start).ok()?.entries.into_iter();
            let entries = ids.filter_map(|(id, _)| BundleEntry::new(id, Bytes::new()));
            Some(entries.filter_map(|entry| entry.target).collect())
        };
        match Self::is_compressed(&image).then(from_start).flatten() {
            Some(targets) => Ok(targets),
            None => Ok(Self::parse(image)?.targets().collect()),
        }
    }

    fn parse_first(bytes: Bytes) -> Result<(Self, usize)> {
        match Container::of(&bytes)? {
            Container::Elf => {
                let (target, size) = (elf::target(&bytes)?, bytes.len());
                let entries = vec![BundleEntry {
                    target_name: target.to_string(),
                    target: Some(target),
                    bytes,
                }];
                Ok((Self { entries }, size))
            }
            Container::Plain => Self::parse_plain(&bytes),
            Container::Compressed => {
                let header = compressed::Header::read(&bytes)?;
                let (binary, _) = Self::parse_plain(&header.decompress(&bytes)?.into())?;
                Ok((binary, header.total_size.unwrap_or(bytes.len())))
            }
        }
    }

    fn parse_plain(bytes: &Bytes) -> Result<(Self, usize)> {
        let Directory { entries, size } = Directory::read(bytes)?;
        if size > bytes.len() {
            return Err(Shortfall::Needs(size).into());
        }
        let entries = entries
            .into_iter()
            .filter_map(|(id, range)| BundleEntry::new(id, bytes.slice(range)))
            .collect();
        Ok((Self { entries }, size))
    }

    /// The entries for AMD GPUs, in file order.
    pub fn entries(&self) -> &[BundleEntry] {
        &self.entries
    }

    /// The known targets that there is code for.
    pub fn targets(&self) -> impl Iterator<Item = TargetId> + '_ {
        self.entries.iter().filter_map(BundleEntry::target)
    }

    /// The entry that fits `device` best: its own processor before a generic one, and stated
    /// features before "any".
    pub fn entry_for(&self, device: &TargetId) -> Result<&BundleEntry> {
        TargetId::best_for(&self.entries, device, BundleEntry::target).ok_or_else(|| {
            let names = self.entries.iter().map(|entry| entry.target_name.clone());
            Error::NoCodeForTarget {
                wanted: *device,
                available: names.collect(),
            }
        })
    }

    /// The entry of SPIR-V, from which code for any GPU can be built.
    pub fn spirv(&self) -> Option<&BundleEntry> {
        self.entries
            .iter()
            .find(|it| it.target_name == SPIRV_TARGET)
    }

    /// Parses the code object that fits `device` best.
    pub fn code_object_for(&self, device: &TargetId) -> Result<CodeObject> {
        CodeObject::parse(self.entry_for(device)?.bytes.clone())
    }
}

/// Writes a plain HIP offload bundle, as `hipcc --genco` does.
pub fn write_bundle(code: &[(TargetId, &[u8])]) -> Vec<u8> {
    let host = ("host-x86_64-unknown-linux-gnu-".to_owned(), &[][..]);
    let devices = code.iter();
    let devices = devices.map(|(target, bytes)| (format!("hipv4-{}", target.isa_name()), *bytes));
    let entries: Vec<_> = std::iter::once(host).chain(devices).collect();

    let mut bundle = MAGIC.to_vec();
    bundle.extend((entries.len() as u64).to_le_bytes());
    let directory_size: usize = entries.iter().map(|(id, _)| 24 + id.len()).sum();
    let mut end = bundle.len() + directory_size;
    for (id, bytes) in &entries {
        let offset = end.next_multiple_of(ENTRY_ALIGNMENT);
        for field in [offset, bytes.len(), id.len()] {
            bundle.extend((field as u64).to_le_bytes());
        }
        bundle.extend(id.as_bytes());
        end = offset + bytes.len();
    }
    for (_, bytes) in entries {
        bundle.resize(bundle.len().next_multiple_of(ENTRY_ALIGNMENT), 0);
        bundle.extend(bytes);
    }
    bundle
}
