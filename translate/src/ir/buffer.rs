//! Addressing through a buffer descriptor, with RDNA's range checks.

/// How many operands a [`BufferOperands`] stands for.
pub const BUFFER_OPERANDS: usize = 8;

/// Fields of a descriptor's last word, each as its first bit and its width.
pub mod flags {
    /// Zero if nothing is bound.
    pub const FORMAT: (u32, u32) = (12, 7);
    /// Log2 of how many records a swizzled buffer interleaves, less three.
    pub const INDEX_STRIDE: (u32, u32) = (21, 2);
    /// The lane's number is added to the index, and the buffer is bound whatever its format.
    pub const ADD_TID_ENABLE: (u32, u32) = (23, 1);
    pub const OOB_SELECT: (u32, u32) = (28, 2);
    /// Zero for a buffer.
    pub const TYPE: (u32, u32) = (30, 2);

    // The values of OOB_SELECT.
    pub const CHECK_INDEX_AND_OFFSET: u32 = 0;
    pub const CHECK_INDEX: u32 = 1;
    pub const CHECK_NOT_EMPTY: u32 = 2;
    pub const CHECK_RAW: u32 = 3;
}

/// The fields of a descriptor, and a lane's position in its buffer. All but `base` are `I32`.
#[derive(Clone, Copy)]
pub struct BufferOperands<T> {
    pub base: T,
    pub stride: T,
    pub records: T,
    /// Zero, or log2 of the swizzled element's size in bytes, less one.
    pub swizzle: T,
    /// The descriptor's [last word](flags).
    pub flags: T,
    /// With the lane's number, if the descriptor adds that.
    pub index: T,
    pub offset: T,
    /// It is never swizzled.
    pub scalar_offset: T,
}

impl<T: Copy> BufferOperands<T> {
    /// The buffer at the start of `operands`, and those that follow it.
    pub fn split(operands: &[T]) -> Option<(Self, &[T])> {
        let (
            &[
                base,
                stride,
                records,
                swizzle,
                flags,
                index,
                offset,
                scalar_offset,
            ],
            rest,
        ) = operands.split_first_chunk()?;
        let buffer = BufferOperands {
            base,
            stride,
            records,
            swizzle,
            flags,
            index,
            offset,
            scalar_offset,
        };
        Some((buffer, rest))
    }

    pub fn to_array(self) -> [T; BUFFER_OPERANDS] {
        [
            self.base,
            self.stride,
            self.records,
            self.swizzle,
            self.flags,
            self.index,
            self.offset,
            self.scalar_offset,
        ]
    }
}

/// The meaning for one lane, given its operands' bits.
impl BufferOperands<u64> {
    fn flag(&self, (offset, width): (u32, u32)) -> u32 {
        self.flags as u32 >> offset & ((1 << width) - 1)
    }

    pub fn address(&self) -> u64 {
        let within = if self.swizzle == 0 {
            self.index * self.stride + self.offset
        } else {
            let (element, group) = (2 << (self.swizzle & 3), 8 << self.flag(flags::INDEX_STRIDE));
            let row = self.index / group * self.stride + self.offset / element * element;
            (row.wrapping_mul(group))
                .wrapping_add(self.index % group * element + self.offset % element)
        };
        (self.base.wrapping_add(self.scalar_offset)).wrapping_add(within)
    }

    /// Whether the `bytes` from the address on are all in range.
    pub fn contains(&self, bytes: u64) -> bool {
        let is_bound = self.flag(flags::TYPE) == 0
            && (self.flag(flags::FORMAT) != 0 || self.flag(flags::ADD_TID_ENABLE) != 0);
        let is_in_record = |records| self.index < records && self.offset + bytes <= self.stride;
        let remaining = self.records.saturating_sub(self.scalar_offset);
        is_bound
            && match self.flag(flags::OOB_SELECT) {
                flags::CHECK_INDEX_AND_OFFSET => is_in_record(self.records),
                flags::CHECK_NOT_EMPTY => self.records != 0,
                flags::CHECK_RAW if self.swizzle != 0 && self.stride != 0 => {
                    is_in_record(remaining)
                }
                flags::CHECK_RAW => self.offset + bytes <= remaining,
                _ => self.index < self.records,
            }
    }
}
