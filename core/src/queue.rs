//! The machinery of a stream: direct submission, and the backlog of what the host holds back.
//!
//! One thread at a time gives commands to the backend. While nothing is held, that is whoever has
//! the backlog's lock. Otherwise it is the thread that set `Backlog::owned`, which works without
//! the lock, since it blocks and runs the application's code.

mod branches;
#[cfg(test)]
mod interleavings;
mod orphans;
mod plan;
mod watcher;

use std::collections::VecDeque;
use std::mem::{self, ManuallyDrop};
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use self::branches::Branches;
pub(crate) use self::orphans::Orphans;
use self::plan::Plan;
use self::watcher::Watched;
use crate::event::{Dependency, Position, Stamps};
use crate::in_flight::{self, Launched};
use crate::services::Services;
use crate::sync::atomic::{AtomicBool, AtomicU64};
use crate::sync::{self, Condvar, Mutex, MutexGuard};
use crate::threads::contain;
use crate::trace::Track;
use crate::{
    Command, Context, Dispatch, Error, Event, Operation, Result, Tick, VirtualGpu, messages,
    process,
};

/// How long a helper thread with nothing to do stays, in case its stream has more.
const LINGER: Duration = Duration::from_secs(1);

struct Held {
    events: Vec<Event>,
    operation: Operation,
    event: Option<Event>,
}

#[derive(Default)]
struct Backlog {
    held: VecDeque<Held>,
    /// Operations must join `held`, because some thread is still at work on earlier ones.
    owned: bool,
    /// That thread is a blocking caller, and not the worker.
    lent: bool,
    has_worker: bool,
    /// A launch that can print has joined `held` since the worker was last idle.
    prints: bool,
    /// The first failure of a held operation that had no event to carry it.
    error: Option<Error>,
}

#[derive(Default)]
struct TimestampSlots {
    /// Each is free once the queue has passed its tick.
    returned: VecDeque<(Tick, u32)>,
    never_used: u32,
}

pub(crate) struct Queue {
    pub(crate) gpu: ManuallyDrop<Box<dyn VirtualGpu>>,
    pub(crate) context: ManuallyDrop<Arc<Context>>,
    pub(crate) services: ManuallyDrop<Arc<Services>>,
    /// Present if the process is traced.
    pub(crate) track: Option<Track>,
    last_tick: AtomicU64,
    /// A tick that is known to have been reached, to save asking the backend.
    reached: AtomicU64,
    /// Whether the exit has seen the queue fail. Its driver may be gone by the next look.
    failed_at_exit: AtomicBool,
    /// The last launch that may call the host.
    pub(crate) last_hostcall_tick: AtomicU64,
    pub(crate) launched: Launched,
    /// A failure of the whole device, with the kernels that were in flight when it was first seen.
    explained: OnceLock<Error>,
    /// Its stream has been dropped.
    orphaned: AtomicBool,
    /// The latest error that a wait has given the application.
    reported: parking_lot::Mutex<Option<Error>>,
    branches: Branches,
    backlog: Mutex<Backlog>,
    backlog_changed: Condvar,
    watched: Mutex<Watched>,
    watched_changed: Condvar,
    slots: Mutex<TimestampSlots>,
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: none of the fields is used again.
        let owned = unsafe {
            (
                ManuallyDrop::take(&mut self.gpu),
                ManuallyDrop::take(&mut self.services),
                ManuallyDrop::take(&mut self.context),
            )
        };
        process::release(move || drop(owned));
    }
}

impl Queue {
    pub(crate) fn new(context: &Arc<Context>, gpu: Box<dyn VirtualGpu>) -> Arc<Self> {
        let queue = Arc::new(Self {
            gpu: ManuallyDrop::new(gpu),
            context: ManuallyDrop::new(context.clone()),
            services: ManuallyDrop::new(context.services()),
            track: Track::new(&context.info().name),
            last_tick: AtomicU64::new(0),
            reached: AtomicU64::new(0),
            failed_at_exit: AtomicBool::new(false),
            last_hostcall_tick: AtomicU64::new(0),
            launched: Launched::default(),
            explained: OnceLock::new(),
            orphaned: AtomicBool::new(false),
            reported: parking_lot::Mutex::default(),
            branches: Branches::default(),
            backlog: Mutex::default(),
            backlog_changed: Condvar::new(),
            watched: Mutex::default(),
            watched_changed: Condvar::new(),
            slots: Mutex::default(),
        });
        context.adopt(&queue);
        watcher::start_standby();
        queue
    }

