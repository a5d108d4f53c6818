//! Executable graphs. A launch gives the nodes to one stream, in an order that respects the edges;
//! they were validated and packed when they were made.

use std::ffi::{c_int, c_uint};
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::user_object::Reference;
use super::{GRAPHS, MAX_NESTING, node_type};
use crate::abi::{Handle, Out, Table, Tag, require};
use crate::error::{Code, Result};
use crate::memory;
use crate::stream::Stream;
use crate::work::{Call, Work};

/// Free on launch, upload, and use node priority. None has anything to do here.
const INSTANTIATE_FLAGS: u64 = 0b1011;

const UPDATE_SUCCESS: c_int = 0;
const UPDATE_ERROR: c_int = 1;
const UPDATE_TOPOLOGY_CHANGED: c_int = 2;
const UPDATE_NODE_TYPE_CHANGED: c_int = 3;

static EXECS: Table<Mutex<Exec>> = Table::new(Tag::GraphExec, Code::InvalidValue);

/// `hipGraphInstantiateParams`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct InstantiateParameters {
    error_node: Handle,
    flags: u64,
    result: c_int,
    upload_stream: Handle,
}

struct Step {
    node: Handle,
    work: Work,
    enabled: bool,
    /// The positions of the steps that it depends on.
    dependencies: Vec<usize>,
    child: Option<Exec>,
}

struct Exec {
    steps: Vec<Step>,
    user_objects: Vec<Reference>,
}

impl Exec {
    fn of(graph: Handle, depth: usize) -> Result<Self> {
        require(depth < MAX_NESTING)?;
        let graph = GRAPHS.get(graph)?;
        let body = graph.body.lock();
        let order = body.in_order()?;
        let positions: FxHashMap<_, _> = order.iter().map(|node| node.handle).zip(0..).collect();
        let step = |node: &&super::Node| {
            let handles = body.handles(&node.dependencies);
            let mut dependencies: Vec<_> = handles.iter().map(|node| positions[node]).collect();
            dependencies.sort_unstable();
            Ok(Step {
                node: node.handle,
                work: node.work.clone(),
                enabled: true,
                dependencies,
                child: Self::of_child(&node.work, depth)?,
            })
        };
        Ok(Self {
            steps: order.iter().map(step).collect::<Result<_>>()?,
            user_objects: body.user_objects.clone(),
        })
    }

    fn of_child(work: &Work, depth: usize) -> Result<Option<Self>> {
        match &work.call {
            Call::Graph(child) => Self::of(child.0, depth + 1).map(Some),
            _ => Ok(None),
        }
    }

    fn step(&mut self, node: Handle) -> Option<&mut Step> {
        self.steps
            .iter_mut()
            .find_map(|step| match step.node == node {
                true => Some(step),
                false => step.child.as_mut()?.step(node),
            })
    }

    fn launch(&self, stream: &Arc<Stream>) -> Result {
        for step in self.steps.iter().filter(|step| step.enabled) {
            match (&step.work.call, &step.child) {
                (_, Some(child)) => child.launch(stream)?,
                (Call::RecordEvent(_, event), _) => event.record(stream)?,
                (Call::WaitForEvent(_, event), _) => event.hold(stream)?,
                _ if stream.capturing.is_active() => stream.enqueue(&step.work)?,
                (Call::Allocate(allocation), _) => memory::adopt_graph_memory(allocation.clone()),
                (Call::Free(span), _) => memory::forget(span),
                _ => stream.enqueue(&step.work)?,
            }
        }
        if !self.user_objects.is_empty() && !stream.capturing.is_active() {
            let objects = self.user_objects.clone();
            stream.queue.record(false)?.on_complete(|_| drop(objects));
        }
        Ok(())
    }

    /// The first node of `new`, and the reason, that keeps it from taking this one's place.
    fn difference(&self, new: &Self) -> Option<(Handle, c_int)> {
        if self.steps.len() != new.steps.len() {
            return Some((0, UPDATE_TOPOLOGY_CHANGED));
        }
        self.steps.iter().zip(&new.steps).find_map(|(old, new)| {
            if old.dependencies != new.dependencies {
                return Some((new.node, UPDATE_TOPOLOGY_CHANGED));
            }
            if node_type(&old.work.call) != node_type(&new.work.call) {
                return Some((new.node, UPDATE_NODE_TYPE_CHANGED));
            }
            old.child.as_ref()?.difference(new.child.as_ref()?)
        })
    }

