//! What a texel holds. These are the formats that AMD's runtime offers too, less the packed ones.

use half::f16;

/// Which components a texel's channels are, in memory order. The numbers are HSA's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ChannelOrder {
    A = 0,
    R = 1,
    Rg = 3,
    Ra = 5,
    Rgba = 8,
    Bgra = 9,
    Argb = 10,
    /// Red, green and blue are gamma-encoded. Kernels cannot write it.
    Srgba = 14,
    /// One channel for all four components.
    Intensity = 16,
    /// One channel for red, green and blue.
    Luminance = 17,
    Depth = 18,
}

/// How each channel is stored. The numbers are HSA's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ChannelType {
    Snorm8 = 0,
    Snorm16 = 1,
    Unorm8 = 2,
    Unorm16 = 3,
    I8 = 8,
    I16 = 9,
    I32 = 10,
    U8 = 11,
    U16 = 12,
    U32 = 13,
    F16 = 14,
    F32 = 15,
}

use ChannelOrder::*;
use ChannelType::*;

const ORDERS: [ChannelOrder; 11] = [
    R, Rg, Rgba, Bgra, Argb, A, Ra, Srgba, Intensity, Luminance, Depth,
];
const TYPES: [ChannelType; 12] = [
    Unorm8, Unorm16, Snorm8, Snorm16, U8, U16, U32, I8, I16, I32, F16, F32,
];

// Where a component comes from: a constant, or a channel.
const ZERO: u32 = 0;
const ONE: u32 = 1;
const X: u32 = 4;
const Y: u32 = 5;
const Z: u32 = 6;
const W: u32 = 7;

impl ChannelOrder {
    pub fn channels(self) -> u32 {
        match self {
            A | R | Intensity | Luminance | Depth => 1,
            Rg | Ra => 2,
            Rgba | Bgra | Argb | Srgba => 4,
        }
    }

    /// The sources of red, green, blue and alpha.
    fn sources(self) -> [u32; 4] {
        match self {
            A => [ZERO, ZERO, ZERO, X],
            R | Depth => [X, ZERO, ZERO, ONE],
            Rg => [X, Y, ZERO, ONE],
            Ra => [X, ZERO, ZERO, Y],
            Rgba | Srgba => [X, Y, Z, W],
            Bgra => [Z, Y, X, W],
            Argb => [Y, Z, W, X],
            Intensity => [X; 4],
            Luminance => [X, X, X, ONE],
        }
    }
}

impl ChannelType {
    /// In bytes.
    pub fn size(self) -> u32 {
        match self {
            Snorm8 | Unorm8 | I8 | U8 => 1,
            Snorm16 | Unorm16 | I16 | U16 | F16 => 2,
            I32 | U32 | F32 => 4,
        }
    }

    /// Whether kernels see integers, and not floats.
    pub fn is_integer(self) -> bool {
        matches!(self, I8 | I16 | I32 | U8 | U16 | U32)
    }

    /// The channel's bits, for a component as a kernel holds it.
    fn encode(self, component: u32) -> u32 {
        let (float, signed) = (f32::from_bits(component), component as i32);
        let scaled = |least: f32, scale: f32| {
            (float.clamp(least, 1.0) * scale).round_ties_even() as i32 as u32
        };
        match self {
            Snorm8 => scaled(-1.0, 127.0),
            Snorm16 => scaled(-1.0, 32767.0),
            Unorm8 => scaled(0.0, 255.0),
            Unorm16 => scaled(0.0, 65535.0),
            I8 => signed.clamp(-0x80, 0x7f) as u32,
            I16 => signed.clamp(-0x8000, 0x7fff) as u32,
            U8 => component.min(0xff),
            U16 => component.min(0xffff),
            F16 => f16::from_f32(float).to_bits().into(),
            I32 | U32 | F32 => component,
        }
    }
}

/// An order and a type that go together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format {
    order: ChannelOrder,
    ty: ChannelType,
}

impl Format {
    pub fn new(order: ChannelOrder, ty: ChannelType) -> Option<Self> {
        let exists = match order {
            A | R | Rg | Ra | Rgba => true,
            Bgra | Argb => ty.size() == 1,
            Srgba => ty == Unorm8,
            Intensity | Luminance => !ty.is_integer(),
            Depth => matches!(ty, Unorm16 | F32),
        };
        exists.then_some(Self { order, ty })
    }

    pub fn all() -> impl Iterator<Item = Self> {
        let with_each_type = |order| TYPES.into_iter().filter_map(move |ty| Self::new(order, ty));
        ORDERS.into_iter().flat_map(with_each_type)
    }

    /// From HSA's numbers for its order and type.
    #[doc(hidden)]
    pub fn from_hsa(order: u32, channel_type: u32) -> Option<Self> {
        Self::all().find(|format| (format.order as u32, format.ty as u32) == (order, channel_type))
    }

    pub fn order(self) -> ChannelOrder {
        self.order
    }

    pub fn channel_type(self) -> ChannelType {
        self.ty
    }

    /// In bytes: a power of two up to 16.
    pub fn texel_size(self) -> u32 {
        self.order.channels() * self.ty.size()
    }

    /// Whether kernels can write it.
    pub fn is_writable(self) -> bool {
        self.order != Srgba
    }

    /// The texel for red, green, blue and alpha, given as the bits of floats or as integers.
    pub fn encode(self, mut colour: [u32; 4]) -> Vec<u8> {
        if self.order == Srgba {
            for component in &mut colour[..3] {
                *component = to_srgb(f32::from_bits(*component)).to_bits();
            }
        }
        let sources = self.order.sources();
        let channel = |channel: u32| {
            let component = sources.iter().position(|&source| source == channel);
            let bytes = self.ty.encode(colour[component.unwrap_or(0)]).to_le_bytes();
            bytes.into_iter().take(self.ty.size() as usize)
        };
        (X..X + self.order.channels()).flat_map(channel).collect()
    }

    pub(super) fn selectors(self) -> u32 {
        let [red, green, blue, alpha] = self.order.sources();
        red | green << 3 | blue << 6 | alpha << 9
    }

    /// The number of the format in gfx10.3's descriptors.
    pub(super) fn number(self) -> u32 {
        // Each layout counts from where its unsigned normalised format is, or would be.
        let first = match (self.order.channels(), self.ty.size()) {
            _ if self.order == Srgba => 130,
            (1, 1) => 1,
            (1, 2) => 7,
            (2, 1) => 14,
            (1, _) => 16,
            (2, 2) => 23,
            (2, _) => 58,
            (_, 1) => 56,
            (_, 2) => 65,
            _ => 71,
        };
        first
            + match self.ty {
                Unorm8 | Unorm16 => 0,
                Snorm8 | Snorm16 => 1,
                U8 | U16 | U32 => 4,
                I8 | I16 | I32 => 5,
                F16 | F32 => 6,
            }
    }
}

fn to_srgb(linear: f32) -> f32 {
    if linear < 0.003_130_8 {
        12.92 * linear
    } else {
        1.055 * linear.powf(1.0 / 2.4) - 0.055
    }
}
