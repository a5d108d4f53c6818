//! Finds outer products among a block's chains of multiply-adds.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{OuterProduct, OuterProducts, Side};
use crate::cpu::Host;
use crate::cpu::accumulators::without_casts;
use crate::cpu::lane_dependence::lane_dependence;
use crate::cpu::shape::{Shape, Shapes};
use crate::cpu::values::scalar_type;
use crate::ir::{Block, Function, Op, Value};

/// Multiply-adds of which each is the only user of the one before.
struct Chain {
    addend: Value,
    links: Vec<Value>,
    /// The factors of each, the lesser first.
    terms: Vec<[Value; 2]>,
}

impl Chain {
    fn result(&self) -> Value {
        self.links[self.links.len() - 1]
    }

    /// The other factors, if each term has the one in `line`.
    fn besides(&self, line: &[Value]) -> Option<Vec<Value>> {
        let other = |(&[a, b], &factor): (&[Value; 2], &Value)| {
            (a == factor).then_some(b).or((b == factor).then_some(a))
        };
        (self.terms.len() == line.len())
            .then(|| self.terms.iter().zip(line).map(other).collect())?
    }
}

fn in_order(a: Value, b: Value) -> [Value; 2] {
    [a.min(b), a.max(b)]
}

impl OuterProducts {
    pub fn find(function: &Function, shapes: &Shapes, host: Host, lanes: usize) -> Self {
        let mut found = OuterProducts::default();
        let mut uses = vec![0_u32; function.insts.len()];
        for arg in function.values().flat_map(|value| &function[value].args) {
            uses[arg.index()] += 1;
        }
        let dependence = std::cell::LazyCell::new(|| lane_dependence(function, shapes, lanes));
        for block in function.block_ids() {
            let chains = chains(function, shapes, &uses, block);
            let order = std::cell::LazyCell::new(|| Order::of(function, block));
            for (lines, cells) in grids(&chains) {
                let scalar = scalar_type(function[cells[0].addend].ty);
                let width = lanes.min(32 * host.lanes() / scalar.bits() as usize);
                let results = Vec::from_iter(cells.iter().map(|chain| chain.result()));
                // What fits in the registers stays there.
                if 4 * results.len() * (lanes / width) <= 3 * host.registers() {
                    continue;
                }
                let Some(last) = order.last_before_any_use(&results) else {
                    continue;
                };
                let side = |lines: Vec<Vec<Value>>| {
                    let bits = lines
                        .iter()
                        .flatten()
                        .fold(0, |bits, it| bits | dependence[it.index()]);
                    Side::new(lines, bits.into(), width)
                };
                let mut product = OuterProduct {
                    sides: lines.map(side),
                    register: scalar.times(width),
                    registers: lanes / width,
                    addends: cells.iter().map(|chain| chain.addend).collect(),
                    results,
                    early_factors: Vec::new(),
                    sources: Vec::new(),
                };
                let is_early = |factor: &&Value| order.is_ordinary(function, **factor);
                product.early_factors = product.factors().filter(is_early).copied().collect();
                product.early_factors.sort_unstable();
                product.early_factors.dedup();
                for &factor in &product.early_factors {
                    let source = order.source(function, factor);
                    found.takers.entry(source).or_default().push((last, factor));
                    product.sources.push(source);
                }
                found
                    .absorbed
                    .extend(cells.iter().flat_map(|chain| &chain.links));
                found.all.insert(last, product);
            }
        }
        found
    }
}

fn chains(function: &Function, shapes: &Shapes, uses: &[u32], block: Block) -> Vec<Chain> {
    let mut by_result = BTreeMap::<Value, Chain>::new();
    for &value in &function[block].body {
        let (Op::Fma, Shape::Varying, &[a, b, addend]) = (
            function[value].op,
            &shapes[value],
            &function[value].args[..],
        ) else {
            continue;
        };
        let earlier = (uses[addend.index()] == 1).then(|| by_result.remove(&addend));
        let mut chain = earlier.flatten().unwrap_or(Chain {
            addend,
            links: Vec::new(),
            terms: Vec::new(),
        });
        chain.links.push(value);
        chain.terms.push(in_order(a, b));
        by_result.insert(value, chain);
    }
    by_result.into_values().collect()
}

/// A row's or a column's factor in each term.
type Line = Vec<Value>;

