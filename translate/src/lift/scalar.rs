//! The scalar unit: arithmetic with SCC, EXEC, and the hardware registers.

use super::expr::Expr;
use super::integer::{add_with_carry, logic};
use super::mode::{FP_DENORM, FP_ROUND};
use super::vector::compare;
use super::{Lifted, Unsupported, Wave};
use crate::decode::{EXEC, Instruction, Operand};
use crate::ir::{self, PRIVATE_APERTURE, SHARED_APERTURE, Type};
use crate::isa::operation::{Alu, Op, Scc, Ty};

/// The bits of a hardware register that `s_getreg` or `s_setreg` names.
#[derive(Clone, Copy)]
pub(super) struct HardwareField {
    pub register: u32,
    pub offset: u32,
    width: u32,
}

impl HardwareField {
    pub const MODE: u32 = 1;
    const STATUS: u32 = 2;
    const TRAP_STATUS: u32 = 3;
    const APERTURES: u32 = 15;
    const FLAT_SCRATCH_LOW: u32 = 20;
    const FLAT_SCRATCH_HIGH: u32 = 21;
    const PLACE: [u32; 3] = [4, 23, 24];
    const SCHEDULING: u32 = 26;
    const CYCLES: u32 = 29;
    const CYCLES_HIGH: u32 = 30;

    pub fn of(inst: &Instruction) -> Self {
        let bits = inst.immediate as u32;
        let offset = bits >> 6 & 31;
        HardwareField {
            register: bits & 63,
            offset,
            width: ((bits >> 11 & 31) + 1).min(32 - offset),
        }
    }

    pub fn mask(self) -> i64 {
        ((1 << self.width) - 1) << self.offset
    }
}

/// TRAPSTS.EXCP's sticky flags for arithmetic.
const EXCEPTION_FLAGS: i64 = 0x7f;

const QUERY_DOORBELL: i32 = 0x80;
const QUERY_REAL_TIME: i32 = 0x83;

impl<'a> Wave<'a> {
    pub(super) fn scalar(&self, address: u64, inst: &Instruction) -> Lifted {
        let opcode = inst.opcode;
        let [a, b, c] = [0, 1, 2].map(|index| self.read(&inst.src[index], opcode.src[index]));
        let set_scc = |value| self.set(self.registers.scc, value);
        let old = || self.read(&inst.dst.into(), opcode.dst);
        let result = match opcode.op {
            Op::Scalar(alu, scc) => {
                let result = self.finish(inst, self.apply(inst, alu, false, [a, b, c])?);
                match scc {
                    Scc::Keep => {}
                    Scc::NonZero => set_scc(result.ne(0)),
                    Scc::Compares(condition) => set_scc(compare(condition, opcode.dst, a, b)),
                    Scc::Overflow => {
                        let addend = if alu == Alu::Sub { !b } else { b };
                        set_scc(((a ^ result) & (addend ^ result)).sign_bit());
                    }
                }
                result
            }
            Op::Accumulate(_) | Op::FmaLiteral(_) => {
                self.finish(inst, self.apply(inst, Alu::Mad, false, [a, b, c])?)
            }
            Op::ScalarCarry(carry) => {
                let carry_in = if opcode.src[2] == Ty::None {
                    self.ir.truth(false)
                } else {
                    self.scc()
                };
                let (result, carry_out) = add_with_carry(carry, a, b, carry_in);
                set_scc(carry_out);
                result
            }
            Op::ScalarShiftAdd(count) => {
                let count = i64::from(count);
                let result = (a << count) + b;
                set_scc(result.lt(b) | (a >> (32 - count)).ne(0));
                result
            }
            Op::ScalarSelect => self.scc().select(a, b),
            Op::ScalarMoveIf => self.scc().select(a, old()),
            Op::ScalarSetBit(true) => old() | (old().like(1) << a),
            Op::ScalarSetBit(false) => old() & !(old().like(1) << a),
            Op::SaveExec(op) | Op::WriteExec(op) => {
                let before = self.read(&Operand::Sgpr(EXEC).into(), opcode.dst);
                let after = logic(op, a, before);
                self.write(Operand::Sgpr(EXEC), after);
                set_scc(after.ne(0));
                if let Op::SaveExec(_) = opcode.op {
                    before
                } else {
                    after
                }
            }
            Op::GetPc => self.image_base(self.image.get()) + (address as i64 + 4),
            Op::GetRegister => self.hardware_register(HardwareField::of(inst))?,
            Op::Clock => self.clock(),
            Op::SendMessageReturn => {
                let answer = match inst.immediate {
                    QUERY_DOORBELL => self.ir.constant(Type::I64, 0),
                    QUERY_REAL_TIME => self.clock(),
                    _ => return Err(Unsupported),
                };
                if opcode.dst == Ty::U64 {
                    answer
                } else {
                    answer.low()
                }
            }
            _ => return self.scalar_effect(inst, a, b),
        };
        self.write(inst.dst, result);
        Ok(())
    }

