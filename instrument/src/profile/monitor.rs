//! Hands out the tables that kernels count in, and sums them up in the journal.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use ironstone_core::demangle;
use ironstone_translate::cpu::probe::Probe;
use ironstone_translate::ir::Function;
use ironstone_translate::lift::{KernelCode, Step, Trace};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::cost::MemoryModel;
use super::counters::event;
use super::operations::float_operations;
use super::sites::Sites;
use super::{Counts, JOURNAL, KernelProfile, LineProfile, Resources};
use crate::debug_info::{self, Lines};
use crate::per_kernel::PerKernel;
use crate::probe_code::ProbeCode;
use crate::{Dispatch, InstructionKind};

/// What a process that is killed can lose.
const FLUSH_INTERVAL: Duration = Duration::from_secs(1);

/// How many patterns of one access are counted before they are costed.
const MAX_PATTERNS: usize = 256;

static KERNELS: PerKernel<Kernel> = PerKernel::new();
static HAS_EXITED: AtomicBool = AtomicBool::new(false);

struct Kernel {
    sites: Sites,
    model: MemoryModel,
    wave_size: usize,
    steps: Vec<StepFacts>,
    state: Mutex<State>,
}

struct StepFacts {
    kind: InstructionKind,
    float_operations: u64,
    file: Option<Arc<str>>,
    line: Option<u32>,
}

#[derive(Default)]
struct State {
    /// Those that no thread is using.
    tables: Vec<Table>,
    /// The launches since the last flush, without their lines.
    unflushed: Option<KernelProfile>,
    flushed_at: Option<Instant>,
}

struct Table {
    words: Vec<u32>,
    /// For each access, the cost of the patterns that it no longer has.
    costs: Vec<Counts>,
    /// How often each had the patterns that are yet to be costed. A loop meets the same few again.
    patterns: Vec<FxHashMap<Box<[u32]>, u64>>,
    waves: u64,
}

impl Kernel {
    fn new(code: &KernelCode, function: &Function, trace: &Trace) -> Kernel {
        let (object, wave_size) = (code.object(), function.facts.wave_size);
        let lines = Lines::of(object.bytes());
        let facts = |step: &Step| {
            let place = debug_info::frames(object, lines.as_ref(), step.address.into()).remove(0);
            StepFacts {
                kind: InstructionKind::of(&step.instruction.mnemonic()),
                float_operations: float_operations(step, wave_size),
                file: place.line.and(place.file).map(Arc::from),
                line: place.line,
            }
        };
        Kernel {
            sites: Sites::find(function, trace),
            model: MemoryModel::of(object.target().processor()),
            wave_size: wave_size as usize,
            steps: trace.steps.iter().map(facts).collect(),
            state: Mutex::default(),
        }
    }

    /// Puts by the count of an access's current pattern, which starts again.
    fn settle(&self, table: &mut Table, access: usize) {
        let place = self.sites.pattern_words(access);
        let times = take_count(&mut table.words[place.end..]);
        let (pattern, known) = (
            &table.words[place][..self.wave_size],
            &mut table.patterns[access],
        );
        if let Some(count) = known.get_mut(pattern) {
            *count += times;
        } else if known.len() < MAX_PATTERNS {
            known.insert(pattern.into(), times);
        } else {
            self.add_cost(&mut table.costs[access], access, pattern, times);
        }
    }

    fn add_cost(&self, counts: &mut Counts, access: usize, pattern: &[u32], times: u64) {
        let site = &self.sites.accesses[access];
        self.model
            .add(counts, site.space, site.bytes, pattern, times);
    }

    fn flush(&self) {
        let mut state = self.state.lock();
        let Some(mut profile) = state.unflushed.take() else {
            return;
        };
        let mut counts = vec![Counts::default(); self.steps.len()];
        for table in &mut state.tables {
            profile.waves += std::mem::take(&mut table.waves);
            for (run, steps) in self.sites.runs.iter().enumerate() {
                let words = &mut table.words[self.sites.run_words(run)];
                let (times, lanes) = (take_count(words), take_count(&mut words[2..]));
                for &step in steps.iter().filter(|_| times > 0) {
                    let (facts, counts) = (&self.steps[step], &mut counts[step]);
                    *counts.instructions.entry(facts.kind).or_default() += times;
                    counts.active_lanes += lanes * u64::from(facts.kind.is_vector());
                    counts.float_operations += lanes * facts.float_operations;
                    counts.scratch_accesses += times * u64::from(self.sites.is_scratch[step]);
                }
            }
            for (access, site) in self.sites.accesses.iter().enumerate() {
                self.settle(table, access);
                for (pattern, times) in table.patterns[access].drain() {
                    self.add_cost(&mut counts[site.step], access, &pattern, times);
                }
                counts[site.step].add(&std::mem::take(&mut table.costs[access]));
            }
        }
        profile.set_lines(
            self.steps
                .iter()
                .zip(counts)
                .map(|(step, counts)| LineProfile {
                    file: step.file.as_deref().map(str::to_owned),
                    line: step.line,
                    counts,
                }),
        );
        JOURNAL.append([profile]);
        state.flushed_at = Some(Instant::now());
    }
}

