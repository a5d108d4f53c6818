//! The ways to launch a kernel.

mod described;

use std::cell::RefCell;
use std::ffi::{c_int, c_uint};
use std::mem::ManuallyDrop;

use ironstone_core::{Error, Grid, Launch, Operation, messages};
use smallvec::SmallVec;

use crate::abi::{Dim3, Handle, In, Out, require};
use crate::device::Device;
use crate::entry;
use crate::error::{Code, Result};
use crate::event::EVENTS;
use crate::function::{self, FUNCTIONS};
use crate::stream::Stream;
use crate::work::{Call, Work};

const EXTRA_BUFFER: u64 = 1;
const EXTRA_BUFFER_SIZE: u64 = 2;
const EXTRA_END: u64 = 3;

/// The most bytes of arguments that `hipSetupArgument` gathers.
const MAX_ARGUMENT_BYTES: usize = 1 << 16;

/// A C array of pointers to values.
pub(crate) type Pointers = In<In<u8>>;

/// Where a launch's arguments are.
#[derive(Clone, Copy)]
pub(crate) enum Arguments<'a> {
    Separate(Pointers),
    /// As the kernel reads them.
    Packed(&'a [u8]),
}

impl Arguments<'_> {
    /// From the `kernelParams` and `extra` of the module API, of which at most one is given.
    pub(crate) fn either(separate: Pointers, extra: Pointers) -> Result<Self> {
        if extra.is_null() {
            return Ok(Self::Separate(separate));
        }
        require(separate.is_null())?;
        let (mut buffer, mut size) = (In::NULL, 0);
        for key in (0..).step_by(2) {
            match extra.at(key)?.address() {
                EXTRA_BUFFER => buffer = extra.at(key + 1)?,
                EXTRA_BUFFER_SIZE => size = extra.at(key + 1)?.cast::<usize>().read()?,
                EXTRA_END | 0 => break,
                _ => return Err(Code::InvalidValue),
            }
        }
        Ok(Self::Packed(buffer.bytes(size)?))
    }

    #[inline]
    fn pack(self, launch: &mut Launch) -> Result {
        match self {
            Self::Separate(pointers) => {
                for index in 0..launch.function().metadata().arguments.len() {
                    let size = launch.function().metadata().arguments[index].size;
                    launch.set_argument(index, pointers.at(index)?.bytes(size as usize)?)?;
                }
            }
            Self::Packed(bytes) => {
                let block = launch.arguments_mut();
                require(block.is_empty() || !bytes.is_empty())?;
                // A struct's trailing padding makes it longer than the arguments.
                let length = block.len().min(bytes.len());
                block[..length].copy_from_slice(&bytes[..length]);
            }
        }
        Ok(())
    }
}

/// Everything that describes a launch but its stream.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub(crate) function: u64,
    pub(crate) grid: Grid,
    pub(crate) shared_memory: u64,
    pub(crate) arguments: Arguments<'a>,
    pub(crate) cooperative: bool,
}

impl<'a> Request<'a> {
    #[inline]
    pub(crate) fn new(
        function: u64,
        blocks: Dim3,
        block: Dim3,
        shared_memory: u64,
        arguments: Arguments<'a>,
    ) -> Self {
        Self {
            function,
            grid: Grid::of_work_groups(blocks.into(), block.into()),
            shared_memory,
            arguments,
            cooperative: false,
        }
    }

    #[inline]
    pub(crate) fn prepare(&self, device: &Device) -> Result<Work> {
        let function = function::resolve(self.function, device)?;
        let mut launch =
            Launch::new(function, self.grid).map_err(|error| self.refusal(error, device))?;
        launch
            .add_shared_memory(self.shared_memory)
            .or(Err(Code::InvalidValue))?;
        self.arguments.pack(&mut launch)?;
        if self.cooperative {
            make_cooperative(&mut launch)?;
        }
        Ok(Work {
            operation: Operation::Launch(launch),
            call: Call::Kernel {
                function: self.function,
                shared_memory: self.shared_memory as u32,
            },
        })
    }

