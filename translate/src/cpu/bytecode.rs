//! A kernel in the form that the [interpreter](super::interpreter) runs.
//!
//! It is the wave IR that the LLVM generator would read, with registers in place of SSA values. A
//! register holds one word of 32 lanes. So a 64-bit value takes two, a `Bool` lane is all ones or all
//! zeros, and a wave of 64 lanes has two *banks* of registers.

mod allocate;
mod select;

use serde::{Deserialize, Serialize};

use super::abi::{MAX_WORKGROUP_THREADS, Needs};
use super::{Host, Variant, rows};
use crate::ir::{Function, KernelFacts, Op, Space, Type};
use crate::lower::Abilities;
use crate::{Assumptions, Context, Error, Mode, SourceMap, Target};

pub(super) const BANK_LANES: usize = 32;
pub(super) const REGISTER_BYTES: usize = 4 * BANK_LANES;

/// An offset into a bank or, if negative, from the end of the constants.
pub(super) type Register = i32;

/// The target whose code is [`Bytecode`]. It gives the results of the code for this host.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Interpreted(pub Host);

#[derive(Clone, Copy, PartialEq, Eq, Debug, Serialize, Deserialize)]
pub(super) struct Operation {
    /// [`Op::Phi`] copies a register. An access has a constant displacement after its address, and
    /// a probe has its `I64` operand first.
    pub op: Op,
    pub result: Type,
    /// The type of the first operand.
    pub operand: Type,
    /// For a load: whether all lanes have one address.
    pub is_broadcast: bool,
    /// How many registers an instruction has: its operands, and then its results.
    pub arity: u8,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum Step {
    /// Consecutive instructions of one kind, with this range of [`Bytecode::registers`].
    Run(Operation, u32, u32),
    Jump(u32),
    /// Jumps unless the register is set.
    JumpUnless(Register, u32),
    Barrier,
    Yield,
    Sleep,
    Return,
    Trap(u32),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bytecode {
    pub(super) steps: Vec<Step>,
    pub(super) registers: Vec<Register>,
    pub(super) constants: Vec<u32>,
    pub(super) bank_bytes: usize,
    pub(super) banks: usize,
    /// Whether waves take turns, so that each needs registers and private memory of its own.
    pub(super) suspends: bool,
    /// The size of every workgroup, if the code is for one size.
    pub(super) workgroup_size: Option<[u32; 3]>,
    /// The static size of shared memory, if the kernel uses any.
    pub(super) shared_size: Option<u32>,
    pub(super) has_dynamic_stack: bool,
    pub needs: Needs,
    /// The axis of the [`rows`] that the kernel runs in.
    pub row_axis: Option<u8>,
    /// The size of the wave IR, by which the time to compile it goes.
    pub instruction_count: usize,
}

impl Target for Interpreted {
    type Launch = Variant;
    type Code = Bytecode;

    fn configure(
        &self,
        kernel: &KernelFacts,
        variant: &Variant,
        mode: Mode,
    ) -> Result<(Assumptions, Abilities), Error> {
        self.0.configure(kernel, variant, mode)
    }

    fn run_passes(&self, cx: &mut Context) {
        self.0.run_passes(cx);
    }

    fn generate(
        &self,
        cx: &mut Context,
        variant: &Variant,
    ) -> Result<(Bytecode, SourceMap), Error> {
        let (workgroup_size, row_axis) = rows::regroup(cx, variant);
        let function = cx.function();
        let mut selected = select::instructions(cx);
        let bank_bytes = allocate::registers(&mut selected);
        let banks = function.facts.wave_size as usize / BANK_LANES;
        let suspends = function.has(|op| matches!(op, Op::Barrier | Op::Yield | Op::Sleep));
        let threads = workgroup_size.map_or(MAX_WORKGROUP_THREADS, |it| it.iter().product());
        let waves = match suspends {
            true => threads.div_ceil(function.facts.wave_size),
            false => 1,
        };
        let uses_shared = function.has(|op| op.space() == Some(Space::Shared));
        let bytecode = Bytecode {
            steps: join_runs(&selected.steps),
            registers: selected.registers,
            constants: selected.constants,
            bank_bytes,
            banks,
            suspends,
            workgroup_size,
            shared_size: uses_shared.then_some(function.facts.shared_size),
            has_dynamic_stack: function.facts.dynamic_stack,
            needs: needs(function, waves, banks * bank_bytes),
            row_axis,
            instruction_count: function.insts.len(),
        };
        Ok((bytecode, SourceMap::default()))
    }
}

fn needs(function: &Function, waves: u32, wave_bytes: usize) -> Needs {
    Needs {
        frame_bytes: waves * wave_bytes as u32,
        private_lanes: waves * function.facts.wave_size,
        private_size: function.facts.private_size,
        waits: function.has(|op| op == Op::Sleep).into(),
        calls_through_pointers: function.facts.calls_through_pointers.into(),
    }
}

impl Step {
    fn target_mut(&mut self) -> Option<&mut u32> {
        match self {
            Step::Jump(to) | Step::JumpUnless(_, to) => Some(to),
            _ => None,
        }
    }

    fn target(mut self) -> Option<usize> {
        self.target_mut().map(|to| *to as usize)
    }
}

/// Makes one step of neighbours that do the same, so that an unrolled loop is dispatched once.
fn join_runs(single: &[Step]) -> Vec<Step> {
    let mut is_target = vec![false; single.len()];
    (single.iter().filter_map(|step| step.target())).for_each(|to| is_target[to] = true);
    let (mut steps, mut places) = (Vec::new(), Vec::with_capacity(single.len()));
    for (position, &step) in single.iter().enumerate() {
        places.push(steps.len() as u32);
        match (steps.last_mut(), step) {
            (Some(Step::Run(operation, _, end)), Step::Run(next, _, next_end))
                if *operation == next && !is_target[position] =>
            {
                *end = next_end;
            }
            (_, Step::Jump(to)) if to as usize == position + 1 => {}
            _ => steps.push(step),
        }
    }
    for to in steps.iter_mut().filter_map(Step::target_mut) {
        *to = places[*to as usize];
    }
    steps
}
