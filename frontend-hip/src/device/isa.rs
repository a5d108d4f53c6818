//! The ISA that a translating device presents.
//!
//! Such a device runs code for many ISAs, but a library's host code picks block sizes and files by
//! the one that it is told of. So that is an ISA which the registered binaries hold. It is chosen
//! when it is first needed, by when most programs have loaded their libraries.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use ironstone_code_object::{DEFAULT_ISA, FatBinary, TargetId};
use ironstone_core::DeviceKind;
use parking_lot::Mutex;

use super::Device;
use crate::abi::In;
use crate::device_code::{Wrapped, Wrapper};
use crate::host_process;

static REGISTERED: Mutex<Registered> = Mutex::new(Registered {
    wrappers: BTreeMap::new(),
    libraries: None,
});

struct Registered {
    /// By their addresses.
    wrappers: BTreeMap<u64, In<Wrapper>>,
    /// Worked out from the wrappers on demand.
    libraries: Option<Arc<[Library]>>,
}

/// An executable or a shared library that has registered device code.
struct Library {
    addresses: Range<u64>,
    /// The targets of each of its binaries, without repeats.
    binaries: Vec<Vec<TargetId>>,
}

impl Library {
    /// Whether it has code for `isa` in each binary that the device can run at all.
    fn has_code_for(&self, isa: &str, device: &Device) -> bool {
        let holds = |targets: &[TargetId], isa: &str| {
            isa.parse()
                .is_ok_and(|isa| targets.iter().any(|target| target.runs_on(&isa)))
        };
        let runs = |targets| device.info().isas.iter().any(|isa| holds(targets, isa));
        (self.binaries.iter()).all(|targets| holds(targets, isa) || !runs(targets))
    }
}

pub(crate) fn note_registered(wrapper: In<Wrapper>) {
    let mut registered = REGISTERED.lock();
    registered.wrappers.insert(wrapper.address(), wrapper);
    registered.libraries = None;
}

pub(crate) fn note_unregistered(wrapper: In<Wrapper>) {
    let mut registered = REGISTERED.lock();
    registered.wrappers.remove(&wrapper.address());
    registered.libraries = None;
}

fn libraries() -> Arc<[Library]> {
    // In a forked child, the lock's holder may be gone.
    let mut locked = match ironstone_core::check_process() {
        Ok(()) => Some(REGISTERED.lock()),
        Err(_) => REGISTERED.try_lock(),
    };
    let Some(Registered {
        wrappers,
        libraries,
    }) = locked.as_deref_mut()
    else {
        return Arc::default();
    };
    let library = |addresses: Range<u64>| {
        let binaries = targets_of(wrappers.range(addresses.clone()).map(|entry| *entry.1));
        (!binaries.is_empty()).then_some(Library {
            addresses,
            binaries,
        })
    };
    let read = || host_process::objects().into_iter().filter_map(library);
    libraries.get_or_insert_with(|| read().collect()).clone()
}

/// Reads only directories. A library can have hundreds of compressed or kpack binaries, so the first of
/// those speaks for the rest.
fn targets_of(wrappers: impl Iterator<Item = In<Wrapper>>) -> Vec<Vec<TargetId>> {
    let (mut binaries, mut has_decompressed) = (Vec::new(), false);
    // A binary that cannot be read is reported when one of its kernels is wanted.
    for wrapped in wrappers.map(Wrapped::by) {
        let targets = match wrapped {
            Ok(Wrapped::Image(bytes)) => {
                if FatBinary::is_compressed(bytes) && std::mem::replace(&mut has_decompressed, true)
                {
                    continue;
                }
                FatBinary::targets_of(bytes).ok()
            }
            Ok(Wrapped::Kpack(entries)) => {
                return vec![entries.iter().filter_map(|it| it.target).collect()];
            }
            Err(_) => None,
        };
        binaries.extend(targets.filter(|targets| !binaries.contains(targets)));
    }
    binaries
}

impl Device {
    /// Whether it has a choice of ISAs to present.
    fn has_choice(&self) -> bool {
        let info = self.info();
        info.isas.len() > 1 && matches!(info.kind, DeviceKind::Cpu | DeviceKind::Gpu)
    }

    /// The ISA that the process is shown, whose code is loaded wherever a binary holds it.
    pub(crate) fn presented_isa(&self) -> &str {
        if !self.has_choice() {
            return self.info().isa();
        }
        if let Some(isa) = self.presented_isa.get() {
            return isa;
        }
        // This takes the dynamic loader's lock, so no thread may be made to wait for it meanwhile.
        let chosen = self.choose_isa();
        self.presented_isa.get_or_init(|| {
            tracing::info!("HIP presents {} as {chosen}", self.info().name);
            chosen.into()
        })
    }

    /// The first of the ISAs that the most libraries hold.
    fn choose_isa(&self) -> &str {
        let (libraries, isas) = (libraries(), &self.info().isas);
        // The device's own first ISA translates fastest. But a program with no code is going to
        // compile some, and Python can import a compiler such as Triton at any time.
        let may_compile = libraries.is_empty() || host_process::is_python();
        let for_compilers = isas.iter().find(|&isa| may_compile && isa == DEFAULT_ISA);
        let holders = |isa: &&String| {
            let libraries = libraries.iter();
            libraries.filter(|it| it.has_code_for(isa, self)).count()
        };
        let candidates = for_compilers.into_iter().chain(isas);
        candidates.rev().max_by_key(holders).map_or("", |isa| isa)
    }

    /// The presented ISA, unless the library that is asking lacks it, as one that was loaded later
    /// can. That library is told of the ISA that its kernels run as.
    pub(crate) fn isa_for_caller(&self) -> &str {
        let presented = self.presented_isa();
        if !self.has_choice() {
            return presented;
        }
        let libraries = libraries();
        let lacks_it = |library: &&Library| !library.has_code_for(presented, self);
        if !libraries.iter().any(|library| lacks_it(&library)) {
            return presented;
        }
        let library_at = |address| libraries.iter().find(|it| it.addresses.contains(&address));
        let caller = host_process::callers().into_iter().find_map(library_at);
        let own = caller.filter(lacks_it).and_then(|library| {
            let mut isas = self.info().isas.iter();
            isas.find(|isa| library.has_code_for(isa, self))
        });
        own.map_or(presented, |isa| isa)
    }
}
