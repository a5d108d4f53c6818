//! Finds threads that miss a barrier and carry on.
//!
//! Missing one is no error in itself: the hardware does not wait for threads that have returned,
//! and programs rely on that. It is one when the thread shows up again among those that waited.

use ironstone_translate::cpu::abi::MAX_WORKGROUP_THREADS;
use ironstone_translate::cpu::probe::MAX_LANES;

use super::suspects::{Suspect, Suspects};
use super::{Act, MAX_WAVES, Step, bits_of};
use crate::check::finding::Kind;
use crate::check::site::{ARRIVES, WAS_ASKED};

#[derive(Clone, Copy, Default)]
struct Wave {
    /// How many barriers it has been through.
    passed: u32,
    /// Its threads, and those of them that have been active at each.
    live: u64,
    attending: u64,
}

/// A thread at an instruction, and how many barriers it attended before it first missed one.
type Sighting = (Act, u32);

#[derive(Default)]
pub(super) struct Barriers {
    waves: [Wave; MAX_WAVES],
    /// For each thread that has missed a barrier, the first such.
    missed: Vec<u32>,
    /// The first thread to come to each of the workgroup's barriers, if any came.
    arrivals: Vec<Option<Act>>,
    /// The first thread to make each numbered write.
    writers: Vec<Option<Sighting>>,
}

impl Barriers {
    pub fn begin_group(&mut self) {
        self.arrivals.clear();
        self.writers.clear();
    }

    pub fn begin_wave(&mut self, step: Step) {
        self.waves[step.wave] = Wave {
            passed: 0,
            live: step.lanes,
            attending: step.lanes,
        };
    }

    pub fn passed(&self, wave: usize) -> u32 {
        self.waves[wave].passed
    }

    pub fn arrive(&mut self, step: Step, flags: &[u32; MAX_LANES], suspects: &mut Suspects) {
        let wave = self.waves[step.wave];
        let [arriving, asked] = [ARRIVES, WAS_ASKED].map(|flag| {
            let lanes = bits_of(wave.live).filter(|&lane| flags[lane] & flag != 0);
            lanes.fold(0, |mask, lane| mask | 1 << lane)
        });
        let number = wave.passed as usize;
        self.arrivals
            .resize(self.arrivals.len().max(number + 1), None);
        if let Some(lane) = bits_of(arriving).next()
            && self.arrivals[number].get_or_insert(step.act(lane)).origin != step.site.origin
        {
            self.report(step, (step.act(lane), wave.passed), suspects);
        }
        // An early return's test stays part of the mask at each later barrier. Only a new test,
        // put to all who attended and failed by some, shows that the others are still there.
        let is_new_test = wave.attending & !asked == 0 && wave.attending & !arriving != 0;
        let asked = if is_new_test { asked } else { 0 };
        if let Some(lane) = bits_of((arriving | asked) & !wave.attending).next() {
            self.report(step, self.sighting(step, lane), suspects);
        }
        for lane in bits_of(wave.attending & !arriving) {
            self.missed.resize(MAX_WORKGROUP_THREADS as usize, 0);
            self.missed[usize::from(step.act(lane).thread)] = wave.passed;
        }
        self.waves[step.wave].passed += 1;
        self.waves[step.wave].attending &= arriving;
    }

    /// All the threads that make one write should have attended the same barriers.
    pub fn write(&mut self, step: Step, suspects: &mut Suspects) {
        let (wave, number) = (self.waves[step.wave], usize::from(step.site.detail));
        self.writers
            .resize(self.writers.len().max(number + 1), None);
        if number == 0 {
            self.writers[0] = None;
        }
        let attending = bits_of(step.lanes & wave.attending).take(1);
        for lane in attending.chain(bits_of(step.lanes & wave.live & !wave.attending)) {
            let this = self.sighting(step, lane);
            let first = *self.writers[number].get_or_insert(this);
            if first.1 != this.1 {
                return self.report(step, if first.1 < this.1 { first } else { this }, suspects);
            }
        }
    }

    fn sighting(&self, step: Step, lane: usize) -> Sighting {
        let (wave, act) = (self.waves[step.wave], step.act(lane));
        match wave.attending >> lane & 1 {
            0 => (act, self.missed[usize::from(act.thread)]),
            _ => (act, wave.passed),
        }
    }

    /// Blames the first barrier that a thread missed. One that all threads missed was not there.
    #[cold]
    fn report(&self, step: Step, (absentee, attended): Sighting, suspects: &mut Suspects) {
        if let Some(&Some(act)) = self.arrivals.get(attended as usize) {
            suspects.report(Suspect {
                act,
                other: Some(absentee),
                ..step.suspect(Kind::DivergentBarrier, 0, 0)
            });
        }
    }
}
