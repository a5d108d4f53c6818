//! The fields of the vector arithmetic encodings, with their SDWA and DPP extensions.

use super::{
    DecodeError, Decoded, Dpp, DppControl, Instruction, Operand, Reader, Select, Source,
    UnusedBits, VCC, Word,
};
use crate::ir::Layout;
use crate::isa::Table;
use crate::isa::operation::{Conversion, Op, Opcode, Ty, Writes};

// First-source codes which say that another word follows, and holds the source.
const DPP8: u32 = 233;
const DPP8_INACTIVE: u32 = 234;
const SDWA: u32 = 249;
const DPP16: u32 = 250;

const OMOD_EXPONENTS: [i8; 4] = [0, 1, 2, -1];

impl Reader<'_> {
    /// VOP1, VOP2 and VOPC.
    pub(super) fn short_vector(&mut self, word: Word) -> Decoded {
        let opcode = match word.bits(30, 25) {
            0x3f => self.opcode(Table::Vop1, word.bits(16, 9)),
            0x3e => self.opcode(Table::Vopc, word.bits(24, 17)),
            number => self.opcode(Table::Vop2, number),
        }?;
        let dst = match opcode.op {
            Op::Compare(..) => VCC.into(),
            _ => word.bits(24, 17),
        };
        let mut inst = self.two_sources(opcode, word, dst)?;
        if self.family.registers.has_half_vgprs {
            split_half_registers(&mut inst);
        }
        if !self.family.encodings.clears_high_half.is_empty() && word.bits(8, 0) != SDWA {
            inst.dst_unused = UnusedBits::Zeros;
        }
        Ok(inst)
    }

    pub(super) fn vopd(&mut self, first: Word) -> Decoded {
        let second = self.word()?;
        let dst = second.bits(31, 24);
        let opcode = self.opcode(Table::Vopd, first.bits(25, 22))?;
        let mut inst = self.two_sources(opcode, first, dst)?;
        let opcode = self.opcode(Table::Vopd, first.bits(21, 17))?;
        let other_dst = second.bits(23, 17) << 1 | !dst & 1;
        inst.second = Some(Box::new(self.two_sources(opcode, second, other_dst)?));
        Ok(inst)
    }

    pub(super) fn vop3(&mut self, first: Word) -> Decoded {
        let second = self.word()?;
        let number = first.bits(25, 16);
        let mut promotions = self.family.encodings.vop3_promotions.iter();
        let opcode = match promotions.find(|(_, numbers)| numbers.contains(&number)) {
            Some((table, numbers)) => self.opcode(*table, number - numbers.start),
            None => self.opcode(Table::Vop3, number),
        }?;
        let mut inst = self.three_sources(opcode, first, second)?;
        inst.omod = OMOD_EXPONENTS[second.bits(28, 27) as usize];
        match opcode.op {
            Op::VectorCarry(_) | Op::WideMad | Op::DivScale => {
                inst.carry = self.operand(first.bits(14, 8))?;
            }
            Op::Permlane16(_) => {
                inst.dpp = Some(every_row(
                    DppControl::Operands,
                    first.bit(12),
                    first.bit(11),
                ));
            }
            Op::BitTable => {
                let table = second.bits(28, 27) << 6 | first.bits(10, 8) << 3 | second.bits(31, 29);
                (inst.immediate, inst.omod) = (table as i32, 0);
                select_halves(&mut inst, first);
                inst.src.iter_mut().for_each(|source| source.neg = false);
            }
            _ => {
                for (source, index) in inst.src.iter_mut().zip(0..) {
                    source.abs = first.bit(8 + index);
                }
                select_halves(&mut inst, first);
                select_bytes(&mut inst, first);
            }
        }
        if self.family.encodings.clears_high_half.contains(&number) && !first.bit(14) {
            inst.dst_unused = UnusedBits::Zeros;
        }
        Ok(inst)
    }

    pub(super) fn vop3p(&mut self, first: Word) -> Decoded {
        let second = self.word()?;
        let opcode = self.opcode(Table::Vop3p, first.bits(22, 16))?;
        match (opcode.op, self.family.arithmetic.matrix_layouts[0]) {
            (Op::Matrix(product), Layout::Cdna) => {
                return self.mfma(opcode, product, [first, second]);
            }
            (Op::MatrixScales, _) => return self.scaled_mfma([first, second]),
            _ => {}
        }
        let mut inst = self.three_sources(opcode, first, second)?;
        if let Op::AccumulatorMove(..) = opcode.op {
            return Ok(inst);
        }
        let upper = [second.bit(27), second.bit(28), first.bit(14)];
        for ((source, upper), index) in inst.src.iter_mut().zip(upper).zip(0..) {
            let lower = Select::Half(first.bit(11 + index).into());
            if let Op::Mix(..) = opcode.op {
                source.select = if upper { lower } else { Select::Whole };
                source.abs = first.bit(8 + index);
            } else {
                source.select = lower;
                source.upper_select = Select::Half(upper.into());
                source.upper_neg = first.bit(8 + index);
            }
        }
        // An addend has no upper half to negate.
        if opcode.op.dot_elements().is_some() || matches!(opcode.op, Op::Matrix(_)) {
            inst.src[2].abs = inst.src[2].upper_neg;
        }
        Ok(inst)
    }

    fn with_destination(&mut self, opcode: &'static Opcode, code: u32) -> Decoded {
        let mut inst = Instruction::new(opcode);
        inst.dst = match opcode.op {
            Op::Compare(_, Writes::Exec) => Operand::Null,
            Op::Compare(..) | Op::ReadFirstLane | Op::ReadLane | Op::Scalar(..) => {
                self.operand(code & 0x7f)?
            }
            Op::AccumulatorMove(_, acc) => Operand::Vgpr(code as u16).accumulator_if(acc),
            _ if opcode.dst == Ty::None => Operand::Null,
            _ => Operand::Vgpr(code as u16),
        };
        Ok(inst)
    }

    fn two_sources(&mut self, opcode: &'static Opcode, word: Word, dst: u32) -> Decoded {
        let mut inst = self.with_destination(opcode, dst)?;
        if opcode.src[1] != Ty::None {
            inst.src[1] = word.vgpr(9).into();
        }
        if let Op::VectorCarry(_) = opcode.op {
            inst.carry = Operand::Sgpr(VCC);
        }
        match word.bits(8, 0) {
            SDWA if self.family.encodings.has_sdwa => self.sdwa(word, &mut inst)?,
            code => {
                if let Some(extension) = self.first_source(code, &mut inst)? {
                    for (source, low) in inst.src.iter_mut().zip([20, 22]) {
                        (source.neg, source.abs) = (extension.bit(low), extension.bit(low + 1));
                        source.upper_neg = source.neg;
                    }
                }
            }
        }
        if opcode.src[2] == Ty::Mask {
            inst.src[2] = Operand::Sgpr(VCC).into();
        }
        self.implied_source(&mut inst)?;
        Ok(inst)
    }

    fn three_sources(&mut self, opcode: &'static Opcode, first: Word, second: Word) -> Decoded {
        let mut inst = self.with_destination(opcode, first.bits(7, 0))?;
        inst.clamp = first.bit(15);
        self.first_source(second.bits(8, 0), &mut inst)?;
        for (index, low) in [(1, 9), (2, 18)] {
            if opcode.src[index] != Ty::None {
                inst.src[index] = self.operand(second.bits(low + 8, low))?.into();
            }
        }
        self.implied_source(&mut inst)?;
        for (source, index) in inst.src.iter_mut().zip(0..) {
            source.neg = second.bit(29 + index);
            source.upper_neg = source.neg;
        }
        Ok(inst)
    }

    /// Returns the extension word, if it is one that has modifiers.
    fn first_source(&mut self, code: u32, inst: &mut Instruction) -> Decoded<Option<Word>> {
        if !matches!(code, DPP8 | DPP8_INACTIVE | DPP16) {
            if inst.opcode.src[0] != Ty::None {
                let acc = matches!(inst.opcode.op, Op::AccumulatorMove(true, _));
                inst.src[0] = self.operand(code)?.accumulator_if(acc).into();
            }
            return Ok(None);
        }
        let word = self.word()?;
        inst.src[0] = word.vgpr(0).into();
        if code != DPP16 {
            inst.dpp = Some(every_row(
                DppControl::Octet(word.bits(31, 8)),
                true,
                code == DPP8_INACTIVE,
            ));
            return Ok(None);
        }
        let amount = word.bits(11, 8) as u8;
        let lanes = match word.bits(16, 8) {
            control @ 0..=0xff => DppControl::Quad(control as u8),
            0x101..=0x10f => DppControl::Shift(amount as i8),
            0x111..=0x11f => DppControl::Shift(-(amount as i8)),
            0x121..=0x12f => DppControl::RotateRight(amount),
            0x130 => DppControl::WaveShift(1),
            0x134 => DppControl::WaveRotate(1),
            0x138 => DppControl::WaveShift(-1),
            0x13c => DppControl::WaveRotate(-1),
            0x140 => DppControl::Xor(15),
            0x141 => DppControl::Xor(7),
            0x142 => DppControl::Broadcast15,
            0x143 => DppControl::Broadcast31,
            0x150..=0x15f => DppControl::Share(amount),
            0x160..=0x16f => DppControl::Xor(amount),
            control => return Err(DecodeError::Operand(control)),
        };
        inst.dpp = Some(Dpp {
            lanes,
            rows: word.bits(31, 28) as u8,
            banks: word.bits(27, 24) as u8,
            bound_ctrl: word.bit(19),
            fetch_inactive: word.bit(18),
        });
        Ok(Some(word))
    }

    fn sdwa(&mut self, first: Word, inst: &mut Instruction) -> Decoded<()> {
        let word = self.word()?;
        for (index, code, low) in [(0, word.bits(7, 0), 16), (1, first.bits(16, 9), 24)] {
            if inst.opcode.src[index] == Ty::None {
                continue;
            }
            let operand = self.operand(if word.bit(low + 7) { code } else { code + 256 })?;
            inst.src[index] = Source {
                select: select(word.bits(low + 2, low))?,
                sign_extend: word.bit(low + 3),
                neg: word.bit(low + 4),
                abs: word.bit(low + 5),
                ..operand.into()
            };
        }
        match inst.opcode.op {
            Op::Compare(_, Writes::Destination | Writes::Both) if word.bit(15) => {
                inst.dst = self.operand(word.bits(14, 8))?;
            }
            Op::Compare(..) | Op::Unpack(_) => {}
            _ => {
                inst.dst_select = select(word.bits(10, 8))?;
                inst.dst_unused = match word.bits(12, 11) {
                    0 => UnusedBits::Zeros,
                    1 => UnusedBits::Sign,
                    _ => UnusedBits::Preserve,
                };
                inst.clamp = word.bit(13);
                inst.omod = OMOD_EXPONENTS[word.bits(15, 14) as usize];
            }
        }
        Ok(())
    }
}

