//! Integer arithmetic of every width.

use anyhow::Result;
use bytemuck::cast;
use ironstone_core::Grid;

use crate::check::{each, equal, pairs, same};
use crate::program::{Program, program};
use crate::{Case, Rig};

pub(super) const PROGRAM: Program = program!("integers.cl", "");

pub(super) fn cases() -> Vec<Case> {
    vec![
        case!(arithmetic32),
        case!(arithmetic64),
        case!(division32),
        case!(division64),
        case!(uniform_division),
        case!(narrow),
        case!(byte_swaps),
    ]
}

/// The cases for one width, given its unsigned and signed types and those twice as wide.
macro_rules! width {
    ($arithmetic:ident, $division:ident, $operands:ident, $u:ident, $s:ty, $wide_u:ty, $wide_s:ty) => {
        /// Edge values, then values of every magnitude.
        fn $operands() -> Vec<[$u; 2]> {
            let top = 1 << ($u::BITS - 1);
            let edges = [
                0,
                1,
                2,
                3,
                31,
                32,
                33,
                64,
                0xffff,
                1 << 24,
                0xffff_ffff,
                top - 1,
                top,
                top + 1,
                !1,
                !0,
            ];
            pairs(&edges, |rng| rng.$u(..) >> rng.u32(..$u::BITS))
        }

        fn $arithmetic(rig: &Rig) -> Result<()> {
            let inputs = $operands();
            let got = rig.map(&PROGRAM, stringify!($arithmetic), 64, &inputs)?;
            let reference = |[a, b]: [$u; 2]| {
                let (signed_a, signed_b, sum) = (a as $s, b as $s, a.wrapping_add(b));
                [
                    sum,
                    a.wrapping_sub(b),
                    a.wrapping_mul(b),
                    ((a as $wide_u * b as $wide_u) >> $u::BITS) as $u,
                    ((signed_a as $wide_s * signed_b as $wide_s) >> $u::BITS) as $u,
                    a.wrapping_shl(b as u32),
                    a.wrapping_shr(b as u32),
                    signed_a.wrapping_shr(b as u32) as $u,
                    a.rotate_left(b as u32),
                    a.leading_zeros() as $u,
                    (a ^ !b).count_ones() as $u,
                    signed_a.min(signed_b) as $u,
                    a.max(b),
                    a.saturating_add(b),
                    signed_a.saturating_sub(signed_b) as $u,
                    a & !sum | b & sum,
                ]
            };
            each::<_, $u, _, 16>(&inputs, &got, reference, equal)
        }

        /// The compiler's division starts from a reciprocal, which must never be too high.
        fn $division(rig: &Rig) -> Result<()> {
            let mut inputs = $operands();
            // Quotients are most fragile just below a multiple of the divisor.
            let below_a_multiple = |&[_, b]: &[$u; 2]| [$u::MAX / b.max(1) * b.max(1) - 1, b];
            inputs.extend(inputs.clone().iter().map(below_a_multiple));
            for [a, b] in &mut inputs {
                if (*a as $s).checked_div(*b as $s).is_none() {
                    *b = 5;
                }
            }
            let got = rig.map(&PROGRAM, stringify!($division), 64, &inputs)?;
            let reference = |[a, b]: [$u; 2]| {
                let (quotient, remainder) = (a as $s / b as $s, a as $s % b as $s);
                let short = (a & 0xffff) / (b & 0xfff | 1);
                [a / b, a % b, quotient as $u, remainder as $u, a / 7, short]
            };
            each::<_, $u, _, 6>(&inputs, &got, reference, equal)
        }
    };
}
width!(arithmetic32, division32, operands32, u32, i32, u64, i64);
width!(arithmetic64, division64, operands64, u64, i64, u128, i128);

fn uniform_division(rig: &Rig) -> Result<()> {
    let (kernel, out) = (
        rig.kernel(&PROGRAM, "uniform_division")?,
        rig.output::<u32>(128)?,
    );
    for (a, b) in [
        (100u32, 7u32),
        (!0, 3),
        (!1, !0),
        (0xfffe_0000, 0xffff),
        (1 << 31, 41),
    ] {
        rig.launch(&kernel, Grid::linear(128, 64), &[&out, &a, &b])?;
        same(&rig.read(&out)?, (0..128).map(|id| a / b + a % b + id / b))?;
    }
    Ok(())
}

fn lanewise<T: bytemuck::Pod, const N: usize>(a: u32, b: u32, operation: fn(T, T) -> T) -> u32 {
    let (a, b): ([T; N], [T; N]) = (cast(a), cast(b));
    cast::<[T; N], u32>(std::array::from_fn(|lane| operation(a[lane], b[lane])))
}

fn narrow(rig: &Rig) -> Result<()> {
    let inputs = pairs(&[0, 0x7f80_ff01, 0x8000_7fff, !0], |rng| rng.u32(..));
    let got = rig.map(&PROGRAM, "narrow", 64, &inputs)?;
    let reference = |[a, b]: [u32; 2]| {
        let (x, y) = (a.to_le_bytes(), b.to_le_bytes());
        [
            lanewise::<u8, 4>(a, b, u8::wrapping_add),
            lanewise::<i8, 4>(a, b, i8::max),
            lanewise::<u16, 2>(a, b, u16::wrapping_mul),
            lanewise::<i16, 2>(a, b, |a, b| a >> (b & 15)),
            lanewise::<u16, 2>(a, b, u16::saturating_sub),
            u32::from_le_bytes([x[3], x[0], y[1], y[2]]),
            (i32::from(x[1] as i8) * (b as i32 >> 16)) as u32,
            (a & 0xff_ffff).wrapping_mul(b >> 8).wrapping_add(a),
        ]
    };
    each::<_, u32, _, 8>(&inputs, &got, reference, equal)
}

fn byte_swaps(rig: &Rig) -> Result<()> {
    let inputs = pairs(&[0, 0xff, 0xff00, !0], |rng| rng.u16(..));
    let got = rig.map(&PROGRAM, "byte_swaps", 64, &inputs)?;
    let reference = |[a, b]: [u16; 2]| [b.swap_bytes().wrapping_add(a)];
    each::<_, u16, _, 1>(&inputs, &got, reference, equal)
}
