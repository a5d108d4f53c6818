//! Graphs of work: nodes that hold a frontend's description of an operation, and the edges that
//! order them. A [`Schedule`](crate::Schedule) runs them.

pub(crate) mod heap;
pub(crate) mod replay;
pub(crate) mod schedule;

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use crate::{Error, Result};

/// A node of one graph, and of its copies. Later nodes have greater IDs, and none is used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(u64);

type Neighbours = SmallVec<[NodeId; 2]>;

struct Node<T> {
    value: T,
    dependencies: Neighbours,
    dependents: Neighbours,
}

/// Nodes, each of which runs after its dependencies. It may have cycles while it is being built.
pub struct Graph<T> {
    nodes: BTreeMap<NodeId, Node<T>>,
    next_id: u64,
}

impl<T> Default for Graph<T> {
    fn default() -> Self {
        Self {
            nodes: BTreeMap::new(),
            next_id: 0,
        }
    }
}

fn invalid(reason: &str) -> Error {
    Error::InvalidValue(reason.into())
}

impl<T> Graph<T> {
    /// The ID that the next node gets.
    pub fn next_id(&self) -> NodeId {
        NodeId(self.next_id)
    }

    /// Adds a node after `dependencies`, which are distinct nodes of this graph.
    pub fn add(&mut self, value: T, dependencies: &[NodeId]) -> Result<NodeId> {
        let known = dependencies.iter().filter(|id| self.nodes.contains_key(id));
        if known.collect::<FxHashSet<_>>().len() != dependencies.len() {
            return Err(invalid("dependencies must be distinct nodes of the graph"));
        }
        let id = self.next_id();
        for &dependency in dependencies {
            self.node_mut(dependency)?.dependents.push(id);
        }
        let node = Node {
            value,
            dependencies: dependencies.into(),
            dependents: Neighbours::new(),
        };
        self.nodes.insert(id, node);
        self.next_id += 1;
        Ok(id)
    }

    /// Removes a node and its edges.
    pub fn remove(&mut self, id: NodeId) -> Option<T> {
        let node = self.nodes.remove(&id)?;
        for neighbour in node.dependencies.iter().chain(&node.dependents) {
            if let Some(neighbour) = self.nodes.get_mut(neighbour) {
                neighbour.dependencies.retain(|other| *other != id);
                neighbour.dependents.retain(|other| *other != id);
            }
        }
        Some(node.value)
    }

    /// Makes `to` depend on `from`.
    pub fn add_edge(&mut self, from: NodeId, to: NodeId) -> Result<()> {
        if from == to || !self.nodes.contains_key(&from) || self.has_edge(from, to) {
            return Err(invalid("an edge joins two nodes of the graph, once"));
        }
        self.node_mut(to)?.dependencies.push(from);
        self.node_mut(from)?.dependents.push(to);
        Ok(())
    }

    pub fn remove_edge(&mut self, from: NodeId, to: NodeId) -> Result<()> {
        if !self.has_edge(from, to) {
            return Err(invalid("the graph has no such edge"));
        }
        self.node_mut(to)?.dependencies.retain(|id| *id != from);
        self.node_mut(from)?.dependents.retain(|id| *id != to);
        Ok(())
    }

    fn has_edge(&self, from: NodeId, to: NodeId) -> bool {
        // One end of a fork or a join has many edges, and the other few.
        match (self.dependents(from), self.dependencies(to)) {
            (outgoing, incoming) if outgoing.len() < incoming.len() => outgoing.contains(&to),
            (_, incoming) => incoming.contains(&from),
        }
    }

    fn node_mut(&mut self, id: NodeId) -> Result<&mut Node<T>> {
        let node = self.nodes.get_mut(&id);
        node.ok_or_else(|| invalid("the graph has no such node"))
    }

    pub fn get(&self, id: NodeId) -> Option<&T> {
        self.nodes.get(&id).map(|node| &node.value)
    }

    pub fn get_mut(&mut self, id: NodeId) -> Option<&mut T> {
        self.nodes.get_mut(&id).map(|node| &mut node.value)
    }

