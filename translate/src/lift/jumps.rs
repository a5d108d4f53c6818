//! Finds the targets of jumps and calls whose address is worked out from constants.
//!
//! It evaluates the lifted IR that leads to each address, so it follows whatever arithmetic the
//! lifter knows, across blocks and loops. The kernel is then lifted again with the new edges.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::ir::{Function, Input, Op, Type, Value, evaluate};

/// The most values that are followed for one register: the size of a jump table.
const MAX_VALUES: usize = 64;

/// Two places for the image. An address in it is a value that moves with it.
const BASES: [u64; 2] = [0x7100_4000_0000, 0x5200_2345_6000];

/// A value's bits with the image at each of [`BASES`].
type Bits = [u64; 2];

/// One copy of a jump or call through a register pair.
#[derive(Clone)]
pub(super) struct IndirectJump {
    pub offset: u64,
    pub address: Value,
    /// Offsets that are return addresses here, and so no targets.
    pub return_offsets: BTreeSet<u64>,
}

/// What a jump or call through a register pair can go to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Targets {
    /// Offsets in the image.
    pub offsets: BTreeSet<u64>,
    /// The address can also be a return address, or a constant that is no code.
    pub has_other_constants: bool,
    /// The address can also be one that only the running kernel knows.
    pub has_unknown: bool,
}

/// The targets of each jump and call, by its offset in the image.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Jumps(BTreeMap<u64, Targets>);

impl Jumps {
    /// A jump that has not been evaluated yet goes nowhere.
    pub fn targets(&self, jump: u64) -> Targets {
        self.0.get(&jump).cloned().unwrap_or_default()
    }

    /// Adds what `function` gives each jump as its address. Returns whether any of it was new.
    pub fn learn(
        &mut self,
        function: &Function,
        addresses: &[IndirectJump],
        is_code: impl Fn(u64) -> bool,
    ) -> bool {
        let before = self.clone();
        let values = possible_values(function, addresses.iter().map(|jump| jump.address));
        for jump in addresses {
            let (targets, possible) = (
                self.0.entry(jump.offset).or_default(),
                &values[&jump.address],
            );
            targets.has_unknown |= possible.has_unknown;
            for bits in &possible.known {
                let [offset, moved] = [0, 1].map(|index| bits[index].wrapping_sub(BASES[index]));
                if offset == moved && is_code(offset) && !jump.return_offsets.contains(&offset) {
                    targets.offsets.insert(offset);
                } else {
                    targets.has_other_constants = true;
                }
            }
        }
        *self != before
    }
}

/// The values that a register can hold: these, and any other if it is open.
#[derive(Clone, Default, PartialEq, Eq)]
struct ValueSet {
    known: BTreeSet<Bits>,
    has_unknown: bool,
}

impl ValueSet {
    const ANY: Self = ValueSet {
        known: BTreeSet::new(),
        has_unknown: true,
    };

    fn of(known: impl IntoIterator<Item = Bits>) -> Self {
        ValueSet {
            known: known.into_iter().collect(),
            has_unknown: false,
        }
    }

    fn is_unreached(&self) -> bool {
        self.known.is_empty() && !self.has_unknown
    }

    /// Takes in `other`, and returns whether that changed anything.
    fn include(&mut self, other: &ValueSet) -> bool {
        let before = (self.known.len(), self.has_unknown);
        self.has_unknown |= other.has_unknown;
        for bits in &other.known {
            if self.known.len() < MAX_VALUES {
                self.known.insert(*bits);
            } else {
                self.has_unknown |= !self.known.contains(bits);
            }
        }
        before != (self.known.len(), self.has_unknown)
    }
}

/// The least fixed point over `roots` and all that they are computed from.
fn possible_values(
    function: &Function,
    roots: impl Iterator<Item = Value>,
) -> FxHashMap<Value, ValueSet> {
    let mut users = FxHashMap::<Value, Vec<Value>>::default();
    let mut values = FxHashMap::default();
    let mut unvisited = Vec::from_iter(roots);
    while let Some(value) = unvisited.pop() {
        if values.insert(value, ValueSet::default()).is_none() {
            for &source in sources(function, value) {
                users.entry(source).or_default().push(value);
                unvisited.push(source);
            }
        }
    }
    let mut work = BTreeSet::from_iter(values.keys().copied());
    while let Some(value) = work.pop_first() {
        let operands = Vec::from_iter(sources(function, value).iter().map(|it| &values[it]));
        let result = transfer(function, value, &operands);
        if values.entry(value).or_default().include(&result) {
            work.extend(users.get(&value).into_iter().flatten());
        }
    }
    values
}

