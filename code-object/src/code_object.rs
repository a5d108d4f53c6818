//! A linked AMDGPU code object.

use std::collections::HashSet;
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;

use crate::declaration::Declaration;
use crate::elf::{self, Image};
use crate::error::{Error, Result, malformed, within_limit};
use crate::metadata::{Index, IndexedKernel};
use crate::metadata_v2;
use crate::{Kernel, KernelDescriptor, Relocation, Segment, Symbol, SymbolKind, TargetId};

const NT_AMD_HSA_METADATA: u32 = 10;
const NT_AMDGPU_METADATA: u32 = 32;
const MAX_KERNARG_SIZE: u64 = 1 << 20;

/// The BLAKE3 hash of a code object's file. It prints as hexadecimal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ContentHash([u8; 32]);

impl ContentHash {
    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }
}

impl fmt::Display for ContentHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        blake3::Hash::from_bytes(self.0).fmt(f)
    }
}

/// A linked AMDGPU executable for one target. Clones share everything.
///
/// Every address here is an offset from the base of the loaded image, which is the ELF file's
/// virtual address. A kernel's metadata is decoded on first use.
#[derive(Clone)]
pub struct CodeObject(Arc<Parsed>);

struct Parsed {
    file: Bytes,
    version: u32,
    target: TargetId,
    image: Image,
    symbols_by_name: Vec<usize>,
    kernels: Vec<LazyKernel>,
    kernels_by_name: Vec<usize>,
    printf_formats: Vec<String>,
    hash: OnceLock<ContentHash>,
}

struct LazyKernel {
    entry: IndexedKernel,
    index: usize,
    /// Those of the object's formats that came in this kernel's note.
    printf_formats: Range<usize>,
    decoded: OnceLock<Result<Arc<Kernel>>>,
}

impl CodeObject {
    /// Reads a code object. A `&'static [u8]`, a `Vec<u8>` or [`Bytes`] is taken without a copy.
    pub fn parse(file: impl Into<Bytes>) -> Result<Self> {
        let file: Bytes = file.into();
        let version = elf::version(&file)?;
        let target = elf::target(&file)?;
        let image = Image::read(&file)?;
        let (kernels, printf_formats) = merge_notes(&file, version)?;
        // A global symbol comes before a local one of the same name.
        let symbols_by_name = order_by(&image.symbols, |symbol| (&symbol.name, !symbol.global));
        Ok(Self(Arc::new(Parsed {
            version,
            target,
            symbols_by_name,
            image,
            kernels_by_name: order_by(&kernels, |kernel| &kernel.entry.name),
            kernels,
            printf_formats,
            hash: OnceLock::new(),
            file,
        })))
    }

    /// The ELF file.
    pub fn bytes(&self) -> &Bytes {
        &self.0.file
    }

    /// The code object version, 2 to 6.
    pub fn version(&self) -> u32 {
        self.0.version
    }

    /// The GPU that it was built for.
    pub fn target(&self) -> TargetId {
        self.0.target
    }

    /// The kernels' names, in file order. This decodes none of them.
    pub fn kernel_names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.0
            .kernels
            .iter()
            .map(|kernel| kernel.entry.name.as_str())
    }
}

// For Ironstone's own crates. The `ironstone` crate shows the rest, and so promises it.
#[doc(hidden)]
impl CodeObject {
    /// The file's hash, computed on first use.
    pub fn content_hash(&self) -> ContentHash {
        let hash = || ContentHash(blake3::hash(&self.0.file).into());
        *self.0.hash.get_or_init(hash)
    }

    /// Every kernel, in file order.
    pub fn kernels(&self) -> impl ExactSizeIterator<Item = Result<Arc<Kernel>>> {
        self.0.kernels.iter().map(|kernel| self.decoded(kernel))
    }

    /// The kernel with this name, given with or without `.kd`.
    pub fn kernel(&self, name: &str) -> Result<Arc<Kernel>> {
        let Parsed {
            kernels,
            kernels_by_name,
            ..
        } = &*self.0;
        let named = |name| find(kernels, kernels_by_name, name, |kernel| &kernel.entry.name);
        let kernel = named(name).or_else(|| named(name.strip_suffix(".kd")?));
        self.decoded(kernel.ok_or_else(|| Error::KernelNotFound(name.to_owned()))?)
    }

    /// The kernel whose [`Kernel::index`] is `index`.
    pub fn kernel_by_index(&self, index: usize) -> Result<Arc<Kernel>> {
        let kernel = self.0.kernels.get(index);
        self.decoded(kernel.ok_or_else(|| Error::KernelNotFound(format!("#{index}")))?)
    }

    /// The kernel whose descriptor is at `address`.
    pub fn kernel_at(&self, address: u64) -> Option<Arc<Kernel>> {
        let symbols = self.symbols();
        symbols[symbols.partition_point(|symbol| symbol.address < address)..]
            .iter()
            .take_while(|symbol| symbol.address == address)
            .filter(|symbol| symbol.kind == SymbolKind::KernelDescriptor)
            .find_map(|symbol| self.kernel(&symbol.name).ok())
    }

