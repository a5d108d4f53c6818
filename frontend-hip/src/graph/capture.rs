//! Stream capture: work given to a stream becomes nodes of a graph.

use std::cell::Cell;
use std::ffi::{c_int, c_uint};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use ironstone_core::NodeId;
use parking_lot::Mutex;

use super::{GRAPHS, Graph};
use crate::abi::{Handle, In, Out, require};
use crate::device::Device;
use crate::error::{Code, Result};
use crate::stream::Stream;
use crate::work::Work;

/// A `hipStreamCaptureMode`: whose captures forbid a thread's synchronising calls.
const GLOBAL: c_uint = 0;
const RELAXED: c_uint = 2;

/// The captures that are going on, and their number, to be read without the lock.
static ACTIVE: Mutex<Vec<Arc<Capture>>> = Mutex::new(Vec::new());
static ACTIVE_COUNT: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static MODE: Cell<c_uint> = const { Cell::new(GLOBAL) };
}

fn this_thread() -> libc::pthread_t {
    // SAFETY: it has no precondition.
    unsafe { libc::pthread_self() }
}

struct Capture {
    id: u64,
    handle: Handle,
    /// The application gave the graph, which stays its own whatever happens.
    is_lent: bool,
    graph: Arc<Graph>,
    device: &'static Device,
    mode: c_uint,
    thread: libc::pthread_t,
    invalid: AtomicBool,
    ended: AtomicBool,
    /// The streams that an event has drawn in.
    joined: Mutex<Vec<Weak<Stream>>>,
}

impl Capture {
    fn check(&self) -> Result {
        match self.invalid.load(Ordering::Relaxed) {
            true => Err(Code::StreamCaptureInvalidated),
            false => Ok(()),
        }
    }

    fn invalidate(&self) {
        self.invalid.store(true, Ordering::Relaxed);
    }

    fn discard(&self) {
        if !self.is_lent {
            let _ = GRAPHS.remove(self.handle);
        }
    }

    /// Releases the streams that joined, and returns the last nodes of each.
    fn end(&self) -> Vec<NodeId> {
        self.ended.store(true, Ordering::Relaxed);
        let mut active = ACTIVE.lock();
        active.retain(|other| other.id != self.id);
        ACTIVE_COUNT.store(active.len(), Ordering::Relaxed);
        drop(active);
        let joined = std::mem::take(&mut *self.joined.lock());
        let streams = joined.iter().filter_map(Weak::upgrade);
        let parts = streams.filter_map(|stream| stream.capturing.leave());
        parts.flat_map(|part| part.frontier).collect()
    }
}

/// A stream's part in a capture.
struct Part {
    capture: Arc<Capture>,
    is_origin: bool,
    /// The nodes on which the stream's next depends.
    frontier: Vec<NodeId>,
    /// What `hipStreamGetCaptureInfo_v2` lent to the application.
    lent: Vec<Handle>,
}

impl Part {
    fn extend<T>(
        &mut self,
        add: impl FnOnce(&Arc<Graph>, &[NodeId]) -> Result<(NodeId, T)>,
    ) -> Result<T> {
        self.capture.check()?;
        let graph = &self.capture.graph;
        // The application may have destroyed nodes meanwhile.
        (self.frontier).retain(|&id| graph.body.lock().nodes.get(id).is_some());
        let (id, result) = add(graph, &self.frontier)?;
        self.frontier = vec![id];
        Ok(result)
    }
}

/// Adds to `frontier` those of `nodes` that it lacks.
pub(super) fn widen(frontier: &mut Vec<NodeId>, nodes: &[NodeId]) {
    for node in nodes {
        if !frontier.contains(node) {
            frontier.push(*node);
        }
    }
}

/// Whether a stream is capturing, which costs one load when it is not.
#[derive(Default)]
pub(crate) struct Capturing {
    active: AtomicBool,
    part: Mutex<Option<Part>>,
}

impl Capturing {
    #[inline]
    pub(crate) fn is_active(&self) -> bool {
        self.active.load(Ordering::Acquire)
    }

    #[inline]
    fn with<T>(&self, visit: impl FnOnce(&mut Part) -> Result<T>) -> Result<Option<T>> {
        if !self.is_active() {
            return Ok(None);
        }
        self.part.lock().as_mut().map(visit).transpose()
    }

    /// Whether the stream is capturing, in which case `work` becomes a node, unless it is empty.
    #[inline]
    pub(crate) fn add(&self, work: &Work) -> Result<bool> {
        let added = self.with(|part| match work.is_empty() {
            true => part.capture.check(),
            false => part.extend(|graph, after| Ok((graph.add(work.clone(), after)?.0, ()))),
        });
        Ok(added?.is_some())
    }

