//! Launches: their validation, and the packing of declared and hidden arguments.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use ironstone_code_object::{self as code_object, Argument, ArgumentKind};
use smallvec::SmallVec;

use crate::queue::Queue;
use crate::services::{self, PrintfBuffer};
use crate::{
    Address, CodeObject, Command, Context, Dispatch, Error, Features, Function, Limit, MemoryKind,
    Origin, Result, Span, Tick, trace,
};

/// The work-items of a launch. Axes past `dimensions` have sizes of 1 and offsets of 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    pub dimensions: u8,
    /// Work-items, not workgroups.
    pub size: [u64; 3],
    pub work_group: [u32; 3],
    /// Added to each work-item's global ID.
    pub offset: [u64; 3],
}

impl Grid {
    /// `size` work-items in a row.
    pub fn linear(size: u64, work_group: u32) -> Self {
        Self {
            dimensions: 1,
            size: [size, 1, 1],
            work_group: [work_group, 1, 1],
            offset: [0; 3],
        }
    }

    /// `count` whole workgroups on each of three axes.
    pub fn of_work_groups(count: [u32; 3], work_group: [u32; 3]) -> Self {
        Self {
            dimensions: 3,
            size: std::array::from_fn(|i| u64::from(count[i]) * u64::from(work_group[i])),
            work_group,
            offset: [0; 3],
        }
    }

    /// Whether the last workgroup of some axis is smaller than the others.
    pub fn has_partial_groups(&self) -> bool {
        has_partial_groups(self.size, self.work_group)
    }

    pub(crate) fn work_groups(&self) -> u64 {
        work_groups(self.size, self.work_group)
    }

    fn check(&self, function: &Function) -> Result<()> {
        let (info, group) = (function.work_group_info(), self.work_group);
        let invalid = |reason: String| {
            let name = &function.metadata().name;
            Err(Error::InvalidWorkGroupSize(format!(
                "{group:?} for kernel `{name}`, {reason}"
            )))
        };
        let items = group.iter().fold(1u32, |n, &axis| n.saturating_mul(axis));
        if items == 0 || items > info.max_size {
            return invalid(format!("which takes 1 to {} work-items", info.max_size));
        }
        if let Some(required) = info.required_size.filter(|&required| required != group) {
            return invalid(format!("which requires {required:?}"));
        }
        let in_range = |&size: &u64| (1..=u32::MAX.into()).contains(&size);
        if !self.size.iter().all(in_range) || !(1..=3).contains(&self.dimensions) {
            return Err(Error::InvalidGridSize(format!(
                "{:?} work-items; each of 1 to 3 axes takes 1 to {}",
                self.size,
                u32::MAX
            )));
        }
        let target = function.code_object().target();
        let most = target.processor().max_work_groups();
        if (0..3).any(|axis| self.size[axis] > most[axis] * u64::from(group[axis])) {
            return Err(Error::InvalidGridSize(format!(
                "{:?} work-items in workgroups of {group:?}; {target} takes {} workgroups on the second and third axes",
                self.size, most[1]
            )));
        }
        if function.metadata().uniform_workgroup_size && self.has_partial_groups() {
            return invalid(format!("which needs it to divide {:?}", self.size));
        }
        Ok(())
    }
}

/// Whether workgroups of `work_group` leave a remainder on some axis of `size` work-items.
#[inline]
pub fn has_partial_groups(size: [impl Into<u64>; 3], work_group: [impl Into<u64>; 3]) -> bool {
    let mut axes = size.into_iter().zip(work_group);
    axes.any(|(size, group)| !size.into().is_multiple_of(group.into()))
}

/// How many workgroups of `work_group`, whole or not, hold `size` work-items.
#[inline]
pub(crate) fn work_groups(size: [impl Into<u64>; 3], work_group: [impl Into<u64>; 3]) -> u64 {
    let axes = size.into_iter().zip(work_group);
    let counts = axes.map(|(size, group)| size.into().div_ceil(group.into()));
    counts.fold(1, u64::saturating_mul)
}