    /// The kernels that other kernels can queue.
    pub fn kernels_with_runtime_handles(&self) -> impl Iterator<Item = Result<Arc<Kernel>>> {
        let kernels = self.0.kernels.iter();
        let kernels = kernels.filter(|kernel| kernel.entry.has_runtime_handle);
        kernels.map(|kernel| self.decoded(kernel))
    }

    /// The most static scratch that a work-item of any kernel needs. This decodes them all.
    pub fn largest_private_segment_size(&self) -> Result<u32> {
        self.kernels().try_fold(0, |largest, kernel| {
            Ok(kernel?.private_segment_fixed_size.max(largest))
        })
    }

    /// The formats of buffered printf, each as `ID:COUNT:SIZE:…:FORMAT`.
    pub fn printf_formats(&self) -> &[String] {
        &self.0.printf_formats
    }

    /// The formats in the order in which `kernel`'s output is matched to them. Objects that were
    /// compiled apart each number theirs from 1, so those of the kernel's own come first.
    pub fn printf_formats_for(&self, kernel: &Kernel) -> impl Iterator<Item = &String> {
        let all = &self.0.printf_formats;
        let own = self.0.kernels.get(kernel.index);
        let own = own.map_or(0..0, |kernel| kernel.printf_formats.clone());
        (all[own.clone()].iter())
            .chain(&all[..own.start])
            .chain(&all[own.end..])
    }

    /// The defined functions, kernel descriptors and variables, in order of address.
    pub fn symbols(&self) -> &[Symbol] {
        &self.0.image.symbols
    }

    /// The symbol of this name.
    pub fn symbol(&self, name: &str) -> Option<&Symbol> {
        find(self.symbols(), &self.0.symbols_by_name, name, |symbol| {
            &symbol.name
        })
    }

    /// Kernel entries and callees, in order of address.
    pub fn functions(&self) -> impl Iterator<Item = &Symbol> {
        self.symbols()
            .iter()
            .filter(|symbol| symbol.kind == SymbolKind::Function)
    }

    /// The function whose code includes `address`.
    pub fn function_at(&self, address: u64) -> Option<&Symbol> {
        let symbols = self.symbols();
        let before = &symbols[..symbols.partition_point(|symbol| symbol.address <= address)];
        let function = before
            .iter()
            .rfind(|symbol| symbol.kind == SymbolKind::Function)?;
        (address - function.address < function.size.max(1)).then_some(function)
    }

    /// The global variables, in order of address.
    pub fn variables(&self) -> impl Iterator<Item = &Symbol> {
        let symbols = self.symbols().iter();
        symbols.filter(|symbol| symbol.kind == SymbolKind::Variable && symbol.global)
    }

    /// What the loader must fill in, in order of address.
    pub fn relocations(&self) -> &[Relocation] {
        &self.0.image.relocations
    }

    /// The loadable segments, in order of address.
    pub fn segments(&self) -> &[Segment] {
        &self.0.image.segments
    }

    /// The size of the loaded image, from address zero to the end of the last segment.
    pub fn image_size(&self) -> u64 {
        self.0.image.size()
    }

    /// The alignment that the image's base needs: at least 4096.
    pub fn image_alignment(&self) -> u64 {
        self.0.image.alignment
    }

    /// The image from `address` to the end of what the file holds of that segment, before
    /// relocation.
    pub fn bytes_at(&self, address: u64) -> Option<&[u8]> {
        let segment = self.0.image.segment_of(address, 1)?;
        self.contents(segment)
            .get((address - segment.address) as usize..)
    }

    /// The instructions from `address` to the end of its executable segment.
    pub fn code_at(&self, address: u64) -> Option<&[u8]> {
        self.0
            .image
            .segment_of(address, 1)
            .filter(|segment| segment.executable)?;
        self.bytes_at(address)
    }

    /// As [`bytes_at`](Self::bytes_at), where a loaded image always equals the file.
    pub fn constant_bytes_at(&self, address: u64) -> Option<&[u8]> {
        (self.0.image.segment_of(address, 1)).filter(|segment| !segment.writable)?;
        self.bytes_at(address).filter(|bytes| !bytes.is_empty())
    }

    /// For a message: the function that holds the instruction at `address`, and its first word.
    pub fn describe_instruction(&self, address: u64) -> Option<String> {
        let word = u32::from_le_bytes(*self.constant_bytes_at(address)?.first_chunk()?);
        let function = self.function_at(address)?;
        let (name, offset) = (&function.name, address - function.address);
        Some(format!("{name}+{offset:#x}, instruction {word:#010x}"))
    }

    pub(crate) fn declarations(&self) -> &[(u64, Declaration)] {
        &self.0.image.declarations
    }

    pub(crate) fn contents(&self, segment: &Segment) -> &[u8] {
        &self.0.file[segment.file_range.clone()]
    }

