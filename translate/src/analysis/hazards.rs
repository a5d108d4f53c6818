//! Finds the memory accesses that may conflict with an earlier one which nothing has ordered.

use std::collections::BTreeSet;

use crate::ir::{Block, Function, Op, Type, Value};

/// Past this many footprints, those of each kind are merged.
const MAX_PENDING: usize = 16;

/// Accesses of one kind do not conflict.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Load,
    Store,
    /// A store to one address by all the active lanes.
    UniformStore,
    Atomic,
}

/// What an access may touch, in any lane.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Footprint {
    pub kind: Kind,
    /// A bit for each buffer.
    pub buffers: u64,
    /// The first byte and the one past the last.
    pub bytes: (u64, u64),
    /// Its address, if that differs between lanes. A lane may update its own place freely.
    pub own_place: Option<Value>,
}

impl Footprint {
    fn conflicts_with(&self, other: &Footprint) -> bool {
        let is_update = self.own_place.is_some() && self.own_place == other.own_place;
        let overlaps = self.bytes.0 < other.bytes.1 && other.bytes.0 < self.bytes.1;
        self.kind != other.kind && self.buffers & other.buffers != 0 && overlaps && !is_update
    }

    fn covers(&self, other: &Footprint) -> bool {
        self.kind == other.kind && (self == other || self.union(other) == *self)
    }

    fn union(&self, other: &Footprint) -> Footprint {
        Footprint {
            kind: self.kind,
            buffers: self.buffers | other.buffers,
            bytes: (
                self.bytes.0.min(other.bytes.0),
                self.bytes.1.max(other.bytes.1),
            ),
            own_place: None,
        }
    }
}

/// What an instruction means to the search.
pub enum Effect {
    None,
    /// It orders all that came before.
    Orders,
    /// It may conflict with earlier accesses, and later ones with it.
    Access(Footprint),
    /// Only earlier accesses matter to it.
    LastAccess(Footprint),
}

/// Puts `op`, which must order all that came before, ahead of each access that has a conflict.
///
/// `stays_own` says whether an address in the loop with this header is still no other lane's in the
/// next iteration.
pub fn separate(
    function: &mut Function,
    op: Op,
    effect: impl Fn(&Function, Value) -> Effect,
    stays_own: impl Fn(&Function, Value, Block) -> bool,
) {
    let conflicts = find(function, effect, stays_own);
    for block in function.block_ids() {
        for value in std::mem::take(&mut function[block].body) {
            if conflicts.contains(&value) {
                let separator = function.create(op, Type::Void, &[], function[value].origin);
                function[block].body.push(separator);
            }
            function[block].body.push(value);
        }
    }
}

fn find(
    function: &Function,
    effect: impl Fn(&Function, Value) -> Effect,
    stays_own: impl Fn(&Function, Value, Block) -> bool,
) -> BTreeSet<Value> {
    let mut conflicts = BTreeSet::new();
    let mut pending_at_end = vec![Pending::default(); function.blocks.len()];
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for block in function.block_ids() {
            let mut pending = Pending::default();
            for &pred in &function[block].preds {
                for &footprint in &pending_at_end[pred.index()].0 {
                    let is_kept =
                        |&place: &Value| pred < block || stays_own(function, place, block);
                    pending.include(Footprint {
                        own_place: footprint.own_place.filter(is_kept),
                        ..footprint
                    });
                }
            }
            for &value in &function[block].body {
                let (footprint, lingers) = match effect(function, value) {
                    Effect::None => continue,
                    Effect::Orders => {
                        pending.0.clear();
                        continue;
                    }
                    Effect::Access(footprint) => (footprint, true),
                    Effect::LastAccess(footprint) => (footprint, false),
                };
                if pending.0.iter().any(|it| it.conflicts_with(&footprint)) {
                    conflicts.insert(value);
                    pending.0.clear();
                }
                if lingers {
                    pending.include(footprint);
                }
            }
            for footprint in pending.0 {
                changed |= pending_at_end[block.index()].include(footprint);
            }
        }
    }
    conflicts
}

/// The accesses that nothing has ordered yet.
#[derive(Clone, Default)]
struct Pending(Vec<Footprint>);

impl Pending {
    /// Returns whether `footprint` is new.
    fn include(&mut self, footprint: Footprint) -> bool {
        if self.0.iter().any(|known| known.covers(&footprint)) {
            return false;
        }
        self.0.push(footprint);
        if self.0.len() > MAX_PENDING {
            self.0.sort_unstable();
            self.0.dedup_by(|part, all| {
                let is_merged = part.kind == all.kind;
                if is_merged {
                    *all = all.union(part);
                }
                is_merged
            });
        }
        true
    }
}
