//! AMD's math library, translated, stays within OpenCL's error bounds of the host's.

use crate::harness::{self, Random, TARGETS};

/// A name, the bound in ulps, and the function.
type Function = (&'static str, u64, fn(f64) -> f64);

const FUNCTIONS: [Function; 17] = [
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
    ("modulo", 0, |x| x % 3.0),
];

const THREADS: usize = 128;

#[test]
fn the_math_library_is_accurate() {
    let libraries = format!(
        "--rocm-device-lib-path={}",
        harness::toolchain("lib/amdgcn/bitcode").display()
    );
    let mut random = Random(5);
    for target in [TARGETS[0], TARGETS[3]] {
        let object = harness::build(
            &harness::source("programs/math.cl"),
            target,
            &["-O2", &libraries],
        );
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
