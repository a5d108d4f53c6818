//! Graphs: their nodes and edges.

pub(crate) mod capture;
mod exec;
mod nodes;
mod user_object;

use std::collections::BTreeMap;
use std::ffi::{c_int, c_uint};
use std::fmt::Write;
use std::sync::{Arc, Weak};

use ironstone_core::{Address, MemoryKind, Span};
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::abi::{Handle, In, Out, Table, Tag, Text, require};
use crate::device::Device;
use crate::error::{Code, Result};
use crate::work::{Call, Work};

static GRAPHS: Table<Graph> = Table::new(Tag::Graph, Code::InvalidValue);
static NODES: Table<NodeName> = Table::new(Tag::Node, Code::InvalidValue);

/// A graph may hold graphs to this depth.
const MAX_NESTING: usize = 64;

/// A node's place in its graph's order of creation.
type NodeId = u64;

/// What a `hipGraphNode_t` stands for.
struct NodeName {
    graph: Weak<Graph>,
    id: NodeId,
}

struct Node {
    handle: Handle,
    work: Work,
    dependencies: Vec<NodeId>,
    cloned_from: Handle,
    /// What `hipGraphKernelNodeGetParams` lent to the application.
    argument_pointers: Vec<In<u8>>,
}

impl Drop for Node {
    fn drop(&mut self) {
        let _ = NODES.remove(self.handle);
    }
}

/// The graph that a node holds, and which ends with it.
pub(crate) struct Child(Handle);

impl Drop for Child {
    fn drop(&mut self) {
        let _ = GRAPHS.remove(self.0);
    }
}

#[derive(Default)]
struct Body {
    nodes: BTreeMap<NodeId, Box<Node>>,
    next_id: NodeId,
    user_objects: Vec<user_object::Reference>,
}

#[derive(Default)]
struct Graph {
    body: Mutex<Body>,
}

impl Body {
    fn node(&mut self, id: NodeId) -> Result<&mut Node> {
        self.nodes
            .get_mut(&id)
            .map(AsMut::as_mut)
            .ok_or(Code::InvalidValue)
    }

    fn handles(&self, ids: &[NodeId]) -> Vec<Handle> {
        let nodes = ids.iter().filter_map(|id| self.nodes.get(id));
        nodes.map(|node| node.handle).collect()
    }

    fn handles_where(&self, wanted: impl Fn(&Node) -> bool) -> Vec<Handle> {
        let nodes = self.nodes.values().filter(|node| wanted(node));
        nodes.map(|node| node.handle).collect()
    }

    /// From and to.
    fn edges(&self) -> impl Iterator<Item = (NodeId, NodeId)> {
        let nodes = self.nodes.iter();
        nodes.flat_map(|(&to, node)| node.dependencies.iter().map(move |&from| (from, to)))
    }

    /// The nodes, each after its dependencies and otherwise as they were made. A cycle is an error.
    fn in_order(&self) -> Result<Vec<&Node>> {
        let mut dependents: FxHashMap<NodeId, Vec<NodeId>> = FxHashMap::default();
        let mut unmet: FxHashMap<NodeId, usize> = FxHashMap::default();
        for (from, to) in self.edges() {
            dependents.entry(from).or_default().push(to);
            *unmet.entry(to).or_default() += 1;
        }
        let roots = self.nodes.keys().filter(|id| !unmet.contains_key(id));
        let mut ready: std::collections::BTreeSet<_> = roots.copied().collect();
        let mut order = Vec::new();
        while let Some(id) = ready.pop_first() {
            order.push(&*self.nodes[&id]);
            for next in dependents.remove(&id).unwrap_or_default() {
                let count = unmet
                    .entry(next)
                    .and_modify(|count| *count -= 1)
                    .or_default();
                ready.extend((*count == 0).then_some(next));
            }
        }
        require(order.len() == self.nodes.len()).map(|()| order)
    }
}

impl Graph {
    fn create() -> Result<(Handle, Arc<Self>)> {
        let graph = Arc::new(Self::default());
        Ok((GRAPHS.insert(graph.clone())?, graph))
    }

    fn add(self: &Arc<Self>, work: Work, dependencies: Vec<NodeId>) -> Result<(NodeId, Handle)> {
        let mut body = self.body.lock();
        let (id, mut node) = (body.next_id, self.make_node(body.next_id, work)?);
        node.dependencies = dependencies;
        node.dependencies.retain(|id| body.nodes.contains_key(id));
        let handle = node.handle;
        body.nodes.insert(id, node);
        body.next_id += 1;
        Ok((id, handle))
    }

