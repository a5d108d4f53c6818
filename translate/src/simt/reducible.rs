//! A reducible copy of a function's control-flow graph, with its loops and a single exit.
//!
//! A cycle with several entries gets one header, which tests a selector that each entering edge sets.

use smallvec::{SmallVec, smallvec};

use crate::analysis::{Cfg, Loops};
use crate::ir::{Block, Function};

/// How deep loops may nest. Drivers have limits of their own not far above it.
pub(crate) const MAX_LOOP_DEPTH: usize = 48;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum Kind {
    Block(Block),
    /// Sets the selector.
    Choose(u32),
    /// Takes its first edge if the selector has this value, and otherwise its second.
    Dispatch(u32),
    Exit,
}

/// Its vertices are numbered as blocks are. The function's own come first, under their own numbers.
pub(crate) struct Graph {
    kinds: Vec<Kind>,
    pub cfg: Cfg,
    pub loops: Loops,
}

impl Graph {
    /// `None` if loops nest deeper than [`MAX_LOOP_DEPTH`].
    pub fn new(function: &Function) -> Option<Self> {
        let exit = Block(function.blocks.len() as u32);
        let mut vertices = Vertices::default();
        for block in function.block_ids() {
            let successors = Some(function[block].terminator.successors());
            let successors = successors.filter(|it| !it.is_empty());
            vertices.add(Kind::Block(block), successors.unwrap_or(smallvec![exit]));
        }
        vertices.add(Kind::Exit, smallvec![]);
        let graph = vertices.analysed();
        let loops = graph.loops.all();
        if loops.iter().any(|it| it.depth > MAX_LOOP_DEPTH) {
            return None;
        }
        for irreducible in loops.iter().filter(|it| it.entries.len() > 1) {
            vertices.add_dispatcher(&irreducible.entries, &graph.cfg);
        }
        match vertices.kinds.len() == graph.kinds.len() {
            true => Some(graph),
            false => Some(vertices.analysed()),
        }
    }

    pub fn kind(&self, vertex: Block) -> Kind {
        self.kinds[vertex.index()]
    }

    pub fn is_header(&self, vertex: Block) -> bool {
        (self.loops.innermost(vertex)).is_some_and(|it| it.header() == vertex)
    }
}

#[derive(Default)]
struct Vertices {
    kinds: Vec<Kind>,
    successors: Vec<SmallVec<[Block; 2]>>,
}

impl Vertices {
    fn add(&mut self, kind: Kind, successors: SmallVec<[Block; 2]>) -> Block {
        self.kinds.push(kind);
        self.successors.push(successors);
        Block(self.kinds.len() as u32 - 1)
    }

    fn analysed(&self) -> Graph {
        let cfg = Cfg::from_successors(self.successors.clone());
        Graph {
            kinds: self.kinds.clone(),
            loops: Loops::new(&cfg),
            cfg,
        }
    }

    /// Leads every edge into one of `entries` through a new header.
    fn add_dispatcher(&mut self, entries: &[Block], cfg: &Cfg) {
        let choices = (0..entries.len() as u32).zip(entries);
        let mut header = entries[entries.len() - 1];
        for (choice, &entry) in choices.clone().rev().skip(1) {
            header = self.add(Kind::Dispatch(choice), smallvec![entry, header]);
        }
        for (choice, &entry) in choices {
            for from in cfg.predecessors(entry) {
                let choose = self.add(Kind::Choose(choice), smallvec![header]);
                let targets = self.successors[from.index()].iter_mut();
                targets
                    .filter(|to| **to == entry)
                    .for_each(|to| *to = choose);
            }
        }
    }
}
