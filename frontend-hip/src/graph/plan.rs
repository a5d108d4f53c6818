//! What launching an executable graph does on one device, worked out ahead.

use std::sync::Arc;

use ironstone_core::{Address, Operation, Progress, Schedule, Scheduler, Task};

use super::memory::NodeMemory;
use super::steps::Steps;
use super::user_object::Reference;
use crate::device::Device;
use crate::error::{Code, Result};
use crate::event::Event;
use crate::memory;
use crate::stream::Stream;
use crate::work::{Call, Work};

enum Action {
    Record(Arc<Event>),
    Wait(Arc<Event>),
    Allocate(Arc<NodeMemory>),
    Free(Address),
}

impl ironstone_core::Action for Action {
    type Error = Code;

    fn perform(&self, queue: &ironstone_core::Stream) -> Result {
        match self {
            Self::Record(event) => event.record_on(queue)?,
            Self::Wait(event) => event.hold_queue(queue)?,
            Self::Allocate(memory) => memory.hand_over(),
            Self::Free(address) => memory::pool::free_in_order(*address, queue)?,
        }
        Ok(())
    }
}

fn task(work: &Work) -> Task<'_, Action> {
    Task::Perform(match &work.call {
        Call::RecordEvent(_, event) => Action::Record(event.clone()),
        Call::WaitForEvent(_, event) => Action::Wait(event.clone()),
        Call::Allocate(memory) => Action::Allocate(memory.clone()),
        Call::Free(address) => Action::Free(*address),
        // The call waits for it, as it does outside a graph.
        _ if work.copies_pageable_memory() => return Task::Run(&work.operation),
        _ => return Task::Submit(&work.operation),
    })
}

pub(super) struct Plan {
    pub(super) device: &'static Device,
    schedule: Schedule<Action>,
    user_objects: Vec<Reference>,
}

impl Plan {
    pub(super) fn new(device: &'static Device, steps: &Steps) -> Result<Self> {
        let mut scheduler = Scheduler::new(&device.context);
        steps.walk(Progress::default(), Progress::join, |work, after| {
            // A kernel or an event keeps to its own device.
            let context = match (&work.operation, &work.call) {
                (Operation::Launch(launch), _) => launch.function().context(),
                (_, Call::RecordEvent(_, event)) => &event.device.context,
                _ => &device.context,
            };
            Ok(scheduler.add(context, task(work), after))
        })?;
        Ok(Self {
            device,
            schedule: scheduler.finish()?,
            user_objects: steps.user_objects().cloned().collect(),
        })
    }

    pub(super) fn launch(&self, stream: &Stream) -> Result {
        let queue = stream.ordered()?;
        // SAFETY: HIP's contract has the application keep its memory valid until the work ends.
        unsafe { self.schedule.launch(queue) }?;
        if !self.user_objects.is_empty() {
            let objects = self.user_objects.clone();
            queue.record(false)?.on_complete(|_| drop(objects));
        }
        Ok(())
    }
}
