//! Recognises the Newton-Raphson sequence that gives a correctly rounded quotient.
//!
//! Each step's result is labelled as it is lifted. `v_div_fixup` becomes one IR division only if
//! its estimate went through every step, with the same operands; the steps are then dead code.
//! Any other use of these instructions is computed step by step.

use rustc_hash::FxHashMap;

use super::without_sign;
use crate::ir::{Op, Type, Value};
use crate::isa::operation::Alu;
use crate::lift::expr::Expr;
use crate::lift::rounding::Rounding;

#[derive(Clone, Copy, PartialEq, Eq)]
struct Operands {
    numerator: Value,
    denominator: Value,
}

impl Operands {
    fn new(numerator: Expr, denominator: Expr) -> Self {
        Operands {
            numerator: unflushed(numerator).value,
            denominator: unflushed(denominator).value,
        }
    }
}

/// How many times the reciprocal has been refined, and then the quotient.
type Refinements = (u8, u8);

/// What a value is, in terms of the scaled numerator `n` and the scaled denominator `d`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Numerator,
    Denominator,
    MinusDenominator,
    /// `r`, which is near `1 / d`.
    Reciprocal(u8),
    /// `1 - d * r`.
    ReciprocalError(u8),
    /// `q`, which is near `n / d`.
    Quotient(Refinements),
    /// `n - d * q`.
    Remainder(Refinements),
    /// The quotient, correctly rounded and with the scaling undone.
    Final,
}

#[derive(Default)]
pub(in crate::lift) struct Sequences<'a> {
    steps: FxHashMap<Value, (Operands, Step)>,
    /// The mask that `v_div_scale` wrote, by numerator and denominator.
    rescale_masks: FxHashMap<(Value, Value), Expr<'a>>,
}

impl<'a> Sequences<'a> {
    pub fn note_scale(&mut self, sources: [Expr<'a>; 3], result: Expr<'a>, rescale: Expr<'a>) {
        let operands = Operands::new(sources[2], sources[1]);
        let step = match unflushed(sources[0]).value {
            value if value == operands.denominator => Step::Denominator,
            value if value == operands.numerator => Step::Numerator,
            _ => return,
        };
        self.label(result, Some((operands, step)));
        let key = (operands.numerator, operands.denominator);
        self.rescale_masks.insert(key, rescale);
    }

    pub fn note_arithmetic(&mut self, alu: Alu, sources: [Expr<'a>; 3], result: Expr<'a>) {
        self.label(result, self.next_step(alu, sources));
    }

    pub fn note_fmas(&mut self, sources: [Expr<'a>; 3], rescale: Expr<'a>, result: Expr<'a>) {
        let last = self
            .next_step(Alu::Mad, sources)
            .filter(|&(operands, step)| {
                let key = (operands.numerator, operands.denominator);
                // Single precision refines the reciprocal once, and double precision twice.
                let is_refined = match step {
                    Step::Quotient((1, 2..)) => result.ty().bits() == 32,
                    Step::Quotient((2.., 1..)) => true,
                    _ => false,
                };
                is_refined && self.rescale_masks[&key].value == rescale.value
            });
        self.label(result, last.map(|(operands, _)| (operands, Step::Final)));
    }

    /// Whether `estimate` has the correctly rounded quotient's magnitude. `v_div_scale` takes no `abs`
    /// modifier, so the same operand can come with its sign changed in two ways.
    pub fn is_complete(
        &self,
        [estimate, denominator, numerator]: [Expr<'a>; 3],
        rounding: Rounding,
    ) -> bool {
        let Some((operands, Step::Final)) = self.step(estimate) else {
            return false;
        };
        let is_same = |scaled: Value, given: Expr<'a>| match rounding {
            Rounding::Nearest => magnitude(given.ir.wrap(scaled)) == magnitude(given),
            Rounding::Mode(_) => scaled == unflushed(given).value,
        };
        is_same(operands.numerator, numerator) && is_same(operands.denominator, denominator)
    }

    fn label(&mut self, value: Expr<'a>, step: Option<(Operands, Step)>) {
        self.steps
            .extend(step.map(|it| (unflushed(value).value, it)));
    }

    fn step(&self, value: Expr<'a>) -> Option<(Operands, Step)> {
        let value = unflushed(value);
        let Some([negated]) = value.made_by(Op::FNeg) else {
            return self.steps.get(&value.value).copied();
        };
        let (operands, step) = self.step(negated)?;
        (step == Step::Denominator).then_some((operands, Step::MinusDenominator))
    }

    fn next_step(&self, alu: Alu, [a, b, c]: [Expr<'a>; 3]) -> Option<(Operands, Step)> {
        use Step::*;
        let (operands, first) = self.step(a)?;
        let step = |value| Some(self.step(value).filter(|it| it.0 == operands)?.1);
        if alu == Alu::Reciprocal {
            return (first == Denominator).then_some((operands, Reciprocal(0)));
        }
        let adds_one = || c.constant() == c.like(1.0).constant();
        let next = |x, y| match (alu, x, y, step(c)) {
            (Alu::Mul, Numerator, Reciprocal(k), _) => Some(Quotient((k, 0))),
            (Alu::Mad, MinusDenominator, Reciprocal(k), _) => {
                adds_one().then_some(ReciprocalError(k))
            }
            (Alu::Mad, ReciprocalError(k), Reciprocal(same), Some(addend)) => {
                (k == same && addend == y).then_some(Reciprocal(k.saturating_add(1)))
            }
            (Alu::Mad, MinusDenominator, Quotient(count), Some(Numerator)) => {
                Some(Remainder(count))
            }
            (Alu::Mad, Remainder((k, j)), Reciprocal(same), Some(addend)) => (k == same
                && addend == Quotient((k, j)))
            .then_some(Quotient((k, j.saturating_add(1)))),
            _ => None,
        };
        let second = step(b)?;
        Some((
            operands,
            next(first, second).or_else(|| next(second, first))?,
        ))
    }
}

/// The words of a float, before any change of its sign.
fn magnitude(value: Expr) -> Vec<Value> {
    let bits = without_sign(unflushed(value)).bits();
    let mut high = bits.high();
    for (op, mask) in [(Op::Xor, 0x8000_0000), (Op::And, 0x7fff_ffff)] {
        if let Some([a, b]) = high.made_by(op) {
            let mut orders = [(a, b), (b, a)].into_iter();
            high = orders
                .find(|(_, it)| it.constant() == Some(mask))
                .map_or(high, |(word, _)| word);
        }
    }
    match bits.ty() {
        Type::I64 => vec![bits.low().value, high.value],
        _ => vec![high.value],
    }
}

fn unflushed(value: Expr) -> Expr {
    value.made_by(Op::Flush).map_or(value, |[inner]| inner)
}
