//! The first tier: runs [`Bytecode`] a wave at a time on the host's vector units, with no compiler.
//!
//! It has the [ABI](super::abi) of generated code, schedules waves as that does, and gives the same
//! bits. It holds nothing that must be dropped, so a memory fault may abandon it.
//!
//! All of it is generic or inline, so it is optimised as the crate that calls it is.

/// A handler, for the unit `U`, of instructions that only write registers.
macro_rules! quiet {
    (|$group:pat_param, $operation:pat_param, $all:pat_param| $body:expr) => {
        U::handler(
            #[inline(always)]
            |$group: &super::Workgroup,
             $operation: &crate::cpu::bytecode::Operation,
             $all: Instructions| {
                $body;
                super::Done::Quietly
            },
        )
    };
}

/// A handler that takes each instruction in all of a wave's lanes before the next.
macro_rules! one_by_one {
    (|$group:pat_param, $operation:pat_param, $one:ident| $body:expr) => {
        U::handler(
            #[inline(always)]
            |group: &super::Workgroup,
             operation: &crate::cpu::bytecode::Operation,
             all: Instructions| {
                let ($group, $operation, mut rest) = (group, operation, all.registers);
                loop {
                    let (registers, later) = rest.split_at(operation.arity.into());
                    let $one = Instructions { registers, ..all };
                    let done = $body;
                    if later.is_empty() || done == Done::Overflowed {
                        return done;
                    }
                    rest = later;
                }
            },
        )
    };
}

mod arithmetic;
mod exchange;
mod matrix;
mod memory;
mod registers;
mod units;

use std::sync::atomic::Ordering::Relaxed;

use super::abi::{Launch, MAX_WORKGROUP_THREADS, PATIENCE, PRIVATE_SLACK};
use super::bytecode::{BANK_LANES, Bytecode, Operation, Step};
use super::matrix::plan::Plan;
use super::{Host, probe, shared_bounds};
use crate::ir::{Matrix, Op, Trap};
use registers::{Bank, Word};
use units::{Avx2, Avx512, Handler, Portable, Unit};

const MAX_WAVES: usize = MAX_WORKGROUP_THREADS as usize / BANK_LANES;

/// How many registers are read or written between two questions to the caller: about 0.1 ms.
const POLL_INTERVAL: i64 = 1 << 17;

pub struct Interpreter {
    bytecode: Bytecode,
    /// The last comes first.
    constants: Vec<Word>,
    plans: Vec<(Matrix, Plan)>,
    /// For each step that is a run.
    handlers: Vec<Option<Handler>>,
    probe: Option<probe::Handler>,
}

/// The three memories of an [`Entry`](super::abi::Entry).
#[derive(Clone, Copy)]
pub struct Memories {
    pub shared: *mut u8,
    pub private: *mut u8,
    pub frames: *mut u8,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Outcome {
    /// With what an [`Entry`](super::abi::Entry) would return.
    Ended(u32),
    /// It has had no effect, and is to be run again from its start.
    Withdrawn,
}

impl Interpreter {
    /// # Safety
    /// `bytecode` is as the translator made it, for `host`, which this processor can be.
    #[inline]
    pub unsafe fn new(bytecode: Bytecode, host: Host, probe: Option<probe::Handler>) -> Self {
        let constants = bytecode.constants.iter().rev();
        let mut plans = Vec::<(Matrix, Plan)>::new();
        for step in &bytecode.steps {
            if let Step::Run(operation, ..) = step
                && let Op::Matrix(matrix) = operation.op
                && plans.iter().all(|it| it.0 != matrix)
            {
                plans.push((matrix, Plan::new(matrix)));
            }
        }
        let handler = |step: &Step| match (step, host) {
            (Step::Run(operation, ..), Host::Avx512 | Host::Avx512Vnni) => {
                Some(handler::<Avx512>(operation))
            }
            (Step::Run(operation, ..), Host::Avx2) => Some(handler::<Avx2>(operation)),
            (Step::Run(operation, ..), Host::Portable) => Some(handler::<Portable>(operation)),
            _ => None,
        };
        Interpreter {
            handlers: bytecode.steps.iter().map(handler).collect(),
            plans,
            constants: constants.map(|&word| Word::splat(word)).collect(),
            bytecode,
            probe,
        }
    }

