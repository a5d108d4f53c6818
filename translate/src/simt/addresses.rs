//! What is known of addresses: how they are aligned, and how large they can be.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{Launch, Misalignment, Selection};
use crate::analysis::KnownBits;
use crate::analysis::trip_counts::{induction, most_repeats};
use crate::ir::{Bits, Function, Input, Inst, Op, Space, Type, Value, Width};

const WORD_MAX: u64 = u32::MAX as u64;
/// Log2 of the widest access.
const WIDEST: u32 = 4;
/// How many phis and flips may make up a loop that swaps buffers.
const MAX_TOGGLES: usize = 16;

pub(crate) struct Addresses {
    pub selection: Selection,
    known: KnownBits,
    greatest: Vec<u64>,
}

impl Addresses {
    /// `needs_alignment` is false of a space in which the target takes any address at no cost.
    pub fn new(
        function: &Function,
        launch: &Launch,
        needs_alignment: impl Fn(Space) -> bool,
    ) -> Self {
        let aligned_arguments = aligned_arguments(function, needs_alignment);
        let known = known_bits(function, |wanted| {
            let index = aligned_arguments.iter().position(|it| it.0 == wanted);
            let left = |index: usize| {
                (aligned_arguments[index].1).saturating_sub(launch.misalignment.field(index))
            };
            index.map_or(0, left)
        });
        let mut this = Addresses {
            selection: Selection {
                aligned_arguments,
                calls_through_pointers: function.facts.calls_through_pointers,
            },
            known,
            greatest: vec![WORD_MAX; function.insts.len()],
        };
        let mut toggles = FxHashMap::default();
        for block in function.block_ids() {
            let repeats = most_repeats(function, block);
            for value in function[block]
                .values()
                .filter(|&value| function[value].ty == Type::I32)
            {
                let counted = repeats
                    .zip(induction(function, value))
                    .map(|(repeats, (start, step))| this.greatest(start) + step * repeats);
                if !toggles.contains_key(&value)
                    && let Some((members, bound)) = this.toggled(function, value)
                {
                    toggles.extend(members.into_iter().map(|it| (it, bound)));
                }
                let bound = (counted.or(toggles.remove(&value)))
                    .unwrap_or_else(|| this.bound(function, &function[value], launch));
                this.greatest[value.index()] = bound.min(this.known.of(value).max());
            }
        }
        this
    }

    /// A power of two, at most 16, that `value` is a multiple of.
    pub fn alignment(&self, value: Value) -> u32 {
        1 << self.known.of(value).trailing_zeros().min(WIDEST)
    }

    pub fn bits(&self, value: Value) -> Bits {
        self.known.of(value)
    }

    /// Whether each access to shared or private memory ends within its first `size` bytes.
    pub fn stay_below(&self, function: &Function, space: Space, size: u32) -> bool {
        let accesses = function.values().map(|value| &function[value]);
        (accesses.filter(|inst| inst.op.space() == Some(space)))
            .all(|inst| self.greatest(inst.args[1]) + u64::from(inst.bytes_moved()) <= size.into())
    }

    /// The most that the `I32` `value` can be in any lane, active or not.
    pub fn greatest(&self, value: Value) -> u64 {
        self.greatest[value.index()]
    }

    /// For a phi whose loop only flips some of its bits, as when it swaps two buffers: the values
    /// that it comes from, and a bound of them all.
    fn toggled(&self, function: &Function, phi: Value) -> Option<(Vec<Value>, u64)> {
        if function[phi].op != Op::Phi {
            return None;
        }
        let (mut seen, mut flipped, mut start) = (vec![phi], 0, 0);
        for next in 0..MAX_TOGGLES {
            let Some(&value) = seen.get(next) else {
                return (flipped != 0).then_some((seen, start + flipped));
            };
            let inst = &function[value];
            let sources = match (inst.op, &inst.args[..]) {
                // Values are numbered in order, so this one has its bound.
                _ if value < phi => {
                    start = start.max(self.greatest(value));
                    continue;
                }
                (Op::Phi, all) => all,
                (Op::Xor, [source, bits]) => {
                    flipped |= function.constant(*bits)?;
                    std::slice::from_ref(source)
                }
                _ => return None,
            };
            for source in sources {
                if !seen.contains(source) {
                    seen.push(*source);
                }
            }
        }
        None
    }

