//! Code objects loaded on a device, and their kernels and variables.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ironstone_code_object::{self as code_object, FatBinary, KernelRole, SymbolKind, TargetId};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::launch::HiddenArguments;
use crate::{
    Address, CodeObject, Context, DeviceKind, Error, Grid, Kernel, Launch, Origin, Program, Result,
    Span, WorkGroupInfo, messages, process,
};

/// The kernel in which the compiler gathers the constructors of global variables.
const CONSTRUCTOR: &str = "amdgcn.device.init";
/// And their destructors.
const DESTRUCTOR: &str = "amdgcn.device.fini";

/// What a module's functions share, and keep loaded.
struct Image {
    context: Arc<Context>,
    object: CodeObject,
    program: Option<Box<dyn Program>>,
    /// The program's kernels, by their index in the metadata. Each is made on first use.
    kernels: Mutex<FxHashMap<usize, Arc<dyn Kernel>>>,
    variables: Vec<Span>,
}

impl Drop for Image {
    fn drop(&mut self) {
        let kernels = std::mem::take(self.kernels.get_mut());
        let variables = std::mem::take(&mut self.variables);
        let program = self.program.take();
        self.context.defer(move || {
            variables.iter().for_each(Span::untrack);
            drop((kernels, program));
        });
    }
}

/// A loaded code object. It is unloaded once it and its functions are dropped, and the work queued
/// by then has ended.
pub struct Module {
    image: Arc<Image>,
    functions: Mutex<FxHashMap<usize, Arc<Function>>>,
    is_destructed: AtomicBool,
}

impl Module {
    /// Loads a copy of the code that suits the device best, so the binary may go away.
    pub fn load_best(context: &Arc<Context>, binary: &FatBinary) -> Result<Self> {
        Self::load(context, &Self::best_code(context, binary)?)
    }

    /// A copy of the code that suits the device best.
    pub fn best_code(context: &Context, binary: &FatBinary) -> Result<CodeObject> {
        Self::code_preferring(context, binary, context.info().isa())
    }

    /// A copy of the code for `isa`, one of the device's, or else of the best code that there is.
    pub fn code_preferring(context: &Context, binary: &FatBinary, isa: &str) -> Result<CodeObject> {
        let held = || -> Vec<_> {
            let entries = binary.entries().iter();
            entries.map(|entry| entry.target_name().into()).collect()
        };
        let entry = (isa.parse().into_iter().chain(targets(context)))
            .find_map(|target| binary.entry_for(&target).ok())
            .ok_or_else(|| no_code(context, held()))?;
        tracing::info!(
            "{} takes the code for {}: the binary holds {}",
            context.info().name,
            entry.target_name(),
            held().join(", "),
        );
        // There is this copy, and the backend's.
        process::require_headroom(2 * entry.bytes().len())?;
        Ok(CodeObject::parse(entry.bytes().to_vec())?)
    }

    /// Whether loading `object` runs some of its code, which is then trusted as a launch is.
    pub fn runs_on_load(object: &CodeObject) -> bool {
        has_kernel(object, CONSTRUCTOR, KernelRole::Init)
    }

    pub fn load(context: &Arc<Context>, object: &CodeObject) -> Result<Self> {
        process::check_process()?;
        if !targets(context).any(|target| object.target().runs_on(&target)) {
            return Err(no_code(context, vec![object.target().to_string()]));
        }
        dump_loaded(object);
        let program = context.device.load(object)?;
        process::drain_at_exit(context);
        let locate = |symbol: &code_object::Symbol| {
            let address = program.variable(&symbol.name).ok()?;
            let origin = Origin::Variable;
            Some(Span::new(context, origin, address, None, symbol.size))
        };
        // Local variables count too. Of several with one name, only one can be asked for.
        let sized = object.symbols().iter().filter(|&symbol| {
            let is_named = || {
                object
                    .symbol(&symbol.name)
                    .is_some_and(|found| std::ptr::eq(found, symbol))
            };
            symbol.kind == SymbolKind::Variable && symbol.size > 0 && is_named()
        });
        let variables: Vec<_> = sized.filter_map(locate).collect();
        variables.iter().for_each(Span::track);
        let module = Self {
            image: Arc::new(Image {
                context: context.clone(),
                object: object.clone(),
                program: Some(program),
                kernels: Mutex::default(),
                variables,
            }),
            functions: Mutex::default(),
            is_destructed: AtomicBool::new(false),
        };
        module.construct_globals()?;
        Ok(module)
    }

    pub fn context(&self) -> &Arc<Context> {
        &self.image.context
    }

