//! Typed device memory.

use std::fmt;
use std::marker::PhantomData;

use bytemuck::Pod;
use ironstone_core::{Address, MemoryKind, Transfer};

use crate::storage::{Access, Storage};
use crate::{Device, Error, Result};

/// An array in a device's memory, from [`Device::buffer`] or [`Device::zeroed`].
///
/// # Ordering
///
/// A command that takes `&Buffer` reads it, and one that takes `&mut Buffer` may write it. The
/// borrow ends when the command is queued, and the buffer remembers the stream. So:
///
/// - A read, by the host or on another stream, comes after the last write.
/// - A write comes after all earlier reads and writes. Reads on different streams overlap.
/// - A dropped buffer is freed when the commands that use it have ended.
///
/// ```
/// let device = ironstone::Device::best()?;
/// let (first, second) = (device.stream()?, device.stream()?);
/// let (mut a, mut b) = (device.zeroed::<u32>(4)?, device.zeroed(4)?);
/// first.fill(&mut a, 7)?;
/// second.copy(&a, &mut b)?;
/// drop(a);
/// assert_eq!(b.to_vec()?, [7; 4]);
/// # Ok::<(), ironstone::Error>(())
/// ```
pub struct Buffer<T> {
    pub(crate) storage: Storage,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Pod> Buffer<T> {
    pub(crate) fn uninitialised(device: &Device, len: usize) -> Result<Self> {
        let size = len.saturating_mul(size_of::<T>()) as u64;
        let allocate = || device.context().allocate(size, MemoryKind::Device);
        Ok(Self {
            storage: Storage::new(device, (size > 0).then(allocate).transpose()?),
            len,
            element: PhantomData,
        })
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no elements. A kernel then gets a null pointer.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The device that holds it.
    pub fn device(&self) -> &Device {
        &self.storage.device
    }

    /// Where kernels find it, for a pointer inside a struct or another buffer.
    ///
    /// Commands that reach it only that way are not [ordered](#ordering) by it.
    pub fn address(&self) -> u64 {
        self.storage.address()
    }

    /// All its elements, once the commands that write it have ended.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); self.len];
        self.read(0, &mut values)?;
        Ok(values)
    }

    /// Fills `values` from the elements at `start`, once the commands that write it have ended.
    pub fn read(&self, start: usize, values: &mut [T]) -> Result<()> {
        let source = self.address_of(start, values.len())?;
        let size = size_of_val(values) as u64;
        self.storage.wait_for_users(Access::Read)?;
        let transfer = Transfer::linear(values.as_mut_ptr() as Address, source, size);
        // SAFETY: both ranges were checked, any bytes are valid `T`s, and `&self` bars writers.
        unsafe { self.device().run(&transfer.into()) }
    }

    /// Copies `values` to the elements at `start`, once the commands that use it have ended.
    pub fn write(&mut self, start: usize, values: &[T]) -> Result<()> {
        let destination = self.address_of(start, values.len())?;
        let size = size_of_val(values) as u64;
        self.storage.wait_for_users(Access::Write)?;
        let transfer = Transfer::linear(destination, values.as_ptr() as Address, size);
        // SAFETY: both ranges were checked, and `&mut self` bars other users.
        unsafe { self.device().run(&transfer.into()) }
    }

    /// In bytes.
    pub(crate) fn size(&self) -> u64 {
        (self.len * size_of::<T>()) as u64
    }

    fn address_of(&self, start: usize, count: usize) -> Result<Address> {
        if start.checked_add(count).is_none_or(|end| end > self.len) {
            return Err(Error::InvalidValue(format!(
                "{count} elements at index {start} overrun a buffer of {}",
                self.len
            )));
        }
        Ok(self.address() + (start * size_of::<T>()) as u64)
    }
}

impl<T> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (element, device) = (std::any::type_name::<T>(), self.storage.device.selector());
        write!(f, "Buffer([{element}; {}] on {device})", self.len)
    }
}
