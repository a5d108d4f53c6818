//! Spells out matrix products as shuffles and multiply-adds, for a target that lacks them.

use rustc_hash::FxHashMap;

use super::elements::extract;
use crate::Context;
use crate::ir::{
    Factor, Input, IntCond, Matrix, MatrixForm, MatrixOperands, Op, SCALE_BLOCK, Slot, Type, Value,
};
use crate::rewrite::{Rewriter, with_rule};

const SCALE_BIAS: u64 = 127;
const NAN_SCALE: u64 = 0xff;

pub fn run(cx: &mut Context) {
    let takes = cx.abilities.matrices;
    let lacking = |op| match op {
        Op::Matrix(matrix) if !takes.is_some_and(|takes| takes(matrix)) => Some(matrix),
        _ => None,
    };
    if !cx.function().has(|op| lacking(op).is_some()) {
        return;
    }
    let mut sums = FxHashMap::<Value, Vec<Value>>::default();
    with_rule(cx, |rewriter, value| {
        if let Op::Word(index) = rewriter.op(value) {
            return Some(sums.get(&rewriter.arg(value, 0))?[usize::from(index)]);
        }
        let matrix = lacking(rewriter.op(value))?;
        let operands = rewriter.function[value].args.clone();
        sums.insert(value, Product::new(rewriter, matrix, &operands).words());
        // Nothing uses it now, so it is not placed.
        Some(value)
    });
}

struct Product<'a, 'f> {
    rewriter: &'a mut Rewriter<'f>,
    matrix: Matrix,
    operands: MatrixOperands<'a, Value>,
    /// For A and for B: the lane that has the first term of each lane's first sum.
    holders: [Value; 2],
    /// By the factor, and by where lane 0 finds the element.
    elements: FxHashMap<(Factor, usize, usize), Value>,
}

impl<'a, 'f> Product<'a, 'f> {
    fn new(rewriter: &'a mut Rewriter<'f>, matrix: Matrix, operands: &'a [Value]) -> Self {
        let holders = [Factor::A, Factor::B].map(|factor| {
            let holder = |lane| matrix.source(factor, Slot { lane, index: 0 }, 0).lane;
            map_lane_bits(rewriter, matrix.layout.lanes(), holder)
        });
        Product {
            rewriter,
            matrix,
            operands: matrix.split(operands),
            holders,
            elements: FxHashMap::default(),
        }
    }

    fn words(&mut self) -> Vec<Value> {
        let mut words = Vec::new();
        for index in 0..self.matrix.sums() {
            let (sum, rewriter) = (self.sum(index), &mut *self.rewriter);
            match rewriter.ty(sum) {
                Type::F64 => {
                    let bits = rewriter.emit(Op::Bitcast, Type::I64, &[sum]);
                    words.extend([Op::Lo, Op::Hi].map(|op| rewriter.emit(op, Type::I32, &[bits])));
                }
                Type::F32 => words.push(rewriter.emit(Op::Bitcast, Type::I32, &[sum])),
                _ => words.push(sum),
            }
        }
        words
    }

    fn sum(&mut self, index: usize) -> Value {
        let (ty, addends) = (self.matrix.sum_type(), self.operands.c);
        let bits = match ty {
            Type::F64 => (self.rewriter).emit(Op::Pack, Type::I64, &addends[2 * index..][..2]),
            _ => addends[index],
        };
        let addend = match ty {
            Type::I32 => bits,
            _ => self.rewriter.emit(Op::Bitcast, ty, &[bits]),
        };
        let terms = 0..self.matrix.terms(Factor::A);
        let terms = Vec::from_iter(terms.map(|k| self.term(index, k)));
        if self.matrix.form != MatrixForm::Scaled {
            return self.accumulate(addend, &terms);
        }
        (terms.chunks(SCALE_BLOCK).enumerate()).fold(addend, |sum, (block, terms)| {
            let zero = self.rewriter.constant(ty, 0);
            let unscaled = self.accumulate(zero, terms);
            let scaled = self.scale(unscaled, index, block);
            self.rewriter.apply(Op::FAdd, &[sum, scaled])
        })
    }

    fn accumulate(&mut self, addend: Value, terms: &[[Value; 2]]) -> Value {
        terms.iter().fold(addend, |sum, &[a, b]| {
            if self.matrix.rows.is_float() {
                return self.rewriter.apply(Op::Fma, &[a, b, sum]);
            }
            let product = self.rewriter.apply(Op::Mul, &[a, b]);
            self.rewriter.apply(Op::Add, &[sum, product])
        })
    }

