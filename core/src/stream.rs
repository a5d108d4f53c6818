//! Streams: in-order queues of operations, as frontends see them.

use std::sync::Arc;

use crate::pool::Frees;
use crate::queue::Queue;
use crate::{Context, Event, Fill, Launch, Launches, Priority, Result, Transfer, process};

/// One step of a [`Stream`]. It can be submitted any number of times.
#[derive(Clone)]
#[non_exhaustive]
#[expect(clippy::large_enum_variant, reason = "a launch must not allocate")]
pub enum Operation {
    /// Nothing: a place for dependencies and events.
    Marker,
    Launch(Launch),
    Launches(Arc<Launches>),
    Copy(Transfer),
    Fill(Fill),
    /// Runs on the host after the operations before it, and before those after it.
    Host(Arc<dyn Fn() -> Result<()> + Send + Sync>),
}

impl Operation {
    pub fn host(task: impl Fn() -> Result<()> + Send + Sync + 'static) -> Self {
        Self::Host(Arc::new(task))
    }
}

impl From<Launch> for Operation {
    fn from(launch: Launch) -> Self {
        Self::Launch(launch)
    }
}

impl From<Transfer> for Operation {
    fn from(transfer: Transfer) -> Self {
        Self::Copy(transfer)
    }
}

impl From<Fill> for Operation {
    fn from(fill: Fill) -> Self {
        Self::Fill(fill)
    }
}

/// Which event an operation leaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Record {
    None,
    Event,
    /// An event with [`Times`](crate::Times).
    Timed,
}

/// An in-order queue. The calling thread gives an operation straight to the device, unless it, or
/// one before it, has to wait on the host. Work goes on after the stream is dropped.
pub struct Stream {
    pub(crate) queue: Arc<Queue>,
    pub(crate) frees: Frees,
    priority: Priority,
    compute_units: Option<Vec<u32>>,
}

impl Stream {
    pub fn new(context: &Arc<Context>, priority: Priority) -> Result<Self> {
        Self::create(context, priority, None)
    }

    /// A stream that uses only the compute units whose bits are set. Cooperative launches, which
    /// need them all, must not be given to it.
    pub fn masked(context: &Arc<Context>, compute_units: &[u32]) -> Result<Self> {
        Self::create(context, Priority::Normal, Some(compute_units))
    }

    /// Another stream with this one's priority and, on its own device, its compute units.
    pub(crate) fn sibling(&self, context: &Arc<Context>) -> Result<Self> {
        let is_here = Arc::ptr_eq(context, self.context());
        let compute_units = self.compute_units.as_deref().filter(|_| is_here);
        Self::create(context, self.priority, compute_units)
    }

    fn create(
        context: &Arc<Context>,
        priority: Priority,
        compute_units: Option<&[u32]>,
    ) -> Result<Self> {
        process::check_process()?;
        context.orphans.make_room();
        let gpu = match compute_units {
            Some(mask) => context.device.create_masked_virtual_gpu(mask),
            None => context.device.create_virtual_gpu(priority),
        };
        let queue = Queue::new(context, gpu?);
        process::drain_at_exit(context);
        Ok(Self {
            queue,
            frees: Frees::default(),
            priority,
            compute_units: compute_units.map(Vec::from),
        })
    }

    pub fn context(&self) -> &Arc<Context> {
        &self.queue.context
    }

    /// Queues an operation.
    ///
    /// # Safety
    /// Host memory that the operation names, or that its kernel reaches, stays valid until it has
    /// ended. So must device memory, for which it is enough to be alive now.
    #[inline]
    pub unsafe fn submit(&self, operation: &Operation) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.queue.enqueue(&[], operation, None) }
    }

    /// Queues an operation that also waits for `events`, of any stream or device. If one of them
    /// fails, the operation is dropped and its own event fails in the same way.
    ///
    /// # Safety
    /// As for [`submit`](Self::submit).
    pub unsafe fn submit_after(
        &self,
        events: &[Event],
        operation: &Operation,
        record: Record,
    ) -> Result<Option<Event>> {
        let event = (record != Record::None).then(|| Event::new(record == Record::Timed));
        // SAFETY: the caller's promise is the same.
        unsafe { self.queue.enqueue(events, operation, event.as_ref()) }?;
        Ok(event)
    }

    /// Queues a copy of what the host's memory at the source holds now.
    ///
    /// # Safety
    /// The source is valid during the call. The destination is as for [`submit`](Self::submit).
    pub unsafe fn submit_snapshot(&self, transfer: &Transfer) -> Result<()> {
        // SAFETY: the caller's promise is the same, and the snapshot is kept until the copy's end.
        unsafe {
            let (bytes, copy) = transfer.snapshot(self.context())?;
            let end = Event::new(false);
            self.queue.enqueue(&[], &copy.into(), Some(&end))?;
            end.on_complete(|_| drop(bytes));
        }
        Ok(())
    }

    /// Queues an operation and waits for it. Work for the host runs on the calling thread.
    ///
    /// # Safety
    /// As for [`submit`](Self::submit).
    pub unsafe fn run(&self, operation: &Operation) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        self.queue.report(unsafe { self.queue.run(operation) })
    }

    /// An event that ends with the work queued so far.
    pub fn record(&self, timed: bool) -> Result<Event> {
        self.queue.record(timed)
    }

    /// Makes later operations wait for `event`.
    pub fn wait_for(&self, event: &Event) -> Result<()> {
        let events = std::slice::from_ref(event);
        // SAFETY: a marker names no memory.
        unsafe { self.queue.enqueue(events, &Operation::Marker, None) }
    }

    /// Makes later operations wait for the work that `other` has now. Cheap if it has none.
    pub fn follow(&self, other: &Stream) -> Result<()> {
        match other.queue.pending_work() {
            Some(event) => self.wait_for(&event),
            None => Ok(()),
        }
    }

    /// Waits for the work queued so far. The failure of an operation that was held on the host, and
    /// had no event, is reported here once; a fault of the device is reported for ever.
    pub fn synchronize(&self) -> Result<()> {
        self.queue.report(self.queue.synchronize())
    }

    /// Whether [`synchronize`](Self::synchronize) would return at once.
    pub fn is_idle(&self) -> Result<bool> {
        self.queue.report(self.queue.is_idle())
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let queue = self.queue.clone();
        if process::must_leak() {
            return std::mem::forget(queue);
        }
        queue.orphan();
    }
}

impl Context {
    /// Runs an operation now, whatever the application's streams are waiting for.
    ///
    /// # Safety
    /// The memory that it names is valid during the call.
    pub unsafe fn run(self: &Arc<Self>, operation: &Operation) -> Result<()> {
        // SAFETY: the operation has ended on return.
        unsafe { Stream::new(self, Priority::Normal)?.run(operation) }
    }
}
