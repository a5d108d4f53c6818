//! Stream-ordered allocation. A freed block is used again by its own stream at once, and by others
//! once they have waited for the free, or the stream has passed it.

mod frees;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

pub use self::frees::FreeMark;
pub(crate) use self::frees::Frees;
use crate::{Allocation, Context, Error, Event, MemoryKind, Operation, Result, Status, Stream};

/// A number of bytes, and the most that it has been.
#[derive(Clone, Copy, Default)]
pub struct Gauge {
    pub current: u64,
    pub high: u64,
}

impl Gauge {
    pub fn add(&mut self, size: u64) {
        self.current += size;
        self.high = self.high.max(self.current);
    }

    pub fn subtract(&mut self, size: u64) {
        self.current = self.current.saturating_sub(size);
    }

    pub fn reset_high(&mut self) {
        self.high = self.current;
    }
}

/// What a pool's user can read and set.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct PoolAttributes {
    /// A stream may take a block once it has waited for an event after the block's free.
    pub follows_events: bool,
    /// A stream may take a block whose free happens to have ended.
    pub is_opportunistic: bool,
    /// The bytes that [`Pool::release_surplus`] leaves reserved.
    pub release_threshold: u64,
    pub used: Gauge,
    pub reserved: Gauge,
}

impl Default for PoolAttributes {
    fn default() -> Self {
        Self {
            follows_events: true,
            is_opportunistic: true,
            release_threshold: 0,
            used: Gauge::default(),
            reserved: Gauge::default(),
        }
    }
}

struct Idle {
    allocation: Arc<Allocation>,
    /// The free, and its end, unless the application has waited for that.
    freed: Option<(FreeMark, Event)>,
}

impl Idle {
    fn is_unused(&self) -> bool {
        let freed = self.freed.as_ref();
        freed.is_none_or(|(_, event)| event.status() == Status::Complete)
    }

    fn suits(&self, stream: &Stream, attributes: &PoolAttributes) -> bool {
        self.freed.as_ref().is_none_or(|&(free, _)| {
            free.is_of(stream)
                || (attributes.follows_events && stream.follows(free))
                || (attributes.is_opportunistic && self.is_unused())
        })
    }
}

#[derive(Default)]
struct State {
    /// By size, then ID.
    idle: BTreeMap<(u64, u64), Idle>,
    attributes: PoolAttributes,
}

/// Device memory that streams allocate and free in their own order.
pub struct Pool {
    context: Arc<Context>,
    max_size: u64,
    state: Mutex<State>,
}

impl Pool {
    /// A pool that has at most `max_size` bytes in use.
    pub fn new(context: &Arc<Context>, max_size: u64) -> Self {
        Self {
            context: context.clone(),
            max_size,
            state: Mutex::default(),
        }
    }

    pub fn with_attributes<T>(&self, visit: impl FnOnce(&mut PoolAttributes) -> T) -> T {
        visit(&mut self.state.lock().attributes)
    }

    /// At least `size` bytes, for the work that `stream` is given from now on.
    pub fn allocate(&self, size: u64, stream: &Stream) -> Result<Arc<Allocation>> {
        let mut state = self.state.lock();
        if state.attributes.used.current.saturating_add(size) > self.max_size {
            return Err(Error::OutOfMemory { size });
        }
        // A block much larger than the request is better kept for a larger one.
        let sizes = (size, 0)..=(size.saturating_mul(2), u64::MAX);
        let key = (state.idle.range(sizes))
            .find(|(_, idle)| idle.suits(stream, &state.attributes))
            .map(|(&key, _)| key);
        let allocation = match key.and_then(|key| state.idle.remove(&key)) {
            Some(idle) => idle.allocation,
            None => {
                drop(state);
                let allocation = Arc::new(self.allocate_new(size)?);
                state = self.state.lock();
                state.attributes.reserved.add(size);
                allocation
            }
        };
        state.attributes.used.add(allocation.size());
        Ok(allocation)
    }

    fn allocate_new(&self, size: u64) -> Result<Allocation> {
        match self.context.allocate(size, MemoryKind::Device) {
            Err(Error::OutOfMemory { .. }) => {
                self.context.synchronize()?;
                self.trim(0);
                self.context.allocate(size, MemoryKind::Device)
            }
            result => result,
        }
    }

    /// Takes back a block, which is free once `stream` has come this far.
    pub fn free_after(&self, allocation: Arc<Allocation>, stream: &Stream) -> Result<()> {
        if self.context.quarantines_memory() {
            let allocation = allocation.clone();
            let expire = Operation::host(move || {
                allocation.note_expired();
                Ok(())
            });
            // SAFETY: the task names no memory.
            unsafe { stream.submit(&expire) }?;
        }
        let freed = stream.record(false)?;
        self.give_back(allocation, Some((stream.count_free(), freed)));
        Ok(())
    }

    /// Takes back a block that no work uses.
    pub fn free(&self, allocation: Arc<Allocation>) {
        self.give_back(allocation, None);
    }

    fn give_back(&self, allocation: Arc<Allocation>, freed: Option<(FreeMark, Event)>) {
        let mut state = self.state.lock();
        state.attributes.used.subtract(allocation.size());
        // Using the block again would hide its true size, and any use after this.
        if self.context.quarantines_memory() {
            state.attributes.reserved.subtract(allocation.size());
            return drop(state);
        }
        let key = (allocation.size(), allocation.span().id);
        state.idle.insert(key, Idle { allocation, freed });
    }

    /// Releases unused blocks until no more than `keep` bytes are reserved.
    pub fn trim(&self, keep: u64) {
        let mut guard = self.state.lock();
        let State { idle, attributes } = &mut *guard;
        let reserved = &mut attributes.reserved;
        let surplus = idle.extract_if(.., |&(size, _), idle| {
            let release = reserved.current > keep && idle.is_unused();
            reserved.subtract(if release { size } else { 0 });
            release
        });
        let surplus: Vec<_> = surplus.collect();
        drop(guard);
        drop(surplus);
    }

    /// For when the application has waited: ended frees are known to it, and the threshold applies.
    pub fn release_surplus(&self) {
        let mut state = self.state.lock();
        let attributes = state.attributes;
        if !attributes.is_opportunistic {
            let unused = state.idle.values_mut().filter(|idle| idle.is_unused());
            unused.for_each(|idle| idle.freed = None);
        }
        drop(state);
        if attributes.reserved.current > attributes.release_threshold {
            self.trim(attributes.release_threshold);
        }
    }

    /// Makes the pool as new.
    pub fn reset(&self) {
        let old = std::mem::take(&mut *self.state.lock());
        drop(old);
    }
}
