//! The register file, and how operands read and write it.

use std::cell::RefCell;

use super::convert::{float_to_half, half_to_float};
use super::expr::{Emitter, Expr};
use super::{Register, Wave};
use crate::decode::{EXEC, FIRST_AGPR, Operand, Source, UnusedBits, VCC};
use crate::ir::{Op, PRIVATE_APERTURE, SHARED_APERTURE, Type, Value, Variable};
use crate::isa::operation::Ty;

/// The widest tuple of registers. The files have room for it past their end, so that no operand
/// can name a register that is not there.
pub(super) const WIDEST_TUPLE: u16 = 32;

/// Past the vector and accumulation registers lies a tuple for each operand of an instruction, which
/// stands in for one that is indexed.
pub(super) const FIRST_TEMPORARY: u16 = 2 * FIRST_AGPR + 2 * WIDEST_TUPLE;

const INLINE_FLOATS: [f64; 9] = [
    0.5,
    -0.5,
    1.0,
    -1.0,
    2.0,
    -2.0,
    4.0,
    -4.0,
    0.159_154_943_091_895_32,
];

pub(super) struct Registers {
    sgprs: Vec<Variable>,
    vgprs: Vec<Variable>,
    pub scc: Variable,
    pub mode: Variable,
    /// Writes wait for the end of the instruction, so that all its reads see the old values.
    pending: RefCell<Vec<(Variable, Value)>>,
}

impl Registers {
    pub fn new(ir: &Emitter) -> Self {
        let file = |count: u16| {
            (0..count + 2 * WIDEST_TUPLE)
                .map(|_| ir.variable(Type::I32))
                .collect()
        };
        Registers {
            sgprs: file(128),
            vgprs: file(FIRST_TEMPORARY + 4 * WIDEST_TUPLE),
            scc: ir.variable(Type::Bool),
            mode: ir.variable(Type::I32),
            pending: RefCell::default(),
        }
    }

    pub fn names(&self) -> impl Iterator<Item = (Variable, Register)> {
        let scalars = self.sgprs.iter().copied().zip((0..).map(Register::Scalar));
        let vectors = self.vgprs.iter().copied().zip((0..).map(Register::Vector));
        scalars.chain(vectors).chain([(self.scc, Register::Scc)])
    }
}

impl<'a> Wave<'a> {
    pub(super) fn set(&self, variable: Variable, value: Expr) {
        self.registers
            .pending
            .borrow_mut()
            .push((variable, value.value));
    }

    /// Ends an instruction.
    pub(super) fn commit(&self) {
        let exec = &self.registers.sgprs[EXEC.into()..][..self.size as usize / 32];
        let mut wrote_exec = false;
        self.trace_writes(&self.registers.pending.borrow());
        for (variable, value) in self.registers.pending.borrow_mut().drain(..) {
            self.ir.set(variable, self.ir.wrap(value));
            wrote_exec |= exec.contains(&variable);
        }
        if wrote_exec {
            self.mark_exec();
        }
    }

    /// Must start each block of instructions.
    pub(super) fn mark_exec(&self) {
        self.exec.set(self.mask(Operand::Sgpr(EXEC)));
        self.exec.get().to(Op::Exec, Type::Void);
    }

