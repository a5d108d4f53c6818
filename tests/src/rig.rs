//! What a case works with: a context, a stream, typed buffers and launches.

use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Result, ensure};
use bytemuck::{Pod, Zeroable, bytes_of, cast_slice_mut};
use ironstone_code_object::TargetId;
use ironstone_core::{
    Address, Allocation, Context, Device, Fill, Function, Grid, Launch, MemoryKind, Module,
    Operation, Priority, Stream, Transfer,
};

use crate::program::{Program, Variant};

/// What a buffer holds where nothing has been written.
pub(crate) const UNWRITTEN: u8 = 0xcd;
/// The bytes on each side of a buffer that must stay [`UNWRITTEN`].
const GUARD: u64 = 256;

pub(crate) struct Rig {
    pub(crate) context: Arc<Context>,
    pub(crate) device: Arc<dyn Device>,
    pub(crate) variant: Variant,
    pub(crate) prebuilt: Option<PathBuf>,
    stream: OnceLock<ironstone_core::Result<Stream>>,
}

/// Device memory for `length` values.
pub(crate) struct Buffer<T> {
    allocation: Allocation,
    length: usize,
    element: PhantomData<T>,
}

impl<T> Buffer<T> {
    pub(crate) fn address(&self) -> Address {
        self.allocation.address() + GUARD
    }

    pub(crate) fn size(&self) -> u64 {
        (self.length * size_of::<T>()) as u64
    }
}

pub(crate) trait Argument {
    fn set(&self, launch: &mut Launch, index: usize) -> ironstone_core::Result<()>;
}

impl<T: Pod> Argument for T {
    fn set(&self, launch: &mut Launch, index: usize) -> ironstone_core::Result<()> {
        launch.set_argument(index, bytes_of(self))
    }
}

impl<T> Argument for Buffer<T> {
    fn set(&self, launch: &mut Launch, index: usize) -> ironstone_core::Result<()> {
        self.address().set(launch, index)
    }
}

/// A `local` pointer argument to this many bytes.
pub(crate) struct Local(pub(crate) u64);

impl Argument for Local {
    fn set(&self, launch: &mut Launch, index: usize) -> ironstone_core::Result<()> {
        launch.set_shared_argument(index, self.0)
    }
}

pub(crate) fn launch_of(
    function: &Arc<Function>,
    grid: Grid,
    arguments: &[&dyn Argument],
) -> Result<Launch> {
    let mut launch = Launch::new(function.clone(), grid)?;
    for (index, argument) in arguments.iter().enumerate() {
        argument.set(&mut launch, index)?;
    }
    Ok(launch)
}

/// Queues an operation that names only the runtime's own allocations.
pub(crate) fn submit(stream: &Stream, operation: impl Into<Operation>) -> Result<()> {
    // SAFETY: the runtime keeps its allocations until the work on them has ended.
    Ok(unsafe { stream.submit(&operation.into()) }?)
}

impl Rig {
    pub(crate) fn new(
        device: Arc<dyn Device>,
        isa: Option<&str>,
        variant: Variant,
        prebuilt: Option<&Path>,
    ) -> Result<Self> {
        Ok(Self {
            context: match isa {
                Some(isa) => Context::with_isa(device.clone(), isa)?,
                None => Context::new(device.clone()),
            },
            device,
            variant,
            prebuilt: prebuilt.map(Path::to_owned),
            stream: OnceLock::new(),
        })
    }

    /// Another rig on the same device, which shares no failure with this one.
    pub(crate) fn afresh(&self) -> Result<Self> {
        self.afresh_as(self.context.info().isa())
    }

    /// The same, for one of the device's ISAs.
    pub(crate) fn afresh_as(&self, isa: &str) -> Result<Self> {
        Self::new(
            self.device.clone(),
            Some(isa),
            self.variant,
            self.prebuilt.as_deref(),
        )
    }

