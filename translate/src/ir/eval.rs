//! The value of each operation that works within one lane, for the interpreter and for folding.

use super::{Approx, BufferOperands, FloatCond, Function, HalfOp, IntCond, Op, Type, Value};
use half::f16;
use smallvec::SmallVec;

/// One lane's result from its operands' bits, or `None` if `op` needs more than those.
/// `operand` is the type of the first operand.
pub fn evaluate(op: Op, ty: Type, operand: Type, args: &[u64]) -> Option<u64> {
    let arg = |index: usize| args.get(index).copied().unwrap_or(0);
    let (a, b, c) = (arg(0), arg(1), arg(2));
    let signed = |bits: u64| {
        if operand == Type::I32 {
            i64::from(bits as i32)
        } else {
            bits as i64
        }
    };
    let count = b as u32 & ty.bits().wrapping_sub(1);
    let bits = match op {
        Op::Const(bits) => bits,
        Op::Select => {
            if a != 0 {
                b
            } else {
                c
            }
        }
        Op::Active => b,
        Op::Unlikely => a,
        Op::BufferAddress => BufferOperands::split(args)?.0.address(),
        Op::BufferContains => {
            let (buffer, bytes) = BufferOperands::split(args)?;
            buffer.contains(*bytes.first()?).into()
        }
        Op::Add => a.wrapping_add(b),
        Op::Sub => a.wrapping_sub(b),
        Op::Mul => a.wrapping_mul(b),
        Op::MulHiU => a.wrapping_mul(b) >> 32,
        Op::MulHiS => (signed(a).wrapping_mul(signed(b)) >> 32) as u64,
        Op::And => a & b,
        Op::Or => a | b,
        Op::Xor => a ^ b,
        Op::Not => !a,
        Op::Shl => a << count,
        Op::ShrU => a >> count,
        Op::ShrS => (signed(a) >> count) as u64,
        Op::MinS => signed(a).min(signed(b)) as u64,
        Op::MaxS => signed(a).max(signed(b)) as u64,
        Op::MinU => a.min(b),
        Op::MaxU => a.max(b),
        Op::PopCount => a.count_ones().into(),
        Op::LeadingZeros => (a as u32).leading_zeros().into(),
        Op::TrailingZeros => (a as u32).trailing_zeros().into(),
        Op::BitReverse => (a as u32).reverse_bits().into(),
        Op::ICmp(cond) => u64::from(match cond {
            IntCond::Eq => a == b,
            IntCond::Ne => a != b,
            IntCond::LtU => a < b,
            IntCond::LeU => a <= b,
            IntCond::LtS => signed(a) < signed(b),
            IntCond::LeS => signed(a) <= signed(b),
        }),
        Op::AddCarry => a + b + c,
        Op::CarryOut => (a + b + c) >> 32,
        Op::SubBorrow => a.wrapping_sub(b + c),
        Op::BorrowOut => u64::from(a < b + c),
        Op::Bitcast | Op::ZeroExtend | Op::Lo => a,
        Op::SignExtend => signed(a) as u64,
        Op::Hi => a >> 32,
        Op::Pack => a | b << 32,
        Op::IntToFloat { signed: true } => narrow(ty, signed(a) as f64),
        Op::IntToFloat { signed: false } => narrow(ty, a as f64),
        Op::HalfToFloat => f16::from_bits(a as u16).to_f32().to_bits().into(),
        Op::Half(op) => half(op, [a, b, c]),
        Op::HalfPair(op) => half(op, [a, b, c]) | half(op, [a, b, c].map(|pair| pair >> 16)) << 16,
        Op::Dot(dot) => dot.evaluate([a, b, c].map(|bits| bits as u32)).into(),
        Op::Widen(element) => element.widen(a),
        Op::Ldexp => narrow(ty, ldexp(widen(ty, a), b as i32)),
        Op::FNeg => a ^ 1 << (ty.bits() - 1),
        Op::Flush if a & narrow(ty, f64::INFINITY) == 0 => a & 1 << (ty.bits() - 1),
        Op::IsSignalling => is_signalling(operand, a).into(),
        Op::Quiet if is_signalling(ty, a) => a | ty.signalling_nans().end,
        Op::Flush | Op::Quiet => a,
        Op::FAbs => a & ty.ones() >> 1,
        _ if operand.is_float() => float(op, ty, [a, b, c].map(|bits| widen(operand, bits)))?,
        _ => return None,
    };
    Some(bits & ty.ones())
}

