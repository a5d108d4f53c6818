//! Turns dispatches into the driver's launches.

use std::any::Any;
use std::ops::Range;
use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys;
use ironstone_backend_gpu::{Inputs, Kernel, QUEUE_BYTES};
use ironstone_core::{Dispatch, Error, Memory, Result};
use ironstone_translate::simt::Input;

use super::State;
use crate::context::{Context, Event, Stream};
use crate::memory::Allocation;
use crate::module::{Function, Module};

/// The most thread blocks on each axis of a launch.
const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65_535, 65_535];

type Plan<'a> = ironstone_backend_gpu::Plan<'a, Context>;

pub(super) fn plan<'a>(context: &Arc<Context>, dispatch: &'a Dispatch<'a>) -> Result<Plan<'a>> {
    let kernel = (dispatch.kernel as &dyn Any).downcast_ref::<Kernel<Context>>();
    let kernel =
        kernel.ok_or_else(|| Error::NotSupported("running another backend's kernel".into()))?;
    // A device has two contexts only after it has lost the first.
    if !Arc::ptr_eq(kernel.gpu(), context) {
        return Err(Error::DeviceLost(
            "the kernel was loaded before a fault".into(),
        ));
    }
    kernel.plan(dispatch)
}

#[derive(Clone)]
pub(super) struct Launch {
    pub function: Arc<Function>,
    pub grid: [u32; 3],
    /// In [`Launches::parameters`].
    pub parameters: Range<usize>,
    pub is_cooperative: bool,
}

impl PartialEq for Launch {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.function, &other.function)
            && (self.grid, self.is_cooperative) == (other.grid, other.is_cooperative)
    }
}

/// A row of launches.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Launches {
    pub list: Vec<Launch>,
    pub parameters: Vec<u8>,
}

impl Launches {
    pub fn clear(&mut self) {
        self.list.clear();
        self.parameters.clear();
    }

    /// Queues them one by one, and lets go of their functions. `end` is the queue's event for
    /// [kernels that may wait](crate::waiters), made on first need.
    pub fn submit(&mut self, stream: &Stream, end: &mut Option<Arc<Event>>) -> Result<()> {
        let waiters = &stream.context.waiters;
        for launch in self.list.drain(..) {
            let parameter = self.parameters[launch.parameters.clone()].as_mut_ptr();
            // SAFETY: those are its parameter's bytes, and the dispatch's memory is valid.
            let start = |stream: &Stream, module: &Module| unsafe {
                launch.start(stream, module, parameter)
            };
            let module = match launch.function.module(false)? {
                Some(module) => module,
                None if waiters.launch_in_spare(stream, &launch.function, start)? => continue,
                None => launch.function.module_at_any_cost()?,
            };
            if launch.function.interface.may_wait {
                let known = end
                    .take()
                    .map_or_else(|| waiters.new_end(&stream.context), Ok)?;
                waiters.launch(stream, end.insert(known), || start(stream, module))?;
            } else {
                start(stream, module)?;
            }
        }
        Ok(())
    }
}

impl Launch {
    /// # Safety
    /// `parameter` is the function's one parameter, and the memory that it names is valid.
    unsafe fn start(&self, stream: &Stream, module: &Module, parameter: *mut u8) -> Result<()> {
        let (kernel, [x, y, z], interface) = (module.kernel.0, self.grid, &self.function.interface);
        let (threads, shared) = (interface.threads, interface.dynamic_shared_bytes);
        let mut parameters = [parameter.cast()];
        let parameters = parameters.as_mut_ptr();
        // SAFETY: it is integers and pointers.
        let mut early: sys::CUlaunchAttribute = unsafe { std::mem::zeroed() };
        early.id = sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
        early.value.programmaticStreamSerializationAllowed = 1;
        let attrs = &raw mut early;
        let configuration = |stream| sys::CUlaunchConfig {
            gridDimX: x,
            gridDimY: y,
            gridDimZ: z,
            blockDimX: threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: shared,
            hStream: stream,
            attrs,
            numAttrs: interface.may_start_early.into(),
        };
        // SAFETY: the caller's promise.
        stream.call("launching a kernel", |stream| unsafe {
            match self.is_cooperative {
                true => sys::cuLaunchCooperativeKernel(
                    kernel, x, y, z, threads, 1, 1, shared, stream, parameters,
                ),
                false => sys::cuLaunchKernelEx(
                    &configuration(stream),
                    kernel,
                    parameters,
                    ptr::null_mut(),
                ),
            }
        })
    }
}

impl State {
    pub fn add_launches(&mut self, stream: &Stream, plan: &Plan<'_>) -> Result<()> {
        let inputs = self.provide(stream, plan)?;
        let Launches { list, parameters } = &mut self.launches;
        for (groups, function) in &plan.regions {
            let interface = &function.interface;
            for piece in groups.split(groups.piece(MAX_GRID, u32::MAX)) {
                let start = parameters.len();
                let arguments = plan.dispatch.arguments;
                let used = arguments.len().min(interface.argument_bytes as usize);
                parameters.extend_from_slice(&arguments[..used]);
                parameters.resize(start + interface.parameter_bytes as usize, 0);
                for &(offset, input) in &interface.inputs {
                    let (bytes, size) = (
                        inputs.value(input, piece.first).to_le_bytes(),
                        input.size() as usize,
                    );
                    parameters[start + offset as usize..][..size].copy_from_slice(&bytes[..size]);
                }
                list.push(Launch {
                    function: function.clone(),
                    grid: piece.count,
                    parameters: start..parameters.len(),
                    is_cooperative: plan.dispatch.cooperative,
                });
            }
        }
        Ok(())
    }

    /// Puts in memory what the dispatch's functions read from there.
    fn provide<'a>(&mut self, stream: &Stream, plan: &Plan<'a>) -> Result<Inputs<'a>> {
        let (context, tick) = (&stream.context, self.timeline.submitted);
        let needs = |input| {
            plan.regions
                .iter()
                .any(|(_, function)| function.reads(input))
        };
        let upload = |bytes: &[u8], alignment| self.uploads.add(context, bytes, alignment, tick);
        let mut inputs = Inputs::new(plan, needs, upload)?;
        inputs.id = self.dispatches;
        self.dispatches += 1;
        if needs(Input::StatusAddress) {
            inputs.status = self.traps.watch(context, plan.code(), tick)?;
        }
        if needs(Input::QueueAddress) {
            inputs.queue = match &self.hsa_queue {
                Some(queue) => queue.address(),
                None => {
                    let queue = Allocation::on_device(context, QUEUE_BYTES as u64, 1)?;
                    // SAFETY: this queue keeps it.
                    unsafe { self.fill(stream, queue.address(), QUEUE_BYTES as u64, &[0]) }?;
                    self.hsa_queue.insert(queue).address()
                }
            };
        }
        Ok(inputs)
    }
}