/// The operands that `value`'s bits come from.
fn sources(function: &Function, value: Value) -> &[Value] {
    let inst = &function[value];
    match inst.op {
        Op::Active | Op::ReadFirstLane => &inst.args[1..],
        Op::ReadLane => &inst.args[..1],
        Op::Phi | Op::WriteLane => &inst.args,
        op if op.is_pure() && !op.is_cross_lane() => &inst.args,
        _ => &[],
    }
}

fn transfer(function: &Function, value: Value, operands: &[&ValueSet]) -> ValueSet {
    let inst = &function[value];
    let union = |parts: &[&ValueSet]| {
        let mut all = ValueSet::default();
        parts.iter().for_each(|part| _ = all.include(part));
        all
    };
    let result = match (inst.op, operands) {
        (Op::Const(bits), _) => ValueSet::of([[bits; 2]]),
        (Op::Input(Input::ImageBase), _) => ValueSet::of([BASES]),
        (Op::Phi | Op::Active | Op::ReadFirstLane | Op::ReadLane, _) => union(operands),
        (Op::WriteLane, [old, new, _]) => union(&[old, new]),
        (Op::Select, [cond, arms @ ..]) => {
            let taken = cond.known.iter().flatten();
            union(&Vec::from_iter(
                taken.map(|&bit| arms[usize::from(bit == 0)]),
            ))
        }
        (_, []) => ValueSet::ANY,
        _ if operands.iter().any(|it| it.is_unreached()) => ValueSet::default(),
        (Op::And, [index, mask] | [mask, index])
            if index.has_unknown
                && let Some(indices) = submasks(mask) =>
        {
            indices
        }
        _ => combinations(function, value, operands),
    };
    match inst.ty == Type::Bool && result.has_unknown {
        true => ValueSet::of([[0; 2], [1; 2]]),
        false => result,
    }
}

/// What is left of any number under a constant mask, as in the index of a jump table.
fn submasks(mask: &ValueSet) -> Option<ValueSet> {
    let &[bits, moved] = mask.known.first()?;
    let is_constant = mask.known.len() == 1 && !mask.has_unknown && bits == moved;
    let smaller = |subset: &u64| Some(subset.checked_sub(1)? & bits);
    (is_constant && bits.count_ones() <= MAX_VALUES.ilog2())
        .then(|| ValueSet::of(std::iter::successors(Some(bits), smaller).map(|it| [it; 2])))
}

/// The results of an operation on each combination of its operands' values.
fn combinations(function: &Function, value: Value, operands: &[&ValueSet]) -> ValueSet {
    let inst = &function[value];
    let mut tuples = vec![SmallVec::<[Bits; 3]>::new()];
    for operand in operands {
        if tuples.len() * operand.known.len() > MAX_VALUES * MAX_VALUES {
            return ValueSet::ANY;
        }
        let longer = |tuple: &SmallVec<[Bits; 3]>| {
            let extend = |&bits| tuple.iter().copied().chain([bits]).collect();
            Vec::from_iter(operand.known.iter().map(extend))
        };
        tuples = tuples.iter().flat_map(longer).collect();
    }
    let apply = |tuple: &SmallVec<[Bits; 3]>| {
        let at = |base: usize| {
            let args = SmallVec::<[u64; 3]>::from_iter(tuple.iter().map(|bits| bits[base]));
            evaluate(inst.op, inst.ty, function[inst.args[0]].ty, &args)
        };
        Some([at(0)?, at(1)?])
    };
    let has_unknown = operands.iter().any(|operand| operand.has_unknown);
    let known = tuples.iter().map(apply).collect::<Option<_>>();
    known.map_or(ValueSet::ANY, |known| ValueSet { known, has_unknown })
}
