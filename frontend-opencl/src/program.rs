//! Program objects and their queries (sections 5.8.1 and 5.8.9).

use std::ffi::{c_char, c_void};
use std::sync::Arc;

use ironstone_code_object::{CodeObject, KernelRole, SymbolKind, TargetId};
use ironstone_compiler::{BinaryKind, ProgramBinary};
use ironstone_core::Module;
use opencl_sys::*;
use parking_lot::Mutex;

use crate::context::Context;
use crate::device::{Device, spirv_versions};
use crate::error::{Result, report, require};
use crate::icd::{Id, In, Kind, Object, Out, Ref, Value};
use crate::spirv::SpirV;

pub(crate) struct Program {
    pub(crate) context: Ref<Context>,
    pub(crate) devices: Vec<Ref<Device>>,
    pub(crate) origin: Origin,
    /// One for each of `devices`.
    pub(crate) builds: Mutex<Vec<DeviceBuild>>,
    /// Each kernel holds a clone, since a program with kernels cannot be built again.
    pub(crate) kernel_count: Arc<()>,
}

impl Kind for Program {
    const INVALID: cl_int = CL_INVALID_PROGRAM;
}

pub(crate) enum Origin {
    Source(Vec<u8>),
    SpirV(SpirV),
    /// One for each device.
    Binaries(Vec<ProgramBinary>),
    Link,
}

/// The last build, compilation or link for one device.
#[derive(Clone)]
pub(crate) struct DeviceBuild {
    pub(crate) status: cl_build_status,
    pub(crate) options: String,
    pub(crate) log: String,
    pub(crate) binary: Option<ProgramBinary>,
    pub(crate) module: Option<Arc<Module>>,
}

impl DeviceBuild {
    pub(crate) const NONE: Self = Self {
        status: CL_BUILD_NONE,
        options: String::new(),
        log: String::new(),
        binary: None,
        module: None,
    };
}

impl Program {
    /// The compiler can record the names unasked, but source gives them only on request.
    pub(crate) fn withholds_argument_names(&self) -> bool {
        let asks = |build: &DeviceBuild| {
            (build.options.split_whitespace()).any(|word| word == "-cl-kernel-arg-info")
        };
        matches!(self.origin, Origin::Source(_)) && !self.builds.lock().iter().any(asks)
    }

    pub(crate) fn new(
        context: Ref<Context>,
        devices: Vec<Ref<Device>>,
        origin: Origin,
    ) -> Ref<Self> {
        let mut builds = vec![DeviceBuild::NONE; devices.len()];
        if let Origin::Binaries(binaries) = &origin {
            for (build, binary) in builds.iter_mut().zip(binaries) {
                build.binary = Some(binary.clone());
            }
        }
        Object::new(Self {
            context,
            devices,
            origin,
            builds: Mutex::new(builds),
            kernel_count: Arc::new(()),
        })
    }

    pub(crate) fn index_of(&self, device: &Ref<Device>) -> Result<usize> {
        self.devices
            .iter()
            .position(|own| own == device)
            .ok_or(CL_INVALID_DEVICE)
    }

    /// The executable for the device at `index`. Programs written for Mesa or NVIDIA use a binary's
    /// without building it.
    pub(crate) fn module(&self, index: usize) -> Option<Arc<Module>> {
        let build = &mut self.builds.lock()[index];
        if build.module.is_none() && build.status == CL_BUILD_NONE {
            let object = CodeObject::parse(build.binary.as_ref()?.executable.clone()?);
            let load = || Module::load(&self.devices[index].core, &object?);
            build.module = Some(Arc::new(load().map_err(report).ok()?));
        }
        build.module.clone()
    }

    /// The executable of each device that has one; at least one does.
    pub(crate) fn modules(&self) -> Result<Vec<(Ref<Device>, Arc<Module>)>> {
        let modules: Vec<_> = (self.devices.iter().enumerate())
            .filter_map(|(index, device)| Some((device.clone(), self.module(index)?)))
            .collect();
        require(!modules.is_empty(), CL_INVALID_PROGRAM_EXECUTABLE)?;
        Ok(modules)
    }