    fn make_node(self: &Arc<Self>, id: NodeId, work: Work) -> Result<Box<Node>> {
        let graph = Arc::downgrade(self);
        Ok(Box::new(Node {
            handle: NODES.insert(NodeName { graph, id })?,
            work,
            dependencies: Vec::new(),
            cloned_from: 0,
            argument_pointers: Vec::new(),
        }))
    }

    fn id_of(&self, node: Handle) -> Result<NodeId> {
        let name = NODES.get(node)?;
        require(std::ptr::eq(name.graph.as_ptr(), self)).map(|()| name.id)
    }

    /// A list of distinct nodes of this graph.
    fn ids_of(&self, nodes: In<Handle>, count: usize) -> Result<Vec<NodeId>> {
        let ids = (0..count).map(|index| self.id_of(nodes.at(index)?));
        let ids = ids.collect::<Result<Vec<_>>>()?;
        require(ids.iter().collect::<FxHashSet<_>>().len() == count).map(|()| ids)
    }

    fn edges_of(
        &self,
        from: In<Handle>,
        to: In<Handle>,
        count: usize,
    ) -> Result<Vec<(NodeId, NodeId)>> {
        let edge = |index| Ok((self.id_of(from.at(index)?)?, self.id_of(to.at(index)?)?));
        (0..count).map(edge).collect()
    }

    fn duplicate(&self, depth: usize) -> Result<Handle> {
        require(depth < MAX_NESTING)?;
        let copy = Arc::new(Self::default());
        let original = self.body.lock();
        let mut nodes = BTreeMap::new();
        for (&id, node) in &original.nodes {
            let work = match &node.work.call {
                Call::Graph(child) => child_work(child.0, depth + 1)?,
                _ => node.work.clone(),
            };
            let mut clone = copy.make_node(id, work)?;
            clone.dependencies = node.dependencies.clone();
            clone.cloned_from = node.handle;
            nodes.insert(id, clone);
        }
        *copy.body.lock() = Body {
            nodes,
            next_id: original.next_id,
            user_objects: original.user_objects.clone(),
        };
        GRAPHS.insert(copy)
    }
}

/// A node holds its own copy of a graph.
fn child_work(graph: Handle, depth: usize) -> Result<Work> {
    let child = Child(GRAPHS.get(graph)?.duplicate(depth)?);
    Ok(Work::of(Call::Graph(Arc::new(child))))
}

/// Locks the graph of a node.
fn with_node<T>(node: Handle, visit: impl FnOnce(&mut Body, NodeId) -> Result<T>) -> Result<T> {
    let name = NODES.get(node)?;
    let graph = name.graph.upgrade().ok_or(Code::InvalidValue)?;
    visit(&mut graph.body.lock(), name.id)
}

/// An allocation node. Its memory is allocated now, and is the same in every launch.
pub(crate) fn allocation(device: &Device, size: u64) -> Result<(Work, Address)> {
    let allocation = Arc::new(device.context.allocate(size, MemoryKind::Device)?);
    let address = allocation.address();
    Ok((Work::of(Call::Allocate(allocation)), address))
}

pub(crate) fn release(address: Address) -> Result<Work> {
    let (span, _) = Span::find(address)
        .filter(|&(_, offset)| offset == 0)
        .ok_or(Code::InvalidValue)?;
    Ok(Work::of(Call::Free(span)))
}

/// Its `hipGraphNodeType`, and that type's name.
fn node_type(call: &Call) -> (c_int, &'static str) {
    match call {
        Call::Kernel { .. } => (0, "kernel"),
        Call::Copy(_) => (1, "memcpy"),
        Call::Fill(_) => (2, "memset"),
        Call::Host(_) => (3, "host"),
        Call::Graph(_) => (4, "graph"),
        Call::Empty => (5, "empty"),
        Call::WaitForEvent(..) => (6, "wait for event"),
        Call::RecordEvent(..) => (7, "record event"),
        Call::Allocate(_) => (10, "allocate"),
        Call::Free(_) => (11, "free"),
    }
}

/// With no array, gives the count. With one of `count` entries, fills it, padding with nulls.
fn write_list(array: Out<Handle>, count: Out<usize>, list: &[Handle]) -> Result {
    if array.is_null() {
        return count.write(list.len());
    }
    let capacity = count.read()?;
    array.write_all(
        list.iter()
            .copied()
            .chain(std::iter::repeat(0))
            .take(capacity),
    )?;
    count.write(capacity.min(list.len()))
}

