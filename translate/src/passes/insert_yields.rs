//! Lets the other waves catch up before one overwrites shared memory that they may have yet to read.
//!
//! A load and a later store with no barrier between them are a race, but a GPU's waves advance together,
//! and so every wave's load comes first. Libraries rely on that. A target that runs each wave up to its
//! next barrier would have the first wave's store come before the second wave's load.

use rustc_hash::FxHashSet;

use crate::Context;
use crate::analysis::Uniformity;
use crate::analysis::hazards::{self, Effect, Footprint, Kind};
use crate::ir::{Function, IntCond, Op, Space, Value};

pub fn run(cx: &mut Context) {
    let threads = (cx.assumptions.workgroup_size).map(|size| size.iter().product());
    if !cx.abilities.serial_waves
        || threads.is_some_and(|threads: u32| threads <= cx.function().facts.wave_size)
        || !cx.function().has(|op| op.space() == Some(Space::Shared))
    {
        return;
    }
    let (known, uniformity) = (cx.known_bits(), cx.active_uniformity());
    let function = cx.edit_instructions();
    let harmless = harmless_loads(function, &uniformity);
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
            Op::Load(access) if access.space == Space::Shared && !harmless.contains(&value) => {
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

/// The loads that no store before the next barrier need wait for.
///
/// Some are from a place of each lane's own, which it goes on to write. If another wave wrote there
/// too, no order of the waves would give a result to rely on. The rest lie beyond all those stores.
fn harmless_loads(function: &Function, uniformity: &Uniformity) -> FxHashSet<Value> {
    let (mut written, mut harmless) = (FxHashSet::default(), FxHashSet::default());
    let mut stores = Vec::new();
    for &value in function.blocks.iter().flat_map(|block| &block.body).rev() {
        let inst = &function[value];
        match inst.op {
            Op::Barrier => {
                written.clear();
                stores.clear();
            }
            Op::Store(access) if access.space == Space::Shared => {
                stores.push(value);
                if !uniformity.is_uniform(inst.args[1]) {
                    written.insert(inst.args[1]);
                }
            }
            Op::Load(_) => {
                let is_beyond = |&store: &Value| lies_beyond(function, uniformity, value, store);
                if written.contains(&inst.args[1])
                    || !stores.is_empty() && stores.iter().all(is_beyond)
                {
                    harmless.insert(value);
                }
            }
            _ => {}
        }
    }
    harmless
}

/// Whether `load` reads `items[t + half]` and `store` writes `items[t]` if `t < half`, as a tree does.
fn lies_beyond(function: &Function, uniformity: &Uniformity, load: Value, store: Value) -> bool {
    let (Op::Store(access), &[mask, place, ..]) = (function[store].op, &function[store].args[..])
    else {
        return false;
    };
    let test = || {
        let [index, half] = function.operands(mask, Op::ICmp(IntCond::LtU))?;
        let [_, scale] = function
            .operands(place, Op::Shl)
            .filter(|it| it[0] == index)?;
        let terms: [Value; 2] = function.operands(function[load].args[1], Op::Add)?;
        let is_distance = |term| function.operands(term, Op::Shl) == Some([half, scale]);
        let item_bytes = 1 << (function.constant(scale)? % 32);
        let is_sum = terms.contains(&place) && terms.into_iter().any(is_distance);
        Some(is_sum && uniformity.is_uniform(half) && access.width.bytes() <= item_bytes)
    };
    test().unwrap_or(false)
}
