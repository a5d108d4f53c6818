//! Decides which interpreted kernels to compile, and compiles them in the background.
//!
//! A kernel's *heat* is the time that it has been interpreted for, and its *cost* a guess at the
//! time to compile it. The kernel with the most heat for its cost goes first.
//!
//! | heat | it is compiled |
//! | --- | --- |
//! | under [`least_heat`] | never |
//! | up to the cost | on a quarter of the cores, or on one |
//! | more | on any core |

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, LazyLock, Weak};
use std::time::{Duration, Instant};

use ironstone_compiler::Error as CompilerError;
use ironstone_core::{demangle, messages, threads};
use ironstone_instrument::Tools;
use ironstone_translate::cpu::bytecode::Bytecode;
use parking_lot::{Condvar, Mutex};

use super::build::{Build, Code};
use super::pool::thread_count;

const TIER_VARIABLE: &str = "IRONSTONE_CPU_TIER";

const LEAST_COST: Duration = Duration::from_millis(30);
const COST_PER_INSTRUCTION: Duration = Duration::from_micros(150);

/// LLVM takes up to a gigabyte for a large kernel.
const MOST_COMPILERS: usize = 8;

/// How long a process waits, in all, for the kernels that an earlier one ended too soon to compile.
/// Without that, a short program would never have them.
const WAIT_FOR_KNOWN_HOT: Duration = Duration::from_millis(750);

/// The heat from which the lack of a compiler is worth a message.
const NOTICEABLE: Duration = Duration::from_secs(2);

/// What runs the kernels.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(super) enum Tier {
    Both,
    Interpreter,
    /// Each kernel is compiled before its first launch.
    Compiler,
}

impl Tier {
    pub(super) fn chosen() -> Tier {
        static CHOSEN: LazyLock<Tier> = LazyLock::new(|| {
            let name = std::env::var_os(TIER_VARIABLE).unwrap_or_default();
            let is_debugged = Tools::from_environment().is_some_and(Tools::has_debugger);
            match name.as_encoded_bytes() {
                // Time at a breakpoint would pass for heat, and gdb 13 crashes if the compiler's
                // thread starts while the program exits.
                b"" if is_debugged => Tier::Interpreter,
                b"" => Tier::Both,
                b"interpreter" => Tier::Interpreter,
                b"compiler" => Tier::Compiler,
                _ => {
                    messages::print_once(format!(
                        "{TIER_VARIABLE} is ignored: it is {name:?}, not `interpreter` or `compiler`"
                    ));
                    Tier::Both
                }
            }
        });
        *CHOSEN
    }
}

/// Most kernels of a test suite never run again, and the fewer the cores, the more the program
/// misses the one that compiles them.
fn least_heat(cost: u64) -> u64 {
    cost / thread_count().clamp(2, 16) as u64
}

/// Times are in nanoseconds.
pub(super) struct Heat {
    heat: AtomicU64,
    cost: u64,
    /// The heat at which the queue next looks at the kernel. It doubles.
    next_look: AtomicU64,
    is_noted: AtomicBool,
}

impl Heat {
    pub(super) fn new(bytecode: &Bytecode, tier: Tier) -> Self {
        let cost = LEAST_COST + COST_PER_INSTRUCTION * bytecode.instruction_count as u32;
        let cost = cost.as_nanos() as u64;
        Heat {
            heat: AtomicU64::new(0),
            cost,
            is_noted: AtomicBool::new(false),
            next_look: AtomicU64::new(match tier {
                Tier::Interpreter => u64::MAX,
                _ => least_heat(cost),
            }),
        }
    }

    /// Adds the time since `since`, which it moves on. This is `build`'s heat.
    pub(super) fn add(&self, since: &mut Instant, build: &Arc<Build>) {
        let start = std::mem::replace(since, Instant::now());
        let time = (*since - start).as_nanos() as u64;
        let heat = self.heat.fetch_add(time, Relaxed) + time;
        let double = |next_look| (heat >= next_look).then_some(2 * heat);
        if (self.next_look.fetch_update(Relaxed, Relaxed, double)).is_ok() {
            request(build);
        }
    }

    fn over_cost(&self) -> f64 {
        self.heat.load(Relaxed) as f64 / self.cost as f64
    }
}

struct Queue {
    /// A kernel that is unloaded meanwhile is not compiled.
    waiting: Vec<Weak<Build>>,
    compiling: Vec<Weak<Build>>,
    patience: Duration,
}

