//! Correctly rounded operations whose operands or results are denormal.

use fastrand::Rng;

use super::lockstep::{self, Workgroup, pick};
use super::{Kernel, Launch, Variant};

/// `@t` is a tiny number, denormal half of the time. The product of two `@s` is tiny, `@m` is near 1,
/// and `@h` is huge. `@f` ends the name of a function. No operation gives a NaN.
const OPERATIONS: &[&str] = &[
    "@t + @t",
    "@t - @t",
    "@t * @m",
    "@s * @s",
    "@t * @h",
    "@s * @s + @t",
    "@t / @t",
    "@t / @m",
    "@m / @h",
    "__builtin_fma@f(@s, @s, @t)",
    "__builtin_fma@f(@t, @h, @m)",
    "__builtin_sqrt@f(__builtin_fabs@f(@t))",
    "__builtin_fmin@f(@t, @t)",
    "__builtin_fmax@f(@t, @t)",
    "__builtin_floor@f(@t)",
    "__builtin_ceil@f(@t)",
    "__builtin_ldexp@f(@t, (int)(id % 64) - 20)",
    "@t < @t ? @m : @t",
    "@t == 0 ? @m : @h",
];

struct Format {
    make: &'static str,
    bits: &'static str,
    suffix: &'static str,
    bias: u32,
    /// From the other format.
    conversion: &'static str,
}

const SINGLE: Format = Format {
    make: "make_float",
    bits: "float_bits",
    suffix: "f",
    bias: 127,
    conversion: "(float)make_double(@r, 1023 - 152, 31)",
};
const DOUBLE: Format = Format {
    make: "make_double",
    bits: "fold_double",
    suffix: "",
    bias: 1023,
    conversion: "(double)make_float(@r, 0, 1)",
};

pub fn kernel(name: &str, rng: &mut Rng, variant: Variant) -> Kernel {
    let launch = Launch::new(Workgroup::SeveralWaves.shape(rng, variant.wave_size), 2);
    let format = pick(rng, &[&SINGLE, &DOUBLE]);
    let body: String = (0..rng.u32(1..=3)).map(|_| step(rng, format)).collect();
    lockstep::kernel(name, rng, variant.wave_size, &body, vec![launch])
}

fn step(rng: &mut Rng, format: &Format) -> String {
    let Format { make, bias, .. } = format;
    let operation = pick(rng, &[OPERATIONS, &[format.conversion]].concat());
    let mut text = operation
        .replace("@f", format.suffix)
        .replace("@t", &format!("{make}(@r, 0, 1)"))
        .replace("@s", &format!("{make}(@r, {}, 7)", bias / 2 - 8))
        .replace("@m", &format!("{make}(@r, {}, 7)", bias - 5))
        .replace("@h", &format!("{make}(@r, {}, 3)", 2 * bias - 3));
    while text.contains("@r") {
        // Some operands are the same in every lane.
        let index = pick(rng, &["id", "id", "id", "n"]);
        let random = format!("in[{index} + {}] * 0x9e3779b1u", rng.u32(0..256));
        text = text.replacen("@r", &random, 1);
    }
    format!("MIX({}({text}))\n", format.bits)
}