    /// # Safety
    /// As for `Stream::submit`.
    pub(crate) unsafe fn enqueue(
        self: &Arc<Self>,
        mut events: &[Event],
        operation: &Operation,
        event: Option<&Event>,
    ) -> Result<()> {
        process::check_process()?;
        let plan = Plan::new(&self.context, operation, false)?;
        let mut backlog = self.backlog.lock();
        if !backlog.owned && !plan.needs_host() {
            while let [first, rest @ ..] = events
                && self.order_after(first, false) == Ok(true)
            {
                events = rest;
            }
            if events.is_empty() {
                // SAFETY: the lock makes this the only submitter.
                return unsafe { self.execute(&plan, event) };
            }
        }
        // The caller hears of a kernel that cannot be built, and an exit need not wait for a build.
        plan.prepare()?;
        self.wake_worker(&mut backlog)?;
        backlog.owned = true;
        backlog.prints |= matches!(plan, Plan::Launch(launch) if launch.prints());
        backlog.held.push_back(Held {
            events: events.to_vec(),
            operation: operation.clone(),
            event: event.cloned(),
        });
        Ok(())
    }

    /// # Safety
    /// As for `Stream::submit`.
    pub(crate) unsafe fn run(self: &Arc<Self>, operation: &Operation) -> Result<()> {
        process::check_process()?;
        let plan = Plan::new(&self.context, operation, true)?;
        let mut backlog = self.backlog.lock();
        if backlog.owned {
            drop(backlog);
            let event = Event::new(false);
            // SAFETY: the caller's promise is the same.
            unsafe { self.enqueue(&[], operation, Some(&event)) }?;
            return event.wait();
        }
        (backlog.owned, backlog.lent) = (true, true);
        // SAFETY: `lent` makes this the only submitter.
        let execute = || unsafe { plan.execute(self) };
        let result = MutexGuard::unlocked(&mut backlog, || contain(execute));
        let tick = self.last_tick();
        (backlog.owned, backlog.lent) = (!backlog.held.is_empty(), false);
        if backlog.owned {
            self.backlog_changed.notify_one();
        }
        drop(backlog);
        result.and_then(|()| self.finish(tick))
    }

    pub(crate) fn record(self: &Arc<Self>, timed: bool) -> Result<Event> {
        let event = Event::new(timed);
        // SAFETY: a marker names no memory.
        unsafe { self.enqueue(&[], &Operation::Marker, Some(&event)) }?;
        Ok(event)
    }

    /// An event for the end of the work queued so far, if any is left.
    pub(crate) fn pending_work(self: &Arc<Self>) -> Option<Event> {
        let backlog = self.backlog.lock();
        if !backlog.owned && self.reached(self.last_tick(), Some(Duration::ZERO)) != Ok(false) {
            return None;
        }
        drop(backlog);
        Some(self.record(false).unwrap_or_else(|_| {
            // Even without room for a marker, the work that is running must be waited for.
            let event = Event::new(false);
            event.submit(self.position(self.last_tick()), None);
            event
        }))
    }

    pub(crate) fn synchronize(self: &Arc<Self>) -> Result<()> {
        process::check_process()?;
        let mut backlog = self.backlog.lock();
        if backlog.owned {
            MutexGuard::unlocked(&mut backlog, || self.record(false)?.wait())?;
        }
        let (tick, error) = (self.last_tick(), backlog.error.take());
        drop(backlog);
        self.finish(tick)?;
        error.or(self.branches.take_error()).map_or(Ok(()), Err)
    }

    pub(crate) fn is_idle(&self) -> Result<bool> {
        process::check_process()?;
        let backlog = self.backlog.lock();
        Ok(!backlog.owned && self.reached(self.last_tick(), Some(Duration::ZERO))?)
    }

    /// Waits until `deadline` at most, for an exiting process. False if work is still running.
    pub(crate) fn drain(self: &Arc<Self>, deadline: Instant) -> bool {
        if self.failed_at_exit.load(Ordering::Relaxed) {
            return true;
        }
        let Some(backlog) = self.backlog.try_lock_until(deadline) else {
            return false;
        };
        // What waits for a user event will never run, and the process need not stay for it.
        let gated = |held: &Held| held.events.iter().any(Event::is_closed_gate);
        let held_work_can_run = backlog.owned && !backlog.held.iter().any(gated);
        drop(backlog);
        if held_work_can_run
            && let Ok(end) = self.record(false)
            && end.wait_until(Some(deadline)) == Ok(false)
        {
            return false;
        }
        let left = deadline.saturating_duration_since(Instant::now());
        let reached = self.reached(self.last_tick(), Some(left));
        if let Err(error) = &reached {
            self.failed_at_exit.store(true, Ordering::Relaxed);
            messages::explain_fault(error);
        }
        reached != Ok(false)
    }

