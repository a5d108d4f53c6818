//! Which kernels a queue may still be running, for the errors in which a driver names none.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use ironstone_code_object::Kernel;
use parking_lot::Mutex;

use crate::{Context, DeviceKind, Error, Tick};

/// Kernels whose numbers differ by a multiple of this hide each other.
const SLOTS: usize = 32;

/// The kernels that a context has made.
#[derive(Default)]
pub(crate) struct KernelNames(Mutex<Vec<(u64, Weak<Kernel>)>>);

impl KernelNames {
    /// Returns the number by which queues know the kernel.
    pub(crate) fn register(&self, kernel: &Arc<Kernel>) -> u64 {
        let mut kernels = self.0.lock();
        let number = kernels.last().map_or(1, |(last, _)| last + 1);
        if kernels.len() == kernels.capacity() {
            kernels.retain(|(_, kernel)| kernel.strong_count() > 0);
        }
        kernels.push((number, Arc::downgrade(kernel)));
        number
    }

    fn name(&self, number: u64) -> Option<String> {
        let kernels = self.0.lock();
        let (_, kernel) = kernels.iter().rfind(|(its, _)| *its == number)?;
        Some(kernel.upgrade()?.name.clone())
    }
}

/// Kernels' numbers, each with the tick of its latest launch. A launch pays only for plain stores.
#[derive(Default)]
pub(crate) struct Launched([(AtomicU64, AtomicU64); SLOTS]);

impl Launched {
    #[inline]
    pub(crate) fn note(&self, kernel: u64, tick: Tick) {
        let slot = &self.0[kernel as usize % SLOTS];
        slot.0.store(kernel, Relaxed);
        slot.1.store(tick, Relaxed);
    }

    pub(crate) fn after(&self, reached: Tick) -> impl Iterator<Item = u64> {
        let slots = self.0.iter();
        let unfinished = slots.filter(move |(_, tick)| tick.load(Relaxed) > reached);
        unfinished.map(|(kernel, _)| kernel.load(Relaxed))
    }
}

/// `error` with the kernels in flight, if it is a failure of the whole device.
pub(crate) fn with_kernel_names(context: &Context, error: &Error) -> Option<Error> {
    let names_no_kernel = context.info().kind == DeviceKind::AmdGpu;
    let (variant, reason): (fn(String) -> Error, _) = match error {
        Error::DeviceLost(reason) => (Error::DeviceLost, reason),
        Error::MemoryFault(reason) if context.info().kind != DeviceKind::Cpu => {
            (Error::MemoryFault, reason)
        }
        Error::Trap(reason) if names_no_kernel => (Error::Trap, reason),
        _ => return None,
    };
    let queues = context.queues();
    let numbers = queues.iter().flat_map(|queue| queue.unfinished_kernels());
    let names: BTreeSet<_> = numbers
        .filter_map(|n| context.kernel_names.name(n))
        .collect();
    let names = Vec::from_iter(names).join("`, `");
    (!names.is_empty()).then(|| variant(format!("{reason}; kernels in flight: `{names}`")))
}
