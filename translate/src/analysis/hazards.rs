//! Finds the memory accesses that may conflict with an earlier one which nothing has ordered.

use std::collections::BTreeSet;

use crate::ir::{Block, Function, Op, Value};

/// Past this many unordered loads, or writes, those are no longer told apart.
const MAX_PENDING: usize = 64;

/// An access on some path to the one in question.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Earlier {
    pub access: Value,
    /// The first block that a back edge has led to since.
    rerun_from: Option<Block>,
}

impl Earlier {
    /// Whether the values of `block` that the access used still hold.
    pub fn is_unchanged(self, block: Block) -> bool {
        self.rerun_from.is_none_or(|first| block < first)
    }
}

/// What an instruction means to the search.
pub enum Effect {
    None,
    /// It orders all that came before.
    Orders,
    /// It may conflict with earlier accesses, and later ones with it.
    Access,
    /// Only earlier accesses matter to it.
    LastAccess,
}

/// The accesses before which all earlier ones must be ordered. `conflict` is asked only about pairs
/// of which one writes. Blocks are in reverse postorder.
pub fn find(
    function: &Function,
    effect: impl Fn(Value) -> Effect,
    mut conflict: impl FnMut(Earlier, Value) -> bool,
) -> BTreeSet<Value> {
    let mut found = BTreeSet::new();
    let mut at_start = vec![Pending::default(); function.blocks.len()];
    let mut unvisited = BTreeSet::from_iter(function.block_ids());
    while let Some(block) = unvisited.pop_first() {
        let mut pending = at_start[block.index()].clone();
        for &value in &function[block].body {
            let lingers = match effect(value) {
                Effect::None => continue,
                Effect::Orders => {
                    pending = Pending::default();
                    continue;
                }
                Effect::Access => true,
                Effect::LastAccess => false,
            };
            let writes = !matches!(function[value].op, Op::Load(_));
            let mut meets = |earlier: &Accesses| match earlier {
                Accesses::Few(few) => few.iter().any(|&earlier| conflict(earlier, value)),
                Accesses::Many => true,
            };
            if found.contains(&value) || meets(&pending.writes) || writes && meets(&pending.loads) {
                found.insert(value);
                pending = Pending::default();
            }
            let earlier = Earlier {
                access: value,
                rerun_from: None,
            };
            match (lingers, writes) {
                (false, _) => {}
                (true, false) => _ = pending.loads.include(earlier),
                (true, true) => _ = pending.writes.include(earlier),
            }
        }
        for next in function[block].terminator.successors() {
            let (known, rerun) = (&mut at_start[next.index()], (next <= block).then_some(next));
            if known.loads.join(&pending.loads, rerun) | known.writes.join(&pending.writes, rerun) {
                unvisited.insert(next);
            }
        }
    }
    found
}

/// The accesses that nothing has ordered yet.
#[derive(Clone, Default)]
struct Pending {
    loads: Accesses,
    writes: Accesses,
}

#[derive(Clone)]
enum Accesses {
    Few(Vec<Earlier>),
    Many,
}

impl Default for Accesses {
    fn default() -> Self {
        Accesses::Few(Vec::new())
    }
}

impl Accesses {
    /// Returns whether anything is new.
    fn include(&mut self, new: Earlier) -> bool {
        let Accesses::Few(few) = self else {
            return false;
        };
        match few.iter().position(|known| known.access == new.access) {
            Some(at) if new.rerun_from.is_some_and(|it| few[at].is_unchanged(it)) => few[at] = new,
            Some(_) => return false,
            None if few.len() == MAX_PENDING => *self = Accesses::Many,
            None => few.push(new),
        }
        true
    }

    /// Includes those that come along an edge, which is a back edge if it has a `header`.
    fn join(&mut self, other: &Accesses, header: Option<Block>) -> bool {
        let Accesses::Few(few) = other else {
            return matches!(std::mem::replace(self, Accesses::Many), Accesses::Few(_));
        };
        few.iter().fold(false, |changed, earlier| {
            let rerun_from = earlier.rerun_from.into_iter().chain(header).min();
            changed
                | self.include(Earlier {
                    rerun_from,
                    ..*earlier
                })
        })
    }
}