    /// Has `add` make the capturing stream's next node, from the graph and the node's dependencies.
    pub(super) fn extend<T>(
        &self,
        add: impl FnOnce(&Arc<Graph>, &[NodeId]) -> Result<(NodeId, T)>,
    ) -> Result<T> {
        self.with(|part| part.extend(add))?
            .ok_or(Code::IllegalState)
    }

    /// Sets the nodes on which the capturing stream's next depends, and returns those before.
    pub(super) fn replace_frontier(&self, nodes: Vec<NodeId>) -> Result<Vec<NodeId>> {
        let before = self.with(|part| Ok(std::mem::replace(&mut part.frontier, nodes)))?;
        before.ok_or(Code::IllegalState)
    }

    /// If the stream is capturing, spoils the capture and fails with `code`.
    #[inline]
    pub(crate) fn forbid(&self, code: Code) -> Result {
        let spoil = |part: &mut Part| {
            part.capture.invalidate();
            Err::<(), _>(code)
        };
        self.with(spoil).map(drop)
    }

    /// Where the stream stands, if it is capturing.
    pub(crate) fn point(&self) -> Result<Option<Point>> {
        self.with(|part| {
            part.capture.check()?;
            Ok(Point {
                capture: part.capture.clone(),
                frontier: part.frontier.clone(),
            })
        })
    }

    /// For a stream that is destroyed while it captures.
    pub(crate) fn abandon(&self) {
        if let Some(part) = self.leave().filter(|part| part.is_origin) {
            part.capture.end();
            part.capture.discard();
        }
    }

    fn enter(&self, capture: Arc<Capture>, is_origin: bool, frontier: Vec<NodeId>) {
        *self.part.lock() = Some(Part {
            capture,
            is_origin,
            frontier,
            lent: Vec::new(),
        });
        self.active.store(true, Ordering::Release);
    }

    fn leave(&self) -> Option<Part> {
        self.active.store(false, Ordering::Release);
        self.part.lock().take()
    }
}

/// What an event holds that was recorded in a capture.
#[derive(Clone)]
pub(crate) struct Point {
    capture: Arc<Capture>,
    frontier: Vec<NodeId>,
}

impl Point {
    /// Makes the stream's next node follow this point, drawing the stream into the capture.
    pub(crate) fn join(self, stream: &Arc<Stream>) -> Result {
        if self.capture.ended.load(Ordering::Relaxed) {
            return Ok(());
        }
        let already_in = stream.capturing.with(|part| {
            if part.capture.id != self.capture.id {
                part.capture.invalidate();
                self.capture.invalidate();
                return Err(Code::StreamCaptureMerge);
            }
            part.capture.check()?;
            widen(&mut part.frontier, &self.frontier);
            Ok(())
        })?;
        if already_in.is_none() {
            self.capture.check().or(Err(Code::InvalidValue))?;
            if stream.is_null() {
                self.capture.invalidate();
                return Err(Code::StreamCaptureImplicit);
            }
            self.capture.joined.lock().push(Arc::downgrade(stream));
            stream.capturing.enter(self.capture, false, self.frontier);
        }
        Ok(())
    }

    /// Spoils the capture, and says whether it was still going on.
    pub(crate) fn invalidate(&self) -> bool {
        self.capture.invalidate();
        !self.capture.ended.load(Ordering::Relaxed)
    }
}

/// Fails, and spoils the captures concerned, where a call with effects outside them is forbidden.
pub(crate) fn forbid_unsafe_call() -> Result {
    forbid(|capture| match (MODE.get(), capture.mode) {
        (RELAXED, _) | (_, RELAXED) => false,
        (GLOBAL, GLOBAL) => true,
        _ => capture.thread == this_thread(),
    })
}

/// Waiting for a device would wait for its captures too, whatever their mode.
pub(crate) fn forbid_waiting_for(device: &Device) -> Result {
    forbid(|capture| capture.device.is(device))
}

#[inline]
fn forbid(is_concerned: impl Fn(&Capture) -> bool) -> Result {
    if ACTIVE_COUNT.load(Ordering::Relaxed) == 0 {
        return Ok(());
    }
    let mut result = Ok(());
    for capture in ACTIVE.lock().iter().filter(|capture| is_concerned(capture)) {
        capture.invalidate();
        result = Err(Code::StreamCaptureUnsupported);
    }
    result
}

pub(crate) fn exchange_mode(mode: c_uint) -> Result<c_uint> {
    require(mode <= RELAXED).map(|()| MODE.replace(mode))
}

