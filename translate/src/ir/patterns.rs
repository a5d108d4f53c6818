//! Reading an instruction or a block as a pattern.

use crate::ir::{Block, Function, Op, Terminator, Value};

impl Function {
    /// The operands of `value`, if it is an `op`.
    pub(crate) fn operands<const N: usize>(&self, value: Value, op: Op) -> Option<[Value; N]> {
        let inst = &self[value];
        inst.args[..].try_into().ok().filter(|_| inst.op == op)
    }

    /// The other operand of a commutative `op`, if one is wanted.
    pub(crate) fn partner(
        &self,
        value: Value,
        op: Op,
        is_wanted: impl Fn(Value) -> bool,
    ) -> Option<Value> {
        let [a, b] = self.operands(value, op)?;
        let mut orders = [(a, b), (b, a)].into_iter();
        orders.find(|pair| is_wanted(pair.0)).map(|pair| pair.1)
    }

    /// What a phi of `block` gets on the edge from `pred`.
    pub(crate) fn phi_operand(&self, phi: Value, block: Block, pred: Block) -> Value {
        let edge = self[block].preds.iter().position(|&it| it == pred);
        self[phi].args[edge.unwrap_or_default()]
    }

    /// An address as another plus a constant that fits 32 bits with its sign.
    pub(crate) fn split_displacement(&self, address: Value) -> (Value, i64) {
        let (base, offset) = self.split_offset(address);
        i32::try_from(offset as i64).map_or((address, 0), |offset| (base, offset.into()))
    }

    /// If `block` loops to itself: the condition to go on, and that edge's place among its phis' arguments.
    pub(crate) fn self_loop(&self, block: Block) -> Option<(Value, usize)> {
        let data = &self[block];
        let Terminator::Branch { cond, then, .. } = data.terminator else {
            return None;
        };
        let back = data.preds.iter().position(|&pred| pred == block)?;
        (then == block).then_some((cond, back))
    }
}
