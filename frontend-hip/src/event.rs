//! Events. A HIP event can be recorded again, and stands for its latest recording.

mod shared;

use std::ffi::c_uint;
use std::sync::Arc;

use ironstone_core::{FreeMark, Operation, Status};
use parking_lot::Mutex;

use crate::abi::{Handle, Out, Table, Tag, require};
use crate::device::Device;
use crate::error::{Code, Result};
use crate::graph::capture::Point;
use crate::stream::Stream;
use crate::work::{Call, Work};
use shared::{Progress, SharedHandle};

const BLOCKING_SYNC: c_uint = 0x1;
const DISABLE_TIMING: c_uint = 0x2;
const INTERPROCESS: c_uint = 0x4;
/// How far an event's fence reaches. The widest is always given.
const FENCE_SCOPES: c_uint = 0xe000_0000;

const EXTERNAL: c_uint = 1;

pub(crate) static EVENTS: Table<Event> = Table::new(Tag::Event, Code::InvalidHandle);

#[derive(Clone)]
enum Recording {
    Never,
    Queued(ironstone_core::Event, FreeMark),
    Captured(Point),
}

pub(crate) struct Event {
    pub(crate) device: &'static Device,
    timed: bool,
    /// Stands in for `latest`, in an event that other processes can open.
    shared: Option<Arc<Progress>>,
    latest: Mutex<Recording>,
}

impl Event {
    pub(crate) fn record(&self, stream: &Stream) -> Result {
        match stream.capturing.point()? {
            Some(point) => self.replace(Recording::Captured(point)),
            None if !self.device.is(stream.device) => return Err(Code::InvalidHandle),
            None => self.record_on(stream.ordered()?)?,
        }
        Ok(())
    }

    /// Records the event on a queue of its own device.
    pub(crate) fn record_on(&self, queue: &ironstone_core::Stream) -> Result {
        self.replace(match &self.shared {
            None => {
                let frees = queue.frees_so_far();
                Recording::Queued(queue.record(self.timed)?, frees)
            }
            Some(progress) => {
                let pending = progress.begin();
                let end = Operation::host(move || {
                    pending.end();
                    Ok(())
                });
                // SAFETY: the task names no memory.
                unsafe { queue.submit(&end) }?;
                Recording::Never
            }
        });
        Ok(())
    }

    fn replace(&self, recording: Recording) {
        let previous = std::mem::replace(&mut *self.latest.lock(), recording);
        drop(previous);
    }

    /// Makes the stream's later work wait for the event.
    pub(crate) fn hold(&self, stream: &Arc<Stream>) -> Result {
        let latest = self.latest.lock().clone();
        match latest {
            Recording::Captured(point) => point.join(stream),
            Recording::Queued(_, frees)
                if stream.capturing.is_active() && frees.is_of(&stream.queue) =>
            {
                Err(Code::StreamCaptureIsolation)
            }
            // As in AMD's runtime, a capturing stream waits itself, and its graph does not.
            latest => self.wait_on(&stream.queue, latest),
        }
    }

    /// As [`hold`](Self::hold), for a graph's node.
    pub(crate) fn hold_queue(&self, queue: &ironstone_core::Stream) -> Result {
        let latest = self.latest.lock().clone();
        self.wait_on(queue, latest)
    }

    fn wait_on(&self, queue: &ironstone_core::Stream, recording: Recording) -> Result {
        match recording {
            Recording::Never => match self.shared.as_ref().and_then(Progress::outstanding) {
                Some(wait) => {
                    let task = Operation::host(move || {
                        wait();
                        Ok(())
                    });
                    // SAFETY: the task names no memory.
                    Ok(unsafe { queue.submit(&task) }?)
                }
                None => Ok(()),
            },
            Recording::Captured(_) => Ok(()),
            Recording::Queued(event, frees) => {
                if event.status() != Status::Complete {
                    queue.wait_for(&event)?;
                }
                queue.follow_frees(frees);
                Ok(())
            }
        }
    }

    fn queued(&self) -> Result<Option<ironstone_core::Event>> {
        match &*self.latest.lock() {
            Recording::Queued(event, _) => Ok(Some(event.clone())),
            Recording::Captured(point) if point.invalidate() => Err(Code::CapturedEvent),
            _ => Ok(None),
        }
    }

    fn timed_recording(&self) -> Result<ironstone_core::Event> {
        self.queued()?
            .filter(|_| self.timed)
            .ok_or(Code::InvalidHandle)
    }
}

pub(crate) fn reset(device: &Device) {
    EVENTS.handles.remove_where(|event| event.device.is(device));
}

