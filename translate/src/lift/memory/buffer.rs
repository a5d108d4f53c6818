//! Reads a buffer descriptor, and a lane's position in the buffer.

use ironstone_code_object::image::GFX10_FORMAT_BIT;

use crate::decode::{Address, Instruction, Operand};
use crate::ir::buffer::flags;
use crate::ir::{BufferOperands, Op};
use crate::isa::GFX10;
use crate::isa::encoding::Field;
use crate::lift::expr::Expr;
use crate::lift::{Lifted, Unsupported, Wave};

/// The last word of a descriptor that is bound, and whose range is a number of bytes.
const RAW_FLAGS: u32 = flags::CHECK_RAW << flags::OOB_SELECT.0 | 1 << flags::FORMAT.0;

impl<'a> Wave<'a> {
    pub(in crate::lift) fn buffer_operands(
        &self,
        inst: &Instruction,
    ) -> Lifted<BufferOperands<Expr<'a>>> {
        let with_immediate = |operand| self.word(operand) + i64::from(inst.immediate);
        match inst.address {
            // The scalar unit sees bytes, whatever the flags say.
            Address::Scalar { base, offset } => {
                let (buffer, zero) = (self.start_of_buffer(base), self.ir.word(0));
                let stride = buffer.stride.binary(Op::MaxU, 1);
                let size = buffer.records.widen(false) * stride.widen(false);
                Ok(BufferOperands {
                    stride: zero,
                    records: size.low().unless(size.high().ne(0), -1),
                    swizzle: zero,
                    flags: self.ir.word(RAW_FLAGS),
                    offset: with_immediate(offset),
                    ..buffer
                })
            }
            Address::Buffer {
                descriptor,
                index,
                vector,
                offset,
            } => {
                let buffer = self.start_of_buffer(descriptor);
                let adds_lane = buffer.flags.bit(i64::from(flags::ADD_TID_ENABLE.0));
                let flags = match self.code.family.memory.has_oob_select {
                    true => buffer.flags,
                    false => with_implied_check(&buffer, adds_lane, index != Operand::Null),
                };
                Ok(BufferOperands {
                    flags,
                    index: self.word(index) + adds_lane.select(self.lane(), 0),
                    offset: with_immediate(vector),
                    scalar_offset: self.word(offset),
                    ..buffer
                })
            }
            _ => Err(Unsupported),
        }
    }

    /// The format of a buffer's elements, by its number in gfx10.3.
    pub(in crate::lift) fn buffer_format(&self, first: Operand) -> Expr<'a> {
        let words = [0, 1, 2, 3].map(|at| self.word(first.plus(at)));
        let (model, flags) = (&self.code.family.memory, words[3]);
        let own = field_of(words, model.buffer_format);
        let number = model
            .format_offsets
            .iter()
            .fold(own, |number, &(from, offset)| {
                number.unless(own.ge(i64::from(from)), own + i64::from(offset))
            });
        let gfx10_number = field_of(words, GFX10.memory.buffer_format);
        number
            .unless(flags.bit(i64::from(GFX10_FORMAT_BIT)), gfx10_number)
            .unless(flags.bit(31), 0)
    }

    fn start_of_buffer(&self, descriptor: Operand) -> BufferOperands<Expr<'a>> {
        let words = [0, 1, 2, 3].map(|at| self.word(descriptor.plus(at)));
        let ([low, high, records, flags], zero) = (words, self.ir.word(0));
        BufferOperands {
            base: low.pack(high.field(0, 16, false)),
            stride: high.field(16, 14, false),
            records,
            swizzle: field_of(words, self.code.family.memory.buffer_swizzle),
            flags,
            index: zero,
            offset: zero,
            scalar_offset: zero,
        }
    }
}

/// The flags of a descriptor that asks for the range check which GCN takes from the instruction.
fn with_implied_check<'a>(
    buffer: &BufferOperands<Expr<'a>>,
    adds_lane: Expr<'a>,
    has_index: bool,
) -> Expr<'a> {
    let ir = adds_lane.ir;
    let check = match has_index {
        true => {
            (buffer.stride.eq(0)).select(ir.word(flags::CHECK_RAW), ir.word(flags::CHECK_INDEX))
        }
        false => adds_lane.select(ir.word(flags::CHECK_NOT_EMPTY), ir.word(flags::CHECK_RAW)),
    };
    let first = i64::from(flags::OOB_SELECT.0);
    (buffer.flags & !(3 << first)) | (check << first)
}

fn field_of(words: [Expr; 4], field: Field) -> Expr {
    let first = field.first_bit();
    words[first as usize / 32].field(first % 32, field.width(), false)
}
