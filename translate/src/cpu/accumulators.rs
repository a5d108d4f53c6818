//! Keeps the sums of matrix products and outer products in the wave's frame, where they are updated
//! in place. There are more of them than registers, and as values they would be copied at each stop.
//!
//! A sum, the one that it is added to, and the phis between them form a *web*, which has one slot
//! unless two of its members are live at once. The factors of a product get a *panel* there too.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::ops::RangeInclusive;

use petgraph::unionfind::UnionFind;
use rustc_hash::{FxHashMap, FxHashSet};

use super::matrix::Panel;
use super::outer_product::OuterProducts;
use super::suspend::Flow;
use crate::ir::{Block, Function, Op, Value};

const ALIGNMENT: usize = 64;

/// A word of a matrix product, or else a value with the word 0.
type Sum = (Value, u8);

/// Who has a panel.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Owner {
    /// The products of one block that share a factor.
    Matrices(Block, Panel),
    /// The outer product that ends in this value.
    OuterProduct(Value),
}

#[derive(Default)]
pub(super) struct Accumulators {
    numbers: FxHashMap<Sum, usize>,
    slots: Vec<i64>,
    panels: FxHashMap<Owner, i64>,
    /// How much of the frame all this takes.
    pub bytes: usize,
}

/// What happens at one position. The uses come first.
#[derive(Default)]
struct Step {
    uses: Vec<usize>,
    definitions: Vec<usize>,
}

impl Accumulators {
    pub fn new(flow: &Flow, products: &OuterProducts, lanes: usize) -> Self {
        let mut this = Accumulators::default();
        let sums = this.find_sums(&flow.function, products);
        if sums.is_empty() {
            return this;
        }
        let steps = this.steps(flow, products);
        let live_in = live_at_starts(flow, &steps, &sums);
        let mut webs = this.webs(&flow.function, products);
        let crowded = crowded_webs(flow, &steps, &live_in, &webs);
        for (sum, web) in webs.iter_mut().enumerate() {
            *web = if crowded.contains(web) { sum } else { *web };
        }

        let mut frame = Frame::default();
        let mut requests = FxHashMap::default();
        let mut owners = FxHashMap::default();
        let (mut position, mut positions) = (0, FxHashMap::default());
        for &block in &flow.order {
            let mut touch = |frame: &mut Frame, sum: usize, position: usize| {
                let word_bytes = flow.function[sums[sum].0].ty.bits() as usize / 8;
                let bytes = lanes * if sums[sum].1 == WHOLE { word_bytes } else { 4 };
                let request = requests.entry(webs[sum]);
                let request = *request.or_insert_with(|| frame.request(bytes, position));
                frame.extend(request, position);
            };
            for &sum in &live_in[block.index()] {
                touch(&mut frame, sum, position);
            }
            for (value, step) in &steps[block.index()] {
                position += 1;
                positions.extend(value.map(|value| (value, position)));
                for &sum in step.uses.iter().chain(&step.definitions) {
                    touch(&mut frame, sum, position);
                }
                for (owner, bytes, first) in panels_of(flow, products, block, *value) {
                    let start = first.iter().filter_map(|it| positions.get(it)).min();
                    let start = start.copied().unwrap_or(position);
                    let request = owners.entry(owner);
                    let request = *request.or_insert_with(|| frame.request(bytes, start));
                    frame.extend(request, position);
                }
            }
            // The edges read the slots of the phis' operands, and write those of the phis.
            for next in flow.function[block].terminator.successors() {
                let phis = (flow.function[next].phis.iter())
                    .filter_map(|&phi| this.number(&flow.function, phi));
                for sum in phis.chain(live_in[next.index()].iter().copied()) {
                    touch(&mut frame, sum, position);
                }
            }
            position += 1;
        }
        let (offsets, bytes) = frame.allocate();
        this.slots = (webs.iter().map(|web| offsets[requests[web]])).collect();
        this.panels = (owners.into_iter().map(|(owner, it)| (owner, offsets[it]))).collect();
        this.bytes = bytes;
        this
    }

    /// Where in the frame `value` is, if it is a sum or only another view of one.
    pub fn slot(&self, function: &Function, value: Value) -> Option<i64> {
        self.number(function, value).map(|sum| self.slots[sum])
    }

    pub fn slot_of_word(&self, product: Value, word: usize) -> i64 {
        self.slots[self.numbers[&(product, word as u8)]]
    }

    pub fn panel(&self, owner: &Owner) -> i64 {
        self.panels[owner]
    }

