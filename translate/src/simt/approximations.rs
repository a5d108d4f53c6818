//! Constants of the approximations for which a GPU's own instruction has only an absolute error bound.

/// With `x = 2^n (1 + f)` and `1 + f` from √½ to √2, `log2 x` is `n + f log2 e + f² P(f)`. These are
/// the coefficients of `P`, the highest first.
pub const LOG2_TAIL: [f64; 9] = [
    -0.110707245,
    0.183549369,
    -0.189390594,
    0.204932752,
    -0.239871792,
    0.288556818,
    -0.360685031,
    0.480898299,
    -0.721347487,
];

/// √½ as a single.
pub const ROOT_HALF_BITS: u64 = 0x3f35_04f3;

/// Below this, an angle is its own sine to 18 bits.
pub const SMALL_ANGLE: f64 = 1.0 / 256.0;
