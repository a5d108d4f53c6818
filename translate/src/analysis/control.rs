//! Post-dominators, and which branches decide whether a block runs.
//!
//! A path that ends in a trap does not count: the dispatch fails, whatever else it has done.

use smallvec::SmallVec;

use super::Cfg;
use crate::ir::{Block, Function, Terminator};

pub struct Control {
    joins: Vec<Option<Block>>,
    controllers: Vec<SmallVec<[Block; 2]>>,
}

impl Control {
    pub fn new(function: &Function) -> Self {
        // The reversed graph starts at a block of its own, which leads to every return.
        let shifted = |block: Block| Block(block.0 + 1);
        let returns =
            (function.block_ids()).filter(|&it| function[it].terminator == Terminator::Return);
        let preds =
            (function.blocks.iter()).map(|data| data.preds.iter().copied().map(shifted).collect());
        let exit = std::iter::once(returns.map(shifted).collect());
        let reversed = Cfg::from_successors(exit.chain(preds).collect());
        let join = |block: Block| reversed.idom(shifted(block)).0.checked_sub(1).map(Block);

        let mut controllers = vec![SmallVec::new(); function.blocks.len()];
        for branch in function.block_ids() {
            for next in function[branch].terminator.successors() {
                let onward = std::iter::successors(Some(next), |&block| join(block));
                for block in onward.take_while(|&block| Some(block) != join(branch)) {
                    controllers[block.index()].push(branch);
                }
            }
        }
        Control {
            joins: function.block_ids().map(join).collect(),
            controllers,
        }
    }

    /// The immediate post-dominator: where the paths from `block` meet, unless they end apart.
    pub fn join(&self, block: Block) -> Option<Block> {
        self.joins[block.index()]
    }

    /// The blocks whose branches `block` is directly control dependent on.
    pub fn controllers(&self, block: Block) -> &[Block] {
        &self.controllers[block.index()]
    }
}
