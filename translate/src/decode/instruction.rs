//! A decoded instruction.

use crate::isa::operation::Opcode;

pub(crate) const VCC: u16 = 106;
pub(crate) const TTMP0: u16 = 108;
pub(crate) const M0: u16 = 124;
pub(crate) const EXEC: u16 = 126;
/// The accumulation registers are numbered after the other vector registers.
pub(crate) const FIRST_AGPR: u16 = 256;

/// One machine instruction. It displays much as an assembler would write it.
#[derive(Clone, Debug)]
pub struct Instruction {
    pub(crate) opcode: &'static Opcode,
    pub(crate) size: u8,
    pub(crate) dst: Operand,
    /// Where a vector instruction's carries go.
    pub(crate) carry: Operand,
    pub(crate) src: [Source; 3],
    /// A branch's distance in words, a memory offset, or whatever else the opcode takes.
    pub(crate) immediate: i32,
    /// The part of the destination that is written, and what becomes of the rest.
    pub(crate) dst_select: Select,
    pub(crate) dst_unused: UnusedBits,
    pub(crate) clamp: bool,
    /// A float result is multiplied by two to this power.
    pub(crate) omod: i8,
    pub(crate) dpp: Option<Dpp>,
    pub(crate) address: Address,
    /// A load goes past the caches.
    pub(crate) coherent: bool,
    /// A cache operation concerns only the workgroup.
    pub(crate) is_local: bool,
    /// A load's data goes to shared memory, at M0, and not to registers.
    pub(crate) to_shared: bool,
    pub(crate) mfma: Option<Box<Mfma>>,
    /// The other half of a dual-issue instruction.
    pub(crate) second: Option<Box<Instruction>>,
}

impl Instruction {
    pub(super) fn new(opcode: &'static Opcode) -> Self {
        Instruction {
            opcode,
            size: 0,
            dst: Operand::Null,
            carry: Operand::Null,
            src: [Operand::Null.into(); 3],
            immediate: 0,
            dst_select: Select::Whole,
            dst_unused: UnusedBits::Preserve,
            clamp: false,
            omod: 0,
            dpp: None,
            address: Address::None,
            coherent: false,
            is_local: false,
            to_shared: false,
            mfma: None,
            second: None,
        }
    }

    /// Its length in bytes.
    pub fn size(&self) -> usize {
        self.size.into()
    }

    /// Its immediate field: an offset, or the counts of a wait.
    pub fn immediate(&self) -> i32 {
        self.immediate
    }
}

/// The fields that only an MFMA has. What they mean depends on the opcode.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Mfma {
    pub cbsz: u8,
    pub abid: u8,
    pub blgp: u8,
    /// For A and for B.
    pub scales: Option<[Source; 2]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operand {
    /// Reads as zero, and drops what is written.
    Null,
    /// Includes [`VCC`], [`M0`] and [`EXEC`].
    Sgpr(u16),
    /// Includes those from [`FIRST_AGPR`] on.
    Vgpr(u16),
    /// Sign-extended to the operand's width, even for a float.
    Integer(i32),
    /// An index into ±0.5, ±1, ±2, ±4 and 1/2π.
    Float(u8),
    Literal(u32),
    Aperture {
        private: bool,
        limit: bool,
    },
    VccIsZero,
    ExecIsZero,
    Scc,
}

impl Operand {
    /// The register `count` after this one.
    pub(crate) fn plus(self, count: u16) -> Self {
        match self {
            Self::Sgpr(index) => Self::Sgpr(index + count),
            Self::Vgpr(index) => Self::Vgpr(index + count),
            other => other,
        }
    }

    /// The accumulation register that has this vector register's number, if `acc` says so.
    pub(super) fn accumulator_if(self, acc: bool) -> Self {
        match self {
            Self::Vgpr(index) if acc => Self::Vgpr(FIRST_AGPR + index),
            other => other,
        }
    }

    /// Its value, if it is an integer in the instruction itself.
    pub(crate) fn constant(self) -> Option<i64> {
        match self {
            Self::Integer(value) => Some(value.into()),
            Self::Literal(bits) => Some((bits as i32).into()),
            _ => None,
        }
    }
}

/// An operand with its input modifiers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Source {
    pub operand: Operand,
    pub select: Select,
    /// Whether the selected part is extended with its sign.
    pub sign_extend: bool,
    pub abs: bool,
    pub neg: bool,
    /// The half that the upper of two packed operations reads, and whether it negates that.
    pub upper_select: Select,
    pub upper_neg: bool,
}

impl From<Operand> for Source {
    fn from(operand: Operand) -> Self {
        Source {
            operand,
            select: Select::Whole,
            sign_extend: false,
            abs: false,
            neg: false,
            upper_select: Select::Half(1),
            upper_neg: false,
        }
    }
}

/// A part of a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Select {
    Byte(u8),
    Half(u8),
    Whole,
}

impl Select {
    /// Its first bit and its width.
    pub(crate) fn field(self) -> (u32, u32) {
        match self {
            Self::Byte(index) => (8 * u32::from(index), 8),
            Self::Half(index) => (16 * u32::from(index), 16),
            Self::Whole => (0, 32),
        }
    }
}

/// SDWA's `dst_unused`: what becomes of the bits of a destination that are not written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum UnusedBits {
    Zeros,
    Sign,
    Preserve,
}

/// The first source comes from another lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Dpp {
    pub lanes: DppControl,
    /// The rows of 16 lanes, and the banks of 4 lanes in each, that write their result.
    pub rows: u8,
    pub banks: u8,
    /// A lane with nothing to read gets zero, instead of being disabled.
    pub bound_ctrl: bool,
    pub fetch_inactive: bool,
}

/// Which lane each lane reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DppControl {
    /// Two bits for each lane of a quad.
    Quad(u8),
    /// Three bits for each of eight lanes.
    Octet(u32),
    /// This far up the row, if that is still in it.
    Shift(i8),
    RotateRight(u8),
    Share(u8),
    Xor(u8),
    /// This far up the wave, if that is still in it.
    WaveShift(i8),
    WaveRotate(i8),
    /// The last lane of the row before.
    Broadcast15,
    /// Lane 31, for the lanes after it.
    Broadcast31,
    /// Two operands hold four bits for each lane of a row.
    Operands,
}

/// Where a memory instruction's address comes from, besides its immediate offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Address {
    None,
    /// A pointer or a buffer descriptor, and an offset.
    Scalar {
        base: Operand,
        offset: Operand,
    },
    Shared(Operand),
    /// The global data share, which compute queues are not given.
    GlobalDataShare(Operand),
    Flat(Operand),
    /// `vector` is the whole pointer if `base` is null, and otherwise an unsigned offset.
    Global {
        base: Operand,
        vector: Operand,
    },
    Scratch {
        base: Operand,
        vector: Operand,
    },
    Buffer {
        descriptor: Operand,
        index: Operand,
        vector: Operand,
        offset: Operand,
    },
    Image(super::image::ImageOperands),
}
