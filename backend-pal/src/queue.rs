//! An in-order queue over a timeline semaphore.
//!
//! A submission costs far more than a recorded command, so commands gather in batches, and each
//! batch is one tick. A command that finds the device idle is submitted at once. Others go when
//! their batch is full, when somebody waits for them, or a moment later from the flusher thread.

mod batch;
mod dispatch;
mod recorder;
mod timeline;
mod timestamps;
mod transfer;

use std::any::Any;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use ironstone_core::{Command, Tick, VirtualGpu};
use parking_lot::{Condvar, Mutex, MutexGuard};

use self::batch::MAX_COMMANDS;
use self::recorder::Recorder;
use self::timeline::Timeline;
use self::timestamps::Timestamps;
use crate::error::{Error, Result};
use crate::memory::Heaps;
use crate::pipeline::Pipeline;

/// How long a batch stays open for more commands.
const FLUSH_DELAY: Duration = Duration::from_micros(100);

/// How long a flusher with nothing to do stays, in case more comes.
const LINGER: Duration = Duration::from_secs(1);

/// With this many batches in flight, a submitter waits, so that memory stays bounded.
const MAX_IN_FLIGHT: usize = 1024;

/// The length of the first batch after an idle spell. Each next one is twice as long, so the
/// device gets work early and then in bulk.
const FIRST_BATCH_LENGTH: usize = 4;

pub(crate) struct Queue(Arc<Shared>);

struct Shared {
    timeline: Arc<Timeline>,
    state: Mutex<State>,
    batch_opened: Condvar,
}

struct State {
    recorder: Recorder,
    timestamps: Timestamps,
    batch_length: usize,
    launches: u64,
    flusher: Option<JoinHandle<()>>,
    closing: bool,
}

impl Queue {
    pub fn new(heaps: &Arc<Heaps>) -> Result<Self> {
        let timeline = Arc::new(Timeline::new(&heaps.gpu)?);
        let state = Mutex::new(State {
            recorder: Recorder::new(heaps, timeline.semaphore),
            timestamps: Timestamps::new(&heaps.gpu),
            batch_length: FIRST_BATCH_LENGTH,
            launches: 0,
            flusher: None,
            closing: false,
        });
        Ok(Self(Arc::new(Shared {
            timeline,
            state,
            batch_opened: Condvar::new(),
        })))
    }

    /// Records one command, and submits its batch if it is `urgent` or the time has come.
    fn record(&self, urgent: bool, command: impl FnOnce(&mut State) -> Result<()>) -> Result<Tick> {
        let mut state = self.0.state.lock();
        let opens_batch = state.recorder.open.is_none();
        if opens_batch {
            self.0.make_room(&mut state)?;
        }
        state.recorder.check(Tick::MAX)?;
        let is_idle = opens_batch && state.recorder.in_flight.is_empty();
        command(&mut state)?;

        let batch = state.recorder.batch()?;
        batch.length += 1;
        let (tick, length) = (batch.tick, batch.length);
        let is_full = length >= state.batch_length;
        if is_idle {
            state.batch_length = FIRST_BATCH_LENGTH;
        } else if is_full {
            state.batch_length = (2 * state.batch_length).min(MAX_COMMANDS);
        }
        // Without a flusher, nothing may be left open.
        if urgent || is_idle || is_full || (length == 1 && self.wake_flusher(&mut state).is_err()) {
            state.recorder.flush()?;
        }
        Ok(tick)
    }

    /// Queues one workgroup of a shader that reads nothing but its few `arguments`.
    ///
    /// # Safety
    /// The pipeline, and the memory that it uses, stay valid until the tick.
    pub unsafe fn submit_one_group(&self, pipeline: &Pipeline, arguments: &[u8]) -> Result<Tick> {
        let _permit = self.0.timeline.gpu.enter()?;
        self.record(false, |state| {
            state.recorder.dispatch_one_group(pipeline, arguments)
        })
    }

    fn marker(&self) -> Result<Tick> {
        let recorder = &mut self.0.state.lock().recorder;
        if !recorder.waits.is_empty() {
            recorder.batch()?;
        }
        recorder.flush()?;
        Ok(recorder.submitted)
    }

    fn wake_flusher(&self, state: &mut State) -> Result<()> {
        if state.flusher.is_none() {
            let shared = self.0.clone();
            let flush = move || shared.flush_late_batches();
            let thread = ironstone_core::threads::spawn("ironstone-flush", flush);
            state.flusher = Some(thread.or(Err(Error::NoThread))?);
        }
        self.0.batch_opened.notify_one();
        Ok(())
    }
}

impl Shared {
    /// Takes back the batches that have run, and waits if too many have not.
    fn make_room(&self, state: &mut MutexGuard<'_, State>) -> Result<()> {
        let in_flight = &state.recorder.in_flight;
        let is_crowded = in_flight.len() >= MAX_IN_FLIGHT;
        let Some(oldest) = in_flight.front().map(|batch| batch.tick) else {
            return Ok(());
        };
        if is_crowded {
            MutexGuard::unlocked(state, || self.timeline.sleep(oldest, None))?;
        }
        state.recorder.retire(self.timeline.reached()?);
        Ok(())
    }

