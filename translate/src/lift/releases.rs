//! Finds the release fences of GCN and CDNA code.
//!
//! There a release is `s_waitcnt vmcnt(0)`, which is also how code waits for a load, and a compiler
//! leaves it out where an earlier wait has done the work. So each wait notes which writes it has
//! completed, and a fence goes before the next access that could announce them to another wave:
//!
//! | access | after a wait that has completed |
//! | --- | --- |
//! | any write | any write, if the wait was not for a load or before a barrier |
//! | any write | any write, in a kernel that acquires or has a coherent load |
//! | a global atomic | a store |
//! | an acquire | any write |

use std::collections::BTreeSet;

use crate::ir::{Block, FenceKind, Function, Op, Space, Value};

/// How the lifter marks a wait for all vector memory accesses. It emits no such fence otherwise.
pub(super) const WAIT: Op = Op::Fence(FenceKind::Wave);

bitflags::bitflags! {
    /// What holds on some path, of the accesses since the last release.
    #[derive(Clone, Copy, Default, PartialEq, Eq)]
    struct State: u8 {
        const STORING = 1;
        const UPDATING = 1 << 1;
        const STORED = 1 << 2;
        const UPDATED = 1 << 3;
        /// The latest access returns data.
        const LOADING = 1 << 4;
        /// A wait had no other purpose than a release.
        const OWED = 1 << 5;
    }
}

pub(super) fn place(function: &mut Function) {
    if !function.has(|op| op == WAIT) {
        return;
    }
    let mut is_used = vec![false; function.insts.len()];
    for arg in function.values().flat_map(|value| &function[value].args) {
        is_used[arg.index()] = true;
    }
    let search = Search {
        function,
        is_used,
        communicates: function.has(|op| match op {
            Op::Load(access) | Op::BufferLoad(access) => {
                access.coherent && access.space != Space::Private
            }
            _ => op == Op::Fence(FenceKind::Acquire),
        }),
    };
    let mut on_entry = vec![None::<State>; function.blocks.len()];
    on_entry[Block::ENTRY.index()] = Some(State::empty());
    let (mut work, mut fenced) = (BTreeSet::from([Block::ENTRY]), BTreeSet::new());
    while let Some(block) = work.pop_first() {
        let mut state = on_entry[block.index()].unwrap_or_default();
        for &value in &function[block].body {
            if search.announces(value, state) {
                fenced.insert(value);
                state &= State::LOADING;
            }
            state = search.after(value, state);
        }
        for next in function[block].terminator.successors() {
            let merged = Some(on_entry[next.index()].unwrap_or_default() | state);
            if std::mem::replace(&mut on_entry[next.index()], merged) != merged {
                work.insert(next);
            }
        }
    }
    function.remove(|op| op == WAIT);
    function.insert_before(&fenced, Op::Fence(FenceKind::Release));
}

struct Search<'a> {
    function: &'a Function,
    /// By [`Value::index`].
    is_used: Vec<bool>,
    communicates: bool,
}

impl Search<'_> {
    fn op(&self, value: Value) -> Op {
        let op = self.function[value].op;
        op.without_buffer().unwrap_or(op)
    }

    fn announces(&self, value: Value, state: State) -> bool {
        let has_written = state.intersects(State::STORED | State::UPDATED);
        let op = self.op(value);
        match op.space() {
            None => op == Op::Fence(FenceKind::Acquire) && has_written,
            Some(space) if space == Space::Private || !op.writes(space) => false,
            Some(Space::Shared) => state.contains(State::OWED),
            Some(_) => {
                state.contains(State::OWED)
                    || self.communicates && has_written
                    || matches!(op, Op::Atomic(..)) && state.contains(State::STORED)
            }
        }
    }

    fn after(&self, value: Value, state: State) -> State {
        let is_scalar = || {
            self.function
                .constant(self.function[value].args[0])
                .is_some()
        };
        match self.op(value) {
            WAIT => {
                let mut done = state & (State::STORED | State::UPDATED | State::OWED);
                let writes = state & (State::STORING | State::UPDATING);
                done |= State::from_bits_retain(writes.bits() << 2);
                if !writes.is_empty() && !state.contains(State::LOADING) {
                    done |= State::OWED;
                }
                done
            }
            Op::Fence(FenceKind::Release) => state & State::LOADING,
            Op::Barrier => state - State::OWED,
            op if matches!(op.space(), None | Some(Space::Shared)) => state,
            Op::Load(_) if is_scalar() => state,
            Op::Load(_) => state | State::LOADING,
            op if op.space() == Some(Space::Private) => state,
            Op::Store(_) => (state - State::LOADING) | State::STORING,
            _ if self.is_used[value.index()] => state | State::UPDATING | State::LOADING,
            _ => (state - State::LOADING) | State::UPDATING,
        }
    }
}
