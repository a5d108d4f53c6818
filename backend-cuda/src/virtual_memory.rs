//! Addresses and device memory as separate resources.

use std::ops::Range;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use cudarc::driver::sys::{self, CUmemAccess_flags, CUmemAllocationProp};
use ironstone_core::{Access, Address, DeviceInfo, Error, Memory, Pages, Result, VirtualMemory};

use crate::context::Context;
use crate::device::Device;
use crate::driver::output;
use crate::memory::{allocating, on_gpu};

/// The size of the GPU's pages, since Pascal.
const GRANULARITY: u64 = 2 << 20;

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
            requestedHandleTypes: sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
            location: on_gpu(&context),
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

    fn import(&self, _: BorrowedFd<'_>) -> Result<(Box<dyn Pages>, u64)> {
        Err(no_sharing())
    }

    fn protect(&self, range: Range<Address>, _: &DeviceInfo, access: Access) -> Result<()> {
        protect(
            &*self.context()?,
            range.start,
            (range.end - range.start) as usize,
            access,
        )
    }
}

fn no_sharing() -> Error {
    Error::NotSupported("memory shared between processes".into())
}

fn protect(context: &Context, start: Address, size: usize, access: Access) -> Result<()> {
    let description = sys::CUmemAccessDesc {
        location: on_gpu(context),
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
        protect(context, address, size, Access::ReadWrite)?;
        Ok(Box::new(mapping))
    }

    fn export(&self) -> Result<OwnedFd> {
        Err(no_sharing())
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
