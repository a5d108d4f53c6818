//! Stretches of time that the application names, as with roctx.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::{Shape, Slice, tracer};

const CATEGORY: &str = "range";

thread_local! {
    static NESTED: RefCell<Vec<Slice>> = const { RefCell::new(Vec::new()) };
}

static STARTED: Mutex<BTreeMap<u64, String>> = Mutex::new(BTreeMap::new());

/// Notes a moment.
pub fn mark(name: impl FnOnce() -> String) {
    if let Some(tracer) = tracer() {
        tracer.add_on_thread(CATEGORY, name().into(), Shape::Mark);
    }
}

/// Begins a range that nests with the thread's others. Returns its level, from zero, unless the thread is ending.
// Neither generic nor inlined, since `libironstone.so`'s own code can have no thread-local.
#[inline(never)]
pub fn push(name: &dyn Fn() -> String) -> Option<usize> {
    let pushed = NESTED.try_with(|nested| {
        let mut nested = nested.borrow_mut();
        nested.push(Slice::new(CATEGORY, name));
        nested.len() - 1
    });
    pushed.ok()
}

/// Ends the thread's innermost range, if it has one, and returns its level.
#[inline(never)]
pub fn pop() -> Option<usize> {
    let popped = NESTED.try_with(|nested| {
        let mut nested = nested.borrow_mut();
        nested.pop().map(|_| nested.len())
    });
    popped.ok()?
}

/// Begins a range that may overlap others and end on any thread. Returns its id, which is not zero.
pub fn start(name: impl FnOnce() -> String) -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    let id = NEXT.fetch_add(1, Ordering::Relaxed);
    if let Some(tracer) = tracer().filter(|tracer| tracer.is_ours()) {
        let (name, is_end) = (name(), false);
        STARTED.lock().insert(id, name.clone());
        tracer.add_on_thread(CATEGORY, name.into(), Shape::Edge { id, is_end });
    }
    id
}

/// Ends what [`start`] began.
pub fn stop(id: u64) {
    if let Some(tracer) = tracer().filter(|tracer| tracer.is_ours())
        && let Some(name) = STARTED.lock().remove(&id)
    {
        tracer.add_on_thread(CATEGORY, name.into(), Shape::Edge { id, is_end: true });
    }
}
