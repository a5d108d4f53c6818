//! Lets a kernel be launched while the one before it in its stream is ending, on Hopper and later.
//!
//! Each kernel first waits until that one has ended and its writes are seen, so only the launch overlaps.

use super::Target;
use super::writer::{Class, Operand, Writer, int, put};
use crate::Context;
use crate::ir::{Block, Op};

/// It delays each workgroup a little, which in a larger grid adds up to more than a launch.
const MOST_WORKGROUPS: u32 = 1 << 14;

/// The most workgroups of a launch that starts early.
pub(super) fn most_workgroups(target: Target) -> u32 {
    if target.architecture() >= Target::HOPPER.capability {
        MOST_WORKGROUPS
    } else {
        0
    }
}

/// Whether the grid has at most that many. The product wraps only for some that are larger, where waiting is harmless.
fn is_small(w: &Writer) -> Operand {
    let [x, y, z] = ["x", "y", "z"].map(|axis| w.copy(Class::B32, format_args!("%nctaid.{axis}")));
    w.test(
        "le.u32",
        w.word("mul.lo.u32", &[w.word("mul.lo.u32", &[x, y]), z]),
        int(MOST_WORKGROUPS),
    )
}

pub(super) struct EarlyStarts {
    is_on: bool,
    /// The block from whose start the next kernel may be launched. A workgroup's end allows that too.
    release: Option<Block>,
}

impl EarlyStarts {
    /// The next kernel's idle threads take room from other streams. So it is released only once no
    /// loop lies ahead, and never by a kernel that `may_wait` for those streams.
    pub fn new(cx: &Context, target: Target, may_wait: bool) -> Self {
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
        EarlyStarts {
            is_on: most_workgroups(target) > 0,
            release,
        }
    }

    pub fn emit_at_start_of(&self, w: &Writer, block: Block) {
        if self.is_on && block == Block::ENTRY {
            put!(w, "@{} griddepcontrol.wait", is_small(w));
        }
        if self.is_on && self.release == Some(block) {
            put!(w, "@{} griddepcontrol.launch_dependents", is_small(w));
        }
    }
}
