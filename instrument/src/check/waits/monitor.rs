//! Follows the counters of each wave of a workgroup as it runs.

use std::sync::Arc;

use ironstone_translate::cpu::probe::MAX_LANES;
use ironstone_translate::lift::{KernelCode, Register};
use rustc_hash::FxHashMap;

use super::analysis::{Hazards, must_wait};
use super::counters::Effect;
use super::event;
use super::outstanding::Outstanding;
use crate::check::Kind;
use crate::check::monitor::violations::{Reporter, Violation};
use crate::check::monitor::{ThreadOp, WaveOp};
use crate::check::site::{Event, Site};
use crate::dispatch::{MAX_WAVES, bits_of};
use crate::per_kernel::PerKernel;
use crate::probe_code::ProbeCode;

/// The address and the effect of each step.
type Instructions = Vec<(u32, Effect)>;

#[derive(Clone, Copy)]
struct Issue {
    lanes: u64,
    /// Tells it from the workgroup's others.
    serial: u64,
}

/// A word of LDS, and the latest write to it that could have been outstanding too long.
struct Write {
    by: ThreadOp,
    wave: usize,
    serial: u64,
    /// Only such a write can be overtaken by its own wave's read.
    is_from_global: bool,
    /// How many barriers had been passed, just after the last one at which it was outstanding.
    exposed_in: Option<u32>,
}

#[derive(Default)]
pub(in crate::check) struct Waits {
    instructions: Option<Arc<Instructions>>,
    waves: [Outstanding<Issue>; MAX_WAVES],
    issued: u64,
    /// The write that the next store's probe is part of.
    lds_write: Option<(u32, bool)>,
    words: FxHashMap<u32, Write>,
}

impl Waits {
    pub fn begin_group(&mut self) {
        self.waves.iter_mut().for_each(|wave| wave.0.clear());
        self.words.clear();
    }

    pub fn handle_probe(
        &mut self,
        kernel: &KernelCode,
        code: ProbeCode,
        op: WaveOp,
        reporter: &mut Reporter,
    ) {
        static KNOWN: PerKernel<Instructions> = PerKernel::new();
        let instructions = self.instructions.get_or_insert_with(|| {
            KNOWN.get_lifted(kernel, |function, trace| {
                let effects = Hazards::find(&function, &trace, kernel.object()).effects;
                trace
                    .steps
                    .iter()
                    .map(|it| it.address)
                    .zip(effects)
                    .collect()
            })
        });
        let (step, outstanding) = (code.index as usize, &mut self.waves[op.wave]);
        let (address, effect) = &instructions[step];
        match code.event {
            event::COUNT => {
                outstanding.count(effect);
                self.lds_write = None;
            }
            event::ISSUE => {
                self.issued += 1;
                let (lanes, serial) = (op.lanes, self.issued);
                outstanding.issue(step, effect, Issue { lanes, serial });
                self.lds_write = effect
                    .writes_lds
                    .then(|| (*address, effect.loads_into_lds()));
            }
            _ => {
                for access in &outstanding.0 {
                    let (started_at, earlier) = &instructions[access.step];
                    let register = earlier.results.iter().find(|it| effect.reads.contains(it));
                    let lane = bits_of(op.lanes & access.detail.lanes).next();
                    if let Some((&register, lane)) = register.zip(lane) {
                        report_use(op, lane, register, [*started_at, *address], reporter);
                    }
                }
            }
        }
    }

    /// The wave has reached a barrier, after which it will have passed `epoch` of them.
    pub fn barrier(&mut self, op: WaveOp, epoch: u32) {
        let outstanding = &self.waves[op.wave];
        if outstanding.0.is_empty() {
            return;
        }
        for write in self.words.values_mut() {
            let is_due = write.wave == op.wave && must_wait(write.by.origin, op.site.origin);
            if is_due && is_outstanding(outstanding, write) {
                write.exposed_in = Some(epoch);
            }
        }
    }

    pub fn write_lds(&mut self, op: WaveOp, offsets: &[u32; MAX_LANES]) {
        let Some((origin, is_from_global)) = self.lds_write else {
            return;
        };
        for lane in op.each_lane() {
            for word in 0..op.site.words() as u32 {
                let write = Write {
                    by: ThreadOp {
                        origin,
                        ..op.of_lane(lane)
                    },
                    wave: op.wave,
                    serial: self.issued,
                    is_from_global,
                    exposed_in: None,
                };
                self.words.insert(offsets[lane] / 4 + word, write);
            }
        }
    }

    /// Taints the words that may not have been written yet.
    pub fn read_lds(
        &self,
        op: WaveOp,
        epoch: u32,
        offsets: &[u32; MAX_LANES],
        taints: &mut [[u32; MAX_LANES]],
        reporter: &mut Reporter,
    ) {
        if self.words.is_empty() {
            return;
        }
        let is_early = |write: &&Write| match write.wave == op.wave {
            true => write.is_from_global && is_outstanding(&self.waves[op.wave], write),
            false => write.exposed_in == Some(epoch),
        };
        for lane in op.each_lane() {
            for word in (0..op.site.words()).filter(|&word| op.site.uses_word(word)) {
                let write = self.words.get(&(offsets[lane] / 4 + word as u32));
                if let Some(write) = write.filter(is_early) {
                    taints[word][lane] = reporter.taint(Violation {
                        other: Some(write.by),
                        ..op.violation(Kind::MissingWait, lane, offsets[lane].into())
                    });
                }
            }
        }
    }
}

fn is_outstanding(outstanding: &Outstanding<Issue>, write: &Write) -> bool {
    (outstanding.0.iter()).any(|access| access.detail.serial == write.serial)
}

#[cold]
fn report_use(
    op: WaveOp,
    lane: usize,
    register: Register,
    [load, user]: [u32; 2],
    reporter: &mut Reporter,
) {
    let at = |origin, event| WaveOp {
        site: Site::new(origin, event),
        ..op
    };
    reporter.report(Violation {
        register: Some(register),
        other: Some(at(load, Event::Load).of_lane(lane)),
        ..at(user, Event::Use).violation(Kind::MissingWait, lane, 0)
    });
}
