//! Streams, and the rules by which the null stream and the blocking ones wait for each other.

mod attributes;

use std::cell::RefCell;
use std::ffi::{c_int, c_uint};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use ironstone_core::{Operation, Priority};
use parking_lot::{Mutex, RwLock};

use crate::abi::{Handle, In, Out, Table, Tag, require};
use crate::device::Device;
use crate::entry;
use crate::error::{Code, Result};
use crate::graph::capture::{self, Capturing};
use crate::work::{HostFunction, HostParameters, Work};

pub(crate) const NULL: Handle = 0;
const LEGACY: Handle = 1;
const PER_THREAD: Handle = 2;

const NON_BLOCKING: c_uint = 1;
const LEAST_PRIORITY: c_int = 1;
const GREATEST_PRIORITY: c_int = -1;

static STREAMS: Table<Stream> = Table::new(Tag::Stream, Code::ContextIsDestroyed);

/// A thread's own default streams, by device. They are destroyed with it.
struct ThreadStreams(Vec<Handle>);

impl Drop for ThreadStreams {
    fn drop(&mut self) {
        // A forked child that makes no call must hear of no error.
        if ironstone_core::check_process().is_ok() {
            for &own in &self.0 {
                let _ = entry::guard(|| destroy(own));
            }
        }
    }
}

/// Ends a stream whose work may go on.
fn destroy(handle: Handle) -> Result {
    let stream = STREAMS.remove(handle)?;
    // The null stream's later work must still come after this stream's.
    if stream.kind == Kind::Blocking && stream.queue.is_idle() == Ok(false) {
        Stream::null(stream.device)?.queue.follow(&stream.queue)?;
    }
    Ok(())
}

thread_local! {
    static OWN: RefCell<ThreadStreams> = const { RefCell::new(ThreadStreams(Vec::new())) };
}

#[derive(Default)]
pub(crate) struct DeviceStreams {
    null: RwLock<Option<Arc<Stream>>>,
    blocking: RwLock<Vec<Weak<Stream>>>,
}

impl DeviceStreams {
    pub(crate) fn in_use(&self) -> bool {
        self.null.read().is_some() || !self.blocking.read().is_empty()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Null,
    Blocking,
    NonBlocking,
}

pub(crate) struct Stream {
    pub(crate) device: &'static Device,
    pub(crate) queue: ironstone_core::Stream,
    pub(crate) capturing: Capturing,
    kind: Kind,
    priority: c_int,
    pub(crate) id: u64,
    /// The compute units that it may use, if not all.
    mask: Option<Vec<u32>>,
    attributes: Mutex<attributes::Attributes>,
}

/// A bit for each of the device's compute units.
fn full_mask(device: &Device) -> Vec<u32> {
    let units = device.info().compute_units;
    let word = |first: u32| u32::MAX >> 32u32.saturating_sub(units - first);
    (0..units).step_by(32).map(word).collect()
}

impl Stream {
    fn new(device: &'static Device, kind: Kind, priority: c_int) -> Result<Arc<Self>> {
        let priority = priority.clamp(GREATEST_PRIORITY, LEAST_PRIORITY);
        let level = match priority {
            GREATEST_PRIORITY => Priority::High,
            LEAST_PRIORITY => Priority::Low,
            _ => Priority::Normal,
        };
        let queue = ironstone_core::Stream::new(&device.context, level)?;
        Ok(Self::of(queue, device, kind, priority, None))
    }

    fn of(
        queue: ironstone_core::Stream,
        device: &'static Device,
        kind: Kind,
        priority: c_int,
        mask: Option<Vec<u32>>,
    ) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let stream = Arc::new(Self {
            device,
            queue,
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            mask,
            attributes: Mutex::default(),
            capturing: Capturing::default(),
            kind,
            priority,
        });
        if kind == Kind::Blocking {
            let mut blocking = device.streams.blocking.write();
            blocking.retain(|other| other.strong_count() > 0);
            blocking.push(Arc::downgrade(&stream));
        }
        stream
    }

    #[inline]
    pub(crate) fn get(handle: Handle) -> Result<Arc<Self>> {
        match handle {
            NULL if entry::default_stream_is_per_thread() => Self::per_thread(Device::current()?),
            NULL | LEGACY => Self::null(Device::current()?),
            PER_THREAD => Self::per_thread(Device::current()?),
            _ => STREAMS.get(handle),
        }
    }

    /// For the calls that have another code for a bad stream.
    pub(crate) fn get_or(handle: Handle, invalid: Code) -> Result<Arc<Self>> {
        Self::get(handle).map_err(|code| match code {
            Code::ContextIsDestroyed => invalid,
            code => code,
        })
    }

    pub(crate) fn null(device: &'static Device) -> Result<Arc<Self>> {
        let slot = &device.streams.null;
        if let Some(stream) = &*slot.read() {
            return Ok(stream.clone());
        }
        let stream = Self::new(device, Kind::Null, 0)?;
        Ok(slot.write().get_or_insert(stream).clone())
    }