    fn number(&self, function: &Function, value: Value) -> Option<usize> {
        if self.numbers.is_empty() {
            return None;
        }
        let value = without_casts(function, value);
        let sum = match function[value].op {
            Op::Word(word) => (function[value].args[0], word),
            _ => (value, WHOLE),
        };
        self.numbers.get(&sum).copied()
    }

    /// The results of products, and the phis that they reach.
    fn find_sums(&mut self, function: &Function, products: &OuterProducts) -> Vec<Sum> {
        let mut sums = Vec::new();
        for value in function.values() {
            if let Op::Matrix(matrix) = function[value].op {
                sums.extend((0..matrix.sum_words() as u8).map(|word| (value, word)));
            }
            let results = products.ending_in(value).map_or(&[][..], |it| &it.results);
            sums.extend(results.iter().map(|&result| (result, WHOLE)));
        }
        self.numbers.extend(sums.iter().copied().zip(0..));
        let mut known = 0;
        while std::mem::replace(&mut known, sums.len()) < sums.len() {
            for &phi in function.blocks.iter().flat_map(|block| &block.phis) {
                let is_sum = |value: &Value| self.number(function, *value).is_some();
                if !is_sum(&phi) && function[phi].args.iter().any(is_sum) {
                    self.numbers.insert((phi, WHOLE), sums.len());
                    sums.push((phi, WHOLE));
                }
            }
        }
        sums
    }

    /// For each sum, the one that stands for its web.
    fn webs(&self, function: &Function, products: &OuterProducts) -> Vec<usize> {
        let mut webs = UnionFind::new(self.numbers.len());
        let mut join = |sum: Sum, source: Value| {
            if let Some((&sum, source)) = self.numbers.get(&sum).zip(self.number(function, source))
            {
                webs.union(sum, source);
            }
        };
        for value in function.values() {
            let inst = &function[value];
            match (inst.op, products.ending_in(value)) {
                (Op::Phi, _) => inst.args.iter().for_each(|&arg| join((value, WHOLE), arg)),
                (Op::Matrix(matrix), _) => {
                    let addends = (0..).zip(matrix.split(&inst.args).c);
                    addends.for_each(|(word, &addend)| join((value, word), addend));
                }
                (_, Some(product)) => {
                    let pairs = product.results.iter().zip(&product.addends);
                    pairs.for_each(|(&result, &addend)| join((result, WHOLE), addend));
                }
                _ => {}
            }
        }
        webs.into_labeling()
    }

    /// For each block: its phis, each instruction, and then what its edges read.
    fn steps(&self, flow: &Flow, products: &OuterProducts) -> Vec<Vec<(Option<Value>, Step)>> {
        let function = &flow.function;
        let among = |values: &mut dyn Iterator<Item = &Value>| {
            Vec::from_iter(values.filter_map(|&value| self.number(function, value)))
        };
        let of_instruction = |value: Value| match (function[value].op, products.ending_in(value)) {
            (_, Some(product)) => Step {
                uses: among(&mut product.factors().chain(&product.addends)),
                definitions: among(&mut product.results.iter()),
            },
            (Op::Matrix(matrix), _) => Step {
                uses: among(&mut function[value].args.iter()),
                definitions: (0..matrix.sum_words() as u8)
                    .map(|word| self.numbers[&(value, word)])
                    .collect(),
            },
            _ if products.has_absorbed(value) || self.number(function, value).is_some() => {
                Step::default()
            }
            _ => Step {
                uses: among(&mut function[value].args.iter()),
                ..Step::default()
            },
        };
        let of_block = |block: Block| {
            let data = &function[block];
            let (mut entry, mut exit) = (Step::default(), Step::default());
            entry.definitions = among(&mut data.phis.iter());
            for next in data.terminator.successors() {
                let edges = function[next].preds.iter().enumerate();
                for (edge, _) in edges.filter(|&(_, &from)| from == block) {
                    let phis = function[next].phis.iter();
                    (exit.uses).extend(among(&mut phis.map(|&phi| &function[phi].args[edge])));
                }
            }
            let body = data.body.iter().map(|&it| (Some(it), of_instruction(it)));
            ([(None, entry)]
                .into_iter()
                .chain(body)
                .chain([(None, exit)]))
            .collect()
        };
        function.block_ids().map(of_block).collect()
    }
}

/// In place of a word's index.
const WHOLE: u8 = u8::MAX;

