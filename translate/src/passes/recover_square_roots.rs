//! Finds the twenty instructions in which AMD's compiler rounds a single's square root correctly.
//!
//! They scale a tiny operand up, move the approximation by one place if its residue says so, scale
//! back, and pass zeros and infinity through.

use crate::Context;
use crate::ir::{Approx, FloatCond, FloatFormat, Function, IntCond, Op, Type, Value};
use crate::rewrite::with_rule;

pub fn run(cx: &mut Context) {
    if !cx.abilities.square_roots || !cx.function().has(|op| op == Op::Approx(Approx::Sqrt)) {
        return;
    }
    with_rule(cx, |rewriter, value| {
        let operand = Matcher(rewriter.function).operand_of_root(value)?;
        Some(rewriter.apply(Op::Sqrt, &[operand]))
    });
}

#[derive(Clone, Copy)]
struct Matcher<'a>(&'a Function);

impl Matcher<'_> {
    fn operand_of_root(self, root: Value) -> Option<Value> {
        let [is_special, scaled, unscaled] = self.operands(root, Op::Select)?;
        let [is_tiny, enlarged, operand] = self.operands(scaled, Op::Select)?;
        let [was_tiny, shrunk, corrected] = self.operands(unscaled, Op::Select)?;
        let power = |exponent| FloatFormat::SINGLE.power_of_two(exponent);
        (self.0[operand].ty == Type::F32
            && was_tiny == is_tiny
            && self.before(is_tiny, Op::FCmp(FloatCond::Lt), power(-96))? == operand
            && self.before(enlarged, Op::FMul, power(32))? == operand
            && self.before(shrunk, Op::FMul, power(-16))? == corrected
            && self.corrects_root_of(corrected)? == scaled
            && self.tests_zero_or_infinity_of(is_special)? == scaled)
            .then_some(operand)
    }

    fn corrects_root_of(self, corrected: Value) -> Option<Value> {
        let [is_too_low, above, rest] = self.operands(corrected, Op::Select)?;
        let [is_too_high, below, root] = self.operands(rest, Op::Select)?;
        let [operand] = self.operands(root, Op::Approx(Approx::Sqrt))?;
        let is_residue = |residue: Value, neighbour: Value, step: u64| {
            let [a, b, addend] = self.operands(residue, Op::Fma)?;
            let other = [(a, b), (b, a)].into_iter().find(|it| it.0 == root)?.1;
            let [bits] = self.operands(neighbour, Op::Bitcast)?;
            Some(
                addend == operand
                    && self.operands(other, Op::FNeg)? == [neighbour]
                    && self.source(self.before(bits, Op::Add, step)?) == root,
            )
        };
        let [zero, upper_residue] = self.operands(is_too_low, Op::FCmp(FloatCond::Lt))?;
        let lower_residue = self.before(is_too_high, Op::FCmp(FloatCond::Le), 0)?;
        (self.0.constant(zero) == Some(0)
            && is_residue(upper_residue, above, 1)?
            && is_residue(lower_residue, below, u32::MAX.into())?)
        .then_some(operand)
    }

    /// As `v_cmp_class_f32` is lifted, for both zeros and positive infinity.
    fn tests_zero_or_infinity_of(self, test: Value) -> Option<Value> {
        let format = FloatFormat::SINGLE;
        let zeroed = |test| self.before(test, Op::ICmp(IntCond::LtU), 1);
        let [is_zero, is_infinity] = self.operands(test, Op::Or)?;
        let size = zeroed(is_zero)?;
        let bits = self.before(size, Op::And, format.sign() - 1)?;
        let is_infinite = |test| {
            zeroed(test).and_then(|it| self.before(it, Op::Add, (1 << 32) - format.infinity()))
                == Some(size)
        };
        let [is_negative] =
            self.operands(self.0.partner(is_infinity, Op::And, is_infinite)?, Op::Not)?;
        (self
            .0
            .partner(is_negative, Op::ICmp(IntCond::Ne), |it| it == size)?
            == bits)
            .then(|| self.source(bits))
    }

    fn operands<const N: usize>(self, value: Value, op: Op) -> Option<[Value; N]> {
        self.0.operands(value, op)
    }

    /// The first operand of an `op` whose second is `constant`.
    fn before(self, value: Value, op: Op, constant: u64) -> Option<Value> {
        let [first, second] = self.operands(value, op)?;
        (self.0.constant(second) == Some(constant)).then_some(first)
    }

    /// The float whose `bits` these are, or else they themselves.
    fn source(self, bits: Value) -> Value {
        self.operands(bits, Op::Bitcast)
            .map_or(bits, |[float]| float)
    }
}
