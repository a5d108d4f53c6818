//! Gives a kernel's machine code its meaning in the wave IR.
//!
//! `routine` finds the blocks of each function, `calls` joins them into one graph, and the other
//! modules each hold the semantics of one kind of instruction.

mod calls;
mod control;
mod convert;
mod denormals;
mod division;
mod entry;
mod expr;
mod float;
mod halves;
mod image;
mod indexed;
mod integer;
mod known;
mod lanes;
mod memory;
mod packed;
mod registers;
mod rounding;
mod routine;
mod scalar;
mod vector;

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use ironstone_code_object::{CodeObject, Kernel};

use crate::Error;
use crate::decode::opcode::{Op, Ty};
use crate::decode::{self, Address, Family, Instruction, Operand};
use crate::ir::{Function, Type};
use division::Divisions;
use expr::{Emitter, Expr};
use known::Facts;
use registers::Registers;

/// One kernel of a code object whose ISA can be translated.
#[derive(Clone, Debug)]
pub struct KernelCode {
    object: CodeObject,
    kernel: Arc<Kernel>,
    family: Family,
}

impl KernelCode {
    /// The kernel of `object` with this name.
    pub fn new(object: &CodeObject, name: &str) -> Result<Self, Error> {
        let family = Family::of(object.target().processor().name()).ok_or_else(|| {
            Error::UnsupportedIsa {
                isa: object.target().to_string(),
            }
        })?;
        Ok(KernelCode {
            object: object.clone(),
            kernel: object.kernel(name)?,
            family,
        })
    }

    pub fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    fn instruction_at(&self, offset: u64) -> Result<Instruction, Error> {
        decode::decode(self.family, self.object.code_at(offset).unwrap_or_default()).map_err(
            |cause| Error::Undecodable {
                kernel: self.kernel.name.clone(),
                offset,
                cause,
            },
        )
    }

    fn unsupported(&self, offset: u64, inst: &Instruction) -> Error {
        Error::UnsupportedInstruction {
            kernel: self.kernel.name.clone(),
            offset,
            instruction: inst.to_string(),
        }
    }
}

/// Translates a kernel and all that it calls. The result is meant for [`crate::opt::optimise`].
pub fn lift(code: &KernelCode) -> Result<Function, Error> {
    lift_from(code, code.kernel.entry_address, |_| {})
}

/// Translates a function that does not return, as if the kernel called it at once with `arguments`.
/// The kernel's arguments are taken to start with the hidden ones.
pub(crate) fn lift_call(
    code: &KernelCode,
    entry: u64,
    arguments: &[u32],
) -> Result<Function, Error> {
    lift_from(code, entry, |wave| wave.prepare_call(arguments))
}

fn lift_from(
    code: &KernelCode,
    entry: u64,
    prepare: impl FnOnce(&Wave),
) -> Result<Function, Error> {
    let ir = Emitter::new(entry::facts(code.kernel()));
    let wave = Wave {
        ir: &ir,
        code,
        size: code.kernel.descriptor.wave_size(),
        registers: Registers::new(&ir),
        exec: Cell::new(ir.truth(true)),
        writing: Cell::new(ir.truth(true)),
        facts: Cell::default(),
        divisions: RefCell::default(),
    };
    wave.start();
    prepare(&wave);
    calls::lift_from(&wave, entry)?;
    Ok(ir.finish())
}

/// The state of a wave, on which instructions act.
struct Wave<'a> {
    ir: &'a Emitter,
    code: &'a KernelCode,
    size: u32,
    registers: Registers,
    /// EXEC as the current instruction finds it.
    exec: Cell<Expr<'a>>,
    /// The lanes that take the current instruction's result: DPP can leave some active ones out.
    writing: Cell<Expr<'a>>,
    facts: Cell<Facts>,
    divisions: RefCell<Divisions<'a>>,
}

/// The instruction, or this form of it, has no translation.
struct Unsupported;

type Lifted<T = ()> = Result<T, Unsupported>;

impl Wave<'_> {
    /// Runs any instruction but a branch.
    fn execute(&self, address: u64, inst: &Instruction, facts: Facts) -> Result<(), Error> {
        self.ir.set_origin(address);
        self.facts.set(facts);
        for half in inst.halves() {
            self.writing.set(self.exec.get());
            self.dispatch(address, half)
                .map_err(|_| self.code.unsupported(address, half))?;
        }
        self.commit();
        Ok(())
    }

    fn dispatch(&self, address: u64, inst: &Instruction) -> Lifted {
        let is_vector_mask = |at: usize| {
            inst.opcode.src[at] == Ty::Mask && matches!(inst.src[at].operand, Operand::Vgpr(_))
        };
        match inst.opcode.op {
            _ if (0..3).any(is_vector_mask) => Err(Unsupported),
            Op::Nop => Ok(()),
            Op::Unsupported | Op::Flow(_) => Err(Unsupported),
            Op::WaitForStores | Op::Invalidate(_) | Op::Barrier => self.synchronise(inst),
            Op::GridBarrier => self.grid_barrier(inst),
            Op::Swizzle
            | Op::PermuteForward
            | Op::PermuteBackward
            | Op::ReadFirstLane
            | Op::ReadLane
            | Op::WriteLane
            | Op::SwapWaveHalves => self.cross_lane(inst),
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
