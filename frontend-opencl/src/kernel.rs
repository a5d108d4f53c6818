//! Kernel objects, their arguments and their queries (section 5.9).

use std::ffi::{c_char, c_void};
use std::sync::{Arc, Weak};

use ironstone_code_object::{self as code_object, Access, AddressSpace, ArgumentKind};
use ironstone_core::Function;
use opencl_sys::*;
use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::buffer::{Buffer, Role};
use crate::device::Device;
use crate::error::{Result, report, require};
use crate::icd::{Id, In, Kind, Object, Out, Ref, Value};
use crate::image::sampler::Sampler;
use crate::program::Program;
use crate::queue::Queue;

pub(crate) struct Kernel {
    pub(crate) program: Ref<Program>,
    pub(crate) arguments: Mutex<Vec<Argument>>,
    /// Whether it may queue commands or make events.
    pub(crate) uses_device_queue: bool,
    /// One for each device that the program was built for; never empty.
    functions: Vec<(Ref<Device>, Arc<Function>)>,
    _counted: Arc<()>,
}

impl Kind for Kernel {
    const INVALID: cl_int = CL_INVALID_KERNEL;
}

#[derive(Clone)]
pub(crate) enum Argument {
    Unset,
    Bytes(SmallVec<[u8; 16]>),
    /// A kernel does not retain its arguments.
    Buffer(Weak<Object<Buffer>>),
    /// The size of a `__local` pointer's memory.
    Shared(u64),
    Queue(Weak<Object<Queue>>),
    Image(Weak<Object<Buffer>>),
    Sampler(Ref<Sampler>),
}

/// Whether `kernel` has this hidden argument.
pub(crate) fn asks_for(kernel: &code_object::Kernel, kind: ArgumentKind) -> bool {
    let mut arguments = kernel.hidden_arguments.iter();
    arguments.any(|argument| argument.kind == kind)
}

impl Kernel {
    fn new(program: &Ref<Program>, name: &str) -> Result<Ref<Self>> {
        let counted = program.kernel_count.clone();
        let mut functions = Vec::new();
        for (device, module) in program.modules()? {
            functions.push((device, module.function(name).map_err(report)?));
        }
        let declared = &functions[0].1.metadata().arguments;
        let shape = |argument: &code_object::Argument| (argument.kind, argument.size);
        let is_alike = |function: &Function| {
            function
                .metadata()
                .arguments
                .iter()
                .map(shape)
                .eq(declared.iter().map(shape))
        };
        require(
            functions.iter().all(|(_, function)| is_alike(function)),
            CL_INVALID_KERNEL_DEFINITION,
        )?;
        let arguments = Mutex::new(vec![Argument::Unset; declared.len()]);
        Ok(Object::new(Self {
            program: program.clone(),
            arguments,
            uses_device_queue: asks_for(
                functions[0].1.metadata(),
                ArgumentKind::HiddenDefaultQueue,
            ),
            functions,
            _counted: counted,
        }))
    }

    pub(crate) fn function_on(&self, device: &Ref<Device>) -> Option<&Arc<Function>> {
        self.functions
            .iter()
            .find(|(own, _)| own == device)
            .map(|(_, function)| function)
    }

    /// For a query, where null stands for the kernel's only device.
    fn function_for(&self, device: &Id<Device>) -> Result<&Function> {
        match &self.functions[..] {
            [(_, only)] if device.is_null() => Ok(only),
            _ => Ok(self.function_on(&device.get()?).ok_or(CL_INVALID_DEVICE)?),
        }
    }

    fn metadata(&self) -> &code_object::Kernel {
        self.functions[0].1.metadata()
    }

    fn declared(&self, index: u32) -> Result<&code_object::Argument> {
        self.metadata()
            .arguments
            .get(index as usize)
            .ok_or(CL_INVALID_ARG_INDEX)
    }
}

pub(crate) fn create(program: Id<Program>, name: In<c_char>) -> Result<Ref<Kernel>> {
    Kernel::new(&program.get()?, &name.text().ok_or(CL_INVALID_VALUE)?)
}

