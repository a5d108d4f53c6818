//! Command queues, markers and barriers (sections 5.1, 5.12 and 5.15).

use std::sync::Arc;

use ironstone_core::{self as core, Operation, Priority, Record, Status, Stream};
use opencl_sys::*;
use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use crate::buffer::Buffer;
use crate::context::Context;
use crate::device::Device;
use crate::device_queue::{self, Commands};
use crate::error::{Result, require};
use crate::event::Event;
use crate::icd::{Id, In, Kind, Object, Out, Ref, Value};

/// The properties that a queue can have.
pub(crate) const PROPERTIES: cl_command_queue_properties =
    CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE | CL_QUEUE_PROFILING_ENABLE;

pub(crate) struct Queue {
    pub(crate) context: Ref<Context>,
    pub(crate) device: Ref<Device>,
    /// The device's place in the context.
    pub(crate) device_index: usize,
    order: Order,
    priority: Priority,
    properties: cl_command_queue_properties,
    property_list: Vec<cl_queue_properties>,
}

impl Kind for Queue {
    const INVALID: cl_int = CL_INVALID_COMMAND_QUEUE;
}

impl Queue {
    /// Its memory, if it is a queue on the device.
    pub(crate) fn on_device(&self) -> Option<&Arc<Commands>> {
        match &self.order {
            Order::OnDevice(commands) => Some(commands),
            _ => None,
        }
    }
}

impl Id<Queue> {
    /// The queue, if the host can add commands to it.
    pub(crate) fn on_host(&self) -> Result<Ref<Queue>> {
        let queue = self.get()?;
        require(queue.on_device().is_none(), CL_INVALID_COMMAND_QUEUE)?;
        Ok(queue)
    }
}

enum Order {
    In(Arc<Stream>),
    Out(Mutex<Lanes>),
    OnDevice(Arc<Commands>),
}

/// An out-of-order queue is several streams, so that a command which is held back, for a user event
/// say, never holds back another.
#[derive(Default)]
struct Lanes {
    lanes: Vec<Lane>,
    /// What every later command waits for.
    barrier: Option<core::Event>,
}

struct Lane {
    stream: Arc<Stream>,
    last: Option<core::Event>,
    /// All that can hold `last` back, if that is known.
    held_by: Option<SmallVec<[core::Event; 4]>>,
}

impl Lanes {
    /// The lanes, and which of their last commands were seen not to be held back.
    fn lock(lanes: &Mutex<Self>) -> (MutexGuard<'_, Self>, Vec<core::Event>) {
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

    fn last_events(&self) -> impl Iterator<Item = core::Event> {
        self.lanes.iter().filter_map(|lane| lane.last.clone())
    }

    /// A lane that is empty, ends in one of `harmless` or waits only for those, or else a new one.
    fn choose(&mut self, queue: &Queue, harmless: &[core::Event]) -> core::Result<&mut Lane> {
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
                self.bring_buffers(stream)?;
                // SAFETY: the caller's promise.
                unsafe {
                    match (wants_event, blocking) {
                        (false, true) if self.after.is_empty() => {
                            stream.run(operation).map(|()| None)
                        }
                        (false, false) => stream.submit_after(&self.after, operation, Record::None),
                        _ => stream.submit_after(&self.after, operation, record),
                    }
                }
            }
            Order::Out(lanes) => {
                let (mut lanes, mut harmless) = Lanes::lock(lanes);
                if matches!(self.kind, CL_COMMAND_MARKER | CL_COMMAND_BARRIER)
                    && self.after.is_empty()
                {
                    self.after.extend(lanes.last_events());
                }
                self.after.extend(lanes.barrier.clone());

                harmless.extend(self.after.iter().cloned());
                let lane = lanes.choose(queue, &harmless)?;
                self.bring_buffers(&lane.stream)?;
                // SAFETY: the caller's promise.
                let event = unsafe { lane.stream.submit_after(&self.after, operation, record) }?;
                lane.last.clone_from(&event);
                // Moving a buffer waits for other devices' commands too.
                let moves = self.buffers.iter().any(|buffer| buffer.storage.moves());
                lane.held_by = (!moves).then(|| self.after.clone());
                if self.kind == CL_COMMAND_BARRIER {
                    lanes.barrier.clone_from(&event);
                }
                Ok(event)
            }
            Order::OnDevice(_) => unreachable!("a command is made for a queue on the host"),
        }
    }

    fn bring_buffers(&self, stream: &Arc<Stream>) -> core::Result<()> {
        let mut buffers = self.buffers.iter();
        buffers.try_for_each(|buffer| {
            buffer
                .storage
                .bring_to(self.queue.device_index, stream, &self.after)
        })
    }
}

