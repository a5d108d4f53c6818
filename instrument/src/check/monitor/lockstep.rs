//! Finds lanes of one wave that exchange data through memory with no barrier of the wave between them.
//! Lockstep makes that work, but the compiler is free to reorder the accesses.

use ironstone_translate::cpu::probe::{MAX_LANES, Probe};
use ironstone_translate::ir::Space;
use rustc_hash::FxHashMap;

use super::violations::{Reporter, Violation};
use super::{ThreadOp, WaveOp};
use crate::check::Kind;
use crate::check::site::Event;
use crate::dispatch::MAX_WAVES;

/// A wave's latest accesses to a word or a byte since its last barrier.
#[derive(Clone, Default)]
struct Cell {
    write: Option<ThreadOp>,
    reads: [Option<ThreadOp>; 2],
}

#[derive(Default)]
struct Wave {
    cells: FxHashMap<(Space, u64), Cell>,
    /// Cells are words, until part of one is accessed.
    has_bytes: bool,
}

impl Wave {
    /// The size of a cell, which an access at `start` of `bytes` is made of.
    fn cell_bytes(&mut self, start: u64, bytes: u64) -> usize {
        if !(start | bytes).is_multiple_of(4) && !std::mem::replace(&mut self.has_bytes, true) {
            for ((space, word), cell) in std::mem::take(&mut self.cells) {
                (self.cells).extend((0..4).map(|at| ((space, word + at), cell.clone())));
            }
        }
        if self.has_bytes { 1 } else { 4 }
    }
}

#[derive(Default)]
pub(super) struct Lockstep {
    waves: [Wave; MAX_WAVES],
}

impl Lockstep {
    pub fn barrier(&mut self, wave: usize) {
        let wave = &mut self.waves[wave];
        wave.cells.clear();
        wave.has_bytes = false;
    }

    pub fn access(
        &mut self,
        op: WaveOp,
        offsets: &[u32; MAX_LANES],
        probe: &mut Probe,
        reporter: &mut Reporter,
    ) {
        let site = op.site;
        if site.event == Event::Atomic || site.synchronises || site.space == Space::Private {
            return;
        }
        let wave = &mut self.waves[op.wave];
        for lane in op.each_lane() {
            let this = op.of_lane(lane);
            let is_another = |other: &ThreadOp| other.thread != this.thread;
            let start = match site.space {
                Space::Shared => offsets[lane].into(),
                _ => probe.wide[lane],
            };
            let violation = |other| Violation {
                other: Some(other),
                ..op.violation(Kind::MissingWaveBarrier, lane, start)
            };
            for at in
                (0..usize::from(site.bytes)).step_by(wave.cell_bytes(start, site.bytes.into()))
            {
                let place = (site.space, start.wrapping_add(at as u64));
                let cell = wave.cells.entry(place).or_default();
                if site.event == Event::Store {
                    if let Some(read) = cell.reads.into_iter().flatten().find(is_another) {
                        reporter.report(violation(read));
                    }
                    cell.write = Some(this);
                } else if site.uses_word(at / 4) {
                    if let Some(write) = cell.write.filter(is_another) {
                        probe.rows[at / 4][lane] = reporter.taint(violation(write));
                    }
                    let second = cell.reads[0].as_ref().is_some_and(is_another);
                    cell.reads[usize::from(second)] = Some(this);
                }
            }
        }
    }
}
