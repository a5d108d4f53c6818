//! A GPU's context in the driver, and the calls that are made in it.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use cudarc::driver::sys::{self, CUcontext, CUevent, CUresult, CUstream};
use ironstone_core::{Address, Error, Priority, Result, threads};
use ironstone_translate::link::LoadedImages;
use parking_lot::RwLock;

use crate::adapter::Adapter;
use crate::clock::Clock;
use crate::driver::{self, output, status};
use crate::waiters::Waiters;

/// One of the driver's objects.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Handle<T>(pub T);

// SAFETY: the driver takes its objects from any thread, and nothing here looks inside them.
unsafe impl<T> Send for Handle<*mut T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<*mut T> {}

pub(crate) struct Context {
    pub adapter: Arc<Adapter>,
    /// `None` once closed, which destroys all its objects. A call holds the lock for reading.
    raw: RwLock<Option<Handle<CUcontext>>>,
    /// The fault after which the driver refuses every call.
    loss: OnceLock<Error>,
    pub images: LoadedImages,
    /// The end of each allocation, by its start.
    pub allocations: RwLock<BTreeMap<Address, Address>>,
    pub clock: OnceLock<Result<Clock>>,
    pub waiters: Waiters,
    is_primary: bool,
}

impl Context {
    /// The GPU's primary context, which any CUDA code in the process uses too.
    pub fn primary(adapter: &Arc<Adapter>) -> Result<Arc<Self>> {
        // SAFETY: it writes the context.
        let context = Self::open(adapter, true, |it| unsafe {
            sys::cuDevicePrimaryCtxRetain(it, adapter.handle)
        })?;
        // Later, a kernel that waits could keep its code from being loaded.
        Clock::of(&context)?;
        Ok(context)
    }

    pub fn spare(adapter: &Arc<Adapter>) -> Result<Arc<Self>> {
        // SAFETY: it writes the context.
        Self::open(adapter, false, |it| unsafe {
            sys::cuCtxCreate_v2(it, 0, adapter.handle)
        })
    }

    fn open(
        adapter: &Arc<Adapter>,
        is_primary: bool,
        call: impl FnOnce(*mut CUcontext) -> CUresult,
    ) -> Result<Arc<Self>> {
        // SAFETY: both callers' calls write the context.
        let raw = threads::without_signals(|| unsafe { output(call) });
        let raw = raw.map_err(|it| driver::error("opening the GPU", it))?;
        Ok(Arc::new(Context {
            adapter: adapter.clone(),
            raw: RwLock::new(Some(Handle(raw))),
            loss: OnceLock::new(),
            images: LoadedImages::default(),
            allocations: RwLock::default(),
            clock: OnceLock::new(),
            waiters: Waiters::default(),
            is_primary,
        }))
    }

    pub fn is_lost(&self) -> bool {
        self.loss.get().is_some()
    }

    /// Lets the driver destroy the context, so that a new one can be opened.
    pub fn close(&self) {
        let Some(Handle(raw)) = self.raw.write().take() else {
            return;
        };
        // SAFETY: it is open, and no call is being made in it.
        unsafe {
            match self.is_primary {
                true => sys::cuDevicePrimaryCtxRelease_v2(self.adapter.handle),
                false => sys::cuCtxDestroy_v2(raw),
            }
        };
    }

    /// Makes `calls` in this context. `what` names them in an error.
    pub fn with<T>(
        &self,
        what: &'static str,
        calls: impl FnOnce() -> Result<T, CUresult>,
    ) -> Result<T> {
        let raw = self.raw.read_recursive();
        let (None, Some(Handle(raw))) = (self.loss.get(), *raw) else {
            let closed = || Error::DeviceLost("its context was closed".into());
            return Err(self.loss.get().cloned().unwrap_or_else(closed));
        };
        // SAFETY: the context is open.
        let result = status(unsafe { sys::cuCtxSetCurrent(raw) }).and_then(|()| calls());
        result.map_err(|result| match driver::error(what, result) {
            fault @ (Error::MemoryFault(_) | Error::DeviceLost(_)) => {
                self.loss.get_or_init(|| fault).clone()
            }
            error => error,
        })
    }

    pub fn call(&self, what: &'static str, call: impl FnOnce() -> CUresult) -> Result<()> {
        self.with(what, || status(call()))
    }

    /// Destroys an object, unless that has gone with the context.
    pub fn release(&self, call: impl FnOnce() -> CUresult) {
        if let Err(error) = self.call("releasing an object", call) {
            tracing::debug!("{error}");
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        self.close();
    }
}

pub(crate) struct Stream {
    pub context: Arc<Context>,
    raw: Handle<CUstream>,
}

impl Stream {
    pub fn new(context: &Arc<Context>, priority: Priority) -> Result<Self> {
        const FLAGS: u32 = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // Lower numbers go first. The driver has none after its default, 0.
        let priority = match priority {
            Priority::Low => 0,
            Priority::Normal => -1,
            Priority::High => -2,
        };
        // SAFETY: it writes the stream.
        let create =
            || unsafe { output(|it| sys::cuStreamCreateWithPriority(it, FLAGS, priority)) };
        Ok(Stream {
            raw: Handle(context.with("making a stream", create)?),
            context: context.clone(),
        })
    }

    /// Makes a call that takes the stream.
    pub fn call(&self, what: &'static str, call: impl FnOnce(CUstream) -> CUresult) -> Result<()> {
        self.context.call(what, || call(self.raw.0))
    }

    pub fn is_idle(&self) -> Result<bool> {
        self.context.with("polling a stream", || {
            // SAFETY: the stream is this context's.
            is_ready(unsafe { sys::cuStreamQuery(self.raw.0) })
        })
    }

    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is this context's.
        self.call("waiting for a stream", |stream| unsafe {
            sys::cuStreamSynchronize(stream)
        })
    }

    pub fn record(&self, event: &Event) -> Result<()> {
        // SAFETY: both are this context's.
        self.call("recording an event", |stream| unsafe {
            sys::cuEventRecord(event.raw.0, stream)
        })
    }

    pub fn wait_for(&self, event: &Event) -> Result<()> {
        // SAFETY: both are this context's.
        self.call("ordering two streams", |stream| unsafe {
            sys::cuStreamWaitEvent(stream, event.raw.0, 0)
        })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: the driver lets its work finish.
        self.context
            .release(|| unsafe { sys::cuStreamDestroy_v2(self.raw.0) });
    }
}

pub(crate) struct Event {
    context: Arc<Context>,
    raw: Handle<CUevent>,
}

impl Event {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        const FLAGS: u32 = sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        // SAFETY: it writes the event.
        let raw = context.with("making an event", || unsafe {
            output(|it| sys::cuEventCreate(it, FLAGS))
        })?;
        Ok(Event {
            context: context.clone(),
            raw: Handle(raw),
        })
    }

    pub fn has_happened(&self) -> Result<bool> {
        self.context.with("polling an event", || {
            // SAFETY: the event is this context's.
            is_ready(unsafe { sys::cuEventQuery(self.raw.0) })
        })
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the driver keeps it for the streams that wait for it.
        self.context
            .release(|| unsafe { sys::cuEventDestroy_v2(self.raw.0) });
    }
}

fn is_ready(result: CUresult) -> Result<bool, CUresult> {
    match result {
        CUresult::CUDA_ERROR_NOT_READY => Ok(false),
        result => status(result).map(|()| true),
    }
}
