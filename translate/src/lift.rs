//! Gives a kernel's machine code its meaning in the wave IR.
//!
//! `routine` finds the blocks of each function, `calls` joins them into one graph, `jumps` finds
//! where computed jumps go, and the other modules each hold the semantics of one kind of instruction.

mod calls;
mod constant_propagation;
mod control;
mod convert;
mod division;
mod entry;
mod expr;
mod float;
mod halves;
mod image;
mod integer;
mod jumps;
mod kernel_code;
mod lanes;
mod matrix;
mod memory;
mod min_max;
mod mode;
mod narrow_floats;
mod packed;
mod registers;
mod relative_moves;
mod releases;
mod rounding;
mod routine;
mod scalar;
mod summation;
mod trace;
mod vector;

use std::cell::{Cell, RefCell};

use crate::Error;
use crate::decode::{Address, Instruction, Operand};
use crate::ir::{Function, Type};
use crate::isa::operation::{Op, Ty};
use constant_propagation::Facts;
use division::Divisions;
use expr::{Emitter, Expr};
use jumps::Jumps;
pub use kernel_code::KernelCode;
use mode::KnownMode;
use registers::Registers;
use trace::Tracer;
pub use trace::{Apertures, Register, Step, Trace, Update};

/// Translates a kernel and all that it calls.
pub fn lift(code: &KernelCode) -> Result<Function, Error> {
    Ok(lift_from(code, entry::address(code), Options::Kernel)?.0)
}

/// The same for an instrumenter, with a mark at each machine instruction.
pub fn lift_traced(
    code: &KernelCode,
    apertures: Option<Apertures>,
) -> Result<(Function, Trace), Error> {
    lift_from(code, entry::address(code), Options::Traced(apertures))
}

/// Translates a function that does not return, as if the kernel called it at once with `arguments`.
/// The kernel's arguments are taken to start with the hidden ones.
pub(crate) fn lift_call(
    code: &KernelCode,
    entry: u64,
    arguments: &[u32],
) -> Result<Function, Error> {
    Ok(lift_from(code, entry, Options::Call(arguments))?.0)
}

#[derive(Clone, Copy)]
enum Options<'a> {
    Kernel,
    Traced(Option<Apertures>),
    Call(&'a [u32]),
}

/// Lifts again for as long as the result reveals new jump targets, or new effects of calls on MODE.
fn lift_from(code: &KernelCode, entry: u64, options: Options) -> Result<(Function, Trace), Error> {
    let images = code.in_each_image();
    let mut jumps = vec![Jumps::default(); images.len()];
    let mut mode_from_callees = KnownMode::default();
    loop {
        let ir = Emitter::new(entry::facts(code.kernel()));
        let registers = Registers::new(&ir);
        let tracer = match options {
            Options::Traced(apertures) => Some(Tracer::new(&registers, apertures).into()),
            _ => None,
        };
        let wave = Wave {
            ir: &ir,
            code,
            image: Cell::new(0),
            size: code.kernel.descriptor.wave_size(),
            registers,
            tracer,
            exec: Cell::new(ir.truth(true)),
            writing: Cell::new(ir.truth(true)),
            facts: Cell::default(),
            divisions: RefCell::default(),
            has_read_shared_aperture: Cell::new(false),
            has_read_private_aperture: Cell::new(false),
        };
        wave.start();
        if let Options::Call(arguments) = options {
            wave.prepare_call(arguments);
        }
        let indirect = calls::lift_from(&wave, &images, &jumps, mode_from_callees, entry)?;
        let has_read_shared = wave.has_read_shared_aperture.get();
        let has_read_private = wave.has_read_private_aperture.get();
        let trace = (wave.tracer).map_or_else(Trace::default, |it| it.into_inner().trace);
        let mut function = ir.finish();
        function.facts.knows_shared_aperture |= has_read_shared;
        function.facts.knows_private_aperture |= has_read_private;
        let mut is_complete = indirect.mode_from_callees == mode_from_callees;
        mode_from_callees = indirect.mode_from_callees;
        for ((code, jumps), addresses) in images.iter().zip(&mut jumps).zip(indirect.addresses) {
            is_complete &= !jumps.learn(&function, &addresses, |at| code.has_instruction_at(at));
        }
        if is_complete {
            releases::place(&mut function);
            function.facts.calls_through_pointers = indirect.calls_through_pointers;
            function.facts.unresolved_jumps = indirect.unresolved_jumps.into_iter().collect();
            return Ok((function, trace));
        }
    }
}

