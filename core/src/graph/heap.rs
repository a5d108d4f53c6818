//! Where a graph's allocation nodes put their memory. An address is fixed when its node is made, and
//! may be one that an ancestor of the node frees.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Graph, NodeId};
use crate::{ALLOCATION_ALIGNMENT, Address, Allocation, Context, MemoryKind, Result};

/// A search for the frees before a node stops at this many of the latest allocation nodes.
const REMEMBERED: usize = 16;

/// Device memory that the allocation nodes of one graph share.
pub struct Chunk {
    pub allocation: Arc<Allocation>,
}

impl Chunk {
    fn new(context: &Arc<Context>, size: u64) -> Result<Arc<Self>> {
        let allocation = context.allocate(size, MemoryKind::Device)?.into();
        context.graph_memory().add(size);
        Ok(Arc::new(Self { allocation }))
    }

    fn context(&self) -> &Arc<Context> {
        &self.allocation.span().context
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        let size = self.allocation.size();
        self.context().graph_memory().subtract(size);
    }
}

/// An allocation node's memory.
pub struct Placement {
    pub chunk: Arc<Chunk>,
    pub address: Address,
    /// The free nodes of the memory's earlier users. The node must follow them, whatever becomes of
    /// the graph's edges.
    pub after: Vec<NodeId>,
}

/// Part of a chunk, from the address by which it is kept.
#[derive(Clone)]
struct Part {
    chunk: Arc<Chunk>,
    end: Address,
    freed_by: Option<NodeId>,
}

/// The memory of one graph.
#[derive(Default)]
pub struct Heap {
    vacant: BTreeMap<Address, Part>,
    used: FxHashMap<Address, Part>,
    /// Recent allocation nodes, each with the frees of vacant parts that come before it.
    recent: VecDeque<(NodeId, FxHashSet<NodeId>)>,
}

impl Heap {
    /// Finds `size` bytes for `node`, the newest of `graph`.
    pub fn allocate<T>(
        &mut self,
        graph: &Graph<T>,
        node: NodeId,
        context: &Arc<Context>,
        size: u64,
    ) -> Result<Placement> {
        let frees = self.frees_before(graph, node);
        let gaps = self.gaps(context, &frees);
        let length = |gap: &Range<Address>| gap.end - gap.start;
        let fitting = gaps.iter().filter(|gap| size > 0 && length(gap) >= size);
        let gap = match fitting.min_by_key(|gap| length(gap)) {
            Some(gap) => gap.clone(),
            None => self.grow(context, size, gaps.iter().any(|gap| length(gap) > size / 2))?,
        };
        if self.recent.len() == REMEMBERED {
            self.recent.pop_front();
        }
        self.recent.push_back((node, frees));
        let end = gap.start + size.next_multiple_of(ALLOCATION_ALIGNMENT);
        Ok(self.occupy(gap.start..end.min(gap.end)))
    }

    /// Notes a free node. Memory that is not this graph's is ignored.
    pub fn free(&mut self, node: NodeId, address: Address) {
        // Using the memory again would hide its true size from the checker, and any use after this.
        if let Some(part) = self.used.remove(&address)
            && !part.chunk.context().quarantines_memory()
        {
            let freed_by = Some(node);
            self.vacant.insert(address, Part { freed_by, ..part });
        }
    }

    /// Those of the vacant parts' frees that are ancestors of `node`.
    fn frees_before<T>(&self, graph: &Graph<T>, node: NodeId) -> FxHashSet<NodeId> {
        let frees = || self.vacant.values().filter_map(|part| part.freed_by);
        let Some(oldest) = frees().min() else {
            return FxHashSet::default();
        };
        let (mut seen, mut open, mut known) = (FxHashSet::default(), vec![node], Vec::new());
        while let Some(id) = open.pop() {
            if id >= oldest && seen.insert(id) {
                match self.recent.iter().find(|(recent, _)| *recent == id) {
                    Some((_, frees)) => known.push(frees),
                    None => open.extend(graph.dependencies(id)),
                }
            }
        }
        let is_before = |id: &NodeId| seen.contains(id) || known.iter().any(|set| set.contains(id));
        frees().filter(is_before).collect()
    }

    /// The ranges that a node after `frees` may use.
    fn gaps(&self, context: &Arc<Context>, frees: &FxHashSet<NodeId>) -> Vec<Range<Address>> {
        let mut gaps: Vec<Range<Address>> = Vec::new();
        for (&start, part) in &self.vacant {
            let is_usable = Arc::ptr_eq(part.chunk.context(), context)
                && part.freed_by.is_none_or(|free| frees.contains(&free));
            let is_inside = start != part.chunk.allocation.address();
            match gaps.last_mut() {
                _ if !is_usable => {}
                Some(last) if last.end == start && is_inside => last.end = part.end,
                _ => gaps.push(start..part.end),
            }
        }
        gaps
    }

    /// Adds a chunk. If sizes are creeping up, it has room for the next ones, so that the chunks
    /// which they leave behind add up to no more than the last.
    fn grow(&mut self, context: &Arc<Context>, size: u64, creeps: bool) -> Result<Range<Address>> {
        let roomy = creeps.then(|| Chunk::new(context, size.saturating_mul(2)).ok());
        let chunk = (roomy.flatten()).map_or_else(|| Chunk::new(context, size), Ok)?;
        let start = chunk.allocation.address();
        let (end, freed_by) = (start + chunk.allocation.size(), None);
        let whole = Part {
            chunk,
            end,
            freed_by,
        };
        self.vacant.insert(start, whole);
        Ok(start..end)
    }

    /// `range` starts a gap, and lies within it.
    fn occupy(&mut self, range: Range<Address>) -> Placement {
        let chunk = self.vacant[&range.start].chunk.clone();
        let parts: Vec<_> = self.vacant.extract_if(range.clone(), |_, _| true).collect();
        let after = parts.iter().filter_map(|(_, part)| part.freed_by).collect();
        if let Some((_, rest)) = parts.last().filter(|(_, part)| part.end > range.end) {
            self.vacant.insert(range.end, rest.clone());
        }
        let used = Part {
            chunk: chunk.clone(),
            end: range.end,
            freed_by: None,
        };
        self.used.insert(range.start, used);
        Placement {
            chunk,
            address: range.start,
            after,
        }
    }
}