/// A double is not followed, since a store of its halves reads the whole, later than they do.
pub(super) fn without_casts(function: &Function, mut value: Value) -> Value {
    while function[value].op == Op::Bitcast && function[value].ty.bits() == 32 {
        value = function[value].args[0];
    }
    value
}

/// The owner and size of each panel that `value` reads, and the values at which it may be written.
fn panels_of(
    flow: &Flow,
    products: &OuterProducts,
    block: Block,
    value: Option<Value>,
) -> Vec<(Owner, usize, Vec<Value>)> {
    let Some(value) = value else {
        return Vec::new();
    };
    if let Some(product) = products.ending_in(value) {
        let early = product.sources.clone();
        return vec![(Owner::OuterProduct(value), product.panel_bytes(), early)];
    }
    let panels = Panel::of_both_factors(&flow.function[value])
        .into_iter()
        .flatten();
    let describe = |panel: Panel| {
        let bytes = panel.bytes();
        (
            Owner::Matrices(flow.whole_block(block), panel),
            bytes,
            Vec::new(),
        )
    };
    panels.map(describe).collect()
}

fn live_at_starts(
    flow: &Flow,
    steps: &[Vec<(Option<Value>, Step)>],
    sums: &[Sum],
) -> Vec<FxHashSet<usize>> {
    let mut homes = vec![Block::ENTRY; sums.len()];
    let mut pending = Vec::new();
    for &block in &flow.order {
        for (_, step) in &steps[block.index()] {
            pending.extend(step.uses.iter().map(|&sum| (block, sum)));
            step.definitions.iter().for_each(|&sum| homes[sum] = block);
        }
    }
    let mut live_in = vec![FxHashSet::default(); steps.len()];
    while let Some((block, sum)) = pending.pop() {
        if homes[sum] != block && live_in[block.index()].insert(sum) {
            pending.extend(flow.function[block].preds.iter().map(|&pred| (pred, sum)));
        }
    }
    live_in
}

/// The webs in which one member is defined while another is live.
fn crowded_webs(
    flow: &Flow,
    steps: &[Vec<(Option<Value>, Step)>],
    live_in: &[FxHashSet<usize>],
    webs: &[usize],
) -> FxHashSet<usize> {
    let mut crowded = FxHashSet::default();
    for &block in &flow.order {
        let mut live = FxHashMap::default();
        let mut enter = |live: &mut FxHashMap<usize, usize>, sum: usize| {
            if live
                .insert(webs[sum], sum)
                .is_some_and(|other| other != sum)
            {
                crowded.insert(webs[sum]);
            }
        };
        for next in flow.function[block].terminator.successors() {
            live_in[next.index()]
                .iter()
                .for_each(|&it| enter(&mut live, it));
        }
        for (_, step) in steps[block.index()].iter().rev() {
            step.definitions.iter().for_each(|&it| enter(&mut live, it));
            step.definitions
                .iter()
                .for_each(|&it| _ = live.remove(&webs[it]));
            step.uses.iter().for_each(|&it| enter(&mut live, it));
        }
    }
    crowded
}

/// Memory that is shared out by a linear scan.
#[derive(Default)]
struct Frame(Vec<(RangeInclusive<usize>, usize)>);

impl Frame {
    fn request(&mut self, bytes: usize, position: usize) -> usize {
        self.0
            .push((position..=position, bytes.next_multiple_of(ALIGNMENT)));
        self.0.len() - 1
    }

    fn extend(&mut self, request: usize, position: usize) {
        let (life, _) = &mut self.0[request];
        *life = *life.start()..=position;
    }

    /// The offset of each request, and the size of the whole.
    fn allocate(self) -> (Vec<i64>, usize) {
        let mut order = Vec::from_iter(0..self.0.len());
        order.sort_by_key(|&request| self.0[request].0.start());
        let (mut offsets, mut end) = (vec![0; order.len()], 0);
        let mut free = BTreeMap::<usize, Vec<i64>>::new();
        let mut live = BinaryHeap::<Reverse<(usize, usize)>>::new();
        for request in order {
            let (life, bytes) = &self.0[request];
            while let Some(&Reverse((_, ended))) = live.peek().filter(|it| it.0.0 < *life.start()) {
                live.pop();
                free.entry(self.0[ended].1)
                    .or_default()
                    .push(offsets[ended]);
            }
            offsets[request] = free.get_mut(bytes).and_then(Vec::pop).unwrap_or_else(|| {
                end += bytes;
                (end - bytes) as i64
            });
            live.push(Reverse((*life.end(), request)));
        }
        (offsets, end)
    }
}
