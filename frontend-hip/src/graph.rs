//! The handles of graphs and their nodes, and the calls that read and change their edges.

pub(crate) mod attributes;
pub(crate) mod capture;
mod dot;
mod exec;
pub(crate) mod memory;
mod nodes;
mod plan;
mod steps;
mod user_object;

use std::ffi::{c_int, c_uint};
use std::sync::{Arc, Weak};

use ironstone_core::NodeId;
use parking_lot::Mutex;

use crate::abi::{Handle, In, Out, Table, Tag, require};
use crate::error::{Code, Result};
use crate::work::{Call, Work};

static GRAPHS: Table<Graph> = Table::new(Tag::Graph, Code::InvalidValue);
static NODES: Table<NodeName> = Table::new(Tag::Node, Code::InvalidValue);

/// A graph may hold graphs to this depth. Nothing recurses over them.
const MAX_NESTING: usize = 10_000;

/// What a `hipGraphNode_t` stands for.
struct NodeName {
    graph: Weak<Graph>,
    id: NodeId,
}

struct Node {
    handle: Handle,
    work: Work,
    attributes: attributes::KernelAttributes,
    cloned_from: Handle,
    /// The free nodes whose memory an allocation node has taken over.
    after_frees: Vec<NodeId>,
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
        let mut doomed = vec![self.0];
        while let Some(handle) = doomed.pop() {
            let Some(graph) = GRAPHS.remove(handle).ok().and_then(Arc::into_inner) else {
                continue;
            };
            // Taking the children's handles keeps their own drops from recursing.
            for mut node in graph.body.into_inner().nodes.into_values() {
                if let Call::Graph(child) = &mut node.work.call {
                    doomed.extend(Arc::get_mut(child).map(|child| std::mem::take(&mut child.0)));
                }
            }
        }
    }
}

#[derive(Default)]
struct Body {
    /// Boxed, since the application holds pointers to a node's arguments.
    nodes: ironstone_core::Graph<Box<Node>>,
    heap: ironstone_core::Heap,
    user_objects: Vec<user_object::Reference>,
    /// Alive while an executable graph has this graph's own memory.
    memory_user: Weak<()>,
}

#[derive(Default)]
struct Graph {
    body: Mutex<Body>,
    /// How many graphs it is inside.
    depth: usize,
}

impl Body {
    fn node(&mut self, id: NodeId) -> Result<&mut Node> {
        Ok(self.nodes.get_mut(id).ok_or(Code::InvalidValue)?)
    }

    fn handles(&self, ids: &[NodeId]) -> Vec<Handle> {
        let nodes = ids.iter().filter_map(|&id| self.nodes.get(id));
        nodes.map(|node| node.handle).collect()
    }
}

impl Graph {
    fn create() -> Result<(Handle, Arc<Self>)> {
        let graph = Arc::new(Self::default());
        Ok((GRAPHS.insert(graph.clone())?, graph))
    }

    fn add(self: &Arc<Self>, work: Work, dependencies: &[NodeId]) -> Result<(NodeId, Handle)> {
        check(&work)?;
        let work = self.nested(work)?;
        let mut body = self.body.lock();
        let freed = match work.call {
            Call::Free(address) => Some(address),
            _ => None,
        };
        let node = self.make_node(body.nodes.next_id(), work)?;
        let handle = node.handle;
        let id = body.nodes.add(node, dependencies)?;
        if let Some(address) = freed {
            body.heap.free(id, address);
        }
        Ok((id, handle))
    }

    /// A child graph is made for the top level, and must fit the limit at this graph's depth too.
    fn nested(&self, work: Work) -> Result<Work> {
        match &work.call {
            Call::Graph(child) if self.depth > 0 => child_work(child.0, self.depth + 1),
            _ => Ok(work),
        }
    }

