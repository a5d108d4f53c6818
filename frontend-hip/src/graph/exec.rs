//! Executable graphs: a graph's nodes in an order that respects its edges, and their updates.

use std::ffi::{c_int, c_uint};
use std::sync::Arc;

use ironstone_core::{Context, Span};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::attributes::KernelAttributes;
use super::plan::Plan;
use super::user_object::Reference;
use super::{GRAPHS, NODES, Node, check, node_type, nodes};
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
    /// Of each node's step.
    positions: FxHashMap<Handle, usize>,
    user_objects: Vec<Reference>,
}

struct Executable {
    exec: Exec,
    flags: u64,
    /// For the device that it was last launched on. Any change drops it.
    plan: Option<Plan>,
    _memory_user: Arc<()>,
}

impl Executable {
    fn new(handle: Handle, flags: u64) -> Result<Self> {
        let (exec, memory_user) = (Exec::of(handle)?, Arc::new(()));
        // Two executables would share the memory, and not know.
        if (exec.steps.iter()).any(|step| step.work.call.is_about_memory()) {
            let graph = GRAPHS.get(handle)?;
            let user = &mut graph.body.lock().memory_user;
            if user.strong_count() > 0 {
                return Err(Code::NotSupported);
            }
            *user = Arc::downgrade(&memory_user);
        }
        let mut executable = Self {
            exec,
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
            None => {
                let mut plan = Plan::new(device);
                self.exec.for_each_work(&mut |work| plan.push(work))?;
                self.exec.collect_user_objects(&mut plan.user_objects);
                plan
            }
        };
        Ok(self.plan.insert(plan))
    }

    fn launch(&mut self, stream: &Arc<Stream>) -> Result {
        if !stream.capturing.is_active() {
            return self.plan(stream.device)?.launch(stream);
        }
        self.exec.for_each_work(&mut |work| stream.enqueue(work))
    }
}

impl Exec {
    fn of(graph: Handle) -> Result<Self> {
        let graph = GRAPHS.get(graph)?;
        let body = graph.body.lock();
        let order = body.nodes.in_order()?;
        let handles = order.iter().map(|(_, node)| node.handle);
        let positions: FxHashMap<_, _> = handles.zip(0..).collect();
        let step = |id, node: &Node| {
            let handles = body.handles(body.nodes.dependencies(id));
            let mut dependencies: Vec<_> = handles.iter().map(|node| positions[node]).collect();
            dependencies.sort_unstable();
            Ok(Step {
                node: node.handle,
                work: node.attributes.applied_to(node.work.clone())?,
                enabled: true,
                dependencies,
                child: Self::of_child(&node.work)?,
            })
        };
        let steps = order.into_iter().map(|(id, node)| step(id, node));
        Ok(Self {
            steps: steps.collect::<Result<_>>()?,
            positions,
            user_objects: body.user_objects.clone(),
        })
    }

    fn of_child(work: &Work) -> Result<Option<Self>> {
        match &work.call {
            Call::Graph(child) => Self::of(child.0).map(Some),
            _ => Ok(None),
        }
    }

    fn step(&mut self, node: Handle) -> Option<&mut Step> {
        match self.positions.get(&node) {
            Some(&position) => self.steps.get_mut(position),
            None => (self.steps.iter_mut()).find_map(|step| step.child.as_mut()?.step(node)),
        }
    }

    /// Visits what a launch does, in order.
    fn for_each_work(&self, visit: &mut impl FnMut(&Work) -> Result) -> Result {
        let mut enabled = self.steps.iter().filter(|step| step.enabled);
        enabled.try_for_each(|step| match &step.child {
            Some(child) => child.for_each_work(visit),
            None => visit(&step.work),
        })
    }

    fn collect_user_objects(&self, objects: &mut Vec<Reference>) {
        objects.extend_from_slice(&self.user_objects);
        let children = self.steps.iter().filter_map(|step| step.child.as_ref());
        children.for_each(|child| child.collect_user_objects(objects));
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
            if let Some(reason) = obstacle(&old.work.call, &new.work.call) {
                return Some((new.node, reason));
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
    visit: impl FnOnce(&mut Step) -> Result<T>,
) -> Result<T> {
    let executable = NODES.get(node).and(EXECS.get(exec))?;
    let mut executable = executable.lock();
    executable.plan = None;
    visit(executable.exec.step(node).ok_or(Code::InvalidValue)?)
}

/// Replaces a step's work with other work of its type.
pub(super) fn set(exec: Handle, node: Handle, mut work: Work) -> Result {
    nodes::check_given(&work).and(check(&work))?;
    with_step(exec, node, |step| {
        require(obstacle(&step.work.call, &work.call).is_none())?;
        let owners = filled_context(&step.work).zip(filled_context(&work));
        require(owners.is_none_or(|(old, new)| old == new))?;
        work = KernelAttributes::of(&step.work).applied_to(work)?;
        if let Some((old, new)) = step.child.as_mut().zip(Exec::of_child(&work)?) {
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
        let (exec, new) = (EXECS.get(exec)?, Exec::of(graph)?);
        let Executable { exec, plan, .. } = &mut *exec.lock();
        if let Some((node, reason)) = exec.difference(&new) {
            error_node.write(node).and(result.write(reason))?;
            return Err(Code::GraphExecUpdateFailure);
        }
        *plan = None;
        exec.take_work_from(new);
        result.write(UPDATE_SUCCESS)
    }

    fn hipGraphNodeSetEnabled(exec: Handle, node: Handle, enabled: c_uint) -> Result {
        with_step(exec, node, |step| {
            switch(step).map(|switch| *switch = enabled != 0)
        })
    }

    fn hipGraphNodeGetEnabled(exec: Handle, node: Handle, enabled: Out<c_uint>) -> Result {
        let executable = NODES.get(node).and(EXECS.get(exec))?;
        let exec = &mut executable.lock().exec;
        let step = exec.step(node).ok_or(Code::InvalidValue)?;
        enabled.write((*switch(step)?).into())
    }
);
