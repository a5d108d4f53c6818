//! Makes either tier of a build, or finds it in the cache.

use std::arch::x86_64::__cpuid_count;
use std::time::Instant;

use ironstone_compiler::{Cache, CacheKey, CachedFile, compile_host_library, toolchain};
use ironstone_core::{demangle, threads, trace};
use ironstone_instrument::{Tools, locator};
use ironstone_translate::cpu::abi::{ENTRY_SYMBOL, Entry, NEEDS_SYMBOL, Needs, ROW_AXIS_SYMBOL};
use ironstone_translate::cpu::bytecode::{Bytecode, Interpreted};
use ironstone_translate::cpu::interpreter::Interpreter;
use ironstone_translate::cpu::probe::{HANDLER_SYMBOL, Handler};
use ironstone_translate::cpu::{self, Host, Variant};
use ironstone_translate::lift::KernelCode;
use ironstone_translate::{Artifact, Mode, Notes, Target, translate};
use libloading::Library;

use super::vectors;

pub(super) type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Where a library holds the translator's [`Notes`], so that they are cached with it.
const NOTES_SYMBOL: &str = "ironstone_notes";

/// All that decides a build's code.
pub(super) struct Recipe {
    code: KernelCode,
    variant: Variant,
    host: Host,
    probe: Option<Handler>,
    key: CacheKey,
}

/// A kernel as the host's machine code.
pub(super) struct Compiled {
    pub entry: Entry,
    pub needs: Needs,
    pub row_axis: Option<u8>,
    _library: Library,
}

impl Recipe {
    pub(super) fn new(code: &KernelCode, variant: Variant) -> Self {
        let host = vectors::chosen();
        let key = CacheKey::new("cpu-kernel")
            .with(code.fingerprint())
            .with(with_mode(code, |mode| mode.fingerprint().to_owned()))
            .with(format!("{variant:?} {host:?} {:?}", processor_identity()));
        Recipe {
            probe: Tools::from_environment().map(|tools| tools.connect(&code.kernel().name)),
            code: code.clone(),
            variant,
            host,
            key,
        }
    }

    pub(super) fn name(&self) -> &str {
        &self.code.kernel().name
    }

    fn translate<T>(&self, target: T) -> Result<Artifact<T::Code>, Failure>
    where
        T: Target<Launch = Variant, Code: Send> + Sync,
    {
        let work = |mode: Mode| translate(&self.code, &target, &self.variant, mode);
        Ok(threads::isolate(|| with_mode(&self.code, work))??)
    }

    pub(super) fn interpreter(&self) -> Result<(Interpreter, Notes), Failure> {
        let (cache, key) = (Cache::global(), self.key.with("bytecode"));
        let (bytecode, notes): (Bytecode, Notes) = match cache.get(&key) {
            Some(cached) => rmp_serde::from_slice(&cached)?,
            None => {
                let start = Instant::now();
                let Artifact { code, notes, .. } = self.translate(Interpreted(self.host))?;
                cache.put(&key, &rmp_serde::to_vec(&(&code, &notes))?);
                tracing::debug!(
                    kernel = self.name(),
                    variant = ?self.variant,
                    instructions = code.instruction_count,
                    translating = ?start.elapsed(),
                    "translated a kernel for the interpreter"
                );
                (code, notes)
            }
        };
        // SAFETY: the bytecode is the translator's, for this processor.
        let interpreter = unsafe { Interpreter::new(bytecode, self.host, self.probe) };
        Ok((interpreter, notes))
    }

    pub(super) fn cached_library(&self) -> Option<(Compiled, Notes)> {
        let absent = || Err::<_, Failure>("it is not cached".into());
        let file = Cache::global().file_or_insert_with(&self.key, absent);
        self.load(&file.ok()?).ok()
    }

    pub(super) fn compile(&self) -> Result<(Compiled, Notes), Failure> {
        self.load(&Cache::global().file_or_insert_with(&self.key, || self.library())?)
    }

    /// Tells later processes that the kernel is worth compiling, in case this one ends first.
    pub(super) fn note_hot(&self) {
        Cache::global().put(&self.key.with("hot"), &[]);
    }

    pub(super) fn was_hot(&self) -> bool {
        Cache::global().get(&self.key.with("hot")).is_some()
    }

    fn library(&self) -> Result<Vec<u8>, Failure> {
        toolchain::llvm_tool("clang")?;
        let _slice = trace::Slice::of_build(|| format!("compile kernel {}", demangle(self.name())));
        let start = Instant::now();
        let Artifact {
            code: mut llvm_ir,
            source_map,
            notes,
        } = self.translate(self.host)?;
        // The kernel's name and lines would draw gdb's breakpoints away from the debugger's view.
        let is_debugged = Tools::from_environment().is_some_and(|it| it.debugs(self.code.object()));
        let symbol = if is_debugged {
            "ironstone_debugged_kernel"
        } else {
            self.name()
        };
        if let Some(locate) = locator(self.code.object()).filter(|_| !is_debugged) {
            let line_of =
                |origin: u32| Some(locate(origin.into())).and_then(|it| it.file.zip(it.line));
            llvm_ir = cpu::attach_lines(&llvm_ir, &source_map, self.name(), line_of);
        }
        cpu::embed(&mut llvm_ir, NOTES_SYMBOL, &rmp_serde::to_vec(&notes)?);
        let translating = start.elapsed();
        let library = compile_host_library(&llvm_ir, vectors::llvm_processor(), symbol)?;
        let compiling = start.elapsed() - translating;
        tracing::debug!(
            kernel = self.name(),
            variant = ?self.variant,
            ?translating,
            ?compiling,
            "built a kernel for the CPU"
        );
        Ok(library)
    }

    fn load(&self, file: &CachedFile) -> Result<(Compiled, Notes), Failure> {
        // SAFETY: the library is the generator's. It has no initialisers, and its symbols have
        // these types. The handler is only ever given this value. `entry` is kept with the library
        // that it points into.
        unsafe {
            let library = Library::new(file.path())?;
            if let Some(handler) = self.probe {
                (library.get::<*mut Handler>(HANDLER_SYMBOL.as_bytes())?).write(handler);
            }
            let length = *library.get::<*const u32>(NOTES_SYMBOL.as_bytes())?;
            let notes = std::slice::from_raw_parts(length.add(1).cast(), *length as usize);
            let notes = rmp_serde::from_slice(notes)?;
            let compiled = Compiled {
                entry: *library.get::<Entry>(ENTRY_SYMBOL.as_bytes())?,
                needs: **library.get::<*const Needs>(NEEDS_SYMBOL.as_bytes())?,
                row_axis: (library.get::<*const u8>(ROW_AXIS_SYMBOL.as_bytes()).ok())
                    .map(|axis| **axis),
                _library: library,
            };
            Ok((compiled, notes))
        }
    }
}

fn with_mode<T>(code: &KernelCode, work: impl FnOnce(Mode) -> T) -> T {
    let passes = Tools::from_environment().and_then(|tools| tools.instrumenter(code.object()));
    work((passes.as_ref()).map_or(Mode::from_environment(), |it| Mode::Instrumented(it)))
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
