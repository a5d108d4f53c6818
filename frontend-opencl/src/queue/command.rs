//! One command, from the check of its wait list to its event.

use std::sync::Arc;

use ironstone_core::{self as core, Operation, Record, Stream};
use opencl_sys::*;
use parking_lot::MutexGuard;
use smallvec::SmallVec;

use super::lanes::Lanes;
use super::{Order, Queue};
use crate::buffer::Buffer;
use crate::error::{Result, require};
use crate::event::Event;
use crate::icd::{Id, In, Object, Out, Ref};
use crate::storage::{Residence, Storage};

/// A command whose queue and wait list have been checked.
pub(crate) struct Command {
    pub(crate) queue: Ref<Queue>,
    kind: cl_command_type,
    after: SmallVec<[core::Event; 4]>,
    /// Keeps the buffers, and their memory, alive until the command is queued.
    buffers: SmallVec<[Ref<Buffer>; 8]>,
    event: Out<cl_event>,
}

impl Command {
    pub(crate) fn new(
        kind: cl_command_type,
        queue: Id<Queue>,
        wait_count: u32,
        wait_list: In<cl_event>,
        event: Out<cl_event>,
    ) -> Result<Self> {
        let queue = queue.on_host()?;
        let mut after = SmallVec::new();
        for &handle in wait_list
            .optional_list(wait_count)
            .ok_or(CL_INVALID_EVENT_WAIT_LIST)?
        {
            let event = Id::<Event>::new(handle)
                .get()
                .map_err(|_| CL_INVALID_EVENT_WAIT_LIST)?;
            require(event.context == queue.context, CL_INVALID_CONTEXT)?;
            after.push(event.core.clone());
        }
        Ok(Self {
            queue,
            kind,
            after,
            buffers: SmallVec::new(),
            event,
        })
    }

    /// Notes that the command uses `buffer`, and returns its address on the queue's device.
    pub(crate) fn address_of(&mut self, buffer: &Ref<Buffer>) -> Result<core::Address> {
        require(buffer.context == self.queue.context, CL_INVALID_CONTEXT)?;
        self.buffers.push(buffer.clone());
        let start = buffer.storage.address_on(self.queue.device_index);
        Ok(start.map_err(|error| self.queue.context.report(error))? + buffer.offset as u64)
    }

    /// Queues `operation`, waits for it if `blocking`, and gives the application its event.
    ///
    /// # Safety
    /// The operation names only buffers that were noted, and memory that the application must keep
    /// valid until the command ends.
    pub(crate) unsafe fn submit(mut self, operation: &Operation, blocking: bool) -> Result {
        let queue = self.queue.clone();
        // SAFETY: the caller's promise; a buffer's memory outlives the work queued before its drop.
        let done = unsafe { self.enqueue(&queue, operation, blocking) };
        let done = done.map_err(|error| queue.context.report(error))?;
        let Some(core) = done else { return Ok(()) };
        if blocking {
            core.wait().map_err(|error| queue.context.report(error))?;
        }
        if !self.event.is_null() {
            let context = queue.context.clone();
            let event = Event {
                core,
                context,
                queue: Some(queue),
                command: self.kind,
            };
            self.event.set(Object::new(event).publish());
        }
        Ok(())
    }

    /// Queues a command that has nothing to do but take its turn.
    pub(crate) fn submit_marker(self, blocking: bool) -> Result {
        // SAFETY: a marker names no memory.
        unsafe { self.submit(&Operation::Marker, blocking) }
    }

    /// Returns an event, unless nobody needs one.
    ///
    /// # Safety
    /// As for [`Self::submit`].
    unsafe fn enqueue(
        &mut self,
        queue: &Queue,
        operation: &Operation,
        blocking: bool,
    ) -> core::Result<Option<core::Event>> {
        let wants_event = !self.event.is_null();
        let record = match wants_event && queue.properties & CL_QUEUE_PROFILING_ENABLE != 0 {
            true => Record::Timed,
            false => Record::Event,
        };
        match &queue.order {
            Order::In(stream) => {
                let brought = bring(&self.buffers, queue, stream)?;
                // SAFETY: the caller's promise.
                let event = unsafe {
                    match (wants_event, blocking) {
                        (false, true) if self.after.is_empty() && brought.is_empty() => {
                            stream.run(operation).map(|()| None)
                        }
                        (false, false) => stream.submit_after(&self.after, operation, Record::None),
                        _ => stream.submit_after(&self.after, operation, record),
                    }
                }?;
                note_uses(brought, stream).map(|()| event)
            }
            Order::Out(lanes) => {
                let (mut lanes, mut harmless) = Lanes::lock(lanes);
                // It follows the streams, and not their last events, which may have failed long ago.
                let mut followed = Vec::new();
                if matches!(self.kind, CL_COMMAND_MARKER | CL_COMMAND_BARRIER)
                    && self.after.is_empty()
                {
                    harmless.extend(lanes.last_events());
                    followed = lanes.streams();
                }
                self.after.extend(lanes.barrier.clone());
                harmless.extend(self.after.iter().cloned());
                let lane = lanes.choose(queue, &harmless)?;
                let mut others = followed
                    .iter()
                    .filter(|other| !Arc::ptr_eq(other, &lane.stream));
                others.try_for_each(|other| lane.stream.follow(other))?;
                let brought = bring(&self.buffers, queue, &lane.stream)?;
                // SAFETY: the caller's promise.
                let event = unsafe { lane.stream.submit_after(&self.after, operation, record) }?;
                lane.last.clone_from(&event);
                // Moving a buffer waits for other devices' commands too.
                let waits_for_more = !followed.is_empty() || !brought.is_empty();
                lane.held_by = (!waits_for_more).then(|| self.after.clone());
                let noted = note_uses(brought, &lane.stream);
                if self.kind == CL_COMMAND_BARRIER {
                    lanes.barrier.clone_from(&event);
                }
                noted.map(|()| event)
            }
            Order::OnDevice(_) => unreachable!("a command is made for a queue on the host"),
        }
    }
}

type Brought<'a> = SmallVec<[MutexGuard<'a, Residence>; 8]>;

/// A marker stands for the command, whose own event ends early if it is cancelled.
fn note_uses(mut brought: Brought<'_>, stream: &Arc<Stream>) -> core::Result<()> {
    if !brought.is_empty() {
        let end = stream.record(false)?;
        (brought.iter_mut()).for_each(|residence| residence.note_use(stream, &end));
    }
    Ok(())
}

/// Brings the buffers that move to the queue's device, and keeps them there while the result lives.
fn bring<'a>(
    buffers: &'a [Ref<Buffer>],
    queue: &Queue,
    stream: &Arc<Stream>,
) -> core::Result<Brought<'a>> {
    let storages = buffers.iter().map(|buffer| &buffer.storage);
    let mut moving: SmallVec<[_; 8]> = storages.filter(|storage| storage.moves()).collect();
    // Each is locked once, and all threads lock them in one order.
    moving.sort_unstable_by_key(|storage| Arc::as_ptr(storage));
    moving.dedup_by_key(|storage| Arc::as_ptr(storage));
    let bring =
        |storage: &'a Arc<Storage>| storage.bring_to(queue.device_index, stream).transpose();
    moving.into_iter().filter_map(bring).collect()
}
