//! Generates PTX for NVIDIA's GPUs from the wave IR.
//!
//! A kernel whose lanes need nothing of each other runs one work-item to a thread. Any other runs
//! one wave to a warp, so a thread carries two lanes of a wave of 64, unless that is split over two.

mod accumulators;
mod atomics;
mod byte_permutes;
mod early_starts;
mod emit;
mod float;
mod flushes;
mod integer;
mod lane_order;
mod lanes;
mod matrix;
mod memory;
mod parameters;
mod rare_paths;
mod schedule;
mod split_waves;
mod sync;
mod uses;
mod writer;

use serde::{Deserialize, Serialize};

use self::lane_order::LanePlacement;
use crate::ir::KernelFacts;
use crate::lower::Abilities;
use crate::passes::{REMOVE_DEAD_CODE, UNROLL_LOOPS, WIDEN_SHARED_LOADS};
use crate::simt::{self, Input, Launch, Selection};
use crate::{Assumptions, Context, Error, Mode, SourceMap};

const WARP_SIZE: u32 = 32;

/// The properties of a GPU that shape the generated code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Target {
    /// The compute capability, as in `sm_90`.
    pub capability: u32,
    /// The most shared memory that a thread block can opt in to.
    pub max_shared_bytes: u32,
}

impl Target {
    /// The oldest GPU that is served.
    pub const TURING: Self = Self {
        capability: 75,
        max_shared_bytes: 64 << 10,
    };
    pub const HOPPER: Self = Self {
        capability: 90,
        max_shared_bytes: 227 << 10,
    };

    /// The capability that the text names. A driver compiles it for any later GPU too.
    pub fn architecture(self) -> u32 {
        let mut known = [90, 89, 86, 80].into_iter();
        (known.find(|&it| it <= self.capability)).unwrap_or(Self::TURING.capability)
    }
}

/// A PTX module with one kernel, whose one parameter is a block of bytes. One of its thread blocks
/// is one workgroup.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Module {
    pub text: String,
    /// The kernel's name in the text.
    pub entry: String,
    /// The threads of a block, all on its first axis.
    pub threads: u32,
    /// The shared memory to ask for at a launch.
    pub dynamic_shared_bytes: u32,
    /// The parameter starts with this many bytes of the kernel's arguments.
    pub argument_bytes: u32,
    /// What follows them, each with its offset.
    pub inputs: Vec<(u32, Input)>,
    pub parameter_bytes: u32,
    /// Whether it has a loop that may wait for the host, or for another workgroup or kernel.
    pub may_wait: bool,
    /// Whether it waits by itself for the kernel before it, and so may be launched before that has ended.
    pub may_start_early: bool,
    pub selection: Selection,
}

impl AsRef<Selection> for Module {
    fn as_ref(&self) -> &Selection {
        &self.selection
    }
}

impl crate::Target for Target {
    type Launch = Launch;
    type Code = Module;

    fn configure(
        &self,
        kernel: &KernelFacts,
        launch: &Launch,
        mode: Mode,
    ) -> Result<(Assumptions, Abilities), Error> {
        let abilities = Abilities {
            flushing_operations: true,
            halves: true,
            square_roots: true,
            matrices: match mode {
                Mode::Optimised if self.architecture() > Self::TURING.capability => {
                    Some(matrix::suits_ampere)
                }
                Mode::Optimised => Some(matrix::suits_turing),
                _ => None,
            },
            byte_dot_products: true,
            rare_paths: matches!(mode, Mode::Optimised),
            divergence: true,
            ..Abilities::default()
        };
        Ok((launch.assumptions(kernel, mode)?, abilities))
    }

    fn generate(&self, cx: &mut Context, launch: &Launch) -> Result<(Module, SourceMap), Error> {
        let placement = split_waves::placement(cx, *self, launch)
            .or_else(|| matrix::best_placement(cx, false))
            .unwrap_or(LanePlacement::NATURAL);
        matrix::arrange(cx, placement);
        if !cx.is_exact() {
            cx.run_and_simplify(&[WIDEN_SHARED_LOADS]);
        }
        cx.edit_instructions().renumber();
        cx.verify()?;
        let lowering = simt::place_lanes(cx, WARP_SIZE)?;
        if !cx.is_exact() {
            cx.run(UNROLL_LOOPS);
            cx.run(REMOVE_DEAD_CODE);
            cx.edit_instructions().renumber();
        }
        cx.remark(format_args!(
            "is lowered as {lowering:?} in {placement:?}, for {launch:?}"
        ));
        // The text has each instruction's origin in a comment.
        Ok((
            emit::emit(cx, lowering, placement, *self, launch),
            SourceMap::default(),
        ))
    }
}
