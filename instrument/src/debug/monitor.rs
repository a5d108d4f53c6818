//! Follows a workgroup's waves, and presents their threads where gdb is waiting for them.

mod presentation;
mod wave;

use std::collections::BTreeMap;
use std::sync::Arc;

use ironstone_translate::cpu::probe::{MAX_ROWS, Probe};
use ironstone_translate::ir::KernelFacts;
use ironstone_translate::lift::Register;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::passes::{GUARD, event};
use super::stubs::{Frame, Position, RESUME, Stubs};
use super::symbol_file::{self, SymbolError, Use};
use super::{Reason, jit};
use crate::dispatch::bits_of;
use crate::memory::ReadablePages;
use crate::per_kernel::PerKernel;
use crate::probe_code::ProbeCode;
use crate::{Dispatch, journal};
use wave::{Place, Wave};

/// What the indices of a kernel's probes stand for.
struct Tables {
    places: Vec<Place>,
    updates: Vec<Vec<Register>>,
    facts: KernelFacts,
}

pub(crate) struct Launch<'a> {
    dispatch: Dispatch<'a>,
    tables: Arc<Tables>,
    /// `None` if gdb could not be told of the kernel.
    stubs: Option<&'static Stubs>,
    switch: Mutex<Option<Switch>>,
}

/// The user wants to see a thread that has not started.
#[derive(Clone, Copy)]
struct Switch {
    group: [u32; 3],
    thread: u16,
    /// It is shown when it reaches this instruction, or ends.
    offset: u64,
}

impl<'a> Launch<'a> {
    pub fn new(dispatch: Dispatch<'a>) -> Self {
        static KNOWN: PerKernel<Tables> = PerKernel::new();
        let tables = KNOWN.get_lifted(dispatch.code, |function, trace| Tables {
            places: trace.steps.iter().map(Place::of).collect(),
            updates: trace.updates.into_iter().map(|it| it.registers).collect(),
            facts: function.facts,
        });
        Launch {
            dispatch,
            tables,
            stubs: stubs_of(dispatch),
            switch: Mutex::default(),
        }
    }

    pub fn monitor(&self) -> Monitor<'_> {
        let (dispatch, facts) = (self.dispatch, &self.tables.facts);
        let shared_size =
            facts.shared_allocation(dispatch.shared_size.saturating_sub(facts.shared_size));
        let private_size = dispatch.private_size.next_multiple_of(16) as usize;
        let lanes = dispatch
            .group_threads()
            .next_multiple_of(dispatch.wave_size()) as usize;
        Monitor {
            launch: self,
            group: [0; 3],
            waves: Vec::new(),
            shared: vec![0; (shared_size as usize + GUARD) / 16],
            private: vec![0; lanes * (private_size + GUARD) / 16],
            shared_size: shared_size as usize,
            private_size,
            frames: FxHashMap::default(),
            focus: None,
            switch: *self.switch.lock(),
            readable: ReadablePages::default(),
        }
    }
}

/// Describes an image to gdb when one of its kernels first runs.
fn stubs_of(dispatch: Dispatch) -> Option<&'static Stubs> {
    type Key = ([u8; 32], u64);
    static IMAGES: Mutex<BTreeMap<Key, Option<&'static Stubs>>> = Mutex::new(BTreeMap::new());
    let (object, image_base) = (dispatch.object(), dispatch.image_base());
    let describe = || -> Result<_, SymbolError> {
        let stubs = Stubs::new(object.image_size())?;
        jit::register(symbol_file::write(
            object,
            stubs.base(),
            image_base,
            Use::Loaded,
        )?);
        Ok(&*Box::leak(stubs.into()))
    };
    let name = &dispatch.code.kernel().name;
    let report = |error| journal::print(&format!("kernel {name} cannot be debugged: {error}\n"));
    let key = (*object.content_hash().as_bytes(), image_base);
    *(IMAGES.lock().entry(key)).or_insert_with(|| describe().map_err(report).ok())
}

pub(crate) struct Monitor<'a> {
    launch: &'a Launch<'a>,
    group: [u32; 3],
    /// Those that have started.
    waves: Vec<Wave>,
    /// The elements are only for alignment. Each thread's private memory is followed by a guard.
    shared: Vec<u128>,
    private: Vec<u128>,
    shared_size: usize,
    private_size: usize,
    /// The call stacks of the threads that have been presented, outermost last.
    frames: FxHashMap<u16, Box<[Frame]>>,
    /// The thread at which the user last stopped, and where it was last presented.
    focus: Option<(u16, Position)>,
    switch: Option<Switch>,
    readable: ReadablePages,
}

pub(crate) fn begins_group(probe: &Probe) -> bool {
    ProbeCode::from(probe.code).event == event::START && probe.wave == 0
}

