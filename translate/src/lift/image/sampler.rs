//! Addressing modes and filters.

use super::format::Texel;
use super::resource::Resource;
use super::{Values, to_float, to_integer};
use crate::decode::image::{ImageOperands, Shape};
use crate::ir::{Approx, Op, Type};
use crate::lift::Wave;
use crate::lift::expr::Expr;

// Addressing modes. Those below `CLAMP` repeat, and those from `BORDER` on have a border.
const MIRROR: i64 = 1;
const CLAMP: i64 = 2;
const BORDER: i64 = 4;

const NO_MIPMAPS: i64 = 0;
const LINEAR_MIPMAPS: i64 = 2;

/// Positions are limited to where a float still tells texels apart.
const FARTHEST: f64 = (1 << 23) as f64;

/// Half of the step to which the hardware rounds a position. AMD's library relies on that rounding:
/// it finds the nearest texel itself, and passes its index times an approximate reciprocal.
const HALF_STEP: f64 = 1.0 / 512.0;
/// What that product can lose, relative to its size.
const RECIPROCAL_ERROR: f64 = 1.0 / (1 << 21) as f64;

pub(super) struct Sampler<'a> {
    modes: [Expr<'a>; 3],
    unnormalized: Expr<'a>,
    linear: Expr<'a>,
    mipmaps: Expr<'a>,
    /// In 256ths of a level: the least, the greatest, and a bias.
    lods: [Expr<'a>; 3],
}

impl<'a> Sampler<'a> {
    pub fn new(words: [Expr<'a>; 4], operands: &ImageOperands) -> Self {
        let ir = words[0].ir;
        let mut sampler = Sampler {
            modes: [0, 3, 6].map(|offset| words[0].field(offset, 3, false)),
            unnormalized: words[0].bit(15) | ir.truth(operands.unnormalized),
            linear: words[2].bit(20),
            mipmaps: words[2].field(26, 2, false),
            lods: [
                words[1].field(0, 12, false),
                words[1].field(12, 12, false),
                words[2].field(0, 14, true),
            ],
        };
        if operands.shape == Shape::Cube {
            sampler.modes = [words[0].like(CLAMP); 3];
            sampler.unnormalized = ir.truth(false);
        }
        sampler
    }

    fn in_texels(&self, coordinate: Expr<'a>, size: Expr<'a>) -> Expr<'a> {
        self.unnormalized
            .select(coordinate, coordinate * to_float(size))
    }

    fn position(&self, coordinate: Expr<'a>, size: Expr<'a>) -> Expr<'a> {
        self.in_texels(coordinate, size).clamp(-FARTHEST, FARTHEST)
    }

    /// A normalised coordinate less its whole periods. Taken off before it is scaled, they round
    /// the weights as OpenCL's formulas do.
    fn in_period(&self, axis: usize, coordinate: Expr<'a>) -> Expr<'a> {
        let mode = self.modes[axis];
        let mirrored = (coordinate * 0.5).unary(Op::RoundEven) * 2.0;
        let periods = mode
            .eq(MIRROR)
            .select(mirrored, coordinate.unary(Op::Floor));
        (mode.lt(CLAMP) & !self.unnormalized).select(coordinate - periods, coordinate)
    }

    /// The logarithm of the longer gradient's length in texels.
    pub fn level_of_detail(&self, image: &Resource<'a>, gradients: [Values<'a>; 2]) -> Expr<'a> {
        let [across, down] = gradients.map(|gradient| {
            let parts = gradient.iter().zip(image.size);
            parts.fold(gradient[0].like(0.0), |sum, (&part, size)| {
                let part = self.in_texels(part, size);
                part.fma(part, sum)
            })
        });
        across
            .binary(Op::FMax, down)
            .unary(Op::Approx(Approx::Log2))
            * 0.5
    }

    /// The `N` neighbours on an axis from the whole number `first` on: for each, an index into the
    /// image, and whether that stands for a texel and not for the border.
    fn taps<const N: usize>(
        &self,
        axis: usize,
        first: Expr<'a>,
        size: Expr<'a>,
    ) -> [(Expr<'a>, Expr<'a>); N] {
        let mode = self.modes[axis];
        let (repeats, period) = (mode.lt(CLAMP), size << (mode & MIRROR));
        let periods = (first + 0.5) * to_float(period).unary(Op::Approx(Approx::Rcp));
        let passed = to_integer(periods.unary(Op::Floor)) * period;
        let first = to_integer(first) - repeats.select(passed, 0);
        std::array::from_fn(|step| {
            let mut index = first + step as i64;
            if step > 0 {
                index = index.unless(repeats & index.eq(period), 0);
            }
            let index = index.unless(mode.eq(MIRROR), index.binary(Op::MinS, period - 1 - index));
            (index.clamp(0, size - 1), mode.lt(BORDER) | index.lt(size))
        })
    }
}

/// One instruction's use of a sampler.
pub(super) struct Sampling<'s, 'a> {
    pub wave: &'s Wave<'a>,
    pub image: &'s Resource<'a>,
    pub sampler: &'s Sampler<'a>,
    pub coordinates: &'s [Expr<'a>],
    pub components: &'s [u8],
}

