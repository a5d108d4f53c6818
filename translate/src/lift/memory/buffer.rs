//! Reads a buffer descriptor: where each lane's access goes, and how much of it is in range.

use ironstone_code_object::image::GFX10_FORMAT_BIT;

use crate::decode::{Address, Instruction, Operand};
use crate::ir::Op;
use crate::isa::GFX10;
use crate::isa::encoding::Field;
use crate::lift::expr::{Expr, Term};
use crate::lift::{Lifted, Unsupported, Wave};

// The values of OOB_SELECT. With the fourth, 1, only the index is checked.
const CHECK_INDEX_AND_OFFSET: i64 = 0;
const CHECK_NOT_EMPTY: i64 = 2;
const CHECK_RAW: i64 = 3;

/// Where one instruction accesses a buffer.
#[derive(Clone, Copy)]
pub(in crate::lift) struct BufferAccess<'a> {
    pub address: Expr<'a>,
    pub range: Range<'a>,
}

/// Which bytes of an access are in range. The others read as zero, and are not written.
#[derive(Clone, Copy)]
pub(in crate::lift) struct Range<'a> {
    /// The descriptor is bound, and has a record with the lane's index.
    has_record: Expr<'a>,
    checks_offset: Expr<'a>,
    offset: Expr<'a>,
    limit: Expr<'a>,
    /// How far into a wide access this part is. Unlike the offset, that does not wrap.
    skipped: i64,
}

impl<'a> Range<'a> {
    pub fn plus(self, bytes: i64) -> Self {
        Range {
            skipped: self.skipped + bytes,
            ..self
        }
    }

    /// Whether all of the next `bytes` are in range.
    pub fn holds(self, bytes: impl Term<'a>) -> Expr<'a> {
        let last = self.limit.like(bytes) + (self.skipped - 1);
        let fits = self.offset.lt(saturating_sub(self.limit, last));
        self.has_record & (fits | !self.checks_offset)
    }
}

struct Descriptor<'a> {
    base: Expr<'a>,
    stride: Expr<'a>,
    records: Expr<'a>,
    /// Zero, or log2 of the element size in bytes, less one.
    swizzle: Expr<'a>,
    flags: Expr<'a>,
}

impl<'a> Wave<'a> {
    pub(in crate::lift) fn buffer_access(&self, inst: &Instruction) -> Lifted<BufferAccess<'a>> {
        let with_immediate = |operand| self.word(operand) + i64::from(inst.immediate);
        match inst.address {
            Address::Scalar { base, offset } => {
                Ok(self.buffer(base).scalar_access(with_immediate(offset)))
            }
            Address::Buffer {
                descriptor,
                index,
                vector,
                offset,
            } => Ok(self.vector_access(
                &self.buffer(descriptor),
                index,
                with_immediate(vector),
                self.word(offset),
            )),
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

    fn buffer(&self, first: Operand) -> Descriptor<'a> {
        let words = [0, 1, 2, 3].map(|at| self.word(first.plus(at)));
        let [low, high, records, flags] = words;
        Descriptor {
            base: low.pack(high.field(0, 16, false)),
            stride: high.field(16, 14, false),
            records,
            swizzle: field_of(words, self.code.family.memory.buffer_swizzle),
            flags,
        }
    }

    fn vector_access(
        &self,
        buffer: &Descriptor<'a>,
        index: Operand,
        offset: Expr<'a>,
        scalar_offset: Expr<'a>,
    ) -> BufferAccess<'a> {
        let &Descriptor { stride, flags, .. } = buffer;
        let (adds_lane, mode) = (flags.bit(23), flags.field(28, 2, false));
        // The swizzle bits share a word with the address, and so are seldom constant. Without an
        // index there are no records to interleave, and the address stays plainly linear.
        let is_swizzled = buffer.swizzle.ne(0) & (adds_lane | i64::from(index != Operand::Null));
        let index = self.word(index) + adds_lane.select(self.lane(), 0);
        let linear = index.widen(false) * stride.widen(false) + offset.widen(false);
        let within = match is_swizzled.constant() {
            Some(0) => linear,
            _ => is_swizzled.select(buffer.swizzled(index, offset), linear),
        };

        let is_raw = mode.eq(CHECK_RAW);
        let records = saturating_sub(buffer.records, is_raw.select(scalar_offset, 0));
        let counts_bytes = is_raw & !(is_swizzled & stride.ne(0));
        let checked_index = index.unless(mode.eq(CHECK_NOT_EMPTY), 0);
        let is_bound = (flags.field(12, 7, false).ne(0) | adds_lane) & (flags >> 30).eq(0);
        BufferAccess {
            address: buffer.base + scalar_offset.widen(false) + within,
            range: Range {
                has_record: is_bound & (counts_bytes | checked_index.lt(records)),
                checks_offset: is_raw | mode.eq(CHECK_INDEX_AND_OFFSET),
                offset,
                limit: counts_bytes.select(records, stride),
                skipped: 0,
            },
        }
    }
}

impl<'a> Descriptor<'a> {
    /// The scalar unit sees bytes, whatever the flags say.
    fn scalar_access(&self, offset: Expr<'a>) -> BufferAccess<'a> {
        let size = self.records.widen(false) * self.stride.binary(Op::MaxU, 1).widen(false);
        let always = offset.ir.truth(true);
        BufferAccess {
            address: self.base + offset.widen(false),
            range: Range {
                has_record: always,
                checks_offset: always,
                offset,
                limit: size.low().unless(size.high().ne(0), -1),
                skipped: 0,
            },
        }
    }

    /// Groups of 8 to 64 records are interleaved, an element at a time.
    fn swizzled(&self, index: Expr<'a>, offset: Expr<'a>) -> Expr<'a> {
        let (element_log, group_log) = (self.swizzle + 1, self.flags.field(21, 2, false) + 3);
        let below = |value: Expr<'a>, log| value & ((value.like(1) << log) - 1);
        let (in_group, in_element) = (below(index, group_log), below(offset, element_log));
        let group = (index - in_group).widen(false) * self.stride.widen(false);
        let row = (offset - in_element).widen(false) << group_log;
        group + row + ((in_group << element_log) + in_element).widen(false)
    }
}

fn field_of(words: [Expr; 4], field: Field) -> Expr {
    let first = field.first_bit();
    words[first as usize / 32].field(first % 32, field.width(), false)
}

fn saturating_sub<'a>(value: Expr<'a>, less: Expr<'a>) -> Expr<'a> {
    match less.constant() {
        Some(0) => value,
        _ => value.binary(Op::MaxU, less) - less,
    }
}