pub(crate) fn create_all(
    program: Id<Program>,
    capacity: u32,
    kernels: Out<cl_kernel>,
    count: Out<u32>,
) -> Result {
    let program = program.get()?;
    let names = program.kernel_names()?;
    if !kernels.is_null() {
        require(capacity as usize >= names.len(), CL_INVALID_VALUE)?;
        let created = names.iter().map(|name| Kernel::new(&program, name));
        kernels.set_all(
            created
                .collect::<Result<Vec<_>>>()?
                .into_iter()
                .map(Object::publish),
        );
    }
    count.set(names.len() as u32);
    Ok(())
}

pub(crate) fn clone(id: Id<Kernel>) -> Result<Ref<Kernel>> {
    let original = id.get()?;
    let copy = Kernel::new(&original.program, &original.metadata().name)?;
    copy.arguments.lock().clone_from(&original.arguments.lock());
    Ok(copy)
}

pub(crate) fn set_argument(id: Id<Kernel>, index: u32, size: usize, value: In<c_void>) -> Result {
    let kernel = id.get()?;
    let declared = kernel.declared(index)?;
    let argument = match declared.kind {
        ArgumentKind::ByValue => {
            require(size == declared.size as usize, CL_INVALID_ARG_SIZE)?;
            Argument::Bytes(SmallVec::from_slice(
                value.cast().slice(size).ok_or(CL_INVALID_ARG_VALUE)?,
            ))
        }
        ArgumentKind::GlobalBuffer => {
            require(size == size_of::<cl_mem>(), CL_INVALID_ARG_SIZE)?;
            match value
                .cast::<cl_mem>()
                .read()
                .filter(|handle| !handle.is_null())
            {
                Some(handle) => Argument::Buffer(Arc::downgrade(&Id::new(handle).plain()?)),
                None => pointer_argument(0),
            }
        }
        ArgumentKind::DynamicSharedPointer => {
            require(value.is_null(), CL_INVALID_ARG_VALUE)?;
            require(size > 0, CL_INVALID_ARG_SIZE)?;
            Argument::Shared(size as u64)
        }
        _ if size != size_of::<cl_mem>() => return Err(CL_INVALID_ARG_SIZE),
        _ if value.is_null() => return Err(CL_INVALID_ARG_VALUE),
        ArgumentKind::Pipe => {
            let pipe = Id::<Buffer>::new(value.cast().read().unwrap_or_default()).get()?;
            require(matches!(pipe.role, Role::Pipe(_)), CL_INVALID_MEM_OBJECT)?;
            Argument::Buffer(Arc::downgrade(&pipe))
        }
        ArgumentKind::Queue => {
            let queue = Id::<Queue>::new(value.cast().read().unwrap_or_default()).get();
            let queue = queue.ok().filter(|queue| queue.on_device().is_some());
            Argument::Queue(Arc::downgrade(&queue.ok_or(CL_INVALID_DEVICE_QUEUE)?))
        }
        ArgumentKind::Image => {
            let image = Id::<Buffer>::new(value.cast().read().unwrap_or_default()).get()?;
            image.check_image_argument(declared)?;
            Argument::Image(Arc::downgrade(&image))
        }
        ArgumentKind::Sampler => {
            Argument::Sampler(Id::new(value.cast().read().unwrap_or_default()).get()?)
        }
        _ => return Err(CL_INVALID_MEM_OBJECT),
    };
    kernel.arguments.lock()[index as usize] = argument;
    Ok(())
}

pub(crate) fn set_svm_argument(id: Id<Kernel>, index: u32, pointer: In<c_void>) -> Result {
    let kernel = id.get()?;
    crate::svm::require_support(&kernel.program.context)?;
    require(
        kernel.declared(index)?.kind == ArgumentKind::GlobalBuffer,
        CL_INVALID_ARG_VALUE,
    )?;
    kernel.arguments.lock()[index as usize] = pointer_argument(pointer.address().unwrap_or(0));
    Ok(())
}

