//! How far a stream has got.
//!
//! An event costs about as much as a launch, so a command gets one only if somebody asks after it
//! and more work follows. The last command is done when the stream is idle.

use std::collections::VecDeque;

use ironstone_core::{Result, Tick};

use crate::context::{Event, Stream};

/// A busy stream gets an event after this many ticks, so that what its commands used comes back.
const LONGEST_GAP: Tick = 256;

#[derive(Default)]
pub(super) struct Timeline {
    pub submitted: Tick,
    reached: Tick,
    /// Each with the last tick that it follows.
    events: VecDeque<(Tick, Event)>,
    spare_events: Vec<Event>,
    /// Whether somebody has polled for the last tick, which a later command must not delay.
    is_watched: bool,
}

impl Timeline {
    /// Starts the next tick. Says whether it is time to look at what has finished.
    pub fn begin(&mut self, stream: &Stream) -> Result<bool> {
        let is_due = self.submitted - self.covered() >= LONGEST_GAP;
        if std::mem::take(&mut self.is_watched) || is_due {
            self.event_for(stream, self.submitted)?;
        }
        self.submitted += 1;
        Ok(is_due)
    }

    /// The last tick that is known to be done, or that an event follows.
    fn covered(&self) -> Tick {
        self.events.back().map_or(self.reached, |&(tick, _)| tick)
    }

    /// Puts an event after the last tick.
    pub fn record(&mut self, stream: &Stream) -> Result<()> {
        let event = (self.spare_events.pop()).map_or_else(|| Event::new(&stream.context), Ok)?;
        stream.record(&event)?;
        self.events.push_back((self.submitted, event));
        Ok(())
    }

    /// The first event after `tick`, or `None` if that is known to be done.
    pub fn event_for(&mut self, stream: &Stream, tick: Tick) -> Result<Option<&Event>> {
        if tick <= self.reached {
            return Ok(None);
        }
        if tick > self.covered() {
            self.record(stream)?;
        }
        let first = self.events.partition_point(|&(follows, _)| follows < tick);
        Ok(self.events.get(first).map(|(_, event)| event))
    }

    /// The last tick that is done, found out at least as far as `wanted`.
    pub fn poll(&mut self, stream: &Stream, wanted: Tick) -> Result<Tick> {
        if wanted == self.submitted && wanted > self.covered() {
            self.is_watched = !stream.is_idle()?;
            if !self.is_watched {
                self.reached = wanted;
            }
        } else {
            self.event_for(stream, wanted)?;
        }
        while let Some((tick, event)) = self.events.front()
            && (*tick <= self.reached || event.has_happened()?)
        {
            self.reached = self.reached.max(*tick);
            (self.spare_events).extend(self.events.pop_front().map(|(_, event)| event));
        }
        Ok(self.reached)
    }
}
