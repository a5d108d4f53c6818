//! Reading an instruction as a pattern.

use crate::ir::{Function, Op, Value};

impl Function {
    /// The operands of `value`, if it is an `op`.
    pub(super) fn operands<const N: usize>(&self, value: Value, op: Op) -> Option<[Value; N]> {
        let inst = &self[value];
        inst.args[..].try_into().ok().filter(|_| inst.op == op)
    }

    /// The other operand of a commutative `op`, if one is wanted.
    pub(super) fn partner(
        &self,
        value: Value,
        op: Op,
        is_wanted: impl Fn(Value) -> bool,
    ) -> Option<Value> {
        let [a, b] = self.operands(value, op)?;
        let mut orders = [(a, b), (b, a)].into_iter();
        orders.find(|pair| is_wanted(pair.0)).map(|pair| pair.1)
    }
}
