//! Allocations from memory pools, those of other processes, and locked application memory.

use std::ffi::c_void;
use std::ptr::{NonNull, null, null_mut};

use ironstone_core::{Address, Error, Memory, Result, SharingKey};
use ironstone_hsa_sys::*;

use crate::agent::Agent;
use crate::runtime::{Runtime, call};

/// The outcome of a call that allocates `size` bytes.
pub(crate) fn check_allocation(
    runtime: &Runtime,
    call: &'static str,
    status: hsa_status_t,
    size: u64,
) -> Result<()> {
    match status {
        HSA_STATUS_ERROR_OUT_OF_RESOURCES | HSA_STATUS_ERROR_INVALID_ALLOCATION => {
            Err(Error::OutOfMemory { size })
        }
        _ => runtime.check(call, status),
    }
}

pub(crate) struct Allocation {
    runtime: &'static Runtime,
    address: Address,
    size: u64,
    host_accessible: bool,
}

impl Allocation {
    pub(crate) fn on_device(
        runtime: &'static Runtime,
        pool: hsa_amd_memory_pool_t,
        size: u64,
    ) -> Result<Self> {
        let mut pointer = null_mut();
        // SAFETY: `pointer` is writable.
        let status = unsafe {
            runtime
                .api
                .hsa_amd_memory_pool_allocate(pool, size as usize, 0, &mut pointer)
        };
        check_allocation(runtime, "hsa_amd_memory_pool_allocate", status, size)?;
        Ok(Allocation {
            size,
            runtime,
            address: pointer as Address,
            host_accessible: runtime.is_on_host(),
        })
    }

    /// Allocates from a system pool, for every GPU to reach.
    pub(crate) fn on_host(
        runtime: &'static Runtime,
        pool: hsa_amd_memory_pool_t,
        size: u64,
    ) -> Result<Self> {
        let mut allocation = Self::on_device(runtime, pool, size)?;
        allocation.host_accessible = true;
        let (gpus, pointer) = (&runtime.gpus, allocation.address as *const c_void);
        // SAFETY: the list has this length.
        unsafe {
            call!(
                runtime,
                hsa_amd_agents_allow_access(gpus.len() as u32, gpus.as_ptr(), null(), pointer)
            )
        }?;
        Ok(allocation)
    }
}

impl Memory for Allocation {
    fn address(&self) -> Address {
        self.address
    }

    fn host(&self) -> Option<NonNull<u8>> {
        NonNull::new(self.address as *mut u8).filter(|_| self.host_accessible)
    }

    fn share(&self) -> Result<SharingKey> {
        let mut shared = hsa_amd_ipc_memory_t::default();
        // SAFETY: this is the whole of a live allocation.
        unsafe {
            call!(
                self.runtime,
                hsa_amd_ipc_memory_create(self.address as _, self.size as usize, &mut shared)
            )
        }?;
        let words = shared.handle.map(u32::to_ne_bytes);
        Ok(std::array::from_fn(|index| words.as_flattened()[index]))
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: the allocation is ours, and no command uses it any more.
        unsafe {
            self.runtime
                .api
                .hsa_amd_memory_pool_free(self.address as *mut c_void)
        };
    }
}

/// Another process's allocation.
pub(crate) struct Attachment {
    runtime: &'static Runtime,
    address: Address,
}

impl Attachment {
    pub(crate) fn new(agent: &Agent, key: &SharingKey, size: u64) -> Result<Self> {
        let handle = std::array::from_fn(|index| u32::from_ne_bytes(key.as_chunks().0[index]));
        let (runtime, shared, mut pointer) =
            (agent.runtime, hsa_amd_ipc_memory_t { handle }, null_mut());
        // SAFETY: the runtime checks the handle, and the list has one agent.
        unsafe {
            call!(
                runtime,
                hsa_amd_ipc_memory_attach(&shared, size as usize, 1, &agent.handle, &mut pointer)
            )
        }
        .map_err(|error| Error::InvalidValue(format!("the key names no shared memory: {error}")))?;
        Ok(Attachment {
            runtime,
            address: pointer as Address,
        })
    }
}

impl Memory for Attachment {
    fn address(&self) -> Address {
        self.address
    }

    fn host(&self) -> Option<NonNull<u8>> {
        NonNull::new(self.address as *mut u8).filter(|_| self.runtime.is_on_host())
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and no command uses it any more.
        unsafe {
            self.runtime
                .api
                .hsa_amd_ipc_memory_detach(self.address as *mut c_void)
        };
    }
}

pub(crate) struct Registration {
    runtime: &'static Runtime,
    host: usize,
    address: Address,
}

impl Registration {
    /// # Safety
    /// The range stays mapped until the result is dropped.
    pub(crate) unsafe fn new(agent: &Agent, host: NonNull<u8>, size: u64) -> Result<Self> {
        let (runtime, pool, host) = (agent.runtime, agent.pinned_pool, host.as_ptr().cast());
        let mut address = null_mut();
        // SAFETY: as the caller promises. No list of agents means all of them.
        unsafe {
            call!(
                runtime,
                hsa_amd_memory_lock_to_pool(
                    host,
                    size as usize,
                    null_mut(),
                    0,
                    pool,
                    0,
                    &mut address
                )
            )
        }
        .map_err(|error| {
            Error::InvalidValue(format!("cannot pin {size} bytes at {host:p}: {error}"))
        })?;
        Ok(Registration {
            runtime,
            host: host as usize,
            address: address as Address,
        })
    }
}

impl Memory for Registration {
    fn address(&self) -> Address {
        self.address
    }

    fn host(&self) -> Option<NonNull<u8>> {
        NonNull::new(self.host as *mut u8)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: the lock is ours, and no command uses it any more.
        unsafe {
            self.runtime
                .api
                .hsa_amd_memory_unlock(self.host as *mut c_void)
        };
    }
}

/// The agents to name as the ends of a copy, from which ROCr picks the engine: DMA across the bus,
/// and a kernel where both are the GPU.
pub(crate) fn copy_agents(agent: &Agent, ends: [Address; 2]) -> [hsa_agent_t; 2] {
    let runtime = agent.runtime;
    let is_system_memory = |address: Address| {
        let size = size_of::<hsa_amd_pointer_info_t>() as u32;
        let mut info = hsa_amd_pointer_info_t {
            size,
            ..Default::default()
        };
        // SAFETY: `info` states its size, and the address is only looked up.
        unsafe {
            runtime
                .api
                .hsa_amd_pointer_info(address as _, &mut info, None, null_mut(), null_mut())
        };
        let on_gpu = runtime
            .gpus
            .iter()
            .any(|gpu| gpu.handle == info.agentOwner.handle);
        info.type_ == HSA_EXT_POINTER_TYPE_LOCKED
            || (info.type_ == HSA_EXT_POINTER_TYPE_HSA && !on_gpu)
    };
    match ends.map(|address| !runtime.is_on_host() && is_system_memory(address)) {
        [true, false] => [runtime.cpu, agent.handle],
        [false, true] => [agent.handle, runtime.cpu],
        // Between two CPU agents the host would copy, and a locked range's address is the GPU's.
        _ => [agent.handle; 2],
    }
}
