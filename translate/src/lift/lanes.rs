//! Instructions that move data between lanes.

use super::expr::Expr;
use super::{Lifted, Unsupported, Wave};
use crate::decode::{Address, Dpp, DppControl, EXEC, Instruction, Operand};
use crate::ir::{self, Input, Type};
use crate::isa::operation::{Op, Ty};

impl<'a> Wave<'a> {
    pub(super) fn cross_lane(&self, inst: &Instruction) -> Lifted {
        let [a, b, _] = inst.src.map(|source| source.operand);
        let vector = match inst.address {
            Address::Shared(vector) => vector,
            _ => Operand::Null,
        };
        let addressed_lane = || {
            let index = (self.word(vector) + i64::from(inst.immediate)) >> 2;
            match self.code.family.registers.permutes_whole_wave {
                true => index & i64::from(self.size - 1),
                false => self.within_32(index),
            }
        };
        let result = match inst.opcode.op {
            Op::ReadFirstLane => self.first_lane(self.exec.get(), self.word(a)),
            Op::ReadLane => self.raw(a).binary(ir::Op::ReadLane, self.uniform(b)?),
            Op::WriteLane => {
                let args = [self.raw(inst.dst), self.uniform(a)?, self.uniform(b)?];
                self.write_raw(inst.dst, self.ir.emit(ir::Op::WriteLane, Type::I32, &args));
                return Ok(());
            }
            Op::Permlane64 if self.size == 32 => return Ok(()),
            Op::Permlane64 => self.raw(a).binary(ir::Op::Shuffle, self.lane() ^ 32),
            Op::Swizzle => self.shuffle_active(vector, self.swizzled_lane(inst.immediate.into())),
            Op::PermuteBackward => self.shuffle_active(a, addressed_lane()),
            Op::PermuteBackwardInactive => self.raw(a).binary(ir::Op::Shuffle, addressed_lane()),
            Op::PermlaneSwap(group) => {
                let (lane, group) = (self.lane(), i64::from(group));
                let is_odd = (lane & group).ne(0);
                let given = is_odd.select(self.raw(inst.dst), self.raw(a));
                let taken = given.binary(ir::Op::Shuffle, lane ^ group);
                self.write(a, is_odd.select(self.word(a), taken));
                is_odd.select(taken, self.word(inst.dst))
            }
            Op::PermuteForward => {
                // Of the lanes that send to one place, the highest wins.
                let (data, target) = (self.word(a), self.exec.get().select(addressed_lane(), -1));
                (0..i64::from(self.size)).fold(self.ir.word(0), |received, sender| {
                    let [data, target] =
                        [data, target].map(|value| value.binary(ir::Op::ReadLane, sender));
                    received.unless(target.eq(self.lane()), data)
                })
            }
            _ => return Err(Unsupported),
        };
        self.write(inst.dst, result);
        Ok(())
    }

