//! Addresses and device memory as separate resources.

use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use cudarc::driver::sys::{
    self, CUmemAccess_flags, CUmemAllocationHandleType, CUmemAllocationProp,
};
use ironstone_core::{Access, Address, DeviceInfo, Error, Memory, Pages, Result, VirtualMemory};

use crate::adapter::Adapter;
use crate::context::Context;
use crate::device::Device;
use crate::driver::output;
use crate::memory::{allocating, on_gpu};
use crate::sharing;

/// The size of the GPU's pages, since Pascal.
const GRANULARITY: u64 = 2 << 20;

const AS_FILE: CUmemAllocationHandleType =
    CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

/// Addresses that are reserved, or mapped.
struct Span {
    context: Arc<Context>,
    start: Address,
    size: usize,
    is_mapping: bool,
}

struct Physical {
    context: Arc<Context>,
    handle: sys::CUmemGenericAllocationHandle,
    size: usize,
}

impl VirtualMemory for Device {
    fn granularity(&self) -> u64 {
        GRANULARITY
    }

    fn reserve(&self, size: u64, alignment: u64, hint: Address) -> Result<Box<dyn Memory>> {
        let context = self.context()?;
        // SAFETY: it writes the address.
        let reserve = || unsafe {
            output(|it| sys::cuMemAddressReserve(it, size as usize, alignment as usize, hint, 0))
        };
        let start = context
            .with("reserving addresses", reserve)
            .map_err(|error| allocating(size, error))?;
        // The same pages can be mapped twice, so the translator is told of no allocation here.
        Ok(Box::new(Span {
            context,
            start,
            size: size as usize,
            is_mapping: false,
        }))
    }

    fn create(&self, size: u64) -> Result<Box<dyn Pages>> {
        let context = self.context()?;
        let properties = CUmemAllocationProp {
            type_: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            requestedHandleTypes: match context.adapter.shares_virtual_memory {
                true => AS_FILE,
                false => CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
            },
            location: on_gpu(&context.adapter),
            win32HandleMetaData: ptr::null_mut(),
            // SAFETY: they are integers.
            allocFlags: unsafe { std::mem::zeroed() },
        };
        // SAFETY: it writes the handle.
        let create = || unsafe { output(|it| sys::cuMemCreate(it, size as usize, &properties, 0)) };
        let handle = context
            .with("allocating memory", create)
            .map_err(|error| allocating(size, error))?;
        Ok(Box::new(Physical {
            context,
            handle,
            size: size as usize,
        }))
    }

    fn import(&self, file: BorrowedFd<'_>) -> Result<(Box<dyn Pages>, u64)> {
        let (context, (file, size)) = (self.context()?, sharing::unwrap(file)?);
        // SAFETY: the driver takes a descriptor in a pointer's place, and writes the handle.
        let import = || unsafe {
            output(|it| {
                sys::cuMemImportFromShareableHandle(it, file.as_raw_fd() as usize as _, AS_FILE)
            })
        };
        let handle = context.with("opening shared memory", import)?;
        Ok((
            Box::new(Physical {
                context,
                handle,
                size: size as usize,
            }),
            size,
        ))
    }

    fn protect(&self, range: Range<Address>, device: &DeviceInfo, access: Access) -> Result<()> {
        protect(
            &*self.context()?,
            &self.find(device)?.adapter,
            range.start,
            (range.end - range.start) as usize,
            access,
        )
    }
}

fn protect(
    context: &Context,
    user: &Adapter,
    start: Address,
    size: usize,
    access: Access,
) -> Result<()> {
    let description = sys::CUmemAccessDesc {
        location: on_gpu(user),
        flags: match access {
            Access::None => CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_NONE,
            Access::Read => CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READ,
            Access::ReadWrite => CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
        },
    };
    // SAFETY: there is one description.
    context.call("protecting memory", || unsafe {
        sys::cuMemSetAccess(start, size, &description, 1)
    })
}

impl Pages for Physical {
    unsafe fn map(&self, address: Address) -> Result<Box<dyn Memory>> {
        let (context, size) = (&self.context, self.size);
        // SAFETY: the caller has reserved the range.
        context.call("mapping memory", || unsafe {
            sys::cuMemMap(address, size, 0, self.handle, 0)
        })?;
        let mapping = Span {
            context: context.clone(),
            start: address,
            size,
            is_mapping: true,
        };
        protect(context, &context.adapter, address, size, Access::ReadWrite)?;
        Ok(Box::new(mapping))
    }

    fn export(&self) -> Result<OwnedFd> {
        if !self.context.adapter.shares_virtual_memory {
            return Err(Error::NotSupported(
                "exporting virtual memory, on this GPU".into(),
            ));
        }
        // SAFETY: it writes a new descriptor, which is then ours.
        let file = self.context.with("sharing memory", || unsafe {
            output::<i32>(|it| {
                sys::cuMemExportToShareableHandle(it.cast(), self.handle, AS_FILE, 0)
            })
            .map(|it| OwnedFd::from_raw_fd(it))
        })?;
        sharing::wrap(file.as_fd(), self.size as u64)
    }
}

impl Drop for Physical {
    fn drop(&mut self) {
        // SAFETY: its mappings are gone.
        self.context
            .release(|| unsafe { sys::cuMemRelease(self.handle) });
    }
}

impl Memory for Span {
    fn address(&self) -> Address {
        self.start
    }

    fn host(&self) -> Option<NonNull<u8>> {
        None
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        // SAFETY: no command uses it now.
        self.context.release(|| unsafe {
            match self.is_mapping {
                true => sys::cuMemUnmap(self.start, self.size),
                false => sys::cuMemAddressFree(self.start, self.size),
            }
        });
    }
}