    fn decoded(&self, kernel: &LazyKernel) -> Result<Arc<Kernel>> {
        let decode = || {
            let (index, metadata) = (kernel.index, kernel.entry.decode()?);
            self.complete(Kernel { index, ..metadata }).map(Arc::new)
        };
        kernel.decoded.get_or_init(decode).clone()
    }

    /// Joins a kernel's metadata to its descriptor, and checks what users of it rely on.
    fn complete(&self, mut kernel: Kernel) -> Result<Kernel> {
        let name = kernel.name.clone();
        let damaged = |what: &str| malformed(format!("kernel `{name}` {what}"));

        let symbol = self.symbol(&kernel.symbol);
        let address = symbol.ok_or_else(|| damaged("has no descriptor"))?.address;
        let bytes = self.bytes_at(address).and_then(<[u8]>::first_chunk);
        kernel.descriptor =
            KernelDescriptor::decode(bytes.ok_or_else(|| damaged("has no descriptor"))?);
        if self.version() == 2 {
            // Its longer descriptor agrees with the later one but for these fields.
            kernel.descriptor = KernelDescriptor {
                group_segment_fixed_size: kernel.group_segment_fixed_size,
                private_segment_fixed_size: kernel.private_segment_fixed_size,
                kernarg_size: kernel.kernarg_segment_size,
                rsrc3: 0,
                kernarg_preload: 0,
                ..kernel.descriptor
            };
        }
        kernel.descriptor_address = address;
        kernel.entry_address = address.wrapping_add_signed(kernel.descriptor.entry_offset);
        if self.code_at(kernel.entry_address).is_none() {
            return Err(damaged("starts outside the code"));
        }
        kernel.wavefront_size = kernel.descriptor.wave_size();
        let dynamic_stack = crate::KernelProperties::USES_DYNAMIC_STACK;
        kernel.uses_dynamic_stack |= kernel.descriptor.properties.contains(dynamic_stack);

        let size = within_limit(
            "a kernel's argument size",
            kernel.kernarg_segment_size.into(),
            MAX_KERNARG_SIZE,
        )?;
        let align = kernel.kernarg_segment_align.max(1);
        within_limit(
            "a kernel's argument alignment",
            align.into(),
            MAX_KERNARG_SIZE,
        )?;
        kernel.kernarg_segment_align = align.next_power_of_two();
        let mut ends = kernel
            .arguments
            .iter()
            .map(|argument| u64::from(argument.offset) + u64::from(argument.size));
        if ends.any(|end| end > size) {
            return Err(damaged("has an argument outside its argument block"));
        }
        (kernel.hidden_arguments, kernel.arguments) = std::mem::take(&mut kernel.arguments)
            .into_iter()
            .partition(|argument| argument.kind.is_hidden());
        Ok(kernel)
    }
}

impl fmt::Debug for CodeObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CodeObject")
            .field("target", &self.0.target)
            .field("version", &self.0.version)
            .field("kernels", &self.0.kernels.len())
            .finish_non_exhaustive()
    }
}

/// The kernels and printf formats of all the metadata notes. A link keeps one for each input, or for
/// each partition of LTO.
fn merge_notes(file: &Bytes, version: u32) -> Result<(Vec<LazyKernel>, Vec<String>)> {
    let (notes, read): (_, fn(&Bytes) -> _) = match version {
        2 => (elf::notes(file, "AMD", NT_AMD_HSA_METADATA)?, |note| {
            metadata_v2::read(note)
        }),
        _ => (elf::notes(file, "AMDGPU", NT_AMDGPU_METADATA)?, Index::read),
    };
    let (mut kernels, mut formats) = (Vec::new(), Vec::new());
    let mut names = HashSet::new();
    let mut own_formats = 0..0;
    for note in notes {
        let note = read(&file.slice_ref(note))?;
        // Each partition repeats the whole module's formats.
        if formats[own_formats.clone()] != note.printf_formats {
            own_formats = formats.len()..formats.len() + note.printf_formats.len();
            formats.extend(note.printf_formats);
        }
        for entry in note.kernels {
            // Of a template that several inputs hold, the linker keeps the first.
            if names.insert(entry.name.clone()) {
                kernels.push(LazyKernel {
                    entry,
                    index: kernels.len(),
                    printf_formats: own_formats.clone(),
                    decoded: OnceLock::new(),
                });
            }
        }
    }
    Ok((kernels, formats))
}

/// The indices of `items`, sorted by `key`.
fn order_by<'a, T, K: Ord>(items: &'a [T], key: impl Fn(&'a T) -> K) -> Vec<usize> {
    let mut order: Vec<_> = (0..items.len()).collect();
    order.sort_by_key(|&index| key(&items[index]));
    order
}

/// The first item called `name`, given the items' order by name.
fn find<'a, T>(
    items: &'a [T],
    order: &[usize],
    name: &str,
    name_of: impl Fn(&T) -> &String,
) -> Option<&'a T> {
    let first = order.partition_point(|&index| name_of(&items[index]).as_str() < name);
    Some(&items[*order.get(first)?]).filter(|item| name_of(item) == name)
}
