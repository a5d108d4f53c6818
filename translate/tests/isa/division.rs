//! The division sequence, both recognised and computed step by step, against the host's division.

use ironstone_translate::ir::Op;

use crate::harness::{self, Random, TARGETS};
use crate::instructions::run_each;

/// The compiler's code for `v0 = v1 / v2`. `#` marks a place for other instructions.
const SINGLE: &str = "v_div_scale_f32 v10, s0, v2, v2, v1; v_div_scale_f32 v11, vcc_lo, v1, v2, v1; \
    v_rcp_f32 v12, v10; #; v_fma_f32 v13, -v10, v12, 1.0; v_fmac_f32 v12, v13, v12; \
    v_mul_f32 v13, v11, v12; v_fma_f32 v14, -v10, v13, v11; v_fmac_f32 v13, v14, v12; \
    v_fma_f32 v14, -v10, v13, v11; v_div_fmas_f32 v14, v14, v12, v13; v_div_fixup_f32 v0, v14, v2, v1";

/// The same for `v[0:1] = v[1:2] / v[3:4]`.
const DOUBLE: &str = "v_div_scale_f64 v[10:11], s0, v[3:4], v[3:4], v[1:2]; v_rcp_f64 v[12:13], v[10:11]; #; \
    v_fma_f64 v[14:15], -v[10:11], v[12:13], 1.0; v_fma_f64 v[12:13], v[12:13], v[14:15], v[12:13]; \
    v_fma_f64 v[14:15], -v[10:11], v[12:13], 1.0; v_fma_f64 v[12:13], v[12:13], v[14:15], v[12:13]; \
    v_div_scale_f64 v[14:15], vcc_lo, v[1:2], v[3:4], v[1:2]; v_mul_f64 v[16:17], v[14:15], v[12:13]; \
    v_fma_f64 v[10:11], -v[10:11], v[16:17], v[14:15]; v_div_fmas_f64 v[10:11], v[10:11], v[12:13], v[16:17]; \
    v_div_fixup_f64 v[0:1], v[10:11], v[3:4], v[1:2]";

/// A sequence is recognised within one basic block only.
const NEW_BLOCK: &str = "s_branch 0";

fn check(code: &str, operands: fn(&mut Random) -> [u32; 4], is_right: fn(&[u32], &[u32]) -> bool) {
    let mut random = Random(3);
    let inputs = Vec::from_iter((0..1024).map(|_| {
        let [a, b, c, d] = operands(&mut random);
        [a, b, c, d, 0, 0, 0, 0]
    }));
    let cases = ["s_nop 0", NEW_BLOCK].map(|other| (code.replace('#', other), inputs.clone()));
    for ((code, _), outputs) in cases.iter().zip(run_each(TARGETS[0], &cases)) {
        for (input, output) in inputs.iter().zip(outputs.unwrap()) {
            assert!(
                is_right(input, &output),
                "{code} on {input:x?} gave {output:x?}"
            );
        }
    }
}

#[test]
fn singles_are_rounded_correctly() {
    // Every other quotient is near the denormals, where rounding twice would show.
    let operands = |random: &mut Random| match random.below(2) {
        0 => [random.edge(), random.edge(), 0, 0],
        _ => [random.word() >> 6, 0x3f80_0000 + (random.word() >> 6), 0, 0],
    };
    check(SINGLE, operands, |input, output| {
        let [a, b, got] = [input[0], input[1], output[0]].map(f32::from_bits);
        (a / b).to_bits() == got.to_bits() || (a / b).is_nan() && got.is_nan()
    });
}

#[test]
fn doubles_are_rounded_correctly() {
    let operands = |random: &mut Random| match random.below(2) {
        0 => [(); 4].map(|()| random.edge()),
        _ => [(0, 0), (0, 9), (0, 0), (0x3ff0_0000, 9)]
            .map(|(base, shift)| base + (random.word() >> shift)),
    };
    check(DOUBLE, operands, |input, output| {
        let [a, b, got] = [&input[..2], &input[2..], output]
            .map(|words| f64::from_bits(u64::from(words[0]) | u64::from(words[1]) << 32));
        (a / b).to_bits() == got.to_bits() || (a / b).is_nan() && got.is_nan()
    });
}

#[test]
fn a_compiled_division_of_magnitudes_becomes_one_division() {
    for target in [TARGETS[0], TARGETS[3]] {
        let flags = ["-O2", "-cl-fp32-correctly-rounded-divide-sqrt"];
        let object = harness::build(&harness::source("programs/quotients.cl"), target, &flags);
        for name in object.kernel_names() {
            let [_, function] = harness::translate(&object, name);
            assert!(function.has(|op| op == Op::FDiv), "{function}");
            assert!(!function.has(|op| op == Op::Fma), "{function}");
        }
    }
}

#[test]
fn the_whole_sequence_becomes_one_division() {
    let bodies = [SINGLE, DOUBLE].map(|code| {
        let code = code.replace("#; ", "").replace("; ", "\n");
        format!("flat_load_dwordx4 v[1:4], v[0:1]\n{code}\nflat_store_dwordx2 v[2:3], v[0:1]")
    });
    let object = harness::assemble(TARGETS[0], &bodies);
    for name in ["k0", "k1"] {
        let [_, function] = harness::translate(&object, name);
        let count = |op| {
            function
                .values()
                .filter(|&it| function[it].op == op)
                .count()
        };
        assert_eq!([count(Op::FDiv), count(Op::Fma)], [1, 0], "{function}");
    }
}
