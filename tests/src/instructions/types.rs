//! The types of operands, the values that they are tried on, and how results are compared.

use std::fmt;

use half::f16;

use crate::check::{identical, nearest_half, random};

/// Three operands from each pool of values, then [`EXPONENT`] and [`FLAG`].
pub(super) type Record = [u64; FIELDS];
pub(super) const FIELDS: usize = 14;
const EXPONENT: usize = 12;
/// Zero or one: SCC, or the lane's bit of VCC, before the instruction.
pub(super) const FLAG: usize = 13;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(super) enum Ty {
    Unsigned(u32),
    Signed(u32),
    /// A small signed integer.
    Exponent,
    F16,
    F32,
    F64,
}

pub(super) const U32: Ty = Ty::Unsigned(32);
pub(super) const I32: Ty = Ty::Signed(32);
pub(super) const U64: Ty = Ty::Unsigned(64);

impl Ty {
    /// The type that a part of a mnemonic names, such as `b32` or `i24`.
    pub fn named(name: &str) -> Option<Self> {
        let (kind, bits) = name.split_at_checked(1)?;
        match (kind, bits.parse().ok()?) {
            ("b" | "u", bits) => Some(Ty::Unsigned(bits)),
            ("i", bits) => Some(Ty::Signed(bits)),
            ("f", 16) => Some(Ty::F16),
            ("f", 32) => Some(Ty::F32),
            ("f", 64) => Some(Ty::F64),
            _ => None,
        }
    }

    pub fn bits(self) -> u32 {
        match self {
            Ty::Unsigned(bits) | Ty::Signed(bits) => bits,
            Ty::F16 => 16,
            Ty::F32 | Ty::Exponent => 32,
            Ty::F64 => 64,
        }
    }

    pub fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits())
    }

    /// The OpenCL C type that fills its registers.
    pub fn register(self) -> &'static str {
        if self.bits() > 32 { "ulong" } else { "uint" }
    }

    /// Where a [`Record`] has operand number `position` of this type.
    pub fn field(self, position: usize) -> usize {
        match self {
            Ty::Unsigned(_) | Ty::Signed(_) => position,
            Ty::F16 => 3 + position,
            Ty::F32 => 6 + position,
            Ty::F64 => 9 + position,
            Ty::Exponent => EXPONENT,
        }
    }

    pub fn integer(self, bits: u64) -> i128 {
        let unused = 128 - self.bits();
        match self {
            Ty::Signed(_) | Ty::Exponent => i128::from(bits) << unused >> unused,
            _ => (bits & self.mask()).into(),
        }
    }

    pub fn float(self, bits: u64) -> f64 {
        match self {
            Ty::F16 => f16::from_bits(bits as u16).into(),
            Ty::F32 => f32::from_bits(bits as u32).into(),
            Ty::F64 => f64::from_bits(bits),
            _ => self.integer(bits) as f64,
        }
    }

    /// The bits of the nearest float; or of the integer towards zero, saturated.
    pub fn rounded(self, value: f64) -> u64 {
        match self {
            Ty::F16 => nearest_half(value).to_bits().into(),
            Ty::F32 => (value as f32).to_bits().into(),
            Ty::F64 => value.to_bits(),
            _ => self.saturated(value as i128) as u64 & self.mask(),
        }
    }

    pub fn saturated(self, value: i128) -> i128 {
        let span = 1 << self.bits();
        let least = if let Ty::Signed(_) = self {
            -span / 2
        } else {
            0
        };
        value.clamp(least, least + span - 1)
    }

    /// The least signalling NaN.
    pub fn signalling_nan(self) -> u64 {
        self.rounded(f64::INFINITY) + 1
    }

    pub fn is_signalling(self, bits: u64) -> bool {
        let quiet_bit = self.rounded(f64::NAN) & !self.rounded(f64::NEG_INFINITY);
        self.is_float() && self.float(bits).is_nan() && bits & quiet_bit == 0
    }

    pub fn is_float(self) -> bool {
        matches!(self, Ty::F16 | Ty::F32 | Ty::F64)
    }
}