/// The rows and columns of each grid, and its chains row by row.
fn grids(chains: &[Chain]) -> Vec<([Vec<Line>; 2], Vec<&Chain>)> {
    let mut by_first_factor = FxHashMap::<Value, Vec<&Chain>>::default();
    for chain in chains {
        for factor in chain.terms[0] {
            by_first_factor.entry(factor).or_default().push(chain);
        }
    }
    let mut free = FxHashMap::from_iter(chains.iter().map(|it| (it.terms.clone(), it)));
    // The lines that cross `line`, in chains that no grid has yet.
    let crossing = |line: &[Value], free: &FxHashMap<Vec<[Value; 2]>, &Chain>| {
        let sharing = by_first_factor[&line[0]].iter();
        let sharing = sharing.filter(|it| free.contains_key(&it.terms));
        let mut seen = FxHashSet::default();
        let lines = sharing.filter_map(|it| it.besides(line));
        Vec::from_iter(lines.filter(|line| seen.insert(line.clone())))
    };
    let terms = |row: &[Value], column: &[Value]| {
        Vec::from_iter(row.iter().zip(column).map(|(&a, &b)| in_order(a, b)))
    };
    let mut found = Vec::new();
    for seed in chains {
        if !free.contains_key(&seed.terms) {
            continue;
        }
        let mut neighbours = by_first_factor[&seed.terms[0][0]].iter();
        let Some(row) = neighbours.find_map(|other| shared_line(seed, other)) else {
            continue;
        };
        let columns = crossing(&row, &free);
        let (mut rows, mut cells) = (Vec::new(), Vec::new());
        for row in crossing(&columns[0], &free) {
            let keys = Vec::from_iter(columns.iter().map(|column| terms(&row, column)));
            if keys.iter().all(|key| free.contains_key(key)) {
                cells.extend(keys.iter().filter_map(|key| free.remove(key)));
                rows.push(row);
            }
        }
        if rows.len().min(columns.len()) > 1 && cells.len() == rows.len() * columns.len() {
            found.push(([rows, columns], cells));
        }
    }
    found
}

/// The one factor of each term that two chains have in common.
fn shared_line(chain: &Chain, other: &Chain) -> Option<Line> {
    let shared = |(&[a, b], others): (&[Value; 2], &[Value; 2])| match (
        others.contains(&a),
        others.contains(&b),
    ) {
        (true, false) => Some(a),
        (false, true) => Some(b),
        _ => None,
    };
    let terms = chain.terms.iter().zip(&other.terms);
    (chain.terms.len() == other.terms.len()).then(|| terms.map(shared).collect())?
}

/// Where in a block each value is defined, and where it is first needed.
struct Order {
    positions: FxHashMap<Value, usize>,
    first_uses: FxHashMap<Value, usize>,
}

impl Order {
    fn of(function: &Function, block: Block) -> Self {
        let (body, mut first_uses) = (&function[block].body, FxHashMap::default());
        for (position, &value) in body.iter().enumerate() {
            let is_view = without_casts(function, value) != value;
            for &arg in function[value].args.iter().filter(|_| !is_view) {
                first_uses
                    .entry(without_casts(function, arg))
                    .or_insert(position);
            }
        }
        Order {
            positions: body.iter().copied().zip(0..).collect(),
            first_uses,
        }
    }

    fn last_before_any_use(&self, results: &[Value]) -> Option<Value> {
        let last = *results.iter().max_by_key(|it| self.positions[it])?;
        let mut uses = results.iter().filter_map(|it| self.first_uses.get(it));
        uses.all(|&at| at > self.positions[&last]).then_some(last)
    }

    /// The load in this block that `value` is a word of, or else `value`.
    fn source(&self, function: &Function, value: Value) -> Value {
        let word = without_casts(function, value);
        let whole = match function[word].op {
            Op::Word(_) => function[word].args[0],
            _ => word,
        };
        let is_load = matches!(function[whole].op, Op::Load(_));
        if is_load && self.positions.contains_key(&whole) {
            whole
        } else {
            value
        }
    }

    /// Whether it is computed in this block, and cannot be one of the sums that stay in the frame.
    fn is_ordinary(&self, function: &Function, value: Value) -> bool {
        let source = &function[without_casts(function, value)];
        let may_be_sum = match source.op {
            Op::Word(_) => matches!(function[source.args[0]].op, Op::Matrix(_)),
            op => matches!(op, Op::Fma | Op::Phi),
        };
        self.positions.contains_key(&value) && !may_be_sum
    }
}