fn pointer_argument(address: u64) -> Argument {
    Argument::Bytes(SmallVec::from_slice(&address.to_le_bytes()))
}

/// All shared memory is always resident, so a kernel's list of it need not be kept.
pub(crate) fn set_execution_info(
    id: Id<Kernel>,
    name: cl_kernel_exec_info,
    size: usize,
    value: In<c_void>,
) -> Result {
    crate::svm::require_support(&id.get()?.program.context)?;
    match name {
        CL_KERNEL_EXEC_INFO_SVM_PTRS => require(
            size.is_multiple_of(size_of::<usize>()) && (size == 0 || !value.is_null()),
            CL_INVALID_VALUE,
        ),
        CL_KERNEL_EXEC_INFO_SVM_FINE_GRAIN_SYSTEM if size == size_of::<cl_bool>() => {
            let wanted: cl_bool = value.cast().read().ok_or(CL_INVALID_VALUE)?;
            require(wanted == CL_FALSE, CL_INVALID_OPERATION)
        }
        _ => Err(CL_INVALID_VALUE),
    }
}

pub(crate) fn info(id: Id<Kernel>, name: cl_kernel_info) -> Result<Value> {
    let kernel = id.get()?;
    let metadata = kernel.metadata();
    Ok(match name {
        CL_KERNEL_FUNCTION_NAME => Value::text(&metadata.name),
        CL_KERNEL_NUM_ARGS => (metadata.arguments.len() as u32).into(),
        CL_KERNEL_REFERENCE_COUNT => kernel.reference_count().into(),
        CL_KERNEL_CONTEXT => (&kernel.program.context).into(),
        CL_KERNEL_PROGRAM => (&kernel.program).into(),
        CL_KERNEL_ATTRIBUTES => {
            let size =
                |name, size: Option<[u32; 3]>| size.map(|[x, y, z]| format!("{name}({x},{y},{z})"));
            let attributes = [
                size("reqd_work_group_size", metadata.required_workgroup_size),
                size("work_group_size_hint", metadata.workgroup_size_hint),
                metadata
                    .vec_type_hint
                    .as_ref()
                    .map(|hint| format!("vec_type_hint({hint})")),
            ];
            Value::text(
                attributes
                    .into_iter()
                    .flatten()
                    .collect::<Vec<_>>()
                    .join(" "),
            )
        }
        _ => return Err(CL_INVALID_VALUE),
    })
}

pub(crate) fn argument_info(id: Id<Kernel>, index: u32, name: cl_kernel_arg_info) -> Result<Value> {
    let kernel = id.get()?;
    let argument = kernel.declared(index)?;
    let text = |text: &Option<String>| {
        text.as_ref()
            .map(Value::text)
            .ok_or(CL_KERNEL_ARG_INFO_NOT_AVAILABLE)
    };
    Ok(match name {
        CL_KERNEL_ARG_NAME if kernel.program.withholds_argument_names() => {
            return Err(CL_KERNEL_ARG_INFO_NOT_AVAILABLE);
        }
        CL_KERNEL_ARG_NAME => text(&argument.name)?,
        CL_KERNEL_ARG_TYPE_NAME => text(&argument.type_name)?,
        CL_KERNEL_ARG_ADDRESS_QUALIFIER => {
            Value::from(match (argument.kind, argument.address_space) {
                (ArgumentKind::Image | ArgumentKind::Pipe, _) | (_, Some(AddressSpace::Global)) => {
                    CL_KERNEL_ARG_ADDRESS_GLOBAL
                }
                (ArgumentKind::GlobalBuffer, Some(AddressSpace::Constant)) => {
                    CL_KERNEL_ARG_ADDRESS_CONSTANT
                }
                (_, Some(AddressSpace::Local)) => CL_KERNEL_ARG_ADDRESS_LOCAL,
                _ => CL_KERNEL_ARG_ADDRESS_PRIVATE,
            })
        }
        CL_KERNEL_ARG_ACCESS_QUALIFIER => Value::from(match argument.access {
            Some(Access::ReadOnly) => CL_KERNEL_ARG_ACCESS_READ_ONLY,
            Some(Access::WriteOnly) => CL_KERNEL_ARG_ACCESS_WRITE_ONLY,
            Some(Access::ReadWrite) => CL_KERNEL_ARG_ACCESS_READ_WRITE,
            None => CL_KERNEL_ARG_ACCESS_NONE,
        }),
        CL_KERNEL_ARG_TYPE_QUALIFIER => {
            let qualifiers = [
                (argument.is_const, CL_KERNEL_ARG_TYPE_CONST),
                (argument.is_restrict, CL_KERNEL_ARG_TYPE_RESTRICT),
                (argument.is_volatile, CL_KERNEL_ARG_TYPE_VOLATILE),
                (argument.is_pipe, CL_KERNEL_ARG_TYPE_PIPE),
            ];
            qualifiers
                .iter()
                .filter_map(|&(present, bit)| present.then_some(bit))
                .map(cl_bitfield::from)
                .sum::<cl_bitfield>()
                .into()
        }
        _ => return Err(CL_INVALID_VALUE),
    })
}