/// The layout of a kernel's argument block, and the services that its hidden part asks for.
pub(crate) struct HiddenArguments {
    /// Where the declared arguments end.
    start: usize,
    hostcall: bool,
    heap: bool,
    printf: bool,
}

impl HiddenArguments {
    pub(crate) fn of(kernel: &code_object::Kernel, object: &CodeObject) -> Self {
        let has = |kind| kernel.hidden_arguments.iter().any(|a| a.kind == kind);
        let ends = kernel.arguments.iter().map(|argument| slot(argument).end);
        Self {
            start: ends.max().unwrap_or(0),
            hostcall: has(ArgumentKind::HiddenHostcallBuffer),
            heap: has(ArgumentKind::HiddenHeapV1),
            printf: has(ArgumentKind::HiddenPrintfBuffer) && !object.printf_formats().is_empty(),
        }
    }
}

fn slot(argument: &Argument) -> std::ops::Range<usize> {
    argument.offset as usize..argument.offset as usize + argument.size as usize
}

/// Stores `value` in a slot of any size.
#[inline]
fn store(slot: &mut [u8], value: u64) {
    match slot.len() {
        2 => slot.copy_from_slice(&(value as u16).to_le_bytes()),
        4 => slot.copy_from_slice(&(value as u32).to_le_bytes()),
        8 => slot.copy_from_slice(&value.to_le_bytes()),
        _ => slot
            .iter_mut()
            .zip(value.to_le_bytes())
            .for_each(|(to, from)| *to = from),
    }
}

/// A validated launch with its arguments, which start as zeros.
#[derive(Clone)]
pub struct Launch {
    function: Arc<Function>,
    grid: Grid,
    shared_memory_size: u32,
    cooperative: bool,
    device_queue: [Address; 2],
    needs_host_calls: bool,
    arguments: SmallVec<[u8; 512]>,
}

impl Launch {
    #[inline]
    pub fn new(function: Arc<Function>, grid: Grid) -> Result<Self> {
        grid.check(&function)?;
        let mut launch = Self {
            grid,
            shared_memory_size: 0,
            cooperative: false,
            device_queue: [0; 2],
            needs_host_calls: true,
            arguments: SmallVec::from_elem(0, function.hidden.start),
            function,
        };
        launch.add_shared_memory(launch.function.work_group_info().shared_memory_size.into())?;
        Ok(launch)
    }

    pub fn function(&self) -> &Arc<Function> {
        &self.function
    }

    pub fn grid(&self) -> &Grid {
        &self.grid
    }

    pub fn is_cooperative(&self) -> bool {
        self.cooperative
    }

    pub fn arguments(&self) -> &[u8] {
        &self.arguments
    }

    /// The declared arguments, laid out as the kernel reads them.
    pub fn arguments_mut(&mut self) -> &mut [u8] {
        &mut self.arguments
    }

    /// Sets a declared argument from exactly its size in bytes.
    #[inline]
    pub fn set_argument(&mut self, index: usize, value: &[u8]) -> Result<()> {
        let slot = slot(self.argument(index)?);
        if slot.len() != value.len() {
            return Err(Error::InvalidValue(format!(
                "argument {index} of kernel `{}` has {} bytes, not {}",
                self.function.metadata().name,
                slot.len(),
                value.len()
            )));
        }
        self.arguments[slot].copy_from_slice(value);
        Ok(())
    }

    /// Points a `__local` pointer argument at `size` new bytes of shared memory.
    pub fn set_shared_argument(&mut self, index: usize, size: u64) -> Result<()> {
        let argument = self.argument(index)?;
        if argument.kind != ArgumentKind::DynamicSharedPointer {
            return Err(Error::InvalidValue(format!(
                "argument {index} is not a pointer to shared memory"
            )));
        }
        let (slot, alignment) = (slot(argument), argument.pointee_align.unwrap_or(16).max(1));
        let end = u64::from(self.shared_memory_size);
        let start = end.next_multiple_of(alignment.into());
        self.add_shared_memory(size.saturating_add(start - end))?;
        store(&mut self.arguments[slot], start);
        Ok(())
    }

