//! Executables: code objects in memory, and the kernels that packets name.

use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::{Arc, LazyLock};

use ironstone_code_object::{
    self as code_object, CodeObject, LoadedImage, LoaderContext, Symbol, SymbolKind, TargetId,
};
use ironstone_hsa_sys::*;
use ironstone_translate::isa::Family;
use ironstone_translate::lift::KernelCode;
use ironstone_translate::link::Image;
use parking_lot::RwLock;
use rustc_hash::FxHashMap;

use crate::engine;
use crate::mapping::Mapping;
use crate::status::{OUT_OF_RESOURCES, Result, explain};
use crate::topology::Agent;

/// The code objects of all executables, by the address where each is loaded.
static LOADED: RwLock<BTreeMap<u64, Arc<Loaded>>> = RwLock::new(BTreeMap::new());

/// The kernels that have been dispatched, by the address of their descriptors.
static KERNELS: LazyLock<RwLock<FxHashMap<u64, Arc<Runnable>>>> = LazyLock::new(RwLock::default);

struct Runnable {
    kernel: engine::Kernel,
    owner: Arc<Loaded>,
}

/// Loads images into the host's memory, as data: their machine code is only ever translated.
pub(crate) struct HostLoader;

impl LoaderContext for HostLoader {
    type Segment = Mapping;

    fn isa_supported(&self, isa: &TargetId) -> bool {
        Family::of(isa.processor().name()).is_some()
    }

    fn segment_allocate(&self, size: u64, align: u64) -> code_object::Result<Mapping> {
        Mapping::aligned(size as usize, align as usize)
            .or(Err(code_object::Error::OutOfMemory(size)))
    }

    fn segment_copy(
        &self,
        segment: &mut Mapping,
        offset: u64,
        bytes: &[u8],
    ) -> code_object::Result<()> {
        // SAFETY: the mapping is writable, and no kernel knows of it yet.
        let image =
            unsafe { std::slice::from_raw_parts_mut(segment.pointer().cast(), segment.size()) };
        image[offset as usize..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    fn segment_freeze(&self, _: &mut Mapping) -> code_object::Result<()> {
        Ok(())
    }

    fn segment_free(&self, _: Mapping) {}

    fn segment_device_address(&self, segment: &Mapping) -> u64 {
        segment.address() as u64
    }

    fn segment_host_address(&self, segment: &Mapping) -> Option<NonNull<u8>> {
        NonNull::new(segment.pointer().cast())
    }
}

fn load_failure(error: code_object::Error) -> hsa_status_t {
    use code_object::Error::*;
    let status = match error {
        IsaNotSupported(_) => HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS,
        UndefinedSymbol(_) => HSA_STATUS_ERROR_VARIABLE_UNDEFINED,
        OutOfMemory(_) => OUT_OF_RESOURCES,
        _ => HSA_STATUS_ERROR_INVALID_CODE_OBJECT,
    };
    explain(status, error)
}

/// A code object in an executable. Its handle is its address.
pub(crate) struct Loaded {
    pub image: LoadedImage<HostLoader>,
    /// The same, as the translator sees it.
    code: Arc<Image>,
    pub agent: &'static Agent,
    pub executable: hsa_executable_t,
}

impl Loaded {
    pub(crate) fn new(
        file: code_object::Bytes,
        agent: &'static Agent,
        executable: hsa_executable_t,
        resolve: impl FnMut(&str) -> Option<u64>,
    ) -> Result<Arc<Self>> {
        let object = CodeObject::parse(file).map_err(load_failure)?;
        ironstone_core::dump_loaded(&object);
        let image = LoadedImage::load(HostLoader, &object, resolve).map_err(load_failure)?;
        let base = image.base();
        let loaded = Arc::new(Loaded {
            image,
            code: Image::new(object, base),
            agent,
            executable,
        });
        agent.images.insert(&loaded.code);
        LOADED.write().insert(base, Arc::clone(&loaded));
        Ok(loaded)
    }

    /// Forgets the code object. Its memory goes when no dispatch is running from it.
    pub(crate) fn unload(&self) {
        self.agent.images.remove(&self.code);
        LOADED.write().remove(&self.image.base());
        let is_own = |_: &u64, runnable: &mut Arc<Runnable>| std::ptr::eq(&*runnable.owner, self);
        let kernels: Vec<_> = KERNELS.write().extract_if(is_own).collect();
        // Not under the lock: `dlclose` waits for any library's constructor, which may be waiting
        // for a kernel.
        drop(kernels);
    }

    /// The code object whose image holds `address`.
    pub(crate) fn at(address: u64) -> Option<Arc<Self>> {
        let all = LOADED.read();
        let (_, loaded) = all.range(..=address).next_back()?;
        loaded.image.offset_of(address).map(|_| Arc::clone(loaded))
    }

    pub(crate) fn handle(&self) -> hsa_loaded_code_object_t {
        hsa_loaded_code_object_t {
            handle: self.image.base(),
        }
    }

    fn symbols(&self) -> &[Symbol] {
        self.image.code_object().symbols()
    }

    /// A symbol's handle is the image's address plus the symbol's index.
    fn symbol_handle(&self, symbol: &Symbol) -> Option<hsa_executable_symbol_t> {
        let index = self.symbols().element_offset(symbol)?;
        let handle = self.image.base() + index as u64;
        (symbol.kind != SymbolKind::Function).then_some(hsa_executable_symbol_t { handle })
    }

    pub(crate) fn symbol(&self, symbol: hsa_executable_symbol_t) -> Option<&Symbol> {
        self.symbols()
            .get(self.image.offset_of(symbol.handle)? as usize)
    }

    pub(crate) fn symbol_named(&self, name: &str) -> Option<hsa_executable_symbol_t> {
        self.symbol_handle(self.image.code_object().symbol(name)?)
    }

    /// The kernels and variables that other code may link to.
    pub(crate) fn global_symbols(&self) -> impl Iterator<Item = hsa_executable_symbol_t> {
        let globals = self.symbols().iter().filter(|symbol| symbol.global);
        globals.filter_map(|symbol| self.symbol_handle(symbol))
    }
}

/// Calls `work` with the kernel whose descriptor is at `address`.
pub(crate) fn with_kernel<T>(address: u64, work: impl FnOnce(&engine::Kernel) -> T) -> Result<T> {
    let known = KERNELS.read().get(&address).cloned();
    let runnable = known.or_else(|| first_use(address)).ok_or_else(|| {
        let reason = format!("a dispatch names {address:#x}, where no kernel is loaded");
        explain(HSA_STATUS_ERROR_INVALID_CODE_OBJECT, reason)
    })?;
    Ok(work(&runnable.kernel))
}

#[cold]
fn first_use(address: u64) -> Option<Arc<Runnable>> {
    // Locked first, so that an unloading cannot miss the new entry.
    let mut kernels = KERNELS.write();
    let owner = Loaded::at(address)?;
    let metadata = owner.image.kernel_at(address)?;
    let code = KernelCode::loaded(&owner.code, &metadata.name).ok()?;
    let kernel = engine::Kernel::new(code, &owner.agent.images);
    Some(Arc::clone(
        kernels
            .entry(address)
            .or_insert(Arc::new(Runnable { kernel, owner })),
    ))
}
