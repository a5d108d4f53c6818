//! Reads an image's descriptor, and finds its texels.

use super::format::{Format, Texel};
use crate::decode::image::Shape;
use crate::ir::Op;
use crate::lift::expr::Expr;

/// An image, or one level of it.
#[derive(Clone, Copy)]
pub(super) struct Resource<'a> {
    pub shape: Shape,
    pub format: Format<'a>,
    /// Width, height, and depth or layers.
    pub size: [Expr<'a>; 3],
    pub last_level: Expr<'a>,
    base: Expr<'a>,
    row_pitch: Expr<'a>,
    rows_per_slice: Expr<'a>,
    /// False for a level past the last.
    exists: Expr<'a>,
}

impl<'a> Resource<'a> {
    pub fn new(words: [Expr<'a>; 8], shape: Shape) -> Self {
        let is_image = words[3].bit(31);
        let number = is_image.select(words[1].field(20, 9, false), 0);
        let last = [
            words[1].field(30, 2, false) | words[2].field(0, 12, false) << 2,
            words[2].field(14, 14, false),
            words[4].field(0, 13, false),
        ];
        let low = words[0] << 8 | (words[7] & 0xff);
        let high = words[0] >> 24 | (words[1] & 0xff) << 8;
        Resource {
            shape,
            format: Format::of_image(number, words[3]),
            size: last.map(|last| last + 1),
            last_level: words[3].field(16, 4, false),
            base: low.pack(high),
            row_pitch: words[5],
            rows_per_slice: words[6],
            exists: is_image.ir.truth(true),
        }
    }

    /// The levels lie side by side, in the same rows.
    pub fn level(&self, level: Expr<'a>) -> Self {
        let mut size = self.size;
        for size in &mut size[..self.shape.axes()] {
            *size = (*size >> level).binary(Op::MaxU, 1);
        }
        let span = self.size[0] << 1;
        let column = span - (span >> level) + level;
        Resource {
            size,
            base: self.base + (column * self.format.bytes).widen(false),
            exists: level.le(self.last_level),
            ..*self
        }
    }

    /// A level's size on each axis, then its layers; and last the number of levels.
    pub fn dimensions(&self, level: Expr<'a>) -> [Expr<'a>; 4] {
        let [width, height, depth] = self.level(level).size;
        let (second, third) = match self.shape {
            Shape::LineArray => (depth, height),
            _ => (height, depth),
        };
        [width, second, third, self.last_level + 1]
    }

    /// The axis of `size` that each coordinate runs along.
    fn axes(&self) -> impl Iterator<Item = usize> + use<> {
        (0..self.shape.axes()).chain(self.shape.has_layers().then_some(2))
    }

    pub fn address(&self, coordinates: &[Expr<'a>]) -> Expr<'a> {
        let row = self
            .axes()
            .zip(coordinates)
            .filter_map(|(axis, &at)| match axis {
                0 => None,
                1 => Some(at),
                _ => Some(at * self.rows_per_slice),
            });
        let start = match row.reduce(|y, z| y + z) {
            Some(row) => self.base + row.widen(false) * self.row_pitch.widen(false),
            None => self.base,
        };
        start + (coordinates[0] * self.format.bytes).widen(false)
    }

    pub fn texel(&self, coordinates: &[Expr<'a>]) -> Texel<'a> {
        let tests = self.axes().zip(coordinates);
        Texel {
            address: self.address(coordinates),
            inside: tests.fold(self.exists, |all, (axis, at)| all & at.lt(self.size[axis])),
        }
    }
}
