//! How close to zero each float can come, and so where a denormal can appear.

use crate::ir::{Approx, FloatCond, FloatFormat, Function, Inst, Op, Type, Value};

/// A value whose bound has been lowered this often is in a loop that keeps shrinking it.
const MAX_LOWERINGS: u8 = 3;

/// What is known of a float, if it is finite and not zero.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Bound {
    /// Its magnitude is at least `2^least`.
    pub least: i32,
    /// It is a multiple of `2^unit`. Sums keep this, however much they cancel.
    pub unit: i32,
}

impl Bound {
    /// Of zero, an infinity or a NaN.
    const VACUOUS: Self = Self::multiple_of(1 << 16);
    const UNKNOWN: Self = Self::multiple_of(-(1 << 16));

    const fn multiple_of(unit: i32) -> Self {
        Self { least: unit, unit }
    }

    fn of_constant(bits: u64, format: FloatFormat) -> Self {
        let magnitude = bits & (format.sign() - 1);
        if magnitude == 0 || magnitude >= format.infinity() {
            return Self::VACUOUS;
        }
        let field = (magnitude >> format.fraction_bits) as i32;
        let significand = (magnitude % format.min_normal()) | magnitude.min(format.min_normal());
        let last_place = field.max(1) - format.bias - format.fraction_bits;
        Self {
            least: last_place + significand.ilog2() as i32,
            unit: last_place + significand.trailing_zeros() as i32,
        }
    }

    /// With the knowledge that the magnitude is at least `2^least`.
    pub fn at_least(self, least: i32, format: FloatFormat) -> Self {
        let least = self.least.max(least);
        Self {
            least,
            unit: self.unit.max(least - format.fraction_bits),
        }
    }

    /// After rounding to `format`.
    fn rounded(self, format: FloatFormat) -> Self {
        let last_place = format.min_exponent() - format.fraction_bits;
        let clamp = |exponent: i32| exponent.clamp(last_place, Self::VACUOUS.unit);
        Self::multiple_of(clamp(self.unit)).at_least(clamp(self.least), format)
    }

    fn either(self, other: Self) -> Self {
        Self {
            least: self.least.min(other.least),
            unit: self.unit.min(other.unit),
        }
    }

    fn times(self, other: Self) -> Self {
        Self {
            least: self.least + other.least,
            unit: self.unit + other.unit,
        }
    }

    /// The bound of the float `inst`, given those of its operands.
    pub fn of(function: &Function, inst: &Inst, bound: impl Fn(Value) -> Self) -> Self {
        let format = FloatFormat::of(inst.ty);
        let arg = |index: usize| bound(inst.args[index]);
        let either = |args: &[Value]| {
            let bounds = args.iter().map(|&arg| bound(arg));
            bounds.fold(Self::VACUOUS, Self::either)
        };
        let sum = |a: Self, b: Self| {
            let least = least_beside_constant(function, inst).unwrap_or(i32::MIN);
            Self::multiple_of(a.unit.min(b.unit)).at_least(least, format)
        };
        let at_least = |least| Self::UNKNOWN.at_least(least, format);
        let exact = match inst.op {
            Op::Const(bits) => Self::of_constant(bits, format),
            Op::Undef => Self::VACUOUS,
            Op::Phi | Op::FNeg | Op::FAbs | Op::FMin | Op::FMax | Op::FloatCast => {
                either(&inst.args)
            }
            Op::Select => either(&inst.args[1..]),
            Op::Flush => arg(0).at_least(format.min_exponent(), format),
            Op::IntToFloat { .. } | Op::Floor | Op::Ceil | Op::Trunc | Op::RoundEven => {
                Self::multiple_of(0)
            }
            Op::HalfToFloat => Self::multiple_of(-24),
            Op::FAdd | Op::FSub => sum(arg(0), arg(1)),
            Op::FMul => arg(0).times(arg(1)),
            Op::Fma => sum(arg(0).times(arg(1)), arg(2)),
            Op::Sqrt | Op::Approx(Approx::Sqrt) => at_least((arg(0).least >> 1) - 1),
            Op::Approx(Approx::Rsq) => at_least(-format.bias / 2 - 2),
            Op::Approx(Approx::Log2) => at_least(-format.fraction_bits - 2),
            _ => Self::UNKNOWN,
        };
        exact.rounded(format)
    }

