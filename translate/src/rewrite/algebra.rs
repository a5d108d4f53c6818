//! Algebraic identities. A constant operand of a commutative operation comes second.

use super::Rewriter;
use crate::ir::{FloatCond, IntCond, Op, Type, Value};

impl Rewriter<'_> {
    pub(super) fn general_rule(&mut self, op: Op, ty: Type, args: &[Value]) -> Option<Value> {
        let &first = args.first()?;
        match op {
            Op::Select => self.select_rule(ty, first, args[1], args[2]),
            Op::And | Op::Or | Op::Xor => self.bitwise_rule(op, ty, first, args[1]),
            Op::Add | Op::Sub | Op::Mul => self.arithmetic_rule(op, ty, first, args[1]),
            Op::Shl | Op::ShrU | Op::ShrS => self.shift_rule(op, ty, first, args[1]),
            Op::Ldexp => self.ldexp_rule(first, args[1]),
            Op::Flush if self.is_scaled_past_denormals(first) => Some(first),
            Op::ICmp(cond) => self.compare_rule(cond, first, args[1]),
            Op::FCmp(FloatCond::Lt) if self.is_never_below(first, args[1]) => {
                Some(self.boolean(false))
            }
            Op::Not | Op::FNeg | Op::Bitcast if self.op(first) == op => Some(self.arg(first, 0)),
            Op::Bitcast | Op::Word(_) | Op::Lo | Op::Hi | Op::LaneBit | Op::Ballot
                if self.op(first) == Op::Undef =>
            {
                Some(self.emit(Op::Undef, ty, &[]))
            }
            Op::Active if self.function[args[1]].args.is_empty() => Some(args[1]),
            _ => self.lane_rule(op, ty, args),
        }
    }

    /// Whether `value` is a single that was scaled up if it was below some normal number, as a
    /// compiler does before an approximation.
    fn is_scaled_past_denormals(&self, value: Value) -> bool {
        const FRACTION_BITS: i32 = 23;
        let is_at_least = |value: Value, least: f32| {
            let constant = self.function.constant(value);
            constant.is_some_and(|bits| f32::from_bits(bits as u32) >= least)
        };
        let is_large = |factor| is_at_least(factor, 2_f32.powi(FRACTION_BITS));
        let is_test_of = |cond: Value, x: Value| {
            let test = self.operands(cond, Op::FCmp(FloatCond::Lt));
            test.is_some_and(|[tested, limit]| tested == x && is_at_least(limit, f32::MIN_POSITIVE))
        };
        let scales_if_small = |x: Value, factor: Value| {
            let [factor] = self.operands(factor, Op::Bitcast).unwrap_or([factor]);
            let choice = self.operands(factor, Op::Select);
            choice.is_some_and(|[cond, large, other]| {
                is_test_of(cond, x) && is_large(large) && is_at_least(other, 1.0)
            })
        };
        match (self.op(value), &self.function[value].args[..]) {
            _ if self.ty(value) != Type::F32 => false,
            (Op::FMul, &[a, b]) => scales_if_small(a, b) || scales_if_small(b, a),
            (Op::Select, &[cond, scaled, x]) => {
                let factor = self.function.partner(scaled, Op::FMul, |it| it == x);
                is_test_of(cond, x) && factor.is_some_and(is_large)
            }
            _ => false,
        }
    }

    /// Decides the test for a denormal that comes before the root of `x * x + epsilon`.
    fn is_never_below(&self, value: Value, limit: Value) -> bool {
        const REACH: u32 = 6;
        // A normal limit is the same whether or not denormals are flushed.
        let limit = self.least(limit, 0).filter(|it| it.is_normal());
        limit.is_some_and(|limit| self.least(value, REACH).is_some_and(|it| it >= limit))
    }

    /// The least that a single can be unless it is NaN, if that is not negative.
    fn least(&self, value: Value, reach: u32) -> Option<f32> {
        let least = |operand| self.least(operand, reach.checked_sub(1)?);
        match (self.op(value), &self.function[value].args[..]) {
            _ if self.ty(value) != Type::F32 => None,
            (Op::Const(bits), _) => Some(f32::from_bits(bits as u32)).filter(|&it| it >= 0.0),
            _ if reach == 0 => None,
            (Op::FMul, &[a, b]) if a == b => Some(0.0),
            (Op::Fma, &[a, b, addend]) if a == b => least(addend),
            (Op::FAdd, &[a, b]) => Some(least(a)?.max(least(b)?)),
            _ => None,
        }
    }

    fn lane_rule(&mut self, op: Op, ty: Type, args: &[Value]) -> Option<Value> {
        let first = args[0];
        match op {
            Op::Any | Op::ReadLane | Op::Shuffle if self.is_uniform(first) => Some(first),
            Op::ReadFirstLane if self.is_uniform(args[1]) => Some(args[1]),
            Op::Shuffle if self.is_uniform(args[1]) => Some(self.emit(Op::ReadLane, ty, args)),
            Op::Any => {
                let [a, b] = self.operands(first, Op::And)?;
                let (uniform, mask) = [(a, b), (b, a)]
                    .into_iter()
                    .find(|&(part, _)| self.is_uniform(part))?;
                let any = self.apply(Op::Any, &[mask]);
                Some(self.apply(Op::And, &[uniform, any]))
            }
            Op::Ballot if self.op(first) == Op::LaneBit => Some(self.arg(first, 0)),
            Op::Ballot => {
                let all = self.function.constant(first)? != 0;
                Some(self.constant(ty, if all { !0 } else { 0 }))
            }
            Op::LaneBit if self.op(first) == Op::Ballot => Some(self.arg(first, 0)),
            Op::LaneBit => {
                let bits = self.function.constant(first)?;
                (bits == 0 || bits == self.ty(first).ones()).then(|| self.boolean(bits != 0))
            }
            _ => None,
        }
    }

    fn select_rule(
        &mut self,
        ty: Type,
        cond: Value,
        then: Value,
        otherwise: Value,
    ) -> Option<Value> {
        if let Some(bits) = self.function.constant(cond) {
            return Some(if bits != 0 { then } else { otherwise });
        }
        if then == otherwise || self.op(otherwise) == Op::Undef {
            return Some(then);
        }
        if self.op(then) == Op::Undef {
            return Some(otherwise);
        }
        if let Some([inverse]) = self.operands(cond, Op::Not) {
            return Some(self.select(inverse, otherwise, then));
        }
        if let Some([_, _, older]) = self
            .operands(otherwise, Op::Select)
            .filter(|inner| inner[0] == cond)
        {
            return Some(self.select(cond, then, older));
        }
        if let Some([_, newer, _]) = self
            .operands(then, Op::Select)
            .filter(|inner| inner[0] == cond)
        {
            return Some(self.select(cond, newer, otherwise));
        }
        if ty == Type::Bool {
            let (cond, fixed, other) = match self.function.constant(then) {
                Some(bits) => (cond, bits, otherwise),
                None => {
                    let bits = self.function.constant(otherwise)?;
                    (self.apply(Op::Not, &[cond]), bits, then)
                }
            };
            if fixed != 0 {
                return Some(self.apply(Op::Or, &[cond, other]));
            }
            let inverse = self.apply(Op::Not, &[cond]);
            return Some(self.apply(Op::And, &[inverse, other]));
        }
        None
    }

    fn bitwise_rule(&mut self, op: Op, ty: Type, a: Value, b: Value) -> Option<Value> {
        if a == b {
            return Some(if op == Op::Xor {
                self.constant(ty, 0)
            } else {
                a
            });
        }
        if let Some(bits) = self.function.constant(b) {
            match op {
                Op::And if bits == 0 => return Some(b),
                Op::And if self.bits(a).max() & !bits == 0 => return Some(a),
                Op::Or | Op::Xor if bits == 0 => return Some(a),
                Op::Or if bits == ty.ones() => return Some(b),
                Op::Xor if bits == ty.ones() => return Some(self.apply(Op::Not, &[a])),
                _ => {}
            }
            if op == Op::And
                && let Some(field) = self.field_rule(a, bits)
            {
                return Some(field);
            }
        }
        // The compiler writes a sum with no carries as `or`, which hides that an index is linear.
        // Rotations and field packing stay as they are.
        let is_index = |value: Value| !matches!(self.op(value), Op::ShrU | Op::And);
        let are_disjoint = self.bits(a).max() & self.bits(b).max() == 0;
        let is_small = self.bits(a).max().min(self.bits(b).max()) < 0x1_0000;
        let is_sum = self.function.constant(b).is_some()
            || self.op(a) != Op::ShrU && self.op(b) != Op::ShrU && (is_index(a) || is_index(b));
        (op == Op::Or && ty.is_int() && are_disjoint && is_small && is_sum)
            .then(|| self.apply(Op::Add, &[a, b]))
    }

    /// `value & mask`, where `value` is packed fields, as gfx11's thread ids are, or those shifted.
    fn field_rule(&mut self, value: Value, mask: u64) -> Option<Value> {
        let (packed, count) = self.constant_operand(value, Op::ShrU).unwrap_or((value, 0));
        let count = count % u64::from(self.ty(value).bits());
        let part = self.only_part_in(packed, mask << count)?;
        let shifted = self.with_constant(Op::ShrU, part, count);
        Some(self.with_constant(Op::And, shifted, mask))
    }

    /// If `value` joins two parts that have no bit in common, and one has none of `bits`: the other.
    pub(super) fn only_part_in(&self, value: Value, bits: u64) -> Option<Value> {
        let [a, b] = (self.operands(value, Op::Add)).or_else(|| self.operands(value, Op::Or))?;
        let [in_a, in_b] = [a, b].map(|part| self.bits(part).max());
        let other = [(a, in_b), (b, in_a)]
            .into_iter()
            .find(|(_, rest)| rest & bits == 0);
        other.filter(|_| in_a & in_b == 0).map(|(part, _)| part)
    }

    fn arithmetic_rule(&mut self, op: Op, ty: Type, a: Value, b: Value) -> Option<Value> {
        let Some(bits) = self.function.constant(b) else {
            return (op == Op::Sub && a == b).then(|| self.constant(ty, 0));
        };
        match op {
            Op::Add if bits == 0 => Some(a),
            Op::Add => {
                let (base, offset) = self.constant_operand(a, Op::Add)?;
                Some(self.with_constant(Op::Add, base, offset.wrapping_add(bits)))
            }
            Op::Sub => Some(self.with_constant(Op::Add, a, bits.wrapping_neg())),
            _ => bits
                .is_power_of_two()
                .then(|| self.with_constant(Op::Shl, a, bits.trailing_zeros().into())),
        }
    }

    fn shift_rule(&mut self, op: Op, ty: Type, value: Value, count: Value) -> Option<Value> {
        let width = u64::from(ty.bits());
        if let Some((unmasked, mask)) = self.constant_operand(count, Op::And)
            && mask % width == width - 1
        {
            return Some(self.apply(op, &[value, unmasked]));
        }
        let count = self.function.constant(count)? % width;
        if count == 0 {
            return Some(value);
        }
        if op == Op::ShrS && self.bits(value).max() <= ty.ones() >> 1 {
            return Some(self.with_constant(Op::ShrU, value, count));
        }
        if op == Op::ShrU
            && let Some(part) = self.only_part_in(value, u64::MAX << count)
        {
            return Some(self.with_constant(Op::ShrU, part, count));
        }
        // A bit field extracted from the bottom of a value that already fits in it.
        let (inner, left) = self.constant_operand(value, Op::Shl)?;
        (op == Op::ShrU && left == count)
            .then(|| self.with_constant(Op::And, inner, ty.ones() >> count))
    }

    fn compare_rule(&mut self, cond: IntCond, a: Value, b: Value) -> Option<Value> {
        if a == b {
            return Some(self.boolean(matches!(cond, IntCond::Eq | IntCond::LeU | IntCond::LeS)));
        }
        let (left, right) = (self.bits(a), self.bits(b));
        let differ = left.ones & right.zeros | left.zeros & right.ones != 0;
        let decided = match cond {
            IntCond::Eq | IntCond::Ne if differ => Some(cond == IntCond::Ne),
            IntCond::LtU if left.max() < right.min() => Some(true),
            IntCond::LtU if left.min() >= right.max() => Some(false),
            IntCond::LeU if left.max() <= right.min() => Some(true),
            IntCond::LeU if left.min() > right.max() => Some(false),
            _ => None,
        };
        if let Some(result) = decided {
            return Some(self.boolean(result));
        }
        // A condition that was turned into a number, and is now turned back.
        let [flag, then, otherwise] = self.operands(a, Op::Select)?;
        [then, otherwise, b]
            .iter()
            .all(|&value| self.function.constant(value).is_some())
            .then(|| {
                let [then, otherwise] =
                    [then, otherwise].map(|arm| self.emit(Op::ICmp(cond), Type::Bool, &[arm, b]));
                self.select(flag, then, otherwise)
            })
    }
}
