//! The run-time side: handles the probes of the workgroups that one thread runs.

mod arrays;
mod barriers;
mod describe;
mod global;
mod global_races;
mod lockstep;
mod private;
mod shared;
pub(super) mod violations;

use ironstone_translate::cpu::probe::Probe;
use ironstone_translate::ir::Space;

use crate::Dispatch;
use crate::check::site::{EVENTS, Event, Site};
use crate::check::waits::{self, monitor::Waits};
use crate::check::{Kind, Settings};
use crate::dispatch::{MAX_WAVES, bits_of};
use crate::probe_code::Owner;
use arrays::{Arrays, SeenInBounds};
use barriers::Barriers;
use global::Global;
use global_races::GlobalRaces;
use lockstep::Lockstep;
use private::Private;
use shared::Shared;
use violations::Reporter;

/// What the threads that run one launch share.
pub(crate) struct Launch<'a> {
    settings: &'a Settings,
    dispatch: Dispatch<'a>,
    arrays: Arrays,
    global_races: Option<global_races::Launch>,
}

impl<'a> Launch<'a> {
    pub fn new(settings: &'a Settings, dispatch: Dispatch<'a>) -> Self {
        let global_races = settings
            .wants(Kind::Race)
            .then(|| global_races::Launch::new(dispatch));
        Launch {
            settings,
            dispatch,
            arrays: Arrays::new(dispatch),
            global_races: global_races.flatten(),
        }
    }

    pub fn monitor(&self) -> Monitor<'_> {
        let dispatch = self.dispatch;
        Monitor {
            arrays: &self.arrays,
            seen_in_bounds: SeenInBounds::default(),
            dispatch,
            wave_size: dispatch.wave_size(),
            reporter: Reporter::new(self.settings, dispatch, &self.arrays),
            barriers: Barriers::default(),
            global: Global::new(dispatch),
            global_races: (self.global_races.as_ref()).map(|it| GlobalRaces::new(it, dispatch)),
            lockstep: (self.settings.wants(Kind::MissingWaveBarrier)).then(Lockstep::default),
            shared: Shared::default(),
            private: Private::new(dispatch.private_size),
            waits: Waits::default(),
        }
    }
}

pub(crate) struct Monitor<'a> {
    dispatch: Dispatch<'a>,
    wave_size: u32,
    reporter: Reporter<'a>,
    arrays: &'a Arrays,
    seen_in_bounds: SeenInBounds,
    barriers: Barriers,
    global: Global<'a>,
    global_races: Option<GlobalRaces<'a>>,
    lockstep: Option<Lockstep>,
    shared: Shared,
    private: Private,
    waits: Waits,
}

/// One execution of an instruction by a wave.
#[derive(Clone, Copy)]
pub(super) struct WaveOp {
    pub site: Site,
    pub wave: usize,
    pub wave_size: u32,
    pub lanes: u64,
}

/// One execution of an instruction by a thread.
#[derive(Clone, Copy)]
pub(super) struct ThreadOp {
    pub origin: u32,
    /// The thread's index in its workgroup, with x fastest.
    pub thread: u16,
    pub event: Event,
}

impl WaveOp {
    pub fn of_lane(self, lane: usize) -> ThreadOp {
        ThreadOp {
            origin: self.site.origin,
            thread: (self.wave * self.wave_size as usize + lane) as u16,
            event: self.site.event,
        }
    }

    pub fn each_lane(self) -> impl Iterator<Item = usize> {
        bits_of(self.lanes)
    }
}

