//! Events (sections 5.11 and 5.14).

use std::ffi::c_void;

use ironstone_core::{self as core, Error, Status};
use opencl_sys::*;

use crate::context::Context;
use crate::error::{self, Result, report, require};
use crate::icd::{Id, In, Kind, Object, Ref, UserData, Value};
use crate::queue::Queue;

type Callback = unsafe extern "C" fn(cl_event, cl_int, *mut c_void);

pub(crate) struct Event {
    pub(crate) core: core::Event,
    pub(crate) context: Ref<Context>,
    /// A user event has none.
    pub(crate) queue: Option<Ref<Queue>>,
    pub(crate) command: cl_command_type,
}

impl Kind for Event {
    const INVALID: cl_int = CL_INVALID_EVENT;
}

impl Event {
    fn status(&self) -> cl_int {
        match self.core.status() {
            Status::Queued if self.queue.is_some() => CL_QUEUED,
            Status::Queued | Status::Submitted => CL_SUBMITTED,
            Status::Complete => CL_COMPLETE,
            Status::Failed(error) => self.failure_status(&error),
        }
    }

    fn failure_status(&self, error: &Error) -> cl_int {
        match error {
            Error::Cancelled(status) if self.queue.is_none() => *status,
            _ => error::code(error),
        }
    }
}

pub(crate) fn create_user(context: Id<Context>) -> Result<Ref<Event>> {
    Ok(Object::new(Event {
        core: core::Event::user(),
        context: context.get()?,
        queue: None,
        command: CL_COMMAND_USER,
    }))
}

pub(crate) fn set_user_status(id: Id<Event>, status: cl_int) -> Result {
    let event = id.get()?;
    require(event.queue.is_none(), CL_INVALID_EVENT)?;
    let outcome = match status {
        CL_COMPLETE => Ok(()),
        ..0 => Err(Error::Cancelled(status)),
        _ => return Err(CL_INVALID_VALUE),
    };
    event
        .core
        .complete(outcome)
        .map_err(|_| CL_INVALID_OPERATION)
}

pub(crate) fn wait(count: u32, events: In<cl_event>) -> Result {
    let events = Id::<Event>::get_all(events.list(count)?)?;
    let context = &events[0].context;
    require(
        events.iter().all(|event| event.context == *context),
        CL_INVALID_CONTEXT,
    )?;
    let outcomes = events.iter().map(|event| event.core.wait());
    outcomes.fold(Ok(()), core::Result::and).map_err(|error| {
        context.report(error);
        CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST
    })
}

pub(crate) fn set_callback(
    id: Id<Event>,
    trigger: cl_int,
    callback: Option<Callback>,
    data: UserData,
) -> Result {
    let event = id.get()?;
    let callback = callback.ok_or(CL_INVALID_VALUE)?;
    require(
        matches!(trigger, CL_SUBMITTED | CL_RUNNING | CL_COMPLETE),
        CL_INVALID_VALUE,
    )?;
    let (core, status) = (event.core.clone(), event.status());
    let call = move |outcome: core::Result<()>| {
        let status = outcome.map_or_else(|error| event.failure_status(&error), |()| trigger);
        // SAFETY: the application gave this callback for this purpose.
        unsafe { callback(event.handle(), status, data.raw()) };
    };
    // The specification lets a callback come after its status has been passed, so one for a
    // status that is still ahead waits for the end.
    if (CL_COMPLETE..=trigger).contains(&status) {
        call(Ok(()));
    } else {
        core.on_complete(call);
    }
    Ok(())
}

pub(crate) fn info(id: Id<Event>, name: cl_event_info) -> Result<Value> {
    let event = id.get()?;
    Ok(match name {
        CL_EVENT_COMMAND_QUEUE => event.queue.as_ref().into(),
        CL_EVENT_CONTEXT => (&event.context).into(),
        CL_EVENT_COMMAND_TYPE => event.command.into(),
        CL_EVENT_COMMAND_EXECUTION_STATUS => event.status().into(),
        CL_EVENT_REFERENCE_COUNT => event.reference_count().into(),
        _ => return Err(CL_INVALID_VALUE),
    })
}

pub(crate) fn profiling_info(id: Id<Event>, name: cl_profiling_info) -> Result<Value> {
    let event = id.get()?;
    require(
        event.status() == CL_COMPLETE,
        CL_PROFILING_INFO_NOT_AVAILABLE,
    )?;
    let times = event
        .core
        .times()
        .map_err(report)?
        .ok_or(CL_PROFILING_INFO_NOT_AVAILABLE)?;
    Ok(Value::from(match name {
        CL_PROFILING_COMMAND_QUEUED => times.queued,
        CL_PROFILING_COMMAND_SUBMIT => times.submitted,
        CL_PROFILING_COMMAND_START => times.started,
        CL_PROFILING_COMMAND_END | CL_PROFILING_COMMAND_COMPLETE => times.ended,
        _ => return Err(CL_INVALID_VALUE),
    }))
}