    /// The kernels that the application can launch.
    pub(crate) fn kernel_names(&self) -> Result<Vec<String>> {
        let object = self.modules()?[0].1.code_object().clone();
        let is_declared = |name: &&str| {
            object.kernel(name).is_ok_and(|kernel| {
                kernel.role == KernelRole::Normal && kernel.runtime_handle.is_none()
            })
        };
        Ok(object
            .kernel_names()
            .filter(is_declared)
            .map(str::to_owned)
            .collect())
    }

    fn binaries(&self) -> Vec<Vec<u8>> {
        let bytes = |build: &DeviceBuild| build.binary.as_ref().map(ProgramBinary::to_bytes);
        self.builds
            .lock()
            .iter()
            .map(|build| bytes(build).unwrap_or_default())
            .collect()
    }
}

/// What source is compiled for on `device`.
pub(crate) fn target_of(device: &Device) -> Result<TargetId> {
    device
        .info()
        .isa()
        .parse()
        .map_err(|error: ironstone_code_object::Error| report(error.into()))
}

/// The listed devices, which must all be the context's.
pub(crate) fn devices_in(context: &Context, list: &[cl_device_id]) -> Result<Vec<Ref<Device>>> {
    let devices = Id::get_all(list)?;
    devices
        .iter()
        .try_for_each(|device| context.index_of(device).map(drop))?;
    Ok(devices)
}

pub(crate) fn create_with_source(
    context: Id<Context>,
    count: u32,
    strings: In<*const c_char>,
    lengths: In<usize>,
) -> Result<Ref<Program>> {
    let context = context.get()?;
    let mut source = Vec::new();
    for (index, string) in strings.pointers(count)?.iter().enumerate() {
        let bytes = string.cast::<u8>();
        let text = match lengths
            .slice(count as usize)
            .map_or(0, |lengths| lengths[index])
        {
            0 => string.bytes(),
            length => bytes.slice(length),
        };
        // Many programs count the terminator in the length.
        source.extend(
            text.ok_or(CL_INVALID_VALUE)?
                .iter()
                .take_while(|&&byte| byte != 0),
        );
    }
    let devices = context.devices.clone();
    Ok(Program::new(context, devices, Origin::Source(source)))
}

pub(crate) fn create_with_il(
    context: Id<Context>,
    il: In<c_void>,
    length: usize,
) -> Result<Ref<Program>> {
    let context = context.get()?;
    require(!spirv_versions().is_empty(), CL_INVALID_OPERATION)?;
    let module = SpirV::new(il.cast().slice(length).ok_or(CL_INVALID_VALUE)?)?;
    let devices = context.devices.clone();
    Ok(Program::new(context, devices, Origin::SpirV(module)))
}

pub(crate) fn specialize(id: Id<Program>, constant: u32, size: usize, value: In<c_void>) -> Result {
    let program = id.get()?;
    require(!spirv_versions().is_empty(), CL_INVALID_OPERATION)?;
    match &program.origin {
        Origin::SpirV(module) => module.specialize(constant, value.cast().slice(size)),
        _ => Err(CL_INVALID_PROGRAM),
    }
}

pub(crate) fn create_with_binary(
    context: Id<Context>,
    count: u32,
    devices: In<cl_device_id>,
    lengths: In<usize>,
    binaries: In<*const u8>,
    statuses: Out<cl_int>,
) -> Result<Ref<Program>> {
    let context = context.get()?;
    let devices = devices_in(&context, devices.list(count)?)?;
    let (lengths, binaries) = (lengths.list(count)?, binaries.pointers(count)?);
    let parse = |index: usize| {
        let bytes = binaries[index]
            .slice(lengths[index])
            .filter(|bytes| !bytes.is_empty());
        let bytes = bytes.ok_or(CL_INVALID_VALUE)?.to_vec();
        ProgramBinary::parse(bytes, &target_of(&devices[index])?).map_err(|error| {
            context.notify(&error);
            CL_INVALID_BINARY
        })
    };
    let parsed: Vec<_> = (0..devices.len()).map(parse).collect();
    statuses.set_all(
        parsed
            .iter()
            .map(|binary| binary.as_ref().err().copied().unwrap_or(CL_SUCCESS)),
    );
    let binaries = parsed.into_iter().collect::<Result<_>>()?;
    Ok(Program::new(context, devices, Origin::Binaries(binaries)))
}

