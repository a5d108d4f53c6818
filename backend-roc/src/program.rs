//! Executables and their kernels.

use std::ffi::CString;
use std::ops::Range;
use std::ptr::{null, null_mut};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ironstone_code_object::ArgumentKind;
use ironstone_core::{Address, CodeObject, Dispatch, Error, Kernel, Program, Result};
use ironstone_hsa_sys::*;

use crate::agent::Agent;
use crate::packet;
use crate::runtime::{Runtime, call, query};

pub(crate) struct Executable {
    agent: Agent,
    handle: hsa_executable_t,
    /// ROCr goes on reading the reader, and through it the object's bytes.
    reader: hsa_code_object_reader_t,
    object: CodeObject,
}

impl Executable {
    pub(crate) fn load(agent: Agent, object: &CodeObject) -> Result<Self> {
        // ROCr uploads code through a queue of its own.
        agent.runtime.evictions.check(agent.handle)?;
        let (handle, reader) = Default::default();
        let mut new = Executable {
            agent,
            handle,
            reader,
            object: object.clone(),
        };
        let (runtime, file) = (agent.runtime, object.bytes());
        let (profile, rounding) = (HSA_PROFILE_FULL, HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT);
        // SAFETY: `new` keeps the bytes alive, and destroys the handles however far this gets.
        unsafe {
            let bytes = file.as_ptr().cast();
            call!(
                runtime,
                hsa_code_object_reader_create_from_memory(bytes, file.len(), &mut new.reader)
            )?;
            call!(
                runtime,
                hsa_executable_create_alt(profile, rounding, null(), &mut new.handle)
            )?;
            let Executable { handle, reader, .. } = new;
            call!(
                runtime,
                hsa_executable_load_agent_code_object(
                    handle,
                    agent.handle,
                    reader,
                    null(),
                    null_mut()
                )
            )?;
            call!(runtime, hsa_executable_freeze(handle, null()))?;
        }
        new.fill_runtime_handles()?;
        Ok(new)
    }

    /// ROCr's loader leaves the variables through which kernels queue kernels empty.
    fn fill_runtime_handles(&self) -> Result<()> {
        for kernel in self.object.kernels_with_runtime_handles() {
            let kernel = kernel?;
            let object =
                self.address_of(&kernel.symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT)?;
            let (variable, contents) = kernel.runtime_handle_in(&self.object, object)?;
            let (handle, size) = (self.variable(&variable.name)?, contents.len());
            // SAFETY: the copy stays within the variable and the contents.
            unsafe {
                call!(
                    self.agent.runtime,
                    hsa_memory_copy(handle as _, contents.as_ptr().cast(), size)
                )
            }?;
        }
        Ok(())
    }

    fn address_of(&self, name: &str, attribute: hsa_executable_symbol_info_t) -> Result<Address> {
        let runtime = self.agent.runtime;
        let not_found = || Error::SymbolNotFound(name.to_owned());
        let c_name = CString::new(name).map_err(|_| not_found())?;
        let mut symbol = hsa_executable_symbol_t::default();
        // SAFETY: the handles are live, and `query` gives room for any attribute.
        unsafe {
            let agent = &self.agent.handle;
            call!(
                runtime,
                hsa_executable_get_symbol_by_name(self.handle, c_name.as_ptr(), agent, &mut symbol)
            )
            .map_err(|_| not_found())?;
            query(|value| {
                call!(
                    runtime,
                    hsa_executable_symbol_get_info(symbol, attribute, value)
                )
            })
        }
    }
}

impl Program for Executable {
    fn kernel(&self, index: usize) -> Result<Box<dyn Kernel>> {
        let metadata = self.object.kernel_by_index(index)?;
        let queue_arguments = metadata.hidden_arguments.iter().filter_map(|argument| {
            use ArgumentKind::*;
            let start = argument.offset as usize;
            let slot = start..start + argument.size.min(8) as usize;
            let is_wanted = matches!(
                argument.kind,
                HiddenQueuePtr | HiddenPrivateBase | HiddenSharedBase
            );
            is_wanted.then_some((argument.kind, slot))
        });
        Ok(Box::new(HsaKernel {
            queue_arguments: queue_arguments.collect(),
            object: self.address_of(&metadata.symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT)?,
            argument_alignment: metadata.kernarg_segment_align as usize,
            name: metadata.name.clone(),
            runtime: self.agent.runtime,
            prepared: Default::default(),
        }))
    }

    fn variable(&self, name: &str) -> Result<Address> {
        self.address_of(name, HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_ADDRESS)
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        let api = &self.agent.runtime.api;
        // SAFETY: no command uses the executable any more. A handle that is still 0 is refused.
        unsafe {
            api.hsa_executable_destroy(self.handle);
            api.hsa_code_object_reader_destroy(self.reader);
        }
    }
}

pub(crate) struct HsaKernel {
    /// The address of the kernel's descriptor.
    pub object: Address,
    pub argument_alignment: usize,
    /// The hidden arguments that describe the hardware queue, which the core does not know.
    pub queue_arguments: Vec<(ArgumentKind, Range<usize>)>,
    name: String,
    runtime: &'static Runtime,
    /// The shapes of launch that have been built, then zeros.
    prepared: [AtomicU64; 16],
}

impl HsaKernel {
    /// A packet that only a translating runtime will read.
    fn unqueued(&self, dispatch: &Dispatch<'_>) -> hsa_kernel_dispatch_packet_t {
        hsa_kernel_dispatch_packet_t {
            kernarg_address: dispatch.arguments.as_ptr().cast_mut().cast(),
            ..packet::dispatch(dispatch, self.object, Default::default())
        }
    }
}

impl Kernel for HsaKernel {
    fn may_wait(&self, dispatch: &Dispatch<'_>) -> bool {
        let packet = self.unqueued(dispatch);
        let ask = (self.runtime.translation).and_then(|table| table.dispatch_may_wait);
        // SAFETY: the packet is only read.
        ask.is_some_and(|ask| unsafe { ask(&packet) })
    }

    /// Has a translating runtime build the kernel before its packet is queued, so that a failure
    /// is this launch's error and the queue lives on.
    #[inline]
    fn prepare(&self, dispatch: &Dispatch<'_>) -> Result<()> {
        let translation = self.runtime.translation.as_ref();
        let Some(prepare) = translation.and_then(|table| table.prepare_dispatch) else {
            return Ok(());
        };
        // Grids that end in a partial workgroup share one build.
        let shape = match dispatch.has_partial_groups() {
            false => {
                (dispatch.work_group.iter()).fold(0, |shape, &size| shape << 16 | u64::from(size))
            }
            true => u64::MAX,
        };
        let is_its_own = |slot: &&AtomicU64| [shape, 0].contains(&slot.load(Relaxed));
        // With no slot left, the queue's thread builds what is still missing.
        let slot = self.prepared.iter().find(is_its_own);
        let Some(slot) = slot.filter(|slot| slot.load(Relaxed) != shape) else {
            return Ok(());
        };
        let packet = self.unqueued(dispatch);
        // SAFETY: the packet is only read.
        match unsafe { prepare(&packet) } {
            HSA_STATUS_SUCCESS => slot.store(shape, Relaxed),
            status @ HSA_STATUS_ERROR_OUT_OF_RESOURCES => {
                return Err(Error::OutOfResources(self.runtime.describe(status)));
            }
            status => {
                return Err(Error::Translation {
                    kernel: self.name.clone(),
                    reason: self.runtime.describe(status),
                });
            }
        }
        Ok(())
    }
}