    /// Gives each workgroup `size` more bytes of shared memory, after those that it has.
    #[inline]
    pub fn add_shared_memory(&mut self, size: u64) -> Result<()> {
        let total = size.saturating_add(self.shared_memory_size.into());
        let available = self.function.work_group_info().available_shared_memory_size;
        if total > available.into() {
            return Err(Error::OutOfResources(format!(
                "kernel `{}` needs {total} bytes of shared memory, and the device has {available}",
                self.function.metadata().name
            )));
        }
        self.shared_memory_size = total as u32;
        Ok(())
    }

    /// Names the queue to which the kernel adds kernels by default, and its own record there.
    pub fn set_device_queue(&mut self, queue: Address, parent: Address) {
        self.device_queue = [queue, parent];
    }

    /// Lets it run on a device that has no host calls. OpenCL C makes none, but its unoptimised
    /// kernels ask for the buffer all the same.
    pub fn make_host_calls_optional(&mut self) {
        self.needs_host_calls = false;
    }

    /// Asks for all workgroups to be resident at once, so that they can wait for each other.
    pub fn make_cooperative(&mut self) -> Result<()> {
        let device = self.function.context().info();
        if !device.features.contains(Features::COOPERATIVE_LAUNCH) {
            return Err(Error::NotSupported(format!(
                "cooperative launches on {}",
                device.name
            )));
        }
        let groups = self.grid.work_groups();
        let fixed = self.function.work_group_info().shared_memory_size;
        let (size, dynamic) = (
            self.grid.work_group.iter().product(),
            self.shared_memory_size - fixed,
        );
        let resident = self.function.resident_work_groups(size, dynamic.into());
        if groups > u64::from(device.compute_units) * u64::from(resident) {
            return Err(Error::OutOfResources(format!(
                "{groups} workgroups cannot all be resident on {} compute units",
                device.compute_units
            )));
        }
        self.cooperative = true;
        Ok(())
    }

    fn argument(&self, index: usize) -> Result<&Argument> {
        let kernel = self.function.metadata();
        kernel.arguments.get(index).ok_or_else(|| {
            Error::InvalidValue(format!("kernel `{}` has no argument {index}", kernel.name))
        })
    }

    pub(crate) fn check_context(&self, context: &Context) -> Result<()> {
        if Arc::ptr_eq(&self.function.context().device, &context.device) {
            return Ok(());
        }
        Err(Error::InvalidValue(
            "the kernel was loaded on another device than the stream's".into(),
        ))
    }

    /// Has the backend build the kernel for this launch now.
    pub(crate) fn prepare(&self) -> Result<()> {
        let dispatch = self.describe(&self.arguments, self.private_size()?);
        self.function.kernel.prepare(&dispatch)
    }

    pub(crate) fn may_wait(&self) -> bool {
        let dispatch = |private_size| self.describe(&self.arguments, private_size);
        (self.private_size()).is_ok_and(|size| self.function.kernel.may_wait(&dispatch(size)))
    }

    pub(crate) fn work(&self) -> trace::Work {
        trace::Work::Kernel {
            kernel: self.function.metadata.clone(),
            grid: self.grid,
            shared_memory: self.shared_memory_size,
        }
    }

    pub(crate) fn prints(&self) -> bool {
        self.function.hidden.printf || self.function.hidden.hostcall
    }

    /// Whether [`execute`](Self::execute) waits for the kernel, to which it lends memory.
    pub(crate) fn needs_host(&self) -> bool {
        self.function.hidden.printf || self.cooperative
    }

