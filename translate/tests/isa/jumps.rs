//! Jumps and calls to addresses that are worked out in registers.

use ironstone_translate::interpret::Fault;
use ironstone_translate::ir::Trap;
use ironstone_translate::lift::KernelCode;

use crate::harness::{self, TARGETS};

/// Each starts with its input in `s8` and the address of `1:` in `s[20:21]`, and must end at the label
/// that the input names: `10:` for 0, `11:` for 1.
const JUMPS: [(&str, &str); 9] = [
    (
        "an offset from signed arithmetic",
        "s_cmp_eq_u32 s8, 0\n s_cbranch_scc1 10f\n s_add_i32 s22, 11f-1b-4, 4\n ADD(s22, 0)",
    ),
    (
        "both signs, of which the one that is not taken leads into an instruction",
        "s_cmp_eq_u32 s8, 0\n s_cbranch_scc1 10f\n s_branch 3f\n 2: s_branch 11f
         3: s_getpc_b64 s[20:21]\n 4: s_add_i32 s22, 2b-4b-4, 4\n s_cmp_ge_i32 s22, 0\n s_cbranch_scc1 5f
         s_abs_i32 s22, s22\n s_sub_u32 s20, s20, s22\n s_subb_u32 s21, s21, 0\n s_setpc_b64 s[20:21]
         5: s_add_u32 s22, s22, 0x7002\n ADD(s22, 0)",
    ),
    (
        "a choice of constants",
        "s_mov_b32 s22, 10f-1b\n s_cmp_eq_u32 s8, 0\n s_cselect_b32 s22, s22, 11f-1b\n ADD(s22, 0)",
    ),
    (
        "constants that meet from two blocks",
        "s_mov_b32 s22, 10f-1b\n s_cmp_eq_u32 s8, 0\n s_cbranch_scc1 2f\n s_mov_b32 s22, 11f-1b\n 2: ADD(s22, 0)",
    ),
    (
        "a table of branches",
        "s_and_b32 s22, s8, 1\n s_lshl2_add_u32 s22, s22, 2f-1b\n ADD(s22, 0)\n 2: s_branch 10f\n s_branch 11f",
    ),
    (
        "a constant that passes through a vector register",
        "s_cmp_eq_u32 s8, 0\n s_cbranch_scc1 10f\n v_mov_b32 v2, 11f-1b\n v_readfirstlane_b32 s22, v2\n ADD(s22, 0)",
    ),
    (
        "a loop whose back edge is the jump",
        "s_mov_b32 s23, 2f-1b\n s_add_u32 s24, s20, s23\n s_addc_u32 s25, s21, 0\n s_mov_b32 s9, 0
         2: s_add_u32 s9, s9, 1\n s_cmp_eq_u32 s9, 5\n s_cbranch_scc1 3f\n s_setpc_b64 s[24:25]
         3: s_cmp_eq_u32 s8, 0\n s_cbranch_scc1 10f\n s_branch 11f",
    ),
    (
        "a subroutine that returns through the registers that a call would use",
        "s_mov_b32 s22, 10f-1b\n s_cmp_eq_u32 s8, 0\n s_cselect_b32 s22, s22, 11f-1b
         s_add_u32 s30, s20, s22\n s_addc_u32 s31, s21, 0\n s_branch 2f\n s_endpgm\n 2: s_setpc_b64 s[30:31]",
    ),
    (
        "a call of one of two functions",
        "s_mov_b32 s22, 2f-1b\n s_cmp_eq_u32 s8, 0\n s_cselect_b32 s22, s22, 3f-1b
         s_add_u32 s20, s20, s22\n s_addc_u32 s21, s21, 0\n s_swappc_b64 s[12:13], s[20:21]
         s_cmp_eq_u32 s9, 20\n s_cbranch_scc1 10f\n s_branch 11f
         2: s_mov_b32 s9, 20\n s_setpc_b64 s[12:13]\n 3: s_mov_b32 s9, 21\n s_setpc_b64 s[12:13]",
    ),
];

/// A kernel that writes which label `jump` led it to.
fn kernel(jump: &str) -> String {
    let jump = jump.replace(
        "ADD(s22, 0)",
        "s_add_u32 s20, s20, s22\n s_addc_u32 s21, s21, 0\n s_setpc_b64 s[20:21]",
    );
    format!(
        "s_load_dwordx4 s[4:7], s[0:1], 0\n s_load_dword s8, s[4:5], 0\n s_getpc_b64 s[20:21]
         1: {jump}\n s_endpgm
         10: v_mov_b32 v1, 10\n s_branch 12f
         11: v_mov_b32 v1, 11
         12: v_mov_b32 v0, 0\n global_store_dword v0, v1, s[6:7]"
    )
}

#[test]
fn a_jump_follows_constants() {
    for target in TARGETS {
        let object = harness::assemble(target, &JUMPS.map(|(_, jump)| kernel(jump)));
        for (index, (what, _)) in JUMPS.iter().enumerate() {
            for function in harness::translate(&object, &format!("k{index}")) {
                assert!(function.facts.unresolved_jumps.is_empty(), "{what}");
                assert!(!function.facts.calls_through_pointers, "{what}");
                for input in [0, 1] {
                    let reached = harness::run(&object, &function, 1, &[input], 1);
                    assert_eq!(reached, Ok(vec![10 + input]), "{what}, on {target:?}");
                }
            }
        }
    }
}

#[test]
fn a_jump_by_an_input_is_unresolved_at_its_offset() {
    let jumps = [
        "s_mov_b32 s22, s8\n ADD(s22, 0)",
        // In a function, it could have been the return.
        "s_call_b64 s[12:13], 2f\n s_branch 10f\n 2: s_mov_b32 s22, s8\n ADD(s22, 0)",
    ];
    let object = harness::assemble(TARGETS[0], &jumps.map(kernel));
    for (name, distance, is_listed) in [("k0", 32, true), ("k1", 40, false)] {
        let code = KernelCode::new(&object, name).unwrap();
        let offset = code.kernel().entry_address + distance;
        let [_, function] = harness::translate(&object, name);
        let listed = Vec::from_iter(is_listed.then_some(offset));
        assert_eq!(function.facts.unresolved_jumps, listed);
        let trap = Trap::UnresolvedJump(offset as u32);
        let outcome = harness::run(&object, &function, 1, &[24], 1);
        assert_eq!(outcome, Err(Fault::Trap(trap)));
        assert_eq!(Trap::from_word(trap.to_word()), Some(trap));
    }
}

#[test]
fn the_code_may_end_with_a_call_that_does_not_return() {
    // What the harness puts after the call goes to another section.
    let body = "s_branch 2f\n 1: s_endpgm\n 2: s_call_b64 s[12:13], 1b\n .rodata";
    let object = harness::assemble(TARGETS[0], &[body.into()]);
    let [_, function] = harness::translate(&object, "k0");
    assert_eq!(harness::run(&object, &function, 1, &[], 0), Ok(vec![]));
}
