//! From a kernel's machine code to a function in this process.

use std::arch::x86_64::__cpuid_count;
use std::time::Instant;

use ironstone_compiler::{Cache, CacheKey, compile_host_library};
use ironstone_core::{Error as RuntimeError, threads};
use ironstone_translate::cpu::abi::{ENTRY_SYMBOL, Entry, NEEDS_SYMBOL, Needs, ROW_AXIS_SYMBOL};
use ironstone_translate::cpu::rows::{Axes, Regrouped};
use ironstone_translate::cpu::{self, Host};
use ironstone_translate::lift::{KernelCode, lift};
use libloading::Library;

use super::{Error, checking};

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// The workgroups that a build is for.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(super) enum Groups {
    Any,
    Whole([u32; 3]),
    /// Whole ones, in a grid that is run row by row if the kernel allows.
    InRows([u32; 3], Axes),
}

/// A kernel as host code.
pub(super) struct Build {
    pub entry: Entry,
    pub needs: Needs,
    pub row_axis: Option<u8>,
    _library: Library,
}

pub(super) fn build(code: &KernelCode, groups: Groups) -> Result<Build, Error> {
    let (name, loaded) = (&code.kernel().name, load(code, groups));
    loaded.map_err(|reason| match reason.downcast_ref() {
        Some(RuntimeError::OutOfMemory { .. }) => Error::OutOfMemory {
            kernel: name.to_owned(),
        },
        _ => Error::Build {
            kernel: name.to_owned(),
            reason: reason.to_string(),
        },
    })
}

fn load(code: &KernelCode, groups: Groups) -> Result<Build, Failure> {
    let (name, host) = (&code.kernel().name, Host::detect());
    let key = CacheKey::new("cpu-kernel")
        .with(code.fingerprint())
        .with(format!("{groups:?} {host:?} {:?}", processor_identity()));
    let key = checking::key(key);
    let mut is_cached = true;
    let file = Cache::global().file_or_insert_with(&key, || {
        is_cached = false;
        compile(code, groups, host)
    })?;
    // The cache does not keep the translator's reasons.
    if is_cached && tracing::enabled!(target: "ironstone_translate", tracing::Level::INFO) {
        translate(code, groups, host)?;
    }
    // SAFETY: the library is the generator's. It has no initialisers, and its symbols have
    // these types. `entry` is kept with the library that it points into.
    unsafe {
        let library = Library::new(file.path())?;
        checking::connect(&library, name)?;
        Ok(Build {
            entry: *library.get::<Entry>(ENTRY_SYMBOL.as_bytes())?,
            needs: **library.get::<*const Needs>(NEEDS_SYMBOL.as_bytes())?,
            row_axis: (library.get::<*const u8>(ROW_AXIS_SYMBOL.as_bytes()).ok())
                .map(|axis| **axis),
            _library: library,
        })
    }
}

fn translate(code: &KernelCode, groups: Groups, host: Host) -> Result<String, Failure> {
    let name = &code.kernel().name;
    threads::isolate(|| {
        let mut function = lift(code)?;
        let size = match groups {
            Groups::Any => None,
            Groups::Whole(size) | Groups::InRows(size, _) => Some(size),
        };
        match ironstone_core::checking::is_on() {
            true => crate::check::instrument(&mut function, code.object(), size)?,
            false => host.optimise(&mut function, size)?,
        }
        if let Groups::InRows(size, axes) = groups
            && let Some(rows) = Regrouped::new(&function, size, axes)
        {
            let axis = rows.axis;
            tracing::info!(
                "{name} runs in rows along axis {axis}, in place of workgroups of {size:?}"
            );
            return Ok(rows.generate(host)?);
        }
        Ok(cpu::generate(&function, host, size)?)
    })?
}

fn compile(code: &KernelCode, groups: Groups, host: Host) -> Result<Vec<u8>, Failure> {
    let start = Instant::now();
    let llvm_ir = translate(code, groups, host)?;
    let translating = start.elapsed();
    let library = compile_host_library(&llvm_ir, "native")?;
    let compiling = start.elapsed() - translating;
    tracing::debug!(
        kernel = code.kernel().name,
        ?groups,
        ?translating,
        ?compiling,
        "built a kernel for the CPU"
    );
    Ok(library)
}

/// The model and feature words that LLVM goes by. Machines can share a cache folder.
fn processor_identity() -> [u32; 8] {
    let [basic, newer, newest, extended] =
        [(1, 0), (7, 0), (7, 1), (0x8000_0001, 0)].map(|(leaf, part)| __cpuid_count(leaf, part));
    [
        basic.eax,
        basic.ecx,
        basic.edx,
        newer.ebx,
        newer.ecx,
        newer.edx,
        newest.eax,
        extended.ecx,
    ]
}