    fn make_node(self: &Arc<Self>, id: NodeId, work: Work) -> Result<Box<Node>> {
        let graph = Arc::downgrade(self);
        Ok(Box::new(Node {
            handle: NODES.insert(NodeName { graph, id })?,
            attributes: attributes::KernelAttributes::of(&work),
            work,
            cloned_from: 0,
            after_frees: Vec::new(),
            argument_pointers: Vec::new(),
        }))
    }

    fn id_of(&self, node: Handle) -> Result<NodeId> {
        let name = NODES.get(node)?;
        require(std::ptr::eq(name.graph.as_ptr(), self)).map(|()| name.id)
    }

    fn ids_of(&self, nodes: In<Handle>, count: usize) -> Result<Vec<NodeId>> {
        (0..count).map(|i| self.id_of(nodes.at(i)?)).collect()
    }

    /// Adds or removes edges, once all their ends are known to be this graph's.
    fn change_edges(
        &self,
        [from, to]: [In<Handle>; 2],
        count: usize,
        change: impl Fn(&mut Body, NodeId, NodeId) -> ironstone_core::Result<()>,
    ) -> Result {
        let (from, to) = (self.ids_of(from, count)?, self.ids_of(to, count)?);
        let (mut body, mut edges) = (self.body.lock(), from.into_iter().zip(to));
        Ok(edges.try_for_each(|(from, to)| change(&mut body, from, to))?)
    }

    /// Copies a graph, and those within it, for a place `depth` graphs deep.
    fn duplicate(original: Handle, depth: usize) -> Result<Child> {
        let begin = |original: Handle, depth: usize, pending: &mut Vec<_>| {
            require(depth < MAX_NESTING)?;
            let body = Mutex::default();
            let copy = Arc::new(Self { body, depth });
            pending.push((GRAPHS.get(original)?, copy.clone()));
            GRAPHS.insert(copy).map(Child)
        };
        let mut pending = Vec::new();
        let outermost = begin(original, depth, &mut pending)?;
        while let Some((original, copy)) = pending.pop() {
            let original = original.body.lock();
            let nodes = original.nodes.try_map(|id, node| -> Result<_> {
                let work = match &node.work.call {
                    Call::Graph(child) => begin(child.0, copy.depth + 1, &mut pending)?.into(),
                    _ => node.work.clone(),
                };
                let mut clone = copy.make_node(id, work)?;
                (clone.attributes, clone.cloned_from) = (node.attributes, node.handle);
                clone.after_frees.clone_from(&node.after_frees);
                Ok(clone)
            })?;
            *copy.body.lock() = Body {
                nodes,
                user_objects: original.user_objects.clone(),
                ..Body::default()
            };
        }
        Ok(outermost)
    }
}

impl From<Child> for Work {
    fn from(child: Child) -> Self {
        Self::of(Call::Graph(Arc::new(child)))
    }
}

/// A node's copy or fill is checked when it is given, long before it runs.
fn check(work: &Work) -> Result {
    let context = &crate::device::Device::current()?.context;
    Ok(work.operation.check_ranges(context)?)
}

/// A node holds its own copy of a graph.
fn child_work(graph: Handle, depth: usize) -> Result<Work> {
    Graph::duplicate(graph, depth).map(Work::from)
}

/// Locks the graph of a node.
fn with_node<T>(node: Handle, visit: impl FnOnce(&mut Body, NodeId) -> Result<T>) -> Result<T> {
    let name = NODES.get(node)?;
    let graph = name.graph.upgrade().ok_or(Code::InvalidValue)?;
    visit(&mut graph.body.lock(), name.id)
}

