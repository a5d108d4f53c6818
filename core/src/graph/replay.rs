//! Operations that are prepared once, to be submitted many times.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::queue::Queue;
use crate::transfer::{CopyPlan, FillPlan};
use crate::{Context, Launch, Operation, Result, Stream, trace};

/// How many dispatches a backend gets at once. The device starts on them while the rest are queued.
const BATCH: usize = 64;

/// A row of operations for one device. Launches that follow each other are packed whole, hidden
/// arguments included, and reach the backend together.
#[derive(Default)]
pub(super) struct Replay {
    operations: Vec<Operation>,
}

impl Replay {
    pub(super) fn push(&mut self, operation: &Operation) -> Result<()> {
        let launch = match operation {
            Operation::Launch(launch) if launch.is_self_contained() && !trace::is_on() => launch,
            other => {
                self.operations.push(other.clone());
                return Ok(());
            }
        };
        if let Some(Operation::Launches(last)) = self.operations.last_mut()
            && let Some(last) = Arc::get_mut(last)
            && last.check_context(launch.function().context()).is_ok()
        {
            return last.push(launch);
        }
        let mut launches = Launches::default();
        launches.push(launch)?;
        self.operations.push(Operation::Launches(launches.into()));
        Ok(())
    }

    /// # Safety
    /// As for [`Stream::submit`], for each operation.
    pub(super) unsafe fn submit(&self, stream: &Stream) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        let submit = |operation| unsafe { stream.submit(operation) };
        self.operations.iter().try_for_each(submit)
    }
}

impl Operation {
    /// Checks a copy's or a fill's ranges now, as submitting it on the context's device would.
    pub fn check_ranges(&self, context: &Arc<Context>) -> Result<()> {
        match self {
            Self::Copy(transfer) => CopyPlan::new(context, transfer, false).map(drop),
            Self::Fill(fill) => FillPlan::new(context, fill).map(drop),
            _ => Ok(()),
        }
    }
}

/// Launches of one device, which only a [`Schedule`](crate::Schedule) makes.
#[derive(Default)]
pub struct Launches {
    launches: Vec<Packed>,
    /// The kernarg segments, one after another.
    arguments: Vec<u8>,
}

struct Packed {
    launch: Launch,
    arguments: std::ops::Range<usize>,
    private_size: u32,
}

impl Launches {
    fn push(&mut self, launch: &Launch) -> Result<()> {
        let (mut arguments, start) = (SmallVec::new(), self.arguments.len());
        let private_size = launch.pack(|_| Ok(0), &mut arguments)?;
        self.arguments.extend_from_slice(&arguments);
        self.launches.push(Packed {
            launch: launch.clone(),
            arguments: start..self.arguments.len(),
            private_size,
        });
        Ok(())
    }

    pub(crate) fn check_context(&self, context: &Context) -> Result<()> {
        let first = self.launches.first();
        first.map_or(Ok(()), |packed| packed.launch.check_context(context))
    }

    /// # Safety
    /// The caller is the queue's only submitter, and has the promise of `Stream::submit`.
    pub(crate) unsafe fn execute(&self, queue: &Queue) -> Result<()> {
        self.launches.chunks(BATCH).try_for_each(|batch| {
            let dispatches = batch.iter().map(|packed| {
                let arguments = &self.arguments[packed.arguments.clone()];
                packed.launch.describe(arguments, packed.private_size)
            });
            // SAFETY: the caller vouches for the arguments, and modules outlive their dispatches.
            let result = unsafe { queue.send_all(&dispatches.collect::<SmallVec<[_; BATCH]>>()) };
            for Packed { launch, .. } in batch {
                queue
                    .launched
                    .note(launch.function().number, queue.last_tick());
            }
            result
        })
    }
}
