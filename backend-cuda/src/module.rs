//! Kernels: translated to PTX, compiled by the driver, and loaded.

use std::ffi::{CStr, CString, c_void};
use std::sync::{Arc, OnceLock};

use cudarc::driver::sys::{self, CUfunction, CUjit_option, CUmodule};
use ironstone_backend_gpu::{Gpu, Variant, failure, translate};
use ironstone_compiler::{Cache, CacheKey};
use ironstone_core::messages::Notice;
use ironstone_core::{Address, Dispatch, Error, Memory, Priority, Result, threads};
use ironstone_translate::lift::KernelCode;
use ironstone_translate::link::LoadedImages;
use ironstone_translate::simt::{Input, Launch, Selection};
use ironstone_translate::{Preconditions, ptx};

use crate::context::{Context, Handle, Stream};
use crate::driver::{output, status};
use crate::memory::Allocation;

const LOG_BYTES: usize = 4096;
/// Starting early saves 1 to 2 µs, and costs about 0.1 ns for each workgroup.
const MOST_SHORT_WORK_GROUPS: u64 = 1 << 14;

pub(crate) struct Function {
    context: Arc<Context>,
    cubin: Vec<u8>,
    /// Empty while a [kernel that waits](crate::waiters) keeps it from being loaded.
    module: OnceLock<Module>,
    /// Without its text, which only the driver needed.
    pub interface: ptx::Module,
    preconditions: Preconditions,
}

/// A kernel's code in one context.
pub(crate) struct Module {
    context: Arc<Context>,
    raw: Handle<CUmodule>,
    pub kernel: Handle<CUfunction>,
}

impl Drop for Module {
    fn drop(&mut self) {
        let raw = self.raw;
        // SAFETY: a kernel outlives the commands that launch it.
        let unload = move || unsafe { sys::cuModuleUnload({ raw }.0) };
        self.context
            .waiters
            .release(&self.context, Box::new(unload));
    }
}

impl Function {
    /// Its code in its own context, unless loading that now could deadlock.
    pub fn module(&self, is_patient: bool) -> Result<Option<&Module>> {
        if self.module.get().is_none() {
            let load = || self.load_in(&self.context);
            if let Some(module) = self.context.waiters.unless_waiting(is_patient, load) {
                let _ = self.module.set(module?);
            }
        }
        Ok(self.module.get())
    }

    /// The same, however long that takes.
    pub fn module_at_any_cost(&self) -> Result<&Module> {
        let module = self.load_in(&self.context)?;
        Ok(self.module.get_or_init(|| module))
    }

    pub fn load_in(&self, context: &Arc<Context>) -> Result<Module> {
        let (raw, kernel) = context.load(
            &self.cubin,
            &self.interface.entry,
            self.interface.dynamic_shared_bytes,
        )?;
        Ok(Module {
            context: context.clone(),
            raw,
            kernel,
        })
    }

    pub fn reads(&self, wanted: Input) -> bool {
        self.interface
            .inputs
            .iter()
            .any(|&(_, input)| input == wanted)
    }
}

impl Variant for Function {
    fn selection(&self) -> &Selection {
        &self.interface.selection
    }

    fn preconditions(&self) -> &Preconditions {
        &self.preconditions
    }

    fn may_wait(&self) -> bool {
        self.interface.may_wait
    }
}

impl Gpu for Context {
    type Memory = Allocation;
    type Variant = Function;

    fn allocate_segment(self: &Arc<Self>, size: u64, alignment: u64) -> Result<Allocation> {
        Allocation::on_device(self, size, alignment)
    }

    fn upload(self: &Arc<Self>, segment: &Allocation, bytes: &[u8]) -> Result<()> {
        let stream = Stream::new(self, Priority::Normal)?;
        // SAFETY: the segment has the size of its contents, which outlive the wait.
        stream.call("loading a code object", |stream| unsafe {
            sys::cuMemcpyHtoDAsync_v2(
                segment.address(),
                bytes.as_ptr().cast(),
                bytes.len(),
                stream,
            )
        })?;
        stream.synchronize()
    }

    fn allocation_of(&self, address: Address) -> Option<Address> {
        let allocations = self.allocations.read();
        let (&start, &end) = allocations.range(..=address).next_back()?;
        (address < end).then_some(start)
    }

    fn images(&self) -> &LoadedImages {
        &self.images
    }

    fn max_work_group_size(&self) -> u32 {
        self.adapter.info.max_work_group_size
    }

    fn is_short(&self, dispatch: &Dispatch<'_>) -> bool {
        self.adapter.target.capability >= ptx::Target::HOPPER.capability
            && dispatch.work_groups() <= MOST_SHORT_WORK_GROUPS
    }

