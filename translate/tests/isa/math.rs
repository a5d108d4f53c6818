//! AMD's math library, translated, stays within OpenCL's error bounds of the host's.

use ironstone_code_object::CodeObject;
use ironstone_translate::ir::Op;

use crate::harness::{self, Random, TARGETS, Target};

/// A name, the bound in ulps, and the function.
type Function = (&'static str, u64, fn(f64) -> f64);

const FUNCTIONS: [Function; 20] = [
    ("sin", 4, f64::sin),
    ("cos", 4, f64::cos),
    ("tan", 5, f64::tan),
    ("asin", 4, f64::asin),
    ("atan", 5, f64::atan),
    ("sinh", 4, f64::sinh),
    ("tanh", 5, f64::tanh),
    ("exp", 3, f64::exp),
    ("exp2", 3, f64::exp2),
    ("expm1", 3, f64::exp_m1),
    ("log", 3, f64::ln),
    ("log10", 3, f64::log10),
    ("log1p", 2, f64::ln_1p),
    ("cbrt", 2, f64::cbrt),
    ("sqrt", 3, f64::sqrt),
    ("power", 16, |x| x.powf(2.5)),
    ("quotient", 3, |x| -(x + 1.0) / (x - 2.0)),
    ("inverse", 2, |x| 3.0 / x),
    ("third", 2, |x| x / 3.0),
    ("modulo", 0, |x| x % 3.0),
];

const THREADS: usize = 128;

#[test]
fn the_math_library_is_accurate() {
    let mut random = Random(5);
    for target in [TARGETS[0], TARGETS[3]] {
        let object = library(target);
        for (name, bound, function) in FUNCTIONS {
            for (ty, words) in [("float", 1), ("double", 2)] {
                let input: Vec<u32> = (0..words * THREADS).map(|_| random.edge()).collect();
                let [_, kernel] = harness::translate(&object, &format!("{name}_{ty}"));
                let output = harness::run(&object, &kernel, THREADS, &input, input.len()).unwrap();
                for (x, y) in input
                    .chunks(words)
                    .map(value)
                    .zip(output.chunks(words).map(value))
                {
                    let rank = |z: f64| {
                        if words == 1 {
                            (z as f32).to_bits().into()
                        } else {
                            z.to_bits()
                        }
                    };
                    let expected = function(x);
                    let is_close = rank(y).abs_diff(rank(expected)) <= bound
                        || y == expected
                        || (y.is_nan() && expected.is_nan());
                    assert!(
                        is_close,
                        "{name}({x:e}) in {ty} is {y:e}, not {expected:e}, on {target:?}"
                    );
                }
            }
        }
    }
}

fn value(words: &[u32]) -> f64 {
    match *words {
        [low, high] => f64::from_bits(u64::from(high) << 32 | u64::from(low)),
        _ => f32::from_bits(words[0]).into(),
    }
}

#[test]
fn a_division_sequence_becomes_one_division() {
    let object = library(TARGETS[0]);
    for name in ["quotient_float", "inverse_float", "quotient_double"] {
        let [_, kernel] = harness::translate(&object, name);
        let floats = kernel
            .values()
            .map(|value| &kernel[value])
            .filter(|inst| inst.ty.is_float());
        let is_step = |op: &Op| matches!(op, Op::FDiv | Op::FMul | Op::Fma | Op::Approx(_));
        assert_eq!(
            Vec::from_iter(floats.map(|inst| inst.op).filter(is_step)),
            [Op::FDiv],
            "{kernel}"
        );
    }
}

#[test]
fn a_compiled_minimum_tests_for_no_signalling_nan() {
    let source = harness::source("programs/extremes.cl");
    for target in [TARGETS[0], TARGETS[2]] {
        let object = harness::build(&source, target, &["-O2"]);
        for name in object.kernel_names() {
            let [_, kernel] = harness::translate(&object, name);
            assert!(kernel.has(|op| op == Op::FMin), "{kernel}");
            assert!(!kernel.has(|op| op == Op::Select), "{kernel}");
        }
    }
}

#[test]
fn an_operand_that_the_compiler_has_scaled_is_not_flushed() {
    let object = harness::build(&harness::source("programs/scaled.cl"), TARGETS[0], &["-O2"]);
    for name in object.kernel_names() {
        let [_, kernel] = harness::translate(&object, name);
        let mut approximations = kernel
            .values()
            .filter(|&it| matches!(kernel[it].op, Op::Approx(_)));
        let operand = kernel[approximations.next().unwrap()].args[0];
        assert!(
            matches!(kernel[operand].op, Op::FMul | Op::Select),
            "{kernel}"
        );
    }
}

fn library(target: Target) -> CodeObject {
    harness::build(&harness::source("programs/math.cl"), target, &["-O2"])
}
