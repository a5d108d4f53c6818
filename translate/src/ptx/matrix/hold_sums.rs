//! Keeps sums in NVIDIA's arrangement from one product to the next, through loops too.
//!
//! Afterwards each product takes and gives its sums with its [`HeldSwap`] made. The swap is its own
//! inverse, and is undone only in the blocks that want a sum for something else. Arithmetic on sums
//! is done on them as they are held, if its other operands can be had swapped at little cost.

use rustc_hash::{FxHashMap, FxHashSet};

use super::gather::{Gather, Gatherer, Origins, matched_operands};
use super::plan::HeldSwap;
use crate::Context;
use crate::ir::edit::Replacements;
use crate::ir::{Args, Block, Function, Input, IntCond, Matrix, Op, Type, Value};

/// Two words whose lanes are swapped.
#[derive(Clone, Copy)]
struct Pair {
    words: [Value; 2],
    lane_bit: u32,
}

struct Holder<'a> {
    function: &'a mut Function,
    pairs: Vec<Pair>,
    /// For each value that is now held: its pair, and which of the two it was.
    held: FxHashMap<Value, (usize, usize)>,
    /// The pairs that the current block has swapped back.
    restored: FxHashMap<usize, [Value; 2]>,
    /// The pairs that arithmetic makes, each with both sides' operands, until it is in its block.
    arithmetic: FxHashMap<usize, Vec<Args>>,
    /// Every swap that was made, and its results.
    swaps: Vec<(Pair, [Value; 2])>,
    origins: &'a Origins,
    block: Block,
    origin: u32,
}

pub(in crate::ptx) fn run(cx: &mut Context, swap_of: impl Fn(Matrix) -> Option<HeldSwap>) {
    let origins = Origins::new(cx);
    let function = cx.edit_instructions();
    let swap_in = |function: &Function, value: Value| match function[value].op {
        Op::Matrix(matrix) => swap_of(matrix).map(|swap| (matrix, swap)),
        _ => None,
    };
    let products = FxHashMap::from_iter(
        function
            .values()
            .filter_map(|it| Some((it, swap_in(function, it)?))),
    );
    if products.is_empty() {
        return;
    }
    let mut holder = Holder {
        function,
        pairs: Vec::new(),
        held: FxHashMap::default(),
        restored: FxHashMap::default(),
        arithmetic: FxHashMap::default(),
        swaps: Vec::new(),
        origins: &origins,
        block: Block::ENTRY,
        origin: 0,
    };
    let mut use_counts = vec![0_u32; holder.function.insts.len()];
    for value in holder.function.values() {
        (holder.function[value].args.iter()).for_each(|arg| use_counts[arg.index()] += 1);
    }
    let mut results = holder.hold_results(&products);
    let mut phis = vec![Vec::new(); holder.function.blocks.len()];
    while holder.hold_users(&mut phis, &use_counts) {}

    for block in holder.function.block_ids() {
        holder.block = block;
        holder.restored.clear();
        for value in std::mem::take(&mut holder.function[block].body) {
            if let Some(&(pair, _)) = holder.held.get(&value) {
                holder.place_arithmetic(pair);
            } else {
                holder.rewrite(value, products.get(&value));
                holder.function[block]
                    .body
                    .extend(results.remove(&value).unwrap_or_default());
            }
        }
        for successor in holder.function[block].terminator.successors() {
            holder.rewrite_edge(successor, &phis[successor.index()]);
        }
        hoist_late_operands(holder.function, block);
    }
    for (data, pairs) in holder.function.blocks.iter_mut().zip(phis) {
        data.phis.retain(|phi| !holder.held.contains_key(phi));
        data.phis
            .extend(pairs.iter().flat_map(|(_, pair)| pair.words));
    }
    let swaps = holder.swaps;
    reload_swapped(cx, &swaps);
}

/// A pair's arithmetic is placed where its first side was, which may be before the second's operands.
fn hoist_late_operands(function: &mut Function, block: Block) {
    let mut work = std::mem::take(&mut function[block].body);
    let mut unplaced = FxHashSet::from_iter(work.iter().copied());
    work.reverse();
    while let Some(&value) = work.last() {
        match function[value].args.iter().find(|it| unplaced.contains(it)) {
            Some(&operand) => work.push(operand),
            None => function[block]
                .body
                .extend(work.pop().filter(|it| unplaced.remove(it))),
        }
    }
}

/// Replaces each swap of words from shared memory by loads.
fn reload_swapped(cx: &mut Context, swaps: &[(Pair, [Value; 2])]) {
    let origins = Origins::new(cx);
    let mut gatherer = Gatherer::new(cx.edit_instructions(), &origins);
    let mut replacements = Replacements::default();
    for &(Pair { words, lane_bit }, results) in swaps {
        if origins.are_loaded(gatherer.function, &words) {
            for (side, result) in (0..).zip(results) {
                let gather = Gather {
                    copied_bits: std::array::from_fn(|bit| {
                        Some(bit as u32).filter(|&it| it != lane_bit)
                    }),
                    fixed_bits: side << lane_bit,
                    selectors: [lane_bit].into_iter().collect(),
                };
                replacements.insert(result, gatherer.reload(&gather, &words));
            }
        }
    }
    gatherer.finish();
    replacements.apply(cx.edit_instructions());
}

