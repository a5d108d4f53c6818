//! Which bits can be set in the [base](super::shape::Linear) of a linear value.

use crate::ir::{Bits, Function, Op, Value};

/// Every bit from the lowest one of `bits`.
pub(super) fn fill_up(bits: u64) -> u64 {
    bits | bits.wrapping_neg()
}

/// The bits that can be set in a sum, from those of its terms.
pub(super) fn of_sum(a: u64, b: u64) -> u64 {
    Bits::among(a).plus(Bits::among(b), 0).max()
}

/// The bits that can be set in `value`, from those that can in each of its operands.
pub(super) fn of_result(function: &Function, value: Value, operand: impl Fn(Value) -> u64) -> u64 {
    let operand = |arg| {
        function
            .constant(arg)
            .map_or_else(|| Bits::among(operand(arg)), Bits::exactly)
    };
    match function[value].op {
        Op::Undef => 0,
        _ => Bits::of_result(&function[value], operand).max(),
    }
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
