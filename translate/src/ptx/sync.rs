//! Barriers, fences, traps, and the loops that wait.

use rustc_hash::{FxHashMap, FxHashSet};

use super::emit::Emitter;
use super::lanes::WHOLE_WARP;
use super::uses::Uses;
use super::writer::{Class, Operand, Writer, ZERO, int, put};
use crate::Context;
use crate::ir::{Block, FenceKind, Op, Space, Terminator, Trap, Value};
use crate::simt::Input;
use crate::simt::ordering::{Scope, Unordered, fence_scopes, unordered_before};

/// The status is in the host's memory, so a loop that waits looks at it once in this many rounds.
const ROUNDS_PER_LOOK: u32 = 1 << 10;

pub(super) struct Synchronisation {
    fence_scopes: FxHashMap<Value, Scope>,
    /// The first blocks of the loops that may wait for another workgroup, kernel or the host.
    waiting_loops: FxHashSet<Block>,
    /// Counts the rounds of those loops, if what they wait for may have trapped instead.
    rounds: Option<Operand>,
    /// Waves talk through memory between barriers. AMD's code does not mark the stores that they
    /// do it with, so `ptxas` must keep them all, and in order.
    pub keeps_accesses: bool,
}

impl Synchronisation {
    pub fn new(w: &Writer, cx: &Context, uses: &Uses) -> Self {
        let function = cx.function();
        let polls = |value: Value| match function[value].op {
            Op::Load(access) => access.coherent && access.space == Space::Global,
            Op::Atomic(Space::Global, _) => !uses.users(value).is_empty(),
            op => matches!(op, Op::Clock | Op::Fence(FenceKind::Acquire)),
        };
        let loops = cx.loops();
        let polling = function
            .block_ids()
            .filter(|&it| function[it].values().any(polls));
        let around = polling.flat_map(|block| loops.around(block));
        let waiting_loops = FxHashSet::from_iter(around.flat_map(|it| it.entries.iter().copied()));
        let traps = (function.blocks.iter()).any(|it| matches!(it.terminator, Terminator::Trap(_)));
        let unordered = unordered_before(function);
        let mut fence_scopes = fence_scopes(function, &unordered);
        let keeps_accesses = !waiting_loops.is_empty()
            || fence_scopes.values().any(|&scope| scope != Scope::Subgroup);
        // Shared memory serves a warp's accesses in order, and `ptxas` now keeps that order.
        let global = Unordered::GLOBAL_READ | Unordered::GLOBAL_WRITE;
        for (fence, scope) in &mut fence_scopes {
            if (function[*fence].op, *scope) == (Op::Fence(FenceKind::Release), Scope::Workgroup)
                && !unordered[fence.index()].intersects(global)
            {
                *scope = Scope::Subgroup;
            }
        }
        Synchronisation {
            rounds: (traps && !waiting_loops.is_empty()).then(|| w.copy(Class::B32, ZERO)),
            keeps_accesses,
            fence_scopes,
            waiting_loops,
        }
    }

    pub fn may_wait(&self) -> bool {
        !self.waiting_loops.is_empty()
    }
}

impl Emitter<'_> {
    /// A barrier or a fence. A warp that has ended is no longer waited for, as on AMD's hardware.
    pub fn synchronise(&self, value: Value) {
        let w = self.writer;
        let converge = || match self.placement.is_split {
            true => self.meet_other_warp(),
            false => put!(w, "bar.warp.sync {WHOLE_WARP}"),
        };
        let scope = match self.synchronisation.fence_scopes.get(&value) {
            None if self.function[value].op != Op::Barrier => return,
            None if self.lanes.waves > 1 => return put!(w, "bar.sync 0"),
            None | Some(Scope::Subgroup) => return converge(),
            Some(Scope::Workgroup) => "cta",
            // AMD's code does not tell the device's scope from the system's.
            Some(Scope::Device) => "sys",
        };
        // One lane may publish, or may have acquired, what the others access.
        converge();
        put!(w, "fence.acq_rel.{scope}");
        converge();
    }

    /// PTX's own `trap` would destroy the context, and with it all the device's memory.
    pub fn trap(&self, trap: Trap) {
        let status = self.input(Input::StatusAddress);
        put!(
            self.writer,
            "st.relaxed.sys.global.b32 [{status}], {}",
            int(trap.to_word())
        );
        put!(self.writer, "exit");
    }

    /// Ends a thread that would wait for ever for one that has trapped.
    pub fn watch_for_traps(&self, block: Block) {
        let (w, state) = (self.writer, &self.synchronisation);
        let Some(rounds) = state
            .rounds
            .filter(|_| state.waiting_loops.contains(&block))
        else {
            return;
        };
        put!(w, "add.u32 {rounds}, {rounds}, 1");
        let look = || {
            let (status, trap) = (self.input(Input::StatusAddress), w.register(Class::B32));
            put!(w, "ld.relaxed.sys.global.b32 {trap}, [{status}]");
            put!(w, "@{} exit", w.test("ne.b32", trap, ZERO));
        };
        w.branch(w.not(w.has_bits(rounds, ROUNDS_PER_LOOK - 1)), look, || {});
    }

    /// Nanoseconds, the same in all the wave's lanes.
    pub fn clock(&self) -> Operand {
        let w = self.writer;
        let words = w.halves(Class::B64, w.copy(Class::B64, "%globaltimer"));
        w.join(Class::B64, words.map(|word| self.broadcast(word)))
    }
}
