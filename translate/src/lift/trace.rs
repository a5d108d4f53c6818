//! Shows an instrumenter the machine instructions that a function was lifted from.
//!
//! Their places in the function are *marks*: [probes](Op::Probe) that the instrumenter must remove.

use std::fmt;

use rustc_hash::FxHashMap;

use super::Wave;
use super::expr::Expr;
use super::registers::Registers;
use crate::decode::{Instruction, Operand};
use crate::ir::{Op, Type, Value, Variable};

/// The high words of flat pointers, where they are not the usual ones.
#[derive(Clone, Copy)]
pub struct Apertures {
    pub shared: u32,
    pub private: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Debug)]
pub enum Register {
    /// By its operand code, so VCC, M0 and EXEC are among them.
    Scalar(u16),
    Vector(u16),
    Scc,
}

impl fmt::Display for Register {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Scalar(index) => Operand::Sgpr(index).fmt(f),
            Self::Vector(index) => Operand::Vgpr(index).fmt(f),
            Self::Scc => f.write_str("scc"),
        }
    }
}

/// One machine instruction. A function that is inlined twice has two steps for each of its own.
pub struct Step {
    pub address: u32,
    pub instruction: Instruction,
    pub reads: Vec<Register>,
    pub writes: Vec<Register>,
    /// Precedes the instruction's IR. Its mask is EXEC.
    pub mark: Value,
}

/// Registers that have just changed.
pub struct Update {
    pub registers: Vec<Register>,
    /// Its operands, after the mask, are their new values.
    pub mark: Value,
}

/// The instructions of a kernel's own code object that it can reach, in no particular order.
#[derive(Default)]
pub struct Trace {
    pub steps: Vec<Step>,
    pub updates: Vec<Update>,
}

pub(super) struct Tracer {
    pub trace: Trace,
    pub apertures: Option<Apertures>,
    names: FxHashMap<Variable, Register>,
    /// The address of the block's next instruction that has no step.
    next: u64,
    is_in_step: bool,
}

impl Tracer {
    pub fn new(registers: &Registers, apertures: Option<Apertures>) -> Self {
        Tracer {
            trace: Trace::default(),
            apertures,
            names: registers.names().collect(),
            next: 0,
            is_in_step: false,
        }
    }

    fn step(&mut self) -> Option<&mut Step> {
        self.trace.steps.last_mut().filter(|_| self.is_in_step)
    }
}

impl Wave<'_> {
    fn with_tracer(&self, record: impl FnOnce(&mut Tracer)) {
        if let Some(tracer) = &self.tracer {
            record(&mut tracer.borrow_mut());
        }
    }

    pub(super) fn trace_block(&self, address: u64) {
        self.with_tracer(|tracer| (tracer.next, tracer.is_in_step) = (address, false));
    }

    /// Adds steps up to that of `last`, since waits and branches are not executed one by one.
    pub(super) fn trace_through(&self, last: u64) {
        self.with_tracer(|tracer| {
            while self.image.get() == 0
                && tracer.next <= last
                && let Ok(instruction) = self.code.instruction_at(tracer.next)
            {
                let address = tracer.next;
                tracer.next += instruction.size() as u64;
                self.ir.set_origin(address);
                tracer.is_in_step = true;
                tracer.trace.steps.push(Step {
                    address: address as u32,
                    instruction,
                    reads: Vec::new(),
                    writes: Vec::new(),
                    mark: self.exec.get().to(Op::Probe(0), Type::Void).value,
                });
            }
        });
    }

    pub(super) fn trace_read(&self, variable: Option<Variable>) {
        self.with_tracer(|tracer| {
            let register = variable.and_then(|it| tracer.names.get(&it).copied());
            if let Some((register, step)) = register.zip(tracer.step())
                && !step.reads.contains(&register)
            {
                step.reads.push(register);
            }
        });
    }

    pub(super) fn trace_writes(&self, writes: &[(Variable, Value)]) {
        self.with_tracer(|tracer| {
            let named = |&(variable, value)| Some((*tracer.names.get(&variable)?, value));
            let (registers, values): (Vec<_>, Vec<_>) = writes.iter().filter_map(named).unzip();
            if registers.is_empty() {
                return;
            }
            if let Some(step) = tracer.step() {
                step.writes.extend(&registers);
            }
            let values = values.into_iter().map(|value| self.ir.wrap(value));
            let args: Vec<Expr> = std::iter::once(self.ir.truth(true)).chain(values).collect();
            let mark = self.ir.emit(Op::Probe(0), Type::Void, &args).value;
            tracer.trace.updates.push(Update { registers, mark });
        });
    }

    /// The aperture that takes the place of the shared or the private one, if any does.
    pub(super) fn moved_aperture(&self, is_private: bool) -> Option<u32> {
        let Apertures { shared, private } = self.tracer.as_ref()?.borrow().apertures?;
        Some(if is_private { private } else { shared })
    }
}
