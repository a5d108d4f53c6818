//! Events: the end of one operation, or a gate that the application opens.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::queue::Queue;
use crate::sync::{Condvar, Mutex};
use crate::{Error, Result, Tick, process, threads};

/// How far an event has come.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Status {
    /// Held on the host, or a user event that is not complete.
    Queued,
    /// Given to the device.
    Submitted,
    Complete,
    Failed(Error),
}

/// An operation's history, in the nanoseconds of [`now`](crate::now). They never decrease.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Times {
    pub queued: u64,
    pub submitted: u64,
    pub started: u64,
    pub ended: u64,
}

/// Where a queue's timeline passes the event.
#[derive(Clone)]
pub(crate) struct Position {
    pub(crate) queue: Arc<Queue>,
    pub(crate) tick: Tick,
}

/// The timestamp slots of an operation's start and end, lent by its queue.
pub(crate) struct Stamps {
    pub(crate) position: Position,
    pub(crate) slots: [u32; 2],
}

impl Drop for Stamps {
    fn drop(&mut self) {
        let Position { queue, tick } = &self.position;
        queue.return_slots(*tick, self.slots);
    }
}

enum Phase {
    Queued,
    Submitted(Position),
    Ended(Result<()>),
}

type Callback = Box<dyn FnOnce(Result<()>) + Send>;

struct State {
    phase: Phase,
    callbacks: Vec<Callback>,
    times: Option<Times>,
    stamps: Option<Stamps>,
}

struct Shared {
    user: bool,
    state: Mutex<State>,
    changed: Condvar,
}

/// Something that ends once, well or badly. Clones are the same event.
#[derive(Clone)]
pub struct Event(Arc<Shared>);

impl PartialEq for Event {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Event {}

impl Event {
    /// An event that ends when [`complete`](Self::complete) is called.
    pub fn user() -> Self {
        Self::with(true, None)
    }

    pub(crate) fn new(timed: bool) -> Self {
        let times = timed.then(|| Times {
            queued: process::now(),
            ..Times::default()
        });
        Self::with(false, times)
    }

    fn with(user: bool, times: Option<Times>) -> Self {
        Self(Arc::new(Shared {
            user,
            state: Mutex::new(State {
                phase: Phase::Queued,
                callbacks: Vec::new(),
                times,
                stamps: None,
            }),
            changed: Condvar::new(),
        }))
    }

    /// Ends a user event. An error cancels the operations that wait for it.
    pub fn complete(&self, result: Result<()>) -> Result<()> {
        if self.0.user && self.end(result) {
            return Ok(());
        }
        Err(Error::InvalidValue(
            "only a user event can be completed, and only once".into(),
        ))
    }

    pub fn status(&self) -> Status {
        match self.wait_until(Some(Instant::now())) {
            Ok(true) => Status::Complete,
            Err(error) => Status::Failed(error),
            Ok(false) => match self.0.state.lock().phase {
                Phase::Queued => Status::Queued,
                _ => Status::Submitted,
            },
        }
    }

    pub fn wait(&self) -> Result<()> {
        self.wait_until(None).map(drop)
    }

    /// Calls `callback` with the outcome: at once if that is known, or else on another thread.
    pub fn on_complete(&self, callback: impl FnOnce(Result<()>) + Send + 'static) {
        let mut state = self.0.state.lock();
        let position = match &state.phase {
            Phase::Ended(result) => {
                let result = result.clone();
                drop(state);
                return callback(result);
            }
            Phase::Submitted(position) if state.callbacks.is_empty() => Some(position.clone()),
            _ => None,
        };
        state.callbacks.push(Box::new(callback));
        drop(state);
        if let Some(Position { queue, tick }) = position {
            match queue.reached(tick, Some(Duration::ZERO)) {
                Ok(false) => queue.watch(tick, self.clone()),
                outcome => drop(self.end(outcome.map(drop))),
            }
        }
    }

    /// The times of a complete event that was recorded with [`Record::Timed`](crate::Record).
    pub fn times(&self) -> Result<Option<Times>> {
        if !self.wait_until(Some(Instant::now()))? {
            return Ok(None);
        }
        let state = &mut *self.0.state.lock();
        if let (Some(times), Some(stamps)) = (&mut state.times, &state.stamps) {
            let gpu = &stamps.position.queue.gpu;
            times.started = gpu.timestamp(stamps.slots[0])?;
            times.ended = gpu.timestamp(stamps.slots[1])?.max(times.started);
            // Two clocks never agree exactly, and the device's intervals are the ones to keep.
            times.submitted = times.submitted.min(times.started);
            times.queued = times.queued.min(times.submitted);
            state.stamps = None;
        }
        Ok(state.times)
    }

    pub(crate) fn wait_until(&self, deadline: Option<Instant>) -> Result<bool> {
        process::check_process()?;
        let mut state = self.0.state.lock();
        let Position { queue, tick } = loop {
            match (&state.phase, deadline) {
                (Phase::Ended(result), _) => return result.clone().map(|()| true),
                (Phase::Submitted(position), _) => break position.clone(),
                (Phase::Queued, None) => self.0.changed.wait(&mut state),
                (Phase::Queued, Some(deadline)) => {
                    if self.0.changed.wait_until(&mut state, deadline).timed_out() {
                        return Ok(false);
                    }
                }
            }
        };
        drop(state);
        let timeout = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let outcome = queue.reached(tick, timeout);
        if outcome != Ok(false) {
            self.end(outcome.clone().map(drop));
        }
        outcome
    }

    /// Where the event stands on a device, if it has not ended. `block` waits for its submission.
    pub(crate) fn position(&self, block: bool) -> Dependency {
        let mut state = self.0.state.lock();
        loop {
            match &state.phase {
                Phase::Ended(result) => return Dependency::Ended(result.clone()),
                Phase::Submitted(position) => return Dependency::At(position.clone()),
                Phase::Queued if block => self.0.changed.wait(&mut state),
                Phase::Queued => return Dependency::Unsubmitted,
            }
        }
    }

    pub(crate) fn is_closed_gate(&self) -> bool {
        self.0.user && matches!(self.0.state.lock().phase, Phase::Queued)
    }

    pub(crate) fn is_timed(&self) -> bool {
        self.0.state.lock().times.is_some()
    }

    pub(crate) fn submit(&self, position: Position, stamps: Option<(u64, Stamps)>) {
        let mut state = self.0.state.lock();
        if let (Some(times), Some((submitted, _))) = (&mut state.times, &stamps) {
            times.submitted = *submitted;
        }
        state.stamps = stamps.map(|(_, stamps)| stamps);
        state.phase = Phase::Submitted(position.clone());
        self.0.changed.notify_all();
        if !state.callbacks.is_empty() {
            drop(state);
            position.queue.watch(position.tick, self.clone());
        }
    }

    /// Returns whether this call was the one that ended the event.
    pub(crate) fn end(&self, result: Result<()>) -> bool {
        let mut state = self.0.state.lock();
        if matches!(state.phase, Phase::Ended(_)) {
            return false;
        }
        let before = std::mem::replace(&mut state.phase, Phase::Ended(result.clone()));
        let callbacks = std::mem::take(&mut state.callbacks);
        self.0.changed.notify_all();
        drop(state);
        drop(before);
        for callback in callbacks {
            // One that panics must not keep the others, or the thread that runs them, from running.
            let _ = threads::contain(|| {
                callback(result.clone());
                Ok(())
            });
        }
        true
    }
}

/// What an operation that waits for an event finds.
pub(crate) enum Dependency {
    Unsubmitted,
    At(Position),
    Ended(Result<()>),
}
