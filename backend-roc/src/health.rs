//! How a queue's failure reaches the timelines of those who use it.

use std::ffi::c_void;
use std::sync::{Arc, OnceLock, Weak};

use ironstone_core::{Error, Result};
use ironstone_hsa_sys::*;
use parking_lot::Mutex;

use crate::agent::Agent;
use crate::timeline::Timeline;

/// The health of every queue, for the events that ROCr reports for a whole agent.
static ALL_QUEUES: Mutex<Vec<Weak<Health>>> = Mutex::new(Vec::new());

/// Whether a queue has stopped, and whom to tell.
pub(crate) struct Health {
    pub agent: Agent,
    failure: OnceLock<Error>,
    timelines: Mutex<Vec<Weak<Timeline>>>,
}

impl Health {
    pub(crate) fn new(agent: Agent) -> Arc<Self> {
        let health = Arc::new(Health {
            agent,
            failure: OnceLock::new(),
            timelines: Mutex::default(),
        });
        let mut all = ALL_QUEUES.lock();
        all.retain(|health| health.strong_count() > 0);
        all.push(Arc::downgrade(&health));
        health
    }

    pub(crate) fn fail(&self, error: Error) {
        let error = self.failure.get_or_init(|| error);
        let timelines = self.timelines.lock();
        timelines
            .iter()
            .filter_map(Weak::upgrade)
            .for_each(|timeline| timeline.fail(error.clone()));
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.failure
            .get()
            .map_or(Ok(()), |error| Err(error.clone()))
    }

    /// Has `timeline` fail with the queue.
    pub(crate) fn add(&self, timeline: &Arc<Timeline>) {
        let mut timelines = self.timelines.lock();
        timelines.retain(|timeline| timeline.strong_count() > 0);
        timelines.push(Arc::downgrade(timeline));
    }
}

pub(crate) unsafe extern "C" fn on_queue_error(
    status: hsa_status_t,
    _: *mut hsa_queue_t,
    health: *mut c_void,
) {
    // SAFETY: the health outlives the queue that it was given to.
    let health = unsafe { &*health.cast::<Health>() };
    let reason = health.agent.runtime.describe(status);
    health.fail(match status {
        HSA_STATUS_ERROR_MEMORY_FAULT | HSA_STATUS_ERROR_MEMORY_APERTURE_VIOLATION => {
            Error::MemoryFault(reason)
        }
        HSA_STATUS_ERROR_EXCEPTION | HSA_STATUS_ERROR_ILLEGAL_INSTRUCTION => Error::Trap(reason),
        HSA_STATUS_ERROR_OUT_OF_RESOURCES
        | HSA_STATUS_ERROR_OUT_OF_REGISTERS
        | HSA_STATUS_ERROR_INVALID_ALLOCATION => Error::OutOfResources(reason),
        _ => Error::DeviceLost(reason),
    });
}

/// Fails all queues of an agent that has faulted. Success tells ROCr not to abort the process.
pub(crate) unsafe extern "C" fn on_system_event(
    event: *const hsa_amd_event_t,
    _: *mut c_void,
) -> hsa_status_t {
    // SAFETY: the runtime passes a valid event, whose type says which member it holds.
    let (agent, error) = unsafe {
        let details = &(*event).__bindgen_anon_1;
        match (*event).event_type {
            HSA_AMD_GPU_MEMORY_FAULT_EVENT => {
                let address = details.memory_fault.virtual_address;
                let reason = format!("a kernel made an invalid access at address {address:#x}");
                (details.memory_fault.agent, Error::MemoryFault(reason))
            }
            HSA_AMD_GPU_HW_EXCEPTION_EVENT => (
                details.hw_exception.agent,
                Error::DeviceLost("the GPU was reset".into()),
            ),
            _ => return HSA_STATUS_ERROR,
        }
    };
    let queues = ALL_QUEUES.lock();
    let affected = queues.iter().filter_map(Weak::upgrade);
    affected
        .filter(|health| health.agent.handle.handle == agent.handle)
        .for_each(|health| health.fail(error.clone()));
    HSA_STATUS_SUCCESS
}
