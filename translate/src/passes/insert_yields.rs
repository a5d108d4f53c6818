//! Lets the other waves catch up before one overwrites shared memory that they may have yet to read.
//!
//! A load and a later store with no barrier between them are a race, but a GPU's waves advance together,
//! and so every wave's load comes first. Libraries rely on that. A target that runs each wave up to its
//! next barrier would have the first wave's store come before the second wave's load.

use rustc_hash::FxHashSet;

use crate::Context;
use crate::analysis::Uniformity;
use crate::analysis::hazards::{self, Earlier, Effect};
use crate::ir::{Function, IntCond, Op, Space, Value};

pub fn run(cx: &mut Context) {
    let function = cx.function();
    if !cx.abilities.serial_waves
        || cx.has_one_wave()
        || !function.has(|op| op.space() == Some(Space::Shared))
    {
        return;
    }
    let (known, uniformity) = (cx.known_bits(), cx.active_uniformity());
    let harmless = harmless_loads(function, &uniformity);
    let effect = |value: Value| match (function[value].op, function[value].op.space()) {
        (Op::Barrier, _) => Effect::Orders,
        (Op::Load(_), Some(Space::Shared)) if !harmless.contains(&value) => Effect::Access,
        (Op::Store(_), Some(Space::Shared)) => Effect::LastAccess,
        _ => Effect::None,
    };
    // The first byte that an access can touch, and the one past the last.
    let extent = |access: Value| {
        let inst = &function[access];
        let (base, offset) = match function.split_offset(inst.args[1]) {
            (base, offset) if known.of(base).max() + offset <= u32::MAX.into() => (base, offset),
            _ => (inst.args[1], 0),
        };
        let last = (known.of(base).max()).min(bound_under(function, inst.args[0], base));
        (
            known.of(base).ones + offset,
            last + offset + u64::from(inst.bytes_moved()),
        )
    };
    let conflict = |load: Earlier, store: Value| {
        let [read, written] = [load.access, store].map(|it| function[it].args[1]);
        let is_update = read == written && !uniformity.is_uniform(read);
        let [read, written] = [load.access, store].map(extent);
        !is_update && read.0 < written.1 && written.0 < read.1
    };
    let stores = hazards::find(function, effect, conflict);
    cx.edit_instructions().insert_before(&stores, Op::Yield);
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