impl<'a> Sampling<'_, 'a> {
    pub fn sample(&self, lod: Option<Expr<'a>>) -> Values<'a> {
        let values = match lod {
            None => self.filter(self.image),
            Some(lod) => self.across_levels(lod),
        };
        self.image.format.with_constants(self.components, values)
    }

    pub fn gather(&self, lod: Option<Expr<'a>>) -> Values<'a> {
        let level = lod.map(|lod| self.image.level(to_integer(self.limited(lod) + 0.5)));
        let (values, _) = self.footprint(level.as_ref().unwrap_or(self.image));
        // From the lower left, anticlockwise.
        let values = [2, 3, 1, 0].map(|corner| values[corner]).to_vec();
        self.image.format.with_constants(self.components, values)
    }

    fn limited(&self, lod: Expr<'a>) -> Expr<'a> {
        let [least, greatest, bias] = self.sampler.lods.map(|lod| to_float(lod) * (1.0 / 256.0));
        let has_mipmaps = self.sampler.mipmaps.ne(NO_MIPMAPS);
        let last = to_float(has_mipmaps.select(self.image.last_level, 0));
        (to_fixed_point(lod) + bias)
            .clamp(least, greatest)
            .binary(Op::FMin, last)
    }

    /// A loop of one or two rounds, so that the filter's code is there once.
    fn across_levels(&self, lod: Expr<'a>) -> Values<'a> {
        let (ir, lod) = (self.wave.ir, self.limited(lod));
        let blends = self.sampler.mipmaps.eq(LINEAR_MIPMAPS);
        let finer = to_integer(blends.select(lod, lod + 0.5));
        let weight = lod - to_float(finer);
        let round = ir.variable(Type::I32);
        let results = Vec::from_iter(self.components.iter().map(|_| ir.variable(Type::I32)));
        for &variable in results.iter().chain([&round]) {
            ir.set(variable, ir.word(0));
        }
        self.wave.do_while(|| {
            let this = ir.get(round);
            let level = (finer + this).binary(Op::MinU, self.image.last_level);
            for (&result, value) in results.iter().zip(self.filter(&self.image.level(level))) {
                let blended = blend(ir.get(result), value, weight);
                ir.set(result, this.eq(0).select(value, blended));
            }
            ir.set(round, this + 1);
            blends & this.eq(0)
        });
        results.into_iter().map(|result| ir.get(result)).collect()
    }

    fn filter(&self, image: &Resource<'a>) -> Values<'a> {
        let linear = || {
            let (values, weights) = self.footprint(image);
            // The last axis divides the texels in two, and so on.
            weights.into_iter().rev().fold(values, |values, weight| {
                let (near, far) = values.split_at(values.len() / 2);
                let pairs = near.iter().zip(far);
                pairs
                    .map(|(&near, &far)| blend(near, far, weight))
                    .collect()
            })
        };
        let nearest = || {
            let taps = (0..image.shape.axes()).map(|axis| {
                let size = image.size[axis];
                let position = self.sampler.position(self.coordinates[axis], size);
                let rounded = position.abs().fma(RECIPROCAL_ERROR, position + HALF_STEP);
                self.sampler.taps::<1>(axis, rounded.unary(Op::Floor), size)
            });
            self.load(image, &Vec::from_iter(taps))
        };
        self.wave.if_else(self.sampler.linear, linear, nearest)
    }

    /// The texels around the position, and the weight on each axis of the farther ones.
    fn footprint(&self, image: &Resource<'a>) -> (Values<'a>, Values<'a>) {
        let (taps, weights): (Vec<_>, _) = (0..image.shape.axes())
            .map(|axis| {
                let coordinate = self.sampler.in_period(axis, self.coordinates[axis]);
                let from_centres = self.sampler.position(coordinate, image.size[axis]) - 0.5;
                let first = from_centres.unary(Op::Floor);
                let taps = self.sampler.taps::<2>(axis, first, image.size[axis]);
                (taps, to_fixed_point(from_centres - first))
            })
            .unzip();
        (self.load(image, &taps), weights)
    }

    fn layer(&self, image: &Resource<'a>) -> Option<Expr<'a>> {
        let layer = self.coordinates.get(image.shape.axes())?;
        let mut layer = to_integer(layer.unary(Op::RoundEven));
        if image.shape == Shape::Cube {
            // Each cube of an array takes eight numbers for its six faces.
            layer = layer - (layer.shift_right(3, true) << 1);
        }
        Some(layer.clamp(0, image.size[2] - 1))
    }

    /// Loads every combination of one tap from each axis, the first axis varying fastest.
    fn load<const N: usize>(
        &self,
        image: &Resource<'a>,
        taps: &[[(Expr<'a>, Expr<'a>); N]],
    ) -> Values<'a> {
        let (wave, layer) = (self.wave, self.layer(image));
        let texel = |corner: usize| {
            let chosen = (0..)
                .zip(taps)
                .map(|(axis, taps)| taps[(corner >> axis) % N]);
            let (mut indices, insides): (Values, Values) = chosen.unzip();
            indices.extend(layer);
            Texel {
                address: image.address(&indices),
                inside: insides
                    .into_iter()
                    .fold(wave.ir.truth(true), |all, one| all & one),
            }
        };
        let texels = Vec::from_iter((0..N.pow(taps.len() as u32)).map(texel));
        image
            .format
            .load(wave, &texels, self.components, wave.exec.get(), false)
    }
}

/// The hardware keeps eight bits of fraction of a filter's weight, and of a level of detail.
fn to_fixed_point(value: Expr) -> Expr {
    (value * 256.0).unary(Op::RoundEven) * (1.0 / 256.0)
}

/// Interpolates between two floats that are given as bits.
fn blend<'a>(near: Expr<'a>, far: Expr<'a>, weight: Expr<'a>) -> Expr<'a> {
    let (near, far) = (near.float(), far.float());
    weight.fma(far - near, near).bits()
}
