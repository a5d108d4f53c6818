//! An in-order queue over one of the driver's streams.

mod fill;
mod graphs;
mod launch;
mod timeline;
mod traps;
mod uploads;

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cudarc::driver::sys;
use ironstone_core::crowding::offer_core;
use ironstone_core::{Command, Dispatch, Error, Memory, Priority, Result, Tick, VirtualGpu};
use parking_lot::Mutex;

use self::graphs::Graphs;
use self::launch::{Launches, plan};
use self::timeline::Timeline;
use self::traps::Traps;
use self::uploads::Uploads;
use crate::clock::Clock;
use crate::context::{Context, Event, Stream};
use crate::memory::Allocation;

/// A short kernel ends before a wait would be back from offering its core to another thread.
const BUSY_SPIN: Duration = Duration::from_micros(50);
/// How long a wait polls before it starts to sleep.
const SPIN: Duration = Duration::from_millis(1);
/// A wait then sleeps for this fraction of the time that it has taken, which bounds what it can add.
const NAP_DIVISOR: u32 = 256;
const LONGEST_NAP: Duration = Duration::from_millis(2);

/// How many timestamps share one allocation.
const STAMPS: usize = 512;

pub(crate) struct Queue {
    stream: Stream,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    timeline: Timeline,
    uploads: Uploads,
    traps: Traps,
    graphs: Graphs,
    /// Kept for its memory.
    launches: Launches,
    end_of_waiters: Option<Arc<Event>>,
    dispatches: u64,
    /// What stands for the HSA queue, in device memory since a grid's barrier counts there.
    hsa_queue: Option<Allocation>,
    stamps: Vec<Allocation>,
    /// The first tick that failed, and why.
    failure: Option<(Tick, Error)>,
}

impl Queue {
    pub fn new(context: &Arc<Context>, priority: Priority) -> Result<Self> {
        Ok(Queue {
            stream: Stream::new(context, priority)?,
            state: Mutex::default(),
        })
    }

    /// Has `work` queue one command, or a row of them, at the next tick.
    fn at_next_tick(&self, work: impl FnOnce(&mut State) -> Result<()>) -> Result<Tick> {
        let state = &mut *self.state.lock();
        if let Some((_, error)) = &state.failure {
            return Err(error.clone());
        }
        if state.timeline.begin(&self.stream)? {
            self.poll(state, 0)?;
        }
        // Even after an error, part of the work may be in the stream.
        work(state).map(|()| state.timeline.submitted)
    }

    fn marker(&self) -> Result<Tick> {
        let timeline = &mut self.state.lock().timeline;
        timeline.event_for(&self.stream, timeline.submitted)?;
        Ok(timeline.submitted)
    }

    fn stamp(&self, state: &mut State, slot: usize) -> Result<()> {
        let context = &self.stream.context;
        while state.stamps.len() <= slot / STAMPS {
            state
                .stamps
                .push(Allocation::pinned(context, 8 * STAMPS as u64)?);
        }
        let place = state.stamps[slot / STAMPS].address() + 8 * (slot % STAMPS) as u64;
        // SAFETY: the queue keeps its stamps.
        unsafe { Clock::of(context)?.stamp(&self.stream, place) }?;
        state.timeline.record(&self.stream)
    }

    /// Whether the queue has reached `tick`. It takes back what finished commands used.
    fn poll(&self, state: &mut State, tick: Tick) -> Result<bool> {
        let reached = state.timeline.poll(&self.stream, tick)?;
        state.uploads.retire(reached);
        if state.failure.is_none() {
            state.failure = state.traps.retire(reached);
        }
        match &state.failure {
            // The driver cannot take work back, so a failure shows once the last of it has run.
            Some((failed, error)) if tick >= *failed => {
                let last = state.timeline.submitted;
                let is_idle = state.timeline.poll(&self.stream, last)? == last;
                if is_idle {
                    Err(error.clone())
                } else {
                    Ok(false)
                }
            }
            _ => Ok(reached >= tick),
        }
    }
}

