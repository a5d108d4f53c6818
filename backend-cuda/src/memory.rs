//! Device, pinned, managed and shared memory.

use std::fs::File;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};

use cudarc::driver::sys::{self, CUmem_advise, CUmemLocation, CUmemLocationType};
use ironstone_core::{
    Address, Advice, Error, Memory, Migratable, Place, Priority, Result, SharingKey,
};
use memmap2::MmapRaw;

use crate::adapter::Adapter;
use crate::context::{Context, Stream};
use crate::driver::{output, status};
use crate::sharing;
use crate::waiters::Release;

pub(crate) struct Allocation {
    context: Arc<Context>,
    address: Address,
    kind: Kind,
}

enum Kind {
    Device {
        start: Address,
        shared: OnceLock<(File, SharingKey)>,
    },
    /// Another process's device memory.
    Opened,
    Managed,
    Registered(Address),
    /// The pages are not the driver's, so the host can still read them after a fault has destroyed the context.
    Pinned(MmapRaw),
}

impl Allocation {
    pub fn on_device(context: &Arc<Context>, size: u64, alignment: u64) -> Result<Self> {
        let slack = alignment.saturating_sub(ironstone_core::ALLOCATION_ALIGNMENT);
        let bytes = size.saturating_add(slack) as usize;
        // SAFETY: it writes the address.
        let start = context.with("allocating memory", || unsafe {
            output(|it| sys::cuMemAlloc_v2(it, bytes))
        });
        let start = start.map_err(|error| allocating(size, error))?;
        Ok(Self::new(
            context,
            start.next_multiple_of(alignment),
            size,
            Kind::Device {
                start,
                shared: OnceLock::new(),
            },
        ))
    }

    pub fn opened(context: &Arc<Context>, key: &SharingKey, size: u64) -> Result<Self> {
        const FLAGS: u32 = sys::CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32;
        let handle = sharing::look_up(key)?;
        // SAFETY: it writes the address.
        let open = || unsafe { output(|it| sys::cuIpcOpenMemHandle_v2(it, handle, FLAGS)) };
        let address = context.with("opening shared memory", open)?;
        Ok(Self::new(context, address, size, Kind::Opened))
    }

    pub fn managed(context: &Arc<Context>, size: u64) -> Result<Self> {
        const FLAGS: u32 = sys::CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL as u32;
        // SAFETY: it writes the address.
        let allocate = || unsafe { output(|it| sys::cuMemAllocManaged(it, size as usize, FLAGS)) };
        let address = context.with("allocating managed memory", allocate);
        Ok(Self::new(
            context,
            address.map_err(|error| allocating(size, error))?,
            size,
            Kind::Managed,
        ))
    }

    pub fn pinned(context: &Arc<Context>, size: u64) -> Result<Self> {
        let pages =
            memmap2::MmapMut::map_anon(size as usize).map_err(|_| Error::OutOfMemory { size })?;
        // Large pages are quicker to pin. Without them, it works as well.
        let _ = pages.advise(memmap2::Advice::HugePage);
        let pages = MmapRaw::from(pages);
        // SAFETY: the allocation keeps the pages.
        let address = unsafe { register(context, pages.as_ptr() as Address, size) }?;
        Ok(Self::new(context, address, size, Kind::Pinned(pages)))
    }

    /// # Safety
    /// The range stays mapped until the result is dropped.
    pub unsafe fn registered(context: &Arc<Context>, host: Address, size: u64) -> Result<Self> {
        // SAFETY: the caller's promise is the same.
        let address = unsafe { register(context, host, size) }?;
        Ok(Self::new(context, address, size, Kind::Registered(host)))
    }

    fn new(context: &Arc<Context>, address: Address, size: u64, kind: Kind) -> Self {
        context.allocations.write().insert(address, address + size);
        Allocation {
            context: context.clone(),
            address,
            kind,
        }
    }

    fn location(&self, place: Place<'_>) -> Option<CUmemLocation> {
        match place {
            Place::Host => Some(location(CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST, 0)),
            Place::Device(device) => (device.uuid == self.context.adapter.info.uuid)
                .then(|| on_gpu(&self.context.adapter)),
        }
    }
}

/// # Safety
/// The range stays mapped until it is unregistered.
unsafe fn register(context: &Context, host: Address, size: u64) -> Result<Address> {
    const FLAGS: u32 = sys::CU_MEMHOSTREGISTER_PORTABLE | sys::CU_MEMHOSTREGISTER_DEVICEMAP;
    // SAFETY: the caller's promise; the second call writes the address.
    let address = context.with("pinning memory", || unsafe {
        status(sys::cuMemHostRegister_v2(host as _, size as usize, FLAGS))?;
        output(|it| sys::cuMemHostGetDevicePointer_v2(it, host as _, 0))
    });
    address.map_err(|error| allocating(size, error))
}

