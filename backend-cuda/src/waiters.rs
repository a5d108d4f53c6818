//! Keeps the driver's calls from deadlocking with a kernel that waits.
//!
//! The driver loads code and frees memory only when the context is idle, and a running kernel may be
//! waiting for what the program does next. So while one may be, frees are put off, and a new kernel
//! runs in a *spare* context. That shares the memory, and gets its own slices of the GPU's time.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use cudarc::driver::sys::CUresult;
use ironstone_core::{Priority, Result};
use parking_lot::{Mutex, RwLock};

use crate::context::{Context, Event, Stream};
use crate::module::{Function, Module};

/// Most kernels that may wait end soon, and a spare context takes about this long to open.
const PATIENCE: Duration = Duration::from_millis(200);
const POLL_INTERVAL: Duration = Duration::from_micros(200);
/// Each takes some hundreds of megabytes of the GPU's memory.
const MAX_SPARES: usize = 8;

pub(crate) type Release = Box<dyn FnOnce() -> CUresult + Send>;

#[derive(Default)]
pub(crate) struct Waiters {
    /// For each queue, the event after its last kernel that may wait.
    ends: Mutex<Vec<Weak<Event>>>,
    /// Held for writing by a call that needs the context idle, so that no such kernel starts meanwhile.
    launching: RwLock<()>,
    spares: Mutex<Vec<Spare>>,
    postponed: Mutex<Vec<Release>>,
}

/// It serves one function in one stream, until that is idle.
struct Spare {
    stream: Stream,
    end: Event,
    user: Option<(Weak<Function>, usize, Module)>,
}

impl Waiters {
    /// The event that a queue passes to [`launch`](Self::launch).
    pub fn new_end(&self, context: &Arc<Context>) -> Result<Arc<Event>> {
        let (end, mut ends) = (Arc::new(Event::new(context)?), self.ends.lock());
        ends.retain(|it| it.strong_count() > 0);
        ends.push(Arc::downgrade(&end));
        Ok(end)
    }

    /// Has `launch` put a kernel that may wait in `stream`.
    pub fn launch(
        &self,
        stream: &Stream,
        end: &Event,
        launch: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let _launching = self.launching.read();
        launch()?;
        stream.record(end)
    }

    /// Makes a call that needs the context idle, unless it might never become so.
    pub fn unless_waiting<T>(&self, is_patient: bool, call: impl FnOnce() -> T) -> Option<T> {
        let deadline = Instant::now() + if is_patient { PATIENCE } else { Duration::ZERO };
        loop {
            let launching = self.launching.write();
            if !self.any_is_running() {
                return Some(call());
            }
            drop(launching);
            if Instant::now() >= deadline {
                return None;
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    /// Frees something now, or with the first later thing that can be.
    pub fn release(&self, context: &Context, release: Release) {
        self.postponed.lock().push(release);
        self.unless_waiting(false, || {
            let releases = std::mem::take(&mut *self.postponed.lock());
            releases
                .into_iter()
                .for_each(|release| context.release(release));
        });
    }

    /// The fault of a kernel that ran in a spare context, which the driver tells only there.
    pub fn check_spares(&self) -> Result<()> {
        (self.spares.lock().iter()).try_for_each(|spare| spare.stream.is_idle().map(drop))
    }

    fn any_is_running(&self) -> bool {
        let ends = Vec::from_iter(self.ends.lock().iter().filter_map(Weak::upgrade));
        ends.iter().any(|end| end.has_happened() == Ok(false))
            || (self.spares.lock().iter()).any(|spare| spare.stream.is_idle() == Ok(false))
    }

    /// Has `launch` run `function` in a spare context, in its place in `stream`. False if all are busy.
    pub fn launch_in_spare(
        &self,
        stream: &Stream,
        function: &Arc<Function>,
        launch: impl FnOnce(&Stream, &Module) -> Result<()>,
    ) -> Result<bool> {
        let (mut spares, id) = (self.spares.lock(), std::ptr::from_ref(stream) as usize);
        let serves = |spare: &Spare| {
            (spare.user.as_ref())
                .is_some_and(|(own, of, _)| own.as_ptr() == Arc::as_ptr(function) && *of == id)
        };
        let is_idle = |spare: &Spare| spare.stream.is_idle() == Ok(true);
        let spare =
            match (spares.iter().position(serves)).or_else(|| spares.iter().position(is_idle)) {
                Some(index) => &mut spares[index],
                None if spares.len() == MAX_SPARES => return Ok(false),
                None => {
                    let context = Context::spare(&stream.context.adapter)?;
                    spares.push_mut(Spare {
                        stream: Stream::new(&context, Priority::Normal)?,
                        end: Event::new(&context)?,
                        user: None,
                    })
                }
            };
        let (.., module) = match (serves(spare), &mut spare.user) {
            (true, Some(user)) => user,
            (_, user) => user.insert((
                Arc::downgrade(function),
                id,
                function.load_in(&spare.stream.context)?,
            )),
        };
        let start = Event::new(&stream.context)?;
        stream.record(&start)?;
        spare.stream.wait_for(&start)?;
        launch(&spare.stream, module)?;
        spare.stream.record(&spare.end)?;
        stream.wait_for(&spare.end).map(|()| true)
    }
}