api!(
    fn hipEventCreate(event: Out<Handle>) -> Result {
        hipEventCreateWithFlags(event, 0)
    }

    fn hipEventCreateWithFlags(event: Out<Handle>, flags: c_uint) -> Result {
        let timed = flags & DISABLE_TIMING == 0;
        require(flags & !(BLOCKING_SYNC | DISABLE_TIMING | INTERPROCESS | FENCE_SCOPES) == 0)?;
        require((flags & FENCE_SCOPES).count_ones() <= 1)?;
        require(!(timed && flags & INTERPROCESS != 0))?;
        event.check()?.write(
            EVENTS.insert(Event {
                device: Device::current()?,
                timed,
                shared: (flags & INTERPROCESS != 0)
                    .then(Progress::new)
                    .transpose()?,
                latest: Mutex::new(Recording::Never),
            })?,
        )
    }

    fn hipEventDestroy(event: Handle) -> Result {
        match event {
            0 => Err(Code::InvalidHandle),
            _ => EVENTS
                .remove(event)
                .map(drop)
                .or(Err(Code::ContextIsDestroyed)),
        }
    }

    fn hipIpcGetEventHandle(handle: Out<SharedHandle>, event: Handle) -> Result {
        let event = handle
            .check()
            .and(EVENTS.get(event).or(Err(Code::InvalidValue)))?;
        handle.write(
            event
                .shared
                .as_ref()
                .ok_or(Code::InvalidConfiguration)?
                .handle()?,
        )
    }

    fn hipIpcOpenEventHandle(event: Out<Handle>, handle: SharedHandle) -> Result {
        event.check()?.write(EVENTS.insert(Event {
            device: Device::current()?,
            timed: false,
            shared: Some(Progress::open(&handle)?),
            latest: Mutex::new(Recording::Never),
        })?)
    }

    /// In a capture, an external event is recorded by a node of the graph.
    fn hipEventRecordWithFlags(handle: Handle, stream: Handle, flags: c_uint) -> Result {
        require(flags <= EXTERNAL)?;
        let (event, stream) = (EVENTS.get(handle)?, Stream::get(stream)?);
        if flags == EXTERNAL && stream.capturing.is_active() {
            return stream.enqueue(&Work::of(Call::RecordEvent(handle, event)));
        }
        event.record(&stream)
    }

    #[per_thread]
    fn hipEventRecord(event: Handle, stream: Handle) -> Result {
        EVENTS.get(event)?.record(&*Stream::get(stream)?)
    }

    #[per_thread]
    fn hipStreamWaitEvent(stream: Handle, handle: Handle, flags: c_uint) -> Result {
        let (event, stream) = (
            EVENTS.get(handle)?,
            Stream::get_or(stream, Code::InvalidHandle)?,
        );
        if flags == EXTERNAL && stream.capturing.is_active() {
            return stream.enqueue(&Work::of(Call::WaitForEvent(handle, event)));
        }
        require(flags == 0)?;
        event.hold(&stream)
    }

    fn hipEventSynchronize(event: Handle) -> Result {
        let event = EVENTS.get(event)?;
        event.queued()?.map_or(Ok(()), |queued| queued.wait())?;
        if let Some(wait) = event.shared.as_ref().and_then(Progress::outstanding) {
            wait();
        }
        event.device.pools.release_surplus();
        Ok(())
    }

    fn hipEventQuery(event: Handle) -> Result {
        let event = EVENTS.get(event)?;
        match event.queued()?.map(|event| event.status()) {
            None if event
                .shared
                .as_ref()
                .and_then(Progress::outstanding)
                .is_some() =>
            {
                Err(Code::NotReady)
            }
            None | Some(Status::Complete) => Ok(()),
            Some(Status::Failed(error)) => Err(error.into()),
            Some(_) => Err(Code::NotReady),
        }
    }

    fn hipEventElapsedTime(milliseconds: Out<f32>, start: Handle, stop: Handle) -> Result {
        milliseconds.check()?;
        let (start, stop) = (EVENTS.get(start)?, EVENTS.get(stop)?);
        if !start.device.is(stop.device) {
            return Err(Code::InvalidHandle);
        }
        let (start, stop) = (start.timed_recording()?, stop.timed_recording()?);
        let (start, stop) = start.times()?.zip(stop.times()?).ok_or(Code::NotReady)?;
        let elapsed = stop.ended.wrapping_sub(start.ended) as i64;
        milliseconds.write((elapsed as f64 / 1e6) as f32)
    }
);
