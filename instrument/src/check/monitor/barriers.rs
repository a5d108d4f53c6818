//! Finds threads that miss a barrier and carry on.
//!
//! Missing one is no error in itself: the hardware does not wait for threads that have returned,
//! and programs rely on that. It is one when the thread shows up again among those that waited.

use ironstone_translate::cpu::abi::MAX_WORKGROUP_THREADS;
use ironstone_translate::cpu::probe::MAX_LANES;

use super::violations::{Doubt, Reporter, Violation};
use super::{MAX_WAVES, ThreadOp, WaveOp, bits_of};
use crate::check::finding::Kind;
use crate::check::site::{ARRIVES, WAS_TESTED};

#[derive(Clone, Copy, Default)]
struct Wave {
    /// How many barriers it has been through.
    passed: u32,
    /// Its lanes, and those of them that have been active at every barrier so far.
    live: u64,
    converged: u64,
}

/// A thread at an instruction, and how many barriers it reached before it first missed one.
type Position = (ThreadOp, u32);

#[derive(Default)]
pub(super) struct Barriers {
    waves: [Wave; MAX_WAVES],
    /// For each thread that has missed a barrier, the first such.
    missed: Vec<u32>,
    /// The first thread to come to each of the workgroup's barriers, if any came.
    arrivals: Vec<Option<ThreadOp>>,
    /// The first thread to make each numbered write.
    writers: Vec<Option<Position>>,
}

impl Barriers {
    pub fn begin_group(&mut self) {
        self.arrivals.clear();
        self.writers.clear();
    }

    pub fn begin_wave(&mut self, op: WaveOp) {
        self.waves[op.wave] = Wave {
            passed: 0,
            live: op.lanes,
            converged: op.lanes,
        };
    }

    pub fn passed(&self, wave: usize) -> u32 {
        self.waves[wave].passed
    }

    pub fn arrive(&mut self, op: WaveOp, flags: &[u32; MAX_LANES], reporter: &mut Reporter) {
        let wave = self.waves[op.wave];
        let [arriving, tested] = [ARRIVES, WAS_TESTED].map(|flag| {
            let lanes = bits_of(wave.live).filter(|&lane| flags[lane] & flag != 0);
            lanes.fold(0, |mask, lane| mask | 1 << lane)
        });
        let number = wave.passed as usize;
        self.arrivals
            .resize(self.arrivals.len().max(number + 1), None);
        if let Some(lane) = bits_of(arriving).next()
            && self.arrivals[number].get_or_insert(op.of_lane(lane)).origin != op.site.origin
        {
            self.report(op, (op.of_lane(lane), wave.passed), Doubt::None, reporter);
        }
        // An early return's test stays part of the mask at each later barrier. Only a new test,
        // made by all converged lanes and failed by some, shows that the others are still there.
        let is_new_test = wave.converged & !tested == 0 && wave.converged & !arriving != 0;
        let tested = if is_new_test { tested } else { 0 };
        if let Some(lane) = bits_of((arriving | tested) & !wave.converged).next() {
            self.report(op, self.position(op, lane), Doubt::None, reporter);
        }
        for lane in bits_of(wave.converged & !arriving) {
            self.missed.resize(MAX_WORKGROUP_THREADS as usize, 0);
            self.missed[usize::from(op.of_lane(lane).thread)] = wave.passed;
        }
        self.waves[op.wave].passed += 1;
        self.waves[op.wave].converged &= arriving;
    }

    /// All the threads that make one write should have reached the same barriers.
    pub fn write(&mut self, op: WaveOp, reporter: &mut Reporter) {
        let (wave, number) = (self.waves[op.wave], usize::from(op.site.detail));
        self.writers
            .resize(self.writers.len().max(number + 1), None);
        if number == 0 {
            self.writers[0] = None;
        }
        let converged = bits_of(op.lanes & wave.converged).take(1);
        for lane in converged.chain(bits_of(op.lanes & wave.live & !wave.converged)) {
            let this = self.position(op, lane);
            let first = *self.writers[number].get_or_insert(this);
            if first.1 != this.1 {
                // It may be the same store before an early return and after the barrier.
                let doubt = Doubt::IfMerged(op.site.origin);
                return self.report(
                    op,
                    if first.1 < this.1 { first } else { this },
                    doubt,
                    reporter,
                );
            }
        }
    }

    fn position(&self, op: WaveOp, lane: usize) -> Position {
        let (wave, thread_op) = (self.waves[op.wave], op.of_lane(lane));
        match wave.converged >> lane & 1 {
            0 => (thread_op, self.missed[usize::from(thread_op.thread)]),
            _ => (thread_op, wave.passed),
        }
    }

    /// Reports the first barrier that a thread missed. One that all threads missed was not there.
    #[cold]
    fn report(
        &self,
        op: WaveOp,
        (diverged, barriers_reached): Position,
        doubt: Doubt,
        reporter: &mut Reporter,
    ) {
        if let Some(&Some(thread_op)) = self.arrivals.get(barriers_reached as usize) {
            reporter.report(Violation {
                thread_op,
                other: Some(diverged),
                doubt,
                ..op.violation(Kind::DivergentBarrier, 0, 0)
            });
        }
    }
}
