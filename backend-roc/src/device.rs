//! A GPU agent as a [`Device`].

use std::ptr::NonNull;
use std::sync::Arc;

use ironstone_core::{
    Checker, CodeObject, Coherence, Device, DeviceInfo, Error, Features, Link, Memory, MemoryKind,
    Priority, Program, Result, SharingKey, VirtualGpu, VirtualMemory,
};
use ironstone_hsa_sys::HSA_AMD_AGENT_INFO_MEMORY_AVAIL;

use crate::agent::Agent;
use crate::blit::Blitter;
use crate::managed::ManagedMemory;
use crate::memory::{Allocation, Attachment, Registration};
use crate::peers::{Directory, Peers};
use crate::program::Executable;
use crate::queue_pool::QueuePool;
use crate::runtime::Runtime;
use crate::virtual_gpu::AqlGpu;
use crate::virtual_memory::AddressSpace;

struct HsaDevice {
    agent: Agent,
    info: DeviceInfo,
    queues: Arc<QueuePool>,
    blitter: Arc<Blitter>,
    peers: Arc<Peers>,
    directory: Directory,
    address_space: Option<AddressSpace>,
    checker: Option<&'static dyn Checker>,
}

/// The runtime's GPUs. One that cannot be used does not hide the others.
pub(crate) fn all(
    runtime: &'static Runtime,
    checker: Option<&'static dyn Checker>,
) -> Result<Vec<Arc<dyn Device>>> {
    let mut gpus = Vec::new();
    let mut failure = Error::Unavailable("the HSA runtime finds no GPU".into());
    for &handle in &runtime.gpus {
        match Agent::open(runtime, handle) {
            Ok(gpu) => gpus.push(gpu),
            Err(error) => {
                tracing::warn!(%error, "skipped an HSA agent");
                failure = error;
            }
        }
    }
    if gpus.is_empty() {
        return Err(failure);
    }
    let directory = Directory::of(&gpus);
    let device = |(agent, info)| -> Arc<dyn Device> {
        Arc::new(HsaDevice {
            agent,
            blitter: Arc::new(Blitter::new(agent, &info)),
            info,
            queues: Arc::new(QueuePool::new(agent)),
            peers: Peers::new(agent, directory.clone()),
            directory: directory.clone(),
            address_space: AddressSpace::of(agent, directory.clone()),
            checker,
        })
    };
    Ok(gpus.into_iter().map(device).collect())
}

// SAFETY: its addresses and ticks are the HSA runtime's.
unsafe impl Device for HsaDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn checker(&self) -> Option<&dyn Checker> {
        self.checker
    }

    fn allocate(&self, size: u64, kind: MemoryKind) -> Result<Box<dyn Memory>> {
        let coherence = match kind {
            MemoryKind::Device => Coherence::Coarse,
            MemoryKind::Pinned => Coherence::Fine,
        };
        self.allocate_with(size, kind, coherence)
    }

    fn allocate_with(
        &self,
        size: u64,
        kind: MemoryKind,
        coherence: Coherence,
    ) -> Result<Box<dyn Memory>> {
        let (runtime, pool) = (self.agent.runtime, self.agent.pool(kind, coherence));
        match kind {
            MemoryKind::Device => self.peers.allocate(pool, size),
            MemoryKind::Pinned => Ok(Box::new(Allocation::on_host(runtime, pool, size)?)),
        }
    }

    fn allocate_managed(&self, size: u64) -> Result<Box<dyn Memory>> {
        let runtime = self.agent.runtime;
        if runtime.is_on_host() {
            self.allocate(size, MemoryKind::Pinned)
        } else if ManagedMemory::is_supported(runtime) {
            Ok(Box::new(ManagedMemory::new(
                runtime,
                self.directory.clone(),
                size,
            )?))
        } else {
            self.allocate_with(size, MemoryKind::Pinned, Coherence::Coarse)
        }
    }

    fn allocate_mailbox(&self, size: u64) -> Result<Box<dyn Memory>> {
        // A kernel posts to it with atomics, which such a bus drops.
        if !self.info.features.contains(Features::HOST_ATOMICS) {
            return Err(Error::NotSupported(format!(
                "a kernel that calls the host (for printf, assert or malloc) on {}, whose PCIe link \
                 carries no atomics; use another slot, or build with -mprintf-kind=buffered",
                self.info.name
            )));
        }
        self.allocate(size, MemoryKind::Pinned)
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

    fn link_from(&self, peer: &DeviceInfo) -> Option<Link> {
        self.peers.link_from(peer)
    }

    fn admit(&self, peer: &DeviceInfo) -> Result<()> {
        self.peers.admit(peer)
    }

    fn virtual_memory(&self) -> Option<&dyn VirtualMemory> {
        self.address_space.as_ref().map(|space| space as _)
    }

    fn describer(&self) -> &dyn ironstone_core::image::Describer {
        &self.agent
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
            Arc::clone(&self.blitter),
            priority,
        )?))
    }

    fn create_masked_virtual_gpu(&self, compute_units: &[u32]) -> Result<Box<dyn VirtualGpu>> {
        let pool = Arc::new(QueuePool::masked(self.agent, compute_units)?);
        Ok(Box::new(AqlGpu::new(
            self.agent,
            pool,
            Arc::clone(&self.blitter),
            Priority::Normal,
        )?))
    }
}
