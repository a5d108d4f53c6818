//! Moves texels between memory and registers, in a format that is known only as the kernel runs.

use super::packed_format::{PACKED_LAYOUTS, PackedFormat};
use super::{Values, to_float, to_integer};
use crate::ir::{Access, Approx, Op, Space, Type, Width};
use crate::lift::Wave;
use crate::lift::convert::{float_to_half, half_to_float};
use crate::lift::expr::Expr;
use crate::lift::rounding::Rounding;

// Number formats: how a channel's bits are read, in the order in which a layout's formats are numbered.
pub(super) const UNORM: i64 = 0;
pub(super) const SNORM: i64 = 1;
const SSCALED: i64 = 3;
const UINT: i64 = 4;
const SINT: i64 = 5;
pub(super) const FLOAT: i64 = 6;
const SRGB: i64 = 8;

/// Each layout's first format number, its texel's bytes, its channel's bits and its first number format.
const LAYOUTS: [(i64, i64, i64, i64); 10] = [
    (1, 1, 8, UNORM),
    (7, 2, 16, UNORM),
    (14, 2, 8, UNORM),
    (20, 4, 32, UINT),
    (23, 4, 16, UNORM),
    (56, 4, 8, UNORM),
    (62, 8, 32, UINT),
    (65, 8, 16, UNORM),
    (75, 16, 32, UINT),
    (130, 4, 8, SRGB),
];

/// Three singles, which only a buffer can hold.
const TRIPLE_LAYOUT: (i64, i64, i64, i64) = (72, 12, 32, UINT);

/// The most common first. The last is only for buffers.
const TEXEL_WIDTHS: [Width; 6] = [
    Width::Words(1),
    Width::Words(4),
    Width::Byte,
    Width::Short,
    Width::Words(2),
    Width::Words(3),
];

#[derive(Clone, Copy)]
pub(super) struct Texel<'a> {
    pub address: Expr<'a>,
    /// Elsewhere it reads as zero bits, and is not written.
    pub inside: Expr<'a>,
}

/// Uniform values. Components are what registers hold, and channels what memory holds.
#[derive(Clone, Copy)]
pub(super) struct Format<'a> {
    /// Zero if there is no format, as in a null descriptor.
    pub bytes: Expr<'a>,
    channel_bits: Expr<'a>,
    pub number: Expr<'a>,
    /// Kernels build buffer descriptors themselves, with formats that no image has.
    is_buffer: bool,
    pub number_format: Expr<'a>,
    /// Three bits for each component: the constant 0 or 1, or 4 plus a channel.
    selectors: Expr<'a>,
}

impl<'a> Format<'a> {
    pub fn of_image(number: Expr<'a>, selectors: Expr<'a>) -> Self {
        Self::new(number, selectors, false)
    }

    pub fn of_buffer(number: Expr<'a>, selectors: Expr<'a>) -> Self {
        Self::new(number, selectors, true)
    }

    fn new(number: Expr<'a>, selectors: Expr<'a>, is_buffer: bool) -> Self {
        let mut layouts = LAYOUTS.to_vec();
        if is_buffer {
            layouts.push(TRIPLE_LAYOUT);
            layouts.extend(PACKED_LAYOUTS.map(|(first, _)| (first, 4, 0, UNORM)));
            layouts.sort_unstable();
        }
        let mut layout = number.like(0);
        for (first, bytes, bits, number_format) in layouts {
            let packed = bytes | bits << 8 | (first - number_format) << 16;
            layout = layout.unless(number.ge(first), packed);
        }
        Format {
            bytes: layout & 0xff,
            channel_bits: layout.field(8, 8, false),
            number,
            is_buffer,
            number_format: number - (layout >> 16),
            selectors,
        }
    }