    /// Whether a kernel that can call the host is on the device.
    pub(crate) fn may_call_host(&self) -> bool {
        let tick = self.last_hostcall_tick.load(Ordering::SeqCst);
        tick == Tick::MAX || self.reached(tick, Some(Duration::ZERO)) == Ok(false)
    }

    pub(crate) fn may_print(&self) -> bool {
        let holds_printer = self.backlog.try_lock().is_some_and(|held| held.prints);
        holds_printer || self.may_call_host()
    }

    /// The numbers of the kernels that have not been seen to end.
    pub(crate) fn unfinished_kernels(&self) -> impl Iterator<Item = u64> {
        self.launched.after(self.reached.load(Ordering::Acquire))
    }

    /// # Safety
    /// The caller is the queue's only submitter, and the command's memory outlives it.
    #[inline]
    pub(crate) unsafe fn send(&self, command: &Command<'_>) -> Result<Tick> {
        // SAFETY: the caller's promise is the same.
        let tick = self.ask(|gpu| unsafe { gpu.submit(command) })?;
        self.last_tick.store(tick, Ordering::Release);
        Ok(tick)
    }

    /// # Safety
    /// As for [`send`](Self::send).
    pub(crate) unsafe fn send_all(&self, dispatches: &[Dispatch<'_>]) -> Result<()> {
        // SAFETY: the caller's promise is the same, and a marker names no memory.
        unsafe {
            // Whatever was queued before a failure still needs a tick.
            let tick = self
                .ask(|gpu| gpu.submit_all(dispatches))
                .inspect_err(|_| drop(self.send(&Command::Marker)))?;
            self.last_tick.store(tick, Ordering::Release);
        }
        Ok(())
    }

    /// Calls the backend. A panic there is an error, on whichever thread.
    #[inline]
    fn ask<T>(&self, call: impl FnOnce(&dyn VirtualGpu) -> Result<T>) -> Result<T> {
        contain(|| call(&**self.gpu)).map_err(|error| self.explain(error))
    }

    #[cold]
    fn explain(&self, error: Error) -> Error {
        let is_same_kind = |known: &&Error| mem::discriminant(*known) == mem::discriminant(&error);
        if let Some(known) = self.explained.get().filter(is_same_kind) {
            return known.clone();
        }
        let explained = in_flight::with_kernel_names(&self.context, &error);
        let remember = |explained: &Error| _ = self.explained.set(explained.clone());
        explained.inspect(remember).unwrap_or(error)
    }

    pub(crate) fn last_tick(&self) -> Tick {
        self.last_tick.load(Ordering::Acquire)
    }

    pub(crate) fn reached(&self, tick: Tick, timeout: Option<Duration>) -> Result<bool> {
        if tick > self.reached.load(Ordering::Acquire) {
            if !self.ask(|gpu| gpu.wait(tick, timeout))? {
                return Ok(false);
            }
            self.reached.fetch_max(tick, Ordering::Release);
        }
        self.branches.check().map(|()| true)
    }

    pub(crate) fn finish(&self, tick: Tick) -> Result<()> {
        self.reached(tick, None).map(drop)
    }

    pub(crate) fn finish_submitted(&self) -> Result<()> {
        self.finish(self.last_tick())
    }

    fn position(self: &Arc<Self>, tick: Tick) -> Position {
        Position {
            queue: self.clone(),
            tick,
        }
    }

    /// Makes later commands follow `event`. Returns false where that needs a wait on the host and
    /// `block` forbids one. The caller is the only submitter.
    fn order_after(self: &Arc<Self>, event: &Event, block: bool) -> Result<bool> {
        let Position { queue, tick } = match event.position(block) {
            Dependency::Unsubmitted => return Ok(false),
            Dependency::Ended(result) => return result.map(|()| true),
            Dependency::At(position) => position,
        };
        let same_device = Arc::ptr_eq(&queue.context.device, &self.context.device);
        if Arc::ptr_eq(&queue, self) || queue.reached(tick, Some(Duration::ZERO))? {
            return Ok(true);
        }
        if same_device && self.ask(|gpu| gpu.wait_for(&**queue.gpu, tick))? {
            // The wait needs a tick of its own, for what the host does next in this stream.
            // SAFETY: the caller is the only submitter, and a marker names no memory.
            return unsafe { self.send(&Command::Marker) }.map(|_| true);
        }
        Ok(block && queue.reached(tick, None)?)
    }

    /// # Safety
    /// The caller is the queue's only submitter, and has the promise of `Stream::submit`.
    unsafe fn execute(self: &Arc<Self>, plan: &Plan<'_>, event: Option<&Event>) -> Result<()> {
        // SAFETY: the caller's promise is the same, and markers and timestamps name no memory.
        unsafe {
            let Some(event) = event else {
                return plan.execute(self);
            };
            if event.is_timed() {
                return self.time(plan, event, || plan.execute(self));
            }
            plan.execute(self)?;
            event.submit(self.position(self.send(&Command::Marker)?), None);
            Ok(())
        }
    }

    /// Has `execute` carry out `plan` between two timestamps, which go to `event`.
    ///
    /// # Safety
    /// The caller is the queue's only submitter.
    unsafe fn time(
        self: &Arc<Self>,
        plan: &Plan<'_>,
        event: &Event,
        execute: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        // Building a kernel is no part of its time.
        plan.prepare()?;
        // SAFETY: the caller's promise is the same, and a timestamp names no memory.
        let stamp = |slot| unsafe { self.send(&Command::Timestamp { slot }) };
        let submitted = process::now();
        let instant = matches!(plan, Plan::Nothing);
        let first = self.take_slot();
        let slots = [first, if instant { first } else { self.take_slot() }];
        let mut result = stamp(first);
        if !instant {
            result = result
                .and_then(|_| execute())
                .and_then(|()| stamp(slots[1]));
        }
        let position = self.position(self.last_tick());
        let stamps = Stamps { position, slots };
        event.submit(self.position(result?), Some((submitted, stamps)));
        Ok(())
    }

    fn take_slot(&self) -> u32 {
        let mut slots = self.slots.lock();
        if let Some(&(tick, slot)) = slots.returned.front()
            && self.reached(tick, Some(Duration::ZERO)) == Ok(true)
        {
            slots.returned.pop_front();
            return slot;
        }
        slots.never_used += 1;
        slots.never_used - 1
    }

    pub(crate) fn return_slots(&self, tick: Tick, [first, second]: [u32; 2]) {
        let returned = &mut self.slots.lock().returned;
        returned.push_back((tick, first));
        if second != first {
            returned.push_back((tick, second));
        }
    }

    fn wake_worker(self: &Arc<Self>, backlog: &mut Backlog) -> Result<()> {
        if !backlog.has_worker {
            let queue = self.clone();
            sync::spawn("ironstone-queue", move || queue.work_off_backlog())?;
            backlog.has_worker = true;
        }
        self.backlog_changed.notify_one();
        Ok(())
    }

    fn work_off_backlog(self: &Arc<Self>) {
        let mut backlog = self.backlog.lock();
        loop {
            // What the operation waits for stays in the backlog meanwhile, for `drain` to see.
            let Some(next) = backlog.held.front().filter(|_| !backlog.lent) else {
                let is_unneeded = (self.is_orphan() && backlog.held.is_empty())
                    || (self.backlog_changed.wait_for(&mut backlog, LINGER)).timed_out();
                if is_unneeded && backlog.held.is_empty() {
                    backlog.has_worker = false;
                    return;
                }
                continue;
            };
            let events = next.events.clone();
            let ready = MutexGuard::unlocked(&mut backlog, || {
                let outcomes = events.iter().map(|event| self.order_after(event, true));
                outcomes.fold(Ok(true), Result::and)
            });
            let Some(held) = backlog.held.pop_front() else {
                continue;
            };
            let cancelled = ready.is_err();
            let plan = || Plan::new(&self.context, &held.operation, false);
            let plan = ready.and_then(|_| contain(plan));
            let result = plan.and_then(|plan| {
                // SAFETY: `owned` makes this the only submitter, and `enqueue` had the promise.
                let execute = || contain(|| unsafe { self.execute(&plan, held.event.as_ref()) });
                // Under the lock, whoever sees a marker's event end also finds the stream idle.
                match plan {
                    Plan::Nothing => execute(),
                    _ => MutexGuard::unlocked(&mut backlog, execute),
                }
            });
            if let (Err(error), None, false) = (&result, &held.event, cancelled) {
                backlog.error.get_or_insert_with(|| error.clone());
            }
            backlog.owned = !backlog.held.is_empty();
            backlog.prints &= backlog.owned;
            // Callbacks and destructors may call back in, so they run without the lock.
            MutexGuard::unlocked(&mut backlog, move || {
                if let (Err(error), Some(event)) = (result, &held.event) {
                    event.end(Err(error));
                }
                let _ = contain(|| {
                    drop((held, events));
                    Ok(())
                });
            });
        }
    }
}
