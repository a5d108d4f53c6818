//! Image instructions and buffer instructions with a format, done in software over linear memory.
//!
//! Descriptors are in scalar registers, so whatever they decide is a branch of the whole wave, and
//! one that the optimiser folds where a sampler is a literal. `ironstone_code_object::image` writes
//! the descriptors that are read here.

mod format;
mod packed_format;
mod resource;
mod sampler;

use std::cell::Cell;

use super::convert::half_to_float;
use super::expr::{Expr, Values};
use super::{Lifted, Unsupported, Wave};
use crate::decode::image::{ImageOperands, Shape};
use crate::decode::{Address, Instruction, Operand};
use crate::ir::{Op, Type};
use crate::isa::operation::{ImageOp, Level, Packing};
use format::{Format, Texel};
use resource::Resource;
use sampler::{Sampler, Sampling};

impl<'a> Wave<'a> {
    pub(super) fn image(&self, inst: &Instruction, op: ImageOp) -> Lifted {
        match (op, inst.address) {
            (ImageOp::ReadElement(count, packing), _) => {
                let (format, texel) = self.element(inst)?;
                let components = Vec::from_iter(0..count);
                self.read_texel(inst, &format, texel, &components, packing);
            }
            (ImageOp::WriteElement(count, packing), _) => {
                let (format, texel) = self.element(inst)?;
                self.write_texel(inst, &format, texel, &Vec::from_iter(0..count), packing);
            }
            (_, Address::Image(operands)) => self.on_image(inst, op, &operands)?,
            _ => return Err(Unsupported),
        }
        Ok(())
    }

    /// Runs an instruction as each shape that its descriptor can turn out to give it.
    pub(super) fn for_each_shape(
        &self,
        inst: &Instruction,
        operands: ImageOperands,
        run: &dyn Fn(&Instruction) -> Lifted,
    ) -> Lifted {
        /// The descriptor's types count from this, in the order of the shapes.
        const FIRST_TYPE: i64 = 8;
        let number = self.descriptor::<4>(operands.resource)[3] >> 28;
        let is = |shape: Shape| number.eq(FIRST_TYPE + shape as i64);
        let has_run = Cell::new(false);
        let run_as = |shape| {
            let mut shaped = inst.clone();
            if let Address::Image(operands) = &mut shaped.address {
                (operands.shape, operands.has_shape_in_descriptor) = (shape, false);
            }
            // A gather, for one, has no meaning in some shapes.
            has_run.set(run(&shaped).is_ok() || has_run.get());
            self.commit();
            Vec::new()
        };
        let [first, second] = match operands.shape.has_layers() {
            true => [Shape::LineArray, Shape::Cube],
            false => [Shape::Line, Shape::Volume],
        };
        let others = || self.if_else(is(second), || run_as(second), || run_as(operands.shape));
        self.if_else(is(first), || run_as(first), others);
        has_run.get().then_some(()).ok_or(Unsupported)
    }

    /// The address of the word that an atomic names, and the lanes for which there is one.
    pub(super) fn image_word(&self, operands: &ImageOperands) -> (Expr<'a>, Expr<'a>) {
        let image = self.resource(operands);
        let texel = self.named_texel(&image, operands, Level::First);
        let lanes = self.exec.get() & texel.inside & image.format.bytes.eq(4);
        (texel.address, lanes)
    }

    fn on_image(&self, inst: &Instruction, op: ImageOp, operands: &ImageOperands) -> Lifted {
        let image = self.resource(operands);
        let (format, packing) = (&image.format, operands.packing);
        let components = Vec::from_iter((0..4).filter(|bit| operands.components >> bit & 1 != 0));
        match op {
            _ if components.is_empty() => return Err(Unsupported),
            ImageOp::Read(level) => {
                let texel = self.named_texel(&image, operands, level);
                self.read_texel(inst, format, texel, &components, packing);
            }
            ImageOp::Write(level) => {
                let texel = self.named_texel(&image, operands, level);
                self.write_texel(inst, format, texel, &components, packing);
            }
            ImageOp::Sample(level) | ImageOp::Gather(level) => {
                let sampler = Sampler::new(self.descriptor(operands.sampler), operands);
                let (coordinates, lod) = self.position(&image, &sampler, operands, level);
                let sampling = Sampling {
                    wave: self,
                    image: &image,
                    sampler: &sampler,
                    coordinates: &coordinates,
                    components: &components,
                };
                let values = match op {
                    ImageOp::Sample(_) => sampling.sample(lod),
                    _ if operands.shape.axes() == 2 && components.len() == 1 => {
                        sampling.gather(lod)
                    }
                    _ => return Err(Unsupported),
                };
                self.write_components(inst, format, &values, packing);
            }
            ImageOp::Size => {
                let level = self.address_parts(operands, 0, 1, operands.half_address)[0];
                let all = image.dimensions(level);
                for (index, &component) in (0..).zip(&components) {
                    self.write(inst.dst.plus(index), all[usize::from(component)]);
                }
            }
            ImageOp::ReadElement(..) | ImageOp::WriteElement(..) => return Err(Unsupported),
        }
        Ok(())
    }

    fn descriptor<const N: usize>(&self, first: u8) -> [Expr<'a>; N] {
        std::array::from_fn(|index| self.word(Operand::Sgpr(u16::from(first) + index as u16)))
    }

