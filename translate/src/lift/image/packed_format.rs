//! Buffer formats whose channels differ in width, and share one word.

use super::format::{FLOAT, Format, SNORM, UNORM};
use super::{to_float, to_integer};
use crate::ir::Op;
use crate::lift::convert::half_to_float;
use crate::lift::expr::Expr;
use crate::lift::rounding::Rounding;

/// The first format number of each layout, and the widths of its channels from bit 0 up.
pub(super) const PACKED_LAYOUTS: [(i64, [u8; 4]); 4] = [
    (30, [11, 11, 10, 0]),
    (37, [10, 11, 11, 0]),
    (44, [2, 10, 10, 10]),
    (50, [10, 10, 10, 2]),
];
const FIRST_UNPACKED: i64 = 56;

/// A float channel is a half without its sign, and with fewer bits of fraction.
const UNSIGNED_HALF_BITS: i64 = 15;

pub(super) struct PackedFormat<'f, 'a> {
    format: &'f Format<'a>,
    /// A byte for each channel.
    widths: Expr<'a>,
    /// Whether the format is one of these at all.
    pub applies: Expr<'a>,
}

impl<'f, 'a> PackedFormat<'f, 'a> {
    pub fn new(format: &'f Format<'a>) -> Self {
        let (number, first) = (format.number, PACKED_LAYOUTS[0].0);
        let widths = PACKED_LAYOUTS
            .iter()
            .fold(number.like(0), |all, &(first, widths)| {
                all.unless(number.ge(first), i64::from(u32::from_le_bytes(widths)))
            });
        PackedFormat {
            format,
            widths,
            applies: (number - first).lt(FIRST_UNPACKED - first),
        }
    }

    /// A channel's first bit, its width, and its greatest value as an integer.
    fn channel(&self, channel: Expr<'a>) -> [Expr<'a>; 3] {
        let byte = |bytes: Expr<'a>| (bytes >> (channel << 3)) & 0xff;
        let width = byte(self.widths);
        let magnitude_bits = width - self.format.is_signed().count();
        let offset = byte(self.widths * 0x0101_0100);
        [offset, width, (width.like(1) << magnitude_bits) - 1]
    }

    fn is_normalized(&self) -> Expr<'a> {
        self.format.number_format.eq(UNORM) | self.format.number_format.eq(SNORM)
    }

    /// The bits of one component of `word`.
    pub fn unpack(&self, word: Expr<'a>, component: u8) -> Expr<'a> {
        let format = self.format;
        let [offset, width, greatest] = self.channel(format.channel(component));
        let signed = (word << -(offset + width)).shift_right(-width, true);
        let integer = format.is_signed().select(signed, signed & greatest);
        let normalized = (to_float(integer) / to_float(greatest)).binary(Op::FMax, -1.0);
        let float = to_float(integer)
            .unless(self.is_normalized(), normalized)
            .unless(
                format.number_format.eq(FLOAT),
                half_to_float(integer << (-width + UNSIGNED_HALF_BITS)),
            );
        format.is_integer().select(integer, float.bits())
    }

    /// The word that holds these channels. Values saturate.
    pub fn pack(&self, channels: &[Expr<'a>]) -> Expr<'a> {
        let (format, ir) = (self.format, self.widths.ir);
        (0..)
            .zip(channels)
            .fold(ir.word(0), |word, (index, &value)| {
                let [offset, width, greatest] = self.channel(ir.word(index));
                let least = format.is_signed().select(!greatest, 0);
                let integer = (format.is_signed()).select(
                    value.clamp(least, greatest),
                    value.binary(Op::MinU, greatest),
                );
                let float = value.float();
                let normalized = (float * to_float(greatest)).unary(Op::RoundEven);
                let scaled = to_integer(self.is_normalized().select(normalized, float)).clamp(
                    least.unless(format.number_format.eq(SNORM), -greatest),
                    greatest,
                );
                let half = Rounding::toward_zero(ir).to_half(float.unless(float.lt(0.0), 0.0));
                let small_float = (half & 0x7fff) >> (-width + UNSIGNED_HALF_BITS);
                let bits = scaled
                    .unless(format.is_integer(), integer)
                    .unless(format.number_format.eq(FLOAT), small_float);
                word | ((bits & ((bits.like(1) << width) - 1)) << offset)
            })
    }
}