    fn per_thread(device: &'static Device) -> Result<Arc<Self>> {
        let own = OWN.try_with(|own| {
            let handles = &mut own.borrow_mut().0;
            handles.resize(handles.len().max(device.ordinal + 1), NULL);
            STREAMS.get(handles[device.ordinal]).or_else(|_| {
                let stream = Self::new(device, Kind::Blocking, 0)?;
                handles[device.ordinal] = STREAMS.insert(stream.clone())?;
                Ok(stream)
            })
        });
        // A static destructor runs after its thread's own.
        own.unwrap_or_else(|_| Self::null(device))
    }

    pub(crate) fn is_null(&self) -> bool {
        self.kind == Kind::Null
    }

    /// Whether this is the null stream, and a stream that it waits for is capturing.
    pub(crate) fn would_join_a_capture(&self) -> bool {
        let is_capturing = |other: Arc<Self>| other.capturing.is_active();
        let blocking = &self.device.streams.blocking;
        self.is_null() && (blocking.read().iter().filter_map(Weak::upgrade)).any(is_capturing)
    }

    /// Calls `visit` with each stream whose work so far comes before this stream's next.
    #[inline]
    fn for_each_partner(&self, mut visit: impl FnMut(&Stream) -> Result) -> Result {
        let streams = &self.device.streams;
        match self.kind {
            Kind::NonBlocking => Ok(()),
            Kind::Blocking => streams.null.read().as_deref().map_or(Ok(()), visit),
            Kind::Null => {
                let blocking = streams.blocking.read();
                let mut others = blocking.iter().filter_map(Weak::upgrade);
                others.try_for_each(|other| {
                    other.capturing.forbid(Code::StreamCaptureImplicit)?;
                    visit(&other)
                })
            }
        }
    }

    /// The queue, made to wait for what the null stream's rules put before its next operation.
    #[inline]
    pub(crate) fn ordered(&self) -> Result<&ironstone_core::Stream> {
        self.for_each_partner(|other| Ok(self.queue.follow(&other.queue)?))?;
        Ok(&self.queue)
    }

    /// Queues the work, or adds it to the graph that the stream is capturing.
    #[inline]
    pub(crate) fn enqueue(&self, work: &Work) -> Result {
        if self.capturing.add(work)? {
            return Ok(());
        }
        if self.mask.is_some()
            && matches!(&work.operation, Operation::Launch(l) if l.is_cooperative())
        {
            return Err(Code::CooperativeLaunchTooLarge);
        }
        // SAFETY: HIP's contract has the application keep its memory valid until the work ends.
        Ok(unsafe { self.ordered()?.submit(&work.operation) }?)
    }

    /// Like `enqueue`, but waits for work that is not captured.
    ///
    /// HIP need not wait for work that the host cannot see. Programs do race it with other streams
    /// and get away with that on an idle GPU, so this waits unless there is work ahead of it.
    pub(crate) fn run(&self, work: &Work) -> Result {
        if self.capturing.add(work)? {
            return Ok(());
        }
        let queue = self.ordered()?;
        // SAFETY: the application's memory is valid during its call, and the device's outlives
        // the work that is queued when it is freed.
        unsafe {
            if !queue.is_idle()? && work.is_hidden_from_host(self.device) {
                return Ok(queue.submit(&work.operation)?);
            }
            Ok(queue.run(&work.operation)?)
        }
    }

    /// The stream of a synchronous call, which no graph can hold.
    pub(crate) fn for_blocking_call(handle: Handle) -> Result<Arc<Self>> {
        let stream = Self::get(handle)?;
        stream.capturing.forbid(Code::StreamCaptureUnsupported)?;
        Ok(stream)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.capturing.abandon();
    }
}

pub(crate) fn reset(device: &Device) {
    STREAMS
        .handles
        .remove_where(|stream| stream.device.is(device));
    drop(device.streams.null.write().take());
}

type Callback = Option<extern "C" fn(stream: Handle, status: c_int, data: usize)>;