api!(
    fn hipGraphCreate(graph: Out<Handle>, flags: c_uint) -> Result {
        require(flags == 0)?;
        graph.check()?.write(Graph::create()?.0)
    }

    fn hipGraphDestroy(graph: Handle) -> Result {
        GRAPHS.remove(graph).map(drop)
    }

    fn hipGraphClone(clone: Out<Handle>, graph: Handle) -> Result {
        clone.check()?.write(GRAPHS.get(graph)?.duplicate(0)?)
    }

    fn hipGraphNodeFindInClone(node: Out<Handle>, original: Handle, clone: Handle) -> Result {
        require(original != 0)?;
        let found = GRAPHS
            .get(clone)?
            .body
            .lock()
            .handles_where(|node| node.cloned_from == original);
        node.write(*found.first().ok_or(Code::InvalidValue)?)
    }

    fn hipGraphDestroyNode(node: Handle) -> Result {
        with_node(node, |body, id| {
            for other in body.nodes.values_mut() {
                other.dependencies.retain(|&dependency| dependency != id);
            }
            Ok(body.nodes.remove(&id))
        })
        .map(drop)
    }

    fn hipGraphAddDependencies(
        graph: Handle,
        from: In<Handle>,
        to: In<Handle>,
        count: usize,
    ) -> Result {
        let graph = GRAPHS.get(graph)?;
        let mut body = graph.body.lock();
        for (from, to) in graph.edges_of(from, to, count)? {
            let dependencies = &mut body.node(to)?.dependencies;
            require(from != to && !dependencies.contains(&from))?;
            dependencies.push(from);
        }
        Ok(())
    }

    fn hipGraphRemoveDependencies(
        graph: Handle,
        from: In<Handle>,
        to: In<Handle>,
        count: usize,
    ) -> Result {
        let graph = GRAPHS.get(graph)?;
        let mut body = graph.body.lock();
        for (from, to) in graph.edges_of(from, to, count)? {
            let dependencies = &mut body.node(to)?.dependencies;
            require(dependencies.contains(&from))?;
            dependencies.retain(|&dependency| dependency != from);
        }
        Ok(())
    }

    fn hipGraphGetNodes(graph: Handle, nodes: Out<Handle>, count: Out<usize>) -> Result {
        write_list(
            nodes,
            count,
            &GRAPHS.get(graph)?.body.lock().handles_where(|_| true),
        )
    }

    fn hipGraphGetRootNodes(graph: Handle, nodes: Out<Handle>, count: Out<usize>) -> Result {
        let is_root = |node: &Node| node.dependencies.is_empty();
        write_list(
            nodes,
            count,
            &GRAPHS.get(graph)?.body.lock().handles_where(is_root),
        )
    }

    fn hipGraphGetEdges(
        graph: Handle,
        from: Out<Handle>,
        to: Out<Handle>,
        count: Out<usize>,
    ) -> Result {
        require(from.is_null() == to.is_null())?;
        let (graph, capacity) = (GRAPHS.get(graph)?, count.read()?);
        let body = graph.body.lock();
        let (tails, heads): (Vec<_>, Vec<_>) = body.edges().unzip();
        write_list(from, count, &body.handles(&tails))?;
        count.write(capacity)?;
        write_list(to, count, &body.handles(&heads))
    }

    fn hipGraphNodeGetDependencies(node: Handle, nodes: Out<Handle>, count: Out<usize>) -> Result {
        with_node(node, |body, id| {
            let dependencies = body.node(id)?.dependencies.clone();
            write_list(nodes, count, &body.handles(&dependencies))
        })
    }

    fn hipGraphNodeGetDependentNodes(
        node: Handle,
        nodes: Out<Handle>,
        count: Out<usize>,
    ) -> Result {
        with_node(node, |body, id| {
            write_list(
                nodes,
                count,
                &body.handles_where(|other| other.dependencies.contains(&id)),
            )
        })
    }

    fn hipGraphNodeGetType(node: Handle, result: Out<c_int>) -> Result {
        with_node(node, |body, id| {
            result.write(node_type(&body.node(id)?.work.call).0)
        })
    }

    fn hipGraphDebugDotPrint(graph: Handle, path: Text, _flags: c_uint) -> Result {
        let graph = GRAPHS.get(graph)?;
        let body = graph.body.lock();
        let mut text = String::from("digraph dot {\n");
        for (id, node) in &body.nodes {
            let _ = writeln!(text, "  {id} [label=\"{}\"];", node_type(&node.work.call).1);
        }
        for (from, to) in body.edges() {
            let _ = writeln!(text, "  {from} -> {to};");
        }
        std::fs::write(path.to_path()?, text + "}\n").or(Err(Code::OperatingSystem))
    }
);
