//! The image encoding, and what the opcodes that convert texels do.

use super::opcode::{Op, Ty};
use super::tables::Table;
use super::{Address, DecodeError, Decoded, Family, Operand, Reader, Word};

/// Three coordinates, each with two gradients.
const MAX_ADDRESS_WORDS: usize = 9;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ImageOp {
    Read(Level),
    Write(Level),
    Sample(Level),
    /// One component of each of the four texels that a bilinear sample would blend.
    Gather(Level),
    Size,
    /// This many components of a buffer's element.
    ReadElement(u8, Packing),
    WriteElement(u8, Packing),
}

/// How an instruction chooses its mipmap level.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Level {
    First,
    /// By an operand after the coordinates.
    Given,
    /// By operands before the coordinates.
    Gradients,
    HalfGradients,
}

/// How components lie in registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Packing {
    Words,
    /// Two to a register.
    Halves,
    HighHalf,
}

/// The coordinates that an instruction has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shape {
    Line,
    Plane,
    Volume,
    Cube,
    LineArray,
    PlaneArray,
}

impl Shape {
    /// How many coordinates are filtered.
    pub(crate) fn axes(self) -> usize {
        match self {
            Self::Line | Self::LineArray => 1,
            Self::Plane | Self::PlaneArray | Self::Cube => 2,
            Self::Volume => 3,
        }
    }

    pub(crate) fn has_layers(self) -> bool {
        matches!(self, Self::Cube | Self::LineArray | Self::PlaneArray)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ImageOperands {
    pub resource: u8,
    pub sampler: u8,
    /// The vector registers that would hold the address, if it were as long as any can be.
    pub address: [u8; MAX_ADDRESS_WORDS],
    pub shape: Shape,
    /// One bit for each component that is moved.
    pub components: u8,
    pub packing: Packing,
    pub half_address: bool,
    pub unnormalized: bool,
}

impl ImageOperands {
    /// The first register of the address and of each descriptor.
    pub(super) fn listed(&self, op: Op) -> Vec<Operand> {
        let mut operands = vec![
            Operand::Vgpr(self.address[0].into()),
            Operand::Sgpr(self.resource.into()),
        ];
        if let Op::Image(ImageOp::Sample(_) | ImageOp::Gather(_)) = op {
            operands.push(Operand::Sgpr(self.sampler.into()));
        }
        operands
    }
}

impl Reader<'_> {
    pub(super) fn image(&mut self, first: Word) -> Decoded {
        let second = self.word()?;
        let by_family = |gfx10: u32, gfx11: u32| match self.family {
            Family::Gfx10 => gfx10,
            Family::Gfx11 => gfx11,
        };
        let number = by_family(
            first.bits(24, 18) | first.bits(0, 0) << 7,
            first.bits(25, 18),
        );
        let more_words = by_family(first.bits(2, 1), first.bits(0, 0));
        let dimension = by_family(first.bits(5, 3), first.bits(4, 2));
        let sampler = by_family(second.bits(25, 21), second.bits(30, 26));
        let unnormalized = first.bit(by_family(12, 7));
        let glc = first.bit(by_family(13, 14));
        let half_address = by_family(second.bits(30, 30), first.bits(16, 16)) != 0;
        let half_data = by_family(second.bits(31, 31), first.bits(17, 17)) != 0;
        let is_sparse = by_family(first.bits(17, 16), second.bits(22, 21)) != 0;
        let has_short_descriptor = first.bit(15);

        let mut address = vec![second.0 as u8];
        for _ in 0..more_words {
            address.extend(self.word()?.0.to_le_bytes());
        }
        // The last register that is named starts a tuple with the rest.
        let last = address.len() - 1;
        let address = std::array::from_fn(|index| {
            address[index.min(last)].wrapping_add(index.saturating_sub(last) as u8)
        });

        use Shape::*;
        let opcode = self.opcode(Table::Image, number)?;
        let shape = [Line, Plane, Volume, Cube, LineArray, PlaneArray]
            .get(dimension as usize)
            .filter(|_| !is_sparse && !has_short_descriptor)
            .ok_or(DecodeError::Encoding(first.0))?;
        let data = second.vgpr(8);
        let mut inst = super::memory::vector_memory(opcode, data, data, glc);
        let components = first.bits(11, 8) as u8;
        let atomic_words = if opcode.src[1] == Ty::None { 0b1 } else { 0b11 };
        if matches!(opcode.op, Op::Atomic(_)) && components != atomic_words {
            return Err(DecodeError::Encoding(first.0));
        }
        inst.address = Address::Image(ImageOperands {
            resource: (second.bits(20, 16) << 2) as u8,
            sampler: (sampler << 2) as u8,
            address,
            shape: *shape,
            components,
            packing: if half_data {
                Packing::Halves
            } else {
                Packing::Words
            },
            half_address,
            unnormalized,
        });
        Ok(inst)
    }
}
