//! Seeded inputs, and comparisons that say where they fail.

use std::fmt::Debug;

use anyhow::{Result, bail, ensure};
use half::f16;

/// The same values on every run.
pub(crate) fn random<T>(count: usize, mut make: impl FnMut(&mut fastrand::Rng) -> T) -> Vec<T> {
    let mut rng = fastrand::Rng::with_seed(count as u64);
    (0..count).map(|_| make(&mut rng)).collect()
}

pub(crate) fn random_words(count: usize) -> Vec<u32> {
    random(count, |rng| rng.u32(..))
}

/// Every pair of `edges`, then random pairs, up to a multiple of 256.
pub(crate) fn pairs<T: Copy>(
    edges: &[T],
    mut make: impl FnMut(&mut fastrand::Rng) -> T,
) -> Vec<[T; 2]> {
    let with_each = |&a| edges.iter().map(move |&b| [a, b]);
    let mut pairs: Vec<_> = edges.iter().flat_map(with_each).collect();
    let count = (pairs.len() + 512).next_multiple_of(256) - pairs.len();
    pairs.extend(random(count, |rng| [make(rng), make(rng)]));
    pairs
}

pub(crate) fn same<T: PartialEq + Debug>(
    got: &[T],
    expected: impl IntoIterator<Item = T>,
) -> Result<()> {
    let expected: Vec<_> = expected.into_iter().collect();
    ensure!(
        got.len() == expected.len(),
        "{} values, not {}",
        got.len(),
        expected.len()
    );
    let mut wrong = got
        .iter()
        .zip(&expected)
        .enumerate()
        .filter(|(_, (got, expected))| got != expected);
    match wrong.next() {
        Some((index, (got, expected))) => bail!(
            "value {index} is {got:x?}, not {expected:x?} (integers in hexadecimal); {} more are wrong",
            wrong.count()
        ),
        None => Ok(()),
    }
}

/// Checks the `N` results of each input. `accepts` gets a result's column, then the result and
/// the reference.
pub(crate) fn each<In: Copy + Debug, T: Copy + Debug, R: Copy + Debug, const N: usize>(
    inputs: &[In],
    got: &[[T; N]],
    reference: impl Fn(In) -> [R; N],
    accepts: impl Fn(usize, T, R) -> bool,
) -> Result<()> {
    for (index, (&input, got)) in inputs.iter().zip(got).enumerate() {
        for (column, (&got, expected)) in got.iter().zip(reference(input)).enumerate() {
            ensure!(
                accepts(column, got, expected),
                "result {column} of input {index}, {input:?}, is {got:?}, not {expected:?}"
            );
        }
    }
    Ok(())
}

pub(crate) fn equal<T: PartialEq>(_column: usize, got: T, expected: T) -> bool {
    got == expected
}

/// Equal in every bit, or both NaN.
pub(crate) fn identical<T: Into<f64>>(_column: usize, got: T, expected: T) -> bool {
    let (got, expected) = (got.into(), expected.into());
    got.to_bits() == expected.to_bits() || got.is_nan() && expected.is_nan()
}

/// The lesser, where a number beats a NaN and -0 is below +0.
pub(crate) fn minimum<T: Into<f64> + Copy>(a: T, b: T) -> T {
    let (x, y): (f64, f64) = (a.into(), b.into());
    match y.is_nan() || !x.is_nan() && x.total_cmp(&y).is_lt() {
        true => a,
        false => b,
    }
}

/// Whether `got` is within `ulps` of `exact`, in a format whose ulp at 1 is `epsilon`.
pub(crate) fn within(ulps: f64, epsilon: f64, got: f64, exact: f64) -> bool {
    let ulp = exact.abs().log2().floor().exp2() * epsilon;
    identical(0, got, exact) || (got - exact).abs() <= ulps * ulp
}

/// The singles just below and just above `exact`, or at it.
pub(crate) fn bracket(exact: f64) -> (f32, f32) {
    let nearest = exact as f32;
    let below = if f64::from(nearest) > exact {
        nearest.next_down()
    } else {
        nearest
    };
    let above = if f64::from(nearest) < exact {
        nearest.next_up()
    } else {
        nearest
    };
    (below, above)
}

/// Rounds once: the way through a single is rounded to odd, which keeps the sticky bit.
pub(crate) fn nearest_half(exact: f64) -> f16 {
    let (below, above) = bracket(exact);
    f16::from_f32(if below.to_bits() & 1 == 1 {
        below
    } else {
        above
    })
}
