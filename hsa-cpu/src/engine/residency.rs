//! Runs the workgroups of a kernel that may wait, so that those which do give way to others.
//!
//! Each thread runs workgroups on its own stack until one calls [`pause`] and is found to spin. That
//! call then becomes the thread's scheduler: it starts further workgroups as coroutines, and gives
//! each a turn before it returns. A workgroup stays on the thread that started it.
//!
//! A pause proves no wait, since a long loop over memory pauses too. So a thread takes on another
//! workgroup only for one of these reasons:
//!
//! | reason | how many it may then hold |
//! | --- | --- |
//! | Every resident workgroup of the dispatch [spins](activity), on all threads. | Twice as many as before. |
//! | Its own all spin, and it has claimed workgroups that have not started. | All that it has claimed. |
//! | None of its own has ended for a long time: a wait that counts its rounds looks like work. | The square of that time, in units of [`PATIENCE`], within a share of the host's memory. |
//!
//! A workgroup that pauses while it works costs a counter and a rare sample, and no system call.

mod activity;
mod hostcalls;
mod stall;

use std::arch::naked_asm;
use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use corosensei::{Coroutine, CoroutineResult, Yielder};
use ironstone_core::crowding::offer_core;
use ironstone_core::{demangle, messages};
use ironstone_translate::cpu::abi::Launch;

use self::activity::{Activity, Sampler};
use self::hostcalls::{Calls, Hostcalls};
use self::stall::{Member, Stall};
use super::build::Code;
use super::fault;
use super::memory::{Memories, Sizes, Slot};
use super::pool::{self, Cursor};
use super::run::{Run, WORTH_SHARING};
use crate::host;

/// The time that a thread shares out among its working coroutines in a round. Its own workgroup
/// gets as much again, so that the oldest ends in good time however many have joined it.
const ROUND: Duration = Duration::from_millis(1);

/// The unit of time for which a thread waits for one of its workgroups to end.
const PATIENCE: Duration = Duration::from_millis(20);

/// Time alone is weak evidence, so what it admits may fill only one part in this many of memory.
const MEMORY_SHARE: usize = 4;

/// A thread claims one more workgroup at a time for each this many that it has run with no pause.
/// A workgroup that waits for the one before it is held up by all that was claimed with that one.
const UNPAUSED_PER_CLAIM: u64 = 16;
const LARGEST_CLAIM: u64 = 64;

/// How long a thread whose workgroups all spin sleeps on a crowded host, at least and at most.
const NAPS: Range<Duration> = Duration::from_micros(20)..Duration::from_millis(2);

/// The stack that a coroutine has beyond the kernel's own frame, for the scheduler and the checker.
const SPARE_STACK_BYTES: usize = 512 << 10;

type Parked = Coroutine<(), Activity, (), Slot>;
type CallHelpers<'a> = &'a dyn Fn();

thread_local! {
    static RUNNING: Cell<*const Resident<'static, 'static>> = const { Cell::new(ptr::null()) };
}

/// Runs all `groups` of `run`, on as many threads as are worth it.
pub(super) fn run(run: &Run<'_>, groups: u64) {
    let stall = Stall::default();
    let help = |cursor: &Cursor| _ = Scheduler::new(run, cursor, &stall).work();
    pool::lead(0..groups, &help, |cursor, call_helpers| {
        let mut scheduler = Scheduler::new(run, cursor, &stall);
        if groups == 1 {
            scheduler.work();
            return;
        }
        if run.history.is_worth_sharing(groups) {
            call_helpers();
            let start = Instant::now();
            run.history.note_time(scheduler.work(), start.elapsed());
        } else {
            let start = Instant::now();
            scheduler.alone = Cell::new(Some((start, call_helpers)));
            run.history.note_time(scheduler.work(), start.elapsed());
        }
    });
}

/// [`Launch::pause`]. It saves the registers that a callee must keep, so that all of the kernel's
/// state is on the stack.
#[unsafe(naked)]
pub(super) extern "C" fn pause(launch: &Launch) -> bool {
    extern "C" fn paused(launch: &Launch, stack_pointer: usize) -> bool {
        // SAFETY: it is null, or points to the resident whose `run` this thread is inside.
        if let Some(resident) = unsafe { RUNNING.get().as_ref() }
            && resident.sampler.count_pause()
        {
            resident.consider_giving_way(stack_pointer);
        }
        launch.abandoned.load(Relaxed)
    }
    naked_asm!(
        ".irp register, rbp, rbx, r12, r13, r14, r15, rdi",
        "push \\register",
        ".endr",
        "mov rsi, rsp",
        "call {paused}",
        "add rsp, 56",
        "ret",
        paused = sym paused,
    )
}