    /// # Safety
    /// The caller is the queue's only submitter, and has the promise of `Stream::submit`.
    pub(crate) unsafe fn execute(&self, queue: &Queue) -> Result<()> {
        if !self.needs_host() {
            // SAFETY: the caller's promise is the same.
            return unsafe { self.dispatch(queue, 0, 0) }.map(drop);
        }
        let context = &queue.context;
        let printf = self
            .function
            .hidden
            .printf
            .then(|| PrintfBuffer::take(queue))
            .transpose()?;
        let barrier = self
            .cooperative
            .then(|| services::grid_barrier(context, &self.grid))
            .transpose()?;
        let printf_buffer = printf.as_ref().map_or(0, PrintfBuffer::address);
        let grid_barrier = barrier.as_ref().map_or(0, |memory| memory.address());
        // SAFETY: as above, and both loans are kept until the kernel has ended.
        let result = queue.finish(unsafe { self.dispatch(queue, printf_buffer, grid_barrier) }?);
        if let Some(buffer) = printf {
            let object = self.function.code_object();
            buffer.print(queue, object.printf_formats_for(&self.function.metadata));
        }
        result
    }

    unsafe fn dispatch(
        &self,
        queue: &Queue,
        printf_buffer: Address,
        grid_barrier: Address,
    ) -> Result<Tick> {
        let function = &*self.function;
        let address_of = |service| match service {
            ArgumentKind::HiddenPrintfBuffer => Ok(printf_buffer),
            ArgumentKind::HiddenMultigridSyncArg => Ok(grid_barrier),
            ArgumentKind::HiddenHostcallBuffer => match services::hostcall_buffer(queue) {
                Err(Error::NotSupported(_)) if !self.needs_host_calls => Ok(0),
                result => result,
            },
            _ => services::heap(queue),
        };
        let mut arguments = SmallVec::new();
        let private_size = self.pack(address_of, &mut arguments)?;
        let command = Command::Dispatch(self.describe(&arguments, private_size));
        // The kernel may call the host, or fault, before its tick is known.
        queue.launched.note(function.number, Tick::MAX);
        if function.hidden.hostcall {
            queue.last_hostcall_tick.store(Tick::MAX, Ordering::SeqCst);
            services::expect_hostcalls(queue);
        }
        // SAFETY: the caller vouches for the arguments, and the module outlives its dispatches.
        let result = unsafe { queue.send(&command) };
        queue.launched.note(function.number, queue.last_tick());
        if function.hidden.hostcall {
            let last = &queue.last_hostcall_tick;
            last.store(queue.last_tick(), Ordering::Release);
        }
        result
    }

    /// Whether it needs nothing of the host, and is the same each time that it is submitted.
    pub(crate) fn is_self_contained(&self) -> bool {
        let has_stack = self.function.work_group_info().uses_dynamic_stack;
        let hidden = &self.function.hidden;
        !(self.needs_host() || hidden.hostcall || hidden.heap || has_stack)
    }

    /// Makes the empty `arguments` the whole kernarg segment, and returns a work-item's scratch.
    #[inline]
    pub(crate) fn pack(
        &self,
        address_of_service: impl Fn(ArgumentKind) -> Result<Address>,
        arguments: &mut SmallVec<[u8; 1024]>,
    ) -> Result<u32> {
        let kernel = self.function.metadata();
        arguments.extend_from_slice(&self.arguments);
        if Span::any_is_aliased() {
            self.translate_host_pointers(arguments);
        }
        let hidden_size = (kernel.kernarg_segment_size as usize).saturating_sub(arguments.len());
        for part in (0..hidden_size).step_by(256) {
            arguments.extend_from_slice(&[0; 256][..(hidden_size - part).min(256)]);
        }
        for argument in &kernel.hidden_arguments {
            let value = match argument.kind {
                ArgumentKind::HiddenPrintfBuffer
                | ArgumentKind::HiddenMultigridSyncArg
                | ArgumentKind::HiddenHostcallBuffer
                | ArgumentKind::HiddenHeapV1 => address_of_service(argument.kind)?,
                kind => self.hidden_value(kind),
            };
            store(&mut arguments[slot(argument)], value);
        }
        self.private_size()
    }