/// The result of a pure operation whose operands are all constants.
pub(crate) fn fold(function: &Function, op: Op, ty: Type, args: &[Value]) -> Option<u64> {
    let operand = function[*args.first()?].ty;
    let bits: SmallVec<[u64; 4]> = args
        .iter()
        .map(|&arg| function.constant(arg))
        .collect::<Option<_>>()?;
    // The lifter looks through this conversion, to tell a signalling half from a quiet one.
    if op == Op::HalfToFloat && f16::from_bits(bits[0] as u16).is_nan() {
        return None;
    }
    evaluate(op, ty, operand, &bits)
}

fn is_signalling(ty: Type, bits: u64) -> bool {
    ty.signalling_nans().contains(&(bits & ty.ones() >> 1))
}

fn widen(ty: Type, bits: u64) -> f64 {
    if ty == Type::F32 {
        f32::from_bits(bits as u32).into()
    } else {
        f64::from_bits(bits)
    }
}

fn narrow(ty: Type, value: f64) -> u64 {
    if ty == Type::F32 {
        (value as f32).to_bits().into()
    } else {
        value.to_bits()
    }
}

fn half(op: HalfOp, operands: [u64; 3]) -> u64 {
    let [a, b, c] = operands.map(|bits| f16::from_bits(bits as u16).to_f64());
    let result = match op {
        HalfOp::Add => a + b,
        HalfOp::Sub => a - b,
        HalfOp::Mul => a * b,
        HalfOp::Fma => a.mul_add(b, c),
    };
    // The bits that a single lacks leave a mark in its last one, so that only the half is rounded.
    const LOST: u64 = (1 << 29) - 1;
    let mark = u64::from(result.to_bits() & LOST != 0) << 29;
    let single = f64::from_bits(result.to_bits() & !LOST | mark) as f32;
    f16::from_f32(single).to_bits().into()
}

/// The largest step comes last: a product that was rounded before it is too small to leave anything.
fn ldexp(value: f64, exponent: i32) -> f64 {
    let step = |exponent: i32| exponent.clamp(-1022, 1023);
    let last = step(exponent);
    let middle = step(exponent - last);
    let steps = [step(exponent - last - middle), middle, last];
    steps.into_iter().fold(value, |value, step| {
        value * f64::from_bits(((step + 1023) as u64) << 52)
    })
}

/// Doubles have enough digits that rounding twice gives the right `f32`, for all but `Fma`.
fn float(op: Op, ty: Type, [a, b, c]: [f64; 3]) -> Option<u64> {
    let value = match op {
        Op::FCmp(cond) => {
            return Some(u64::from(match cond {
                FloatCond::Eq => a == b,
                FloatCond::Ne => a.partial_cmp(&b).is_some_and(|order| order.is_ne()),
                FloatCond::Lt => a < b,
                FloatCond::Le => a <= b,
                FloatCond::Unordered => a.is_nan() || b.is_nan(),
            }));
        }
        Op::FloatToInt { signed: true } => return Some(a as i32 as u64),
        Op::FloatToInt { signed: false } => return Some((a as u32).into()),
        Op::FloatToHalf => return Some(f16::from_f32(a as f32).to_bits().into()),
        Op::FloatCast => a,
        Op::FAdd => a + b,
        Op::FSub => a - b,
        Op::FMul => a * b,
        Op::FDiv => a / b,
        Op::Fma if ty == Type::F32 => (a as f32).mul_add(b as f32, c as f32).into(),
        Op::Fma => a.mul_add(b, c),
        Op::FMin | Op::FMax if a.is_nan() => b,
        Op::FMin | Op::FMax if b.is_nan() => a,
        Op::FMin => std::cmp::min_by(a, b, f64::total_cmp),
        Op::FMax => std::cmp::max_by(a, b, f64::total_cmp),
        Op::Floor => a.floor(),
        Op::Ceil => a.ceil(),
        Op::Trunc => a.trunc(),
        Op::RoundEven => a.round_ties_even(),
        Op::Sqrt | Op::Approx(Approx::Sqrt) => a.sqrt(),
        Op::Approx(Approx::Rcp) => a.recip(),
        Op::Approx(Approx::Rsq) => a.sqrt().recip(),
        Op::Approx(Approx::Exp2) => a.exp2(),
        Op::Approx(Approx::Log2) => a.log2(),
        Op::Approx(Approx::SinTurns) => (a % 1.0 * std::f64::consts::TAU).sin(),
        Op::Approx(Approx::CosTurns) => (a % 1.0 * std::f64::consts::TAU).cos(),
        _ => return None,
    };
    Some(narrow(ty, value))
}
