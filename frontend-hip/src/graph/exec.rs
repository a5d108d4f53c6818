//! Executable graphs: their launches and their updates.

use std::ffi::{c_int, c_uint};
use std::sync::Arc;

use ironstone_core::{Context, Span};
use parking_lot::Mutex;

use super::attributes::KernelAttributes;
use super::plan::Plan;
use super::steps::{Step, Steps};
use super::{GRAPHS, NODES, capture, check, node_type, nodes};
use crate::abi::{Handle, Out, Table, Tag, require};
use crate::device::Device;
use crate::error::{Code, Result};
use crate::stream::Stream;
use crate::work::{Call, Work};

const FREE_ON_LAUNCH: u64 = 1;
const UPLOAD: u64 = 2;
const USE_NODE_PRIORITY: u64 = 8;

const UPDATE_SUCCESS: c_int = 0;
const UPDATE_ERROR: c_int = 1;
const UPDATE_TOPOLOGY_CHANGED: c_int = 2;
const UPDATE_NODE_TYPE_CHANGED: c_int = 3;
const UPDATE_PARAMETERS_CHANGED: c_int = 5;

static EXECS: Table<Mutex<Executable>> = Table::new(Tag::GraphExec, Code::InvalidValue);

/// `hipGraphInstantiateParams`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct InstantiateParameters {
    error_node: Handle,
    flags: u64,
    result: c_int,
    upload_stream: Handle,
}

struct Executable {
    steps: Steps,
    flags: u64,
    /// For the device that it was last launched on. Any change drops it.
    plan: Option<Plan>,
    _memory_user: Arc<()>,
}

impl Executable {
    fn new(handle: Handle, flags: u64) -> Result<Self> {
        let (steps, memory_user) = (Steps::of(handle)?, Arc::new(()));
        // Two executables would share the memory, and not know.
        if steps
            .outermost()
            .any(|step| step.work.call.is_about_memory())
        {
            let graph = GRAPHS.get(handle)?;
            let user = &mut graph.body.lock().memory_user;
            if user.strong_count() > 0 {
                return Err(Code::NotSupported);
            }
            *user = Arc::downgrade(&memory_user);
        }
        let mut executable = Self {
            steps,
            flags,
            plan: None,
            _memory_user: memory_user,
        };
        executable.plan(Device::current()?)?;
        Ok(executable)
    }

    fn plan(&mut self, device: &'static Device) -> Result<&Plan> {
        let plan = match self.plan.take().filter(|plan| plan.device.is(device)) {
            Some(plan) => plan,
            None => Plan::new(device, &self.steps)?,
        };
        Ok(self.plan.insert(plan))
    }

    fn launch(&mut self, stream: &Arc<Stream>) -> Result {
        if !stream.capturing.is_active() {
            return self.plan(stream.device)?.launch(stream);
        }
        let capturing = &stream.capturing;
        let start = capturing
            .point()
            .and_then(|_| capturing.replace_frontier(Vec::new()))?;
        let join = |frontier: &mut Vec<_>, other: &Vec<_>| capture::widen(frontier, other);
        let end = self.steps.walk(start.clone(), join, |work, after| {
            capturing.replace_frontier(after)?;
            stream.enqueue(work)?;
            capturing.replace_frontier(Vec::new())
        });
        capturing.replace_frontier(end.clone().unwrap_or(start))?;
        end.map(drop)
    }
}

/// The first node of `new`, and the reason, that keeps it from taking the place of `old`.
fn difference(old: &[Step], new: &[Step]) -> Option<(Handle, c_int)> {
    if old.len() != new.len() {
        return Some((0, UPDATE_TOPOLOGY_CHANGED));
    }
    old.iter().zip(new).find_map(|(old, new)| {
        let reason = match old.has_edges_of(new) {
            true => obstacle(&old.work.call, &new.work.call)?,
            false => UPDATE_TOPOLOGY_CHANGED,
        };
        Some((new.node, reason))
    })
}