/// Runs `other_work`, and then restores what belongs to the workgroup that this thread was running.
fn suspended<T>(other_work: impl FnOnce() -> T) -> T {
    let resident = RUNNING.replace(ptr::null());
    let result = fault::suspended(|| ironstone_instrument::suspend_monitor(other_work));
    RUNNING.set(resident);
    result
}

/// One thread's part in a dispatch.
struct Scheduler<'a> {
    run: &'a Run<'a>,
    /// What all its resident workgroups run.
    code: Cell<Code<'a>>,
    cursor: &'a Cursor,
    stall: Member<'a>,
    hostcalls: Hostcalls<'a>,
    /// Until it has called the helpers: when it began, and how to call them.
    alone: Cell<Option<(Instant, CallHelpers<'a>)>>,
    /// The workgroups that it has claimed and not started, as a start and an end.
    claimed: Cell<(u64, u64)>,
    /// How many workgroups have ended here: in all, and since one paused.
    ended: Cell<u64>,
    unpaused: Cell<u64>,
    parked: RefCell<Vec<Parked>>,
    spare_slots: RefCell<Vec<Slot>>,
    kernel_stack_bytes: Cell<usize>,
    /// When the running workgroup is to give way even if it is working.
    turn_end: Cell<Option<Instant>>,
    /// How many coroutines were working in the last round.
    working: Cell<u32>,
    /// A value of `ended`, and when a round first saw it.
    last_end: Cell<Option<(u64, Instant)>>,
    idle_since: Cell<Option<Instant>>,
}

impl<'a> Scheduler<'a> {
    fn new(run: &'a Run<'a>, cursor: &'a Cursor, stall: &'a Stall) -> Self {
        let unpaused = match run.history.has_paused.load(Relaxed) {
            true => 0,
            false => LARGEST_CLAIM * UNPAUSED_PER_CLAIM,
        };
        Scheduler {
            run,
            code: Cell::new(run.build.code()),
            cursor,
            stall: stall.join(),
            hostcalls: Hostcalls::new(run),
            alone: Cell::new(None),
            claimed: Cell::new((0, 0)),
            ended: Cell::new(0),
            unpaused: Cell::new(unpaused),
            parked: RefCell::default(),
            spare_slots: RefCell::default(),
            kernel_stack_bytes: Cell::new(0),
            turn_end: Cell::new(None),
            working: Cell::new(0),
            last_end: Cell::new(None),
            idle_since: Cell::new(None),
        }
    }

    /// Runs workgroups until none is left, and returns how many.
    fn work(&self) -> u64 {
        while self.has_unstarted() && !self.run.is_abandoned() {
            if self.code.get().is_superseded() {
                self.code.set(self.run.build.code());
                self.spare_slots.take();
            }
            if let Some(memories) = self.run.memories_of_this_thread(self.code.get()) {
                Resident::new(self, None, memories).run();
            }
            // The thread takes no more of its own meanwhile, so the resident set shrinks.
            while !self.parked.borrow().is_empty() {
                suspended(|| self.round(None));
            }
        }
        if self.run.is_abandoned() {
            self.cursor.exhaust();
        }
        self.ended.get()
    }

    fn sizes(&self) -> Sizes {
        self.run.sizes(self.code.get())
    }

    fn has_claimed(&self) -> bool {
        let (start, end) = self.claimed.get();
        start < end
    }

    fn has_unstarted(&self) -> bool {
        self.has_claimed() || !self.cursor.is_exhausted()
    }

    #[inline]
    fn next_group(&self) -> Option<u64> {
        let (start, end) = match self.has_claimed() {
            true => self.claimed.get(),
            false => self.claim()?,
        };
        self.claimed.set((start + 1, end));
        Some(start)
    }

