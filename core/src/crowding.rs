//! Whether a thread that spins should offer its core, or sleep.
//!
//! On a busy machine an offer goes to another process for a whole time slice, and nothing calls
//! the thread back. A sleeper is woken at once.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// An offer that lasts this long went to a thread that had no thought of giving the core back.
const LOST_SLICE: Duration = Duration::from_micros(500);

/// How many times the loss a thread then avoids offers, so that finding out again costs it 5%.
const BACK_OFF: u32 = 20;
const LONGEST_BACK_OFF: Duration = Duration::from_millis(200);

thread_local! {
    static CROWDED_UNTIL: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Lets another thread have the core. False if the caller had better stop spinning and sleep.
pub fn offer_core(now: Instant) -> bool {
    offer(now, || {
        std::thread::yield_now();
        Instant::now()
    })
}

fn offer(now: Instant, yield_until: impl FnOnce() -> Instant) -> bool {
    if CROWDED_UNTIL.get().is_some_and(|until| now < until) {
        return false;
    }
    let back = yield_until();
    if back - now > LOST_SLICE {
        let pause = ((back - now) * BACK_OFF).min(LONGEST_BACK_OFF);
        CROWDED_UNTIL.set(Some(back + pause));
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_that_lost_a_time_slice_sleeps_for_a_while_instead() {
        let start = Instant::now();
        let at = |micros| start + Duration::from_micros(micros);
        assert!(offer(at(0), || at(5)));
        assert!(offer(at(10), || at(3_010)));
        assert!(!offer(at(50_000), || unreachable!()));
        assert!(offer(at(70_000), || at(10_000_000)));
        assert!(offer(at(10_200_000), || at(10_200_005)));
    }
}
