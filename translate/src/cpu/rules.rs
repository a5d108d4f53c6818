//! What each integer operation does to the offsets of linear values.

use super::bits::{self, fill_up};
use super::shape::{Linear, Shapes, wrap};
use crate::ir::{Function, Op, Type, Value};
use smallvec::SmallVec;

/// A guess that lanes stay within a range is made only if the range is this much wider than their
/// offsets, so that it seldom fails.
const COMFORTABLE: u64 = 64;

/// A constant limit is guessed not to bite only if it leaves room for this many waves.
const WAVES_INSIDE: u64 = 4;

/// A condition on each base of one operand.
#[derive(Clone, Copy, PartialEq, Debug)]
pub(super) enum Guard {
    /// `(base ^ flip) & mask` is in `low..=high`, so that no offset carries out of `mask`.
    Within {
        operand: usize,
        flip: u64,
        mask: u64,
        low: u64,
        high: u64,
    },
    /// `base & mask` is `expected`.
    Bits {
        operand: usize,
        mask: u64,
        expected: u64,
    },
    /// `base + offset` is on this side of the other operand, so that a limit changes no lane.
    Inside {
        operand: usize,
        offset: i64,
        comparison: &'static str,
    },
}

/// The result of `value`, whose operands all have the same parts, if it is linear in those parts.
pub(super) fn apply(
    function: &Function,
    value: Value,
    operands: &[Linear],
    shapes: &Shapes,
) -> Option<Linear> {
    let inst = &function[value];
    let mut rule = Rule {
        function,
        shapes,
        value,
        operands,
        guards: SmallVec::new(),
    };
    let offsets = if operands.iter().all(Linear::is_flat) {
        operands[0].offsets.to_vec()
    } else {
        rule.offsets()?
    };
    let base_bits = bits::of_result(function, value, |arg| {
        inst.args
            .iter()
            .position(|&operand| operand == arg)
            .map_or(u64::MAX, |at| operands[at].base_bits)
    });
    let offsets = offsets
        .iter()
        .map(|&offset| wrap(offset, inst.ty))
        .collect();
    Some(Linear {
        guards: rule.guards,
        ..Linear::new(operands[0].parts, offsets, base_bits)
    })
}

struct Rule<'a> {
    function: &'a Function,
    shapes: &'a Shapes,
    value: Value,
    operands: &'a [Linear],
    guards: SmallVec<[Guard; 2]>,
}