/// Clears the 64-bit count at the start of `words`.
fn take_count(words: &mut [u32]) -> u64 {
    let [low, high] = [0, 1].map(|at| u64::from(std::mem::take(&mut words[at])));
    high << 32 | low
}

pub(crate) struct Launch<'a> {
    dispatch: Dispatch<'a>,
    kernel: Arc<Kernel>,
}

impl<'a> Launch<'a> {
    pub fn new(dispatch: Dispatch<'a>) -> Self {
        // A forked child inherits the handler, and the counts that its parent has yet to write.
        static PROCESS: OnceLock<u32> = OnceLock::new();
        extern "C" fn flush_all() {
            HAS_EXITED.store(true, Relaxed);
            if PROCESS.get() == Some(&std::process::id()) {
                KERNELS.all().iter().for_each(|kernel| kernel.flush());
            }
        }
        PROCESS.get_or_init(|| {
            // SAFETY: the handler stays mapped, since the libraries are linked with `-z nodelete`.
            unsafe { libc::atexit(flush_all) };
            std::process::id()
        });
        let code = dispatch.code;
        let kernel =
            KERNELS.get_lifted(code, |function, trace| Kernel::new(code, &function, &trace));
        Launch { dispatch, kernel }
    }

    pub fn monitor(&self) -> Monitor<'_> {
        let (kernel, sites) = (&*self.kernel, &self.kernel.sites);
        let table = kernel.state.lock().tables.pop().unwrap_or_else(|| Table {
            words: vec![0; sites.table_words()],
            costs: vec![Counts::default(); sites.accesses.len()],
            patterns: vec![FxHashMap::default(); sites.accesses.len()],
            waves: 0,
        });
        Monitor {
            kernel,
            table: Some(table),
        }
    }

    fn resources(&self) -> Resources {
        let (dispatch, kernel) = (self.dispatch, self.dispatch.code.kernel());
        let processor = dispatch.object().target().processor();
        let occupancy =
            processor.occupancy_of_launch(kernel, dispatch.group_threads(), dispatch.shared_size);
        Resources {
            workgroup_size: dispatch.workgroup_size,
            vgprs: kernel.vgpr_count,
            sgprs: kernel.sgpr_count,
            spilled_vgprs: kernel.vgpr_spill_count,
            spilled_sgprs: kernel.sgpr_spill_count,
            lds_bytes: dispatch.shared_size,
            scratch_bytes: kernel.private_segment_fixed_size,
            occupancy: occupancy.waves,
            max_occupancy: occupancy.max_waves,
            occupancy_limiter: occupancy.limiter.name().to_owned(),
        }
    }
}

impl Drop for Launch<'_> {
    fn drop(&mut self) {
        let (object, resources) = (self.dispatch.object(), self.resources());
        let mut state = self.kernel.state.lock();
        let profile = state.unflushed.get_or_insert_with(|| KernelProfile {
            kernel: demangle(&self.dispatch.code.kernel().name),
            isa: object.target().processor().name().to_owned(),
            code_object: blake3::Hash::from(*object.content_hash().as_bytes()).to_hex()[..16]
                .to_owned(),
            wave_size: self.dispatch.wave_size(),
            cache_line_bytes: self.kernel.model.line,
            launches: 0,
            waves: 0,
            resources: resources.clone(),
            total: Counts::default(),
            lines: Vec::new(),
        });
        profile.launches += 1;
        if resources.occupancy < profile.resources.occupancy {
            profile.resources = resources;
        }
        let is_due = state
            .flushed_at
            .is_none_or(|it| it.elapsed() > FLUSH_INTERVAL);
        drop(state);
        if is_due || HAS_EXITED.load(Relaxed) {
            self.kernel.flush();
        }
    }
}

pub(crate) struct Monitor<'a> {
    kernel: &'a Kernel,
    /// Goes back to the kernel when this is dropped.
    table: Option<Table>,
}

impl Monitor<'_> {
    pub fn handle_probe(&mut self, probe: &mut Probe) {
        let (code, kernel) = (ProbeCode::from(probe.code), self.kernel);
        let Some(table) = &mut self.table else {
            return;
        };
        if code.event == event::START {
            let address = table.words.as_mut_ptr() as u64;
            (probe.rows[0][0], probe.rows[1][0]) = (address as u32, (address >> 32) as u32);
            table.waves += 1;
        } else {
            kernel.settle(table, code.index as usize);
            table.words[kernel.sites.pattern_words(code.index as usize)]
                .copy_from_slice(&probe.rows[0]);
        }
    }
}

impl Drop for Monitor<'_> {
    fn drop(&mut self) {
        self.kernel.state.lock().tables.extend(self.table.take());
    }
}
