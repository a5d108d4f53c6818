//! What is known of addresses: how they are aligned, and how large they can be.

use super::interface::Launch;
use crate::analysis::KnownBits;
use crate::analysis::trip_counts::{induction, most_repeats};
use crate::ir::{Bits, Function, Input, Inst, Op, Space, Type, Value, Width};

const WORD_MAX: u64 = u32::MAX as u64;

pub(super) struct Addresses {
    /// The offsets of the arguments that are taken to have the launch's pointer alignment.
    pub pointer_arguments: Vec<u32>,
    known: KnownBits,
    greatest: Vec<u64>,
}

impl Addresses {
    pub fn new(function: &Function, launch: &Launch) -> Self {
        let pointer_arguments = pointer_arguments(function);
        let known = KnownBits::as_generated(function, |op| match op {
            Op::Argument(offset) if pointer_arguments.contains(&offset) => {
                Some(Bits::multiple_of(launch.pointer_alignment.max(1).into()))
            }
            Op::Input(input) if input.ty() == Type::I64 && input != Input::DispatchId => {
                Some(Bits::multiple_of(16))
            }
            _ => None,
        });
        let mut this = Addresses {
            pointer_arguments,
            known,
            greatest: vec![WORD_MAX; function.insts.len()],
        };
        for block in function.block_ids() {
            let repeats = most_repeats(function, block);
            for value in function[block]
                .values()
                .filter(|&value| function[value].ty == Type::I32)
            {
                let counted = repeats
                    .zip(induction(function, value))
                    .map(|(repeats, (start, step))| this.greatest(start) + step * repeats);
                let bound =
                    counted.unwrap_or_else(|| this.bound(function, &function[value], launch));
                this.greatest[value.index()] = bound.min(WORD_MAX);
            }
        }
        this
    }

    /// A power of two, at most 16, that `value` is a multiple of.
    pub fn alignment(&self, value: Value) -> u32 {
        1 << self.known.of(value).trailing_zeros().min(4)
    }

    /// The most that the `I32` `value` can be in any lane, active or not.
    pub fn greatest(&self, value: Value) -> u64 {
        self.greatest[value.index()]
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

/// The arguments that are terms of the address of a global access wider than a byte.
fn pointer_arguments(function: &Function) -> Vec<u32> {
    let address = |value: Value| match function[value].op {
        Op::Load(access) | Op::Store(access)
            if access.space == Space::Global && access.width != Width::Byte =>
        {
            Some(function[value].args[1])
        }
        _ => None,
    };
    let mut work: Vec<_> = function.values().filter_map(address).collect();
    let mut seen = vec![false; function.insts.len()];
    let mut offsets = Vec::new();
    while let Some(value) = work.pop() {
        if std::mem::replace(&mut seen[value.index()], true) {
            continue;
        }
        let inst = &function[value];
        match inst.op {
            Op::Argument(offset) if offset % 8 == 0 => offsets.push(offset),
            Op::Phi | Op::Add | Op::Sub | Op::And | Op::Lo => work.extend(&inst.args),
            Op::Select | Op::ReadFirstLane => work.extend(&inst.args[1..]),
            Op::Pack => work.push(inst.args[0]),
            _ => {}
        }
    }
    offsets.sort_unstable();
    offsets.dedup();
    offsets
}
