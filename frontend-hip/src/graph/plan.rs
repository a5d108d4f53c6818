//! What launching an executable graph does on one device, worked out ahead.

use std::sync::Arc;

use ironstone_core::{Address, Operation, Replay};

use super::memory::NodeMemory;
use super::user_object::Reference;
use crate::device::Device;
use crate::error::Result;
use crate::event::Event;
use crate::memory;
use crate::stream::Stream;
use crate::work::{Call, Work};

enum Action {
    Replay(Replay),
    /// A copy of pageable memory, which the call waits for, as it does outside a graph.
    Copy(Box<Operation>),
    Record(Arc<Event>),
    Wait(Arc<Event>),
    Allocate(Arc<NodeMemory>),
    Free(Address),
}

pub(super) struct Plan {
    pub(super) device: &'static Device,
    /// Each with the device that does it: a kernel or an event keeps to its own.
    actions: Vec<(&'static Device, Action)>,
    pub(super) user_objects: Vec<Reference>,
}

impl Plan {
    pub(super) fn new(device: &'static Device) -> Self {
        Self {
            device,
            actions: Vec::new(),
            user_objects: Vec::new(),
        }
    }

    pub(super) fn push(&mut self, work: &Work) -> Result {
        let device = match (&work.operation, &work.call) {
            (Operation::Launch(launch), _) => Device::owning(launch.function().context())?,
            (_, Call::RecordEvent(_, event)) => event.device,
            _ => self.device,
        };
        let action = match &work.call {
            Call::RecordEvent(_, event) => Action::Record(event.clone()),
            Call::WaitForEvent(_, event) => Action::Wait(event.clone()),
            Call::Allocate(memory) => Action::Allocate(memory.clone()),
            Call::Free(address) => Action::Free(*address),
            _ if work.copies_pageable_memory() => Action::Copy(work.operation.clone().into()),
            _ => {
                if let Some((last, Action::Replay(replay))) = self.actions.last_mut()
                    && last.is(device)
                {
                    return Ok(replay.push(&work.operation)?);
                }
                let mut replay = Replay::default();
                replay.push(&work.operation)?;
                Action::Replay(replay)
            }
        };
        self.actions.push((device, action));
        Ok(())
    }

    pub(super) fn launch(&self, stream: &Arc<Stream>) -> Result {
        let queue = stream.ordered()?;
        for (device, action) in &self.actions {
            if device.is(self.device) {
                action.perform(stream)?;
                continue;
            }
            let visitor = Stream::internal(device)?;
            visitor.queue.follow(queue)?;
            action.perform(&visitor)?;
            queue.follow(&visitor.queue)?;
        }
        if !self.user_objects.is_empty() {
            let objects = self.user_objects.clone();
            queue.record(false)?.on_complete(|_| drop(objects));
        }
        Ok(())
    }
}

impl Action {
    fn perform(&self, stream: &Arc<Stream>) -> Result {
        match self {
            // SAFETY: HIP's contract has the application keep its memory valid until the work ends.
            Self::Replay(replay) => Ok(unsafe { replay.submit(&stream.queue) }?),
            // SAFETY: as above.
            Self::Copy(copy) => Ok(unsafe { stream.queue.run(copy) }?),
            Self::Record(event) => event.record(stream),
            Self::Wait(event) => event.hold(stream),
            Self::Allocate(memory) => memory.hand_over(),
            Self::Free(address) => memory::pool::free_in_order(*address, stream),
        }
    }
}