    pub fn bytecode(&self) -> &Bytecode {
        &self.bytecode
    }

    /// Runs one workgroup. During a long one `prefers_restart` is called now and then, and is
    /// obeyed if nothing outside the workgroup could tell.
    ///
    /// # Safety
    /// As for an [`Entry`](super::abi::Entry) whose needs are those of the bytecode.
    pub unsafe fn run(
        &self,
        launch: &Launch,
        memories: Memories,
        group: u64,
        prefers_restart: impl FnMut() -> bool,
    ) -> Outcome {
        Workgroup::new(self, launch, memories, group).run(prefers_restart)
    }
}

#[inline]
fn handler<U: Unit>(operation: &Operation) -> Handler {
    if let Op::Matrix(matrix) = operation.op {
        return matrix::handler::<U>(matrix);
    }
    (memory::handler::<U>(operation))
        .or_else(|| exchange::handler::<U>(operation.op))
        .unwrap_or_else(|| arithmetic::handler::<U>(operation))
}

/// How a step went.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Done {
    Quietly,
    /// Running the workgroup again would repeat something.
    WithEffects,
    /// It stored past the end of the stack.
    Overflowed,
}

/// A workgroup that is running. That one exists shows that [`Interpreter::run`]'s promise was made.
struct Workgroup<'a> {
    interpreter: &'a Interpreter,
    launch: &'a Launch,
    memories: Memories,
    id: [u32; 3],
    size: [u32; 3],
    /// How many bytes of shared memory are in range.
    shared_size: u32,
    /// The running wave, and its registers. It has the second bank only if it is wide.
    wave: u32,
    banks: [Bank; 2],
    is_wide: bool,
    has_effects: bool,
    until_poll: i64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stop {
    Barrier,
    Yield,
    Waiting,
    Ended,
}

impl<'a> Workgroup<'a> {
    #[inline]
    fn new(
        interpreter: &'a Interpreter,
        launch: &'a Launch,
        memories: Memories,
        group: u64,
    ) -> Self {
        let bytecode = &interpreter.bytecode;
        let [x, y, _] = launch.workgroup_count.map(u64::from);
        let id = [group % x, group / x % y, group / x / y].map(|id| id as u32);
        let size_on = |axis: usize| {
            let whole = launch.workgroup_size[axis];
            whole.min(launch.grid[axis] - id[axis] * whole)
        };
        let shared_size = bytecode.shared_size.map_or(0, |fixed| {
            // SAFETY: the memory is as the ABI says.
            unsafe { shared_bounds::begin_now(memories.shared, launch.shared_size.max(fixed)) }
        });
        Workgroup {
            interpreter,
            launch,
            memories,
            id,
            size: (bytecode.workgroup_size).unwrap_or_else(|| std::array::from_fn(size_on)),
            shared_size,
            wave: 0,
            // SAFETY: `frames` has room for each bank that the bytecode uses.
            banks: [unsafe { Bank::new(memories.frames, &interpreter.constants) }; 2],
            is_wide: bytecode.banks == 2,
            has_effects: bytecode.needs.waits != 0,
            until_poll: POLL_INTERVAL,
        }
    }

    #[inline]
    fn lanes(&self) -> u32 {
        (self.interpreter.bytecode.banks * BANK_LANES) as u32
    }

    #[inline]
    fn threads(&self) -> u32 {
        self.size[0] * self.size[1] * self.size[2]
    }

    /// The place of one of the running wave's banks among all that are in use.
    #[inline]
    fn bank_number(&self, bank: usize) -> usize {
        let bytecode = &self.interpreter.bytecode;
        usize::from(bytecode.suspends) * self.wave as usize * bytecode.banks + bank
    }

