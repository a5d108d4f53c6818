//! Keeps sums in NVIDIA's arrangement from one product to the next, through loops too.
//!
//! Afterwards each product takes and gives its sums with its [`HeldSwap`] made. The swap is its own
//! inverse, and is undone only in the blocks that want a sum for something else.

use rustc_hash::FxHashMap;

use super::plan::HeldSwap;
use crate::ir::{Block, Function, Input, IntCond, Matrix, Op, Type, Value};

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
    block: Block,
    origin: u32,
}

pub(in crate::ptx) fn run(function: &mut Function, swap_of: impl Fn(Matrix) -> Option<HeldSwap>) {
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
        block: Block::ENTRY,
        origin: 0,
    };
    let mut results = holder.hold_results(&products);
    let mut phis = vec![Vec::new(); holder.function.blocks.len()];
    while holder.hold_phis(&mut phis) {}

    for block in holder.function.block_ids() {
        holder.block = block;
        holder.restored.clear();
        for value in std::mem::take(&mut holder.function[block].body) {
            if !holder.held.contains_key(&value) {
                holder.rewrite(value, products.get(&value));
                holder.function[block]
                    .body
                    .extend(results.remove(&value).unwrap_or_default());
            }
        }
        for successor in holder.function[block].terminator.successors() {
            holder.rewrite_edge(successor, &phis[successor.index()]);
        }
    }
    for (data, pairs) in holder.function.blocks.iter_mut().zip(phis) {
        data.phis.retain(|phi| !holder.held.contains_key(phi));
        data.phis
            .extend(pairs.iter().flat_map(|(_, pair)| pair.words));
    }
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

    /// Holds the casts of held values, and each two phis that get a pair on one edge. False if none is new.
    fn hold_phis(&mut self, phis: &mut [Vec<([Value; 2], Pair)>]) -> bool {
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
            for &value in &self.function[block].body {
                if self.function[value].op == Op::Bitcast
                    && let Some(&place) = self.held.get(&self.function[value].args[0])
                {
                    self.held.insert(value, place);
                }
            }
        }
        self.held.len() > before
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

    fn swapped(&mut self, values: [Value; 2], lane_bit: u32) -> [Value; 2] {
        if let [Some(&(pair, 0)), Some(&(other, 1))] = values.map(|it| self.held.get(&it))
            && pair == other
            && self.pairs[pair].lane_bit == lane_bit
        {
            return self.pairs[pair].words;
        }
        let is_same_constant =
            values[0] == values[1] && self.function.constant(values[0]).is_some();
        let words = values.map(|value| {
            let value = self.restore(value);
            self.cast(value, Type::I32)
        });
        if is_same_constant {
            words
        } else {
            self.swap(Pair { words, lane_bit })
        }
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

    fn swap(
        &mut self,
        Pair {
            words: [low, high],
            lane_bit,
        }: Pair,
    ) -> [Value; 2] {
        let lane = self.emit(Op::Input(Input::LaneId), Type::I32, &[]);
        let mask = self.emit(Op::Const(1 << lane_bit), Type::I32, &[]);
        let [bit, partner] = [Op::And, Op::Xor].map(|op| self.emit(op, Type::I32, &[lane, mask]));
        let is_high = self.emit(Op::ICmp(IntCond::Eq), Type::Bool, &[bit, mask]);
        let sent = self.emit(Op::Select, Type::I32, &[is_high, low, high]);
        let received = self.emit(Op::Shuffle, Type::I32, &[sent, partner]);
        [[received, low], [high, received]]
            .map(|[then, otherwise]| self.emit(Op::Select, Type::I32, &[is_high, then, otherwise]))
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