    pub(super) fn scc(&self) -> Expr<'a> {
        self.ir.get(self.registers.scc)
    }

    /// One register or constant, as every lane holds it, active or not.
    pub(super) fn raw(&self, operand: Operand) -> Expr<'a> {
        self.trace_read(self.variable(operand));
        self.untraced(operand)
    }

    fn untraced(&self, operand: Operand) -> Expr<'a> {
        match operand {
            Operand::Null => self.ir.word(0),
            Operand::Sgpr(index) => self.ir.get(self.registers.sgprs[usize::from(index)]),
            Operand::Vgpr(index) => self.ir.get(self.registers.vgprs[usize::from(index)]),
            Operand::Integer(value) => self.ir.word(value as u32),
            Operand::Float(index) => self
                .ir
                .word((INLINE_FLOATS[usize::from(index)] as f32).to_bits()),
            Operand::Literal(bits) => self.ir.word(bits),
            Operand::Aperture { .. } => self.pair(operand).low(),
            Operand::VccIsZero => self.mask_bits(Operand::Sgpr(VCC)).eq(0).count(),
            Operand::ExecIsZero => self.mask_bits(Operand::Sgpr(EXEC)).eq(0).count(),
            Operand::Scc => self.scc().count(),
        }
    }

    /// One register or constant, for the use of the active lane that holds it.
    pub(super) fn word(&self, operand: Operand) -> Expr<'a> {
        let raw = self.raw(operand);
        if let Operand::Vgpr(_) = operand {
            self.active(raw)
        } else {
            raw
        }
    }

    /// A register as the current instruction has left it so far.
    pub(super) fn latest(&self, operand: Operand) -> Expr<'a> {
        let pending = self.registers.pending.borrow();
        let written = pending
            .iter()
            .rfind(|write| Some(write.0) == self.variable(operand));
        written.map_or_else(|| self.raw(operand), |write| self.ir.wrap(write.1))
    }

    /// The same, for the use of the active lane that holds it.
    fn own_latest(&self, operand: Operand) -> Expr<'a> {
        match operand {
            Operand::Vgpr(_) => self.active(self.latest(operand)),
            _ => self.latest(operand),
        }
    }

    fn variable(&self, operand: Operand) -> Option<Variable> {
        match operand {
            Operand::Sgpr(index) => Some(self.registers.sgprs[usize::from(index)]),
            Operand::Vgpr(index) => Some(self.registers.vgprs[usize::from(index)]),
            _ => None,
        }
    }

    /// Tells the optimiser that only the active lanes of `value` are used.
    pub(super) fn active(&self, value: Expr<'a>) -> Expr<'a> {
        let exec = self.exec.get();
        match exec.constant().or(value.constant()) {
            Some(_) => value,
            None => self.ir.emit(Op::Active, value.ty(), &[exec, value]),
        }
    }

    pub(super) fn pair(&self, operand: Operand) -> Expr<'a> {
        let constant = |bits| self.ir.constant(Type::I64, bits);
        match operand {
            Operand::Sgpr(_) | Operand::Vgpr(_) => {
                self.word(operand).pack(self.word(operand.plus(1)))
            }
            Operand::Integer(value) => constant(value as u64),
            Operand::Float(index) => constant(INLINE_FLOATS[usize::from(index)].to_bits()),
            Operand::Aperture { private, limit } => {
                let aperture = if private {
                    self.has_read_private_aperture.set(true);
                    PRIVATE_APERTURE
                } else {
                    self.has_read_shared_aperture.set(true);
                    SHARED_APERTURE
                };
                let aperture = self.moved_aperture(private).unwrap_or(aperture);
                constant(u64::from(aperture) << 32 | if limit { u32::MAX.into() } else { 0 })
            }
            _ => self.word(operand).widen(false),
        }
    }

    pub(super) fn mask_bits(&self, operand: Operand) -> Expr<'a> {
        if self.size == 64 {
            self.pair(operand)
        } else {
            self.word(operand)
        }
    }

    pub(super) fn mask(&self, operand: Operand) -> Expr<'a> {
        let bits = self.mask_bits(operand);
        match bits.constant() {
            Some(0) => self.ir.truth(false),
            Some(ones) if ones == bits.ty().ones() => self.ir.truth(true),
            _ => bits.to(Op::LaneBit, Type::Bool),
        }
    }

    /// One register or constant. Inline floats are halves if `ty` is.
    pub(super) fn word_for(&self, operand: Operand, ty: Ty) -> Expr<'a> {
        match (operand, ty) {
            (Operand::Float(_), Ty::F16) => float_to_half(self.word(operand).float()),
            _ => self.word(operand),
        }
    }

    /// A source with its modifiers. Narrow integers are extended to `I32`, and halves to `F32`.
    pub(super) fn read(&self, source: &Source, ty: Ty) -> Expr<'a> {
        let bits = match (source.operand, ty) {
            (_, Ty::None) => return self.ir.word(0),
            (operand, Ty::Mask) => return self.active(self.mask(operand)),
            (Operand::Literal(high), Ty::F64) => self.ir.constant(Type::I64, u64::from(high) << 32),
            (operand @ Operand::Literal(_), Ty::I64) => self.word(operand).widen(true),
            (operand, Ty::U64 | Ty::I64 | Ty::F64) => self.pair(operand),
            (operand, _) => self.word_for(operand, ty),
        };
        interpret(bits, source, ty)
    }

    /// Writes one register, or a pair. A vector register changes only in the writing lanes.
    pub(super) fn write(&self, operand: Operand, value: Expr<'a>) {
        let value = value.bits();
        if value.ty() == Type::I64 {
            self.write(operand, value.low());
            self.write(operand.plus(1), value.high());
        } else if let Operand::Vgpr(_) = operand {
            self.write_raw(
                operand,
                self.writing.get().select(value, self.untraced(operand)),
            );
        } else {
            self.write_raw(operand, value);
        }
    }

    pub(super) fn write_raw(&self, operand: Operand, value: Expr<'a>) {
        if let Some(variable) = self.variable(operand) {
            self.set(variable, value);
        }
    }

    /// Writes one bit for each lane: zero for those that take no result.
    pub(super) fn write_mask(&self, operand: Operand, lanes: Expr<'a>) {
        if operand != Operand::Null {
            self.write(
                operand,
                (self.writing.get() & lanes).to(Op::Ballot, self.mask_type()),
            );
        }
    }

    /// Writes the low `width` bits of `value` at `offset` in a register.
    pub(super) fn write_field(
        &self,
        operand: Operand,
        (offset, width): (u32, u32),
        fill: UnusedBits,
        value: Expr<'a>,
    ) {
        let placed = value.field(0, width, fill == UnusedBits::Sign) << i64::from(offset);
        let others = !(((1_i64 << width) - 1) << offset);
        let keeps_others = fill == UnusedBits::Preserve && width < 32;
        self.write(
            operand,
            if keeps_others {
                (self.own_latest(operand) & others) | placed
            } else {
                placed
            },
        );
    }
}

/// Applies a source's selection, type and modifiers to the bits of its operand.
pub(super) fn interpret<'a>(bits: Expr<'a>, source: &Source, ty: Ty) -> Expr<'a> {
    let (offset, width) = source.select.field();
    let value = match ty.bits() {
        64 => bits,
        narrow if narrow <= width => bits.field(offset, narrow, ty.is_signed()),
        narrow => bits
            .field(offset, width, source.sign_extend)
            .field(0, narrow, ty.is_signed()),
    };
    let modify = |float: Expr<'a>| {
        let float = if source.abs { float.abs() } else { float };
        if source.neg { -float } else { float }
    };
    match ty {
        Ty::F16 => modify(half_to_float(value)),
        Ty::F32 | Ty::F64 => modify(value.float()),
        _ if !source.abs && !source.neg => value,
        // Moves and selections take the modifiers too, and apply them to the sign bit.
        Ty::U16 | Ty::I16 => modify((value << 16).float()).bits() >> 16,
        _ => modify(value.float()).bits(),
    }
}
