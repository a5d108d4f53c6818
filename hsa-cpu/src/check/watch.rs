//! Answers the probes of the workgroups that one thread runs.

mod arrays;
mod barriers;
mod describe;
mod global;
mod private;
mod shared;
mod suspects;

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use ironstone_code_object::{Argument, CodeObject};
use ironstone_translate::cpu::abi::MAX_WORKGROUP_THREADS;
use ironstone_translate::cpu::probe::{Handler, Probe};
use ironstone_translate::ir::Space;

use crate::check::journal::{self, Entry};
use crate::check::site::{Event, Site};
use arrays::{Arrays, Visited};
use barriers::Barriers;
use global::Global;
use private::Private;
use shared::Shared;
use suspects::Suspects;

const MAX_WAVES: usize = MAX_WORKGROUP_THREADS as usize / 32;

/// The launch that is watched.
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
        // SAFETY: the caller of `watch` vouches for the arguments, among which this one lies.
        unsafe { ptr::copy(slot as *const u8, (&raw mut value).cast(), size) };
        value
    }
}

thread_local! {
    static CURRENT: Cell<*mut Watcher<'static>> = const { Cell::new(ptr::null_mut()) };
}

/// The handler for the probes of a newly loaded build of `kernel`.
pub fn connect(kernel: &str) -> Handler {
    journal::append([Entry::Checked(kernel.to_owned())]);
    answer
}

/// Calls `run`, which runs instrumented workgroups on this thread, and reports what they do wrong.
/// `fault` gives the address of the memory fault, if one ended the run.
///
/// # Safety
/// `dispatch.kernarg` is the address of the kernel's arguments.
pub unsafe fn watch<T>(
    dispatch: Dispatch<'_>,
    run: impl FnOnce() -> T,
    fault: impl FnOnce(&T) -> Option<u64>,
) -> T {
    let kernel = dispatch.object.kernel(dispatch.kernel).ok();
    let arrays = (kernel.as_ref()).map_or_else(Arrays::default, |it| Arrays::new(dispatch, it));
    let mut watcher = Watcher {
        arrays: &arrays,
        visited: Visited::default(),
        dispatch,
        wave_size: kernel.map_or(32, |kernel| kernel.descriptor.wave_size()),
        suspects: Suspects::new(dispatch, &arrays),
        barriers: Barriers::default(),
        global: Global::new(dispatch),
        shared: Shared::default(),
        private: Private::new(dispatch.private_size),
    };
    CURRENT.set((&raw mut watcher).cast());
    let result = run();
    CURRENT.set(ptr::null_mut());
    watcher.suspects.end_group();
    if let Some(address) = fault(&result) {
        watcher.global.blame_fault(address, &mut watcher.suspects);
    }
    result
}

/// Runs `other_work`, which may run other workgroups, and then goes back to this thread's [`watch`].
pub fn suspended<T>(other_work: impl FnOnce() -> T) -> T {
    let watcher = CURRENT.replace(ptr::null_mut());
    let result = other_work();
    CURRENT.set(watcher);
    result
}

extern "C" fn answer(probe: &mut Probe) {
    // SAFETY: it is null, or points to the watcher of the `watch` that this thread is inside.
    if let Some(watcher) = unsafe { CURRENT.get().as_mut() }
        && catch_unwind(AssertUnwindSafe(|| watcher.answer(probe))).is_err()
    {
        CURRENT.set(ptr::null_mut());
        journal::give_up("the checker met an internal error, which is a bug in Ironstone");
    }
}

struct Watcher<'a> {
    dispatch: Dispatch<'a>,
    wave_size: u32,
    suspects: Suspects<'a>,
    arrays: &'a Arrays,
    visited: Visited,
    barriers: Barriers,
    global: Global<'a>,
    shared: Shared,
    private: Private,
}

/// One instruction of one wave.
#[derive(Clone, Copy)]
struct Step {
    site: Site,
    wave: usize,
    wave_size: u32,
    lanes: u64,
}

/// One instruction of one thread.
#[derive(Clone, Copy)]
struct Act {
    origin: u32,
    /// The thread's index in its workgroup, with x fastest.
    thread: u16,
    event: Event,
}

impl Step {
    fn act(self, lane: usize) -> Act {
        Act {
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

impl Watcher<'_> {
    fn answer(&mut self, probe: &mut Probe) {
        let site = Site::decode(probe.code);
        let mut step = Step {
            site,
            wave: probe.wave as usize,
            wave_size: self.wave_size,
            lanes: probe.lanes,
        };
        let suspects = &mut self.suspects;
        match site.event {
            Event::Mark => {}
            Event::Start => {
                if step.wave == 0 {
                    suspects.begin_group([0, 1, 2].map(|axis| probe.rows[axis][0]));
                    self.barriers.begin_group();
                    self.shared.begin_group(self.dispatch.shared_size);
                }
                self.barriers.begin_wave(step);
                self.private.begin_wave(step.wave);
            }
            Event::Barrier => {
                self.barriers.arrive(step, &probe.rows[0], suspects);
                self.shared.forget_order(step.wave);
            }
            Event::Use => {
                for lane in step.each_lane() {
                    suspects.used(probe.rows[0][lane], step.act(lane));
                }
            }
            Event::Load | Event::Store | Event::Atomic => {
                if site.is_uniform {
                    step.lanes &= step.lanes.wrapping_neg();
                }
                self.access(step, probe);
            }
        }
    }

    fn access(&mut self, mut step: Step, probe: &mut Probe) {
        let (site, suspects) = (step.site, &mut self.suspects);
        if site.event != Event::Load && site.space != Space::Private {
            self.barriers.write(step, suspects);
        }
        let answers = match site.event {
            Event::Load => site.words(),
            event => usize::from(event == Event::Atomic),
        };
        // An answer takes the place of the first row, which holds offsets or doubts.
        let first = probe.rows[0];
        (probe.rows.iter_mut().take(answers)).for_each(|row| row.fill(0));
        let leader = step.each_lane().next().filter(|_| site.is_uniform);
        if site.is_indexed {
            step.lanes = (self.arrays).confine(step, &first, probe, &mut self.visited, suspects);
        }
        match site.space {
            Space::Shared => {
                let epoch = self.barriers.passed(step.wave);
                (self.shared).access(step, epoch, &first, &mut probe.rows, suspects)
            }
            Space::Private => self.private.access(step, &first, &mut probe.rows, suspects),
            _ => self.global.access(step, &first, probe, suspects),
        }
        if let Some(lane) = leader {
            for row in &mut probe.rows[..answers] {
                let doubt = row[lane];
                if doubt != 0 {
                    row.fill(doubt);
                }
            }
        }
    }
}