    /// The code that AMD's runtime gives for a launch of the wrong shape.
    #[cold]
    fn refusal(&self, error: Error, device: &Device) -> Code {
        let threads = self
            .grid
            .work_group
            .iter()
            .fold(1u32, |n, &axis| n.saturating_mul(axis));
        let (is_empty, is_too_wide) = (
            self.grid.size.contains(&0),
            threads > device.info().max_work_group_size,
        );
        match error {
            // HIP 7 exchanged these two codes.
            _ if is_empty || threads == 0 || is_too_wide => {
                match is_too_wide == entry::is_hip_7() {
                    true => Code::InvalidConfiguration,
                    false => Code::InvalidValue,
                }
            }
            Error::InvalidWorkGroupSize(_) if self.grid.has_partial_groups() => Code::InvalidValue,
            Error::InvalidWorkGroupSize(_) => {
                messages::print_once(error.to_string());
                Code::LaunchFailure
            }
            error => error.into(),
        }
    }

    #[inline]
    fn launch(&self, stream: Handle) -> Result {
        let stream = Stream::get(stream)?;
        stream.enqueue(&self.prepare(stream.device)?)
    }

    /// Records `start` before the kernel and `stop` after it. Either may be null.
    fn launch_between(&self, stream: Handle, start: Handle, stop: Handle) -> Result {
        let event = |handle| (handle != 0).then(|| EVENTS.get(handle)).transpose();
        let (stream, start, stop) = (Stream::get(stream)?, event(start)?, event(stop)?);
        let work = self.prepare(stream.device)?;
        start.map_or(Ok(()), |start| start.record(&stream))?;
        stream.enqueue(&work)?;
        stop.map_or(Ok(()), |stop| stop.record(&stream))
    }
}

pub(crate) fn make_cooperative(launch: &mut Launch) -> Result {
    launch.make_cooperative().map_err(|error| match error {
        Error::OutOfResources(_) => Code::CooperativeLaunchTooLarge,
        error => error.into(),
    })
}

/// The module API has another code for a bad function.
fn in_module_api(function: Handle, launch: impl FnOnce() -> Result) -> Result {
    launch().map_err(|code| match code {
        Code::InvalidDeviceFunction if FUNCTIONS.get(function).is_err() => Code::InvalidHandle,
        code => code,
    })
}

/// What `<<<…>>>` holds, while the kernel's arguments are evaluated.
struct Configuration {
    blocks: Dim3,
    block: Dim3,
    shared_memory: u64,
    stream: Handle,
    arguments: Vec<u8>,
}

thread_local! {
    /// It has no destructor, so that it still works in static destructors. It is empty by then.
    static CONFIGURATIONS: RefCell<ManuallyDrop<SmallVec<[Configuration; 4]>>> =
        const { RefCell::new(ManuallyDrop::new(SmallVec::new_const())) };
}

fn pop_configuration() -> Result<Configuration> {
    let top = CONFIGURATIONS.with_borrow_mut(|stack| stack.pop());
    top.ok_or(Code::MissingConfiguration)
}