impl Rule<'_> {
    fn offsets(&mut self) -> Option<Vec<i64>> {
        let inst = &self.function[self.value];
        let count = self.constant(1).map(|count| count as u32 % inst.ty.bits());
        match inst.op {
            Op::Add => Some(self.zip(i64::wrapping_add)),
            Op::Sub => Some(self.zip(i64::wrapping_sub)),
            Op::Not => Some(self.map(0, i64::wrapping_neg)),
            Op::Lo => Some(self.map(0, |offset| offset)),
            Op::Mul => {
                let (operand, factor) = self.with_constant()?;
                Some(self.map(operand, |offset| offset.wrapping_mul(factor as i64)))
            }
            Op::Shl => count.map(|count| self.map(0, |offset| offset << count)),
            Op::ShrU | Op::ShrS => self.shift_right(count?, inst.op == Op::ShrS),
            Op::Hi => self.shift_right(32, false),
            Op::ZeroExtend | Op::SignExtend => {
                self.keep_from_wrapping(0, inst.op == Op::SignExtend)?;
                Some(self.map(0, |offset| offset))
            }
            Op::Pack => {
                self.keep_from_wrapping(0, false)?;
                Some(self.zip(|low, high| low.wrapping_add(high << 32)))
            }
            Op::Or | Op::Xor
                if self.shapes.bits(inst.args[0]) & self.shapes.bits(inst.args[1]) == 0 =>
            {
                Some(self.zip(i64::wrapping_add))
            }
            Op::And | Op::Or | Op::Xor => self.bitwise(inst.op),
            Op::MinS | Op::MinU | Op::MaxS | Op::MaxU => self.limit(inst.op),
            Op::Select
                if self.operands[0].is_flat()
                    && self.operands[1].offsets == self.operands[2].offsets =>
            {
                Some(self.map(1, |offset| offset))
            }
            Op::Select
                if self.operands[0].is_flat() && self.function[inst.args[0]].op == Op::Unlikely =>
            {
                self.guards.push(Guard::Bits {
                    operand: 0,
                    mask: 1,
                    expected: 0,
                });
                Some(self.map(2, |offset| offset))
            }
            _ => None,
        }
    }

    fn shift_right(&mut self, count: u32, signed: bool) -> Option<Vec<i64>> {
        let lost = (1 << count) - 1;
        if self
            .spread(0)
            .is_some_and(|spread| spread & self.operands[0].base_bits == 0)
        {
            // No offset carries, so each part of the sum shifts by itself.
        } else if self.operands[0]
            .offsets
            .iter()
            .all(|&offset| offset as u64 & lost == 0)
        {
            self.keep_from_wrapping(0, signed)?;
        } else if self.keep_within(0, 0, lost).is_some() {
            return Some(self.map(0, |_| 0));
        } else {
            self.keep_clear(0, self.spread(0)?);
        }
        Some(self.map(0, |offset| offset >> count))
    }

    fn bitwise(&mut self, op: Op) -> Option<Vec<i64>> {
        let combine = move |a: i64, b: i64| match op {
            Op::And => a & b,
            Op::Or => a | b,
            _ => a ^ b,
        };
        if let Some((operand, constant)) = self.with_constant() {
            if op == Op::And
                && let Some(offsets) = self.mask(operand, constant)
            {
                return Some(offsets);
            }
            self.keep_clear(operand, self.spread(operand)?);
            let constant = constant as i64;
            return Some(self.map(operand, |offset| {
                combine(offset, constant).wrapping_sub(combine(0, constant))
            }));
        }
        let spreads = [self.spread(0)?, self.spread(1)?];
        let spread = spreads[0] | spreads[1];
        if op == Op::And && spreads.contains(&0) {
            // The usual `index & (size - 1)`.
            let operand = usize::from(spreads[0] == 0);
            self.keep_clear(operand, spread);
            self.guards.push(Guard::Bits {
                operand: 1 - operand,
                mask: spread,
                expected: spread,
            });
            return Some(self.map(operand, |offset| offset));
        }
        self.keep_clear(0, spread);
        self.keep_clear(1, spread);
        Some(self.zip(combine))
    }

    /// An `and` that keeps, or drops, all the bits that the offsets are likely to change.
    fn mask(&mut self, operand: usize, mask: u64) -> Option<Vec<i64>> {
        let linear = &self.operands[operand];
        if self
            .spread(operand)
            .is_some_and(|spread| spread & linear.base_bits == 0)
        {
            return None;
        }
        let changing = fill_up(
            linear
                .offsets
                .iter()
                .fold(0, |bits, &offset| bits | offset as u64),
        );
        let low_run = |bits: u64| bits & !bits.wrapping_add(1) & self.ty(operand).ones();
        let (kept, dropped) = (low_run(mask | !changing), low_run(!mask | !changing));
        self.keep_within(operand, 0, kept.max(dropped))?;
        Some(self.map(operand, |offset| if kept > dropped { offset } else { 0 }))
    }

    /// An index that is clamped to an array, which only the waves at its ends feel.
    fn limit(&mut self, op: Op) -> Option<Vec<i64>> {
        let operand = (0..2).find(|operand| self.operands[1 - operand].is_flat())?;
        let offsets = self.operands[operand].offsets.clone();
        let (least, most) = (*offsets.iter().min()?, *offsets.iter().max()?);
        let (offset, comparison) = match op {
            Op::MinS => (most, "icmp sle"),
            Op::MinU => (most, "icmp ule"),
            Op::MaxS => (least, "icmp sge"),
            _ => (least, "icmp uge"),
        };
        let is_ceiling = matches!(op, Op::MinS | Op::MinU);
        if let Some(bound) = self.constant(1 - operand) {
            let distance = wrap(bound as i64, self.ty(operand)).unsigned_abs();
            let is_far = distance / WAVES_INSIDE >= most.abs_diff(least);
            (is_far == is_ceiling).then_some(())?;
        }
        self.keep_from_wrapping(operand, matches!(op, Op::MinS | Op::MaxS))?;
        self.guards.push(Guard::Inside {
            operand,
            offset,
            comparison,
        });
        Some(offsets.to_vec())
    }

    fn keep_from_wrapping(&mut self, operand: usize, signed: bool) -> Option<()> {
        let ones = self.ty(operand).ones();
        self.keep_within(operand, if signed { ones ^ ones >> 1 } else { 0 }, ones)
    }

    fn keep_within(&mut self, operand: usize, flip: u64, mask: u64) -> Option<()> {
        let linear = &self.operands[operand];
        let below = linear.offsets.iter().min()?.unsigned_abs();
        let above = linear.offsets.iter().max()?.unsigned_abs();
        let high = mask.checked_sub(above)?;
        let is_disjoint = self
            .spread(operand)
            .is_some_and(|spread| spread & linear.base_bits == 0 && spread <= mask);
        let least = flip & !linear.base_bits;
        if is_disjoint || (least >= below && (linear.base_bits | flip) & mask <= high) {
            return Some(());
        }
        (below.saturating_add(above) <= mask / COMFORTABLE).then(|| {
            self.guards.push(Guard::Within {
                operand,
                flip,
                mask,
                low: below,
                high,
            })
        })
    }

    /// Makes sure that an operand's bases have none of `bits`, so that adding them carries nothing.
    fn keep_clear(&mut self, operand: usize, bits: u64) {
        let mask = bits & self.operands[operand].base_bits;
        if mask != 0 {
            self.guards.push(Guard::Bits {
                operand,
                mask,
                expected: 0,
            });
        }
    }

    /// The bits that are set in an operand's offsets, if none is negative.
    fn spread(&self, operand: usize) -> Option<u64> {
        u64::try_from(
            self.operands[operand]
                .offsets
                .iter()
                .fold(0, |bits, offset| bits | offset),
        )
        .ok()
    }

    fn ty(&self, operand: usize) -> Type {
        self.function[self.function[self.value].args[operand]].ty
    }

    fn constant(&self, operand: usize) -> Option<u64> {
        self.function
            .constant(*self.function[self.value].args.get(operand)?)
    }

    /// If one of two operands is a constant: which the other is, and the constant.
    fn with_constant(&self) -> Option<(usize, u64)> {
        (0..2).find_map(|operand| Some((operand, self.constant(1 - operand)?)))
    }

    fn map(&self, operand: usize, change: impl Fn(i64) -> i64) -> Vec<i64> {
        self.operands[operand]
            .offsets
            .iter()
            .map(|&offset| change(offset))
            .collect()
    }

    fn zip(&self, combine: impl Fn(i64, i64) -> i64) -> Vec<i64> {
        let pairs = self.operands[0]
            .offsets
            .iter()
            .zip(self.operands[1].offsets.iter());
        pairs.map(|(&a, &b)| combine(a, b)).collect()
    }
}
