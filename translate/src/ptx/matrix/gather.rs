//! Gives a lane another lane's word with no shuffle, by loading it from shared memory again.
//!
//! The word may have come through phis and arithmetic since its load. Those are repeated too, and
//! the originals mostly die.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use crate::Context;
use crate::analysis::{LaneOffsets, Uniformity, lane_offsets};
use crate::ir::edit::Insertions;
use crate::ir::{Access, Args, Function, Input, IntCond, Op, Space, Type, Value, Width};
use crate::ptx::lane_order::SLOT_BITS;

/// How many operations and phis may lie between a word and its loads.
const MAX_DEPTH: u32 = 12;

/// Which lane each lane reads, and which of several candidate words there.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Gather {
    /// For each bit of the source lane's number, the bit of the reader's own that it copies.
    pub copied_bits: [Option<u32>; SLOT_BITS],
    /// The other bits of the source lane's number.
    pub fixed_bits: u32,
    /// The bits of the reader's number that make up the candidate's index, the lowest first.
    pub selectors: SmallVec<[u32; 2]>,
}

impl Gather {
    fn source_lane(&self, lane: usize) -> usize {
        let copied = (0..)
            .zip(self.copied_bits)
            .filter_map(|(to, from)| Some((lane >> from? & 1) << to));
        copied.sum::<usize>() | self.fixed_bits as usize
    }

    fn candidate(&self, lane: usize) -> usize {
        (0..)
            .zip(&self.selectors)
            .map(|(to, from)| (lane >> from & 1) << to)
            .sum()
    }
}

/// What all the candidates are.
enum Origin {
    /// One value, which is the same in all lanes.
    Uniform,
    Loads(Loads),
    /// Phis of one block or instances of one operation, with the candidates for each operand.
    Alike(Vec<Args>),
}

/// Like loads from one base address, with an offset for each candidate.
struct Loads {
    access: Access,
    base: Value,
    offsets: Vec<u64>,
}

/// Tells which words can be gathered from their loads.
pub(super) struct Origins {
    uniformity: std::rc::Rc<Uniformity>,
    /// For each value: its block's index, how often shared memory may have changed in that block
    /// before it, and its position there.
    places: Vec<[u32; 3]>,
    /// Of the bases of loads from shared memory.
    offsets: FxHashMap<Value, LaneOffsets>,
}

impl Origins {
    pub fn new(cx: &Context) -> Self {
        let function = cx.function();
        let mut places = vec![[0; 3]; function.insts.len()];
        for block in function.block_ids() {
            let mut changes = 0;
            for (position, value) in (0..).zip(function[block].values()) {
                changes += u32::from(function[value].op.may_change(Space::Shared));
                places[value.index()] = [block.0, changes, position];
            }
        }
        let loads = function.values().filter(
            |&it| matches!(function[it].op, Op::Load(access) if access.space == Space::Shared),
        );
        let bases =
            FxHashSet::from_iter(loads.map(|it| function.split_offset(function[it].args[1]).0));
        let mut offsets_of = lane_offsets(cx);
        let offsets = bases
            .into_iter()
            .filter_map(|base| Some((base, offsets_of(base)?)))
            .collect();
        Origins {
            uniformity: cx.uniformity(),
            places,
            offsets,
        }
    }

    pub fn are_loaded(&self, function: &Function, candidates: &[Value]) -> bool {
        self.all_loads(function, candidates).is_some()
    }

    /// For each load that `gather` would make, if its lanes' addresses are known: a value that stands
    /// for their start, its bytes, and those addresses.
    pub fn addresses(
        &self,
        function: &Function,
        gather: &Gather,
        candidates: &[Value],
    ) -> Vec<(Value, u32, Vec<u32>)> {
        let describe = |Loads {
                            access,
                            base,
                            offsets,
                        }| {
            let of_lanes = &self.offsets.get(&base)?.offsets;
            let address = |lane| {
                of_lanes[gather.source_lane(lane)]
                    .wrapping_add(offsets[gather.candidate(lane)] as u32)
            };
            Some((
                base,
                access.width.bytes(),
                (0..of_lanes.len()).map(address).collect(),
            ))
        };
        let loads = self.all_loads(function, candidates).into_iter().flatten();
        loads.filter_map(describe).collect()
    }

