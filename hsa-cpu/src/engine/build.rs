//! From a kernel's machine code to a function in this process.

use std::arch::x86_64::__cpuid_count;
use std::time::Instant;

use ironstone_compiler::{Cache, CacheKey, compile_host_library};
use ironstone_core::{Error as RuntimeError, threads};
use ironstone_translate::cpu::abi::{ENTRY_SYMBOL, Entry, NEEDS_SYMBOL, Needs, ROW_AXIS_SYMBOL};
use ironstone_translate::cpu::rows::Axes;
use ironstone_translate::cpu::{self, Host, Variant};
use ironstone_translate::lift::KernelCode;
use ironstone_translate::{Mode, Notes, Preconditions, translate};
use libloading::Library;

use super::{Error, checking};

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Where a library holds the translator's [`Notes`], so that they are cached with it.
const NOTES_SYMBOL: &str = "ironstone_notes";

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
    pub preconditions: Preconditions,
    _library: Library,
}

pub(super) fn build(
    code: &KernelCode,
    groups: Groups,
    is_conditional: bool,
) -> Result<Build, Error> {
    let (workgroup_size, row_axes) = match groups {
        Groups::Any => (None, Axes::default()),
        Groups::Whole(size) => (Some(size), Axes::default()),
        Groups::InRows(size, axes) => (Some(size), axes),
    };
    let variant = Variant {
        workgroup_size,
        row_axes,
        is_conditional,
        lanes: None,
    };
    let (name, loaded) = (&code.kernel().name, load(code, variant));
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

fn load(code: &KernelCode, variant: Variant) -> Result<Build, Failure> {
    let (name, host) = (&code.kernel().name, Host::detect());
    let checker = checking::instrumenter(code.object());
    let mode = (checker.as_ref()).map_or(Mode::from_environment(), |it| Mode::Instrumented(it));
    let key = CacheKey::new("cpu-kernel")
        .with(code.fingerprint())
        .with(mode.fingerprint())
        .with(format!("{variant:?} {host:?} {:?}", processor_identity()));
    let file = Cache::global().file_or_insert_with(&key, || compile(code, variant, host, mode))?;
    // SAFETY: the library is the generator's. It has no initialisers, and its symbols have
    // these types. `entry` is kept with the library that it points into.
    unsafe {
        let library = Library::new(file.path())?;
        checking::connect(&library, name)?;
        let length = *library.get::<*const u32>(NOTES_SYMBOL.as_bytes())?;
        let notes = std::slice::from_raw_parts(length.add(1).cast(), *length as usize);
        let notes: Notes = rmp_serde::from_slice(notes)?;
        notes.log_remarks();
        Ok(Build {
            preconditions: notes.preconditions,
            entry: *library.get::<Entry>(ENTRY_SYMBOL.as_bytes())?,
            needs: **library.get::<*const Needs>(NEEDS_SYMBOL.as_bytes())?,
            row_axis: (library.get::<*const u8>(ROW_AXIS_SYMBOL.as_bytes()).ok())
                .map(|axis| **axis),
            _library: library,
        })
    }
}

fn compile(
    code: &KernelCode,
    variant: Variant,
    host: Host,
    mode: Mode,
) -> Result<Vec<u8>, Failure> {
    let start = Instant::now();
    let artifact = threads::isolate(|| translate(code, &host, &variant, mode))??;
    let mut llvm_ir = artifact.code;
    cpu::embed(
        &mut llvm_ir,
        NOTES_SYMBOL,
        &rmp_serde::to_vec(&artifact.notes)?,
    );
    let translating = start.elapsed();
    let library = compile_host_library(&llvm_ir, "native")?;
    let compiling = start.elapsed() - translating;
    tracing::debug!(
        kernel = code.kernel().name,
        ?variant,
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