impl Monitor<'_> {
    pub fn end_group(&mut self) {
        self.reporter.end_group();
    }

    pub fn report_fault(&mut self, address: u64) {
        self.global.report_fault(address, &mut self.reporter);
    }

    /// The thread of the latest finding that was shown, once.
    pub fn take_reported_thread(&mut self) -> Option<u16> {
        self.reporter.reported_thread.take()
    }

    pub fn handle_probe(&mut self, probe: &mut Probe) {
        let site = Site::decode(probe.code);
        let mut op = WaveOp {
            site,
            wave: probe.wave as usize,
            wave_size: self.wave_size,
            lanes: probe.lanes,
        };
        let reporter = &mut self.reporter;
        let mut order_lanes = || self.lockstep.iter_mut().for_each(|it| it.barrier(op.wave));
        if Owner::of(probe.code) == Owner::Instructions {
            return match waits::marks_wave_barrier(probe.code.into()) {
                true => order_lanes(),
                false => {
                    self.waits
                        .handle_probe(self.dispatch.code, probe.code.into(), op, reporter)
                }
            };
        }
        match site.event {
            Event::ExecMarker => {}
            Event::Start => {
                order_lanes();
                if op.wave == 0 {
                    let group = [0, 1, 2].map(|axis| probe.rows[axis][0]);
                    reporter.begin_group(group);
                    self.global_races
                        .iter_mut()
                        .for_each(|it| it.begin_group(group));
                    self.waits.begin_group();
                    self.barriers.begin_group();
                    self.shared.begin_group(self.dispatch.shared_size);
                }
                self.barriers.begin_wave(op);
                self.private.begin_wave(op.wave);
            }
            Event::Barrier => {
                self.barriers.arrive(op, &probe.rows[0], reporter);
                self.shared.reset_order(op.wave);
                self.waits.barrier(op, self.barriers.passed(op.wave));
                order_lanes();
            }
            Event::Dropped => {
                op.site.event = EVENTS[usize::from(site.detail)];
                let lane = op.lanes.trailing_zeros() as usize;
                reporter.report(op.violation(Kind::DroppedBufferAccess, lane, probe.wide[lane]));
            }
            Event::Use => {
                for lane in op.each_lane() {
                    reporter.note_use(probe.rows[0][lane], op.of_lane(lane));
                }
            }
            Event::Load | Event::Store | Event::Atomic => self.access(op, probe),
        }
    }

    fn access(&mut self, mut op: WaveOp, probe: &mut Probe) {
        let (site, reporter) = (op.site, &mut self.reporter);
        if site.is_uniform {
            op.lanes &= op.lanes.wrapping_neg();
        }
        if site.event != Event::Load && site.space != Space::Private {
            self.barriers.write(op, reporter);
        }
        let results = match site.event {
            Event::Load => site.words(),
            event => usize::from(event == Event::Atomic),
        };
        // The result overwrites the first row, which holds offsets or taints.
        let first = probe.rows[0];
        (probe.rows.iter_mut().take(results)).for_each(|row| row.fill(0));
        let first_lane = op.each_lane().next().filter(|_| site.is_uniform);
        if site.is_indexed {
            op.lanes =
                (self.arrays).check_bounds(op, &first, probe, &mut self.seen_in_bounds, reporter);
        }
        let epoch = self.barriers.passed(op.wave);
        if let Some(races) = self.global_races.as_mut().filter(|_| site.synchronises) {
            races.note_synchronised();
        }
        match site.space {
            Space::Shared => {
                (self.shared).access(op, epoch, &first, &mut probe.rows, reporter);
                match site.event {
                    Event::Load => {
                        self.waits
                            .read_lds(op, epoch, &first, &mut probe.rows, reporter)
                    }
                    _ => self.waits.write_lds(op, &first),
                }
            }
            Space::Private => self.private.access(op, &first, &mut probe.rows, reporter),
            _ => {
                self.global.access(op, &first, probe, reporter);
                if let Some(races) = &mut self.global_races {
                    races.access(op, epoch, probe, reporter);
                }
            }
        }
        if let Some(lane) = first_lane {
            for row in &mut probe.rows[..results] {
                let taint = row[lane];
                if taint != 0 {
                    row.fill(taint);
                }
            }
            op.lanes = probe.lanes;
        }
        if let Some(lockstep) = &mut self.lockstep {
            lockstep.access(op, &first, probe, reporter);
        }
    }
}
