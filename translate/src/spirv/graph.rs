//! A reducible copy of a function's control-flow graph, with its loops and a single exit.
//!
//! A cycle with several entries gets one header, which tests a selector that each entering edge sets.

use crate::ir::{Block, Function, Terminator};
use smallvec::{SmallVec, smallvec};

/// An index into [`Graph::vertices`]. The function's blocks come first, under their own numbers.
pub(super) type VertexId = usize;

/// How deep loops may nest. Drivers have limits of their own not far above it.
pub(super) const MAX_LOOP_DEPTH: usize = 48;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(super) enum Kind {
    Block(Block),
    /// Sets the selector.
    Choose(u32),
    /// Takes its first edge if the selector has this value, and otherwise its second.
    Dispatch(u32),
    Exit,
}

pub(super) struct Vertex {
    pub kind: Kind,
    pub successors: SmallVec<[VertexId; 2]>,
    pub predecessors: SmallVec<[VertexId; 2]>,
    /// The header of the innermost loop around the vertex, not counting a loop that it heads.
    pub outer: Option<VertexId>,
    pub is_header: bool,
}

pub(super) struct Graph {
    pub vertices: Vec<Vertex>,
    /// Scratch marks for the searches: a vertex is marked if it holds the current `epoch`.
    marks: Vec<u32>,
    epoch: u32,
}

impl Graph {
    /// `None` if loops nest deeper than [`MAX_LOOP_DEPTH`].
    pub fn new(function: &Function) -> Option<Self> {
        let mut graph = Graph {
            vertices: Vec::new(),
            marks: Vec::new(),
            epoch: 0,
        };
        for block in function.block_ids() {
            graph.add(Kind::Block(block), None);
        }
        let exit = graph.add(Kind::Exit, None);
        for block in function.block_ids() {
            match function[block].terminator {
                Terminator::Return | Terminator::Trap { .. } => graph.link(block.index(), exit),
                other => other
                    .successors()
                    .iter()
                    .for_each(|to| graph.link(block.index(), to.index())),
            }
        }
        let mut regions = vec![(None, (0..=exit).collect::<Vec<_>>(), 0)];
        while let Some((outer, region, depth)) = regions.pop() {
            for mut cycle in graph.cycles(&region) {
                if depth == MAX_LOOP_DEPTH {
                    return None;
                }
                let header = graph.single_entry(&mut cycle, outer);
                graph.vertices[header].is_header = true;
                cycle.retain(|&vertex| vertex != header);
                for &vertex in &cycle {
                    graph.vertices[vertex].outer = Some(header);
                }
                regions.push((Some(header), cycle, depth + 1));
            }
        }
        Some(graph)
    }

    /// The vertices that the entry reaches, each after its predecessors outside loops it heads.
    pub fn reverse_postorder(&mut self) -> Vec<VertexId> {
        let all: Vec<_> = (0..self.vertices.len()).collect();
        self.mark(&all);
        let mut order = Vec::new();
        self.postorder_from(0, &mut order);
        order.reverse();
        order
    }

    /// The headers of the loops that hold `vertex`, innermost first.
    pub fn loops_around(&self, vertex: VertexId) -> impl Iterator<Item = VertexId> + '_ {
        let own = self.vertices[vertex].is_header.then_some(vertex);
        std::iter::successors(own.or(self.vertices[vertex].outer), |&header| {
            self.vertices[header].outer
        })
    }

    fn add(&mut self, kind: Kind, outer: Option<VertexId>) -> VertexId {
        self.vertices.push(Vertex {
            kind,
            successors: smallvec![],
            predecessors: smallvec![],
            outer,
            is_header: false,
        });
        self.marks.push(0);
        self.vertices.len() - 1
    }

    fn link(&mut self, from: VertexId, to: VertexId) {
        self.vertices[from].successors.push(to);
        self.vertices[to].predecessors.push(from);
    }

    fn mark(&mut self, vertices: &[VertexId]) {
        self.epoch += 1;
        for &vertex in vertices {
            self.marks[vertex] = self.epoch;
        }
    }

    fn is_marked(&self, vertex: VertexId) -> bool {
        self.marks[vertex] == self.epoch
    }

    /// Clears the mark of `vertex`, and says whether it had one.
    fn claim(&mut self, vertex: VertexId) -> bool {
        let was_marked = self.is_marked(vertex);
        self.marks[vertex] = 0;
        was_marked
    }

    fn postorder_from(&mut self, root: VertexId, order: &mut Vec<VertexId>) {
        let mut stack = Vec::new();
        if self.claim(root) {
            stack.push((root, self.vertices[root].successors.clone()));
        }
        while let Some((vertex, successors)) = stack.last_mut() {
            match successors.pop() {
                Some(next) if self.claim(next) => {
                    stack.push((next, self.vertices[next].successors.clone()))
                }
                Some(_) => {}
                None => {
                    order.push(*vertex);
                    stack.pop();
                }
            }
        }
    }

    /// The strongly connected components of `region` that hold a cycle, by Kosaraju's method.
    fn cycles(&mut self, region: &[VertexId]) -> Vec<Vec<VertexId>> {
        let mut order = Vec::new();
        self.mark(region);
        for &vertex in region {
            self.postorder_from(vertex, &mut order);
        }
        self.mark(region);
        let mut cycles = Vec::new();
        for &root in order.iter().rev() {
            if !self.claim(root) {
                continue;
            }
            let mut component = vec![root];
            let mut next = 0;
            while let Some(&vertex) = component.get(next) {
                next += 1;
                let predecessors = self.vertices[vertex].predecessors.clone();
                component.extend(predecessors.into_iter().filter(|&from| self.claim(from)));
            }
            if component.len() > 1 || self.vertices[root].successors.contains(&root) {
                cycles.push(component);
            }
        }
        cycles
    }

    /// The header of `cycle`, which is made and added to it if the cycle has several entries.
    fn single_entry(&mut self, cycle: &mut Vec<VertexId>, outer: Option<VertexId>) -> VertexId {
        self.mark(cycle);
        let is_entry = |&vertex: &VertexId| {
            self.vertices[vertex]
                .predecessors
                .iter()
                .any(|&from| !self.is_marked(from))
        };
        let entries: Vec<_> = cycle.iter().copied().filter(is_entry).collect();
        let [tested @ .., last] = &entries[..] else {
            return cycle[0];
        };
        if tested.is_empty() {
            return *last;
        }
        let tests: Vec<_> = (0..tested.len() as u32)
            .map(|choice| self.add(Kind::Dispatch(choice), outer))
            .collect();
        for (choice, &entry) in entries.iter().enumerate() {
            for from in std::mem::take(&mut self.vertices[entry].predecessors) {
                let choose = self.add(Kind::Choose(choice as u32), outer);
                if self.is_marked(from) {
                    cycle.push(choose);
                }
                for to in self.vertices[from]
                    .successors
                    .iter_mut()
                    .filter(|to| **to == entry)
                {
                    *to = choose;
                }
                self.vertices[choose].predecessors.push(from);
                self.link(choose, tests[0]);
            }
        }
        for (position, &test) in tests.iter().enumerate() {
            self.link(test, tested[position]);
            self.link(test, *tests.get(position + 1).unwrap_or(last));
        }
        cycle.extend(&tests);
        tests[0]
    }
}
