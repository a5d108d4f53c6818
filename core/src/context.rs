//! A device with the state that the runtime keeps for it.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Once, Weak};

use ironstone_code_object::TargetId;
use parking_lot::{Mutex, MutexGuard};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::in_flight::KernelNames;
use crate::queue::{Orphans, Queue};
use crate::services::Services;
use crate::{Checker, Device, DeviceInfo, Error, Gauge, Link, Result, process};

/// A size, in bytes, that applications can tune.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Limit {
    /// Each work-item's stack, in a kernel whose need the compiler could not bound.
    StackSize,
    /// The output of one launch that prints through a buffer.
    PrintfBufferSize,
    /// What kernels can get from `malloc`.
    HeapSize,
}

const DEFAULT_LIMITS: [u64; 3] = [1 << 10, 4 << 20, 8 << 20];

/// A [`Device`] in use: the owner of allocations, modules and streams.
pub struct Context {
    pub(crate) device: Arc<dyn Device>,
    info: DeviceInfo,
    queues: Mutex<Vec<Weak<Queue>>>,
    pub(crate) orphans: Orphans,
    graph_memory: Mutex<Gauge>,
    limits: [AtomicU64; 3],
    pub(crate) allocated: AtomicU64,
    /// By the ID of a span of this context, the others whose copies and fills have named it.
    pub(crate) borrowers: Mutex<FxHashMap<u64, Vec<Weak<Context>>>>,
    /// Those that new queues get, and the device's generation when they were made.
    services: Mutex<(u64, Arc<Services>)>,
    /// The first fault of a dropped stream that the application has yet to hear of.
    pub(crate) inherited_fault: Mutex<Option<Error>>,
    pub(crate) kernel_names: KernelNames,
    pub(crate) at_exit: Once,
}

impl Context {
    pub fn new(device: Arc<dyn Device>) -> Arc<Self> {
        let info = device.info().clone();
        Self::with_info(device, info)
    }

    /// A context that presents, and loads code for, just one of the device's ISAs.
    pub fn with_isa(device: Arc<dyn Device>, isa: &str) -> Result<Arc<Self>> {
        let mut info = device.info().presenting(isa);
        let names = |id: &str| Some(isa.parse::<TargetId>().ok()?.names(&id.parse().ok()?));
        info.isas.retain(|id| names(id) == Some(true));
        if info.isas.is_empty() {
            return Err(Error::Unavailable(format!(
                "{} does not run {isa}; it runs {}",
                info.name,
                device.info().processors().join(", ")
            )));
        }
        Ok(Self::with_info(device, info))
    }

    fn with_info(device: Arc<dyn Device>, info: DeviceInfo) -> Arc<Self> {
        let context = Arc::new(Self {
            device,
            info,
            queues: Mutex::default(),
            orphans: Orphans::default(),
            graph_memory: Mutex::default(),
            limits: DEFAULT_LIMITS.map(AtomicU64::new),
            allocated: AtomicU64::new(0),
            borrowers: Mutex::default(),
            services: Mutex::default(),
            inherited_fault: Mutex::default(),
            kernel_names: KernelNames::default(),
            at_exit: Once::new(),
        });
        process::watch(&context);
        context
    }

    pub fn info(&self) -> &DeviceInfo {
        &self.info
    }

    pub fn device(&self) -> &Arc<dyn Device> {
        &self.device
    }

    /// The device's checker, under `ironstone run --check`.
    pub fn checker(&self) -> Option<&dyn Checker> {
        self.device.checker()
    }

    pub(crate) fn quarantines_memory(&self) -> bool {
        self.checker().is_some_and(Checker::quarantines_memory)
    }

    /// Bytes of device memory that are still free.
    pub fn available_memory(&self) -> u64 {
        let allocated = self.allocated.load(Ordering::Relaxed);
        let unused = self.info.memory_size.saturating_sub(allocated);
        self.device
            .available_memory()
            .map_or(unused, |free| free.min(unused))
    }

