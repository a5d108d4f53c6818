//! The accesses that a wave has started, and that no wait has yet covered.

use ironstone_translate::lift::Register;

use super::counters::{Effect, QUEUES};

/// A counter holds no more than this, so an access with as many behind it has finished.
const MAX_OUTSTANDING: u8 = 64;

/// What an access changes when it finishes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Target {
    Register(Register),
    Lds,
}

impl Target {
    pub fn register(self) -> Option<Register> {
        match self {
            Target::Register(register) => Some(register),
            Target::Lds => None,
        }
    }
}

#[derive(Clone)]
pub(super) struct Access<T> {
    pub step: usize,
    /// How many later accesses are behind it in each of its queues. A flat one is in two, and
    /// either may be the one that counts.
    behind: [Option<u8>; QUEUES],
    pub detail: T,
}

#[derive(Clone)]
pub(super) struct Outstanding<T>(pub Vec<Access<T>>);

impl<T> Default for Outstanding<T> {
    fn default() -> Self {
        Outstanding(Vec::new())
    }
}

impl<T> Outstanding<T> {
    pub fn count(&mut self, effect: &Effect) {
        self.0.retain_mut(|access| {
            (0..QUEUES).all(|queue| {
                access.behind[queue].as_mut().is_none_or(|behind| {
                    *behind += u8::from(effect.joins[queue]);
                    *behind < effect.limits[queue].unwrap_or(MAX_OUTSTANDING)
                })
            })
        });
    }

    pub fn issue(&mut self, step: usize, effect: &Effect, detail: T) {
        self.0.push(Access {
            step,
            behind: effect.joins.map(|joins| joins.then_some(0)),
            detail,
        });
    }
}

impl Outstanding<()> {
    /// Adds what is outstanding on another path. Returns whether that changed anything.
    pub fn join(&mut self, other: &Self) -> bool {
        let mut has_changed = false;
        for theirs in &other.0 {
            let Some(ours) = self.0.iter_mut().find(|it| it.step == theirs.step) else {
                self.0.push(theirs.clone());
                has_changed = true;
                continue;
            };
            let least = std::array::from_fn(|queue| ours.behind[queue].min(theirs.behind[queue]));
            has_changed |= std::mem::replace(&mut ours.behind, least) != least;
        }
        has_changed
    }
}