fn begin(
    stream: Handle,
    mode: c_uint,
    target: Option<(Handle, Arc<Graph>)>,
    frontier: Vec<NodeId>,
) -> Result {
    static NEXT_ID: AtomicU64 = AtomicU64::new(1);
    let stream = Stream::get(stream)?;
    require(mode <= RELAXED)?;
    if stream.is_null() {
        return Err(Code::StreamCaptureUnsupported);
    }
    if stream.capturing.is_active() {
        return Err(Code::IllegalState);
    }
    let is_lent = target.is_some();
    let (handle, graph) = target.map_or_else(Graph::create, Ok)?;
    let capture = Arc::new(Capture {
        id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
        handle,
        is_lent,
        graph,
        device: stream.device,
        mode,
        thread: this_thread(),
        invalid: AtomicBool::new(false),
        ended: AtomicBool::new(false),
        joined: Mutex::default(),
    });
    let mut active = ACTIVE.lock();
    active.push(capture.clone());
    ACTIVE_COUNT.store(active.len(), Ordering::Relaxed);
    drop(active);
    stream.capturing.enter(capture, true, frontier);
    Ok(())
}

/// Whether each of `nodes` is one of `frontier`, or comes before one.
fn leads_to(graph: &Graph, nodes: &[NodeId], frontier: &[NodeId]) -> bool {
    let body = graph.body.lock();
    let before = body.nodes.ancestors(frontier);
    (nodes.iter()).all(|&id| before.contains(&id) || body.nodes.get(id).is_none())
}

api!(
    #[per_thread]
    fn hipStreamBeginCapture(stream: Handle, mode: c_uint) -> Result {
        begin(stream, mode, None, Vec::new())
    }

    fn hipStreamBeginCaptureToGraph(
        stream: Handle,
        handle: Handle,
        dependencies: In<Handle>,
        edge_data: In<u8>,
        count: usize,
        mode: c_uint,
    ) -> Result {
        if !edge_data.is_null() {
            return Err(Code::NotSupported);
        }
        let graph = GRAPHS.get(handle)?;
        let frontier = graph.ids_of(dependencies, count)?;
        require(dependencies.is_null() == (count == 0))?;
        begin(stream, mode, Some((handle, graph)), frontier)
    }

    #[per_thread]
    fn hipStreamEndCapture(stream: Handle, graph: Out<Handle>) -> Result {
        graph.check()?;
        let stream = Stream::get(stream)?;
        stream.capturing.with(|part| match &part.capture {
            _ if !part.is_origin => Err(Code::StreamCaptureUnmatched),
            capture if capture.mode != RELAXED && capture.thread != this_thread() => {
                Err(Code::StreamCaptureWrongThread)
            }
            _ => Ok(()),
        })?;
        let Part {
            capture, frontier, ..
        } = stream.capturing.leave().ok_or(Code::IllegalState)?;
        let joined = leads_to(&capture.graph, &capture.end(), &frontier);
        let result = capture
            .check()
            .and(joined.then_some(()).ok_or(Code::StreamCaptureUnjoined));
        if result.is_err() {
            capture.discard();
        }
        graph
            .write(result.map_or(0, |()| capture.handle))
            .and(result)
    }

    #[per_thread]
    fn hipStreamIsCapturing(stream: Handle, status: Out<c_int>) -> Result {
        hipStreamGetCaptureInfo(stream, status, Out::NULL)
    }

    #[per_thread]
    fn hipStreamGetCaptureInfo(stream: Handle, status: Out<c_int>, id: Out<u64>) -> Result {
        hipStreamGetCaptureInfo_v2(stream, status, id, Out::NULL, Out::NULL, Out::NULL)
    }

    #[per_thread]
    fn hipStreamGetCaptureInfo_v2(
        stream: Handle,
        status: Out<c_int>,
        id: Out<u64>,
        graph: Out<Handle>,
        dependencies: Out<In<Handle>>,
        count: Out<usize>,
    ) -> Result {
        const NONE: c_int = 0;
        const ACTIVE: c_int = 1;
        const INVALIDATED: c_int = 2;
        let stream = status.check().and(Stream::get(stream))?;
        if stream.would_join_a_capture() {
            return Err(Code::StreamCaptureImplicit);
        }
        let state = stream.capturing.with(|part| {
            part.lent = part.capture.graph.body.lock().handles(&part.frontier);
            id.write_if_wanted(part.capture.id);
            graph.write_if_wanted(part.capture.handle);
            dependencies.write_if_wanted(In::lend(&part.lent));
            count.write_if_wanted(part.lent.len());
            Ok(part.capture.check().map_or(INVALIDATED, |()| ACTIVE))
        })?;
        status.write(state.unwrap_or(NONE))
    }

    fn hipStreamUpdateCaptureDependencies(
        stream: Handle,
        nodes: In<Handle>,
        count: usize,
        flags: c_uint,
    ) -> Result {
        const REPLACE: c_uint = 1;
        require(flags <= REPLACE)?;
        let updated = Stream::get(stream)?.capturing.with(|part| {
            let nodes = part.capture.graph.ids_of(nodes, count)?;
            if flags == REPLACE {
                part.frontier.clear();
            }
            widen(&mut part.frontier, &nodes);
            Ok(())
        });
        updated?.ok_or(Code::IllegalState)
    }
);
