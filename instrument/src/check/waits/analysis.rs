//! The uses that come before their wait on some path through a kernel.

use std::collections::BTreeSet;

use ironstone_code_object::CodeObject;
use ironstone_translate::ir::{Block, Function, Value};
use ironstone_translate::lift::Trace;
use rustc_hash::FxHashSet;

use super::counters::Effect;
use super::outstanding::{Outstanding, Target};
use crate::steps::Steps;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Hazard {
    pub access: usize,
    /// For LDS, a barrier after which other waves may read it, or the wave's own read.
    pub user: usize,
    pub target: Target,
}

pub(super) struct Hazards {
    /// For each step.
    pub effects: Vec<Effect>,
    pub found: FxHashSet<Hazard>,
}

/// Whether a barrier at one address must wait for the LDS write at another. LLVM leaves that wait
/// out at the top of a loop, for the write of the round before, so most libraries' code lacks it.
pub(super) fn must_wait(write: u32, barrier: u32) -> bool {
    write < barrier
}

impl Hazards {
    pub fn find(function: &Function, trace: &Trace, object: &CodeObject) -> Hazards {
        let steps = Steps::new(function, trace);
        let generation = object.target().processor().version().0;
        let effect = |(step, values): (_, &Vec<Value>)| {
            let operations = Vec::from_iter(values.iter().map(|&value| function[value].op));
            Effect::of(step, &operations, function, generation)
        };
        let mut this = Hazards {
            effects: trace
                .steps
                .iter()
                .zip(&steps.accesses)
                .map(effect)
                .collect(),
            found: FxHashSet::default(),
        };
        let mut on_entry = vec![None; function.blocks.len()];
        on_entry[Block::ENTRY.index()] = Some(Outstanding::default());
        let mut pending = BTreeSet::from([Block::ENTRY]);
        while let Some(block) = pending.pop_first() {
            let mut state = on_entry[block.index()].clone().unwrap_or_default();
            for &step in &steps.in_blocks[block.index()] {
                this.execute(step, &mut state, trace);
            }
            for next in function[block].terminator.successors() {
                let is_new = on_entry[next.index()].is_none();
                if on_entry[next.index()].get_or_insert_default().join(&state) || is_new {
                    pending.insert(next);
                }
            }
        }
        this
    }

    fn execute(&mut self, user: usize, state: &mut Outstanding<()>, trace: &Trace) {
        let effect = &self.effects[user];
        for access in state.0.iter().map(|it| it.step) {
            let earlier = &self.effects[access];
            let read = earlier.results.iter().find(|it| effect.reads.contains(it));
            let [write, barrier] = [access, user].map(|step| trace.steps[step].address);
            let exposes_lds = effect.is_barrier && earlier.writes_lds && must_wait(write, barrier)
                || effect.reads_lds && earlier.loads_into_lds();
            let targets = read.copied().map(Target::Register).into_iter();
            for target in targets.chain(exposes_lds.then_some(Target::Lds)) {
                self.found.insert(Hazard {
                    access,
                    user,
                    target,
                });
            }
        }
        state.count(effect);
        if !effect.results.is_empty() || effect.writes_lds {
            state.0.retain(|it| it.step != user);
            state.issue(user, effect, ());
        }
    }
}