fn new(
    context: Id<Context>,
    device: Id<Device>,
    properties: cl_command_queue_properties,
    priority: Option<Priority>,
    size: Option<u64>,
    property_list: Vec<cl_queue_properties>,
) -> Result<Ref<Queue>> {
    let (context, device) = (context.get()?, device.get()?);
    let device_index = context.index_of(&device)?;
    require(device.is_online(), CL_INVALID_DEVICE)?;
    let has = |bits| properties & bits != 0;
    let (on_device, is_default) = (has(CL_QUEUE_ON_DEVICE), has(CL_QUEUE_ON_DEVICE_DEFAULT));
    let out_of_order = has(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
    let is_consistent = match on_device {
        true => out_of_order,
        false => !is_default && size.is_none(),
    };
    require(
        is_consistent && !has(!(PROPERTIES | CL_QUEUE_ON_DEVICE | CL_QUEUE_ON_DEVICE_DEFAULT)),
        CL_INVALID_VALUE,
    )?;
    let wrap = |order| {
        Object::new(Queue {
            context: context.clone(),
            device: device.clone(),
            device_index,
            order,
            priority: priority.unwrap_or_default(),
            properties,
            property_list,
        })
    };
    if on_device {
        require(
            device.has_queues() && priority.is_none(),
            CL_INVALID_QUEUE_PROPERTIES,
        )?;
        let size = match size.map(u32::try_from) {
            None | Some(Ok(0)) => device_queue::PREFERRED_SIZE,
            Some(Ok(size @ ..=device_queue::MAX_SIZE)) => size,
            Some(_) => return Err(CL_INVALID_VALUE),
        };
        let wrap = |commands| wrap(Order::OnDevice(commands));
        context.device_queues[device_index].create(&context, &device, size, is_default, wrap)
    } else if out_of_order {
        Ok(wrap(Order::Out(Mutex::default())))
    } else {
        let stream = Stream::new(&device.core, priority.unwrap_or_default());
        let stream = stream.map_err(|error| context.report(error))?;
        Ok(wrap(Order::In(Arc::new(stream))))
    }
}

pub(crate) fn create(
    context: Id<Context>,
    device: Id<Device>,
    properties: cl_command_queue_properties,
) -> Result<Ref<Queue>> {
    context.get()?.index_of(&device.get()?)?;
    require(properties & !PROPERTIES == 0, CL_INVALID_VALUE)?;
    new(context, device, properties, None, None, Vec::new())
}

pub(crate) fn create_with_properties(
    context: Id<Context>,
    device: Id<Device>,
    list: In<cl_queue_properties>,
) -> Result<Ref<Queue>> {
    let list = list.properties();
    let (mut properties, mut priority, mut size) = (None, None, None);
    for &[name, value] in list.as_chunks().0 {
        let slot = match name {
            _ if name == u64::from(CL_QUEUE_PROPERTIES) => &mut properties,
            _ if name == u64::from(CL_QUEUE_SIZE) => &mut size,
            CL_QUEUE_PRIORITY_KHR => &mut priority,
            _ => return Err(CL_INVALID_VALUE),
        };
        require(slot.replace(value).is_none(), CL_INVALID_VALUE)?;
    }
    let priority = match priority.map(u32::try_from) {
        Some(Ok(CL_QUEUE_PRIORITY_HIGH_KHR)) => Some(Priority::High),
        Some(Ok(CL_QUEUE_PRIORITY_MED_KHR)) => Some(Priority::Normal),
        Some(Ok(CL_QUEUE_PRIORITY_LOW_KHR)) => Some(Priority::Low),
        None => None,
        Some(_) => return Err(CL_INVALID_VALUE),
    };
    new(
        context,
        device,
        properties.unwrap_or(0),
        priority,
        size,
        list,
    )
}

pub(crate) fn info(id: Id<Queue>, name: cl_command_queue_info) -> Result<Value> {
    let queue = id.get()?;
    Ok(match name {
        CL_QUEUE_CONTEXT => (&queue.context).into(),
        CL_QUEUE_DEVICE => (&queue.device).into(),
        CL_QUEUE_REFERENCE_COUNT => queue.reference_count().into(),
        CL_QUEUE_PROPERTIES => queue.properties.into(),
        CL_QUEUE_PROPERTIES_ARRAY => Value::array(queue.property_list.iter().copied()),
        CL_QUEUE_DEVICE_DEFAULT => {
            let queues = &queue.context.device_queues[queue.device_index];
            queues.default_queue().as_ref().into()
        }
        CL_QUEUE_SIZE => queue
            .on_device()
            .ok_or(CL_INVALID_COMMAND_QUEUE)?
            .size
            .into(),
        _ => return Err(CL_INVALID_VALUE),
    })
}

/// Commands start without being flushed.
pub(crate) fn flush(id: Id<Queue>) -> Result {
    id.on_host().map(drop)
}

pub(crate) fn finish(id: Id<Queue>) -> Result {
    let queue = id.get()?;
    let wait = |stream: &Arc<Stream>| match stream.synchronize() {
        // A cancelled command has ended, which is all that this call promises.
        Ok(()) | Err(core::Error::Cancelled(_)) => Ok(()),
        Err(error) => Err(queue.context.report(error)),
    };
    match &queue.order {
        Order::In(stream) => wait(stream),
        Order::Out(lanes) => {
            let streams: Vec<_> = lanes
                .lock()
                .lanes
                .iter()
                .map(|lane| lane.stream.clone())
                .collect();
            streams.iter().map(wait).fold(Ok(()), Result::and)
        }
        Order::OnDevice(_) => Err(CL_INVALID_COMMAND_QUEUE),
    }
}

pub(crate) fn marker(
    queue: Id<Queue>,
    wait_count: u32,
    wait_list: In<cl_event>,
    event: Out<cl_event>,
) -> Result {
    Command::new(CL_COMMAND_MARKER, queue, wait_count, wait_list, event)?.submit_marker(false)
}

pub(crate) fn barrier(
    queue: Id<Queue>,
    wait_count: u32,
    wait_list: In<cl_event>,
    event: Out<cl_event>,
) -> Result {
    Command::new(CL_COMMAND_BARRIER, queue, wait_count, wait_list, event)?.submit_marker(false)
}

pub(crate) fn legacy_marker(queue: Id<Queue>, event: Out<cl_event>) -> Result {
    queue.get()?;
    require(!event.is_null(), CL_INVALID_VALUE)?;
    marker(queue, 0, In::NONE, event)
}

pub(crate) fn legacy_barrier(queue: Id<Queue>) -> Result {
    barrier(queue, 0, In::NONE, Out::NONE)
}

pub(crate) fn legacy_wait(queue: Id<Queue>, count: u32, events: In<cl_event>) -> Result {
    queue.get()?;
    Id::<Event>::get_all(events.list(count)?)?;
    barrier(queue, count, events, Out::NONE)
}
