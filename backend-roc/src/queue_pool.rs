//! Which hardware queue each virtual GPU writes to.
//!
//! Virtual GPUs that share a queue run in one order, so one cannot wait for another. An AMD GPU has
//! few queues, and they are shared. On the host a queue is a thread, and sharing is the last resort:
//! past the usual number, a virtual GPU takes the queue of an idle one, or else gets a new one.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use ironstone_core::{Priority, Result};
use parking_lot::Mutex;

use crate::agent::Agent;
use crate::hardware_queue::HardwareQueue;

/// More hardware queues of a priority than this make an AMD GPU's scheduler take turns between them.
const AMD_QUEUES: usize = 4;

/// How many queues of a priority the host keeps, busy or not.
const HOST_QUEUES: usize = 32;
/// How many it has at most, so that the application can still start threads of its own.
const MOST_HOST_QUEUES: usize = 1024;

/// What holds a queue from [`QueuePool::acquire`].
pub(crate) trait Holder: Send + Sync {
    /// Lets go of its queue, if that has this priority and none of its work. Never blocks.
    fn release_if_idle(&self, priority: Priority) -> bool;
}

/// The hardware queues of one device. They are kept when idle, since making one is slow.
pub(crate) struct QueuePool {
    agent: Agent,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    queues: Vec<Arc<HardwareQueue>>,
    /// On the host, those that have a queue. The first has had it longest.
    holders: VecDeque<Weak<dyn Holder>>,
}

impl State {
    fn with_priority(&self, priority: Priority) -> impl Iterator<Item = &Arc<HardwareQueue>> {
        (self.queues.iter()).filter(move |queue| queue.priority == priority)
    }

    fn least_shared(&self, priority: Priority) -> Option<&Arc<HardwareQueue>> {
        (self.with_priority(priority)).min_by_key(|queue| Arc::strong_count(queue))
    }
}

fn is_unused(queue: &Arc<HardwareQueue>) -> bool {
    Arc::strong_count(queue) == 1
}

impl QueuePool {
    pub(crate) fn new(agent: Agent) -> Self {
        let state = Mutex::default();
        QueuePool { agent, state }
    }

    /// A pool of one queue, which uses only some of the compute units that the core counts.
    pub(crate) fn masked(agent: Agent, compute_units: &[u32]) -> Result<Self> {
        let (pool, queue) = (
            Self::new(agent),
            HardwareQueue::masked(agent, compute_units)?,
        );
        pool.state.lock().queues.push(Arc::new(queue));
        Ok(pool)
    }

    /// A queue that nobody uses, or else a new one, or else the least shared. The holder must
    /// [`leave`](Self::leave) before it is dropped.
    pub(crate) fn acquire(
        &self,
        priority: Priority,
        holder: Weak<dyn Holder>,
    ) -> Result<Arc<HardwareQueue>> {
        let (mut state, is_on_host) = (self.state.lock(), self.agent.runtime.is_on_host());
        state.queues.retain(|queue| queue.health.check().is_ok());
        let count = state.with_priority(priority).count();
        if is_on_host {
            if count >= HOST_QUEUES && !state.with_priority(priority).any(is_unused) {
                let mut holders = state.holders.iter().map(Weak::upgrade);
                let idle = holders.position(|it| it.is_some_and(|it| it.release_if_idle(priority)));
                idle.map(|index| state.holders.remove(index));
            }
            state.holders.push_back(holder);
        }
        let must_share = count
            >= if is_on_host {
                MOST_HOST_QUEUES
            } else {
                AMD_QUEUES
            };
        let least_shared = state.least_shared(priority);
        if let Some(queue) = least_shared.filter(|queue| must_share || is_unused(queue)) {
            return Ok(Arc::clone(queue));
        }
        let fallback = least_shared.cloned();
        match HardwareQueue::new(self.agent, priority) {
            Ok(queue) => Ok(Arc::clone(state.queues.push_mut(Arc::new(queue)))),
            Err(error) => fallback.ok_or(error),
        }
    }

    /// Forgets a holder, which no call of the pool's is using on return.
    pub(crate) fn leave(&self, holder: &Weak<dyn Holder>) {
        (self.state.lock().holders).retain(|other| !other.ptr_eq(holder));
    }

    /// Destroys the unused queues that are past the number to keep.
    pub(crate) fn trim(&self, priority: Priority) {
        let mut state = self.state.lock();
        let surplus = (state.with_priority(priority).count()).saturating_sub(HOST_QUEUES);
        let is_spare =
            |queue: &mut Arc<HardwareQueue>| is_unused(queue) && queue.priority == priority;
        (state.queues.extract_if(.., is_spare).take(surplus)).for_each(drop);
    }
}
