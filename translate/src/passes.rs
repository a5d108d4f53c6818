//! The passes, one to a file, and the order in which they run.
//!
//! They do not compete with the compilers downstream. They recover what AMD's compiler knew and the
//! machine code hides: that an integer is a lane mask, that two words are one pointer, that nobody
//! reads the lanes which a write left alone.

mod bypass_exec_merges;
mod coalesce_accesses;
mod decide_lockstep;
mod drop_active_marks;
mod fold_cas_loops;
mod fold_decided_masks;
mod forward_lane_spills;
mod hoist_above_barriers;
mod insert_waits;
mod insert_wave_fences;
mod insert_yields;
mod localise_votes;
mod merge_equal_masks;
mod narrow_arithmetic;
mod pair_phis;
mod promote_stack_slots;
mod recover_lane_masks;
mod recover_square_roots;
mod remove_dead_code;
mod retype_floats;
mod simplify;
mod sink_arithmetic;
mod sink_casts;
mod sink_loads;
mod sink_shared_stores;
mod split_aggregated_atomics;
mod split_pointer_inductions;
mod thread_jumps;
mod unroll_loops;
mod widen_shared_loads;

use crate::Context;
use crate::lower::LOWERINGS;

/// One transformation of a function.
#[derive(Clone, Copy)]
pub struct Pass {
    pub name: &'static str,
    pub(crate) run: fn(&mut Context),
}

/// The pass whose `run` is in this module.
macro_rules! pass {
    ($module:ident) => {
        $crate::passes::Pass {
            name: stringify!($module),
            run: $module::run,
        }
    };
}
pub(crate) use pass;

pub(crate) const REMOVE_DEAD_CODE: Pass = pass!(remove_dead_code);
pub(crate) const SIMPLIFY: Pass = pass!(simplify);
pub(crate) const LOCALISE_VOTES: Pass = pass!(localise_votes);
pub(crate) const FOLD_DECIDED_MASKS: Pass = pass!(fold_decided_masks);
pub(crate) const THREAD_JUMPS: Pass = pass!(thread_jumps);
pub(crate) const UNROLL_LOOPS: Pass = pass!(unroll_loops);
pub(crate) const SINK_SHARED_STORES: Pass = pass!(sink_shared_stores);
pub(crate) const WIDEN_SHARED_LOADS: Pass = pass!(widen_shared_loads);
pub(crate) const INSERT_WAVE_FENCES: Pass = pass!(insert_wave_fences);
const PROMOTE_STACK_SLOTS: Pass = pass!(promote_stack_slots);
const FORWARD_LANE_SPILLS: Pass = pass!(forward_lane_spills);
const PAIR_PHIS: Pass = pass!(pair_phis);
const DROP_ACTIVE_MARKS: Pass = pass!(drop_active_marks);
const RECOVER_SQUARE_ROOTS: Pass = pass!(recover_square_roots);
const HOIST_ABOVE_BARRIERS: Pass = pass!(hoist_above_barriers);
pub(crate) const INSERT_WAITS: Pass = pass!(insert_waits);
const INSERT_YIELDS: Pass = pass!(insert_yields);

const RECOVER_MASKS: &[Pass] = &[pass!(recover_lane_masks), pass!(bypass_exec_merges)];

const RECOVER_TYPES: &[Pass] = &[
    pass!(merge_equal_masks),
    pass!(narrow_arithmetic),
    PAIR_PHIS,
    pass!(retype_floats),
];

const RECOVER_ATOMICS: &[Pass] = &[pass!(fold_cas_loops), pass!(split_aggregated_atomics)];

const ORDER_LANES: &[Pass] = &[INSERT_WAVE_FENCES, pass!(decide_lockstep)];

/// For a target that runs a wave on vectors. Simplifying afterwards would undo them.
pub(crate) const FOR_VECTORS: &[Pass] = &[
    pass!(coalesce_accesses),
    pass!(split_pointer_inductions),
    pass!(sink_casts),
    pass!(sink_loads),
    pass!(sink_arithmetic),
];

/// Every pass, lowerings included.
pub fn all() -> impl Iterator<Item = Pass> {
    const SINGLE: &[Pass] = &[
        REMOVE_DEAD_CODE,
        SIMPLIFY,
        LOCALISE_VOTES,
        FOLD_DECIDED_MASKS,
        THREAD_JUMPS,
        UNROLL_LOOPS,
        SINK_SHARED_STORES,
        WIDEN_SHARED_LOADS,
        PROMOTE_STACK_SLOTS,
        FORWARD_LANE_SPILLS,
        DROP_ACTIVE_MARKS,
        RECOVER_SQUARE_ROOTS,
        HOIST_ABOVE_BARRIERS,
        INSERT_WAITS,
        INSERT_YIELDS,
    ];
    let groups = [
        SINGLE,
        RECOVER_MASKS,
        RECOVER_TYPES,
        LOWERINGS,
        RECOVER_ATOMICS,
        ORDER_LANES,
        FOR_VECTORS,
    ];
    groups.into_iter().flatten().copied()
}

/// Takes a function from what the lifter wrote to what the generators read. Afterwards its blocks
/// are reachable and in reverse postorder, and every instruction is in one.
pub(crate) fn run_shared(cx: &mut Context) {
    if cx.is_exact() {
        cx.run_and_simplify(&[DROP_ACTIVE_MARKS]);
        cx.run_and_simplify(LOWERINGS);
        order_lanes(cx);
    } else {
        cx.simplify("lifting");
        // Recovering masks halves a function, but unoptimised code has them on its stack.
        let has_stacked_masks = promote_stack_slots::is_unoptimised(cx.function());
        if !has_stacked_masks {
            recover_masks(cx);
        }
        // The checker must see each access.
        if !cx.is_instrumented() {
            cx.run_and_simplify(&[PROMOTE_STACK_SLOTS]);
        }
        if has_stacked_masks {
            recover_masks(cx);
        }
        cx.run_and_simplify(RECOVER_TYPES);
        cx.run_and_simplify(LOWERINGS);
        cx.run_and_simplify(RECOVER_ATOMICS);
        cx.run_and_simplify(&[FOLD_DECIDED_MASKS, RECOVER_SQUARE_ROOTS]);
        order_lanes(cx);
        cx.run(HOIST_ABOVE_BARRIERS);
    }
    cx.run(INSERT_YIELDS);
    cx.edit_instructions().renumber();
}

fn order_lanes(cx: &mut Context) {
    // An instrumenter must see only the program's own sleeps, so its waits come later.
    if !cx.is_instrumented() {
        cx.run(INSERT_WAITS);
    }
    ORDER_LANES.iter().for_each(|&pass| cx.run(pass));
    cx.simplify("decide_lockstep");
}

fn recover_masks(cx: &mut Context) {
    cx.run_and_simplify(&[FORWARD_LANE_SPILLS]);
    // A mask of 64 lanes is in two registers.
    if cx.function().facts.wave_size == 64 {
        cx.run_and_simplify(&[PAIR_PHIS]);
    }
    cx.run_and_simplify(RECOVER_MASKS);
}
