//! The streams behind an out-of-order queue.

use std::sync::Arc;

use ironstone_core::{self as core, Status, Stream};
use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use super::Queue;

/// An out-of-order queue is several streams, so that a command which is held back, for a user event
/// say, never holds back another.
#[derive(Default)]
pub(super) struct Lanes {
    lanes: Vec<Lane>,
    /// What every later command waits for.
    pub(super) barrier: Option<core::Event>,
}

pub(super) struct Lane {
    pub(super) stream: Arc<Stream>,
    pub(super) last: Option<core::Event>,
    /// All that can hold `last` back, if that is known.
    pub(super) held_by: Option<SmallVec<[core::Event; 4]>>,
}

impl Lanes {
    /// The lanes, and which of their last commands were seen not to be held back.
    pub(super) fn lock(lanes: &Mutex<Self>) -> (MutexGuard<'_, Self>, Vec<core::Event>) {
        // Polling an event can run the application's callbacks, which may use this queue.
        let (mut released, barrier) = {
            let lanes = lanes.lock();
            (
                lanes.last_events().collect::<Vec<_>>(),
                lanes.barrier.clone(),
            )
        };
        released.retain(|event| event.status() != Status::Queued);
        let passed = barrier
            .filter(|barrier| matches!(barrier.status(), Status::Complete | Status::Failed(_)));

        let mut lanes = lanes.lock();
        // A barrier's failure is not handed on to commands that are queued after it is known.
        if lanes.barrier == passed {
            lanes.barrier = None;
        }
        (lanes, released)
    }

    pub(super) fn streams(&self) -> Vec<Arc<Stream>> {
        self.lanes.iter().map(|lane| lane.stream.clone()).collect()
    }

    pub(super) fn last_events(&self) -> impl Iterator<Item = core::Event> {
        self.lanes.iter().filter_map(|lane| lane.last.clone())
    }

    /// A lane that is empty, ends in one of `harmless` or waits only for those, or else a new one.
    pub(super) fn choose(
        &mut self,
        queue: &Queue,
        harmless: &[core::Event],
    ) -> core::Result<&mut Lane> {
        let is_clear = |lane: &Lane| {
            let is_harmless = |event| harmless.contains(event);
            lane.last.as_ref().is_none_or(is_harmless)
                || (lane.held_by.as_ref()).is_some_and(|events| events.iter().all(is_harmless))
        };
        let index = self
            .lanes
            .iter()
            .position(is_clear)
            .unwrap_or(self.lanes.len());
        if index == self.lanes.len() {
            let stream = Arc::new(Stream::new(&queue.device.core, queue.priority)?);
            self.lanes.push(Lane {
                stream,
                last: None,
                held_by: None,
            });
        }
        Ok(&mut self.lanes[index])
    }
}
