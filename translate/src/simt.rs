//! What the generators for GPUs share: how lanes are placed on threads, where those must be
//! together, how their accesses are ordered, and where memory lives.

mod addresses;
pub(crate) mod approximations;
mod convergence;
pub(crate) mod inputs;
mod lanes;
mod launch;
pub(crate) mod ordering;
pub(crate) mod placement;
mod quirks;
mod reducible;
pub(crate) mod structure;
mod votes;

pub(crate) use addresses::Addresses;
pub use inputs::Input;
pub(crate) use lanes::LaneMap;
pub use lanes::{Lowering, Reconvergence};
pub use launch::{Launch, Misalignment, Selection};
pub use quirks::{Driver, Quirk};
pub(crate) use reducible::MAX_LOOP_DEPTH;
pub(crate) use votes::keep_across_lanes;

use crate::ir::{Function, Op};
use crate::passes::{FOLD_DECIDED_MASKS, LOCALISE_VOTES, REMOVE_DEAD_CODE, THREAD_JUMPS};
use crate::{Context, Error};
use structure::Structure;

/// Each round undoes one level of nested `else`s and `break`s.
const MAX_THREADING_ROUNDS: usize = 4;
/// Each round folds the masks of one more level of nested regions and loops.
const MAX_FOLDING_ROUNDS: usize = 6;

/// Turns the wave's branches into those of the threads that carry its lanes, wherever they may part.
pub(crate) fn place_lanes(cx: &mut Context, subgroup_size: u32) -> Result<Lowering, Error> {
    if !cx.function().needs_other_lanes {
        branch_per_lane(cx);
        return Ok(Lowering::PerThread);
    }
    let has_one_lane = subgroup_size == 32 && cx.function().facts.wave_size == 32;
    let nodes = Structure::new(cx.function())?.nodes;
    let votes = convergence::votes_of_whole_wave(cx, &nodes, has_one_lane);
    keep_across_lanes(cx.edit_instructions(), votes);
    if has_one_lane && !cx.is_exact() {
        branch_per_lane(cx);
    }
    cx.edit_instructions().renumber();
    Ok(Lowering::WholeWave)
}

/// Whether a wave's threads need to be together only where their whole workgroup is.
pub(crate) fn meets_only_as_a_workgroup(function: &Function, structure: &Structure) -> bool {
    // A thread answers what is left of the votes from its own lanes.
    let gathers = |op: Op| {
        op.reads_other_lanes() && op != Op::Any || matches!(op, Op::Barrier | Op::Fence(_))
    };
    ordering::are_workgroup_uniform(function, &structure.nodes, gathers)
}

/// Makes ordinary control flow of EXEC, for threads that carry one lane each. Unless
/// [`exchanges_registers`](crate::ir::Function::exchanges_registers), no cross-lane operation is left.
pub(crate) fn branch_per_lane(cx: &mut Context) {
    let size = |cx: &Context| cx.function().values().count();
    cx.run(LOCALISE_VOTES);
    for _ in 0..MAX_FOLDING_ROUNDS {
        let before = size(cx);
        cx.run_and_simplify(&[FOLD_DECIDED_MASKS]);
        if size(cx) >= before {
            break;
        }
    }
    for _ in 0..MAX_THREADING_ROUNDS {
        let blocks = cx.function().blocks.len();
        cx.run(THREAD_JUMPS);
        if cx.function().blocks.len() == blocks {
            break;
        }
        cx.run(REMOVE_DEAD_CODE);
        cx.run_and_simplify(&[FOLD_DECIDED_MASKS]);
    }
    cx.edit_instructions().renumber();
}
