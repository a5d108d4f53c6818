//! Values that a driver gets wrong once it knows where they come from. Each is combined with a zero
//! from the push constants, which the driver cannot see through.

use super::emit::Emitter;
use super::module::Val;
use super::{Features, Input};
use crate::ir::{Function, Op, Type, Value, Width};
use crate::simt::Quirk;

/// Which part of an instruction is hidden from the driver.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Opaque {
    Operand(usize),
    Result,
}

/// For each value of `function`, by its index.
pub(super) fn find(function: &Function, features: &Features) -> Vec<Option<Opaque>> {
    let has_shorts = function.values().any(|value| {
        matches!(function[value].op, Op::Load(access) | Op::Store(access) if access.width == Width::Short)
    });
    let of = |value: Value| {
        let inst = &function[value];
        let constant = |index: usize| function.constant(inst.args[index]);
        let has = |quirk| features.driver.has(quirk);
        match inst.op {
            Op::Fma if has(Quirk::UnfusedConstantFma) => {
                constant(0).and(constant(1)).map(|_| Opaque::Operand(0))
            }
            Op::FloatToHalf if has(Quirk::DropsHalfRounding) => {
                features.exact_halves.then_some(Opaque::Result)
            }
            Op::Shl
                if has(Quirk::LosesByteSwaps)
                    && has_shorts
                    && inst.ty == Type::I32
                    && constant(1) == Some(8) =>
            {
                Some(Opaque::Operand(1))
            }
            _ => None,
        }
    };
    let mut opaque = vec![None; function.insts.len()];
    for value in function.values() {
        opaque[value.index()] = of(value);
    }
    opaque
}

impl Emitter<'_> {
    pub fn make_opaque(&self, value: Val) -> Val {
        let m = self.module;
        let bits = m.bitcast(value.ty.as_int(), value);
        let zero = m.resize(bits.ty, self.input(Input::Zero));
        m.bitcast(value.ty, m.or(bits, zero))
    }
}