    /// The bytes that graphs have reserved for their allocation nodes.
    pub fn graph_memory(&self) -> MutexGuard<'_, Gauge> {
        self.graph_memory.lock()
    }

    /// The way by which this context's kernels can reach the memory of `owner`, if there is one.
    pub fn link_to(&self, owner: &Context) -> Option<Link> {
        owner.device.link_from(self.info())
    }

    /// Lets this context's kernels reach the allocations of `owner`, present and future.
    pub fn reach(&self, owner: &Context) -> Result<()> {
        owner.device.admit(self.info())
    }

    pub fn limit(&self, limit: Limit) -> u64 {
        self.limits[limit as usize].load(Ordering::Relaxed)
    }

    pub fn set_limit(&self, limit: Limit, size: u64) -> Result<()> {
        let most = match limit {
            Limit::StackSize => self.info.max_private_size.into(),
            Limit::PrintfBufferSize => u32::MAX.into(),
            Limit::HeapSize => self.info.memory_size,
        };
        if size > most {
            return Err(Error::InvalidValue(format!(
                "{size} bytes is over this limit's maximum of {most}"
            )));
        }
        self.limits[limit as usize].store(size, Ordering::Relaxed);
        Ok(())
    }

    /// Restores the limits, and gives later streams a new heap for kernels' `malloc`. The old one
    /// goes with the last stream that has it.
    pub fn reset(&self) {
        for (limit, size) in self.limits.iter().zip(DEFAULT_LIMITS) {
            limit.store(size, Ordering::Relaxed);
        }
        let old = std::mem::take(&mut self.services.lock().1);
        process::release(move || drop(old));
    }

    /// Waits for the work of every stream, dropped ones included, and returns the first error.
    /// A dropped stream's fault is reported once, unless a wait for that stream has given it.
    pub fn synchronize(&self) -> Result<()> {
        let queues = self.queues();
        let results = queues.iter().map(|queue| {
            let result = queue.synchronize();
            if !queue.is_orphan() {
                return queue.report(result);
            }
            queue.leave(result);
            Ok(())
        });
        let result = results.fold(Ok(()), Result::and);
        result.and(self.inherited_fault.lock().take().map_or(Ok(()), Err))
    }

    /// Runs `action` once all the work that has been queued so far has ended: at once, if there is
    /// none. This is how resources outlive their commands at no cost to a launch.
    pub fn defer(&self, action: impl FnOnce() + Send + 'static) {
        Self::defer_on_all([self], action);
    }

    /// As [`defer`](Self::defer), for the work of several contexts.
    pub fn defer_on_all<'a>(
        contexts: impl IntoIterator<Item = &'a Self>,
        action: impl FnOnce() + Send + 'static,
    ) {
        struct OnDrop<F: FnOnce()>(Mutex<Option<F>>);
        impl<F: FnOnce()> Drop for OnDrop<F> {
            fn drop(&mut self) {
                if let Some(action) = self.0.get_mut().take() {
                    process::release(action);
                }
            }
        }
        if process::must_leak() {
            return std::mem::forget(action);
        }
        let action = Arc::new(OnDrop(Mutex::new(Some(action))));
        let queues = contexts.into_iter().flat_map(Self::queues);
        for end in queues.filter_map(|queue| queue.pending_work()) {
            let action = action.clone();
            end.on_complete(move |_| drop(action));
        }
    }

    /// The services for a queue that has just been made.
    pub(crate) fn services(&self) -> Arc<Services> {
        let generation = self.device.generation();
        let mut services = self.services.lock();
        if services.0 != generation {
            *services = (generation, Arc::default());
        }
        services.1.clone()
    }

    pub(crate) fn queues(&self) -> SmallVec<[Arc<Queue>; 8]> {
        let queues = self.queues.lock();
        queues.iter().filter_map(Weak::upgrade).collect()
    }

    pub(crate) fn adopt(&self, queue: &Arc<Queue>) {
        let mut queues = self.queues.lock();
        queues.retain(|queue| queue.strong_count() > 0);
        queues.push(Arc::downgrade(queue));
    }
}