/// No device has built-in kernels, so every name is invalid.
pub(crate) fn create_with_built_in_kernels(
    context: Id<Context>,
    count: u32,
    devices: In<cl_device_id>,
    _names: In<c_char>,
) -> Result<Ref<Program>> {
    devices_in(&*context.get()?, devices.list(count)?)?;
    Err(CL_INVALID_VALUE)
}

pub(crate) fn info(id: Id<Program>, name: cl_program_info) -> Result<Value> {
    let program = id.get()?;
    Ok(match name {
        CL_PROGRAM_REFERENCE_COUNT => program.reference_count().into(),
        CL_PROGRAM_CONTEXT => (&program.context).into(),
        CL_PROGRAM_NUM_DEVICES => (program.devices.len() as u32).into(),
        CL_PROGRAM_DEVICES => Value::array(&program.devices),
        CL_PROGRAM_SOURCE => match &program.origin {
            Origin::Source(source) => Value::text(source),
            _ => Value::text(""),
        },
        CL_PROGRAM_IL => match &program.origin {
            Origin::SpirV(module) => Value::Bytes(module.original.clone()),
            _ => Value::Bytes(Vec::new()),
        },
        CL_PROGRAM_BINARY_SIZES => Value::array(program.binaries().iter().map(Vec::len)),
        CL_PROGRAM_BINARIES => Value::Scattered(program.binaries()),
        CL_PROGRAM_NUM_KERNELS => program.kernel_names()?.len().into(),
        CL_PROGRAM_KERNEL_NAMES => Value::text(program.kernel_names()?.join(";")),
        CL_PROGRAM_SCOPE_GLOBAL_CTORS_PRESENT | CL_PROGRAM_SCOPE_GLOBAL_DTORS_PRESENT => {
            program.modules().map(|_| false)?.into()
        }
        _ => return Err(CL_INVALID_VALUE),
    })
}

pub(crate) fn build_info(
    id: Id<Program>,
    device: Id<Device>,
    name: cl_program_build_info,
) -> Result<Value> {
    let program = id.get()?;
    let index = program.index_of(&device.get()?)?;
    let build = &program.builds.lock()[index];
    Ok(match name {
        CL_PROGRAM_BUILD_STATUS => build.status.into(),
        CL_PROGRAM_BUILD_OPTIONS => Value::text(&build.options),
        CL_PROGRAM_BUILD_LOG => Value::text(&build.log),
        CL_PROGRAM_BINARY_TYPE => {
            Value::from(match build.binary.as_ref().map(|binary| binary.kind) {
                None => CL_PROGRAM_BINARY_TYPE_NONE,
                Some(BinaryKind::Object) => CL_PROGRAM_BINARY_TYPE_COMPILED_OBJECT,
                Some(BinaryKind::Library) => CL_PROGRAM_BINARY_TYPE_LIBRARY,
                Some(BinaryKind::Executable) => CL_PROGRAM_BINARY_TYPE_EXECUTABLE,
            })
        }
        CL_PROGRAM_BUILD_GLOBAL_VARIABLE_TOTAL_SIZE => {
            let total = |object: &CodeObject| {
                // `static` ones count too.
                let symbols = object.symbols().iter();
                let variables = symbols.filter(|symbol| symbol.kind == SymbolKind::Variable);
                variables.map(|variable| variable.size as usize).sum()
            };
            build
                .module
                .as_ref()
                .map_or(0usize, |module| total(module.code_object()))
                .into()
        }
        _ => return Err(CL_INVALID_VALUE),
    })
}