    fn claim(&self) -> Option<(u64, u64)> {
        let mut most = (1 + self.unpaused.get() / UNPAUSED_PER_CLAIM).min(LARGEST_CLAIM);
        if self.alone.get().is_some() {
            // New arguments can make the same kernel slow.
            most = most.min(8 * self.ended.get() + 1);
            if self.ended.get() > 0 {
                self.call_helpers_if_slow();
            }
        }
        self.cursor.take(most).map(|piece| (piece.start, piece.end))
    }

    fn call_helpers_if_slow(&self) {
        if let Some((start, call_helpers)) = self.alone.get()
            && start.elapsed() >= WORTH_SHARING
        {
            self.alone.set(None);
            call_helpers();
        }
    }

    fn note_end(&self, has_paused: bool) {
        self.ended.set(self.ended.get() + 1);
        self.unpaused.set(self.unpaused.get() + 1);
        if has_paused {
            self.unpaused.set(0);
            let has_paused = &self.run.history.has_paused;
            if !has_paused.load(Relaxed) {
                has_paused.store(true, Relaxed);
            }
        }
    }

    /// Gives each coroutine a turn, and starts more if there is reason to. `own` is what the
    /// workgroup on the thread's own stack is doing, if there is one.
    fn round(&self, own: Option<Activity>) {
        let mut parked = self.parked.take();
        let turn = ROUND / self.working.replace(0).max(1);
        parked.retain_mut(|coroutine| self.resume(coroutine, turn));
        self.parked.replace(parked);

        let now = Instant::now();
        let unended_for = match self.last_end.get() {
            Some((ended, since)) if ended == self.ended.get() => now - since,
            _ => {
                self.last_end.set(Some((self.ended.get(), now)));
                self.stall.note_end();
                Duration::ZERO
            }
        };
        let all_spin = own != Some(Activity::Working) && self.working.get() == 0;
        let is_stalled = all_spin && !unended_for.is_zero();
        let mut admitted = 0;
        if self.has_unstarted() && !self.run.is_abandoned() {
            let resident = self.parked.borrow().len() + usize::from(own.is_some());
            // The host answers a call without any other workgroup's help.
            let is_stalled = is_stalled && self.hostcalls.calls() == Calls::None;
            let (start, end) = self.claimed.get();
            let by_spinning = match is_stalled {
                true if start < end => resident + (end - start) as usize,
                true => self.stall.allowance_when_stalled(resident),
                false => 0,
            };
            let by_time = unended_for.div_duration_f32(PATIENCE).powi(2) as usize;
            admitted = self.admit(resident..by_spinning.max(by_time.min(self.affordable())));
        }
        if is_stalled && admitted == 0 {
            self.idle(now);
        } else if !all_spin {
            self.stall.note_work();
            crate::watch::recheck_all();
        }
        self.turn_end.set(None);
    }

    /// How many workgroups fit in this thread's part of the [`MEMORY_SHARE`].
    fn affordable(&self) -> usize {
        let sizes = self.sizes();
        let each = sizes.shared + sizes.private + sizes.frames + self.kernel_stack_bytes.get();
        host::memory_size() / MEMORY_SHARE / pool::thread_count() / each.max(1)
    }

    /// Gives a coroutine its turn. Returns false if it has ended.
    fn resume(&self, coroutine: &mut Parked, turn: Duration) -> bool {
        self.turn_end.set(Some(Instant::now() + turn));
        match coroutine.resume(()) {
            CoroutineResult::Yield(activity) => {
                let is_working = activity == Activity::Working;
                self.working.set(self.working.get() + u32::from(is_working));
                true
            }
            CoroutineResult::Return(()) => {
                self.stall.release_place();
                false
            }
        }
    }

    /// Starts a coroutine for each of `places`, or until a workgroup ends. Returns how many.
    fn admit(&self, places: Range<usize>) -> usize {
        let (ended, mut admitted) = (self.ended.get(), 0);
        for place in places {
            if !self.has_unstarted() || self.ended.get() != ended || self.run.is_abandoned() {
                break;
            }
            let Some(mut coroutine) = self.new_coroutine() else {
                break;
            };
            admitted += 1;
            match self.resume(&mut coroutine, ROUND / (place as u32 + 1)) {
                true => self.parked.borrow_mut().push(coroutine),
                false => self.spare_slots.borrow_mut().push(coroutine.into_stack()),
            }
        }
        admitted
    }