static QUEUE: Mutex<Queue> = Mutex::new(Queue {
    waiting: Vec::new(),
    compiling: Vec::new(),
    patience: WAIT_FOR_KNOWN_HOT,
});
static ONE_HAS_ENDED: Condvar = Condvar::new();

/// For a kernel that an earlier process found hot. It is given a moment to be compiled.
pub(super) fn compile_soon(build: &Arc<Build>) {
    let Some(heat) = heat_of(build) else { return };
    let mut queue = QUEUE.lock();
    let (start, patience) = (Instant::now(), queue.patience);
    let is_worth_waiting = u128::from(heat.cost) < 2 * patience.as_nanos();
    let first_heat = match is_worth_waiting {
        true => heat.cost,
        false => least_heat(heat.cost),
    };
    heat.heat.store(first_heat, Relaxed);
    queue.add(build);
    if is_worth_waiting {
        ONE_HAS_ENDED.wait_while_for(&mut queue, |queue| queue.has(build), patience);
        queue.patience = queue.patience.saturating_sub(start.elapsed());
    }
}

#[cold]
fn request(build: &Arc<Build>) {
    if heat_of(build).is_some_and(|heat| !heat.is_noted.swap(true, Relaxed)) {
        build.recipe.note_hot();
        tracing::debug!("kernel {} is worth compiling", build.recipe.name());
    }
    QUEUE.lock().add(build);
}

/// `None` once it is compiled.
fn heat_of(build: &Build) -> Option<&Heat> {
    match build.code() {
        Code::Interpreted(tiers) => Some(&tiers.heat),
        Code::Compiled(_) => None,
    }
}

impl Queue {
    fn has(&self, build: &Arc<Build>) -> bool {
        let mut all = self.waiting.iter().chain(&self.compiling);
        all.any(|it| it.as_ptr() == Arc::as_ptr(build))
    }

    fn add(&mut self, build: &Arc<Build>) {
        let is_new = !self.has(build) && heat_of(build).is_some();
        self.waiting.extend(is_new.then(|| Arc::downgrade(build)));
        self.start_compilers();
    }

    fn start_compilers(&mut self) {
        while let Some(build) = self.take_next() {
            let job = build.clone();
            // With no thread to be had, the kernel asks again when its heat has doubled.
            if threads::spawn("ironstone-jit", move || serve(job)).is_ok() {
                self.compiling.push(build);
            }
        }
    }

    fn take_next(&mut self) -> Option<Weak<Build>> {
        self.waiting.retain(|it| it.strong_count() > 0);
        let urgency = |build: &Weak<Build>| Some(heat_of(&*build.upgrade()?)?.over_cost());
        let urgencies = self.waiting.iter().map(|it| urgency(it).unwrap_or(0.0));
        let (index, urgency) = urgencies.enumerate().max_by(|a, b| a.1.total_cmp(&b.1))?;
        let cores = thread_count() / if urgency < 1.0 { 4 } else { 1 };
        (self.compiling.len() < cores.clamp(1, MOST_COMPILERS))
            .then(|| self.waiting.swap_remove(index))
    }
}

fn serve(job: Weak<Build>) {
    if let Some(build) = job.upgrade() {
        let _ = threads::contain(|| {
            compile(&build);
            Ok(())
        });
    }
    let mut queue = QUEUE.lock();
    queue.compiling.retain(|it| !it.ptr_eq(&job));
    queue.start_compilers();
    ONE_HAS_ENDED.notify_all();
}

/// A failure leaves the kernel interpreted, and it asks again when its heat has doubled.
fn compile(build: &Build) {
    let Code::Interpreted(tiers) = build.code() else {
        return;
    };
    let error = match build.recipe.compile() {
        Ok((compiled, _)) => return drop(tiers.compiled.set(compiled)),
        Err(error) => error,
    };
    let name = demangle(build.recipe.name());
    tracing::debug!("kernel {name} stays interpreted: {error}");
    if Duration::from_nanos(tiers.heat.heat.load(Relaxed)) >= NOTICEABLE {
        let subject = match error.downcast_ref() {
            Some(CompilerError::Unavailable(_)) => "kernels run".to_owned(),
            _ => format!("kernel {name} runs"),
        };
        messages::print_once(format!(
            "{subject} several times slower for want of a compiler: {error}"
        ));
    }
}
