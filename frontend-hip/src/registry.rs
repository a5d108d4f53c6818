//! The binaries, kernels and variables that compiled code registers before `main`.
//!
//! Registration only records addresses. A binary is read, and loaded on a device, when one of its
//! kernels or variables is first used there.

use std::cell::RefCell;
use std::ffi::{c_int, c_uint};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use ironstone_core::{Address, Error, Function, Module, demangle, messages};
use parking_lot::{Mutex, RwLock};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::abi::{Handle, In, Out, Table, Tag, Text};
use crate::device::{Device, isa};
use crate::device_code::{Wrapped, Wrapper};
use crate::entry::guard;
use crate::error::{Code, Result};
use crate::memory::variable::ManagedVariable;

const CACHE_SIZE: usize = 128;

static BINARIES: Table<Binary> = Table::new(Tag::Binary, Code::InvalidHandle);
/// By the address of the host's stand-in for each.
static SYMBOLS: RwLock<FxHashMap<u64, Symbol>> = RwLock::new(FxHashMap::with_hasher(FxBuildHasher));
/// Changes whenever a cached lookup may have become wrong.
static EPOCH: AtomicU64 = AtomicU64::new(0);

struct Binary {
    wrapper: In<Wrapper>,
    state: Mutex<BinaryState>,
}

#[derive(Default)]
struct BinaryState {
    /// By device ordinal.
    modules: FxHashMap<usize, Arc<Module>>,
    symbols: Vec<u64>,
    managed: Vec<(Text, ManagedVariable)>,
}

#[derive(Clone)]
struct Symbol {
    binary: Arc<Binary>,
    name: Text,
    kind: SymbolKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum SymbolKind {
    Kernel,
    Variable,
    Managed(Address, u64),
}

impl Binary {
    fn module(&self, device: &Device) -> Result<Arc<Module>> {
        let mut state = self.state.lock();
        if let Some(module) = state.modules.get(&device.ordinal) {
            return Ok(module.clone());
        }
        let module = Arc::new(Wrapped::by(self.wrapper)?.load(device)?);
        for (name, variable) in &state.managed {
            variable.bind(&module, name.to_str()?)?;
        }
        state.modules.insert(device.ordinal, module.clone());
        Ok(module)
    }