    pub(super) fn lane(&self) -> Expr<'a> {
        self.ir.input(Input::LaneId)
    }

    pub(super) fn first_lane(&self, mask: Expr<'a>, value: Expr<'a>) -> Expr<'a> {
        self.ir
            .emit(ir::Op::ReadFirstLane, Type::I32, &[mask, value])
    }

    /// The lane that each lane reads under DPP, and whether there is one.
    pub(super) fn source_lane(&self, lanes: DppControl) -> (Expr<'a>, Expr<'a>) {
        let lane = self.lane();
        let in_row = |index: Expr<'a>| (lane & !15) | (index & 15);
        let source = match lanes {
            DppControl::Quad(picks) => self.picked_lane(picks.into(), 2),
            DppControl::Octet(picks) => self.picked_lane(picks.into(), 3),
            DppControl::Shift(distance) => {
                let distance = i64::from(distance);
                return (lane + distance, ((lane & 15) + distance).lt(16));
            }
            DppControl::RotateRight(distance) => in_row(lane - i64::from(distance)),
            DppControl::Share(index) => in_row(lane.like(i64::from(index))),
            DppControl::Xor(mask) => lane ^ i64::from(mask),
            DppControl::WaveShift(distance) => {
                let source = lane + i64::from(distance);
                return (source, source.lt(i64::from(self.size)));
            }
            DppControl::WaveRotate(distance) => (lane + i64::from(distance)) & 63,
            DppControl::Broadcast15 => return ((lane & !15) - 1, lane.ge(16)),
            DppControl::Broadcast31 => return (lane.like(31), lane.ge(32)),
            DppControl::Operands => lane,
        };
        (source, self.ir.truth(true))
    }

    /// Reads a register in other lanes. Lanes that get nothing stop writing.
    pub(super) fn read_other_lane(
        &self,
        register: Operand,
        dpp: Dpp,
        (source, exists): (Expr<'a>, Expr<'a>),
    ) -> Expr<'a> {
        let lane = self.lane();
        let listed = |mask: u8, index: Expr<'a>| match mask {
            0xf => self.ir.truth(true),
            _ => self.ir.word(mask.into()).bit(index),
        };
        let mut writing =
            self.exec.get() & listed(dpp.rows, lane >> 4) & listed(dpp.banks, (lane >> 2) & 3);
        let value = if dpp.fetch_inactive {
            self.raw(register).binary(ir::Op::Shuffle, source)
        } else {
            self.shuffle_active(register, source)
        };
        if !dpp.bound_ctrl {
            let is_active = self.mask_bits(Operand::Sgpr(EXEC)).bit(source);
            writing = writing & exists & (is_active | i64::from(dpp.fetch_inactive));
        }
        self.writing.set(writing);
        if dpp.bound_ctrl {
            exists.select(value, 0)
        } else {
            value
        }
    }

    pub(super) fn permlane16(&self, inst: &Instruction, cross: bool) -> Lifted<Expr<'a>> {
        let [data, low, high] = inst.src.map(|source| source.operand);
        let lane = self.lane();
        let pick = match inst.opcode.src[2] {
            Ty::None => self.word(low),
            _ => lane.bit(3).select(self.word(high), self.word(low)) >> ((lane & 7) << 2),
        };
        let row = if cross { (lane ^ 16) & !15 } else { lane & !15 };
        let source = row | (pick & 15);
        Ok(self.read_other_lane(
            data,
            inst.dpp.ok_or(Unsupported)?,
            (source, self.ir.truth(true)),
        ))
    }

    fn uniform(&self, operand: Operand) -> Lifted<Expr<'a>> {
        if let Operand::Vgpr(_) = operand {
            Err(Unsupported)
        } else {
            Ok(self.word(operand))
        }
    }

    /// An inactive lane gives zero.
    fn shuffle_active(&self, register: Operand, source: Expr<'a>) -> Expr<'a> {
        self.exec
            .get()
            .select(self.word(register), 0)
            .binary(ir::Op::Shuffle, source)
    }

    /// The lane with this index among the 32 that a lane is in.
    fn within_32(&self, index: Expr<'a>) -> Expr<'a> {
        if self.size == 32 {
            index & 31
        } else {
            (self.lane() & 32) | (index & 31)
        }
    }

    /// `picks` holds an index of `bits` bits for each lane of a group.
    fn picked_lane(&self, picks: i64, bits: i64) -> Expr<'a> {
        let (lane, mask) = (self.lane(), (1 << bits) - 1);
        (lane & !mask) | ((lane.like(picks) >> ((lane & mask) * bits)) & mask)
    }

    fn swizzled_lane(&self, pattern: i64) -> Expr<'a> {
        let lane = self.lane();
        let [first, second, third] = [0, 5, 10].map(|shift| pattern >> shift & 31);
        match pattern {
            ..0x8000 => self.within_32(((lane & first) | second) ^ third),
            0x8000..0xc000 => self.picked_lane(pattern & 0xff, 2),
            0xc000..0xe000 => {
                let rotated = lane + if third & 1 == 0 { second } else { -second };
                self.within_32((lane & first) | (rotated & !first))
            }
            _ => {
                let reversed = lane.unary(ir::Op::BitReverse) >> 27;
                self.within_32((reversed >> i64::from(first.count_ones())) | (lane & first))
            }
        }
    }
}