api!(
    fn __hipPushCallConfiguration(
        blocks: Dim3,
        block: Dim3,
        shared_memory: u64,
        stream: Handle,
    ) -> Result {
        let configuration = Configuration {
            blocks,
            block,
            shared_memory,
            stream,
            arguments: Vec::new(),
        };
        CONFIGURATIONS.with_borrow_mut(|stack| stack.push(configuration));
        Ok(())
    }

    fn __hipPopCallConfiguration(
        blocks: Out<Dim3>,
        block: Out<Dim3>,
        shared_memory: Out<u64>,
        stream: Out<Handle>,
    ) -> Result {
        let top = pop_configuration()?;
        blocks.write(top.blocks)?;
        block.write(top.block)?;
        shared_memory.write(top.shared_memory)?;
        stream.write(top.stream)
    }

    fn hipConfigureCall(blocks: Dim3, block: Dim3, shared_memory: u64, stream: Handle) -> Result {
        __hipPushCallConfiguration(blocks, block, shared_memory, stream)
    }

    fn hipSetupArgument(value: In<u8>, size: usize, offset: usize) -> Result {
        let end = offset.saturating_add(size);
        require(end <= MAX_ARGUMENT_BYTES)?;
        let value = value.bytes(size)?;
        CONFIGURATIONS.with_borrow_mut(|stack| {
            let arguments = &mut stack
                .last_mut()
                .ok_or(Code::MissingConfiguration)?
                .arguments;
            arguments.resize(arguments.len().max(end), 0);
            arguments[offset..end].copy_from_slice(value);
            Ok(())
        })
    }

    fn hipLaunchByPtr(function: u64) -> Result {
        let top = pop_configuration()?;
        let arguments = Arguments::Packed(&top.arguments);
        Request::new(
            function,
            top.blocks,
            top.block,
            top.shared_memory,
            arguments,
        )
        .launch(top.stream)
    }

    #[per_thread]
    #[hip7]
    #[hip7_per_thread]
    fn hipLaunchKernel(
        function: u64,
        blocks: Dim3,
        block: Dim3,
        arguments: Pointers,
        shared_memory: u64,
        stream: Handle,
    ) -> Result {
        let arguments = Arguments::Separate(arguments);
        Request::new(function, blocks, block, shared_memory, arguments).launch(stream)
    }

    /// Its one flag allows any order, of which launch order is one.
    #[hip7]
    fn hipExtLaunchKernel(
        function: u64,
        blocks: Dim3,
        block: Dim3,
        arguments: Pointers,
        shared_memory: u64,
        stream: Handle,
        start: Handle,
        stop: Handle,
        _flags: c_int,
    ) -> Result {
        let arguments = Arguments::Separate(arguments);
        let request = Request::new(function, blocks, block, shared_memory, arguments);
        request.launch_between(stream, start, stop)
    }

    #[per_thread]
    #[hip7]
    #[hip7_per_thread]
    fn hipLaunchCooperativeKernel(
        function: u64,
        blocks: Dim3,
        block: Dim3,
        arguments: Pointers,
        shared_memory: c_uint,
        stream: Handle,
    ) -> Result {
        let arguments = Arguments::Separate(arguments);
        let mut request = Request::new(function, blocks, block, shared_memory.into(), arguments);
        request.cooperative = true;
        request.launch(stream)
    }

    #[hip7]
    fn hipModuleLaunchKernel(
        function: Handle,
        blocks_x: c_uint,
        blocks_y: c_uint,
        blocks_z: c_uint,
        block_x: c_uint,
        block_y: c_uint,
        block_z: c_uint,
        shared_memory: c_uint,
        stream: Handle,
        separate: Pointers,
        extra: Pointers,
    ) -> Result {
        let (blocks, block) = (
            Dim3(blocks_x, blocks_y, blocks_z),
            Dim3(block_x, block_y, block_z),
        );
        let arguments = Arguments::either(separate, extra)?;
        let request = Request::new(function, blocks, block, shared_memory.into(), arguments);
        in_module_api(function, || request.launch(stream))
    }

    #[hip7]
    fn hipModuleLaunchCooperativeKernel(
        function: Handle,
        blocks_x: c_uint,
        blocks_y: c_uint,
        blocks_z: c_uint,
        block_x: c_uint,
        block_y: c_uint,
        block_z: c_uint,
        shared_memory: c_uint,
        stream: Handle,
        arguments: Pointers,
    ) -> Result {
        let (blocks, block) = (
            Dim3(blocks_x, blocks_y, blocks_z),
            Dim3(block_x, block_y, block_z),
        );
        in_module_api(function, || {
            hipLaunchCooperativeKernel(function, blocks, block, arguments, shared_memory, stream)
        })
    }

    /// The grid is in threads here, and need not be a multiple of the block.
    #[hip7]
    fn hipExtModuleLaunchKernel(
        function: Handle,
        threads_x: u32,
        threads_y: u32,
        threads_z: u32,
        block_x: u32,
        block_y: u32,
        block_z: u32,
        shared_memory: u64,
        stream: Handle,
        separate: Pointers,
        extra: Pointers,
        start: Handle,
        stop: Handle,
    ) -> Result {
        require(
            [block_x, block_y, block_z]
                .iter()
                .all(|&size| size <= i32::MAX as u32),
        )?;
        let block = Dim3(
            block_x.min(threads_x),
            block_y.min(threads_y),
            block_z.min(threads_z),
        );
        let arguments = Arguments::either(separate, extra)?;
        let mut request = Request::new(function, Dim3(1, 1, 1), block, shared_memory, arguments);
        request.grid.size = [threads_x, threads_y, threads_z].map(u64::from);
        in_module_api(function, || request.launch_between(stream, start, stop))
    }
);
