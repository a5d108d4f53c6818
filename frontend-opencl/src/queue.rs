//! Command queues, markers and barriers (sections 5.1, 5.12 and 5.15).

mod command;
mod lanes;

use std::sync::Arc;

use ironstone_core::{self as core, Priority, Stream};
use opencl_sys::*;
use parking_lot::Mutex;

pub(crate) use self::command::Command;
use self::lanes::Lanes;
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
            let streams = lanes.lock().streams();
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
