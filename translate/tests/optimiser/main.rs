//! What the optimiser recovers from compiled kernels. That it keeps their meaning is checked
//! by the generated kernels of the `tests` crate.

use std::path::Path;
use std::sync::LazyLock;

use ironstone_code_object::CodeObject;
use ironstone_translate::cpu::abi::ROW_AXIS_SYMBOL;
use ironstone_translate::cpu::{Host, Variant};
use ironstone_translate::interpret::Interpreter;
use ironstone_translate::ir::{AtomicOp, Function, Input, Op, Space, Terminator, Type, Value};
use ironstone_translate::lift::KernelCode;
use ironstone_translate::{Artifact, Assumptions, Mode, Target, WaveIr, translate};
use ironstone_xtask::kernels;

static OBJECT: LazyLock<CodeObject> = LazyLock::new(|| built("-O2"));

fn built(level: &str) -> CodeObject {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/optimiser/kernels.cl");
    let flags = [level, "-nogpulib", "-cl-std=CL2.0"];
    CodeObject::parse(kernels::code_object(&source, "gfx1030", 32, &flags).unwrap()).unwrap()
}

fn artifact<T: Target>(
    object: &CodeObject,
    kernel: &str,
    target: T,
    launch: T::Launch,
) -> Artifact<T::Code> {
    let code = KernelCode::new(object, kernel).unwrap();
    translate(&code, &target, &launch, Mode::Optimised).unwrap()
}

fn interpreted(kernel: &str, workgroup_size: Option<[u32; 3]>, target: Interpreter) -> Function {
    let assumptions = Assumptions {
        workgroup_size,
        ids_vary: true,
        is_conditional: true,
        ..Default::default()
    };
    artifact(&OBJECT, kernel, target, assumptions).code
}

fn optimised(kernel: &str, workgroup_size: Option<[u32; 3]>) -> Function {
    interpreted(kernel, workgroup_size, Interpreter::WholeWaves)
}

#[track_caller]
fn assert_count(function: &Function, expected: usize, matches: impl Fn(Op) -> bool) {
    let count = function
        .values()
        .filter(|&value| matches(function[value].op))
        .count();
    assert_eq!(count, expected, "in\n{function}");
}

#[test]
fn variables_and_the_pointers_to_them_leave_the_stack_but_an_indexed_array_stays() {
    let unoptimised = built("-O0");
    for (object, kernel, has_stack) in [
        (&unoptimised, "strided", false),
        (&unoptimised, "lends", false),
        (&unoptimised, "indexes", true),
        (&OBJECT, "captures", false),
    ] {
        let function = artifact(object, kernel, WaveIr(Host::Portable), Variant::default()).code;
        let is_private = |value: Value| function[value].op.space() == Some(Space::Private);
        assert_eq!(function.values().any(is_private), has_stack, "{function}");
    }
}

#[test]
fn a_wave_yields_only_before_a_store_that_may_reach_what_others_read() {
    for (kernel, yields) in [("overwrites", 1), ("halves", 0), ("halves_that_overlap", 1)] {
        let function = artifact(
            &OBJECT,
            kernel,
            WaveIr(Host::Portable),
            Variant::whole([256, 1, 1]),
        )
        .code;
        assert_count(&function, yields, |op| op == Op::Yield);
    }
}

#[test]
fn straight_code_has_no_merges_masks_or_halves_left() {
    let function = optimised("guarded", None);
    assert_count(&function, 0, |op| {
        matches!(op, Op::Select | Op::Ballot | Op::LaneBit | Op::Lo | Op::Hi)
    });
    assert_count(&function, 2, |op| matches!(op, Op::Load(_)));
}

#[test]
fn a_divergent_loop_carries_whole_values_without_merges() {
    let function = optimised("strided", None);
    assert_count(&function, 0, |op| op == Op::Select);
    let phis = function.blocks.iter().flat_map(|data| &data.phis);
    assert!(
        phis.map(|&phi| function[phi].ty)
            .all(|ty| matches!(ty, Type::Bool | Type::I64)),
        "{function}"
    );
}

#[test]
fn a_known_workgroup_size_is_a_constant() {
    let function = optimised("guarded", Some([64, 1, 1]));
    assert_count(&function, 0, |op| {
        matches!(op, Op::Mul | Op::Input(Input::LaneLive))
    });
    assert_count(&optimised("guarded", Some([48, 1, 1])), 1, |op| {
        op == Op::Input(Input::LaneLive)
    });
}