    pub fn code_object(&self) -> &CodeObject {
        &self.image.object
    }

    /// The kernel with this linkage name.
    pub fn function(&self, name: &str) -> Result<Arc<Function>> {
        let metadata = self.metadata(name)?;
        let mut functions = self.functions.lock();
        if let Some(function) = functions.get(&metadata.index) {
            return Ok(function.clone());
        }
        let kernel: Arc<dyn Kernel> = self.program().kernel(metadata.index)?.into();
        self.image
            .kernels
            .lock()
            .insert(metadata.index, kernel.clone());
        let mut info = work_group_info(self.context(), self.code_object(), &metadata);
        kernel.restrict(&mut info);
        let function = Arc::new(Function {
            hidden: HiddenArguments::of(&metadata, &self.image.object),
            kernel,
            number: self.context().kernel_names.register(&metadata),
            image: self.image.clone(),
            metadata: metadata.clone(),
            info,
        });
        functions.insert(metadata.index, function.clone());
        Ok(function)
    }

    /// Every kernel, in the metadata's order.
    pub fn functions(&self) -> impl ExactSizeIterator<Item = Result<Arc<Function>>> {
        self.code_object()
            .kernel_names()
            .map(|name| self.function(name))
    }

    /// A kernel whose code is there is not "not found", which callers pass over in silence.
    fn metadata(&self, name: &str) -> Result<Arc<code_object::Kernel>> {
        let object = self.code_object();
        let descriptor = || object.symbol(&format!("{}.kd", name.trim_end_matches(".kd")));
        object.kernel(name).map_err(|error| match error {
            code_object::Error::KernelNotFound(_) if descriptor().is_some() => {
                Error::InvalidImage(format!(
                    "kernel `{name}` has a descriptor, but no metadata was found under that name"
                ))
            }
            error => error.into(),
        })
    }

    /// The address and size of a global variable.
    pub fn variable(&self, name: &str) -> Result<(Address, u64)> {
        match self.image.object.symbol(name) {
            Some(symbol) if symbol.kind == SymbolKind::Variable => {
                let address = self
                    .program()
                    .variable(name)
                    .map_err(|error| Error::Driver {
                        call: "locating a variable",
                        reason: format!("the code object defines `{name}`, but: {error}"),
                    })?;
                Ok((address, symbol.size))
            }
            _ => Err(Error::SymbolNotFound(name.into())),
        }
    }

    fn program(&self) -> &dyn Program {
        let program = self.image.program.as_deref();
        program.expect("the program is taken only on drop")
    }

    fn construct_globals(&self) -> Result<()> {
        match self.can_run(CONSTRUCTOR, KernelRole::Init) {
            // SAFETY: the C APIs trust their application's code, and the Rust API refuses this.
            true => unsafe { self.run_alone(CONSTRUCTOR) },
            false => Ok(()),
        }
    }

    /// Runs the destructors of its global variables, once, after the work queued so far. Dropping
    /// a module does not, since that must not wait.
    ///
    /// # Safety
    /// The module's code is trusted, as it is in a launch.
    pub unsafe fn destruct_globals(&self) -> Result<()> {
        if !self.can_run(DESTRUCTOR, KernelRole::Fini)
            || self.is_destructed.swap(true, Ordering::Relaxed)
        {
            return Ok(());
        }
        // An exit has already waited, for as long as it may.
        if !process::is_exiting() {
            self.context().synchronize()?;
        }
        // SAFETY: the caller's promise is the same.
        unsafe { self.run_alone(DESTRUCTOR) }
    }

    fn can_run(&self, name: &str, role: KernelRole) -> bool {
        has_kernel(self.code_object(), name, role)
            && self.context().info().kind != DeviceKind::Offline
    }

    /// Runs one work-item of a kernel that takes no arguments, and waits for it.
    unsafe fn run_alone(&self, name: &str) -> Result<()> {
        let launch = Launch::new(self.function(name)?, Grid::linear(1, 1))?;
        // SAFETY: the caller trusts the code.
        unsafe { self.context().run(&launch.into()) }
    }
}

fn has_kernel(object: &CodeObject, name: &str, role: KernelRole) -> bool {
    object.kernel(name).is_ok_and(|kernel| kernel.role == role)
}

/// Writes a code object to `IRONSTONE_DUMP_DIR`, if that is set. A failure stops no program.
pub fn dump_loaded(object: &CodeObject) {
    if let Some(folder) = code_object::dump::folder()
        && let Err(error) = code_object::dump::write_loaded(&folder, object)
    {
        let folder = folder.display();
        messages::print_once(format!(
            "cannot write to IRONSTONE_DUMP_DIR, {folder}: {error}"
        ));
    }
}