    /// Values not yet reached, as around a loop, count as unbounded.
    fn bound(&self, function: &Function, inst: &Inst, launch: &Launch) -> u64 {
        let of = |index: usize| self.greatest(inst.args[index]);
        let most_from = |first: usize| (first..inst.args.len()).map(of).max().unwrap_or(0);
        let count = || function.constant(inst.args[1]).map(|count| count % 32);
        let wave_size = u64::from(function.facts.wave_size);
        match inst.op {
            Op::Const(bits) => bits,
            Op::Undef => 0,
            Op::Input(Input::LocalId(axis)) => u64::from(launch.active_size[usize::from(axis)]) - 1,
            Op::Input(Input::LaneId) => wave_size - 1,
            Op::Input(Input::WaveId) => u64::from(launch.work_items() - 1) / wave_size,
            Op::Phi | Op::MaxU => most_from(0),
            Op::Select | Op::ReadFirstLane => most_from(1),
            Op::ReadLane | Op::Shuffle => of(0),
            Op::Add => of(0) + of(1),
            Op::Mul => of(0) * of(1),
            Op::And | Op::MinU => of(0).min(of(1)),
            Op::Or | Op::Xor => (of(0) + of(1)).min((most_from(0) + 1).next_power_of_two() - 1),
            Op::Shl => of(0) << count().unwrap_or(31),
            Op::ShrU => of(0) >> count().unwrap_or(0),
            Op::PopCount | Op::LeadingZeros | Op::TrailingZeros => 32,
            Op::Load(access) if access.width == Width::Byte => u8::MAX.into(),
            _ => WORD_MAX,
        }
    }
}

/// The bits of each value, given how many low zero bits the argument word at each offset has.
fn known_bits(function: &Function, zeros_of_argument: impl Fn(u32) -> u32) -> KnownBits {
    KnownBits::as_generated(function, |op| match op {
        Op::Argument(offset) => Some(Bits::multiple_of(1 << zeros_of_argument(offset))),
        Op::Input(input) if input.ty() == Type::I64 && input != Input::DispatchId => {
            Some(Bits::multiple_of(1 << WIDEST))
        }
        _ => None,
    })
}

/// Follows the low bits that each access wants to be zero back to the arguments that they come from.
fn aligned_arguments(
    function: &Function,
    needs_alignment: impl Fn(Space) -> bool,
) -> Vec<(u32, u32)> {
    let [worst, best] = [0, WIDEST].map(|zeros| known_bits(function, |_| zeros));
    let sure = |value: Value| worst.of(value).trailing_zeros();
    let wanted_by = |value: Value| match function[value].op {
        Op::Load(access) | Op::Store(access) if needs_alignment(access.space) => {
            let zeros = access.width.bytes().ilog2().min(WIDEST);
            (1 << zeros > access.align).then(|| (function[value].args[1], zeros))
        }
        _ => None,
    };
    let mut work = Vec::from_iter(function.values().filter_map(wanted_by));
    let mut followed = vec![0; function.insts.len()];
    let mut arguments = BTreeMap::new();
    while let Some((value, zeros)) = work.pop() {
        let zeros = zeros.min(best.of(value).trailing_zeros());
        if zeros <= sure(value).max(followed[value.index()]) {
            continue;
        }
        followed[value.index()] = zeros;
        let inst = &function[value];
        let count = || (function.constant(inst.args[1])).map_or(0, |it| it as u32 % inst.ty.bits());
        match inst.op {
            Op::Argument(offset) => {
                let most = arguments.entry(offset).or_insert(0);
                *most = zeros.max(*most);
            }
            Op::Mul => work.extend([0, 1].map(|index| {
                (
                    inst.args[index],
                    zeros.saturating_sub(sure(inst.args[1 - index])),
                )
            })),
            Op::Shl => work.push((inst.args[0], zeros.saturating_sub(count()))),
            Op::ShrU | Op::ShrS => work.push((inst.args[0], zeros + count())),
            Op::Pack | Op::ReadLane | Op::Shuffle => work.push((inst.args[0], zeros)),
            _ => work.extend(inst.args.iter().map(|&arg| (arg, zeros))),
        }
    }
    arguments.into_iter().take(Misalignment::FIELDS).collect()
}