    fn selector(&self, component: u8) -> Expr<'a> {
        self.selectors.field(3 * u32::from(component), 3, false)
    }

    pub fn channel(&self, component: u8) -> Expr<'a> {
        self.selector(component) & 3
    }

    pub fn is_integer(&self) -> Expr<'a> {
        (self.number_format | 1).eq(SINT)
    }

    /// Whether integers are read as the floats of the same value.
    fn is_scaled(&self) -> Expr<'a> {
        (self.number_format | 1).eq(SSCALED) & i64::from(self.is_buffer)
    }

    fn widths(&self) -> &'static [Width] {
        &TEXEL_WIDTHS[..TEXEL_WIDTHS.len() - usize::from(!self.is_buffer)]
    }

    /// The runtime aligns an image's texels to their size. A buffer's need only a word's alignment.
    fn access(&self, width: Width, coherent: bool) -> Access {
        Access {
            space: Space::Global,
            width,
            align: width.bytes().min(if self.is_buffer { 4 } else { 16 }) as u8,
            coherent,
        }
    }

    /// Runs `packed` if the channels differ in width, and otherwise `plain`.
    fn if_packed(
        &self,
        wave: &Wave<'a>,
        packed: impl FnOnce(&PackedFormat<'_, 'a>) -> Values<'a>,
        plain: impl FnOnce() -> Values<'a>,
    ) -> Values<'a> {
        if !self.is_buffer {
            return plain();
        }
        let format = PackedFormat::new(self);
        wave.if_else(format.applies, || packed(&format), plain)
    }

    pub fn is_signed(&self) -> Expr<'a> {
        self.number_format.bit(0)
    }

    /// The greatest value of a channel of 8 or 16 bits.
    fn greatest(&self) -> Expr<'a> {
        (self.number_format.like(1) << (self.channel_bits - (self.number_format & 1))) - 1
    }

    /// Runs the code for the texel's width, or gives `count` zeros if there is no format.
    fn by_width(
        &self,
        wave: &Wave<'a>,
        widths: &[Width],
        count: usize,
        code: &dyn Fn(Width) -> Values<'a>,
    ) -> Values<'a> {
        match widths {
            [] => vec![wave.ir.word(0); count],
            [width, others @ ..] => wave.if_else(
                self.bytes.eq(i64::from(width.bytes())),
                || code(*width),
                || self.by_width(wave, others, count, code),
            ),
        }
    }

    /// The bits of each texel's `components` in turn. Those that are constants are unspecified.
    pub fn load(
        &self,
        wave: &Wave<'a>,
        texels: &[Texel<'a>],
        components: &[u8],
        lanes: Expr<'a>,
        coherent: bool,
    ) -> Values<'a> {
        let count = texels.len() * components.len();
        let words = self.by_width(wave, self.widths(), count, &|width| {
            let load = |texel: &Texel<'a>| {
                let op = Op::Load(self.access(width, coherent));
                let loaded = wave.ir.emit(op, width.ty(), &[lanes, texel.address]);
                let word = |index| match width.ty() {
                    Type::I32 => texel.inside.select(loaded, 0),
                    _ => texel
                        .inside
                        .select(loaded.to(Op::Word(index), Type::I32), 0),
                };
                let words = Vec::from_iter((0..width.bytes().div_ceil(4) as u8).map(word));
                let location = move |&component| pick(self.offset(component) >> 5, &words);
                components.iter().map(location)
            };
            texels.iter().flat_map(load).collect()
        });
        let each = |values: &[Expr<'a>], convert: &dyn Fn(Expr<'a>, u8) -> Expr<'a>| {
            let pairs = values.iter().zip(components.iter().cycle());
            Vec::from_iter(pairs.map(|(&value, &component)| convert(value, component).bits()))
        };
        let from_integers = || {
            let integers = each(&words, &|word, component| self.extract(word, component));
            let normalized = || {
                let floats = each(&integers, &|integer, _| self.normalize(integer));
                let linear = |value: Expr<'a>, component| {
                    let is_alpha = self.channel(component).eq(3);
                    is_alpha.select(value.float(), from_srgb(value.float()))
                };
                let is_srgb = self.number_format.eq(SRGB);
                wave.if_else(is_srgb, || each(&floats, &linear), || floats.clone())
            };
            wave.if_else(self.is_integer(), || integers.clone(), normalized)
        };
        let half = |word: Expr<'a>, component| half_to_float(word >> self.offset(component));
        let narrow = || {
            wave.if_else(
                self.number_format.eq(FLOAT),
                || each(&words, &half),
                from_integers,
            )
        };
        wave.if_else(
            self.channel_bits.eq(32),
            || words.clone(),
            || {
                self.if_packed(
                    wave,
                    |format| each(&words, &|word, it| format.unpack(word, it)),
                    narrow,
                )
            },
        )
    }

    /// The bit of the texel at which a component starts.
    fn offset(&self, component: u8) -> Expr<'a> {
        self.channel(component) * self.channel_bits
    }

    fn extract(&self, word: Expr<'a>, component: u8) -> Expr<'a> {
        let at_top = word << -(self.offset(component) + self.channel_bits);
        at_top.shift_right(-self.channel_bits, true) & self.greatest().unless(self.is_signed(), -1)
    }

    /// Multiplies by a reciprocal in two parts, which rounds as the division would.
    fn normalize(&self, integer: Expr<'a>) -> Expr<'a> {
        let value = to_float(integer);
        let [high, low] = [0, 1].map(|part| {
            let of = |greatest: f64| {
                let high = f64::from(greatest.recip() as f32);
                value.like([high, greatest.recip() - high][part])
            };
            let [byte, short] = [(127.0, 255.0), (32767.0, 65535.0)]
                .map(|(signed, unsigned)| self.is_signed().select(of(signed), of(unsigned)));
            self.channel_bits.eq(8).select(byte, short)
        });
        let quotient = value.fma(high, value * low);
        quotient
            .unless(quotient.lt(-1.0), -1.0)
            .unless(self.is_scaled(), value)
    }

    /// Puts 0 or 1 in the components that no channel holds.
    pub fn with_constants(&self, components: &[u8], values: Values<'a>) -> Values<'a> {
        let one = self.number_format.like(i64::from(1_f32.to_bits()));
        let one = one.unless(self.is_integer(), 1);
        let complete = |(value, &component): (Expr<'a>, _)| {
            let selector = self.selector(component);
            let constant = selector.eq(1).select(one, 0);
            selector.bit(2).select(value.bits(), constant)
        };
        let pairs = values.into_iter().zip(components.iter().cycle());
        pairs.map(complete).collect()
    }

    /// A component as 16 bits, in the low half of the result. A buffer's singles are truncated.
    pub fn narrow(&self, value: Expr<'a>) -> Expr<'a> {
        let mut half = float_to_half(value.float());
        if self.is_buffer {
            let truncated = Rounding::toward_zero(value.ir).to_half(value.float());
            half = half.unless(self.channel_bits.eq(32), truncated);
        }
        self.is_integer().select(value, half)
    }

    /// The component that the low half of `word` stands for.
    pub fn widen(&self, word: Expr<'a>) -> Expr<'a> {
        let integer = self
            .is_signed()
            .select(word.field(0, 16, true), word & 0xffff);
        self.is_integer()
            .select(integer, half_to_float(word).bits())
    }

    /// Each channel takes the first component that would read it. Values saturate.
    pub fn store(&self, wave: &Wave<'a>, texel: Texel<'a>, colour: [Expr<'a>; 4]) {
        let source = |channel: i64| {
            (0..3).rev().fold(colour[3], |value, component| {
                let reads_it = self.selector(component).eq(4 + channel);
                value.unless(reads_it, colour[usize::from(component)])
            })
        };
        let channels = Vec::from_iter((0..4).map(source));
        let each = |convert: &dyn Fn(Expr<'a>) -> Expr<'a>| {
            Vec::from_iter(channels.iter().map(|&value| convert(value)))
        };
        let integers = || {
            let greatest = self.greatest();
            let least = self.is_signed().select(!greatest, 0);
            let saturate = |value: Expr<'a>| {
                let signed = value.clamp(least, greatest);
                self.is_signed()
                    .select(signed, value.binary(Op::MinU, greatest))
            };
            each(&saturate)
        };
        let normalized = || {
            let greatest = self.greatest();
            let least = self.number_format.eq(SNORM).select(-greatest, 0);
            let least = least.unless(self.is_scaled() & self.is_signed(), !greatest);
            each(&|value| {
                let normalized = (value.float() * to_float(greatest)).unary(Op::RoundEven);
                to_integer(normalized.unless(self.is_scaled(), value.float()))
                    .clamp(least, greatest)
            })
        };
        let joined = || {
            let narrow = wave.if_else(
                self.number_format.eq(FLOAT),
                || each(&|value| float_to_half(value.float())),
                || wave.if_else(self.is_integer(), integers, normalized),
            );
            let byte = |index: usize| (narrow[index] & 0xff) << (8 * index as i64);
            let bytes = byte(0) | byte(1) | byte(2) | byte(3);
            let first = self
                .channel_bits
                .eq(8)
                .select(bytes, narrow[0].join(narrow[1]));
            vec![first, narrow[2].join(narrow[3])]
        };
        let mut words = wave.if_else(
            self.channel_bits.eq(32),
            || channels[..2].to_vec(),
            || self.if_packed(wave, |format| vec![format.pack(&channels); 2], joined),
        );
        words.extend(&channels[2..]);
        let place = [wave.exec.get() & texel.inside, texel.address];
        self.by_width(wave, self.widths(), 0, &|width| {
            let args = [&place, &words[..width.bytes().div_ceil(4) as usize]].concat();
            wave.ir
                .emit(Op::Store(self.access(width, false)), Type::Void, &args);
            Vec::new()
        });
    }
}

/// One of `words`, of which there are up to 4.
fn pick<'a>(index: Expr<'a>, words: &[Expr<'a>]) -> Expr<'a> {
    if let [only] = words {
        return *only;
    }
    let (low, high) = words.split_at(words.len().next_power_of_two() / 2);
    let is_high = (index & low.len() as i64).ne(0);
    is_high.select(pick(index, high), pick(index, low))
}

fn from_srgb(value: Expr) -> Expr {
    let logarithm = value
        .fma(1.0 / 1.055, 0.055 / 1.055)
        .unary(Op::Approx(Approx::Log2));
    let curved = (logarithm * 2.4).unary(Op::Approx(Approx::Exp2));
    let curved = curved.unless(value.eq(1.0), 1.0);
    curved.unless(value.le(0.04045), value * (1.0 / 12.92))
}