pub(crate) fn allocating(size: u64, error: Error) -> Error {
    match error {
        Error::OutOfResources(_) => Error::OutOfMemory { size },
        error => error,
    }
}

fn location(kind: CUmemLocationType, id: i32) -> CUmemLocation {
    CUmemLocation { type_: kind, id }
}

pub(crate) fn on_gpu(adapter: &Adapter) -> CUmemLocation {
    location(
        CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
        adapter.handle,
    )
}

impl Memory for Allocation {
    fn address(&self) -> Address {
        self.address
    }

    fn host(&self) -> Option<NonNull<u8>> {
        NonNull::new(match &self.kind {
            Kind::Device { .. } | Kind::Opened => return None,
            Kind::Managed => self.address as _,
            Kind::Registered(host) => *host as _,
            Kind::Pinned(pages) => pages.as_mut_ptr(),
        })
    }

    fn as_migratable(&self) -> Option<&dyn Migratable> {
        matches!(self.kind, Kind::Managed).then_some(self)
    }

    fn share(&self) -> Result<SharingKey> {
        let Kind::Device { shared, .. } = &self.kind else {
            return Err(Error::InvalidValue(
                "only a process's own device memory can be shared".into(),
            ));
        };
        if let Some(&(_, key)) = shared.get() {
            return Ok(key);
        }
        // SAFETY: it writes the handle.
        let ask = || unsafe { output(|it| sys::cuIpcGetMemHandle(it, self.address)) };
        let published = sharing::publish(self.context.with("sharing memory", ask)?)?;
        Ok(shared.get_or_init(|| published).1)
    }
}

/// Advice about another device is dropped, since that one reaches the pages through the host.
impl Migratable for Allocation {
    fn advise(&self, range: Range<u64>, advice: Advice<'_>) -> Result<()> {
        use CUmem_advise::*;
        let (advice, place) = match advice {
            Advice::ReadMostly(true) => (CU_MEM_ADVISE_SET_READ_MOSTLY, Place::Host),
            Advice::ReadMostly(false) => (CU_MEM_ADVISE_UNSET_READ_MOSTLY, Place::Host),
            Advice::PreferredPlace(Some(place)) => (CU_MEM_ADVISE_SET_PREFERRED_LOCATION, place),
            Advice::PreferredPlace(None) => (CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION, Place::Host),
            Advice::AccessedBy(place, true) => (CU_MEM_ADVISE_SET_ACCESSED_BY, place),
            Advice::AccessedBy(place, false) => (CU_MEM_ADVISE_UNSET_ACCESSED_BY, place),
            // It is always coherent.
            Advice::Coarse(_) => return Ok(()),
        };
        let (start, size) = (
            self.address + range.start,
            (range.end - range.start) as usize,
        );
        self.location(place).map_or(Ok(()), |place| {
            // SAFETY: the range is within the allocation.
            (self.context).call("advising on memory", || unsafe {
                sys::cuMemAdvise_v2(start, size, advice, place)
            })
        })
    }

    fn prefetch(&self, range: Range<u64>, place: Place<'_>) -> Result<()> {
        let Some(place) = self.location(place) else {
            return Ok(());
        };
        let (start, size) = (
            self.address + range.start,
            (range.end - range.start) as usize,
        );
        let stream = Stream::new(&self.context, Priority::Normal)?;
        // SAFETY: the range is within the allocation.
        stream.call("prefetching", |stream| unsafe {
            sys::cuMemPrefetchAsync_v2(start, size, place, 0, stream)
        })?;
        stream.synchronize()
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.context.allocations.write().remove(&self.address);
        let (context, address) = (&self.context, self.address);
        let release: Release = match std::mem::replace(&mut self.kind, Kind::Managed) {
            // SAFETY: no command uses it now.
            Kind::Device { start, .. } => Box::new(move || unsafe { sys::cuMemFree_v2(start) }),
            // SAFETY: as above.
            Kind::Opened => Box::new(move || unsafe { sys::cuIpcCloseMemHandle(address) }),
            // SAFETY: as above.
            Kind::Managed => Box::new(move || unsafe { sys::cuMemFree_v2(address) }),
            Kind::Pinned(pages) => {
                // SAFETY: as above.
                Box::new(move || unsafe { sys::cuMemHostUnregister(pages.as_mut_ptr().cast()) })
            }
            Kind::Registered(host) => {
                // SAFETY: as above. It cannot be put off, since the application may unmap the range.
                return context.release(|| unsafe { sys::cuMemHostUnregister(host as _) });
            }
        };
        context.waiters.release(context, release);
    }
}
