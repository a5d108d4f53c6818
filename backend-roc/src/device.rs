//! A GPU agent as a [`Device`].

use std::ptr::NonNull;
use std::sync::Arc;

use ironstone_core::{
    CodeObject, Device, DeviceInfo, Error, Memory, MemoryKind, Priority, Program, Result,
    SharingKey, VirtualGpu, VirtualMemory,
};
use ironstone_hsa_sys::HSA_AMD_AGENT_INFO_MEMORY_AVAIL;

use crate::agent::Agent;
use crate::hardware_queue::QueuePool;
use crate::memory::{Allocation, Attachment, Registration};
use crate::program::Executable;
use crate::runtime::Runtime;
use crate::virtual_gpu::AqlGpu;
use crate::virtual_memory::AddressSpace;

struct HsaDevice {
    agent: Agent,
    info: DeviceInfo,
    queues: Arc<QueuePool>,
    address_space: Option<AddressSpace>,
}

/// The runtime's GPUs. One that cannot be used does not hide the others.
pub(crate) fn all(runtime: &'static Runtime) -> Result<Vec<Arc<dyn Device>>> {
    let mut devices: Vec<Arc<dyn Device>> = Vec::new();
    let mut failure = Error::Unavailable("the HSA runtime finds no GPU".into());
    for &handle in &runtime.gpus {
        match Agent::open(runtime, handle) {
            Ok((agent, info)) => {
                let queues = Arc::new(QueuePool::new(agent));
                devices.push(Arc::new(HsaDevice {
                    address_space: AddressSpace::of(agent),
                    agent,
                    info,
                    queues,
                }));
            }
            Err(error) => {
                tracing::warn!(%error, "skipped an HSA agent");
                failure = error;
            }
        }
    }
    if devices.is_empty() {
        Err(failure)
    } else {
        Ok(devices)
    }
}

impl Device for HsaDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn allocate(&self, size: u64, kind: MemoryKind) -> Result<Box<dyn Memory>> {
        let Agent {
            runtime,
            device_pool,
            pinned_pool,
            ..
        } = self.agent;
        Ok(Box::new(match kind {
            MemoryKind::Device => Allocation::on_device(runtime, device_pool, size)?,
            MemoryKind::Pinned => Allocation::on_host(runtime, pinned_pool, size)?,
        }))
    }

    unsafe fn register(&self, host: NonNull<u8>, size: u64) -> Result<Box<dyn Memory>> {
        // SAFETY: the same contract.
        Ok(Box::new(unsafe {
            Registration::new(&self.agent, host, size)
        }?))
    }

    fn open_shared(&self, key: &SharingKey, size: u64) -> Result<Box<dyn Memory>> {
        Ok(Box::new(Attachment::new(&self.agent, key, size)?))
    }

    fn virtual_memory(&self) -> Option<&dyn VirtualMemory> {
        self.address_space.as_ref().map(|space| space as _)
    }

    fn available_memory(&self) -> Option<u64> {
        self.agent
            .runtime
            .agent_info(self.agent.handle, HSA_AMD_AGENT_INFO_MEMORY_AVAIL)
            .ok()
    }

    fn load(&self, object: &CodeObject) -> Result<Box<dyn Program>> {
        Ok(Box::new(Executable::load(self.agent, object)?))
    }

    fn create_virtual_gpu(&self, priority: Priority) -> Result<Box<dyn VirtualGpu>> {
        Ok(Box::new(AqlGpu::new(
            self.agent,
            Arc::clone(&self.queues),
            priority,
        )?))
    }
}