    fn new_coroutine(&self) -> Option<Parked> {
        // What it has claimed may come before all that the other threads hold.
        if !self.stall.take_place(self.has_claimed()) {
            return None;
        }
        let stack_bytes = self.kernel_stack_bytes.get() + SPARE_STACK_BYTES;
        let spare = self.spare_slots.borrow_mut().pop();
        let slot = spare.map_or_else(|| Slot::new(stack_bytes, self.sizes()), Ok);
        // The dispatch may yet end without it, so this is no error.
        let slot = slot.inspect_err(|error| {
            self.stall.release_place();
            messages::print_once(format!(
                "kernel {} hangs if its workgroups wait for each other, since the host has no \
                 memory to hold more of them at once: {error}",
                demangle(self.run.name())
            ));
        });
        let slot = slot.ok()?;
        let memories = slot.memories;
        let body = move |yielder: &_, ()| Resident::new(self, Some(yielder), memories).run();
        // SAFETY: `work` borrows `self`, and runs each coroutine to its end before it returns.
        Some(unsafe { Parked::with_stack_unchecked(slot, body) })
    }

    /// All of this thread's workgroups wait for another thread, or for the host.
    fn idle(&self, now: Instant) {
        // The host may have yet to notice a signal that the kernel changed.
        crate::watch::recheck_all();
        let since = self.idle_since.get().unwrap_or(now);
        self.idle_since.set(Some(since));
        if !offer_core(now) {
            std::thread::sleep(((now - since) / 8).clamp(NAPS.start, NAPS.end));
        }
    }
}

/// A stack and a set of memories, in which workgroups run one after another.
struct Resident<'a, 'run> {
    scheduler: &'a Scheduler<'run>,
    /// `None` on the thread's own stack.
    yielder: Option<&'a Yielder<(), Activity>>,
    memories: Memories,
    sampler: Sampler,
    has_given_way: Cell<bool>,
}

impl<'a, 'run> Resident<'a, 'run> {
    fn new(
        scheduler: &'a Scheduler<'run>,
        yielder: Option<&'a Yielder<(), Activity>>,
        memories: Memories,
    ) -> Self {
        Resident {
            scheduler,
            yielder,
            memories,
            sampler: Sampler::new(yielder.is_some()),
            has_given_way: Cell::new(false),
        }
    }

    /// Runs workgroups, up to the first that has had to share the thread with others, or
    /// until there is better code.
    fn run(&self) {
        let (scheduler, mut is_first) = (self.scheduler, true);
        RUNNING.set(ptr::from_ref(self).cast());
        let code = scheduler.code.get();
        scheduler.run.each(code, self.memories, || {
            if !std::mem::take(&mut is_first) {
                scheduler.note_end(self.sampler.end_workgroup());
                if self.has_given_way.get() || code.is_superseded() {
                    return None;
                }
            }
            let group = scheduler.next_group()?;
            Some(group..group + 1)
        });
        RUNNING.set(ptr::null());
    }

    #[cold]
    fn consider_giving_way(&self, stack_pointer: usize) {
        let scheduler = self.scheduler;
        let stack_bytes = fault::stack_base().map_or(0, |base| base - stack_pointer);
        // SAFETY: the kernel is stopped in `pause`, and these are its stack and its frames.
        let state = unsafe {
            [
                std::slice::from_raw_parts(stack_pointer as *const u8, stack_bytes),
                std::slice::from_raw_parts(self.memories.frames, scheduler.sizes().frames),
            ]
        };
        let activity = self.sampler.sample(state);
        suspended(|| {
            scheduler.kernel_stack_bytes.set(stack_bytes);
            scheduler.call_helpers_if_slow();
            let now = Instant::now();
            if activity == Activity::Working {
                scheduler.idle_since.set(None);
                scheduler.stall.note_work();
                let turn_end = scheduler.turn_end.get().unwrap_or(now + ROUND);
                scheduler.turn_end.set(Some(turn_end));
                if now < turn_end {
                    return;
                }
            }
            if scheduler.hostcalls.calls() == Calls::TooMany {
                return scheduler.idle(now);
            }
            match self.yielder {
                Some(yielder) => yielder.suspend(activity),
                None => scheduler.round(Some(activity)),
            }
            let has_company = self.yielder.is_some() || !scheduler.parked.borrow().is_empty();
            self.has_given_way.set(has_company);
        });
    }
}