    /// The loads that the candidates come from, unless they come from anything else too.
    fn all_loads(&self, function: &Function, candidates: &[Value]) -> Option<Vec<Loads>> {
        let (mut work, mut seen) = (
            vec![(Args::from_slice(candidates), 0)],
            FxHashSet::default(),
        );
        let mut all = Vec::new();
        while let Some((candidates, depth)) = work.pop() {
            match self.of(function, &candidates)? {
                _ if !seen.insert(candidates) => {}
                Origin::Uniform => {}
                Origin::Loads(loads) => all.push(loads),
                Origin::Alike(_) if depth == MAX_DEPTH => return None,
                Origin::Alike(operands) => {
                    work.extend(operands.into_iter().map(|it| (it, depth + 1)))
                }
            }
        }
        Some(all)
    }

    /// If the fixed bits of `gather` only move `base` by a constant: that, and the alignment of
    /// `base` in the lanes that are read without them. Loads that share those lanes can then be widened.
    fn displacement(&self, gather: &Gather, base: Value) -> Option<(u32, u32)> {
        let LaneOffsets {
            offsets,
            trailing_zeros,
        } = self.offsets.get(&base)?;
        let (fixed, sources) = (
            gather.fixed_bits as usize,
            (0..offsets.len()).map(|it| gather.source_lane(it)),
        );
        let zeros = sources
            .clone()
            .map(|it| offsets[it ^ fixed].trailing_zeros())
            .fold(*trailing_zeros, u32::min);
        (sources
            .clone()
            .all(|it| offsets[it].wrapping_sub(offsets[it ^ fixed]) == offsets[fixed]))
        .then(|| (offsets[fixed], 1 << zeros.min(4)))
    }

    fn of(&self, function: &Function, candidates: &[Value]) -> Option<Origin> {
        let (first, inst) = (candidates[0], &function[candidates[0]]);
        if candidates.iter().all(|&it| it == first) && self.uniformity.is_uniform(first) {
            return Some(Origin::Uniform);
        }
        if matches!(inst.op, Op::Load(_) | Op::Word(_)) {
            return self.loads(function, candidates);
        }
        let block = |value: Value| self.places[value.index()][0];
        let is_alike = |&it: &Value| {
            (function[it].op, function[it].ty, block(it)) == (inst.op, inst.ty, block(first))
        };
        let is_lanewise = inst.op == Op::Phi || inst.op.is_pure() && !inst.op.is_cross_lane();
        (is_lanewise && !inst.args.is_empty() && candidates.iter().all(is_alike))
            .then(|| Origin::Alike(matched_operands(function, candidates)))
    }

    fn loads(&self, function: &Function, candidates: &[Value]) -> Option<Origin> {
        let describe = |&value: &Value| {
            let (load, word) = match function[value].op {
                Op::Word(word) => (function[value].args[0], Some(word)),
                _ => (value, None),
            };
            let (Op::Load(access), &[mask, address]) =
                (function[load].op, &function[load].args[..])
            else {
                return None;
            };
            let (base, offset) = function.split_offset(address);
            let [block, changes, _] = self.places[load.index()];
            let width = word.map_or(access.width, |_| Width::Words(1));
            let is_plain = (access.space, access.coherent) == (Space::Shared, false);
            (is_plain && function.constant(mask) == Some(1)).then(|| {
                (
                    (block, changes, base, width),
                    offset + 4 * u64::from(word.unwrap_or(0)),
                )
            })
        };
        let (kinds, offsets): (Vec<_>, Vec<_>) =
            candidates.iter().map(describe).collect::<Option<_>>()?;
        let (.., base, width) = kinds[0];
        let access = Access {
            space: Space::Shared,
            width,
            align: 1,
            coherent: false,
        };
        (kinds.iter().all(|&it| it == kinds[0])).then_some(Origin::Loads(Loads {
            access,
            base,
            offsets,
        }))
    }

