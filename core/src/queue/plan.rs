//! What a queue does for one operation.

use std::sync::Arc;

use super::Queue;
use crate::trace::Work;
use crate::transfer::{CopyPlan, FillPlan};
use crate::{Context, Event, Launch, Launches, Operation, Result};

/// An operation that has been checked, and routed for one queue.
pub(super) enum Plan<'a> {
    Nothing,
    Launch(&'a Launch),
    Launches(&'a Launches),
    Copy(CopyPlan),
    Fill(FillPlan<'a>),
    Host(&'a (dyn Fn() -> Result<()> + Send + Sync)),
}

impl<'a> Plan<'a> {
    pub(super) fn new(
        context: &Arc<Context>,
        operation: &'a Operation,
        caller_waits: bool,
    ) -> Result<Self> {
        Ok(match operation {
            Operation::Marker => Self::Nothing,
            Operation::Launch(launch) => {
                launch.check_context(context)?;
                Self::Launch(launch)
            }
            Operation::Launches(launches) => {
                launches.check_context(context)?;
                Self::Launches(launches)
            }
            Operation::Copy(transfer) => {
                CopyPlan::new(context, transfer, caller_waits)?.map_or(Self::Nothing, Self::Copy)
            }
            Operation::Fill(fill) => {
                FillPlan::new(context, fill)?.map_or(Self::Nothing, Self::Fill)
            }
            Operation::Host(task) => Self::Host(&**task),
        })
    }

    pub(super) fn needs_host(&self) -> bool {
        match self {
            Self::Nothing | Self::Launches(_) => false,
            Self::Launch(launch) => launch.needs_host(),
            Self::Copy(copy) => copy.needs_host(),
            Self::Fill(fill) => fill.needs_host(),
            Self::Host(_) => true,
        }
    }

    pub(super) fn prepare(&self) -> Result<()> {
        match self {
            Self::Launch(launch) => launch.prepare(),
            _ => Ok(()),
        }
    }

    fn work(&self) -> Option<Work> {
        match self {
            // A traced replay keeps its launches apart.
            Self::Nothing | Self::Launches(_) => None,
            Self::Launch(launch) => Some(launch.work()),
            Self::Copy(copy) => Some(copy.work()),
            Self::Fill(fill) => Some(fill.work()),
            Self::Host(_) => Some(Work::Host),
        }
    }

    /// # Safety
    /// The caller is the queue's only submitter, and has the promise of `Stream::submit`.
    #[inline]
    pub(super) unsafe fn execute(&self, queue: &Arc<Queue>) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe {
            if let Some(track) = &queue.track
                && let Some(work) = self.work()
            {
                let event = Event::new(true);
                let result = queue.time(self, &event, || self.perform(queue));
                if result.is_err() {
                    event.end(result.clone());
                }
                track.add(work, event);
                return result;
            }
            self.perform(queue)
        }
    }

    /// # Safety
    /// As for [`execute`](Self::execute).
    unsafe fn perform(&self, queue: &Arc<Queue>) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe {
            match self {
                Self::Nothing => Ok(()),
                Self::Launch(launch) => launch.execute(queue),
                Self::Launches(launches) => launches.execute(queue),
                Self::Copy(copy) => copy.execute(queue),
                Self::Fill(fill) => fill.execute(queue),
                Self::Host(task) => queue.finish_submitted().and_then(|()| task()),
            }
        }
    }
}