    fn is_normal(self, ty: Type) -> bool {
        self.least >= FloatFormat::of(ty).min_exponent()
    }
}

/// The least exponent of a sum that has a constant term. The other term cancels it only by being
/// as large, and then has few digits below it.
pub fn least_beside_constant(function: &Function, inst: &Inst) -> Option<i32> {
    let format = FloatFormat::of(inst.ty);
    let (terms, digits) = match inst.op {
        Op::FAdd | Op::FSub => (&inst.args[..], format.fraction_bits + 1),
        Op::Fma => (&inst.args[2..], 2 * (format.fraction_bits + 1)),
        _ => return None,
    };
    let constants = terms.iter().filter_map(|&term| function.constant(term));
    constants
        .map(|bits| Bound::of_constant(bits, format))
        .find(|&bound| bound != Bound::VACUOUS)
        .map(|bound| bound.least - digits - 1)
}

/// The [`Bound`] of each float in a function.
pub struct Magnitudes(Vec<Bound>);

impl Magnitudes {
    pub fn new(function: &Function) -> Self {
        let floats = function.values().filter(|&v| function[v].ty.is_float());
        let mut floats: Vec<(Value, u8)> = floats.map(|value| (value, 0)).collect();
        let mut bounds = vec![Bound::VACUOUS; function.insts.len()];
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for (value, lowerings) in &mut floats {
                let (inst, old) = (&function[*value], bounds[value.index()]);
                let mut new = Bound::of(function, inst, |arg| bounds[arg.index()]).either(old);
                if new == old {
                    continue;
                }
                if inst.op == Op::Phi {
                    *lowerings += 1;
                }
                if *lowerings > MAX_LOWERINGS {
                    new = Bound::UNKNOWN.rounded(FloatFormat::of(inst.ty));
                }
                (bounds[value.index()], has_changed) = (new, true);
            }
        }
        Self(bounds)
    }

    pub fn bound(&self, value: Value) -> Bound {
        self.0[value.index()]
    }

    pub fn may_be_denormal(&self, function: &Function, value: Value) -> bool {
        let ty = function[value].ty;
        ty.is_float() && !self.bound(value).is_normal(ty)
    }

    /// Whether `value` is arithmetic that can round to a denormal.
    pub fn may_underflow(&self, function: &Function, value: Value) -> bool {
        let inst = &function[value];
        let rounds = !matches!(inst.op, Op::FMin | Op::FMax) && tells_denormals(function, inst);
        rounds && self.may_be_denormal(function, value)
    }
}

/// Whether `inst` is arithmetic whose result can differ between a denormal operand and a zero.
pub fn tells_denormals(function: &Function, inst: &Inst) -> bool {
    let is_normal_constant = |&arg: &Value| {
        let format = FloatFormat::of(function[arg].ty);
        (function.constant(arg)).is_some_and(|bits| bits & format.infinity() != 0)
    };
    match inst.op {
        Op::FCmp(FloatCond::Unordered) => false,
        Op::FCmp(_) => !inst.args.iter().any(is_normal_constant),
        Op::FAdd | Op::FSub | Op::FMul | Op::Fma | Op::FDiv | Op::Sqrt | Op::Ldexp => true,
        Op::FMin | Op::FMax | Op::Floor | Op::Ceil | Op::FloatCast => true,
        // The hardware's other approximations of `F32` flush, whatever MODE says.
        Op::Approx(function) => function == Approx::SinTurns || inst.ty == Type::F64,
        _ => false,
    }
}