/// How far a result may be from the exact one. A NaN's payload never matters.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
#[non_exhaustive]
pub enum Bound {
    Exact,
    /// Of 0 and -0, either may be the lesser.
    EitherZero,
    /// Steps from the correctly rounded result.
    Ulps(u64),
    /// Two to minus this.
    Absolute(i32),
}

impl Bound {
    pub(super) fn is_approximate(self) -> bool {
        matches!(self, Bound::Ulps(_) | Bound::Absolute(_))
    }

    pub(super) fn allows(self, ty: Ty, got: u64, expected: u64) -> bool {
        let (got, expected) = (got & ty.mask(), expected & ty.mask());
        let (x, y) = (ty.float(got), ty.float(expected));
        match self {
            _ if !ty.is_float() => got == expected,
            _ if identical(0, x, y) => true,
            Bound::Exact => false,
            Bound::EitherZero => x == y,
            Bound::Ulps(ulps) => !x.is_nan() && got.abs_diff(expected) <= ulps,
            Bound::Absolute(exponent) => (x - y).abs() <= 0.5f64.powi(exponent),
        }
    }
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Bound::Exact => f.write_str("exact"),
            Bound::EitherZero => f.write_str("exact, but for the order of zeros on Vulkan"),
            Bound::Ulps(ulps @ ..1024) => write!(f, "within {ulps} ulp"),
            Bound::Ulps(ulps) => write!(f, "within 2^{} ulp", ulps.ilog2()),
            Bound::Absolute(exponent) => write!(f, "within 2^-{exponent}"),
        }
    }
}

const EDGE_COUNT: usize = 16;

/// Each is an edge at more than one width.
const INTEGERS: [u64; EDGE_COUNT] = [
    0,
    1,
    u64::MAX,
    31,
    32,
    65,
    0x80,
    0x7fff,
    0x8000_8000,
    0xffff,
    0x8_0004,
    0x7fff_ffff,
    0x8000_0000,
    0xffff_ffff,
    1 << 63,
    u64::MAX >> 1,
];

fn float_edges(ty: Ty) -> [u64; EDGE_COUNT] {
    let infinity = ty.rounded(f64::INFINITY);
    let smallest_normal = infinity & infinity.wrapping_neg();
    let special = [
        1,
        (smallest_normal - 1) | ty.rounded(-0.0),
        smallest_normal,
        infinity - 1,
    ];
    let numbers = [
        0.0,
        -0.0,
        0.5,
        1.0,
        -1.0,
        -1.5,
        2.5,
        255.5,
        -3e9,
        f64::INFINITY,
        f64::NEG_INFINITY,
        f64::NAN,
    ];
    std::array::from_fn(|at| {
        numbers
            .get(at)
            .map_or_else(|| special[at - numbers.len()], |&number| ty.rounded(number))
    })
}

/// Every pair of edges as the first two operands, and then random values.
pub(super) fn records() -> Vec<Record> {
    let mut index = 0;
    random(EDGE_COUNT * EDGE_COUNT + 128, |rng| {
        let mut record = [0; FIELDS];
        for ty in [U64, Ty::F16, Ty::F32, Ty::F64] {
            let edges = if ty == U64 { INTEGERS } else { float_edges(ty) };
            let mut any = || match rng.u32(..8) {
                0 => edges[rng.usize(..EDGE_COUNT)],
                1 | 2 if ty == U64 => rng.u64(..) >> rng.u32(..64),
                _ if ty == U64 => rng.u64(..),
                1 if rng.bool() => ty.signalling_nan(),
                _ => ty.rounded((rng.f64() - 0.5) * f64::from(rng.i32(-6..11)).exp2()),
            };
            let paired = [index / EDGE_COUNT, index % EDGE_COUNT, EDGE_COUNT];
            for (position, edge) in paired.into_iter().enumerate() {
                let edge = edges.get(edge).filter(|_| index < EDGE_COUNT * EDGE_COUNT);
                let value = edge.copied().unwrap_or_else(&mut any);
                record[ty.field(position)] = if ty == Ty::F16 {
                    any() << 16 | value
                } else {
                    value
                };
            }
        }
        let reach = [8, 40, 300, 2200][rng.usize(..4)];
        record[EXPONENT] = rng.i64(-reach..reach) as u64;
        record[FLAG] = rng.bool().into();
        index += 1;
        record
    })
}