    pub(crate) fn target(&self) -> Result<TargetId> {
        Ok(self.context.info().isa().parse()?)
    }

    pub(crate) fn new_stream(&self) -> ironstone_core::Result<Stream> {
        Stream::new(&self.context, Priority::Normal)
    }

    /// The stream that the other methods use.
    pub(crate) fn stream(&self) -> Result<&Stream> {
        let stream = self.stream.get_or_init(|| self.new_stream());
        Ok(stream.as_ref().map_err(Clone::clone)?)
    }

    pub(crate) fn load(&self, program: &Program) -> Result<Module> {
        let object = program.build(self.target()?, self.variant, self.prebuilt.as_deref())?;
        Ok(Module::load(&self.context, &object)?)
    }

    pub(crate) fn kernel(&self, program: &Program, name: &str) -> Result<Arc<Function>> {
        Ok(self.load(program)?.function(name)?)
    }

    /// Runs an operation to its end, so that it may name the caller's memory.
    pub(crate) fn run(&self, operation: impl Into<Operation>) -> Result<()> {
        // SAFETY: cases name only memory that they hold for the length of this call.
        Ok(unsafe { self.stream()?.run(&operation.into()) }?)
    }

    /// A buffer of [`UNWRITTEN`] bytes.
    pub(crate) fn output<T>(&self, length: usize) -> Result<Buffer<T>> {
        let size = (length * size_of::<T>()) as u64 + 2 * GUARD;
        let allocation = self.context.allocate(size, MemoryKind::Device)?;
        self.run(Fill::linear(allocation.address(), size, &[UNWRITTEN])?)?;
        Ok(Buffer {
            allocation,
            length,
            element: PhantomData,
        })
    }

    pub(crate) fn upload<T: Pod>(&self, values: &[T]) -> Result<Buffer<T>> {
        let buffer = self.output(values.len())?;
        self.write_at(buffer.address(), values)?;
        Ok(buffer)
    }

    pub(crate) fn write_at<T: Pod>(&self, address: Address, values: &[T]) -> Result<()> {
        self.run(Transfer::linear(
            address,
            values.as_ptr() as Address,
            size_of_val(values) as u64,
        ))
    }

    pub(crate) fn read_at<T: Pod>(&self, address: Address, length: usize) -> Result<Vec<T>> {
        let mut values = vec![Zeroable::zeroed(); length];
        let bytes: &mut [u8] = cast_slice_mut(&mut values);
        self.run(Transfer::linear(
            bytes.as_mut_ptr() as Address,
            address,
            bytes.len() as u64,
        ))?;
        Ok(values)
    }

    /// The buffer's values. It is an error if anything was written just outside it.
    pub(crate) fn read<T: Pod>(&self, buffer: &Buffer<T>) -> Result<Vec<T>> {
        for guard in [buffer.address() - GUARD, buffer.address() + buffer.size()] {
            let bytes = self.read_at::<u8>(guard, GUARD as usize)?;
            ensure!(
                bytes == [UNWRITTEN; GUARD as usize],
                "a write went outside the buffer"
            );
        }
        self.read_at(buffer.address(), buffer.length)
    }

    pub(crate) fn launch(
        &self,
        function: &Arc<Function>,
        grid: Grid,
        arguments: &[&dyn Argument],
    ) -> Result<()> {
        submit(self.stream()?, launch_of(function, grid, arguments)?)
    }

    /// Runs `kernel(const In *, Out *)` with one work-item for each input.
    pub(crate) fn map<In: Pod, Out: Pod>(
        &self,
        program: &Program,
        name: &str,
        work_group: u32,
        inputs: &[In],
    ) -> Result<Vec<Out>> {
        let (input, output) = (self.upload(inputs)?, self.output(inputs.len())?);
        let grid = Grid::linear(inputs.len() as u64, work_group);
        self.launch(&self.kernel(program, name)?, grid, &[&input, &output])?;
        self.read(&output)
    }
}
