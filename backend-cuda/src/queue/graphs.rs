//! Replays a row of launches that keeps coming as one of the driver's graphs, which costs the host
//! one call and leaves the GPU no gaps.

use std::hash::{Hash, Hasher};
use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUgraph, CUgraphExec, CUresult};
use ironstone_core::Result;
use rustc_hash::FxHasher;

use super::launch::{Launch, Launches};
use crate::context::{Context, Handle, Stream};
use crate::driver::{Version, output, status};

/// A shorter row is as quick without.
const SHORTEST_ROW: usize = 3;
/// How many rows a queue remembers. A graph has one between each two of its copies.
const REMEMBERED: usize = 256;

/// CUDA 12.3.
const FIRST_WITH_EDGE_KINDS: i32 = 12_030;
/// From a kernel to one that [may start early](ironstone_translate::ptx::Module::may_start_early).
const EARLY_EDGE: sys::CUgraphEdgeData = sys::CUgraphEdgeData {
    from_port: sys::CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC as u8,
    to_port: 0,
    type_: sys::CUgraphDependencyType::CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC as u8,
    reserved: [0; 5],
};

/// The one that was used last is at the end.
#[derive(Default)]
pub(super) struct Graphs(Vec<Row>);

struct Row {
    hash: u64,
    /// Made when the row comes a second time.
    graph: Option<Graph>,
}

struct Graph {
    context: Arc<Context>,
    raw: Handle<CUgraphExec>,
    launches: Launches,
}

impl Graphs {
    /// Queues `launches` as a graph. False if they are to be queued one by one.
    pub fn replay(&mut self, stream: &Stream, launches: &Launches) -> Result<bool> {
        let is_plain = |it: &Launch| {
            !it.is_cooperative
                && !it.function.interface.may_wait
                && matches!(it.function.module(false), Ok(Some(_)))
        };
        if launches.list.len() < SHORTEST_ROW || !launches.list.iter().all(is_plain) {
            return Ok(false);
        }
        let mut hasher = FxHasher::default();
        launches.parameters.hash(&mut hasher);
        (launches.list.iter())
            .for_each(|it| (Arc::as_ptr(&it.function), it.grid).hash(&mut hasher));
        let hash = hasher.finish();

        let is_same = |row: &Row| {
            row.hash == hash && row.graph.as_ref().is_none_or(|it| it.launches == *launches)
        };
        let Some(index) = self.0.iter().rposition(is_same) else {
            if self.0.len() == REMEMBERED {
                self.0.remove(0);
            }
            self.0.push(Row { hash, graph: None });
            return Ok(false);
        };
        let known = self.0.remove(index).graph;
        let graph = known.map_or_else(|| Graph::new(&stream.context, launches.clone()), Ok)?;
        // SAFETY: the graph is this context's, and does what the launches would.
        stream.call("launching a graph", |stream| unsafe {
            sys::cuGraphLaunch(graph.raw.0, stream)
        })?;
        self.0.push(Row {
            hash,
            graph: Some(graph),
        });
        Ok(true)
    }
}

impl Graph {
    fn new(context: &Arc<Context>, mut launches: Launches) -> Result<Self> {
        // SAFETY: each call writes its handle, and an instance does not need its template.
        let raw = context.with("making a graph", || unsafe {
            let template = output(|it| sys::cuGraphCreate(it, 0))?;
            let instantiate = |()| output(|it| sys::cuGraphInstantiateWithFlags(it, template, 0));
            let instance =
                add_nodes(template, &mut launches, context.adapter.version).and_then(instantiate);
            sys::cuGraphDestroy(template);
            instance
        })?;
        Ok(Graph {
            context: context.clone(),
            raw: Handle(raw),
            launches,
        })
    }
}

/// # Safety
/// `template` is a graph, and the launches' context is current.
unsafe fn add_nodes(
    template: CUgraph,
    launches: &mut Launches,
    version: Version,
) -> Result<(), CUresult> {
    let mut previous = None;
    for launch in &launches.list {
        let mut parameters = [launches.parameters[launch.parameters.clone()]
            .as_mut_ptr()
            .cast()];
        let module = launch.function.module(false).ok().flatten();
        let node = sys::CUDA_KERNEL_NODE_PARAMS {
            func: module.map_or(ptr::null_mut(), |it| it.kernel.0),
            gridDimX: launch.grid[0],
            gridDimY: launch.grid[1],
            gridDimZ: launch.grid[2],
            blockDimX: launch.function.interface.threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: launch.function.interface.dynamic_shared_bytes,
            kernelParams: parameters.as_mut_ptr(),
            extra: ptr::null_mut(),
            kern: ptr::null_mut(),
            ctx: ptr::null_mut(),
        };
        let starts_early =
            launch.function.interface.may_start_early && version.0 >= FIRST_WITH_EDGE_KINDS;
        // SAFETY: the driver copies the parameter, and writes the node. It has the calls that are made.
        unsafe {
            let node =
                output(|it| sys::cuGraphAddKernelNode_v2(it, template, ptr::null(), 0, &node))?;
            match previous.replace(node) {
                Some(from) if starts_early => status(sys::cuGraphAddDependencies_v2(
                    template,
                    &from,
                    &node,
                    &EARLY_EDGE,
                    1,
                ))?,
                Some(from) => status(sys::cuGraphAddDependencies(template, &from, &node, 1))?,
                None => {}
            }
        }
    }
    Ok(())
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: the driver lets a launch of it finish.
        self.context
            .release(|| unsafe { sys::cuGraphExecDestroy(self.raw.0) });
    }
}
