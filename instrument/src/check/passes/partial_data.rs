//! Finds the global stores with which correct code can write out uninitialised bits.

use ironstone_translate::ir::{Function, Op, Space, Value};
use rustc_hash::{FxHashMap, FxHashSet};

/// The most that one store moves.
const WIDEST_STORE: u32 = 16;

/// Those that copy part of a large structure, which may be all padding, and those that set a bit-field.
pub(super) fn stores(function: &Function) -> FxHashSet<Value> {
    let mut partial = FxHashSet::default();
    for block in &function.blocks {
        let mut copies = FxHashMap::<Value, Vec<Value>>::default();
        for &store in &block.body {
            let inst = &function[store];
            if !matches!(inst.op, Op::Store(access) if access.space == Space::Global) {
                continue;
            }
            let data = &inst.args[2..];
            if data.iter().all(|&word| is_loaded(function, word)) {
                let (base, _) = function.split_offset(inst.args[1]);
                copies.entry(base).or_default().push(store);
            } else if data.iter().any(|&word| sets_field(function, word)) {
                partial.insert(store);
            }
        }
        for stores in copies.into_values() {
            let sizes = stores.iter().map(|&store| function[store].bytes_moved());
            if sizes.sum::<u32>() > WIDEST_STORE {
                partial.extend(stores);
            }
        }
    }
    partial
}

fn is_loaded(function: &Function, word: Value) -> bool {
    let inst = &function[word];
    match inst.op {
        Op::Load(_) | Op::Word(_) => true,
        // A flat load has become one for each space.
        Op::Select => inst.args[1..].iter().any(|&arm| is_loaded(function, arm)),
        _ => false,
    }
}

/// Whether `word` is a loaded one with some constant bits cleared or set, and perhaps others put there.
fn sets_field(function: &Function, word: Value) -> bool {
    let inst = &function[word];
    let is_masked =
        |[x, mask]: [Value; 2]| function.constant(mask).is_some() && is_loaded(function, x);
    match (inst.op, &inst.args[..]) {
        (Op::And | Op::Or, &[a, b]) if is_masked([a, b]) || is_masked([b, a]) => true,
        (Op::Or | Op::Add, &[a, b]) => [a, b]
            .into_iter()
            .any(|it| function[it].op == Op::And && sets_field(function, it)),
        _ => false,
    }
}