    /// The two factors of a sum's term `k`, of those that A holds.
    fn term(&mut self, index: usize, k: usize) -> [Value; 2] {
        let a = self.element(Factor::A, index, k);
        if self.matrix.form != MatrixForm::Sparse {
            return [a, self.element(Factor::B, index, k)];
        }
        let slot = self.source(Factor::A, index, k);
        let choices = self.fetch(Factor::A, slot.lane, self.operands.rest[0]);
        let [b0, b1, b2, b3] =
            [0, 1, 2, 3].map(|at| self.element(Factor::B, index, k / 2 * 4 + at));
        let mut choose = |bit: usize, if_set, if_clear| {
            let bit = (self.rewriter).with_constant(Op::And, choices, 1 << (2 * slot.index + bit));
            let is_set = self.rewriter.with_constant(Op::ICmp(IntCond::Ne), bit, 0);
            self.rewriter.select(is_set, if_set, if_clear)
        };
        let (low, high) = (choose(0, b1, b0), choose(0, b3, b2));
        [a, choose(1, high, low)]
    }

    fn scale(&mut self, unscaled: Value, index: usize, block: usize) -> Value {
        let [a, b] = [Factor::A, Factor::B].map(|factor| {
            let lane = self.source(factor, index, 0).lane + block * usize::from(self.matrix.side);
            let word = self.fetch(factor, lane, self.operands.rest[factor as usize]);
            self.rewriter.with_constant(Op::And, word, 0xff)
        });
        let rewriter = &mut *self.rewriter;
        let biased = rewriter.apply(Op::Add, &[a, b]);
        let exponent = rewriter.with_constant(Op::Sub, biased, 2 * SCALE_BIAS);
        let scaled = rewriter.apply(Op::Ldexp, &[unscaled, exponent]);
        let greater = rewriter.apply(Op::MaxU, &[a, b]);
        let is_nan = rewriter.with_constant(Op::ICmp(IntCond::Eq), greater, NAN_SCALE);
        let nan = rewriter.constant(Type::F32, f32::NAN.to_bits().into());
        rewriter.select(is_nan, nan, scaled)
    }

    /// Where lane 0 finds a term. Every other lane's is as far from its own holder.
    fn source(&self, factor: Factor, index: usize, k: usize) -> Slot {
        self.matrix.source(factor, Slot { lane: 0, index }, k)
    }

    fn element(&mut self, factor: Factor, index: usize, k: usize) -> Value {
        let slot = self.source(factor, index, k);
        let words = [self.operands.a, self.operands.b][factor as usize];
        let (holder, element) = (self.holders[factor as usize], self.matrix.element(factor));
        let word = |rewriter: &mut Rewriter<'_>, at: usize| {
            shuffle(rewriter, words[at], holder, slot.lane)
        };
        let known = self.elements.entry((factor, slot.lane, slot.index));
        *known.or_insert_with(|| extract(self.rewriter, element, slot.index, word))
    }

    fn fetch(&mut self, factor: Factor, distance: usize, word: Value) -> Value {
        shuffle(self.rewriter, word, self.holders[factor as usize], distance)
    }
}

fn shuffle(rewriter: &mut Rewriter<'_>, word: Value, holder: Value, distance: usize) -> Value {
    if distance == 0 && rewriter.op(holder) == Op::Input(Input::LaneId) {
        return word;
    }
    let lane = rewriter.with_constant(Op::Add, holder, distance as u64);
    rewriter.apply(Op::Shuffle, &[word, lane])
}

/// `map` of each lane's number, where `map` moves each bit to another place or drops it.
fn map_lane_bits(rewriter: &mut Rewriter<'_>, lanes: usize, map: impl Fn(usize) -> usize) -> Value {
    let lane = rewriter.emit(Op::Input(Input::LaneId), Type::I32, &[]);
    if (0..lanes).all(|lane| map(lane) == lane) {
        return lane;
    }
    let bits = lanes.ilog2() as i32;
    let mut mapped = rewriter.constant(Type::I32, 0);
    for distance in -bits..bits {
        let moves = |bit: &i32| bit + distance >= 0 && map(1 << bit) == 1 << (bit + distance);
        let mask: u64 = (0..bits).filter(moves).map(|bit| 1 << bit).sum();
        if mask != 0 {
            let op = if distance < 0 { Op::ShrU } else { Op::Shl };
            let part = rewriter.with_constant(Op::And, lane, mask);
            let part = rewriter.with_constant(op, part, distance.unsigned_abs().into());
            mapped = rewriter.apply(Op::Or, &[mapped, part]);
        }
    }
    mapped
}
