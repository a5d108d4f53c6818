//! Typed device memory, and the order of the commands that use it.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::Pod;
use ironstone_core::{self as runtime, Address, Allocation, MemoryKind, Transfer};
use parking_lot::Mutex;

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
            storage: Storage {
                allocation: (size > 0).then(allocate).transpose()?,
                device: device.clone(),
                users: Mutex::default(),
            },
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

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
}

/// A buffer without its type.
pub(crate) struct Storage {
    allocation: Option<Allocation>,
    pub(crate) device: Device,
    users: Mutex<Users>,
}

/// Streams stand for their commands, so that a launch records no event.
#[derive(Default)]
struct Users {
    writer: Option<Arc<runtime::Stream>>,
    /// Since the last write. Each already follows the writer.
    readers: Vec<Arc<runtime::Stream>>,
}

impl Users {
    fn conflicting(&self, access: Access) -> impl Iterator<Item = &Arc<runtime::Stream>> {
        let readers = self.readers.iter().filter(move |_| access == Access::Write);
        self.writer.iter().chain(readers)
    }

    fn has_reader(&self, stream: &Arc<runtime::Stream>) -> bool {
        self.readers.iter().any(|other| Arc::ptr_eq(other, stream))
    }
}

impl Storage {
    pub(crate) fn address(&self) -> Address {
        self.allocation.as_ref().map_or(0, Allocation::address)
    }

    /// Makes the next command of `stream` wait for the uses that conflict with it.
    pub(crate) fn order(&self, stream: &Arc<runtime::Stream>, access: Access) -> Result<()> {
        let users = self.users.lock();
        if access == Access::Read && users.has_reader(stream) {
            return Ok(());
        }
        for other in users.conflicting(access) {
            // Asking first also passes on a fault, after which the contents mean nothing.
            if !Arc::ptr_eq(other, stream) && !other.is_idle()? {
                stream.follow(other)?;
            }
        }
        Ok(())
    }

    /// Notes a command that `stream` has queued after [`order`](Self::order).
    pub(crate) fn record(&self, stream: &Arc<runtime::Stream>, access: Access) {
        let users = &mut *self.users.lock();
        if access == Access::Write {
            users.readers.clear();
            users.writer = Some(stream.clone());
        } else if !users.has_reader(stream) {
            users.readers.retain(|reader| reader.is_idle() == Ok(false));
            users.readers.push(stream.clone());
        }
    }

    fn wait_for_users(&self, access: Access) -> Result<()> {
        let streams: Vec<_> = self.users.lock().conflicting(access).cloned().collect();
        streams.iter().try_for_each(|stream| stream.synchronize())?;
        // Work that those streams get later is no reason to wait again.
        let users = &mut *self.users.lock();
        users.writer = None;
        if access == Access::Write {
            users.readers.clear();
        }
        Ok(())
    }
}
