//! The image encoding.

use super::{Address, DecodeError, Decoded, Operand, Reader, Word, vgpr};
use crate::isa::Table;
use crate::isa::encoding::Mimg;
use crate::isa::operation::{ImageOp, Op, Packing, Ty};

/// Three coordinates, each with two gradients.
const MAX_ADDRESS_WORDS: usize = 9;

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
    /// `shape` only says whether there are layers, and the descriptor has the rest.
    pub has_shape_in_descriptor: bool,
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
    pub(super) fn mimg(&mut self, first: Word, fields: &Mimg) -> Decoded {
        let words = self.words(first, fields.words)?;
        let number = fields.opcode.of(words) | fields.opcode_msb.of(words) << 7;

        let mut address = Vec::from_iter(fields.vaddr.iter().map(|field| field.of(words) as u8));
        for _ in 0..fields.nsa.of(words) {
            address.extend(self.word()?.0.to_le_bytes());
        }
        // The last register that is named starts a tuple with the rest.
        let last = address.len() - 1;
        let address = std::array::from_fn(|index| {
            address[index.min(last)].wrapping_add(index.saturating_sub(last) as u8)
        });

        use Shape::*;
        let opcode = self.opcode(Table::Image, number)?;
        let by_layers = if fields.da.is_set_in(words) {
            PlaneArray
        } else {
            Plane
        };
        let dim = fields
            .dim
            .map_or(by_layers as usize, |dim| dim.of(words) as usize);
        let shape = [Line, Plane, Volume, Cube, LineArray, PlaneArray]
            .get(dim)
            .filter(|_| !fields.status.or(fields.r128).is_set_in(words))
            .ok_or(DecodeError::Encoding(first.0))?;
        let data = vgpr(words, fields.vdata, fields.acc);
        let mut inst = super::memory::with_policy(opcode, data, data, &fields.policy, words);
        let components = fields.dmask.of(words) as u8;
        let atomic_words = if opcode.src[1] == Ty::None { 0b1 } else { 0b11 };
        if matches!(opcode.op, Op::Atomic(_)) && components != atomic_words {
            return Err(DecodeError::Encoding(first.0));
        }
        inst.address = Address::Image(ImageOperands {
            resource: (fields.srsrc.of(words) << 2) as u8,
            sampler: (fields.ssamp.of(words) << 2) as u8,
            address,
            shape: *shape,
            has_shape_in_descriptor: fields.dim.is_none(),
            components,
            packing: if fields.d16.is_set_in(words) {
                Packing::Halves
            } else {
                Packing::Words
            },
            half_address: fields.a16.is_set_in(words),
            unnormalized: fields.unorm.is_set_in(words),
        });
        Ok(inst)
    }
}