api!(
    fn hipStreamCreate(stream: Out<Handle>) -> Result {
        hipStreamCreateWithPriority(stream, 0, 0)
    }

    fn hipStreamCreateWithFlags(stream: Out<Handle>, flags: c_uint) -> Result {
        hipStreamCreateWithPriority(stream, flags, 0)
    }

    fn hipStreamCreateWithPriority(stream: Out<Handle>, flags: c_uint, priority: c_int) -> Result {
        let kind = match flags {
            0 => Kind::Blocking,
            NON_BLOCKING => Kind::NonBlocking,
            _ => return Err(Code::InvalidValue),
        };
        stream.check()?;
        stream.write(STREAMS.insert(Stream::new(Device::current()?, kind, priority)?)?)
    }

    /// A mask that leaves the stream no compute unit is ignored.
    fn hipExtStreamCreateWithCUMask(stream: Out<Handle>, words: u32, mask: In<u32>) -> Result {
        stream.check().or(Err(Code::InvalidHandle))?;
        require(words > 0 && !mask.is_null())?;
        let device = Device::current()?;
        let full = full_mask(device);
        let mut mask = mask.to_vec(full.len().min(words as usize))?;
        mask.resize(full.len(), 0);
        mask.iter_mut()
            .zip(&full)
            .for_each(|(word, all)| *word &= all);
        if mask == full || mask.iter().all(|&word| word == 0) {
            return hipStreamCreate(stream);
        }
        let queue = ironstone_core::Stream::masked(&device.context, &mask)?;
        stream.write(STREAMS.insert(Stream::of(queue, device, Kind::Blocking, 0, Some(mask)))?)
    }

    fn hipExtStreamGetCUMask(stream: Handle, words: u32, result: Out<u32>) -> Result {
        let stream = Stream::get(stream)?;
        let mask = (stream.mask.clone()).unwrap_or_else(|| full_mask(stream.device));
        require(mask.len() <= words as usize)?;
        result.write_all(mask)
    }

    fn hipStreamGetId(stream: Handle, id: Out<u64>) -> Result {
        id.write(Stream::get(stream)?.id)
    }

    fn hipStreamDestroy(handle: Handle) -> Result {
        if matches!(handle, NULL | LEGACY | PER_THREAD) {
            return Err(Code::InvalidHandle);
        }
        // Programs use the stream's results after this, since AMD's runtime waits. A fault is left
        // to the next wait for the device.
        if !ironstone_core::exit_has_begun()
            && let Ok(end) = STREAMS.get(handle)?.queue.record(false)
        {
            let _ = end.wait();
        }
        destroy(handle)
    }

    #[per_thread]
    fn hipStreamSynchronize(handle: Handle) -> Result {
        let stream = Stream::for_blocking_call(handle)?;
        let queue = if stream.is_null() {
            stream.ordered()?
        } else {
            capture::forbid_unsafe_call()?;
            &stream.queue
        };
        queue.synchronize()?;
        stream.device.pools.release_surplus();
        Ok(())
    }

    #[per_thread]
    fn hipStreamQuery(handle: Handle) -> Result {
        let stream = Stream::for_blocking_call(handle)?;
        let idle = |stream: &Stream| stream.queue.is_idle()?.then_some(()).ok_or(Code::NotReady);
        if stream.is_null() {
            stream.for_each_partner(idle)?;
        }
        idle(&stream)
    }

    #[per_thread]
    fn hipStreamGetFlags(stream: Handle, flags: Out<c_uint>) -> Result {
        let stream = Stream::get(stream)?;
        require(!stream.is_null())?;
        flags.write((stream.kind == Kind::NonBlocking).into())
    }

    #[per_thread]
    fn hipStreamGetPriority(stream: Handle, priority: Out<c_int>) -> Result {
        priority.write(Stream::get(stream)?.priority)
    }

    fn hipStreamGetDevice(stream: Handle, ordinal: Out<c_int>) -> Result {
        ordinal.write(Stream::get(stream)?.device.ordinal as c_int)
    }

    fn hipDeviceGetStreamPriorityRange(least: Out<c_int>, greatest: Out<c_int>) -> Result {
        least.write_if_wanted(LEAST_PRIORITY);
        greatest.write_if_wanted(GREATEST_PRIORITY);
        Ok(())
    }

    #[per_thread]
    fn hipLaunchHostFunc(stream: Handle, function: HostFunction, data: usize) -> Result {
        Stream::get(stream)?.enqueue(&Work::host(HostParameters { function, data })?)
    }

    /// Unlike a host function, a callback also runs after a fault, and is told of it.
    #[per_thread]
    fn hipStreamAddCallback(
        handle: Handle,
        callback: Callback,
        data: usize,
        flags: c_uint,
    ) -> Result {
        require(flags == 0)?;
        let callback = callback.ok_or(Code::InvalidValue)?;
        let stream = Stream::for_blocking_call(handle)?;
        let called = Arc::new(std::sync::Once::new());
        let call = move |code: Code| called.call_once(|| callback(handle, code as c_int, data));
        let on_failure = call.clone();
        let task = Operation::host(move || {
            call(Code::Success);
            Ok(())
        });
        // SAFETY: the task names no memory.
        let end = unsafe {
            let queue = stream.ordered()?;
            queue.submit_after(&[], &task, ironstone_core::Record::Event)
        }?;
        end.ok_or(Code::Unknown)?.on_complete(move |result| {
            result.unwrap_or_else(|error| on_failure(error.into()));
        });
        Ok(())
    }

    fn hipThreadExchangeStreamCaptureMode(mode: Out<c_uint>) -> Result {
        mode.write(capture::exchange_mode(mode.read()?)?)
    }
);

plain_api!(
    fn hipGetStreamDeviceId(stream: Handle) -> c_int {
        entry::guard(|| Stream::get(stream)).map_or(-1, |stream| stream.device.ordinal as c_int)
    }
);