/// A symbol's name as C++ source has it, or else as it is.
pub fn demangle(symbol: &str) -> String {
    // Without the check for `_Z`, a kernel called `f` would be read as the type `float`.
    let mangled = symbol.starts_with("_Z").then_some(symbol);
    let demangled = mangled.and_then(|name| cpp_demangle::Symbol::new(name).ok()?.demangle().ok());
    demangled.unwrap_or_else(|| symbol.to_owned())
}

fn targets(context: &Context) -> impl Iterator<Item = TargetId> {
    let names = context.info().isas.iter();
    names.filter_map(|name| name.parse().ok())
}

fn no_code(context: &Context, held: Vec<String>) -> Error {
    Error::NoCodeForDevice {
        held,
        runs: match context.info().translates() {
            true => context.info().processors(),
            false => context.info().isas.clone(),
        },
        wanted: context.info().isa().into(),
    }
}

fn work_group_info(
    context: &Context,
    object: &CodeObject,
    kernel: &code_object::Kernel,
) -> WorkGroupInfo {
    let (device, processor) = (context.info(), object.target().processor());
    let stated = |size: Option<[u32; 3]>| size.filter(|size| !size.contains(&0));
    WorkGroupInfo {
        max_size: match kernel.max_flat_workgroup_size {
            0 => device.max_work_group_size,
            size => size.min(device.max_work_group_size),
        },
        required_size: stated(kernel.required_workgroup_size),
        size_hint: stated(kernel.workgroup_size_hint),
        wave_size: kernel.descriptor.wave_size(),
        shared_memory_size: kernel.group_segment_fixed_size,
        available_shared_memory_size: match device.translates() {
            true => processor.lds_size(),
            false => device.shared_memory_size,
        },
        private_size: kernel.private_segment_fixed_size,
        uses_dynamic_stack: kernel.uses_dynamic_stack,
        used_sgprs: kernel.sgpr_count,
        available_sgprs: processor.addressable_sgprs(),
        used_vgprs: kernel.vgpr_count,
        available_vgprs: processor.addressable_vgprs(),
        argument_alignment: kernel.argument_alignment().max(device.cache_line_size),
    }
}

/// A kernel that is ready to launch.
pub struct Function {
    // Dropped before `image`, whose own reference then outlives the kernel's last dispatch.
    pub(crate) kernel: Arc<dyn Kernel>,
    image: Arc<Image>,
    pub(crate) metadata: Arc<code_object::Kernel>,
    /// Its number in the context's `KernelNames`.
    pub(crate) number: u64,
    info: WorkGroupInfo,
    pub(crate) hidden: HiddenArguments,
}

impl Function {
    pub fn context(&self) -> &Arc<Context> {
        &self.image.context
    }

    pub fn code_object(&self) -> &CodeObject {
        &self.image.object
    }

    pub fn metadata(&self) -> &code_object::Kernel {
        &self.metadata
    }

    pub fn work_group_info(&self) -> &WorkGroupInfo {
        &self.info
    }

    /// How many workgroups of this size are resident on one compute unit. As in AMD's runtime, the
    /// kernel's own bound on the size does not count.
    pub fn resident_work_groups(&self, size: u32, dynamic_shared_memory: u64) -> u32 {
        let device = self.context().info();
        if size == 0 || size > device.max_work_group_size {
            return 0;
        }
        let shared = u64::from(self.info.shared_memory_size).saturating_add(dynamic_shared_memory);
        let by_memory = u64::from(self.info.available_shared_memory_size).checked_div(shared);
        if let Some(groups) = device.work_groups_per_compute_unit {
            return if by_memory == Some(0) { 0 } else { groups };
        }
        let threads = device.max_waves_per_compute_unit * device.wave_size;
        let by_waves = match device.kind {
            // A software driver's thread runs one workgroup to its end.
            DeviceKind::Cpu => 1,
            _ => (threads / size.next_multiple_of(self.info.wave_size)).max(1),
        };
        let groups = by_memory.map_or(by_waves, |groups| by_waves.min(groups as u32));
        if device.kind != DeviceKind::AmdGpu {
            return groups.min(device.max_work_groups_per_compute_unit);
        }
        // Registers take their share of the wave slots.
        let simd = self
            .code_object()
            .target()
            .processor()
            .occupancy(&self.metadata);
        let waves = device.max_waves_per_compute_unit * simd.waves / simd.max_waves;
        groups.min((waves / size.div_ceil(self.info.wave_size)).max(1))
    }
}