pub(crate) fn work_group_info(
    id: Id<Kernel>,
    device: Id<Device>,
    name: cl_kernel_work_group_info,
) -> Result<Value> {
    let kernel = id.get()?;
    let info = kernel.function_for(&device)?.work_group_info();
    Ok(match name {
        CL_KERNEL_WORK_GROUP_SIZE => (info.max_size as usize).into(),
        CL_KERNEL_COMPILE_WORK_GROUP_SIZE => Value::array(
            info.required_size
                .unwrap_or_default()
                .map(|size| size as usize),
        ),
        CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE => (info.wave_size as usize).into(),
        CL_KERNEL_PRIVATE_MEM_SIZE => u64::from(info.private_size).into(),
        CL_KERNEL_LOCAL_MEM_SIZE => {
            let add = |total: u64, argument: &Argument| match argument {
                Argument::Shared(size) => total.saturating_add(*size),
                _ => total,
            };
            kernel
                .arguments
                .lock()
                .iter()
                .fold(info.shared_memory_size.into(), add)
                .into()
        }
        _ => return Err(CL_INVALID_VALUE),
    })
}

/// A subgroup is a wave.
pub(crate) fn sub_group_info(
    id: Id<Kernel>,
    device: Id<Device>,
    name: cl_kernel_sub_group_info,
    input_size: usize,
    input: In<c_void>,
) -> Result<Value> {
    let kernel = id.get()?;
    let info = kernel.function_for(&device)?.work_group_info();
    let (wave, most) = (info.wave_size as usize, info.max_size as usize);
    let product = |most_axes: usize| {
        let (sizes, axes) = (input.cast::<usize>(), input_size / size_of::<usize>());
        require(
            (1..=most_axes).contains(&axes) && input_size.is_multiple_of(size_of::<usize>()),
            CL_INVALID_VALUE,
        )?;
        Result::Ok(
            sizes
                .list(axes as u32)?
                .iter()
                .fold(1usize, |items, &size| items.saturating_mul(size)),
        )
    };
    Ok(match name {
        CL_KERNEL_MAX_SUB_GROUP_SIZE_FOR_NDRANGE => product(3)?.min(wave).into(),
        CL_KERNEL_SUB_GROUP_COUNT_FOR_NDRANGE => product(3)?.div_ceil(wave).into(),
        CL_KERNEL_LOCAL_SIZE_FOR_SUB_GROUP_COUNT => match product(1)?.saturating_mul(wave) {
            items if (1..=most).contains(&items) => Value::Axes([items, 1, 1]),
            _ => Value::Axes([0; 3]),
        },
        CL_KERNEL_MAX_NUM_SUB_GROUPS => most.div_ceil(wave).into(),
        CL_KERNEL_COMPILE_NUM_SUB_GROUPS => 0usize.into(),
        _ => return Err(CL_INVALID_VALUE),
    })
}
