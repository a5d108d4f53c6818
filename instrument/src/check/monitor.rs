//! The run-time side: handles the probes of the workgroups that one thread runs.

mod arrays;
mod barriers;
mod describe;
mod global;
mod private;
mod shared;
mod violations;

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use ironstone_code_object::{Argument, CodeObject};
use ironstone_translate::cpu::abi::MAX_WORKGROUP_THREADS;
use ironstone_translate::cpu::probe::Probe;
use ironstone_translate::ir::Space;

use crate::check::journal;
use crate::check::site::{Event, Site};
use arrays::{Arrays, SeenInBounds};
use barriers::Barriers;
use global::Global;
use private::Private;
use shared::Shared;
use violations::Reporter;

const MAX_WAVES: usize = MAX_WORKGROUP_THREADS as usize / 32;

/// The launch that is checked.
#[derive(Clone, Copy)]
pub struct Dispatch<'a> {
    pub object: &'a CodeObject,
    pub image_base: u64,
    pub kernel: &'a str,
    pub kernarg: u64,
    /// In threads.
    pub grid: [u32; 3],
    pub workgroup_size: [u32; 3],
    pub shared_size: u32,
    pub private_size: u32,
}

impl Dispatch<'_> {
    /// The value of one of the kernel's arguments, of at most eight bytes.
    fn argument(&self, argument: &Argument) -> u64 {
        let (slot, mut value) = (self.kernarg + u64::from(argument.offset), 0u64);
        let size = size_of_val(&value).min(argument.size as usize);
        // SAFETY: the caller of `monitor` vouches for the arguments, among which this one lies.
        unsafe { ptr::copy(slot as *const u8, (&raw mut value).cast(), size) };
        value
    }
}

thread_local! {
    static CURRENT: Cell<*mut Monitor<'static>> = const { Cell::new(ptr::null_mut()) };
}

/// # Safety
/// As for [`Checker::monitor`](super::Checker::monitor).
pub(super) unsafe fn monitor<T>(
    dispatch: Dispatch<'_>,
    run: impl FnOnce() -> T,
    fault: impl FnOnce(&T) -> Option<u64>,
) -> T {
    let kernel = dispatch.object.kernel(dispatch.kernel).ok();
    let arrays = (kernel.as_ref()).map_or_else(Arrays::default, |it| Arrays::new(dispatch, it));
    let mut monitor = Monitor {
        arrays: &arrays,
        seen_in_bounds: SeenInBounds::default(),
        dispatch,
        wave_size: kernel.map_or(32, |kernel| kernel.descriptor.wave_size()),
        reporter: Reporter::new(dispatch, &arrays),
        barriers: Barriers::default(),
        global: Global::new(dispatch),
        shared: Shared::default(),
        private: Private::new(dispatch.private_size),
    };
    CURRENT.set((&raw mut monitor).cast());
    let result = run();
    CURRENT.set(ptr::null_mut());
    monitor.reporter.end_group();
    if let Some(address) = fault(&result) {
        monitor.global.report_fault(address, &mut monitor.reporter);
    }
    result
}

/// Runs `other_work`, which may run other workgroups, and then restores this thread's monitor.
pub fn suspend_monitor<T>(other_work: impl FnOnce() -> T) -> T {
    let monitor = CURRENT.replace(ptr::null_mut());
    let result = other_work();
    CURRENT.set(monitor);
    result
}

pub(super) extern "C" fn handle_probe(probe: &mut Probe) {
    // SAFETY: it is null, or points to the `Monitor` of the `monitor` call that this thread is inside.
    if let Some(monitor) = unsafe { CURRENT.get().as_mut() }
        && catch_unwind(AssertUnwindSafe(|| monitor.handle_probe(probe))).is_err()
    {
        CURRENT.set(ptr::null_mut());
        journal::mark_incomplete("the checker met an internal error, which is a bug in Ironstone");
    }
}

struct Monitor<'a> {
    dispatch: Dispatch<'a>,
    wave_size: u32,
    reporter: Reporter<'a>,
    arrays: &'a Arrays,
    seen_in_bounds: SeenInBounds,
    barriers: Barriers,
    global: Global<'a>,
    shared: Shared,
    private: Private,
}

/// One execution of an instruction by a wave.
#[derive(Clone, Copy)]
struct WaveOp {
    site: Site,
    wave: usize,
    wave_size: u32,
    lanes: u64,
}

/// One execution of an instruction by a thread.
#[derive(Clone, Copy)]
struct ThreadOp {
    origin: u32,
    /// The thread's index in its workgroup, with x fastest.
    thread: u16,
    event: Event,
}

impl WaveOp {
    fn of_lane(self, lane: usize) -> ThreadOp {
        ThreadOp {
            origin: self.site.origin,
            thread: (self.wave * self.wave_size as usize + lane) as u16,
            event: self.site.event,
        }
    }

    fn each_lane(self) -> impl Iterator<Item = usize> {
        bits_of(self.lanes)
    }
}

fn bits_of(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (mask != 0).then(|| mask.trailing_zeros() as usize % 64)?;
        mask &= mask - 1;
        Some(lowest)
    })
}

impl Monitor<'_> {
    fn handle_probe(&mut self, probe: &mut Probe) {
        let site = Site::decode(probe.code);
        let mut op = WaveOp {
            site,
            wave: probe.wave as usize,
            wave_size: self.wave_size,
            lanes: probe.lanes,
        };
        let reporter = &mut self.reporter;
        match site.event {
            Event::ExecMarker => {}
            Event::Start => {
                if op.wave == 0 {
                    reporter.begin_group([0, 1, 2].map(|axis| probe.rows[axis][0]));
                    self.barriers.begin_group();
                    self.shared.begin_group(self.dispatch.shared_size);
                }
                self.barriers.begin_wave(op);
                self.private.begin_wave(op.wave);
            }
            Event::Barrier => {
                self.barriers.arrive(op, &probe.rows[0], reporter);
                self.shared.reset_order(op.wave);
            }
            Event::Use => {
                for lane in op.each_lane() {
                    reporter.note_use(probe.rows[0][lane], op.of_lane(lane));
                }
            }
            Event::Load | Event::Store | Event::Atomic => {
                if site.is_uniform {
                    op.lanes &= op.lanes.wrapping_neg();
                }
                self.access(op, probe);
            }
        }
    }

    fn access(&mut self, mut op: WaveOp, probe: &mut Probe) {
        let (site, reporter) = (op.site, &mut self.reporter);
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
        match site.space {
            Space::Shared => {
                let epoch = self.barriers.passed(op.wave);
                (self.shared).access(op, epoch, &first, &mut probe.rows, reporter)
            }
            Space::Private => self.private.access(op, &first, &mut probe.rows, reporter),
            _ => self.global.access(op, &first, probe, reporter),
        }
        if let Some(lane) = first_lane {
            for row in &mut probe.rows[..results] {
                let taint = row[lane];
                if taint != 0 {
                    row.fill(taint);
                }
            }
        }
    }
}