#[test]
fn one_lane_branches_on_its_own_conditions() {
    let function = optimised("escapes", Some([64, 1, 1]));
    assert_count(&function, 1, |op| op == Op::Any);
    assert_count(&function, 1, |op| op == Op::Select);
    let function = interpreted("escapes", Some([64, 1, 1]), Interpreter::LaneByLane);
    assert_count(&function, 0, |op| op.is_cross_lane() || op == Op::Select);
}

#[test]
fn one_lane_tests_once_for_if_and_else() {
    let branches = |function: &Function| {
        let blocks = function.blocks.iter();
        blocks
            .filter(|data| matches!(data.terminator, Terminator::Branch { .. }))
            .count()
    };
    let function = optimised("chooses", Some([64, 1, 1]));
    assert_eq!(branches(&function), 2, "in\n{function}");
    let function = interpreted("chooses", Some([64, 1, 1]), Interpreter::LaneByLane);
    assert_eq!(branches(&function), 1, "in\n{function}");
}

#[test]
fn only_the_programs_own_exchanges_tie_lanes_together() {
    for (kernel, needs_other_lanes, exchanges_registers) in [
        ("guarded", false, false),
        ("escapes", false, false),
        ("compares_uniform_floats", false, false),
        ("votes", true, true),
        ("votes_on_a_branch", true, true),
        ("reverses", true, false),
    ] {
        let function = optimised(kernel, Some([32, 1, 1]));
        let found = (function.needs_other_lanes, function.exchanges_registers);
        assert_eq!(
            found,
            (needs_other_lanes, exchanges_registers),
            "in\n{function}"
        );
    }
}

#[test]
fn a_lanes_own_use_of_a_ballot_is_no_vote() {
    let function = optimised("matches", None);
    assert_count(&function, 1, |op| op == Op::Ballot);
    assert_count(&function, 0, |op| matches!(op, Op::Any | Op::LaneBit));
}

#[test]
fn a_flat_pointer_is_global_where_the_kernel_makes_no_other() {
    let function = optimised("chases", None);
    assert_count(&function, 3, |op| op.space() == Some(Space::Global));
    assert_count(&function, 3, |op| op.space().is_some());
}

#[test]
fn a_pointer_with_a_tag_may_still_be_to_shared_memory() {
    let function = optimised("tags_a_pointer", None);
    assert_count(&function, 1, |op| op.space() == Some(Space::Shared));
}

#[test]
fn a_loop_that_adds_a_float_by_swapping_is_one_atomic() {
    for (kernel, additions, swaps) in [
        ("scatters", 2, 0),
        ("adds_by_swapping", 1, 0),
        ("counts_its_swaps", 0, 1),
    ] {
        let function = optimised(kernel, None);
        assert_count(&function, additions, |op| {
            matches!(op, Op::Atomic(_, AtomicOp::FAdd))
        });
        assert_count(&function, swaps, |op| {
            matches!(op, Op::Atomic(_, AtomicOp::CompareSwap))
        });
    }
}

#[test]
fn a_final_atomic_does_not_tie_lanes_together() {
    for (kernel, atomics) in [("totals", 2), ("reduces", 1)] {
        let function = optimised(kernel, Some([64, 1, 1]));
        assert!(!function.exchanges_registers, "{function}");
        assert_count(&function, atomics, |op| matches!(op, Op::Atomic(..)));
    }
}

#[test]
fn a_waves_sum_of_floats_is_still_added_at_once() {
    let function = optimised("counts_in_a_float", Some([64, 1, 1]));
    assert_count(&function, 1, |op| matches!(op, Op::IntToFloat { .. }));
    assert!(function.exchanges_registers, "{function}");
}

#[test]
fn only_kernels_that_gain_by_it_are_run_in_rows() {
    const TILE: [u32; 3] = [16, 16, 1];
    for (kernel, size, axis) in [
        ("blurs", TILE, Some(0)),
        ("scales_columns", TILE, Some(1)),
        ("transposes", TILE, None),
        ("skips_groups", TILE, None),
        ("escapes", TILE, None),
        ("escapes", [1, 1, 1], Some(0)),
        ("guarded", [100, 1, 1], Some(0)),
        ("blurs", [10, 10, 1], None),
        ("votes", [8, 1, 1], None),
    ] {
        let variant = Variant {
            is_conditional: true,
            row_axes: [true; 2],
            ..Variant::whole(size)
        };
        let module = artifact(&OBJECT, kernel, Host::Avx2, variant).code;
        let exported = module.split_once(&format!("@{ROW_AXIS_SYMBOL} = constant i8 "));
        let found = exported.map(|(_, axis)| axis.trim().parse::<u8>().unwrap());
        assert_eq!(found, axis, "{kernel} in {size:?}");
    }
}