    /// The last of `values`, which are in one block. A load stands for its words.
    fn last(&self, function: &Function, values: &[Value]) -> Value {
        let source = |&value: &Value| match function[value].op {
            Op::Word(_) => function[value].args[0],
            _ => value,
        };
        let last = values
            .iter()
            .map(source)
            .max_by_key(|it| self.places[it.index()]);
        last.unwrap_or(values[0])
    }
}

/// For instances of one operation, what each has as its first operand, as its second, and so on.
pub(super) fn matched_operands(function: &Function, instances: &[Value]) -> Vec<Args> {
    let model = &function[instances[0]];
    let likeness =
        |a: Value, b: Value| u32::from(a == b) + u32::from(function[a].op == function[b].op);
    let operands = instances.iter().map(|&instance| {
        let mut args = function[instance].args.clone();
        let fit = |[a, b]: [usize; 2]| {
            likeness(args[a], model.args[0]) + likeness(args[b], model.args[1])
        };
        if model.op.is_commutative() && fit([1, 0]) > fit([0, 1]) {
            args.swap(0, 1);
        }
        args
    });
    let operands = Vec::from_iter(operands);
    Vec::from_iter((0..model.args.len()).map(|at| operands.iter().map(|it| it[at]).collect()))
}

pub(super) struct Gatherer<'a> {
    pub function: &'a mut Function,
    origins: &'a Origins,
    insertions: Insertions,
    /// What depends on the lane's number alone. It goes to the start of the function.
    lane_values: Vec<Value>,
    numbering: FxHashMap<(Option<Value>, Op, Type, Args), Value>,
    gathered: FxHashMap<(Gather, Args), Value>,
}

impl<'a> Gatherer<'a> {
    pub fn new(function: &'a mut Function, origins: &'a Origins) -> Self {
        Gatherer {
            insertions: Insertions::new(function),
            function,
            origins,
            lane_values: Vec::new(),
            numbering: FxHashMap::default(),
            gathered: FxHashMap::default(),
        }
    }

    pub fn finish(self) {
        self.insertions.apply(self.function);
        (self.function[crate::ir::Block::ENTRY].body).splice(0..0, self.lane_values);
    }

    /// For candidates that [are loaded](Origins::are_loaded). The result is there wherever they all are.
    pub fn reload(&mut self, gather: &Gather, candidates: &[Value]) -> Value {
        let key = (gather.clone(), Args::from_slice(candidates));
        if let Some(&known) = self.gathered.get(&key) {
            return known;
        }
        let (op, ty) = (
            self.function[candidates[0]].op,
            self.function[candidates[0]].ty,
        );
        let last = self.origins.last(self.function, candidates);
        let result = match self.origins.of(self.function, candidates) {
            Some(Origin::Loads(loads)) => self.load(gather, loads, last),
            Some(Origin::Alike(operands)) if op == Op::Phi => {
                let phi = self.insertions.beside(self.function, last, op, ty, &[]);
                self.gathered.insert(key.clone(), phi);
                self.function[phi].args =
                    operands.iter().map(|it| self.reload(gather, it)).collect();
                phi
            }
            Some(Origin::Alike(operands)) => {
                let args = Vec::from_iter(operands.iter().map(|it| self.reload(gather, it)));
                self.emit(Some(last), op, ty, &args)
            }
            Some(Origin::Uniform) | None => candidates[0],
        };
        self.gathered.insert(key, result);
        result
    }

