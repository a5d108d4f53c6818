//! Ranges of the address space.

use std::ffi::c_void;
use std::os::fd::{AsRawFd, BorrowedFd};

use crate::host;
use crate::status::{INVALID_ARGUMENT, OUT_OF_RESOURCES, Result, require};

const HUGE_PAGE: usize = 2 << 20;
/// What lies on each side of an allocation that is smaller than that.
const SMALL_MARGIN: usize = 64 << 10;
const ANONYMOUS: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
pub(crate) const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;

/// Whole pages that are unmapped on drop.
///
/// Device memory is kept out of the C heap, so that a kernel's overrun cannot corrupt that.
pub(crate) struct Mapping {
    address: usize,
    size: usize,
    /// The bytes that are also mapped before it, and after it.
    margin: usize,
}

/// # Safety
/// With `MAP_FIXED`, the range is the caller's to replace.
unsafe fn map(
    at: usize,
    size: usize,
    protection: i32,
    flags: i32,
    file: (i32, usize),
) -> Result<usize> {
    // SAFETY: as the caller promises.
    let address = unsafe { libc::mmap(at as _, size, protection, flags, file.0, file.1 as _) };
    require(address != libc::MAP_FAILED, OUT_OF_RESOURCES)?;
    Ok(address as usize)
}

impl Mapping {
    /// Zeroed memory.
    pub(crate) fn new(size: usize) -> Result<Self> {
        Self::anonymous(0, size, READ_WRITE, ANONYMOUS)
    }

    /// Zeroed memory of whole pages, for kernels. A GPU maps memory in large blocks, so real
    /// programs reach past both ends of their buffers unharmed. Here they find margins, which cost
    /// nothing until they are touched.
    ///
    /// As in ROCr, 2 MiB or more start at a multiple of 2 MiB: the device library's `malloc` finds
    /// a slab by masking a pointer.
    pub(crate) fn with_margins(size: usize) -> Result<Self> {
        let is_large = size >= HUGE_PAGE;
        let margin = if is_large { HUGE_PAGE } else { SMALL_MARGIN };
        let mut mapping = match is_large {
            true => Self::aligned(size + 2 * margin, HUGE_PAGE)?,
            false => Self::new(size + 2 * margin)?,
        };
        // Neighbouring mappings merge, and a huge page over many would make their margins real.
        mapping.advise(libc::MADV_NOHUGEPAGE);
        (mapping.address, mapping.size, mapping.margin) = (mapping.address + margin, size, margin);
        if is_large {
            mapping.advise(libc::MADV_HUGEPAGE);
        }
        Ok(mapping)
    }

    fn advise(&self, advice: i32) {
        // SAFETY: advice on our own range, which the kernel is free to refuse.
        unsafe { libc::madvise(self.pointer(), self.size, advice) };
    }

    /// Zeroed memory at a multiple of `alignment`.
    pub(crate) fn aligned(size: usize, alignment: usize) -> Result<Self> {
        let mapping = Self::reserve(0, size, alignment)?;
        mapping.protect(mapping.address, mapping.size, READ_WRITE)?;
        Ok(mapping)
    }

    /// Addresses with nothing behind them, at `hint` if that is free and aligned.
    pub(crate) fn reserve(hint: usize, size: usize, alignment: usize) -> Result<Self> {
        let flags = ANONYMOUS | libc::MAP_NORESERVE;
        let exact = Self::anonymous(hint, size, libc::PROT_NONE, flags)?;
        if exact.address.is_multiple_of(alignment) {
            return Ok(exact);
        }
        let padded_size = exact.size.checked_add(alignment).ok_or(OUT_OF_RESOURCES)?;
        let mut padded = Self::anonymous(0, padded_size, libc::PROT_NONE, flags)?;
        let mut aligned =
            padded.split_off(padded.address.next_multiple_of(alignment) - padded.address);
        aligned.split_off(exact.size);
        Ok(aligned)
    }

    fn anonymous(hint: usize, size: usize, protection: i32, flags: i32) -> Result<Self> {
        let size = size
            .checked_next_multiple_of(host::page_size())
            .ok_or(OUT_OF_RESOURCES)?;
        // SAFETY: without `MAP_FIXED`, nothing is replaced.
        let address = unsafe { map(hint, size, protection, flags, (-1, 0)) }?;
        Ok(Self::of(address, size))
    }

    /// Takes over pages. Those that the checker lends go back to it, and must not be dropped.
    pub(crate) fn of(address: usize, size: usize) -> Self {
        Mapping {
            address,
            size,
            margin: 0,
        }
    }

    fn split_off(&mut self, offset: usize) -> Self {
        let tail = Self::of(self.address + offset, self.size - offset);
        self.size = offset;
        tail
    }

    pub(crate) fn address(&self) -> usize {
        self.address
    }

    pub(crate) fn pointer(&self) -> *mut c_void {
        self.address as *mut c_void
    }

    pub(crate) fn size(&self) -> usize {
        self.size
    }

    pub(crate) fn contains(&self, address: usize, size: usize) -> bool {
        let offset = address.wrapping_sub(self.address);
        offset < self.size && size <= self.size - offset
    }

    /// Puts part of a file behind part of this range.
    pub(crate) fn place(
        &self,
        address: usize,
        size: usize,
        protection: i32,
        file: BorrowedFd<'_>,
        offset: usize,
    ) -> Result {
        require(self.contains(address, size), INVALID_ARGUMENT)?;
        let flags = libc::MAP_SHARED | libc::MAP_FIXED;
        // SAFETY: the range is ours, and only raw pointers lead into it.
        unsafe { map(address, size, protection, flags, (file.as_raw_fd(), offset)) }.map(drop)
    }

    /// Leaves part of this range reserved, with nothing behind it.
    pub(crate) fn clear(&self, address: usize, size: usize) -> Result {
        require(self.contains(address, size), INVALID_ARGUMENT)?;
        let flags = ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_FIXED;
        // SAFETY: the range is ours, and only raw pointers lead into it.
        unsafe { map(address, size, libc::PROT_NONE, flags, (-1, 0)) }.map(drop)
    }

    pub(crate) fn protect(&self, address: usize, size: usize, protection: i32) -> Result {
        require(self.contains(address, size), INVALID_ARGUMENT)?;
        // SAFETY: the range is ours, and only raw pointers lead into it.
        require(
            unsafe { libc::mprotect(address as _, size, protection) } == 0,
            OUT_OF_RESOURCES,
        )
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let start = self.pointer().wrapping_byte_sub(self.margin);
        // SAFETY: the range is ours. An empty one is refused, harmlessly.
        unsafe { libc::munmap(start, self.size + 2 * self.margin) };
    }
}
