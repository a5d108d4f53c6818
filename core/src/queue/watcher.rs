//! The thread that ends a queue's events, and so runs their callbacks, when nobody waits for them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use super::{LINGER, Queue};
use crate::sync::{self, MutexGuard};
use crate::{Event, Tick, threads};

/// How soon the watcher notices a callback on a tick before the one that it waits for.
const WATCH_INTERVAL: Duration = Duration::from_millis(20);

/// The way to a thread that watches, in turn, each queue that could not start a watcher of its own.
/// A callback has no way to fail, and may be all that the application waits for.
static STANDBY: parking_lot::Mutex<Option<Sender<Arc<Queue>>>> = parking_lot::Mutex::new(None);

/// Events with callbacks, by tick.
#[derive(Default)]
pub(super) struct Watched {
    events: BTreeMap<Tick, Vec<Event>>,
    has_watcher: bool,
}

/// Starts the standby while threads can still be had.
pub(super) fn start_standby() {
    let mut standby = STANDBY.lock();
    if standby.is_none() {
        let (sender, queues) = mpsc::channel::<Arc<Queue>>();
        let again = sender.clone();
        let stand_by = move || {
            for queue in queues {
                let mut watched = queue.watched.lock();
                watched.has_watcher = queue.watch_earliest(&mut watched);
                if watched.has_watcher {
                    let _ = again.send(queue.clone());
                }
            }
        };
        *standby = threads::spawn("ironstone-spare", stand_by)
            .ok()
            .map(|_| sender);
    }
}

impl Queue {
    /// Has another thread end `event` when the queue reaches `tick`.
    pub(crate) fn watch(self: &Arc<Self>, tick: Tick, event: Event) {
        let mut watched = self.watched.lock();
        watched.events.entry(tick).or_default().push(event);
        self.watched_changed.notify_one();
        if !watched.has_watcher {
            let queue = self.clone();
            let started = sync::spawn("ironstone-event", move || queue.watch_until_idle());
            let hand_over = |standby: &Sender<_>| standby.send(self.clone()).is_ok();
            watched.has_watcher = started.is_ok() || STANDBY.lock().as_ref().is_some_and(hand_over);
        }
    }

    fn watch_until_idle(&self) {
        let mut watched = self.watched.lock();
        while watched.has_watcher {
            if !self.watch_earliest(&mut watched) {
                let is_unneeded = self.is_orphan()
                    || (self.watched_changed.wait_for(&mut watched, LINGER)).timed_out();
                watched.has_watcher = !(is_unneeded && watched.events.is_empty());
            }
        }
    }

    /// Waits a moment for the earliest events, and ends them if it can. False if there are none.
    fn watch_earliest(&self, watched: &mut MutexGuard<'_, Watched>) -> bool {
        let Some((&tick, _)) = watched.events.first_key_value() else {
            return false;
        };
        let outcome = MutexGuard::unlocked(watched, || self.reached(tick, Some(WATCH_INTERVAL)));
        if outcome != Ok(false) {
            let events = watched.events.remove(&tick).unwrap_or_default();
            MutexGuard::unlocked(watched, || {
                for event in events {
                    event.end(outcome.clone().map(drop));
                }
            });
        }
        true
    }
}
