//! Addresses and device memory as separate resources.

use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr::{NonNull, null_mut};

use ironstone_core::{Access, Address, DeviceInfo, Error, Memory, Pages, Result, VirtualMemory};
use ironstone_hsa_sys::*;

use crate::agent::Agent;
use crate::memory::check_allocation;
use crate::peers::Directory;
use crate::runtime::{Runtime, call};

pub(crate) struct AddressSpace {
    agent: Agent,
    granularity: u64,
    directory: Directory,
}

impl AddressSpace {
    /// None if the runtime or its driver is too old.
    pub(crate) fn of(agent: Agent, directory: Directory) -> Option<Self> {
        let runtime = agent.runtime;
        let supported: u8 = runtime
            .system_info(HSA_AMD_SYSTEM_INFO_VIRTUAL_MEM_API_SUPPORTED)
            .ok()?;
        let granule = HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_GRANULE;
        let granularity = runtime.pool_info(agent.device_pool, granule).ok()?;
        (supported != 0).then_some(AddressSpace {
            agent,
            granularity,
            directory,
        })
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

    fn import(&self, file: BorrowedFd<'_>) -> Result<(Box<dyn Pages>, u64)> {
        let invalid = |reason| Error::InvalidValue(format!("not exported memory: {reason}"));
        // HSA does not tell the size. The end of a DMA buffer does.
        let end = |file| File::from(file).seek(SeekFrom::End(0));
        let size = file.try_clone_to_owned().and_then(end);
        let size = size.map_err(|error| invalid(error.to_string()))?;
        let (agent, mut handle) = (self.agent, hsa_amd_vmem_alloc_handle_t::default());
        // SAFETY: the descriptor is open, and `handle` is writable.
        unsafe {
            call!(
                agent.runtime,
                hsa_amd_vmem_import_shareable_handle(file.as_raw_fd(), &mut handle)
            )
        }
        .map_err(|error| invalid(error.to_string()))?;
        Ok((
            Box::new(Backing {
                agent,
                handle,
                size,
            }),
            size,
        ))
    }

    fn protect(
        &self,
        range: std::ops::Range<Address>,
        device: &DeviceInfo,
        access: Access,
    ) -> Result<()> {
        grant(self.directory.find(device)?, range, access)
    }
}

fn grant(agent: &Agent, range: std::ops::Range<Address>, access: Access) -> Result<()> {
    let grant = hsa_amd_memory_access_desc_t {
        permissions: match access {
            Access::None => HSA_ACCESS_PERMISSION_NONE,
            Access::Read => HSA_ACCESS_PERMISSION_RO,
            Access::ReadWrite => HSA_ACCESS_PERMISSION_RW,
        },
        agent_handle: agent.handle,
    };
    let size = (range.end - range.start) as usize;
    // SAFETY: the runtime checks that the range is one of its mappings.
    unsafe {
        call!(
            agent.runtime,
            hsa_amd_vmem_set_access(range.start as _, size, &grant, 1)
        )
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
        let (runtime, size) = (self.agent.runtime, self.size);
        // SAFETY: the caller has reserved the range.
        unsafe {
            call!(
                runtime,
                hsa_amd_vmem_map(address as _, size as usize, 0, self.handle, 0)
            )
        }?;
        let mapping = Range {
            runtime,
            address,
            size,
            release: Api::hsa_amd_vmem_unmap,
        };
        grant(&self.agent, address..address + size, Access::ReadWrite)?;
        Ok(Box::new(mapping))
    }

    fn export(&self) -> Result<OwnedFd> {
        let mut descriptor = -1;
        // SAFETY: the handle is live, and a successful call gives a new descriptor.
        unsafe {
            call!(
                self.agent.runtime,
                hsa_amd_vmem_export_shareable_handle(&mut descriptor, self.handle, 0)
            )?;
            Ok(OwnedFd::from_raw_fd(descriptor))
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
