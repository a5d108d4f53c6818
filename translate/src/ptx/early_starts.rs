//! Lets a kernel be launched while the one before it in its stream is ending.
//!
//! Each kernel first waits until that one has ended and its writes are seen, so only the launch overlaps.

use super::writer::{Writer, put};
use crate::Context;
use crate::ir::{Block, Op};

pub(super) struct EarlyStarts {
    is_on: bool,
    /// The block from whose start the next kernel may be launched. A workgroup's end allows that too.
    release: Option<Block>,
}

impl EarlyStarts {
    /// The next kernel's idle threads take room from other streams. So it is released only once no
    /// loop lies ahead, and never by a kernel that `may_wait` for those streams.
    pub fn new(cx: &Context, is_on: bool, may_wait: bool) -> Self {
        let (function, cfg, loops) = (cx.function(), cx.cfg(), cx.loops());
        let mut reaches_loop = vec![false; function.blocks.len()];
        for &block in cfg.order().iter().rev() {
            reaches_loop[block.index()] = loops.is_in_loop(block)
                || cfg
                    .successors(block)
                    .iter()
                    .any(|it| reaches_loop[it.index()]);
        }
        // Where threads may be apart, it would keep `ptxas` from using its uniform registers.
        let are_together = |block: Block| {
            block == Block::ENTRY
                || function[block]
                    .body
                    .iter()
                    .any(|&it| matches!(function[it].op, Op::Barrier | Op::Shuffle))
        };
        let mut past_loops = cfg
            .order()
            .iter()
            .copied()
            .filter(|it| !may_wait && !reaches_loop[it.index()]);
        let release = past_loops.find(|&it| are_together(it));
        EarlyStarts { is_on, release }
    }

    pub fn emit_at_start_of(&self, w: &Writer, block: Block) {
        if self.is_on && block == Block::ENTRY {
            put!(w, "griddepcontrol.wait");
        }
        if self.is_on && self.release == Some(block) {
            put!(w, "griddepcontrol.launch_dependents");
        }
    }
}