    /// The steps keep the names of the nodes from which they were first made.
    fn take_work_from(&mut self, new: Self) {
        self.user_objects = new.user_objects;
        for (old, new) in self.steps.iter_mut().zip(new.steps) {
            old.work = new.work;
            if let Some((old, new)) = old.child.as_mut().zip(new.child) {
                old.take_work_from(new);
            }
        }
    }
}

fn with_step<T>(
    exec: Handle,
    node: Handle,
    visit: impl FnOnce(&mut Step) -> Result<T>,
) -> Result<T> {
    visit(
        EXECS
            .get(exec)?
            .lock()
            .step(node)
            .ok_or(Code::InvalidValue)?,
    )
}

/// Replaces a step's work with other work of its type.
pub(super) fn set(exec: Handle, node: Handle, work: Work) -> Result {
    with_step(exec, node, |step| {
        require(node_type(&step.work.call) == node_type(&work.call))?;
        if let Some((old, new)) = step.child.as_mut().zip(Exec::of_child(&work, 0)?) {
            require(old.difference(&new).is_none())?;
            old.take_work_from(new);
        }
        step.work = work;
        Ok(())
    })
}

fn switch(step: &mut Step) -> Result<&mut bool> {
    let can_be_disabled = matches!(
        step.work.call,
        Call::Kernel { .. } | Call::Copy(_) | Call::Fill(_)
    );
    require(can_be_disabled).map(|()| &mut step.enabled)
}

api!(
    fn hipGraphInstantiateWithFlags(exec: Out<Handle>, graph: Handle, flags: u64) -> Result {
        require(flags & !INSTANTIATE_FLAGS == 0)?;
        exec.check()?
            .write(EXECS.insert(Mutex::new(Exec::of(graph, 0)?))?)
    }

    fn hipGraphInstantiate(
        exec: Out<Handle>,
        graph: Handle,
        error_node: Out<Handle>,
        log: Out<u8>,
        capacity: usize,
    ) -> Result {
        error_node.write_if_wanted(0);
        if capacity > 0 {
            log.write_if_wanted(0);
        }
        hipGraphInstantiateWithFlags(exec, graph, 0)
    }

    fn hipGraphInstantiateWithParams(
        exec: Out<Handle>,
        graph: Handle,
        parameters: Out<InstantiateParameters>,
    ) -> Result {
        let mut values = parameters.read()?;
        let result = hipGraphInstantiateWithFlags(exec, graph, values.flags);
        (values.error_node, values.result) = (0, result.is_err().into());
        parameters.write(values).and(result)
    }

    fn hipGraphExecDestroy(exec: Handle) -> Result {
        EXECS.remove(exec).map(drop)
    }

    #[per_thread]
    fn hipGraphLaunch(exec: Handle, stream: Handle) -> Result {
        EXECS.get(exec)?.lock().launch(&Stream::get(stream)?)
    }

    /// An executable graph is always ready to launch.
    fn hipGraphUpload(exec: Handle, stream: Handle) -> Result {
        EXECS.get(exec).and(Stream::get(stream)).map(drop)
    }

    fn hipGraphExecUpdate(
        exec: Handle,
        graph: Handle,
        error_node: Out<Handle>,
        result: Out<c_int>,
    ) -> Result {
        result.write(UPDATE_ERROR).and(error_node.write(0))?;
        let (exec, new) = (EXECS.get(exec)?, Exec::of(graph, 0)?);
        let mut exec = exec.lock();
        if let Some((node, reason)) = exec.difference(&new) {
            error_node.write(node).and(result.write(reason))?;
            return Err(Code::GraphExecUpdateFailure);
        }
        exec.take_work_from(new);
        result.write(UPDATE_SUCCESS)
    }

    fn hipGraphNodeSetEnabled(exec: Handle, node: Handle, enabled: c_uint) -> Result {
        with_step(exec, node, |step| {
            switch(step).map(|switch| *switch = enabled != 0)
        })
    }

    fn hipGraphNodeGetEnabled(exec: Handle, node: Handle, enabled: Out<c_uint>) -> Result {
        with_step(exec, node, |step| enabled.write((*switch(step)?).into()))
    }
);
