//! Waiting for signals: a short spin, then an entry in a table that their writers consult.
//!
//! The writer tests each watcher's condition, so a thread that waits for the thousandth kernel
//! of a queue is woken once. No wake-up is lost because a watcher sets `Signal::watched` and then
//! reads the value, a writer does the reverse, and all four accesses are sequentially consistent.

use std::sync::LazyLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use ironstone_core::crowding::offer_core;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::handler::Handler;
use crate::signal::{Condition, Signal};
use crate::sync::{Mutex, Parker, Unparker};
use crate::transfer::Transfer;

/// How long a waiter stays awake: several times what sleeping and waking would cost. Under
/// shuttle it must not, or no schedule would reach the sleep.
const SPIN: Duration = Duration::from_micros(if cfg!(test) { 0 } else { 60 });

/// How many polls come before each offer of the core, which the awaited thread may be short of.
const POLLS_PER_YIELD: usize = if cfg!(test) { 1 } else { 32 };

/// How often a sleeper looks at a value that can change without notice.
const POLL_PERIOD: Duration = Duration::from_micros(500);

/// What happens when a condition is met.
pub(crate) enum Action {
    Wake { sleeper: usize, unparker: Unparker },
    Transfer(Box<Transfer>),
    Handler(Handler),
}

impl Action {
    /// Sets the action going on its own thread.
    pub(crate) fn start(self) {
        match self {
            Action::Wake { unparker, .. } => unparker.unpark(),
            Action::Transfer(transfer) => transfer.start(),
            Action::Handler(handler) => handler.start(),
        }
    }
}

type Watches = SmallVec<[(Condition, Action); 1]>;
pub(crate) type Actions = SmallVec<[Action; 2]>;

static TABLE: LazyLock<Mutex<FxHashMap<u64, Watches>>> = LazyLock::new(Mutex::default);

/// Starts `action` once `condition` is met, which may be now.
pub(crate) fn when(condition: Condition, action: Action) {
    let signal = condition.signal;
    {
        let mut table = TABLE.lock();
        table
            .entry(signal.handle().handle)
            .or_default()
            .push((condition, action));
        signal.watched.store(true, SeqCst);
    }
    if condition.met().is_some() {
        signal.update(|_| ());
    }
}

fn take(signal: &Signal, mut chosen: impl FnMut(&Condition, &Action) -> bool) -> Actions {
    let key = signal.handle().handle;
    let mut table = TABLE.lock();
    let mut taken = Actions::new();
    for (condition, action) in table.remove(&key).unwrap_or_default() {
        if chosen(&condition, &action) {
            taken.push(action);
        } else {
            table.entry(key).or_default().push((condition, action));
        }
    }
    signal.watched.store(table.contains_key(&key), SeqCst);
    taken
}

/// Removes the actions whose conditions `signal` now meets. The caller must start them.
pub(crate) fn take_met(signal: &Signal) -> Actions {
    take(signal, |condition, _| condition.met().is_some())
}

/// Drops all that waits for `signal`.
pub(crate) fn forget(signal: &Signal) {
    take(signal, |_, _| true);
}

/// Notices the values that kernels have changed directly, as hostcalls do. It stands in for a
/// GPU's interrupt.
pub(crate) fn recheck_all() {
    let Some(table) = TABLE.try_lock() else {
        return;
    };
    let conditions = table.values().flatten().map(|(condition, _)| condition);
    let met: SmallVec<[&Signal; 4]> = conditions
        .filter_map(|condition| condition.met().map(|_| condition.signal))
        .collect();
    drop(table);
    met.into_iter().for_each(|signal| signal.update(|_| ()));
}

/// Polls `ready` for a moment, and never past `deadline`.
#[inline]
pub(crate) fn spin<T>(
    deadline: Option<Instant>,
    mut ready: impl FnMut() -> Option<T>,
) -> Option<T> {
    let mut end = None;
    loop {
        for _ in 0..POLLS_PER_YIELD {
            if let Some(result) = ready() {
                return Some(result);
            }
            std::hint::spin_loop();
        }
        let now = Instant::now();
        let is_over = now >= *end.get_or_insert(now + SPIN);
        if is_over || deadline.is_some_and(|limit| now >= limit) || !offer_core(now) {
            return None;
        }
    }
}

/// Waits until one of `conditions` is met or `deadline` passes, and gives its index and value.
pub(crate) fn wait_any(
    conditions: &[Condition],
    deadline: Option<Instant>,
) -> Option<(usize, i64)> {
    let first_met = || {
        let mut conditions = conditions.iter().enumerate();
        conditions.find_map(|(index, condition)| Some((index, condition.met()?)))
    };
    let mut met = spin(deadline, first_met);
    while met.is_none() && deadline.is_none_or(|limit| Instant::now() < limit) {
        sleep(conditions, deadline);
        met = first_met();
    }
    met
}

/// Sleeps until one of `conditions` has been met or `deadline` passes, or for less.
pub(crate) fn sleep(conditions: &[Condition], deadline: Option<Instant>) {
    let parker = Parker::new();
    let me = std::ptr::from_ref(&parker) as usize;
    for &condition in conditions {
        when(
            condition,
            Action::Wake {
                sleeper: me,
                unparker: parker.unparker().clone(),
            },
        );
    }
    let polls = conditions
        .iter()
        .any(|condition| condition.signal.exposed.load(Relaxed));
    let next_poll = polls.then(|| Instant::now() + POLL_PERIOD);
    match deadline.into_iter().chain(next_poll).min() {
        Some(limit) => parker.park_deadline(limit),
        None => parker.park(),
    }
    for condition in conditions {
        take(
            condition.signal,
            |_, action| matches!(action, Action::Wake { sleeper, .. } if *sleeper == me),
        );
    }
}
