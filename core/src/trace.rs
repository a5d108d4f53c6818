//! A timeline of API calls, builds, named ranges and of each stream's work, for the file that `IRONSTONE_TRACE` names.
//!
//! Work is timed by the device, as a profiled event is. A thread gathers what has ended, and
//! appends it to the file several times a second, so a process that is killed leaves a trace too.

mod file;
pub mod ranges;
mod summary;

use std::borrow::Cow;
use std::collections::{BTreeMap, VecDeque};
use std::io::Write;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ironstone_code_object::Kernel;
use parking_lot::{Condvar, Mutex, MutexGuard};
use serde_json::json;

pub use self::file::create;
use self::file::{Entry, Place, TraceFile};
use self::summary::Summary;
use crate::{Event, Grid, process, threads};

/// The variable that names the file.
pub const VARIABLE: &str = "IRONSTONE_TRACE";

const WRITE_INTERVAL: Duration = Duration::from_millis(100);

static TRACER: OnceLock<Option<Tracer>> = OnceLock::new();

#[inline]
fn tracer() -> Option<&'static Tracer> {
    TRACER.get_or_init(Tracer::start).as_ref()
}

/// Whether this process is traced. The answer never changes.
pub fn is_on() -> bool {
    tracer().is_some()
}

/// A call to a frontend's API that has not returned.
pub struct Call(Option<(&'static Tracer, u64)>);

impl Call {
    #[inline]
    pub fn begin() -> Self {
        Self(tracer().map(|tracer| (tracer, process::now())))
    }

    /// `status` is the API's code, which is 0 for success.
    #[inline]
    pub fn end(self, name: &'static str, status: i32) {
        if let Some((tracer, started)) = self.0 {
            tracer.add_on_thread("api", name.into(), Shape::Slice { started, status });
        }
    }
}

/// A stretch of one thread's time, up to when it is dropped.
pub struct Slice(Option<(&'static Tracer, &'static str, String, u64)>);

impl Slice {
    /// For the work of a compiler or of the translator.
    pub fn of_build(name: impl FnOnce() -> String) -> Self {
        Self::new("build", name)
    }

    fn new(category: &'static str, name: impl FnOnce() -> String) -> Self {
        Self(tracer().map(|tracer| (tracer, category, name(), process::now())))
    }
}

impl Drop for Slice {
    fn drop(&mut self) {
        if let Some((tracer, category, name, started)) = self.0.take() {
            tracer.add_on_thread(category, name.into(), Shape::Slice { started, status: 0 });
        }
    }
}

/// What a stream does in one slice of its track.
pub(crate) enum Work {
    Kernel {
        kernel: Arc<Kernel>,
        grid: Grid,
        shared_memory: u32,
    },
    Copy {
        name: &'static str,
        bytes: u64,
    },
    Fill {
        bytes: u64,
    },
    Host,
}

/// One stream's row of the timeline.
pub(crate) struct Track {
    tracer: &'static Tracer,
    number: u32,
    device: Arc<str>,
}

impl Track {
    /// `None` unless the process is traced.
    pub(crate) fn new(device: &str) -> Option<Self> {
        static STREAMS: AtomicU32 = AtomicU32::new(1);
        tracer().map(|tracer| Self {
            tracer,
            number: STREAMS.fetch_add(1, Ordering::Relaxed),
            device: device.into(),
        })
    }

    /// `event` is timed, and ends with the work.
    pub(crate) fn add(&self, work: Work, event: Event) {
        self.tracer.add(|inbox| {
            inbox.work.push(Submitted {
                stream: self.number,
                device: self.device.clone(),
                work,
                event,
                at: process::now(),
            });
        });
    }
}

struct Submitted {
    stream: u32,
    device: Arc<str>,
    work: Work,
    event: Event,
    at: u64,
}

/// What is shown on a thread's track.
struct OnThread {
    category: &'static str,
    name: Cow<'static, str>,
    shape: Shape,
    thread: u32,
    at: u64,
}

enum Shape {
    Slice { started: u64, status: i32 },
    Mark,
    Edge { id: u64, is_end: bool },
}

#[derive(Default)]
struct Inbox {
    calls: Vec<OnThread>,
    work: Vec<Submitted>,
    /// The writer knows that there is something to do.
    is_awake: bool,
}

struct Tracer {
    process: u32,
    inbox: Mutex<Inbox>,
    filled: Condvar,
    output: Mutex<Output>,
}

struct Output {
    file: TraceFile,
    /// Viewers show the streams as a process, which takes its ID from the writer's thread: that is
    /// unique even where HIP and OpenCL both trace one program.
    group: u32,
    /// Each stream's work that has not been seen to end, oldest first.
    unfinished: BTreeMap<u32, VecDeque<Submitted>>,
    /// Whether each stream has had its name written.
    named: Vec<bool>,
    summary: Summary,
}

impl Tracer {
    #[cold]
    fn start() -> Option<Self> {
        let path = std::env::var_os(VARIABLE).filter(|path| !path.is_empty())?;
        let complain = |error: &dyn std::error::Error| {
            let path = path.display();
            let _ = writeln!(
                std::io::stderr(),
                "ironstone: cannot trace to {path}: {error}"
            );
        };
        let file = TraceFile::open(path.as_ref());
        let file = file.inspect_err(|error| complain(error)).ok()?;
        let writer = || TRACER.wait().iter().for_each(Self::write_for_ever);
        let started = threads::spawn("ironstone-trace", writer);
        started.inspect_err(|error| complain(error)).ok()?;
        Some(Self {
            process: std::process::id(),
            inbox: Mutex::default(),
            filled: Condvar::new(),
            output: Mutex::new(Output {
                file,
                group: 0,
                unfinished: BTreeMap::new(),
                named: Vec::new(),
                summary: Summary::default(),
            }),
        })
    }

    /// A forked child has no writer, and the locks may be held for ever.
    fn is_ours(&self) -> bool {
        self.process == std::process::id()
    }

    fn add(&self, change: impl FnOnce(&mut Inbox)) {
        if self.is_ours() {
            let mut inbox = self.inbox.lock();
            change(&mut inbox);
            if !std::mem::replace(&mut inbox.is_awake, true) {
                self.filled.notify_one();
            }
        }
    }

    #[cold]
    fn add_on_thread(&self, category: &'static str, name: Cow<'static, str>, shape: Shape) {
        let call = OnThread {
            category,
            name,
            shape,
            thread: this_thread(),
            at: process::now(),
        };
        self.add(|inbox| inbox.calls.push(call));
    }

    fn write_for_ever(&self) {
        self.output.lock().group = this_thread();
        let mut inbox = self.inbox.lock();
        loop {
            self.filled.wait_while(&mut inbox, |inbox| !inbox.is_awake);
            let mut has_unfinished = false;
            MutexGuard::unlocked(&mut inbox, || {
                std::thread::sleep(WRITE_INTERVAL);
                // Once the process is exiting, only the thread that exits may ask a driver.
                process::release(|| has_unfinished = self.write());
            });
            inbox.is_awake = has_unfinished || !inbox.calls.is_empty() || !inbox.work.is_empty();
        }
    }

    /// Writes all that has ended, and says whether any work has not.
    fn write(&self) -> bool {
        let output = &mut *self.output.lock();
        let (calls, work) = {
            let inbox = &mut *self.inbox.lock();
            let calls = std::mem::take(&mut inbox.calls);
            (calls, std::mem::take(&mut inbox.work))
        };
        for call in calls {
            let place = Place {
                pid: self.process,
                tid: call.thread,
            };
            let (category, name, at) = (call.category, &*call.name, call.at);
            output.file.add(&match call.shape {
                Shape::Slice { started, status } => {
                    let status = (status != 0).then(|| json!({ "status": status }));
                    Entry::slice(place, category, name, [started, at], status)
                }
                Shape::Mark => Entry::moment(place, category, name, at),
                Shape::Edge { id, is_end } => {
                    Entry::moment(place, category, name, at).edge(id, is_end)
                }
            });
        }
        for submitted in work {
            let stream = output.unfinished.entry(submitted.stream);
            stream.or_default().push_back(submitted);
        }
        let mut unfinished = std::mem::take(&mut output.unfinished);
        unfinished.retain(|_, work| {
            while work
                .pop_front_if(|work| output.add_if_ended(work))
                .is_some()
            {}
            !work.is_empty()
        });
        output.unfinished = unfinished;
        output.file.flush();
        !output.unfinished.is_empty()
    }
}

impl Output {
    fn add_if_ended(&mut self, submitted: &Submitted) -> bool {
        let (times, failure) = match submitted.event.times() {
            Ok(None) => return false,
            Ok(Some(times)) => ([times.started, times.ended], None),
            Err(error) => ([submitted.at; 2], Some(error.to_string())),
        };
        let place = self.place_of(submitted);
        let (category, name, mut arguments) = match &submitted.work {
            Work::Kernel {
                kernel,
                grid,
                shared_memory,
            } => {
                let arguments = json!({
                    "symbol": kernel.name,
                    "work_items": grid.size,
                    "work_group": grid.work_group,
                    "shared_memory": shared_memory,
                });
                let name = self.summary.add(&kernel.name, times[1] - times[0]);
                ("kernel", name, arguments)
            }
            Work::Copy { name, bytes } => ("copy", *name, json!({ "bytes": bytes })),
            Work::Fill { bytes } => ("fill", "fill", json!({ "bytes": bytes })),
            Work::Host => ("host", "host function", json!({})),
        };
        if let Some(failure) = failure {
            arguments["error"] = failure.into();
        }
        let entry = Entry::slice(place, category, name, times, Some(arguments));
        self.file.add(&entry);
        true
    }

    /// Names a track when it is first used, since the runtime makes streams that do nothing.
    fn place_of(&mut self, submitted: &Submitted) -> Place {
        let place = Place {
            pid: self.group,
            tid: submitted.stream,
        };
        if self.named.is_empty() {
            let name = format!("Streams of process {}", std::process::id());
            self.file.add(&Entry::name(place, "process_name", &name));
        }
        let index = submitted.stream as usize;
        self.named.resize(self.named.len().max(index + 1), false);
        if !std::mem::replace(&mut self.named[index], true) {
            let name = format!("stream {index} on {}", submitted.device);
            self.file.add(&Entry::name(place, "thread_name", &name));
        }
        place
    }
}

fn this_thread() -> u32 {
    // SAFETY: it has no preconditions.
    unsafe { libc::gettid() as u32 }
}

fn started_here() -> Option<&'static Tracer> {
    TRACER.get()?.as_ref().filter(|tracer| tracer.is_ours())
}

/// Writes what has ended, while the drivers can still tell its times.
pub(crate) fn flush() {
    started_here().map(Tracer::write);
}

/// Writes the rest, and prints the kernels that took longest.
pub(crate) fn finish() {
    if let Some(tracer) = started_here() {
        tracer.write();
        let summary = tracer.output.lock().summary.to_string();
        let _ = std::io::stderr().write_all(summary.as_bytes());
    }
}