/// The indices of the two words of each pair.
fn paired_words(matrix: Matrix, swap: HeldSwap) -> impl Iterator<Item = [usize; 2]> {
    let distance = 1 << swap.word_bit;
    (0..matrix.sum_words())
        .filter(move |index| index & distance == 0)
        .map(move |index| [index, index + distance])
}

impl Holder<'_> {
    /// Gives each product new values for all its words, which are in no block yet.
    fn hold_results(
        &mut self,
        products: &FxHashMap<Value, (Matrix, HeldSwap)>,
    ) -> FxHashMap<Value, Vec<Value>> {
        let (mut results, mut places) = (FxHashMap::<_, Vec<_>>::default(), FxHashMap::default());
        for value in Vec::from_iter(self.function.values()) {
            if let Some(&(matrix, swap)) = products.get(&value) {
                let origin = self.function[value].origin;
                for indices in paired_words(matrix, swap) {
                    let words = indices.map(|at| {
                        self.function
                            .create(Op::Word(at as u8), Type::I32, &[value], origin)
                    });
                    results.entry(value).or_default().extend(words);
                    places.extend(
                        [0, 1].map(|side| ((value, indices[side]), (self.pairs.len(), side))),
                    );
                    self.pairs.push(Pair {
                        words,
                        lane_bit: swap.lane_bit,
                    });
                }
            } else if let Op::Word(index) = self.function[value].op
                && let Some(&place) = places.get(&(self.function[value].args[0], index.into()))
            {
                self.held.insert(value, place);
            }
        }
        results
    }

    /// Holds the casts of held values, each two phis that get a pair on one edge, and each two like
    /// operations that are a pair's only users. False if none is new.
    fn hold_users(&mut self, phis: &mut [Vec<([Value; 2], Pair)>], use_counts: &[u32]) -> bool {
        let before = self.held.len();
        for block in self.function.block_ids() {
            for edge in 0..self.function[block].preds.len() {
                let mut takers = FxHashMap::<usize, [Option<Value>; 2]>::default();
                for phi in self.function[block].phis.clone() {
                    let argument = self.held.get(&self.function[phi].args[edge]);
                    let Some(&(source, side)) = argument.filter(|_| !self.held.contains_key(&phi))
                    else {
                        continue;
                    };
                    let sides = takers.entry(source).or_default();
                    sides[side] = Some(phi);
                    if let [Some(low), Some(high)] = *sides {
                        takers.remove(&source);
                        let old = [low, high];
                        let words = old.map(|it| {
                            let inst = self.function[it].clone();
                            self.function
                                .create(Op::Phi, Type::I32, &inst.args, inst.origin)
                        });
                        let pair = Pair {
                            words,
                            ..self.pairs[source]
                        };
                        self.held
                            .extend([0, 1].map(|side| (old[side], (self.pairs.len(), side))));
                        self.pairs.push(pair);
                        phis[block.index()].push((old, pair));
                    }
                }
            }
            let mut takers = FxHashMap::<usize, [Option<Value>; 2]>::default();
            for value in self.function[block].body.clone() {
                let inst = self.function[value].clone();
                if self.held.contains_key(&value) {
                    continue;
                }
                if inst.op == Op::Bitcast
                    && let Some(&place) = self.held.get(&inst.args[0])
                {
                    self.held.insert(value, place);
                    continue;
                }
                // Nothing may be hoisted above it.
                if inst.op.has_effect() {
                    takers.clear();
                }
                for arg in inst.args.iter().filter(|it| use_counts[it.index()] == 1) {
                    let Some(&(source, side)) = self.held.get(arg) else {
                        continue;
                    };
                    let sides = takers.entry(source).or_default();
                    sides[side] = Some(value);
                    if let [Some(low), Some(high)] = *sides {
                        self.hold_arithmetic([low, high], self.pairs[source].lane_bit);
                    }
                }
            }
        }
        self.held.len() > before
    }

    fn hold_arithmetic(&mut self, old: [Value; 2], lane_bit: u32) {
        let [inst, other] = old.map(|it| self.function[it].clone());
        let is_word = |ty: Type| matches!(ty, Type::I32 | Type::F32);
        let is_lanewise = inst.op.is_pure() && !inst.op.is_cross_lane() && is_word(inst.ty);
        let is_new = old[0] != old[1] && !old.iter().any(|it| self.held.contains_key(it));
        if !is_lanewise || !is_new || (inst.op, inst.ty) != (other.op, other.ty) {
            return;
        }
        let operands = matched_operands(self.function, &old);
        let is_cheap = |sides: &Args| {
            let sides = [sides[0], sides[1]];
            // Phis are held in their turn if they get the result, and one value mostly serves many pairs.
            let is_likely_free =
                sides[0] == sides[1] || sides.iter().all(|&it| self.function[it].op == Op::Phi);
            is_word(self.function[sides[0]].ty)
                && (is_likely_free
                    || self.held_pair(sides, lane_bit).is_some()
                    || self.origins.are_loaded(self.function, &sides))
        };
        if operands.iter().all(is_cheap) {
            let words = old.map(|_| self.function.create(inst.op, inst.ty, &[], inst.origin));
            self.held
                .extend([0, 1].map(|side| (old[side], (self.pairs.len(), side))));
            self.arithmetic.insert(self.pairs.len(), operands);
            self.pairs.push(Pair { words, lane_bit });
        }
    }

    fn place_arithmetic(&mut self, pair: usize) {
        let Some(operands) = self.arithmetic.remove(&pair) else {
            return;
        };
        let Pair { words, lane_bit } = self.pairs[pair];
        for sides in operands {
            let swapped = self.swapped([sides[0], sides[1]], lane_bit);
            for (result, word) in words.into_iter().zip(swapped) {
                let operand = self.cast(word, self.function[sides[0]].ty);
                self.function[result].args.push(operand);
            }
        }
        self.function[self.block].body.extend(words);
    }

    /// Puts an instruction back in the block, with its operands as it wants them.
    fn rewrite(&mut self, value: Value, product: Option<&(Matrix, HeldSwap)>) {
        self.origin = self.function[value].origin;
        let mut args = self.function[value].args.clone();
        if let Some(&(matrix, swap)) = product {
            let first = args.len() - matrix.sum_words();
            for indices in paired_words(matrix, swap) {
                let [low, high] = indices.map(|index| first + index);
                [args[low], args[high]] = self.swapped([args[low], args[high]], swap.lane_bit);
            }
        }
        self.function[value].args = args.into_iter().map(|arg| self.restore(arg)).collect();
        self.function[self.block].body.push(value);
    }

    fn rewrite_edge(&mut self, successor: Block, held_phis: &[([Value; 2], Pair)]) {
        let edge = self.function[successor]
            .preds
            .iter()
            .position(|&it| it == self.block);
        let edge = edge.unwrap_or_default();
        for &(old, pair) in held_phis {
            let arguments =
                self.swapped(old.map(|phi| self.function[phi].args[edge]), pair.lane_bit);
            for (phi, argument) in pair.words.into_iter().zip(arguments) {
                self.function[phi].args[edge] = argument;
            }
        }
        for phi in self.function[successor].phis.clone() {
            if !self.held.contains_key(&phi) {
                self.function[phi].args[edge] = self.restore(self.function[phi].args[edge]);
            }
        }
    }

    /// The words that hold `values`, if those are a pair.
    fn held_pair(&self, values: [Value; 2], lane_bit: u32) -> Option<[Value; 2]> {
        let [&(pair, 0), &(other, 1)] = [self.held.get(&values[0])?, self.held.get(&values[1])?]
        else {
            return None;
        };
        (pair == other && self.pairs[pair].lane_bit == lane_bit).then_some(self.pairs[pair].words)
    }

    fn swapped(&mut self, values: [Value; 2], lane_bit: u32) -> [Value; 2] {
        if let Some(words) = self.held_pair(values, lane_bit) {
            return words.map(|word| self.cast(word, Type::I32));
        }
        let words = values.map(|value| self.restore(value));
        self.swap(Pair { words, lane_bit })
    }

    /// `value` as it was before this pass.
    fn restore(&mut self, value: Value) -> Value {
        let Some(&(pair, side)) = self.held.get(&value) else {
            return value;
        };
        if !self.restored.contains_key(&pair) {
            let words = self.swap(self.pairs[pair]);
            self.restored.insert(pair, words);
        }
        self.cast(self.restored[&pair][side], self.function[value].ty)
    }

    fn swap(&mut self, pair: Pair) -> [Value; 2] {
        let ([low, high], lane_bit) =
            (pair.words.map(|it| self.cast(it, Type::I32)), pair.lane_bit);
        let lane = self.emit(Op::Input(Input::LaneId), Type::I32, &[]);
        let mask = self.emit(Op::Const(1 << lane_bit), Type::I32, &[]);
        let [bit, partner] = [Op::And, Op::Xor].map(|op| self.emit(op, Type::I32, &[lane, mask]));
        let is_high = self.emit(Op::ICmp(IntCond::Eq), Type::Bool, &[bit, mask]);
        let sent = self.emit(Op::Select, Type::I32, &[is_high, low, high]);
        let received = self.emit(Op::Shuffle, Type::I32, &[sent, partner]);
        let choices = [[received, low], [high, received]];
        let results = choices
            .map(|[then, otherwise]| self.emit(Op::Select, Type::I32, &[is_high, then, otherwise]));
        self.swaps.push((
            Pair {
                words: [low, high],
                lane_bit,
            },
            results,
        ));
        results
    }

    fn cast(&mut self, value: Value, ty: Type) -> Value {
        match self.function[value].ty == ty {
            true => value,
            false => self.emit(Op::Bitcast, ty, &[value]),
        }
    }

    fn emit(&mut self, op: Op, ty: Type, args: &[Value]) -> Value {
        let value = self.function.create(op, ty, args, self.origin);
        self.function[self.block].body.push(value);
        value
    }
}
