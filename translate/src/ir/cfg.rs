//! Block order and dominators.

use super::{Block, Function};

const UNREACHABLE: u32 = u32::MAX;

/// The shape of a function's control-flow graph.
pub struct Cfg {
    order: Vec<Block>,
    rank: Vec<u32>,
    idom: Vec<Block>,
    /// Each block's range in a preorder walk of the dominator tree.
    span: Vec<(u32, u32)>,
}

impl Cfg {
    pub fn new(function: &Function) -> Self {
        let order = reverse_postorder(function);
        let count = function.blocks.len();
        let mut rank = vec![UNREACHABLE; count];
        for (position, block) in order.iter().enumerate() {
            rank[block.index()] = position as u32;
        }
        let mut cfg = Cfg {
            order,
            rank,
            idom: vec![Block::ENTRY; count],
            span: vec![(0, 0); count],
        };
        cfg.find_dominators(function);
        cfg.number_dominator_tree();
        cfg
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
    fn find_dominators(&mut self, function: &Function) {
        let mut seen = vec![false; self.idom.len()];
        seen[0] = true;
        let mut changed = true;
        while changed {
            changed = false;
            for position in 1..self.order.len() {
                let block = self.order[position];
                let preds = function[block]
                    .preds
                    .iter()
                    .copied()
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

fn reverse_postorder(function: &Function) -> Vec<Block> {
    let mut visited = vec![false; function.blocks.len()];
    let mut order = Vec::new();
    let mut stack = vec![(Block::ENTRY, function[Block::ENTRY].terminator.successors())];
    visited[0] = true;
    while let Some((block, successors)) = stack.last_mut() {
        match successors.pop() {
            Some(next) if !visited[next.index()] => {
                visited[next.index()] = true;
                stack.push((next, function[next].terminator.successors()));
            }
            Some(_) => {}
            None => {
                order.push(*block);
                stack.pop();
            }
        }
    }
    order.reverse();
    order
}