/// VOP3's OPSEL has a bit for each source, and then one for the destination.
fn select_halves(inst: &mut Instruction, first: Word) {
    for ((source, ty), index) in inst.src.iter_mut().zip(inst.opcode.src).zip(0..) {
        if ty.bytes() == 2 && first.bit(11 + index) {
            source.select = Select::Half(1);
        }
    }
    if inst.opcode.dst.bytes() == 2 && first.bit(14) {
        inst.dst_select = Select::Half(1);
    }
}

/// A conversion takes two bits of OPSEL to name a byte.
fn select_bytes(inst: &mut Instruction, first: Word) {
    let is_byte = |conversion: Conversion| conversion.narrow_bits() == 8;
    match inst.opcode.op {
        Op::Pack(it) if is_byte(it) => inst.dst_select = Select::Byte(first.bits(14, 13) as u8),
        Op::Unpack(it) if is_byte(it) => {
            let byte = first.bits(12, 11) as u8;
            let reversed = byte >> 1 | (byte & 1) << 1;
            inst.src[0].select = Select::Byte(if it.is_scaled { byte } else { reversed });
        }
        _ => {}
    }
}

fn every_row(lanes: DppControl, bound_ctrl: bool, fetch_inactive: bool) -> Dpp {
    Dpp {
        lanes,
        rows: 0xf,
        banks: 0xf,
        bound_ctrl,
        fetch_inactive,
    }
}

fn select(code: u32) -> Decoded<Select> {
    match code {
        0..4 => Ok(Select::Byte(code as u8)),
        4..6 => Ok(Select::Half(code as u8 - 4)),
        6 => Ok(Select::Whole),
        _ => Err(DecodeError::Operand(code)),
    }
}

/// The top bit of a 16-bit operand's register picks the half.
fn split_half_registers(inst: &mut Instruction) {
    if let Op::PackedAccumulate(_) = inst.opcode.op {
        return;
    }
    let split = |ty: Ty, operand: &mut Operand, select: &mut Select| {
        if let (2, Operand::Vgpr(index @ 128..)) = (ty.bytes(), *operand) {
            (*operand, *select) = (Operand::Vgpr(index - 128), Select::Half(1));
        }
    };
    split(inst.opcode.dst, &mut inst.dst, &mut inst.dst_select);
    for (source, ty) in inst.src.iter_mut().zip(inst.opcode.src) {
        split(ty, &mut source.operand, &mut source.select);
    }
}