    fn load(
        &mut self,
        gather: &Gather,
        Loads {
            access,
            base,
            offsets,
        }: Loads,
        anchor: Value,
    ) -> Value {
        let (fixed_bits, (displacement, alignment)) = match self.origins.displacement(gather, base)
        {
            Some(known) => (0, known),
            None => (gather.fixed_bits, (0, 1)),
        };
        let least = offsets.iter().copied().min().unwrap_or(0);
        let steps = Vec::from_iter(offsets.iter().map(|it| self.constant(it - least)));
        let (lane, step) = (
            self.source_lane(&Gather {
                fixed_bits,
                ..gather.clone()
            }),
            self.choose(None, gather, &steps),
        );
        let [mask, offset] = [
            u64::from(alignment).wrapping_neg(),
            least + u64::from(displacement),
        ]
        .map(|it| self.constant(it));
        let start = [(Op::Shuffle, lane), (Op::And, mask), (Op::Add, step)].into_iter();
        let start = start.fold(base, |value, (op, other)| {
            self.emit(Some(base), op, Type::I32, &[value, other])
        });
        let address = self.emit(Some(anchor), Op::Add, Type::I32, &[start, offset]);
        let all = self.emit(None, Op::Const(1), Type::Bool, &[]);
        self.emit(Some(anchor), Op::Load(access), Type::I32, &[all, address])
    }

    /// For any candidates. The result is there after `anchor`.
    pub fn shuffle(&mut self, gather: &Gather, candidates: &[Value], anchor: Value) -> Value {
        let lane = self.source_lane(gather);
        let fetch = |&word: &Value| self.emit(Some(anchor), Op::Shuffle, Type::I32, &[word, lane]);
        let fetched = Vec::from_iter(candidates.iter().map(fetch));
        self.choose(Some(anchor), gather, &fetched)
    }

    fn source_lane(&mut self, gather: &Gather) -> Value {
        let mut lane = self.constant(gather.fixed_bits.into());
        for (to, from) in (0..).zip(gather.copied_bits) {
            let Some(from) = from else { continue };
            let choice = [self.has_bit(from), self.constant(1 << to), self.constant(0)];
            let bit = self.emit(None, Op::Select, Type::I32, &choice);
            lane = self.emit(None, Op::Or, Type::I32, &[lane, bit]);
        }
        lane
    }

    fn choose(&mut self, anchor: Option<Value>, gather: &Gather, candidates: &[Value]) -> Value {
        let halve = |values: Vec<Value>, &bit: &u32| {
            let is_set = self.has_bit(bit);
            let pick = |pair: &[Value]| {
                self.emit(anchor, Op::Select, Type::I32, &[is_set, pair[1], pair[0]])
            };
            values.chunks(2).map(pick).collect()
        };
        gather.selectors.iter().fold(candidates.to_vec(), halve)[0]
    }

    fn has_bit(&mut self, bit: u32) -> Value {
        let (lane, mask) = (
            self.emit(None, Op::Input(Input::LaneId), Type::I32, &[]),
            self.constant(1 << bit),
        );
        let kept = self.emit(None, Op::And, Type::I32, &[lane, mask]);
        self.emit(None, Op::ICmp(IntCond::Eq), Type::Bool, &[kept, mask])
    }

    fn constant(&mut self, bits: u64) -> Value {
        self.emit(None, Op::Const(bits & Type::I32.ones()), Type::I32, &[])
    }

    /// An instruction after `anchor`, or at the start of the function.
    fn emit(&mut self, anchor: Option<Value>, op: Op, ty: Type, args: &[Value]) -> Value {
        let key = (anchor, op, ty, Args::from_slice(args));
        *self.numbering.entry(key).or_insert_with(|| match anchor {
            Some(anchor) => self.insertions.beside(self.function, anchor, op, ty, args),
            None => {
                self.lane_values.push(self.function.create(op, ty, args, 0));
                self.lane_values[self.lane_values.len() - 1]
            }
        })
    }
}
