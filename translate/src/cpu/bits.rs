//! Which bits of an integer can be set.

use crate::ir::{Function, Op, Value, Width};

/// Every bit up to the highest one of `bits`.
pub(super) fn fill_down(bits: u64) -> u64 {
    u64::MAX.checked_shr(bits.leading_zeros()).unwrap_or(0)
}

/// Every bit from the lowest one of `bits`.
pub(super) fn fill_up(bits: u64) -> u64 {
    bits | bits.wrapping_neg()
}

/// The bits that can be set in a sum, from those of its terms.
pub(super) fn of_sum(a: u64, b: u64) -> u64 {
    if a & b == 0 {
        a | b
    } else {
        fill_up(a | b) & fill_down(a.saturating_add(b))
    }
}

/// The bits that can be set in `value`, from those that can in each of its operands.
pub(super) fn of_result(function: &Function, value: Value, operand: impl Fn(Value) -> u64) -> u64 {
    let inst = &function[value];
    let arg = |index: usize| operand(inst.args[index]);
    let count = || {
        function
            .constant(inst.args[1])
            .map(|count| count as u32 % inst.ty.bits())
    };
    let is_positive = || arg(0) >> (function[inst.args[0]].ty.bits() - 1) == 0;
    let bits = match inst.op {
        Op::Const(bits) => bits,
        Op::Undef => 0,
        Op::And => arg(0) & arg(1),
        Op::Or | Op::Xor | Op::MinS | Op::MaxS | Op::MaxU => arg(0) | arg(1),
        Op::MinU => (arg(0) | arg(1)) & fill_down(arg(0).min(arg(1))),
        Op::Select => arg(1) | arg(2),
        Op::Add => of_sum(arg(0), arg(1)),
        Op::Sub => fill_up(arg(0) | arg(1)),
        Op::Mul => {
            let zeros = arg(0).trailing_zeros() + arg(1).trailing_zeros();
            u64::MAX.checked_shl(zeros).unwrap_or(0) & fill_down(arg(0).saturating_mul(arg(1)))
        }
        Op::Shl => count().map_or(fill_up(arg(0)), |count| arg(0) << count),
        Op::ShrU | Op::ShrS if inst.op == Op::ShrU || is_positive() => {
            count().map_or(fill_down(arg(0)), |count| arg(0) >> count)
        }
        Op::ShrS => count().map_or(u64::MAX, |count| {
            arg(0) >> count | !(inst.ty.ones() >> count)
        }),
        Op::SignExtend if !is_positive() => arg(0) | u64::MAX << 32,
        Op::SignExtend | Op::ZeroExtend | Op::Lo => arg(0),
        Op::Hi => arg(0) >> 32,
        Op::Pack => arg(0) | arg(1) << 32,
        Op::Load(access) if access.width == Width::Byte => 0xff,
        Op::Load(access) if access.width == Width::Short => 0xffff,
        _ => u64::MAX,
    };
    bits & inst.ty.ones()
}

/// The bits of a phi that had `before`, now that its operands have `incoming`. One that grows is
/// probably a counter, and would otherwise gain one bit in each round of the analysis.
pub(super) fn of_phi(before: Option<u64>, incoming: u64) -> u64 {
    match before {
        Some(before) if incoming & !before != 0 => fill_up(before | incoming),
        Some(before) => before,
        None => incoming,
    }
}
