//! Queues on the device, to which kernels add kernels (sections 3.2.3 and 5.1).
//!
//! The device library writes each command into the queue's memory. When the kernel that did so has
//! ended, the host takes the commands and runs them, so this works alike on every backend.

mod layout;
mod schedule;

use std::sync::{Arc, Weak};

use ironstone_core::{self as core, Launch, Module, Operation};
use opencl_sys::*;
use parking_lot::Mutex;

use self::layout::Events;
pub(crate) use self::layout::{Commands, EVENTS};
use crate::context::Context;
use crate::device::Device;
use crate::error::{Result, require};
use crate::icd::{Id, Object, Ref};
use crate::queue::Queue;

pub(crate) const PREFERRED_SIZE: u32 = 256 << 10;
pub(crate) const MAX_SIZE: u32 = 8 << 20;
/// What is promised. Only memory limits them.
pub(crate) const MAX_QUEUES: u32 = 16;

/// The queues that one context has on one device.
#[derive(Default)]
pub(crate) struct DeviceQueues(Mutex<State>);

#[derive(Default)]
struct State {
    queues: Vec<Weak<Object<Queue>>>,
    default: Weak<Object<Queue>>,
    shared: Option<Arc<Shared>>,
}

struct Shared {
    /// All the queues have one pool, since the library gives every event back to the default's.
    events: Events,
    /// Stands in for a default queue, through which the library reads without a check. It is full.
    no_queue: Arc<Commands>,
    /// Held by the launch whose commands are in the queues.
    turn: Mutex<()>,
}

impl State {
    fn shared(&mut self, device: &Device) -> core::Result<Arc<Shared>> {
        if let Some(shared) = &self.shared {
            return Ok(shared.clone());
        }
        let events = Events::new(&device.core)?;
        let shared = Shared {
            no_queue: Arc::new(Commands::new(&device.core, &events, 0)?),
            events,
            turn: Mutex::new(()),
        };
        Ok(self.shared.insert(Arc::new(shared)).clone())
    }
}

impl DeviceQueues {
    pub(crate) fn default_queue(&self) -> Option<Ref<Queue>> {
        self.0.lock().default.upgrade()
    }

    /// Makes a queue of `size` bytes with `wrap`, or finds the default queue that is asked for.
    pub(crate) fn create(
        &self,
        context: &Context,
        device: &Device,
        size: u32,
        is_default: bool,
        wrap: impl FnOnce(Arc<Commands>) -> Ref<Queue>,
    ) -> Result<Ref<Queue>> {
        let mut state = self.0.lock();
        if let Some(queue) = state.default.upgrade().filter(|_| is_default) {
            return Ok(queue);
        }
        state.queues.retain(|queue| queue.strong_count() > 0);
        let commands = state
            .shared(device)
            .and_then(|shared| Commands::new(&device.core, &shared.events, size));
        let queue = match commands {
            Ok(commands) => wrap(Arc::new(commands)),
            Err(error) => {
                // The application's callback may call back in.
                drop(state);
                return Err(context.report(error));
            }
        };
        state.queues.push(Arc::downgrade(&queue));
        if is_default {
            state.default = Arc::downgrade(&queue);
        }
        Ok(queue)
    }

    /// The operation that runs `launch`, and then all the commands that descend from it.
    pub(crate) fn with_children(
        &self,
        device: &Device,
        module: Arc<Module>,
        launch: Launch,
    ) -> core::Result<Operation> {
        let (shared, queues, default) = {
            let mut state = self.0.lock();
            let queues = state.queues.clone();
            (state.shared(device)?, queues, state.default.clone())
        };
        // Unoptimised kernels ask for a queue whether or not they use one.
        let has_blocks = module.code_object().kernels_with_runtime_handles().count() > 0;
        let commands = |queue: &Weak<Object<Queue>>| queue.upgrade()?.on_device().cloned();
        let queues: Vec<_> = queues.iter().filter_map(commands).collect();
        let default = commands(&default).unwrap_or_else(|| shared.no_queue.clone());
        if !has_blocks && queues.is_empty() {
            let mut launch = launch;
            launch.set_device_queue(default.address(), shared.events.parent());
            return Ok(launch.into());
        }
        Ok(Operation::host(move || {
            let _turn = shared.turn.lock();
            schedule::run(&module, launch.clone(), &default, &queues, &shared.events)
        }))
    }
}

pub(crate) fn set_default(context: Id<Context>, device: Id<Device>, queue: Id<Queue>) -> Result {
    let (context, device) = (context.get()?, device.get()?);
    let index = context.index_of(&device)?;
    require(device.has_queues(), CL_INVALID_OPERATION)?;
    let queue = queue.get()?;
    require(
        queue.context == context && queue.device == device && queue.on_device().is_some(),
        CL_INVALID_COMMAND_QUEUE,
    )?;
    context.device_queues[index].0.lock().default = Arc::downgrade(&queue);
    Ok(())
}