/// Why one call cannot take another's place.
fn obstacle(old: &Call, new: &Call) -> Option<c_int> {
    match (old, new) {
        _ if node_type(old) != node_type(new) => Some(UPDATE_NODE_TYPE_CHANGED),
        (Call::Copy(old), Call::Copy(new)) if old.kind() != new.kind() => {
            Some(UPDATE_PARAMETERS_CHANGED)
        }
        (Call::Fill(old), Call::Fill(new)) if !new.may_replace(old) => {
            Some(UPDATE_PARAMETERS_CHANGED)
        }
        _ => None,
    }
}

/// Whose memory a fill writes, which an update of one node may not change.
fn filled_context(work: &Work) -> Option<*const Context> {
    match &work.call {
        Call::Fill(fill) => {
            let (span, _) = Span::find(fill.destination)?;
            Some(Arc::as_ptr(&span.context))
        }
        _ => None,
    }
}

fn with_step<T>(
    exec: Handle,
    node: Handle,
    visit: impl FnOnce(&mut Step, &mut [Step]) -> Result<T>,
) -> Result<T> {
    let executable = NODES.get(node).and(EXECS.get(exec))?;
    let mut executable = executable.lock();
    executable.plan = None;
    let (step, within) = executable.steps.find(node)?;
    visit(step, within)
}

/// Replaces a step's work with other work of its type.
pub(super) fn set(exec: Handle, node: Handle, mut work: Work) -> Result {
    nodes::check_given(&work).and(check(&work))?;
    with_step(exec, node, |step, within| {
        require(obstacle(&step.work.call, &work.call).is_none())?;
        let owners = filled_context(&step.work).zip(filled_context(&work));
        require(owners.is_none_or(|(old, new)| old == new))?;
        work = KernelAttributes::of(&step.work).applied_to(work)?;
        if let Call::Graph(child) = &work.call {
            let new = Steps::of(child.0)?;
            require(difference(within, new.all()).is_none())?;
            step.user_objects = new.give_work_to(within);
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

fn instantiate(exec: Out<Handle>, graph: Handle, flags: u64) -> Result {
    require(flags & !(FREE_ON_LAUNCH | USE_NODE_PRIORITY) == 0 || flags == UPLOAD)?;
    let executable = exec.check().and_then(|_| Executable::new(graph, flags))?;
    exec.write(EXECS.insert(Mutex::new(executable))?)
}

api!(
    fn hipGraphInstantiateWithFlags(exec: Out<Handle>, graph: Handle, flags: u64) -> Result {
        require(flags != UPLOAD)?;
        instantiate(exec, graph, flags)
    }

    fn hipGraphExecGetFlags(exec: Handle, flags: Out<u64>) -> Result {
        flags.write(EXECS.get(exec)?.lock().flags & !UPLOAD)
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
        let result = instantiate(exec, graph, values.flags);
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

    fn hipGraphUpload(exec: Handle, stream: Handle) -> Result {
        let executable = EXECS.get(exec)?;
        executable
            .lock()
            .plan(Stream::get(stream)?.device)
            .map(drop)
    }

    fn hipGraphExecUpdate(
        exec: Handle,
        graph: Handle,
        error_node: Out<Handle>,
        result: Out<c_int>,
    ) -> Result {
        result.write(UPDATE_ERROR).and(error_node.write(0))?;
        let (exec, new) = (EXECS.get(exec)?, Steps::of(graph)?);
        let Executable { steps, plan, .. } = &mut *exec.lock();
        if let Some((node, reason)) = difference(steps.all(), new.all()) {
            error_node.write(node).and(result.write(reason))?;
            return Err(Code::GraphExecUpdateFailure);
        }
        *plan = None;
        steps.take_work_from(new);
        result.write(UPDATE_SUCCESS)
    }

    fn hipGraphNodeSetEnabled(exec: Handle, node: Handle, enabled: c_uint) -> Result {
        with_step(exec, node, |step, _| {
            switch(step).map(|switch| *switch = enabled != 0)
        })
    }

    fn hipGraphNodeGetEnabled(exec: Handle, node: Handle, enabled: Out<c_uint>) -> Result {
        let executable = NODES.get(node).and(EXECS.get(exec))?;
        let steps = &mut executable.lock().steps;
        enabled.write((*switch(steps.find(node)?.0)?).into())
    }
);
