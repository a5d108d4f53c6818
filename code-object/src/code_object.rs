//! A linked AMDGPU code object.

use std::fmt;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;

use crate::elf::{self, Image};
use crate::error::{Error, Result, malformed, within_limit};
use crate::metadata::{self, IndexedKernel};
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
    note: Bytes,
    kernels: Vec<LazyKernel>,
    kernels_by_name: Vec<usize>,
    printf_formats: Vec<String>,
    hash: OnceLock<ContentHash>,
}

struct LazyKernel {
    entry: IndexedKernel,
    decoded: OnceLock<Result<Arc<Kernel>>>,
}

impl CodeObject {
    /// Reads a code object. A `&'static [u8]`, a `Vec<u8>` or [`Bytes`] is taken without a copy.
    pub fn parse(file: impl Into<Bytes>) -> Result<Self> {
        let file: Bytes = file.into();
        let version = elf::version(&file)?;
        let target = elf::target(&file)?;
        let image = Image::read(&file)?;
        let (note, read): (_, fn(&[u8]) -> _) = match version {
            2 => (
                elf::note(&file, "AMD", NT_AMD_HSA_METADATA)?,
                metadata_v2::read,
            ),
            _ => (
                elf::note(&file, "AMDGPU", NT_AMDGPU_METADATA)?,
                metadata::Index::read,
            ),
        };
        let index = note.map(read).transpose()?.unwrap_or_default();
        let lazy = |entry| LazyKernel {
            entry,
            decoded: OnceLock::new(),
        };
        let kernels: Vec<_> = index.kernels.into_iter().map(lazy).collect();
        // A global symbol comes before a local one of the same name.
        let symbols_by_name = order_by(&image.symbols, |symbol| (&symbol.name, !symbol.global));
        Ok(Self(Arc::new(Parsed {
            version,
            target,
            symbols_by_name,
            image,
            note: file.slice_ref(note.unwrap_or_default()),
            kernels_by_name: order_by(&kernels, |kernel| &kernel.entry.name),
            kernels,
            printf_formats: index.printf_formats,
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

    pub(crate) fn contents(&self, segment: &Segment) -> &[u8] {
        &self.0.file[segment.file_range.clone()]
    }

    fn decoded(&self, kernel: &LazyKernel) -> Result<Arc<Kernel>> {
        let decode = || {
            self.complete(kernel.entry.decode(&self.0.note)?)
                .map(Arc::new)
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
