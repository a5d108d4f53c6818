//! The fields of CDNA's matrix instructions.

use super::{DecodeError, Decoded, Instruction, Mfma, Operand, Reader, Select, Source, Word};
use crate::isa::Table;
use crate::isa::operation::{Op, Opcode, Product};

impl Reader<'_> {
    pub(super) fn mfma(
        &mut self,
        opcode: &'static Opcode,
        product: Product,
        [first, second]: [Word; 2],
    ) -> Decoded {
        let acc_cd = self.family.encodings.acc_cd;
        let acc_cd = acc_cd.is_none_or(|field| field.is_set_in(first.0.into()));
        let mut inst = Instruction::new(opcode);
        inst.dst = first.vgpr(0).accumulator_if(acc_cd);
        let in_accumulators = [second.bit(27), second.bit(28), acc_cd && !product.is_sparse];
        for ((source, acc), low) in inst.src.iter_mut().zip(in_accumulators).zip([0, 9, 18]) {
            let operand = self.operand(second.bits(low + 8, low))?;
            *source = operand.accumulator_if(acc).into();
        }
        inst.mfma = Some(Box::new(Mfma {
            cbsz: first.bits(10, 8) as u8,
            abid: first.bits(14, 11) as u8,
            blgp: second.bits(31, 29) as u8,
            scales: None,
        }));
        Ok(inst)
    }

    /// The two words that name the scales, and the MFMA after them, are one instruction.
    pub(super) fn scaled_mfma(&mut self, [first, second]: [Word; 2]) -> Decoded {
        let words = [self.word()?, self.word()?];
        let opcode = self.opcode(Table::Vop3p, words[0].bits(22, 16))?;
        let (Op::Matrix(product), true) = (opcode.op, words[0].0 >> 23 == first.0 >> 23) else {
            return Err(DecodeError::Encoding(first.0));
        };
        let mut inst = self.mfma(opcode, product, words)?;
        let mut scales = [Source::from(Operand::Null); 2];
        for (scale, index) in scales.iter_mut().zip(0..) {
            let byte = u8::from(first.bit(11 + index)) | u8::from(second.bit(27 + index)) << 1;
            scale.operand = self.operand(second.bits(9 * index + 8, 9 * index))?;
            scale.select = Select::Byte(byte);
        }
        if let Some(mfma) = &mut inst.mfma {
            mfma.scales = Some(scales);
        }
        Ok(inst)
    }
}
