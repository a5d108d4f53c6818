//! An NVIDIA GPU, as the core sees it.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cudarc::driver::sys::{self, CUresult};
use ironstone_backend_gpu::Program;
use ironstone_code_object::CodeObject;
use ironstone_core::{
    DeviceInfo, Error, Link, Memory, MemoryKind, Priority, Result, SharingKey, VirtualGpu,
    VirtualMemory,
};
use parking_lot::Mutex;

use crate::adapter::Adapter;
use crate::context::Context;
use crate::driver::output;
use crate::memory::Allocation;
use crate::queue::Queue;

pub(crate) struct Device {
    /// All of the driver's.
    gpus: Arc<[Gpu]>,
    index: usize,
}

pub(crate) struct Gpu {
    pub adapter: Arc<Adapter>,
    context: Mutex<Option<Arc<Context>>>,
    /// How often a context has been opened.
    generation: AtomicU64,
}

impl Device {
    pub fn all(adapters: Vec<Adapter>) -> Vec<Self> {
        let gpus = Arc::<[Gpu]>::from_iter(adapters.into_iter().map(|adapter| Gpu {
            adapter: Arc::new(adapter),
            context: Mutex::default(),
            generation: AtomicU64::new(0),
        }));
        Vec::from_iter((0..gpus.len()).map(|index| Device {
            gpus: gpus.clone(),
            index,
        }))
    }

    pub fn adapter(&self) -> &Adapter {
        &self.gpus[self.index].adapter
    }

    pub fn context(&self) -> Result<Arc<Context>> {
        self.gpus[self.index].context()
    }

    /// The GPU that the core knows by `info`.
    pub fn find(&self, info: &DeviceInfo) -> Result<&Gpu> {
        let is_it = |gpu: &&Gpu| {
            (gpu.adapter.info.uuid, &gpu.adapter.info.driver) == (info.uuid, &info.driver)
        };
        (self.gpus.iter().find(is_it))
            .ok_or_else(|| Error::NotSupported(format!("{} is of another driver", info.name)))
    }
}

impl Gpu {
    /// Opens a context on first use, and another after a fault.
    fn context(&self) -> Result<Arc<Context>> {
        let mut current = self.context.lock();
        match current.as_ref() {
            Some(lost) if lost.is_lost() => lost.close(),
            Some(context) => return Ok(context.clone()),
            None => {}
        }
        let context = Context::primary(&self.adapter)?;
        self.generation.fetch_add(1, Ordering::Relaxed);
        Ok(current.insert(context).clone())
    }
}

// SAFETY: its addresses and ticks are the driver's.
unsafe impl ironstone_core::Device for Device {
    fn info(&self) -> &DeviceInfo {
        &self.adapter().info
    }

    /// A GPU that is in exclusive use by another process opens no context.
    fn self_test(&self) -> Result<()> {
        self.context().map(drop)
    }

    fn allocate(&self, size: u64, kind: MemoryKind) -> Result<Box<dyn Memory>> {
        Ok(Box::new(match kind {
            MemoryKind::Device => Allocation::on_device(&self.context()?, size, 1)?,
            MemoryKind::Pinned => Allocation::pinned(&self.context()?, size)?,
        }))
    }

    fn allocate_managed(&self, size: u64) -> Result<Box<dyn Memory>> {
        // The driver promises any size, and paging what does not fit is slower than the bus.
        match self.adapter().has_page_faults && size <= self.adapter().info.memory_size {
            true => Ok(Box::new(Allocation::managed(&self.context()?, size)?)),
            false => self.allocate(size, MemoryKind::Pinned),
        }
    }

    unsafe fn register(&self, host: NonNull<u8>, size: u64) -> Result<Box<dyn Memory>> {
        // SAFETY: the caller's promise is the same.
        let memory =
            unsafe { Allocation::registered(&self.context()?, host.as_ptr() as u64, size) };
        Ok(Box::new(memory?))
    }

    fn open_shared(&self, key: &SharingKey, size: u64) -> Result<Box<dyn Memory>> {
        Ok(Box::new(Allocation::opened(&self.context()?, key, size)?))
    }

    fn link_from(&self, peer: &DeviceInfo) -> Option<Link> {
        self.adapter().link_from(&self.find(peer).ok()?.adapter)
    }

    fn admit(&self, peer: &DeviceInfo) -> Result<()> {
        let (own, peer) = (self.context()?, self.find(peer)?.context()?);
        // SAFETY: it writes the context.
        let raw = own.with("admitting a peer", || unsafe {
            output(|it| sys::cuCtxGetCurrent(it))
        })?;
        // SAFETY: `own` keeps that context.
        let enable = || unsafe { sys::cuCtxEnablePeerAccess(raw, 0) };
        peer.call("admitting a peer", || match enable() {
            CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED => CUresult::CUDA_SUCCESS,
            result => result,
        })
    }

    fn virtual_memory(&self) -> Option<&dyn VirtualMemory> {
        self.adapter().has_virtual_memory.then_some(self)
    }

    fn available_memory(&self) -> Option<u64> {
        // SAFETY: it writes both sizes.
        let ask = || unsafe { output(|free| sys::cuMemGetInfo_v2(free, &mut 0)) };
        let free = self
            .context()
            .and_then(|it| it.with("asking for free memory", ask));
        free.ok().map(|bytes| bytes as u64)
    }

    fn generation(&self) -> u64 {
        self.gpus[self.index].generation.load(Ordering::Relaxed)
    }

    fn load(&self, object: &CodeObject) -> Result<Box<dyn ironstone_core::Program>> {
        Ok(Box::new(Program::load(self.context()?, object)?))
    }

    fn create_virtual_gpu(&self, priority: Priority) -> Result<Box<dyn VirtualGpu>> {
        Ok(Box::new(Queue::new(&self.context()?, priority)?))
    }
}
