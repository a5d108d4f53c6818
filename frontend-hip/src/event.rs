//! Events. A HIP event can be recorded again, and stands for its latest recording.

use std::ffi::c_uint;

use ironstone_core::Status;
use parking_lot::Mutex;

use crate::abi::{Handle, Out, Table, Tag, require};
use crate::device::Device;
use crate::error::{Code, Result};
use crate::graph::capture::Point;
use crate::stream::Stream;

const BLOCKING_SYNC: c_uint = 0x1;
const DISABLE_TIMING: c_uint = 0x2;
const INTERPROCESS: c_uint = 0x4;
/// How far an event's fence reaches. The widest is always given.
const FENCE_SCOPES: c_uint = 0xe000_0000;

pub(crate) static EVENTS: Table<Event> = Table::new(Tag::Event, Code::InvalidHandle);

#[derive(Clone)]
enum Recording {
    Never,
    Queued(ironstone_core::Event),
    Captured(Point),
}

pub(crate) struct Event {
    device: &'static Device,
    timed: bool,
    latest: Mutex<Recording>,
}

impl Event {
    pub(crate) fn record(&self, stream: &Stream) -> Result {
        if !self.device.is(stream.device) {
            return Err(Code::InvalidHandle);
        }
        let recording = match stream.capturing.point()? {
            Some(point) => Recording::Captured(point),
            None => Recording::Queued(stream.ordered()?.record(self.timed)?),
        };
        *self.latest.lock() = recording;
        Ok(())
    }

    /// Makes the stream's later work wait for the event.
    pub(crate) fn hold(&self, stream: &std::sync::Arc<Stream>) -> Result {
        let latest = self.latest.lock().clone();
        match latest {
            Recording::Never => Ok(()),
            Recording::Captured(point) => point.join(stream),
            Recording::Queued(event) if event.status() == Status::Complete => Ok(()),
            Recording::Queued(event) => {
                stream.capturing.forbid(Code::StreamCaptureIsolation)?;
                Ok(stream.queue.wait_for(&event)?)
            }
        }
    }

    fn queued(&self) -> Result<Option<ironstone_core::Event>> {
        match &*self.latest.lock() {
            Recording::Queued(event) => Ok(Some(event.clone())),
            Recording::Captured(point) if point.invalidate() => Err(Code::CapturedEvent),
            _ => Ok(None),
        }
    }

    fn nanoseconds(&self) -> Result<u64> {
        let event = self.queued()?.filter(|_| self.timed);
        let times = event.ok_or(Code::InvalidHandle)?.times()?;
        Ok(times.ok_or(Code::NotReady)?.ended)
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
        event.check()?.write(EVENTS.insert(Event {
            device: Device::current()?,
            timed,
            latest: Mutex::new(Recording::Never),
        })?)
    }

    fn hipEventDestroy(event: Handle) -> Result {
        EVENTS.remove(event).map(drop)
    }

    #[per_thread]
    fn hipEventRecord(event: Handle, stream: Handle) -> Result {
        EVENTS.get(event)?.record(&*Stream::get(stream)?)
    }

    #[per_thread]
    fn hipStreamWaitEvent(stream: Handle, event: Handle, flags: c_uint) -> Result {
        let event = EVENTS.get(event)?;
        require(flags == 0)?;
        event.hold(&Stream::get(stream)?)
    }

    fn hipEventSynchronize(event: Handle) -> Result {
        let event = EVENTS.get(event)?;
        event.queued()?.map_or(Ok(()), |queued| queued.wait())?;
        event.device.pools.release_surplus();
        Ok(())
    }

    fn hipEventQuery(event: Handle) -> Result {
        match EVENTS.get(event)?.queued()?.map(|event| event.status()) {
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
        let elapsed = stop.nanoseconds()?.wrapping_sub(start.nanoseconds()?) as i64;
        milliseconds.write((elapsed as f64 / 1e6) as f32)
    }
);