    #[inline]
    fn private_memory(&self, bank: usize) -> *mut u8 {
        let bank_bytes = BANK_LANES * (self.launch.private_size + PRIVATE_SLACK) as usize;
        (self.memories.private).wrapping_add(self.bank_number(bank) * bank_bytes)
    }

    /// Sweeps over the waves until all have ended. Those at a barrier wait for those that lag.
    fn run(&mut self, mut prefers_restart: impl FnMut() -> bool) -> Outcome {
        let mut waves = [(Stop::Barrier, 0); MAX_WAVES];
        let waves = &mut waves[..self.threads().div_ceil(self.lanes()) as usize];
        loop {
            let has = |stop: Stop| waves.iter().any(|wave| wave.0 == stop);
            let waits = has(Stop::Waiting);
            let lags = waits || has(Stop::Yield);
            if !lags && !has(Stop::Barrier) {
                return Outcome::Ended(0);
            }
            if waits {
                // A wait is known by a state that stays the same.
                self.until_poll = POLL_INTERVAL;
                if (self.launch.pause)(self.launch) {
                    return Outcome::Ended(0);
                }
            }
            for (index, (stop, position)) in (0..).zip(waves.iter_mut()) {
                if *stop != Stop::Ended && !(lags && *stop == Stop::Barrier) {
                    self.wave = index;
                    match self.resume(position, &mut prefers_restart) {
                        Ok(next) => *stop = next,
                        Err(outcome) => return outcome,
                    }
                }
            }
        }
    }

    fn resume(
        &mut self,
        saved_position: &mut u32,
        prefers_restart: &mut impl FnMut() -> bool,
    ) -> Result<Stop, Outcome> {
        let Interpreter {
            bytecode,
            constants,
            handlers,
            ..
        } = self.interpreter;
        self.banks = [0, 1].map(|bank| {
            let offset = self.bank_number(bank) * bytecode.bank_bytes;
            // SAFETY: `frames` has room for each bank that the bytecode uses.
            unsafe { Bank::new(self.memories.frames.wrapping_add(offset), constants) }
        });
        let (mut position, mut patience, mut work) = (*saved_position, PATIENCE, 0);
        let (steps, registers) = (&bytecode.steps[..], &bytecode.registers[..]);
        let handlers = &handlers[..steps.len()];
        let stop = loop {
            let (step, handler) = (&steps[position as usize], handlers[position as usize]);
            position += 1;
            if let (Step::Run(operation, start, end), Some(handler)) = (step, handler) {
                let registers = &registers[*start as usize..*end as usize];
                work += registers.len() as i64;
                // SAFETY: the handlers are for this processor.
                match unsafe { handler(self, operation, registers) } {
                    Done::Quietly => {}
                    Done::WithEffects => self.has_effects = true,
                    Done::Overflowed => return Err(Outcome::Ended(Trap::StackOverflow.to_word())),
                }
                continue;
            }
            match *step {
                Step::Jump(to) => {
                    position = to;
                    self.until_poll -= std::mem::take(&mut work) + 1;
                    if self.until_poll < 0 {
                        self.until_poll = POLL_INTERVAL;
                        if prefers_restart() && !self.has_effects {
                            return Err(Outcome::Withdrawn);
                        }
                        if self.launch.abandoned.load(Relaxed) {
                            return Err(Outcome::Ended(0));
                        }
                    }
                }
                Step::JumpUnless(cond, to) if self.banks[0].read(cond)[0] == 0 => position = to,
                Step::JumpUnless(..) | Step::Run(..) => {}
                Step::Sleep if patience > 1 => patience -= 1,
                Step::Sleep => break Stop::Waiting,
                Step::Barrier => break Stop::Barrier,
                Step::Yield => break Stop::Yield,
                Step::Return => break Stop::Ended,
                Step::Trap(word) => return Err(Outcome::Ended(word)),
            }
        };
        self.until_poll -= work;
        *saved_position = position;
        Ok(stop)
    }
}
