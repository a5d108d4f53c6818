//! Addresses and device memory as separate resources.

use std::ptr::{NonNull, null_mut};

use ironstone_core::{Address, Memory, Pages, Result, VirtualMemory};
use ironstone_hsa_sys::*;

use crate::agent::Agent;
use crate::memory::check_allocation;
use crate::runtime::{Runtime, call};

pub(crate) struct AddressSpace {
    agent: Agent,
    granularity: u64,
}

impl AddressSpace {
    /// None if the runtime or its driver is too old.
    pub(crate) fn of(agent: Agent) -> Option<Self> {
        let runtime = agent.runtime;
        let supported: u8 = runtime
            .system_info(HSA_AMD_SYSTEM_INFO_VIRTUAL_MEM_API_SUPPORTED)
            .ok()?;
        let granule = HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_GRANULE;
        let granularity = runtime.pool_info(agent.device_pool, granule).ok()?;
        (supported != 0).then_some(AddressSpace { agent, granularity })
    }
}

impl VirtualMemory for AddressSpace {
    fn granularity(&self) -> u64 {
        self.granularity
    }

    fn reserve(&self, size: u64, alignment: u64, hint: Address) -> Result<Box<dyn Memory>> {
        let (runtime, mut start, length) = (self.agent.runtime, null_mut(), size as usize);
        // SAFETY: `start` is writable.
        let status = unsafe {
            // The call that takes an alignment came in a later release.
            match alignment > self.granularity {
                true => runtime
                    .api
                    .hsa_amd_vmem_address_reserve_align(&mut start, length, hint, alignment, 0),
                false => runtime
                    .api
                    .hsa_amd_vmem_address_reserve(&mut start, length, hint, 0),
            }
        };
        check_allocation(runtime, "hsa_amd_vmem_address_reserve", status, size)?;
        let release = Api::hsa_amd_vmem_address_free;
        Ok(Box::new(Range {
            runtime,
            address: start as Address,
            size,
            release,
        }))
    }

    fn create(&self, size: u64) -> Result<Box<dyn Pages>> {
        let Agent {
            runtime,
            device_pool,
            ..
        } = self.agent;
        let mut handle = hsa_amd_vmem_alloc_handle_t::default();
        // SAFETY: `handle` is writable.
        let status = unsafe {
            runtime.api.hsa_amd_vmem_handle_create(
                device_pool,
                size as usize,
                MEMORY_TYPE_PINNED,
                0,
                &mut handle,
            )
        };
        check_allocation(runtime, "hsa_amd_vmem_handle_create", status, size)?;
        Ok(Box::new(Backing {
            agent: self.agent,
            handle,
            size,
        }))
    }
}

/// A reservation or a mapping.
struct Range {
    runtime: &'static Runtime,
    address: Address,
    size: u64,
    release: unsafe fn(&Api, *mut std::ffi::c_void, usize) -> hsa_status_t,
}

impl Memory for Range {
    fn address(&self) -> Address {
        self.address
    }

    fn host(&self) -> Option<NonNull<u8>> {
        None
    }
}

impl Drop for Range {
    fn drop(&mut self) {
        // SAFETY: the range is ours, and no command uses it any more.
        unsafe { (self.release)(&self.runtime.api, self.address as _, self.size as usize) };
    }
}

struct Backing {
    agent: Agent,
    handle: hsa_amd_vmem_alloc_handle_t,
    size: u64,
}

impl Pages for Backing {
    unsafe fn map(&self, address: Address) -> Result<Box<dyn Memory>> {
        let Backing {
            agent:
                Agent {
                    runtime,
                    handle: agent_handle,
                    ..
                },
            handle,
            size,
        } = *self;
        let grant = hsa_amd_memory_access_desc_t {
            permissions: HSA_ACCESS_PERMISSION_RW,
            agent_handle,
        };
        // SAFETY: the caller has reserved the range.
        unsafe {
            call!(
                runtime,
                hsa_amd_vmem_map(address as _, size as usize, 0, handle, 0)
            )?;
            let mapping = Range {
                runtime,
                address,
                size,
                release: Api::hsa_amd_vmem_unmap,
            };
            call!(
                runtime,
                hsa_amd_vmem_set_access(address as _, size as usize, &grant, 1)
            )?;
            Ok(Box::new(mapping))
        }
    }
}

impl Drop for Backing {
    fn drop(&mut self) {
        // SAFETY: the handle is ours. The runtime keeps the memory while it is mapped.
        unsafe {
            self.agent
                .runtime
                .api
                .hsa_amd_vmem_handle_release(self.handle)
        };
    }
}
