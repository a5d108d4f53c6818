//! Tells a workgroup that spins from one that works, by sampling its state when it pauses.
//!
//! The verdict only steers the scheduler. A wrong one costs time or memory, never progress.

use std::cell::Cell;
use std::hash::Hasher;

use rustc_hash::FxHasher;

/// Samples are this many times rarer than the pauses since the last spin, so that they cost a
/// working loop little, and a spin after it is still seen in a fraction of the time that it took.
const PAUSES_PER_STEP: u32 = 8;
const LONGEST_INTERVAL: u32 = 64;

/// The interval of a workgroup that has given no sign of waiting.
const FIRST_INTERVAL: u32 = 3;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(super) enum Activity {
    /// Its registers are what they were at the last sample.
    Spinning,
    Working,
}

pub(super) struct Sampler {
    /// The pauses until the next sample.
    countdown: Cell<u32>,
    working_pauses: Cell<u32>,
    has_paused: Cell<bool>,
    last_state: Cell<Option<u64>>,
}

impl Sampler {
    pub(super) fn new(expects_spinning: bool) -> Self {
        let interval = if expects_spinning { 1 } else { FIRST_INTERVAL };
        Sampler {
            countdown: Cell::new(interval),
            working_pauses: Cell::new((interval - 1) * PAUSES_PER_STEP),
            has_paused: Cell::new(false),
            last_state: Cell::new(None),
        }
    }

    /// Returns true if a [`sample`](Self::sample) is due.
    #[inline]
    pub(super) fn count_pause(&self) -> bool {
        self.has_paused.set(true);
        self.countdown.set(self.countdown.get() - 1);
        self.countdown.get() == 0
    }

    /// Returns whether the workgroup has paused.
    #[inline]
    pub(super) fn end_workgroup(&self) -> bool {
        self.last_state.set(None);
        self.has_paused.take()
    }

    pub(super) fn sample(&self, state: [&[u8]; 2]) -> Activity {
        let mut hasher = FxHasher::default();
        state.into_iter().for_each(|part| hasher.write(part));
        let state = Some(hasher.finish());
        let (activity, pauses) = match self.last_state.replace(state) == state {
            true => (Activity::Spinning, 0),
            false => {
                let pauses = self.working_pauses.get().saturating_add(self.interval());
                (Activity::Working, pauses)
            }
        };
        self.working_pauses.set(pauses);
        self.countdown.set(self.interval());
        activity
    }

    fn interval(&self) -> u32 {
        (1 + self.working_pauses.get() / PAUSES_PER_STEP).min(LONGEST_INTERVAL)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_loop_is_sampled_rarely_and_a_spin_after_it_is_seen() {
        let sampler = Sampler::new(false);
        let pause = |state: u32| {
            let sample = || sampler.sample([&state.to_le_bytes(), &[]]);
            sampler.count_pause().then(sample)
        };
        let samples: Vec<_> = (1..100_000).filter_map(pause).collect();
        assert!(samples.len() < 2_000 && !samples.contains(&Activity::Spinning));
        assert!((0..2 * LONGEST_INTERVAL).any(|_| pause(0) == Some(Activity::Spinning)));
        assert_eq!(pause(0), Some(Activity::Spinning));
        // The next workgroup may pause in the same state.
        assert!(sampler.end_workgroup());
        assert_eq!(pause(0), Some(Activity::Working));
    }
}