/// Its `hipGraphNodeType`, and that type's name.
fn node_type(call: &Call) -> (c_int, &'static str) {
    match call {
        Call::Kernel { .. } => (0, "KERNEL"),
        Call::Copy(_) => (1, "MEMCPY"),
        Call::Fill(_) => (2, "MEMSET"),
        Call::Host(_) => (3, "HOST"),
        Call::Graph(_) => (4, "GRAPH"),
        Call::Empty => (5, "EMPTY"),
        Call::WaitForEvent(..) => (6, "EVENT_WAIT"),
        Call::RecordEvent(..) => (7, "EVENT_RECORD"),
        Call::Allocate(_) => (10, "MEM_ALLOC"),
        Call::Free(_) => (11, "MEM_FREE"),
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
        require(graph != 0)?;
        GRAPHS.remove(graph).map(drop).or(Err(Code::IllegalState))
    }

    fn hipGraphClone(clone: Out<Handle>, graph: Handle) -> Result {
        let mut copy = clone.check().and_then(|_| Graph::duplicate(graph, 0))?;
        clone.write(std::mem::take(&mut copy.0))
    }

    fn hipGraphNodeFindInClone(node: Out<Handle>, original: Handle, clone: Handle) -> Result {
        let (id, clone) = (NODES.get(original)?.id, GRAPHS.get(clone)?);
        let mut body = clone.body.lock();
        let found = body.node(id)?;
        require(found.cloned_from == original)?;
        node.write(found.handle)
    }

    fn hipGraphDestroyNode(node: Handle) -> Result {
        let removed = with_node(node, |body, id| {
            if body.node(id)?.work.call.is_about_memory() {
                return Err(Code::NotSupported);
            }
            Ok(body.nodes.remove(id))
        });
        removed.map(drop)
    }

    fn hipGraphAddDependencies(
        graph: Handle,
        from: In<Handle>,
        to: In<Handle>,
        count: usize,
    ) -> Result {
        let add = |body: &mut Body, from, to| body.nodes.add_edge(from, to);
        GRAPHS.get(graph)?.change_edges([from, to], count, add)
    }

    fn hipGraphRemoveDependencies(
        graph: Handle,
        from: In<Handle>,
        to: In<Handle>,
        count: usize,
    ) -> Result {
        let remove = |body: &mut Body, from, to| body.nodes.remove_edge(from, to);
        GRAPHS.get(graph)?.change_edges([from, to], count, remove)
    }

    fn hipGraphGetNodes(graph: Handle, nodes: Out<Handle>, count: Out<usize>) -> Result {
        let graph = GRAPHS.get(graph)?;
        let body = graph.body.lock();
        let all = body.nodes.nodes().map(|(_, node)| node.handle);
        write_list(nodes, count, &all.collect::<Vec<_>>())
    }

    fn hipGraphGetRootNodes(graph: Handle, nodes: Out<Handle>, count: Out<usize>) -> Result {
        let graph = GRAPHS.get(graph)?;
        let body = graph.body.lock();
        let is_root = |&(id, _): &(NodeId, _)| body.nodes.dependencies(id).is_empty();
        let roots = body.nodes.nodes().filter(is_root);
        let roots: Vec<_> = roots.map(|(_, node)| node.handle).collect();
        write_list(nodes, count, &roots)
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
        let (tails, heads): (Vec<_>, Vec<_>) = body.nodes.edges().unzip();
        write_list(from, count, &body.handles(&tails))?;
        count.write(capacity)?;
        write_list(to, count, &body.handles(&heads))
    }

    fn hipGraphNodeGetDependencies(node: Handle, nodes: Out<Handle>, count: Out<usize>) -> Result {
        with_node(node, |body, id| {
            write_list(nodes, count, &body.handles(body.nodes.dependencies(id)))
        })
    }

    fn hipGraphNodeGetDependentNodes(
        node: Handle,
        nodes: Out<Handle>,
        count: Out<usize>,
    ) -> Result {
        with_node(node, |body, id| {
            write_list(nodes, count, &body.handles(body.nodes.dependents(id)))
        })
    }

    fn hipGraphNodeGetType(node: Handle, result: Out<c_int>) -> Result {
        with_node(node, |body, id| {
            result.write(node_type(&body.node(id)?.work.call).0)
        })
    }
);
