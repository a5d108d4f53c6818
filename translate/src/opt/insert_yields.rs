//! Lets the other waves catch up before one overwrites shared memory that they may have yet to read.
//!
//! A load and a later store with no barrier between them are a race, but a GPU's waves advance together,
//! and so every wave's load comes first. Libraries rely on that. A target that runs each wave up to its
//! next barrier would have the first wave's store come before the second wave's load.

use rustc_hash::FxHashSet;

use super::Assumptions;
use super::hazards::{self, Effect, Footprint, Kind};
use super::known_bits::KnownBits;
use crate::ir::{Function, IntCond, Op, Space, Uniformity, Value};

pub fn run(function: &mut Function, assumptions: &Assumptions) {
    let threads = assumptions.workgroup_size.map(|size| size.iter().product());
    let is_shared = |value: Value| function[value].op.space() == Some(Space::Shared);
    if threads.is_some_and(|threads: u32| threads <= function.facts.wave_size)
        || !function.values().any(is_shared)
    {
        return;
    }
    let known = KnownBits::new(function, assumptions);
    let uniformity = Uniformity::with_broadcast_loads(function);
    let updates = updates(function, &uniformity);
    let effect = |function: &Function, value: Value| {
        let footprint = |kind, bytes: u32| {
            let address = function[value].args[1];
            let (base, offset) = match function.split_offset(address) {
                (base, offset) if known.of(base).max() + offset <= u32::MAX.into() => {
                    (base, offset)
                }
                _ => (address, 0),
            };
            let bound = bound_under(function, function[value].args[0], base);
            let (first, last) = (known.of(base).ones, known.of(base).max().min(bound));
            Footprint {
                kind,
                buffers: 1,
                bytes: (first + offset, last + offset + u64::from(bytes)),
                own_place: (!uniformity.is_uniform(address)).then_some(address),
            }
        };
        match function[value].op {
            Op::Barrier => Effect::Orders,
            Op::Load(access) if access.space == Space::Shared && !updates.contains(&value) => {
                Effect::Access(footprint(Kind::Load, access.width.bytes()))
            }
            Op::Store(access) if access.space == Space::Shared => {
                Effect::LastAccess(footprint(Kind::Store, access.width.bytes()))
            }
            _ => Effect::None,
        }
    };
    // Waves drift apart by more than an iteration, so no program can rely on their order across one.
    hazards::separate(function, Op::Yield, effect, |_, _, _| true);
}

/// The most that `offset` can be in the lanes of `mask`, as in a reduction's `if (t < 64) sums[t] += …`.
fn bound_under(function: &Function, mask: Value, offset: Value) -> u64 {
    let bound = || {
        let [index, scale] = function.operands(offset, Op::Shl)?;
        let last = |test: Value| match (function[test].op, &function[test].args[..]) {
            (Op::ICmp(IntCond::LtU), &[tested, limit]) if tested == index => {
                function.constant(limit)?.checked_sub(1)
            }
            (Op::ICmp(IntCond::Eq), &[tested, only]) if tested == index => function.constant(only),
            _ => None,
        };
        let tests = function.operands(mask, Op::And).unwrap_or([mask; 2]);
        let last = tests.into_iter().find_map(last)?;
        Some(last << (function.constant(scale)? % 32))
    };
    bound().unwrap_or(u64::MAX)
}

/// The loads from a place of each lane's own, which it goes on to write before the next barrier. If
/// another wave wrote there too, no order of the waves would give a result to rely on.
fn updates(function: &Function, uniformity: &Uniformity) -> FxHashSet<Value> {
    let (mut written, mut updates) = (FxHashSet::default(), FxHashSet::default());
    for &value in function.blocks.iter().flat_map(|block| &block.body).rev() {
        let inst = &function[value];
        match inst.op {
            Op::Barrier => written.clear(),
            Op::Store(_) if !uniformity.is_uniform(inst.args[1]) => {
                _ = written.insert(inst.args[1])
            }
            Op::Load(_) if written.contains(&inst.args[1]) => _ = updates.insert(value),
            _ => {}
        }
    }
    updates
}
