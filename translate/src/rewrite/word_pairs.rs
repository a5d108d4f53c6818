//! Puts back together the 64-bit values that machine code handles as two words.

use super::Rewriter;
use crate::ir::{Op, Type, Value};

impl Rewriter<'_> {
    pub(super) fn word_rule(&mut self, op: Op, ty: Type, args: &[Value]) -> Option<Value> {
        match op {
            Op::Pack => self.pack_rule(args[0], args[1]),
            Op::Lo if matches!(self.op(args[0]), Op::Pack | Op::ZeroExtend | Op::SignExtend) => {
                Some(self.arg(args[0], 0))
            }
            Op::Hi => match self.op(args[0]) {
                Op::Pack => Some(self.arg(args[0], 1)),
                Op::SignExtend => Some(self.with_constant(Op::ShrS, self.arg(args[0], 0), 31)),
                _ => None,
            },
            Op::ZeroExtend => {
                let [wide] = self.operands(args[0], Op::Lo)?;
                (self.bits(wide).max() <= Type::I32.ones()).then_some(wide)
            }
            // How the compiler scales an index: it goes in the high word, and is shifted down.
            Op::ShrS | Op::ShrU if ty == Type::I64 => {
                let [low, high] = self.operands(args[0], Op::Pack)?;
                let count = self
                    .function
                    .constant(args[1])
                    .filter(|&count| count <= 32)?;
                (self.function.constant(low) == Some(0)).then(|| {
                    let extend = if op == Op::ShrS {
                        Op::SignExtend
                    } else {
                        Op::ZeroExtend
                    };
                    let index = self.emit(extend, ty, &[high]);
                    self.with_constant(Op::Shl, index, 32 - count)
                })
            }
            Op::AddCarry => self.carry_rule(Op::Add, Op::CarryOut, args),
            Op::SubBorrow => self.carry_rule(Op::Sub, Op::BorrowOut, args),
            _ => None,
        }
    }

    fn pack_rule(&mut self, low: Value, high: Value) -> Option<Value> {
        if let Some([wide]) = self.operands(high, Op::Hi)
            && self.is_low_word(low, wide)
        {
            return Some(wide);
        }
        if self.op(low) == Op::Undef && self.op(high) == Op::Undef {
            return Some(self.emit(Op::Undef, Type::I64, &[]));
        }
        if self.function.constant(high) == Some(0) {
            return Some(self.emit(Op::ZeroExtend, Type::I64, &[low]));
        }
        if self.constant_operand(high, Op::ShrS) == Some((low, 31)) {
            return Some(self.emit(Op::SignExtend, Type::I64, &[low]));
        }
        let [cond, low_then, low_otherwise] = self.operands(low, Op::Select)?;
        let [_, high_then, high_otherwise] = self
            .operands(high, Op::Select)
            .filter(|args| args[0] == cond)?;
        let then = self.pack(low_then, high_then);
        let otherwise = self.pack(low_otherwise, high_otherwise);
        Some(self.select(cond, then, otherwise))
    }

    fn pack(&mut self, low: Value, high: Value) -> Value {
        self.emit(Op::Pack, Type::I64, &[low, high])
    }

    fn is_low_word(&mut self, low: Value, wide: Value) -> bool {
        if self.operands(low, Op::Lo) == Some([wide]) {
            return true;
        }
        let op @ (Op::Add | Op::Sub) = self.op(wide) else {
            return false;
        };
        let operands = [0, 1].map(|index| self.emit(Op::Lo, Type::I32, &[self.arg(wide, index)]));
        let redone = self.apply(op, &operands);
        redone == low
            || self.operands(redone, Op::Lo) == Some([wide]) && self.computes(low, op, operands)
    }

    fn computes(&self, value: Value, op: Op, [a, b]: [Value; 2]) -> bool {
        self.operands(value, op)
            .is_some_and(|args| args == [a, b] || op.is_commutative() && args == [b, a])
    }

    /// The high half of a sum or difference, whose carry comes from the low half.
    fn carry_rule(&mut self, op: Op, carry_op: Op, args: &[Value]) -> Option<Value> {
        if self.function.constant(args[2]) == Some(0) {
            return Some(self.apply(op, &args[..2]));
        }
        let [mut low_a, mut low_b, carry_in] = self.operands(args[2], carry_op)?;
        if self.function.constant(carry_in) != Some(0) {
            return None;
        }
        // Either word's operands may have been swapped: pair each with its own other half.
        let fit = |a: Value, b: Value| self.affinity(a, args[0]) + self.affinity(b, args[1]);
        if op == Op::Add && fit(low_b, low_a) > fit(low_a, low_b) {
            std::mem::swap(&mut low_a, &mut low_b);
        }
        let operands = [self.pack(low_a, args[0]), self.pack(low_b, args[1])];
        let wide = self.apply(op, &operands);
        let narrow = self.apply(op, &[low_a, low_b]);
        if self.op(narrow) == op && self.is_uniform(narrow) == self.is_uniform(wide) {
            let low = self.emit(Op::Lo, Type::I32, &[wide]);
            self.supersede(narrow, low);
        }
        Some(self.emit(Op::Hi, Type::I32, &[wide]))
    }

    /// How likely it is that two words are the halves of one value.
    fn affinity(&self, low: Value, high: Value) -> u32 {
        let same_source = || self.arg(low, 0) == self.arg(high, 0);
        match (self.op(low), self.op(high)) {
            (Op::Argument(a), Op::Argument(b)) if a + 4 == b => 8,
            (Op::Word(a), Op::Word(b)) if a + 1 == b && same_source() => 8,
            (Op::Lo, Op::Hi) if same_source() => 8,
            (_, Op::ShrS) if self.arg(high, 0) == low => 8,
            (Op::Const(_), Op::Const(_)) => 4,
            (Op::Phi, Op::Phi) if low.0.abs_diff(high.0) == 1 => 3,
            (Op::Phi, Op::Phi) | (Op::Select, Op::Select) | (_, Op::Const(0)) => 2,
            _ => u32::from(self.is_uniform(low) == self.is_uniform(high)),
        }
    }
}
