//! Streams of commands, and the events that mark places in them.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::Pod;
use ironstone_core::{self as runtime, Fill, Launch, Operation, Status, Transfer};

use crate::argument::Packer;
use crate::storage::{Access, Sources, Storage};
use crate::{Arguments, Buffer, Device, Error, Grid, Kernel, Result};

/// A queue of commands that run in order, in the background. They go on after it is dropped.
///
/// A kernel's fault ends its stream. Every later wait for the stream, and every use of a buffer
/// that it was writing or that was made from one, returns that error.
pub struct Stream {
    device: Device,
    inner: Arc<runtime::Stream>,
}

impl Stream {
    pub(crate) fn new(device: &Device, inner: runtime::Stream) -> Self {
        Self {
            device: device.clone(),
            inner: Arc::new(inner),
        }
    }

    /// The device that runs it.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Queues a kernel, after checking the grid and each [`Argument`](crate::Argument) against it.
    ///
    /// # Safety
    ///
    /// The kernel's code is not checked. With these arguments and this grid, it must:
    ///
    /// - stay within its buffers, and write only those that are passed as `&mut`;
    /// - reach other memory, by [`Buffer::address`] or as a global variable, only while that is
    ///   alive and nothing else conflicts with the access.
    pub unsafe fn launch(
        &self,
        kernel: &Kernel,
        grid: Grid,
        arguments: impl Arguments,
    ) -> Result<()> {
        self.device.check_owns("kernel", &kernel.device)?;
        let mut packer = Packer::new(kernel, Launch::new(kernel.function.clone(), grid.shape)?);
        packer.launch.add_shared_memory(grid.shared_memory as u64)?;
        packer.pack(&arguments)?;
        // SAFETY: the caller vouches that the kernel keeps to these buffers.
        unsafe { self.submit(&packer.launch.into(), &packer.buffers) }
    }

    /// Queues a copy between two buffers of one length.
    pub fn copy<T: Pod>(&self, source: &Buffer<T>, destination: &mut Buffer<T>) -> Result<()> {
        if source.len() != destination.len() {
            return Err(Error::InvalidValue(format!(
                "cannot copy a buffer of {} elements to one of {}",
                source.len(),
                destination.len()
            )));
        }
        let transfer = Transfer::linear(destination.address(), source.address(), source.size());
        let buffers = [
            (&source.storage, Access::Read),
            (&destination.storage, Access::Write),
        ];
        // SAFETY: the copy names just these buffers.
        unsafe { self.submit(&transfer.into(), &buffers) }
    }

    /// Queues setting each element to `value`, whose size is a power of two up to 128 bytes.
    pub fn fill<T: Pod>(&self, buffer: &mut Buffer<T>, value: T) -> Result<()> {
        let fill = Fill::linear(buffer.address(), buffer.size(), bytemuck::bytes_of(&value))?;
        // SAFETY: the fill names just this buffer.
        unsafe { self.submit(&fill.into(), &[(&buffer.storage, Access::Write)]) }
    }

    /// An event that happens when the commands queued so far have ended.
    pub fn record(&self) -> Result<Event> {
        self.inner.record(true).map(Event)
    }

    /// Makes later commands wait for an event of any stream or device.
    pub fn wait_for(&self, event: &Event) -> Result<()> {
        self.inner.wait_for(&event.0)
    }

    /// Waits for the commands queued so far.
    pub fn synchronize(&self) -> Result<()> {
        self.inner.synchronize()
    }

    /// Whether all its commands have ended.
    pub fn is_idle(&self) -> Result<bool> {
        self.inner.is_idle()
    }

    /// # Safety
    /// The operation uses only `buffers`, as stated, and those that it writes are not shared.
    unsafe fn submit(&self, operation: &Operation, buffers: &[(&Storage, Access)]) -> Result<()> {
        let mut sources = Sources::default();
        for &(storage, access) in buffers {
            self.device.check_owns("buffer", &storage.device)?;
            storage.order(&self.inner, access, &mut sources)?;
        }
        // SAFETY: the buffers are alive now, and the runtime frees them only after queued work.
        unsafe { self.inner.submit(operation) }?;
        for &(storage, access) in buffers {
            storage.record(&self.inner, access, &sources);
        }
        Ok(())
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stream(on {})", self.device.selector())
    }
}

/// A place in a [`Stream`], and the time at which the device passed it.
///
/// ```
/// let device = ironstone::Device::best()?;
/// let (stream, mut buffer) = (device.stream()?, device.zeroed(1 << 20)?);
/// let start = stream.record()?;
/// stream.fill(&mut buffer, 1.5f32)?;
/// let end = stream.record()?;
/// println!("the fill took {:?}", end.since(&start)?);
/// assert!(end.has_happened()?);
/// # Ok::<(), ironstone::Error>(())
/// ```
#[derive(Clone)]
pub struct Event(runtime::Event);

impl Event {
    /// Waits for it to happen.
    pub fn wait(&self) -> Result<()> {
        self.0.wait()
    }

    /// Whether [`wait`](Self::wait) would return at once.
    pub fn has_happened(&self) -> Result<bool> {
        match self.0.status() {
            Status::Failed(error) => Err(error),
            status => Ok(status == Status::Complete),
        }
    }

    /// Waits for both events, and gives the time between them; zero if `earlier` came later.
    pub fn since(&self, earlier: &Self) -> Result<Duration> {
        Ok(self.time()?.saturating_sub(earlier.time()?))
    }

    fn time(&self) -> Result<Duration> {
        self.wait()?;
        let times = self.0.times()?.unwrap_or_default();
        Ok(Duration::from_nanos(times.ended))
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Event({:?})", self.0.status())
    }
}