/// The state of a wave, on which instructions act.
struct Wave<'a> {
    ir: &'a Emitter,
    code: &'a KernelCode,
    /// The [number](KernelCode::in_each_image) of the image that holds the current instruction.
    image: Cell<usize>,
    size: u32,
    registers: Registers,
    tracer: Option<RefCell<Tracer>>,
    /// EXEC as the current instruction finds it.
    exec: Cell<Expr<'a>>,
    /// The lanes that take the current instruction's result: DPP can leave some active ones out.
    writing: Cell<Expr<'a>>,
    facts: Cell<Facts>,
    divisions: RefCell<Divisions<'a>>,
    has_read_shared_aperture: Cell<bool>,
    has_read_private_aperture: Cell<bool>,
}

/// The instruction, or this form of it, has no translation.
struct Unsupported;

type Lifted<T = ()> = Result<T, Unsupported>;

impl Wave<'_> {
    /// Runs any instruction but a branch.
    fn execute(&self, address: u64, inst: &Instruction, facts: Facts) -> Result<(), Error> {
        self.trace_through(address);
        self.set_origin(address);
        self.facts.set(facts);
        for half in inst.halves() {
            self.writing.set(self.exec.get());
            self.with_indexing(half, |inst| self.dispatch(address, inst))
                .map_err(|_| self.code.unsupported(address, half))?;
        }
        self.commit();
        Ok(())
    }

    /// Origins are in the kernel's own image, so code of a linked one keeps that of its call.
    fn set_origin(&self, address: u64) {
        if self.image.get() == 0 {
            self.ir.set_origin(address);
        }
    }

    fn dispatch(&self, address: u64, inst: &Instruction) -> Lifted {
        let is_vector_mask = |at: usize| {
            inst.opcode.src[at] == Ty::Mask && matches!(inst.src[at].operand, Operand::Vgpr(_))
        };
        match inst.opcode.op {
            _ if (0..3).any(is_vector_mask) => Err(Unsupported),
            Op::Nop => Ok(()),
            Op::Unsupported | Op::Flow(_) => Err(Unsupported),
            Op::Release | Op::WaitCounts | Op::Acquire(_) | Op::Barrier => self.synchronise(inst),
            Op::GridBarrier => self.grid_barrier(inst),
            Op::Swizzle
            | Op::PermuteForward
            | Op::PermuteBackward
            | Op::PermuteBackwardInactive
            | Op::PermlaneSwap(_)
            | Op::ReadFirstLane
            | Op::ReadLane
            | Op::WriteLane
            | Op::Permlane64 => self.cross_lane(inst),
            _ if let Address::Image(operands) = inst.address
                && operands.has_shape_in_descriptor =>
            {
                self.for_each_shape(inst, operands, &|inst| self.dispatch(address, inst))
            }
            Op::Image(op) => self.image(inst, op),
            _ if inst.address != Address::None => self.access(inst),
            Op::MoveRelative(relative) => {
                self.move_relative(inst, relative);
                Ok(())
            }
            Op::SwapRelative => {
                self.swap_relative(inst);
                Ok(())
            }
            Op::Compare(..) => self.vector(inst),
            _ if matches!(inst.dst, Operand::Vgpr(_)) => self.vector(inst),
            _ => self.scalar(address, inst),
        }
    }

    fn mask_type(&self) -> Type {
        if self.size == 64 {
            Type::I64
        } else {
            Type::I32
        }
    }
}