    /// Submits the batch that holds `tick`, unless that is done.
    fn flush_through(&self, tick: Tick) -> Result<()> {
        let recorder = &mut self.state.lock().recorder;
        if tick > recorder.submitted {
            recorder.flush()?;
            recorder.check(tick)?;
        }
        Ok(())
    }

    fn wait(&self, tick: Tick, deadline: Option<Instant>) -> Result<bool> {
        let _permit = self.timeline.gpu.adapter.permit()?;
        let flushed = self.flush_through(tick);
        if flushed.is_ok() {
            if deadline.is_none() {
                self.state.lock().recorder.prepare_next_batch();
            }
            let reached = self.timeline.wait(tick, deadline)?;
            let recorder = &mut self.state.lock().recorder;
            recorder.retire(reached);
            if recorder.check(tick).is_ok() {
                return Ok(reached >= tick);
            }
        }
        // Vulkan cannot take back a submission, so a failure shows once the last one has run.
        let submitted = self.state.lock().recorder.submitted;
        if self.timeline.wait(submitted, deadline)? < submitted {
            return Ok(false);
        }
        let recorder = &mut self.state.lock().recorder;
        recorder.retire(submitted);
        recorder.check(tick).map(|()| true)
    }

    fn flush_late_batches(&self) {
        let mut state = self.state.lock();
        while !state.closing {
            let Some(tick) = state.recorder.open.as_ref().map(|batch| batch.tick) else {
                let wait = self.batch_opened.wait_for(&mut state, LINGER);
                if wait.timed_out() && state.recorder.open.is_none() && !state.closing {
                    state.flusher = None;
                    return;
                }
                continue;
            };
            MutexGuard::unlocked(&mut state, || {
                std::thread::sleep(FLUSH_DELAY);
                // While one batch runs and another is queued, this one may as well grow.
                // A failure here or in the flush stays, and the next wait reports it.
                let _ = self.timeline.sleep(tick.saturating_sub(2), None);
            });
            let Ok(_permit) = self.timeline.gpu.adapter.permit() else {
                return;
            };
            if state.recorder.submitted < tick {
                let _ = state.recorder.flush();
            }
        }
    }
}

impl VirtualGpu for Queue {
    unsafe fn submit(&self, command: &Command<'_>) -> ironstone_core::Result<Tick> {
        let _permit = self.0.timeline.gpu.enter()?;
        let tick = match *command {
            Command::Dispatch(ref dispatch) => {
                let launch = dispatch::plan(&self.0.timeline.gpu, dispatch)?;
                self.record(false, |state| {
                    state.launches += 1;
                    state.recorder.dispatch(&launch, state.launches - 1)
                })
            }
            Command::Copy {
                destination,
                source,
                size,
            } => self.record(false, |State { recorder, .. }| {
                let to = recorder.heaps.locate(destination, size)?;
                let from = recorder.heaps.locate(source, size)?;
                recorder.copy(to, from, size)
            }),
            Command::Fill {
                destination,
                size,
                pattern,
            } => self.record(false, |State { recorder, .. }| {
                let to = recorder.heaps.locate(destination, size)?;
                recorder.fill(to, size, pattern)
            }),
            Command::Timestamp { slot } => self.record(true, |state| {
                let commands = state.recorder.batch()?.commands;
                state.timestamps.record(commands, slot)
            }),
            Command::Marker => self.marker(),
        };
        Ok(tick?)
    }

    fn wait_for(&self, other: &dyn VirtualGpu, tick: Tick) -> ironstone_core::Result<bool> {
        let other = (other as &dyn Any).downcast_ref::<Self>();
        let gpu = &self.0.timeline.gpu;
        let Some(Self(other)) = other.filter(|other| Arc::ptr_eq(&other.0.timeline.gpu, gpu))
        else {
            return Ok(false);
        };
        let _permit = gpu.enter()?;
        // Streams share hardware queues, where a wait for a later submission would never end.
        other.flush_through(tick)?;
        let recorder = &mut self.0.state.lock().recorder;
        recorder.flush()?;
        let mut waits = recorder.waits.iter_mut();
        match waits.find(|(timeline, _)| Arc::ptr_eq(timeline, &other.timeline)) {
            Some((_, earlier)) => *earlier = tick.max(*earlier),
            None => recorder.waits.push((other.timeline.clone(), tick)),
        }
        Ok(true)
    }

    fn wait(&self, tick: Tick, timeout: Option<Duration>) -> ironstone_core::Result<bool> {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        Ok(self.0.wait(tick, deadline)?)
    }

    fn timestamp(&self, slot: u32) -> ironstone_core::Result<u64> {
        let _permit = self.0.timeline.gpu.enter()?;
        Ok(self.0.state.lock().timestamps.read(slot)?)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.closing = true;
        let (flusher, submitted) = (state.flusher.take(), state.recorder.submitted);
        drop(state);
        self.0.batch_opened.notify_one();
        if let Some(flusher) = flusher {
            let _ = flusher.join();
        }
        // It fails for a lost device, which runs nothing, and in an exit, which frees nothing.
        let _ = self.0.timeline.sleep(submitted, None);
    }
}