    /// The instructions that have no destination.
    fn scalar_effect(&self, inst: &Instruction, a: Expr<'a>, b: Expr<'a>) -> Lifted {
        let set_scc = |value| self.set(self.registers.scc, value);
        let set_mode = |offset, value| {
            self.set_hardware_register(
                HardwareField {
                    register: HardwareField::MODE,
                    offset,
                    width: 4,
                },
                value,
            )
        };
        match inst.opcode.op {
            Op::ScalarCompare(condition) => {
                let ty = inst.opcode.src[0];
                let [a, b] = [a, b].map(|source| self.flush_source(source, ty));
                set_scc(compare(condition, ty, a, b));
            }
            Op::ScalarTestBit(true) => set_scc(a.bit(b)),
            Op::ScalarTestBit(false) => set_scc(!a.bit(b)),
            Op::SetRegister => {
                self.set_hardware_register(HardwareField::of(inst), self.word(inst.src[0].operand))?
            }
            Op::SetRoundMode => set_mode(FP_ROUND, self.ir.word(inst.immediate as u32))?,
            Op::SetDenormMode => set_mode(FP_DENORM, self.ir.word(inst.immediate as u32))?,
            Op::Indexing(change) => self.change_indexing(change, a, inst.immediate),
            Op::Sleep => _ = self.ir.emit(ir::Op::Sleep, Type::Void, &[]),
            // A compute wave's messages raise an interrupt or release its registers early. The
            // host polls what the interrupt would announce.
            Op::SendMessage => {}
            _ => return Err(Unsupported),
        }
        Ok(())
    }

    fn clock(&self) -> Expr<'a> {
        self.ir.emit(ir::Op::Clock, Type::I64, &[])
    }

    fn hardware_register(&self, field: HardwareField) -> Lifted<Expr<'a>> {
        let cycle_bits = self.code.family.registers.cycle_bits;
        let whole = match field.register {
            HardwareField::MODE => self.ir.get(self.registers.mode),
            HardwareField::STATUS => {
                let [execz, vccz] =
                    [Operand::ExecIsZero, Operand::VccIsZero].map(|it| self.raw(it));
                self.scc().count() | (execz << 9) | (vccz << 10)
            }
            HardwareField::APERTURES => self.ir.word(SHARED_APERTURE | PRIVATE_APERTURE >> 16),
            HardwareField::CYCLES => self.clock().low().field(0, cycle_bits.min(32), false),
            HardwareField::CYCLES_HIGH if cycle_bits > 32 => self.clock().high(),
            // The exception flags are not kept, so a kernel that reads them cannot be run.
            HardwareField::TRAP_STATUS if field.mask() & EXCEPTION_FLAGS != 0 => {
                return Err(Unsupported);
            }
            HardwareField::TRAP_STATUS
            | HardwareField::FLAT_SCRATCH_LOW
            | HardwareField::FLAT_SCRATCH_HIGH => self.ir.word(0),
            // Every wave reports the first compute unit.
            register if HardwareField::PLACE.contains(&register) => self.ir.word(0),
            _ => return Err(Unsupported),
        };
        Ok(whole.field(field.offset, field.width, false))
    }

    fn set_hardware_register(&self, field: HardwareField, value: Expr<'a>) -> Lifted {
        match field.register {
            HardwareField::MODE => {
                let kept = self.ir.get(self.registers.mode) & !field.mask();
                self.set(
                    self.registers.mode,
                    kept | ((value << i64::from(field.offset)) & field.mask()),
                );
            }
            // Private memory has no address here, and no exception flags are kept.
            HardwareField::FLAT_SCRATCH_LOW
            | HardwareField::FLAT_SCRATCH_HIGH
            | HardwareField::SCHEDULING
            | HardwareField::TRAP_STATUS => {}
            _ => return Err(Unsupported),
        }
        Ok(())
    }
}
