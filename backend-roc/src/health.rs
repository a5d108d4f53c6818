//! How a queue's failure reaches the timelines of those who use it.

use std::ffi::c_void;
use std::sync::{Arc, OnceLock, Weak};

use ironstone_core::{Error, Result};
use ironstone_hsa_sys::*;
use parking_lot::Mutex;

use crate::agent::Agent;
use crate::timeline::Timeline;

/// The events that ROCr reports for a whole agent, and the queues that they stop.
#[derive(Default)]
pub(crate) struct Evictions(Mutex<EvictionState>);

#[derive(Default)]
struct EvictionState {
    queues: Vec<Weak<Health>>,
    /// Each agent that runs no more of this process's work, and why.
    agents: Vec<(u64, Error)>,
}

impl EvictionState {
    fn check(&self, agent: hsa_agent_t) -> Result<()> {
        match self.agents.iter().find(|(it, _)| *it == agent.handle) {
            Some((_, cause)) => Err(Error::DeviceLost(format!(
                "the driver runs no more of this process's work on the GPU, so restart the \
                 program. The cause was: {cause}"
            ))),
            None => Ok(()),
        }
    }
}

impl Evictions {
    /// Fails after a fault or a reset. KFD then never schedules the process's queues on that GPU,
    /// new ones and ROCr's own included, so whatever waits for one would hang.
    pub(crate) fn check(&self, agent: hsa_agent_t) -> Result<()> {
        self.0.lock().check(agent)
    }

    fn evict(&self, agent: hsa_agent_t, cause: &Error) {
        let mut state = self.0.lock();
        state.agents.push((agent.handle, cause.clone()));
        (state.queues.iter().filter_map(Weak::upgrade))
            .filter(|health| health.agent.handle.handle == agent.handle)
            .for_each(|health| health.fail(cause.clone()));
    }
}

/// Whether a queue has stopped, and whom to tell.
pub(crate) struct Health {
    pub agent: Agent,
    failure: OnceLock<Error>,
    timelines: Mutex<Vec<Weak<Timeline>>>,
}

impl Health {
    pub(crate) fn new(agent: Agent) -> Result<Arc<Self>> {
        let health = Arc::new(Health {
            agent,
            failure: OnceLock::new(),
            timelines: Mutex::default(),
        });
        let mut state = agent.runtime.evictions.0.lock();
        state.check(agent.handle)?;
        state.queues.retain(|health| health.strong_count() > 0);
        state.queues.push(Arc::downgrade(&health));
        Ok(health)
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

    pub(crate) fn remove(&self, timeline: &Arc<Timeline>) {
        (self.timelines.lock()).retain(|other| other.as_ptr() != Arc::as_ptr(timeline));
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
    evictions: *mut c_void,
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
    // SAFETY: the handler was registered with this, which is never freed.
    unsafe { &*evictions.cast::<Evictions>() }.evict(agent, &error);
    HSA_STATUS_SUCCESS
}