impl VirtualGpu for Queue {
    unsafe fn submit(&self, command: &Command<'_>) -> Result<Tick> {
        let stream = &self.stream;
        match *command {
            Command::Dispatch(ref dispatch) => {
                let plan = plan(&stream.context, dispatch)?;
                self.at_next_tick(|state| {
                    state.launches.clear();
                    state.add_launches(stream, &plan)?;
                    state.launches.submit(stream, &mut state.end_of_waiters)
                })
            }
            Command::Copy {
                destination,
                source,
                size,
            } => self.at_next_tick(|_| {
                // SAFETY: the caller keeps both ranges valid.
                stream.call("copying", |stream| unsafe {
                    sys::cuMemcpyAsync(destination, source, size as usize, stream)
                })
            }),
            Command::Fill {
                destination,
                size,
                pattern,
            } => self.at_next_tick(|state| {
                // SAFETY: the caller keeps the range valid.
                unsafe { state.fill(stream, destination, size, pattern) }
            }),
            Command::Timestamp { slot } => {
                self.at_next_tick(|state| self.stamp(state, slot as usize))
            }
            Command::Marker => self.marker(),
        }
    }

    unsafe fn submit_all(&self, dispatches: &[Dispatch<'_>]) -> Result<Tick> {
        let stream = &self.stream;
        let mut plans = Vec::with_capacity(dispatches.len());
        for dispatch in dispatches {
            plans.push(plan(&stream.context, dispatch)?);
        }
        self.at_next_tick(|state| {
            state.launches.clear();
            plans
                .iter()
                .try_for_each(|plan| state.add_launches(stream, plan))?;
            match state.graphs.replay(stream, &state.launches)? {
                true => Ok(()),
                false => state.launches.submit(stream, &mut state.end_of_waiters),
            }
        })
    }

    fn wait_for(&self, other: &dyn VirtualGpu, tick: Tick) -> Result<bool> {
        let is_sibling = |other: &&Self| Arc::ptr_eq(&other.stream.context, &self.stream.context);
        let Some(other) = (other as &dyn Any)
            .downcast_ref::<Self>()
            .filter(is_sibling)
        else {
            return Ok(false);
        };
        if let Some(event) = other.state.lock().timeline.event_for(&other.stream, tick)? {
            self.stream.wait_for(event)?;
        }
        // The wait takes a tick, so that a marker after it does not pass for done.
        self.at_next_tick(|_| Ok(())).map(|_| true)
    }

    fn wait(&self, tick: Tick, timeout: Option<Duration>) -> Result<bool> {
        let mut start = None;
        loop {
            let mut state = self.state.lock();
            if self.poll(&mut state, tick)? {
                return self.stream.context.waiters.check_spares().map(|()| true);
            }
            drop(state);
            let now = Instant::now();
            let start = *start.get_or_insert(now);
            let left = timeout.map(|it| it.saturating_sub(now - start));
            if left == Some(Duration::ZERO) {
                return Ok(false);
            }
            if now - start > SPIN || now - start > BUSY_SPIN && !offer_core(now) {
                let nap =
                    ((now - start) / NAP_DIVISOR).clamp(Duration::from_micros(1), LONGEST_NAP);
                std::thread::sleep(nap.min(left.unwrap_or(nap)));
            }
        }
    }

    fn timestamp(&self, slot: u32) -> Result<u64> {
        let (slot, state) = (slot as usize, self.state.lock());
        let stamps = state.stamps.get(slot / STAMPS);
        let stamps =
            stamps.ok_or_else(|| Error::InvalidValue(format!("no timestamp is in slot {slot}")))?;
        // SAFETY: each allocation holds `STAMPS` of them.
        Ok(unsafe { Clock::of(&self.stream.context)?.read(stamps, slot % STAMPS) })
    }
}