    /// Replaces the host's pointers to pinned and registered memory with the device's.
    ///
    /// On AMD's GPUs pinned memory has one address, so programs also put pointers to it in the
    /// structures and lambdas that they pass by value. Those have no metadata, and are known by value.
    fn translate_host_pointers(&self, arguments: &mut [u8]) {
        let context = self.function.context();
        for argument in &self.function.metadata().arguments {
            let is_pointer = argument.kind == ArgumentKind::GlobalBuffer;
            let may_hold_pointers = argument.kind == ArgumentKind::ByValue
                && argument.offset.is_multiple_of(8)
                && !context.info().unified_addressing;
            if !is_pointer && !may_hold_pointers {
                continue;
            }
            for word in arguments[slot(argument)].as_chunks_mut().0 {
                if let Some((address, origin)) = Span::on_device(u64::from_le_bytes(*word), context)
                    && (is_pointer || origin == Origin::Allocated(MemoryKind::Pinned))
                {
                    *word = address.to_le_bytes();
                }
            }
        }
    }

    #[inline]
    fn private_size(&self) -> Result<u32> {
        let context = self.function.context();
        let info = self.function.work_group_info();
        let stack = match info.uses_dynamic_stack {
            true => context.limit(Limit::StackSize) as u32,
            false => 0,
        };
        let (needed, most) = (info.private_size, context.info().max_private_size);
        if needed > most {
            return Err(Error::OutOfResources(format!(
                "kernel `{}` needs {needed} bytes of scratch for each work-item, over {most}",
                self.function.metadata().name
            )));
        }
        Ok(needed.saturating_add(stack).min(most))
    }

    #[inline]
    pub(crate) fn describe<'a>(&'a self, arguments: &'a [u8], private_size: u32) -> Dispatch<'a> {
        Dispatch {
            kernel: &*self.function.kernel,
            dimensions: self.grid.dimensions,
            grid: self.grid.size.map(|size| size as u32),
            work_group: self.grid.work_group.map(|size| size as u16),
            shared_memory_size: self.shared_memory_size,
            private_size,
            arguments,
            cooperative: self.cooperative,
        }
    }

    /// The hidden arguments that the launch itself holds. The rest are zero, until a backend
    /// fills in those that describe its hardware queue.
    #[inline]
    fn hidden_value(&self, kind: ArgumentKind) -> u64 {
        use ArgumentKind::*;
        let grid = &self.grid;
        let full_groups = |i: usize| u64::from(grid.size[i] as u32 / grid.work_group[i]);
        let remainder = |i: usize| u64::from(grid.size[i] as u32 % grid.work_group[i]);
        let fixed_shared = self.function.work_group_info().shared_memory_size;
        match kind {
            HiddenGlobalOffsetX => grid.offset[0],
            HiddenGlobalOffsetY => grid.offset[1],
            HiddenGlobalOffsetZ => grid.offset[2],
            HiddenBlockCountX => full_groups(0),
            HiddenBlockCountY => full_groups(1),
            HiddenBlockCountZ => full_groups(2),
            HiddenGroupSizeX => grid.work_group[0].into(),
            HiddenGroupSizeY => grid.work_group[1].into(),
            HiddenGroupSizeZ => grid.work_group[2].into(),
            HiddenRemainderX => remainder(0),
            HiddenRemainderY => remainder(1),
            HiddenRemainderZ => remainder(2),
            HiddenDefaultQueue => self.device_queue[0],
            HiddenCompletionAction => self.device_queue[1],
            HiddenGridDims => grid.dimensions.into(),
            HiddenDynamicLdsSize => (self.shared_memory_size - fixed_shared).into(),
            _ => 0,
        }
    }
}
