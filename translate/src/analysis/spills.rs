//! Estimates what an order of instructions costs a processor that has few vector registers.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Uniformity;
use crate::ir::{Function, Op, Type, Value};

/// How many words of a wave stay in registers: most take two, and some are needed for scratch.
const WORDS_IN_REGISTERS: usize = 13;

const LOAD_COST: usize = 1;
const STORE_COST: usize = 2;

/// A value, and one of its words.
type Word = (Value, u8);

/// The cost of the loads and stores in `body`, if the word that is needed last is always the one to go.
pub fn spill_cost(
    function: &Function,
    uniformity: &Uniformity,
    body: &[Value],
    is_live_out: impl Fn(Value) -> bool,
) -> usize {
    let words = |value| words_of(function, uniformity, value);
    let outliving = body.iter().copied().filter(|&value| is_live_out(value));
    let mut next_use = FxHashMap::from_iter(outliving.flat_map(words).map(|it| (it, usize::MAX)));
    // Each read and write, last first, with when its word is next read.
    let mut accesses = Vec::new();
    for &value in body.iter().rev().filter(|&&it| !is_view(function[it].op)) {
        for word in words(value) {
            accesses.push((word, true, next_use.remove(&word)));
        }
        for word in function[value].args.iter().copied().flat_map(words) {
            let time = usize::MAX - 1 - accesses.len();
            accesses.push((word, false, next_use.insert(word, time)));
        }
    }

    let mut cost = 0;
    // With when each is next read, and whether memory lacks it.
    let mut held: Vec<(Word, usize, bool)> = Vec::new();
    for (word, is_write, next) in accesses.into_iter().rev() {
        let place = held.iter().position(|it| it.0 == word);
        cost += LOAD_COST * usize::from(!is_write && place.is_none());
        let is_dirty = place.map_or(is_write, |place| held.swap_remove(place).2);
        held.extend(next.map(|next| (word, next, is_dirty)));
        if held.len() > WORDS_IN_REGISTERS {
            let furthest = (0..held.len()).max_by_key(|&place| held[place].1);
            cost += STORE_COST * usize::from(held.swap_remove(furthest.unwrap_or(0)).2);
        }
    }
    cost
}

fn is_view(op: Op) -> bool {
    matches!(op, Op::Bitcast | Op::Word(_))
}

/// Masks and scalars have registers of their own.
fn words_of(function: &Function, uniformity: &Uniformity, value: Value) -> SmallVec<[Word; 4]> {
    let inst = &function[value];
    let count = match (inst.op, inst.ty) {
        _ if uniformity.is_uniform(value) => 0,
        (Op::Bitcast, _) => return words_of(function, uniformity, inst.args[0]),
        (Op::Word(index), _) => return SmallVec::from_slice(&[(inst.args[0], index)]),
        (_, Type::Words(count)) => count,
        (_, ty) => (ty.bits() / 32) as u8,
    };
    (0..count).map(|word| (value, word)).collect()
}