    fn resident_work_groups(&self, dispatch: &Dispatch<'_>) -> u32 {
        match dispatch.cooperative {
            true => u32::try_from(dispatch.work_groups())
                .map_or(u32::MAX, |it| it.div_ceil(self.adapter.info.compute_units)),
            false => 0,
        }
    }

    fn build(self: &Arc<Self>, code: &KernelCode, launch: &Launch) -> Result<Function> {
        let name = &code.kernel().name;
        let _notice = Notice::of_kernel(name, "the NVIDIA GPU");
        let (mut interface, notes) =
            translate("ptx", code, &self.adapter.target, launch, Cache::global())?;
        notes.log_remarks();
        let text = std::mem::take(&mut interface.text);
        let cubin = self.cubin(&text).map_err(|error| match error {
            Error::Driver { reason, .. } => failure(name, reason),
            error => error,
        })?;
        let function = Function {
            context: self.clone(),
            cubin,
            module: OnceLock::new(),
            interface,
            preconditions: notes.preconditions,
        };
        function.module(true)?;
        Ok(function)
    }
}

impl Context {
    /// The compiled form of the PTX in `text`, which is kept in the disk cache.
    pub fn cubin(&self, text: &str) -> Result<Vec<u8>> {
        let key = CacheKey::new("cubin")
            .with(&self.adapter.info.driver)
            .with(self.adapter.target.capability.to_le_bytes())
            .with(text);
        match Cache::global().get(&key) {
            Some(cubin) => Ok(cubin),
            // The compiler needs a deep stack.
            None => {
                threads::isolate(|| self.compile(text))?.inspect(|it| Cache::global().put(&key, it))
            }
        }
    }

    /// Loads a cubin and finds its kernel, which may then be launched with `shared_bytes`.
    pub fn load(
        &self,
        cubin: &[u8],
        entry: &str,
        shared_bytes: u32,
    ) -> Result<(Handle<CUmodule>, Handle<CUfunction>)> {
        const LIMIT: sys::CUfunction_attribute =
            sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        let most = self.adapter.target.max_shared_bytes;
        if shared_bytes > most {
            return Err(Error::OutOfResources(format!(
                "the kernel needs {shared_bytes} bytes of shared memory, and this GPU has {most} for a workgroup"
            )));
        }
        let entry = CString::new(entry).unwrap_or_default();
        // SAFETY: the image is one that this driver made for this kind of GPU; each call writes its handle.
        self.with("loading a kernel", || unsafe {
            let module = output(|it| sys::cuModuleLoadData(it, cubin.as_ptr().cast()))?;
            let function = output(|it| sys::cuModuleGetFunction(it, module, entry.as_ptr()));
            let function = function.and_then(|it| match shared_bytes {
                0 => Ok(it),
                bytes => status(sys::cuFuncSetAttribute(it, LIMIT, bytes as i32)).map(|()| it),
            });
            let function = function.inspect_err(|_| _ = sys::cuModuleUnload(module))?;
            Ok((Handle(module), Handle(function)))
        })
    }

    fn compile(&self, text: &str) -> Result<Vec<u8>> {
        let mut source = [text.as_bytes(), b"\0"].concat();
        let mut log = vec![0_u8; LOG_BYTES];
        let mut options = [
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ];
        let mut values: [*mut c_void; 2] = [log.as_mut_ptr().cast(), (LOG_BYTES - 1) as _];
        // SAFETY: the options, the log and the source outlive the linker, which owns its result.
        let cubin = self.with("compiling PTX", || unsafe {
            let linker = output(|it| {
                sys::cuLinkCreate_v2(2, options.as_mut_ptr(), values.as_mut_ptr(), it)
            })?;
            let (kind, mut size) = (sys::CUjitInputType::CU_JIT_INPUT_PTX, 0);
            let (start, none) = (source.as_mut_ptr().cast(), std::ptr::null_mut());
            let added = sys::cuLinkAddData_v2(
                linker,
                kind,
                start,
                source.len(),
                c"kernel".as_ptr(),
                0,
                none,
                none.cast(),
            );
            let cubin = status(added)
                .and_then(|()| output(|it| sys::cuLinkComplete(linker, it, &mut size)));
            let cubin =
                cubin.map(|start| std::slice::from_raw_parts(start.cast::<u8>(), size).to_vec());
            sys::cuLinkDestroy(linker);
            cubin
        });
        cubin.map_err(|error| match error {
            Error::Driver { call, reason } => {
                let log = CStr::from_bytes_until_nul(&log)
                    .unwrap_or_default()
                    .to_string_lossy();
                let reason = format!("{reason}\n{log}").trim_end().into();
                Error::Driver { call, reason }
            }
            error => error,
        })
    }
}
