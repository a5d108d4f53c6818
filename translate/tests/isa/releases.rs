//! Which of GCN's waits are release fences.

use ironstone_translate::ir::{FenceKind, Op};
use ironstone_translate::lift::{KernelCode, lift};

use crate::harness::{self, Target};

/// Each letter is an instruction, and `|` is where a release must be.
#[rustfmt::skip]
const CASES: [&str; 14] = [
    // An ordinary kernel has none.
    "lws", "slws", "sw", "swbs", "uws", "alwa",
    // A wait for nothing but writes.
    "sw|s", "aw|s", "lsw|d",
    // A wait for a load has done the work too.
    "slw|a", "slw|i", "slwc|s", "swb|i", "s|rws",
];

#[test]
fn a_release_goes_before_what_could_announce_a_write() {
    let instruction = |letter| match letter {
        'l' => "global_load_dword v1, v[2:3], off\n",
        'c' => "global_load_dword v1, v[2:3], off glc\n",
        's' => "global_store_dword v[2:3], v1, off\n",
        'a' => "global_atomic_add v[2:3], v1, off\n",
        'u' => "global_atomic_add v1, v[2:3], v1, off glc\n",
        'd' => "ds_write_b32 v1, v1\n",
        'w' => "s_waitcnt vmcnt(0)\n",
        'b' => "s_barrier\n",
        'i' => "buffer_wbinvl1_vol\n",
        'r' => "buffer_wbl2\n",
        _ => "",
    };
    let bodies = CASES.map(|case| case.chars().map(instruction).collect());
    let object = harness::assemble(Target("gfx90a", 64), &bodies);
    for (index, case) in CASES.iter().enumerate() {
        let function = lift(&KernelCode::new(&object, &format!("k{index}")).unwrap()).unwrap();
        let ops = function.values().map(|value| function[value].op);
        let found = ops.filter_map(|op| match op {
            Op::Fence(FenceKind::Release) => Some('|'),
            Op::Fence(_) | Op::Barrier => Some('.'),
            _ => op.space().map(|_| '.'),
        });
        let expected = case
            .replace(['w', 'r'], "")
            .replace(char::is_alphabetic, ".");
        assert_eq!(String::from_iter(found), expected, "{case}");
    }
}