    fn resource(&self, operands: &ImageOperands) -> Resource<'a> {
        Resource::new(self.descriptor(operands.resource), operands.shape)
    }

    /// `count` parts of the address, from its register `first` on.
    fn address_parts(
        &self,
        operands: &ImageOperands,
        first: usize,
        count: usize,
        are_halves: bool,
    ) -> Values<'a> {
        let word = |index: usize| self.word(Operand::Vgpr(operands.address[first + index].into()));
        let part = |index: usize| match are_halves {
            true => word(index / 2).field(16 * (index as u32 % 2), 16, false),
            false => word(index),
        };
        (0..count).map(part).collect()
    }

    /// The coordinates, then the level if that is given.
    fn coordinates(&self, operands: &ImageOperands, first: usize, level: Level) -> Values<'a> {
        let shape = operands.shape;
        let count = shape.axes() + usize::from(shape.has_layers());
        let count = count + usize::from(level == Level::Given);
        self.address_parts(operands, first, count, operands.half_address)
    }

    /// The texel at integer coordinates.
    fn named_texel(
        &self,
        image: &Resource<'a>,
        operands: &ImageOperands,
        level: Level,
    ) -> Texel<'a> {
        let mut coordinates = self.coordinates(operands, 0, level);
        match coordinates.pop_if(|_| level == Level::Given) {
            Some(level) => image.level(level).texel(&coordinates),
            None => image.texel(&coordinates),
        }
    }

    /// The coordinates of a sample, and its level of detail unless that is the first.
    fn position(
        &self,
        image: &Resource<'a>,
        sampler: &Sampler<'a>,
        operands: &ImageOperands,
        level: Level,
    ) -> (Values<'a>, Option<Expr<'a>>) {
        let floats = |parts: Values<'a>, are_halves: bool| -> Values<'a> {
            let convert = |part: Expr<'a>| match are_halves {
                true => half_to_float(part),
                false => part.float(),
            };
            parts.into_iter().map(convert).collect()
        };
        let (axes, are_halves) = (operands.shape.axes(), level == Level::HalfGradients);
        let gradient_words = match level {
            Level::First | Level::Given => 0,
            Level::Gradients => axes,
            Level::HalfGradients => axes.div_ceil(2),
        };
        let coordinates = self.coordinates(operands, 2 * gradient_words, level);
        let mut coordinates = floats(coordinates, operands.half_address);
        let lod = match level {
            Level::First => None,
            Level::Given => coordinates.pop(),
            Level::Gradients | Level::HalfGradients => {
                let gradients = [0, gradient_words].map(|first| {
                    let parts = self.address_parts(operands, first, axes, are_halves);
                    floats(parts, are_halves)
                });
                Some(sampler.level_of_detail(image, gradients))
            }
        };
        (coordinates, lod)
    }

    /// The element that a buffer instruction names.
    fn element(&self, inst: &Instruction) -> Lifted<(Format<'a>, Texel<'a>)> {
        let Address::Buffer { descriptor, .. } = inst.address else {
            return Err(Unsupported);
        };
        let buffer = self.buffer_operands(inst)?;
        let format = Format::of_buffer(self.buffer_format(descriptor), buffer.flags);
        let (operands, bytes) = (buffer.to_array(), format.bytes.binary(Op::MaxU, 1));
        let with_size = [&operands[..], &[bytes]].concat();
        let texel = Texel {
            address: self.ir.emit(Op::BufferAddress, Type::I64, &operands),
            inside: self.ir.emit(Op::BufferContains, Type::Bool, &with_size),
        };
        Ok((format, texel))
    }

    fn read_texel(
        &self,
        inst: &Instruction,
        format: &Format<'a>,
        texel: Texel<'a>,
        components: &[u8],
        packing: Packing,
    ) {
        let lanes = self.exec.get() & texel.inside;
        let stored = format.load(self, &[texel], components, lanes, inst.coherent);
        let values = format.with_constants(components, stored);
        self.write_components(inst, format, &values, packing);
    }

    /// The components that the instruction leaves out are stored as zeros.
    fn write_texel(
        &self,
        inst: &Instruction,
        format: &Format<'a>,
        texel: Texel<'a>,
        components: &[u8],
        packing: Packing,
    ) {
        let word = |index: u16| self.word(inst.src[0].operand.plus(index));
        let mut colour = [self.ir.word(0); 4];
        for (index, &component) in (0..).zip(components) {
            colour[usize::from(component)] = match packing {
                Packing::Words => word(index),
                Packing::Halves => format.widen(word(index / 2) >> i64::from(16 * (index % 2))),
                Packing::HighHalf => format.widen(word(0) >> 16),
            };
        }
        format.store(self, texel, colour);
    }

    fn write_components(
        &self,
        inst: &Instruction,
        format: &Format<'a>,
        values: &[Expr<'a>],
        packing: Packing,
    ) {
        let narrow = |value| format.narrow(value);
        let per_register = if packing == Packing::Words { 1 } else { 2 };
        for (index, values) in (0..).zip(values.chunks(per_register)) {
            let register = inst.dst.plus(index);
            match (packing, values) {
                (Packing::Words, _) => self.write(register, values[0]),
                (_, &[low, high]) => {
                    self.write(register, narrow(low).join(narrow(high)));
                }
                _ => {
                    let offset = if packing == Packing::HighHalf { 16 } else { 0 };
                    let half = narrow(values[0]);
                    self.write_field(register, (offset, 16), self.beside_loaded_half(), half);
                }
            }
        }
    }
}

fn to_float(integer: Expr) -> Expr {
    integer.to(Op::IntToFloat { signed: true }, Type::F32)
}

fn to_integer(float: Expr) -> Expr {
    float.to(Op::FloatToInt { signed: true }, Type::I32)
}
