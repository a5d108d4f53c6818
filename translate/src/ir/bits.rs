//! What is known of an integer's bits, and what each operation makes of that.

use super::{Inst, Op, Type, Value, Width};

/// Bits above the value's width count as known zeros.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Bits {
    pub zeros: u64,
    pub ones: u64,
}

impl Bits {
    pub const UNKNOWN: Bits = Bits { zeros: 0, ones: 0 };
    /// What a value is taken to be until it is reached: it agrees with everything.
    pub const UNREACHED: Bits = Bits {
        zeros: !0,
        ones: !0,
    };

    pub fn exactly(value: u64) -> Bits {
        Bits {
            zeros: !value,
            ones: value,
        }
    }

    /// Only the `possible` bits can be set.
    pub fn among(possible: u64) -> Bits {
        Bits {
            zeros: !possible,
            ones: 0,
        }
    }

    pub fn at_most(limit: u64) -> Bits {
        Bits {
            zeros: !u64::MAX.checked_shr(limit.leading_zeros()).unwrap_or(0),
            ones: 0,
        }
    }

    pub fn multiple_of(alignment: u64) -> Bits {
        Bits {
            zeros: alignment - 1,
            ones: 0,
        }
    }

    pub fn constant(self) -> Option<u64> {
        (self.zeros == !self.ones).then_some(self.ones)
    }

    pub fn min(self) -> u64 {
        self.ones
    }

    pub fn max(self) -> u64 {
        !self.zeros
    }

    pub fn trailing_zeros(self) -> u32 {
        self.zeros.trailing_ones()
    }

    pub fn either(self, other: Bits) -> Bits {
        Bits {
            zeros: self.zeros & other.zeros,
            ones: self.ones & other.ones,
        }
    }

    fn inverted(self) -> Bits {
        Bits {
            zeros: self.ones,
            ones: self.zeros,
        }
    }

    fn shifted_left(self, count: u32) -> Bits {
        Bits {
            zeros: !(self.max() << count),
            ones: self.ones << count,
        }
    }

    fn shifted_right(self, count: u32) -> Bits {
        Bits {
            zeros: !(self.max() >> count),
            ones: self.ones >> count,
        }
    }

    /// A bit of the sum is known where both operands are, and the extreme sums carry alike.
    pub fn plus(self, other: Bits, carry: u64) -> Bits {
        let largest = self.max().wrapping_add(other.max()).wrapping_add(carry);
        let smallest = self.min().wrapping_add(other.min()).wrapping_add(carry);
        let known = (self.zeros | self.ones) & (other.zeros | other.ones) & !(largest ^ smallest);
        Bits {
            zeros: known & !smallest,
            ones: known & smallest,
        }
    }

    fn times(self, other: Bits) -> Bits {
        let low = (self.trailing_zeros() + other.trailing_zeros()).min(63);
        let high = Bits::at_most(self.max().saturating_mul(other.max()));
        Bits {
            zeros: high.zeros | ((1 << low) - 1),
            ones: 0,
        }
    }

    /// The same, for a value of this type.
    pub fn of_type(self, ty: Type) -> Bits {
        Bits {
            zeros: self.zeros | !ty.ones(),
            ones: self.ones & ty.ones(),
        }
    }

    /// Those of an instruction's result, from those of each `operand`.
    pub fn of_result(inst: &Inst, operand: impl Fn(Value) -> Bits) -> Bits {
        match inst.ty.is_int() {
            true => Bits::of_integer(inst, operand).of_type(inst.ty),
            false => Bits::UNKNOWN.of_type(inst.ty),
        }
    }

    fn of_integer(inst: &Inst, operand: impl Fn(Value) -> Bits) -> Bits {
        let arg = |index: usize| {
            inst.args
                .get(index)
                .map_or(Bits::UNKNOWN, |&arg| operand(arg))
        };
        let (a, b) = (arg(0), arg(1));
        let count = b
            .constant()
            .map(|count| count as u32 & (inst.ty.bits() - 1));
        let is_positive = |bits: Bits, ty: Type| bits.max() <= ty.ones() >> 1;
        match inst.op {
            Op::Const(value) => Bits::exactly(value),
            Op::Phi => inst
                .args
                .iter()
                .fold(Bits::UNREACHED, |all, &arg| all.either(operand(arg))),
            Op::Select => b.either(arg(2)),
            Op::Active | Op::ReadFirstLane => b,
            Op::Lo | Op::ZeroExtend | Op::ReadLane | Op::Shuffle => a,
            Op::SignExtend if is_positive(a, Type::I32) => a,
            Op::SignExtend => Bits {
                zeros: a.zeros & Type::I32.ones(),
                ones: a.ones,
            },
            Op::Hi => a.shifted_right(32),
            Op::Pack => Bits {
                zeros: !(a.max() | b.max() << 32),
                ones: a.ones | b.ones << 32,
            },
            Op::And => Bits {
                zeros: a.zeros | b.zeros,
                ones: a.ones & b.ones,
            },
            Op::Or => Bits {
                zeros: a.zeros & b.zeros,
                ones: a.ones | b.ones,
            },
            Op::Xor => Bits {
                zeros: a.zeros & b.zeros | a.ones & b.ones,
                ones: a.zeros & b.ones | a.ones & b.zeros,
            },
            Op::Not => a.inverted(),
            Op::Add => a.plus(b, 0),
            Op::Sub => a.plus(b.inverted(), 1),
            Op::Mul => a.times(b),
            Op::MulHiU => Bits::at_most(a.max().saturating_mul(b.max()) >> 32),
            Op::Shl => match count {
                Some(count) => a.shifted_left(count),
                None => Bits::multiple_of(1 << a.trailing_zeros().min(63)),
            },
            Op::ShrU | Op::ShrS if inst.op == Op::ShrU || is_positive(a, inst.ty) => {
                count.map_or(Bits::at_most(a.max()), |count| a.shifted_right(count))
            }
            Op::ShrS if let Some(count) = count => {
                Bits::among(a.max() >> count | !(inst.ty.ones() >> count))
            }
            Op::MinU => Bits {
                zeros: a.either(b).zeros | Bits::at_most(a.max().min(b.max())).zeros,
                ones: 0,
            },
            Op::MinS | Op::MaxS | Op::MaxU => a.either(b),
            Op::PopCount | Op::LeadingZeros | Op::TrailingZeros => Bits::at_most(32),
            Op::FloatToHalf | Op::Half(_) => Bits::at_most(0xffff),
            Op::Load(access) if access.width == Width::Byte => Bits::at_most(0xff),
            Op::Load(access) if access.width == Width::Short => Bits::at_most(0xffff),
            _ => Bits::UNKNOWN,
        }
    }
}
