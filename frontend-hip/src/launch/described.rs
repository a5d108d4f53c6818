//! Launches that a struct describes.

use std::ffi::{c_int, c_uint};

use super::{Arguments, Pointers, Request, in_module_api};
use crate::abi::{Dim3, Handle, In, require};
use crate::device::Device;
use crate::error::{Code, Result};
use crate::graph::attributes::KernelAttributes;
use crate::stream::Stream;

const NO_WAIT_BEFORE: c_uint = 1;
const NO_WAIT_AFTER: c_uint = 2;

/// `hipLaunchParams`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Parameters {
    function: u64,
    blocks: Dim3,
    block: Dim3,
    arguments: Pointers,
    shared_memory: u64,
    stream: Handle,
}

/// `hipLaunchAttribute`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Attribute {
    name: c_int,
    value: [u64; 8],
}

/// `hipLaunchConfig_t` or, with 32 bits of shared memory, `HIP_LAUNCH_CONFIG`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Configuration<Size> {
    blocks: Dim3,
    block: Dim3,
    shared_memory: Size,
    stream: Handle,
    attributes: In<Attribute>,
    attribute_count: c_uint,
}

impl<Size: Copy + Into<u64>> Configuration<Size> {
    fn launch(self, function: u64, arguments: Arguments<'_>) -> Result {
        let mut attributes = KernelAttributes::default();
        for attribute in self.attributes.to_vec(self.attribute_count as usize)? {
            attributes.set(attribute.name, In::lend(&attribute.value).cast())?;
        }
        let shared_memory = self.shared_memory.into();
        let request = Request::new(function, self.blocks, self.block, shared_memory, arguments);
        let stream = Stream::get(self.stream)?;
        stream.enqueue(&attributes.applied_to(request.prepare(stream.device)?)?)
    }
}

api!(
    #[hip7]
    fn hipLaunchKernelExC(
        configuration: In<Configuration<u64>>,
        function: u64,
        arguments: Pointers,
    ) -> Result {
        (configuration.read()?).launch(function, Arguments::Separate(arguments))
    }

    #[hip7]
    fn hipDrvLaunchKernelEx(
        configuration: In<Configuration<u32>>,
        function: Handle,
        separate: Pointers,
        extra: Pointers,
    ) -> Result {
        let (configuration, arguments) =
            (configuration.read()?, Arguments::either(separate, extra)?);
        in_module_api(function, || configuration.launch(function, arguments))
    }

    /// One kernel on each of several devices. All are checked before any starts.
    fn hipExtLaunchMultiKernelMultiDevice(
        list: In<Parameters>,
        count: c_int,
        flags: c_uint,
    ) -> Result {
        require((1..=Device::all()?.len() as c_int).contains(&count))?;
        require(flags <= NO_WAIT_BEFORE | NO_WAIT_AFTER)?;
        let mut launches: Vec<(std::sync::Arc<Stream>, _)> = Vec::new();
        for one in list.to_vec(count as usize)? {
            let stream = Stream::get_or(one.stream, Code::InvalidValue)?;
            if stream.is_null() {
                return Err(Code::InvalidHandle);
            }
            if (launches.iter()).any(|(other, _)| other.device.is(stream.device)) {
                return Err(Code::InvalidDevice);
            }
            stream.capturing.forbid(Code::StreamCaptureUnsupported)?;
            let arguments = Arguments::Separate(one.arguments);
            let request = Request::new(
                one.function,
                one.blocks,
                one.block,
                one.shared_memory,
                arguments,
            );
            let work = request.prepare(stream.device)?;
            launches.push((stream, work));
        }
        let wait_unless = |flag: c_uint| {
            let mut wanted = launches.iter().filter(|_| flags & flag == 0);
            wanted.try_for_each(|(stream, _)| stream.queue.synchronize())
        };
        wait_unless(NO_WAIT_BEFORE)?;
        (launches.iter()).try_for_each(|(stream, work)| stream.enqueue(work))?;
        Ok(wait_unless(NO_WAIT_AFTER)?)
    }
);
