//! What the debugger knows of a wave: its registers, its place and its calls.

use ironstone_translate::cpu::probe::MAX_LANES;
use ironstone_translate::lift::{Register, Step};

use crate::debug::passes::EXEC;
use crate::debug::view::{Registers, SCALAR_REGISTERS};
use crate::instruction_kind::is_call;

const VCC: usize = 106;
const M0: usize = 124;
const STACK_POINTER: usize = 32;

/// What a monitor needs of a step.
#[derive(Clone, Copy, Default)]
pub(super) struct Place {
    pub offset: u64,
    /// For a call.
    returns_to: Option<u64>,
    may_return: bool,
}

impl Place {
    pub fn of(step: &Step) -> Place {
        let (offset, is_call) = (u64::from(step.address), is_call(&step.instruction));
        Place {
            offset,
            returns_to: is_call.then(|| offset + step.instruction.size() as u64),
            // A callee in another code object has no steps.
            may_return: is_call || step.instruction.mnemonic().starts_with("s_setpc"),
        }
    }
}

/// A call that has not returned.
pub(super) struct Call {
    pub returns_to: u64,
    /// The caller's `s32` and `s33`.
    pub stack: [u32; 2],
}

#[derive(Default)]
pub(super) struct Wave {
    pub place: Place,
    /// The threads that execute it.
    pub lanes: u64,
    pub calls: Vec<Call>,
    pub has_ended: bool,
    scalars: Vec<u32>,
    vectors: Vec<[u32; MAX_LANES]>,
    scc: u32,
}

impl Wave {
    pub fn new() -> Wave {
        Wave {
            scalars: vec![0; SCALAR_REGISTERS],
            ..Wave::default()
        }
    }

    pub fn stack(&self) -> [u32; 2] {
        [0, 1].map(|index| self.scalars[STACK_POINTER + index])
    }

    pub fn advance(&mut self, next: Place, lanes: u64) {
        let stack = self.stack();
        let call = self.place.returns_to;
        self.calls
            .extend(call.map(|returns_to| Call { returns_to, stack }));
        self.calls
            .pop_if(|call| self.place.may_return && call.returns_to == next.offset);
        (self.place, self.lanes) = (next, lanes);
    }

    pub fn update(&mut self, register: Register, lanes: &[u32; MAX_LANES]) {
        match register {
            Register::Scc => self.scc = lanes[0],
            Register::Scalar(index) => {
                self.scalars
                    .iter_mut()
                    .skip(index.into())
                    .take(1)
                    .for_each(|it| *it = lanes[0]);
            }
            Register::Vector(index) => {
                let count = self.vectors.len().max(usize::from(index) + 1);
                self.vectors.resize(count, [0; MAX_LANES]);
                self.vectors[usize::from(index)] = *lanes;
            }
        }
    }

    pub fn show(&self, lane: usize, wave_size: u32, registers: &mut Registers) {
        let mask = |at: usize| {
            let high = if wave_size == 64 {
                self.scalars[at + 1]
            } else {
                0
            };
            u64::from(high) << 32 | u64::from(self.scalars[at])
        };
        (registers.exec, registers.vcc) = (mask(EXEC.into()), mask(VCC));
        (registers.pc, registers.m0, registers.scc) =
            (self.place.offset, self.scalars[M0], self.scc);
        registers.s.copy_from_slice(&self.scalars);
        let values = self
            .vectors
            .iter()
            .map(|lanes| lanes[lane])
            .chain(std::iter::repeat(0));
        registers
            .v
            .iter_mut()
            .zip(values)
            .for_each(|(to, value)| *to = value);
    }
}
