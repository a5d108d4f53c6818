//! Lets others run during each loop that could be waiting for them.
//!
//! No idiom is recognised. A loop can wait only if its end depends on something that it reads, and
//! that another wave, workgroup or the host can change. Where waves take turns, such a loop gets an
//! [`Op::Sleep`]. Elsewhere it needs only to read memory afresh in each iteration.

use crate::Context;
use crate::analysis::barrier_intervals::{has_barrier, shared_memory_may_change};
use crate::analysis::slice::Slice;
use crate::analysis::{Aliasing, Loop};
use crate::ir::{Block, FenceKind, Op, Space, Type, Value};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Wait {
    /// With atomics, coherent loads or fences, for anyone.
    Announced,
    /// With plain loads, for a wave of its own workgroup.
    Silent,
}

pub fn run(cx: &mut Context) {
    let loops = cx.loops();
    if loops.all().is_empty() && !cx.function().has(|op| op == Op::Sleep) {
        return;
    }
    let mut search = Search {
        cx,
        homes: &cx.function().defining_blocks(),
        aliasing: Aliasing::new(cx),
        shared_may_change: None,
    };
    let waits = Vec::from_iter(
        loops
            .all()
            .iter()
            .filter_map(|it| Some((it, search.wait_in(it)?))),
    );
    let preconditions = search.aliasing.into_preconditions();
    cx.require(preconditions);

    let takes_turns = cx.abilities.serial_waves;
    let function = cx.edit_instructions();
    function.remove(|op| takes_turns && op == Op::Sleep);
    for (waiting, wait) in waits {
        let op = match wait {
            _ if takes_turns => Op::Sleep,
            Wait::Silent => Op::Fence(FenceKind::AcquireWorkgroup),
            Wait::Announced => continue,
        };
        for &entry in &waiting.entries {
            let origin = function[entry]
                .body
                .first()
                .map_or(0, |&it| function[it].origin);
            let value = function.create(op, Type::Void, &[], origin);
            function[entry].body.insert(0, value);
        }
    }
}

struct Search<'a> {
    cx: &'a Context,
    homes: &'a [Block],
    aliasing: Aliasing<'a>,
    shared_may_change: Option<Vec<bool>>,
}

impl Search<'_> {
    fn wait_in(&mut self, of: &Loop) -> Option<Wait> {
        let (function, cfg, loops) = (self.cx.function(), self.cx.cfg(), self.cx.loops());
        let values = || of.blocks.iter().flat_map(|&block| function[block].values());
        let has = |wanted: Op| values().any(|value| function[value].op == wanted);
        let acquires = has(Op::Fence(FenceKind::Acquire));
        let mut writes = Vec::from_iter(values().filter(|&it| {
            let op = function[it].op;
            op.space().is_some_and(|space| op.writes(space))
        }));
        // The workgroup's other waves run, and are seen, at a barrier that each iteration passes.
        let back_edges = loops.back_edges(&cfg, of);
        let is_unavoidable =
            |block: Block| back_edges.iter().all(|edge| cfg.dominates(block, edge.0));
        let barriers = Vec::from_iter(of.blocks.iter().filter(|&&it| has_barrier(function, it)));
        let sees_others = self.cx.has_one_wave()
            || of.entries.len() == 1 && barriers.iter().any(|&&block| is_unavoidable(block));

        let mut slice = Slice::new(self.cx, self.homes, |block, _| loops.contains(of, block));
        let exits = of
            .blocks
            .iter()
            .filter(|&&it| loops.is_exiting(&cfg, of, it));
        exits.for_each(|&block| slice.add_branch(block));
        let mut wait = has(Op::Sleep).then_some(Wait::Announced);
        while let Some(value) = slice.next() {
            let op = function[value].op;
            match (op, op.space()) {
                (Op::Clock, _) => wait = Some(Wait::Announced),
                (_, None) => continue,
                (_, Some(Space::Private)) => {}
                (Op::Load(access), Some(space)) if !access.coherent => {
                    if acquires && space == Space::Global {
                        wait = Some(Wait::Announced);
                    } else if !sees_others && self.may_change(value, of, !barriers.is_empty()) {
                        return Some(Wait::Silent);
                    }
                }
                _ => wait = Some(Wait::Announced),
            }
            // What is polled may come by way of the stack, or of a flag that one wave sets for all.
            let relays = |write: &mut Value| self.aliasing.may_alias(*write, value);
            for write in writes.extract_if(.., relays) {
                slice.add_control_of(self.homes[write.index()]);
                function[write]
                    .args
                    .iter()
                    .for_each(|&arg| slice.add_value(arg));
            }
        }
        wait
    }

    /// Whether another wave of the workgroup may write what a loop's `load` reads.
    fn may_change(&mut self, load: Value, of: &Loop, spans_barriers: bool) -> bool {
        match self.cx.function()[load].op.space() {
            Some(Space::Shared) => {
                let compute = || shared_memory_may_change(self.cx, self.homes);
                spans_barriers
                    || self.shared_may_change.get_or_insert_with(compute)[of.header().index()]
            }
            _ => self.aliasing.may_be_written(load),
        }
    }
}
