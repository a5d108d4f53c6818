//! Tables that a monitor works out once for each kernel.

use std::collections::BTreeMap;
use std::sync::Arc;

use ironstone_translate::ir::Function;
use ironstone_translate::lift::{KernelCode, Trace, lift_traced};
use parking_lot::Mutex;

pub(crate) struct PerKernel<T>(Mutex<BTreeMap<Vec<u8>, Arc<T>>>);

impl<T> PerKernel<T> {
    pub const fn new() -> Self {
        PerKernel(Mutex::new(BTreeMap::new()))
    }

    pub fn get(&self, code: &KernelCode, make: impl FnOnce() -> T) -> Arc<T> {
        let mut known = self.0.lock();
        let table = known.entry(code.fingerprint());
        table.or_insert_with(|| make().into()).clone()
    }

    /// For a table that probes index. Their code may have come from the cache, so the kernel is
    /// lifted again, which numbers its instructions as before.
    pub fn get_lifted(&self, code: &KernelCode, make: impl FnOnce(Function, Trace) -> T) -> Arc<T> {
        self.get(code, || {
            let (function, trace) = lift_traced(code, None).expect("a running kernel was lifted");
            make(function, trace)
        })
    }

    pub fn all(&self) -> Vec<Arc<T>> {
        self.0.lock().values().cloned().collect()
    }
}