    /// The nodes, as they were made.
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = (NodeId, &T)> {
        self.nodes.iter().map(|(&id, node)| (id, &node.value))
    }

    pub fn into_values(self) -> impl Iterator<Item = T> {
        self.nodes.into_values().map(|node| node.value)
    }

    pub fn dependencies(&self, id: NodeId) -> &[NodeId] {
        self.nodes.get(&id).map_or(&[], |node| &node.dependencies)
    }

    pub fn dependents(&self, id: NodeId) -> &[NodeId] {
        self.nodes.get(&id).map_or(&[], |node| &node.dependents)
    }

    /// From and to.
    pub fn edges(&self) -> impl Iterator<Item = (NodeId, NodeId)> {
        let nodes = self.nodes.iter();
        nodes.flat_map(|(&from, node)| node.dependents.iter().map(move |&to| (from, to)))
    }

    /// The nodes, each after its dependencies and otherwise as they were made. A cycle is an error.
    pub fn in_order(&self) -> Result<Vec<(NodeId, &T)>> {
        let mut met: FxHashMap<NodeId, usize> = FxHashMap::default();
        let roots = self.nodes.iter().filter(|(_, n)| n.dependencies.is_empty());
        let mut ready: BTreeSet<_> = roots.map(|(&id, _)| id).collect();
        let mut order = Vec::with_capacity(self.nodes.len());
        while let Some(id) = ready.pop_first() {
            let node = &self.nodes[&id];
            order.push((id, &node.value));
            for &next in &node.dependents {
                let count = met.entry(next).or_default();
                *count += 1;
                if *count == self.dependencies(next).len() {
                    ready.insert(next);
                }
            }
        }
        if order.len() < self.nodes.len() {
            return Err(invalid("the graph has a cycle"));
        }
        Ok(order)
    }

    /// `nodes`, and all that come before them.
    pub fn ancestors(&self, nodes: &[NodeId]) -> FxHashSet<NodeId> {
        let (mut seen, mut open) = (FxHashSet::default(), nodes.to_vec());
        while let Some(id) = open.pop() {
            if seen.insert(id) {
                open.extend(self.dependencies(id));
            }
        }
        seen
    }

    /// A graph with the same IDs and edges, and other values.
    pub fn try_map<U, E>(
        &self,
        mut convert: impl FnMut(NodeId, &T) -> Result<U, E>,
    ) -> Result<Graph<U>, E> {
        let nodes = self.nodes.iter().map(|(&id, node)| {
            let copy = Node {
                value: convert(id, &node.value)?,
                dependencies: node.dependencies.clone(),
                dependents: node.dependents.clone(),
            };
            Ok((id, copy))
        });
        Ok(Graph {
            nodes: nodes.collect::<Result<_, E>>()?,
            next_id: self.next_id,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn order(graph: &Graph<char>) -> Result<String> {
        Ok(graph.in_order()?.into_iter().map(|(_, &c)| c).collect())
    }

    #[test]
    fn edges_order_nodes_and_go_with_them() -> Result<()> {
        let mut graph = Graph::default();
        let a = graph.add('a', &[])?;
        let b = graph.add('b', &[a])?;
        let c = graph.add('c', &[])?;
        assert!(graph.add('d', &[a, a]).is_err());
        graph.add_edge(c, a)?;
        assert!(graph.add_edge(c, a).is_err() && graph.add_edge(c, c).is_err());
        assert_eq!(order(&graph)?, "cab");
        assert_eq!(graph.ancestors(&[a]), [a, c].into_iter().collect());

        graph.add_edge(b, c)?;
        assert!(order(&graph).is_err());
        assert_eq!(graph.remove(a), Some('a'));
        assert_eq!(graph.edges().collect::<Vec<_>>(), [(b, c)]);
        assert!(graph.add('e', &[a]).is_err() && graph.remove_edge(c, b).is_err());
        assert_eq!(order(&graph)?, "bc");
        Ok(())
    }
}
