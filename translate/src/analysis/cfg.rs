//! Block order and dominators.

use smallvec::SmallVec;

use crate::ir::{Block, Function};

const UNREACHABLE: u32 = u32::MAX;

type Edges = SmallVec<[Block; 2]>;

/// A control-flow graph whose entry is block 0.
pub struct Cfg {
    successors: Vec<Edges>,
    /// Only the reachable ones.
    predecessors: Vec<Edges>,
    order: Vec<Block>,
    rank: Vec<u32>,
    idom: Vec<Block>,
    /// Each block's range in a preorder walk of the dominator tree.
    span: Vec<(u32, u32)>,
}

impl Cfg {
    pub fn new(function: &Function) -> Self {
        let blocks = function.blocks.iter();
        Self::from_successors(blocks.map(|data| data.terminator.successors()).collect())
    }

    pub fn from_successors(successors: Vec<Edges>) -> Self {
        let count = successors.len();
        let mut cfg = Cfg {
            successors,
            predecessors: vec![Edges::new(); count],
            order: Vec::new(),
            rank: vec![UNREACHABLE; count],
            idom: vec![Block::ENTRY; count],
            span: vec![(0, 0); count],
        };
        let mut order = Vec::new();
        cfg.postorder_from(Block::ENTRY, &mut vec![true; count], &mut order);
        order.reverse();
        for (position, &block) in (0..).zip(&order) {
            cfg.rank[block.index()] = position;
            for next in &cfg.successors[block.index()] {
                cfg.predecessors[next.index()].push(block);
            }
        }
        cfg.order = order;
        cfg.find_dominators();
        cfg.number_dominator_tree();
        cfg
    }

    pub fn block_count(&self) -> usize {
        self.successors.len()
    }

    pub fn successors(&self, block: Block) -> &[Block] {
        &self.successors[block.index()]
    }

    /// The reachable ones, in reverse postorder.
    pub fn predecessors(&self, block: Block) -> &[Block] {
        &self.predecessors[block.index()]
    }

    /// A block's place in [`Self::order`].
    pub fn rank(&self, block: Block) -> u32 {
        self.rank[block.index()]
    }

    /// The reachable blocks, in reverse postorder.
    pub fn order(&self) -> &[Block] {
        &self.order
    }

    /// The reachable blocks, each directly followed by all that it dominates.
    pub fn preorder(&self) -> Vec<Block> {
        let mut blocks = self.order.clone();
        blocks.sort_by_key(|block| self.span[block.index()].0);
        blocks
    }

    pub fn is_reachable(&self, block: Block) -> bool {
        self.rank[block.index()] != UNREACHABLE
    }

    /// The immediate dominator. That of the entry block is itself.
    pub fn idom(&self, block: Block) -> Block {
        self.idom[block.index()]
    }

    /// Whether every path to `block` passes `dominator`. A block dominates itself.
    pub fn dominates(&self, dominator: Block, block: Block) -> bool {
        let (start, end) = self.span[dominator.index()];
        (start..end).contains(&self.span[block.index()].0)
    }

    /// Whether the edge closes a cycle. The loop is reducible if `to` also dominates `from`.
    pub fn is_back_edge(&self, from: Block, to: Block) -> bool {
        self.rank[from.index()] >= self.rank[to.index()]
    }

    pub fn has_back_edge(&self, to: Block) -> bool {
        (self.predecessors(to).iter()).any(|&from| self.is_back_edge(from, to))
    }

    /// Whether a cycle through `to` can be entered without passing it.
    pub fn has_irreducible_back_edge(&self, to: Block) -> bool {
        let mut preds = self.predecessors(to).iter();
        preds.any(|&from| self.is_back_edge(from, to) && !self.dominates(to, from))
    }

    /// Appends the open blocks that `root` reaches through such, and closes them.
    pub(super) fn postorder_from(&self, root: Block, is_open: &mut [bool], order: &mut Vec<Block>) {
        let mut enter = |block: Block| {
            std::mem::take(&mut is_open[block.index()])
                .then(|| (block, self.successors(block).iter()))
        };
        let mut stack = Vec::from_iter(enter(root));
        while let Some((block, successors)) = stack.last_mut() {
            if let Some(&next) = successors.next_back() {
                stack.extend(enter(next));
            } else {
                order.push(*block);
                stack.pop();
            }
        }
    }

    /// The lowest block that dominates both.
    pub fn common_dominator(&self, mut a: Block, mut b: Block) -> Block {
        while a != b {
            if self.rank[a.index()] > self.rank[b.index()] {
                a = self.idom(a);
            } else {
                b = self.idom(b);
            }
        }
        a
    }

    /// Cooper, Harvey and Kennedy's iteration.
    fn find_dominators(&mut self) {
        let mut seen = vec![false; self.idom.len()];
        seen[0] = true;
        let mut changed = true;
        while changed {
            changed = false;
            for position in 1..self.order.len() {
                let block = self.order[position];
                // Latest first, so that the walks up the tree add up to one.
                let preds = (self.predecessors(block).iter().rev().copied())
                    .filter(|pred| seen[pred.index()]);
                let idom = preds
                    .reduce(|a, b| self.common_dominator(a, b))
                    .unwrap_or(Block::ENTRY);
                changed |= !seen[block.index()] || idom != self.idom(block);
                seen[block.index()] = true;
                self.idom[block.index()] = idom;
            }
        }
    }

    fn number_dominator_tree(&mut self) {
        let mut size = vec![1; self.idom.len()];
        for &block in self.order[1..].iter().rev() {
            size[self.idom(block).index()] += size[block.index()];
        }
        let mut next_free = vec![1; self.idom.len()];
        self.span[0] = (0, size[0]);
        for &block in &self.order[1..] {
            let parent = self.idom[block.index()].index();
            let start = next_free[parent];
            next_free[parent] += size[block.index()];
            next_free[block.index()] = start + 1;
            self.span[block.index()] = (start, start + size[block.index()]);
        }
    }
}