impl Monitor<'_> {
    pub fn handle_probe(&mut self, probe: &mut Probe) {
        let (code, wave) = (ProbeCode::from(probe.code), probe.wave as usize);
        let (tables, index) = (&self.launch.tables, code.index as usize);
        match code.event {
            event::START => self.begin_wave(probe),
            event::STEP => {
                self.waves[wave].advance(tables.places[index], probe.lanes);
                self.present_step(wave);
            }
            event::UPDATE => {
                let registers = tables.updates[index].iter().skip(code.detail.into());
                for (&register, lanes) in registers.take(MAX_ROWS).zip(&probe.rows) {
                    self.waves[wave].update(register, lanes);
                }
            }
            event::ACCESS => {
                if let Some(lane) =
                    bits_of(probe.lanes).find(|&it| !self.readable.holds(probe.wide[it]))
                {
                    self.stop_at_fault(self.thread(wave, lane), probe.wide[lane]);
                }
            }
            event::STACK_OVERFLOW => {
                self.stop(self.first_thread(wave, probe.lanes), Reason::StackOverflow)
            }
            event::TRAP => self.stop(
                self.first_thread(wave, self.waves[wave].lanes),
                Reason::Trap,
            ),
            _ => {
                self.waves[wave].has_ended = true;
                self.present_end(wave);
            }
        }
    }

    fn begin_wave(&mut self, probe: &mut Probe) {
        if probe.wave == 0 {
            self.group = [0, 1, 2].map(|axis| probe.rows[axis][0]);
            self.waves.clear();
            self.focus = None;
        }
        self.waves.resize_with(probe.wave as usize + 1, Wave::new);
        let (shared, private) = (
            self.shared.as_mut_ptr() as u64,
            self.private.as_mut_ptr() as u64,
        );
        for lane in 0..self.wave_size() {
            let private =
                private + self.private_offset(self.thread(probe.wave as usize, lane)) as u64;
            let answer = [(shared, self.shared_size), (private, self.private_size)]
                .map(|(address, size)| [address as u32, (address >> 32) as u32, size as u32]);
            for (row, &word) in probe.rows.iter_mut().zip(answer.as_flattened()) {
                row[lane] = word;
            }
        }
    }

    /// gdb shows that it waits at an instruction by a breakpoint in its stub. When it steps, it waits
    /// for the thread in focus to come back from its last stub.
    fn present_step(&mut self, wave: usize) {
        let (offset, lanes) = (self.waves[wave].place.offset, self.waves[wave].lanes);
        let executes = |this: &Self, thread| {
            this.lane_in(wave, thread)
                .is_some_and(|it| lanes >> it & 1 != 0)
        };
        if let Some(switch) = self.switch {
            if switch.group == self.group
                && switch.offset == offset
                && executes(self, switch.thread)
            {
                self.stop(switch.thread, Reason::Switched);
            }
            return;
        }
        let Some(stubs) = self.launch.stubs else {
            return;
        };
        let focus = self.focus.filter(|&(thread, _)| executes(self, thread));
        let is_stepping = focus.is_some_and(|(_, left)| stubs.has_breakpoint(left.offset + RESUME));
        if !is_stepping && !stubs.has_breakpoint(offset) {
            return;
        }
        let focus = focus.map(|(thread, _)| thread);
        // As on a GPU, a wave stops once, and not once for each of its threads.
        if focus.is_some_and(|thread| self.present(thread, offset)) {
            return;
        }
        for lane in bits_of(lanes) {
            let thread = self.thread(wave, lane);
            if Some(thread) != focus && stubs.has_breakpoint(offset) && self.present(thread, offset)
            {
                return;
            }
        }
    }

    fn present_end(&mut self, wave: usize) {
        let is_in_wave = |thread| self.lane_in(wave, thread).is_some();
        match (self.switch, self.focus) {
            (Some(switch), _) if switch.group == self.group && is_in_wave(switch.thread) => {
                self.stop(switch.thread, Reason::Switched);
            }
            (None, Some((thread, _))) if is_in_wave(thread) => {
                _ = self.present(thread, super::stubs::THREAD_END)
            }
            _ => {}
        }
    }

    fn wave_size(&self) -> usize {
        self.launch.tables.facts.wave_size as usize
    }

    fn thread(&self, wave: usize, lane: usize) -> u16 {
        (wave * self.wave_size() + lane) as u16
    }

    fn first_thread(&self, wave: usize, lanes: u64) -> u16 {
        self.thread(wave, bits_of(lanes).next().unwrap_or(0))
    }

    fn lane_in(&self, wave: usize, thread: u16) -> Option<usize> {
        let thread = usize::from(thread);
        (thread / self.wave_size() == wave).then(|| thread % self.wave_size())
    }

    fn private_offset(&self, thread: u16) -> usize {
        usize::from(thread) * (self.private_size + GUARD)
    }
}