    fn destruct_globals(&self) {
        // At exit, a thread that is loading the binary may never let go of it.
        let state = self.state.try_lock_for(std::time::Duration::from_secs(1));
        let modules = state.map(|state| Vec::from_iter(state.modules.values().cloned()));
        for module in modules.into_iter().flatten() {
            // SAFETY: HIP trusts the application's code.
            if let Err(error) = unsafe { module.destruct_globals() } {
                messages::explain(&error);
            }
        }
    }
}

impl Symbol {
    /// Looks it up in its binary's code. `absent` is the error if that lacks it.
    fn find<T>(
        &self,
        device: &Device,
        absent: Code,
        look_up: impl FnOnce(&Module, &str) -> ironstone_core::Result<T>,
    ) -> Result<T> {
        let module = self.binary.module(device).map_err(|code| match code {
            // This is what AMD's runtime says of a registered binary.
            Code::NoBinaryForGpu => Code::InvalidKernelFile,
            code => code,
        })?;
        let name = self.name.to_str()?;
        look_up(&module, name).map_err(|error| match error {
            // The compiler registered this name, so asking for it is no probe.
            Error::SymbolNotFound(_) => {
                let (name, isa) = (demangle(name), module.code_object().target());
                messages::print_once(format!(
                    "`{name}` is registered, but its binary's code for {isa} does not define it"
                ));
                absent
            }
            error => error.into(),
        })
    }
}

fn register(binary: Handle, host: u64, name: Text, kind: SymbolKind) -> Result {
    let binary = BINARIES.get(binary)?;
    binary.state.lock().symbols.push(host);
    // An inline kernel has one stand-in, and code in each binary that uses it: any of them will do.
    let symbol = Symbol { binary, name, kind };
    SYMBOLS.write().entry(host).or_insert(symbol);
    Ok(())
}

fn symbol(host: u64) -> Option<Symbol> {
    SYMBOLS.read().get(&host).cloned()
}

struct Cached {
    key: (u64, usize, u64),
    function: Weak<Function>,
}

thread_local! {
    /// Recent kernels, which spare a launch the registry's lock.
    static CACHE: RefCell<[Option<Cached>; CACHE_SIZE]> =
        const { RefCell::new([const { None }; CACHE_SIZE]) };
}

/// The kernel that a host function stands for, if it stands for one.
#[inline]
pub(crate) fn kernel(host: u64, device: &Device) -> Result<Option<Arc<Function>>> {
    let key = (host, device.ordinal, EPOCH.load(Ordering::Acquire));
    let slot = (host >> 3 ^ host >> 10 ^ device.ordinal as u64) as usize % CACHE_SIZE;
    let cached = CACHE.try_with(|cache| {
        let cache = cache.borrow();
        let cached = cache[slot].as_ref().filter(|cached| cached.key == key);
        cached?.function.upgrade()
    });
    if let Ok(Some(function)) = cached {
        return Ok(Some(function));
    }
    let Some(symbol) = symbol(host).filter(|symbol| symbol.kind == SymbolKind::Kernel) else {
        return Ok(None);
    };
    let found = symbol.find(device, Code::InvalidDeviceFunction, Module::function)?;
    let function = Arc::downgrade(&found);
    let _ = CACHE.try_with(|cache| cache.borrow_mut()[slot] = Some(Cached { key, function }));
    Ok(Some(found))
}

pub(crate) fn kernel_name(host: u64) -> Option<Text> {
    symbol(host).map(|symbol| symbol.name)
}

/// Whether an address is a device variable's stand-in, which does not hold its value.
pub(crate) fn is_stand_in(host: u64) -> bool {
    symbol(host).is_some_and(|symbol| symbol.kind == SymbolKind::Variable)
}

/// The address and size of the variable that a host variable stands for.
pub(crate) fn variable(host: u64, device: &Device) -> Result<(Address, u64)> {
    let symbol = symbol(host).ok_or(Code::InvalidSymbol)?;
    match symbol.kind {
        SymbolKind::Kernel => Err(Code::InvalidSymbol),
        SymbolKind::Managed(address, size) => Ok((address, size)),
        SymbolKind::Variable => symbol.find(device, Code::InvalidSymbol, Module::variable),
    }
}

pub(crate) fn reset(device: &Device) {
    let binaries: Vec<_> = SYMBOLS
        .read()
        .values()
        .map(|symbol| symbol.binary.clone())
        .collect();
    for binary in binaries {
        let module = binary.state.lock().modules.remove(&device.ordinal);
        drop(module);
    }
    EPOCH.fetch_add(1, Ordering::Release);
}

fn register_managed(binary: Handle, pointer: Out<Address>, initial: &[u8], name: Text) -> Result {
    // The host uses the variable without calling HIP, so its storage cannot wait.
    let variable = ManagedVariable::new(&Device::current()?.context, initial)?;
    let ((address, size), owner) = (variable.range(), BINARIES.get(binary)?);
    owner.state.lock().managed.push((name, variable));
    pointer.write(address)?;
    register(binary, address, name, SymbolKind::Managed(address, size))
}

plain_api!(
    fn __hipRegisterFatBinary(wrapper: In<Wrapper>) -> Handle {
        let state = Mutex::default();
        let register = || {
            isa::note_registered(wrapper);
            BINARIES.insert(Binary { wrapper, state })
        };
        guard(register).unwrap_or(0)
    }

    fn __hipUnregisterFatBinary(handle: Handle) {
        let _ = guard(|| BINARIES.get(handle).map(|binary| binary.destruct_globals()));
        // At exit a binary stays mapped, and static destructors may still launch its kernels.
        if ironstone_core::check_process().is_err() || ironstone_core::exit_has_begun() {
            return;
        }
        let _ = guard(|| {
            let binary = BINARIES.remove(handle)?;
            isa::note_unregistered(binary.wrapper);
            let state = std::mem::take(&mut *binary.state.lock());
            let mut symbols = SYMBOLS.write();
            for host in &state.symbols {
                let is_ours = |symbol: &Symbol| Arc::ptr_eq(&symbol.binary, &binary);
                if symbols.get(host).is_some_and(is_ours) {
                    symbols.remove(host);
                }
            }
            drop(symbols);
            EPOCH.fetch_add(1, Ordering::Release);
            Ok(())
        });
    }

    /// The parameters after the name are unused.
    fn __hipRegisterFunction(binary: Handle, host: u64, _host_name: Text, name: Text) {
        let _ = guard(|| register(binary, host, name, SymbolKind::Kernel));
    }

    fn __hipRegisterVar(binary: Handle, host: u64, _host_name: Text, name: Text, _extern: c_int) {
        let _ = guard(|| register(binary, host, name, SymbolKind::Variable));
    }

    fn __hipRegisterSurface(binary: Handle, host: u64, _host_name: Text, name: Text) {
        let _ = guard(|| register(binary, host, name, SymbolKind::Variable));
    }

    fn __hipRegisterTexture(binary: Handle, host: u64, _host_name: Text, name: Text) {
        let _ = guard(|| register(binary, host, name, SymbolKind::Variable));
    }

    fn __hipRegisterManagedVar(
        binary: Handle,
        pointer: Out<Address>,
        initial: In<u8>,
        name: Text,
        size: usize,
        _alignment: c_uint,
    ) {
        // With no device, the host goes on with the variable's initial copy.
        pointer.write_if_wanted(initial.address());
        let _ = guard(|| register_managed(binary, pointer, initial.bytes(size)?, name));
    }
);
