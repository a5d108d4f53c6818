//! HIP's three ways to name what a texel holds.

use std::ffi::{c_int, c_uint};

use ironstone_core::image::{ChannelOrder, ChannelType, Format};

use crate::error::{Code, Result};

const SIGNED: c_int = 0;
const UNSIGNED: c_int = 1;
const FLOAT: c_int = 2;

/// Each type with its `hipArray_Format` and its `hipChannelFormatKind`, in the order of
/// `hipResourceViewFormat`.
const TYPES: [(ChannelType, c_uint, c_int); 8] = [
    (ChannelType::U8, 0x01, UNSIGNED),
    (ChannelType::I8, 0x08, SIGNED),
    (ChannelType::U16, 0x02, UNSIGNED),
    (ChannelType::I16, 0x09, SIGNED),
    (ChannelType::U32, 0x03, UNSIGNED),
    (ChannelType::I32, 0x0a, SIGNED),
    (ChannelType::F16, 0x10, FLOAT),
    (ChannelType::F32, 0x20, FLOAT),
];

const ORDERS: [ChannelOrder; 3] = [ChannelOrder::R, ChannelOrder::Rg, ChannelOrder::Rgba];

/// `hipChannelFormatDesc`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(C)]
pub(crate) struct Channels {
    bits: [c_int; 4],
    kind: c_int,
}

/// A `hipArray_Format` and a number of channels.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Element {
    pub(super) ty: c_uint,
    pub(super) count: c_uint,
}

impl Element {
    pub(super) const FLOAT: Self = Self { ty: 0x20, count: 1 };

    /// In the order of `hipResourceViewFormat`, which counts from 1.
    fn all() -> impl Iterator<Item = (Self, Channels, Option<Format>)> {
        TYPES.into_iter().flat_map(|(channel_type, ty, kind)| {
            ORDERS.map(|order| {
                let count = order.channels();
                let bits = [0, 1, 2, 3].map(|index| c_uint::from(index < count) * 8);
                let bits = bits.map(|bits| (bits * channel_type.size()) as c_int);
                (
                    Self { ty, count },
                    Channels { bits, kind },
                    Format::new(order, channel_type),
                )
            })
        })
    }

    fn find(self) -> Result<(Channels, Format)> {
        let found =
            Self::all().find(|(other, ..)| (other.ty, other.count) == (self.ty, self.count));
        let found = found.and_then(|(_, channels, format)| Some((channels, format?)));
        found.ok_or(Code::InvalidValue)
    }

    pub(super) fn of_view(view_format: c_uint) -> Result<Self> {
        let found = Self::all().nth((view_format as usize).wrapping_sub(1));
        Ok(found.ok_or(Code::NotSupported)?.0)
    }

    pub(super) fn channels(self) -> Result<Channels> {
        Ok(self.find()?.0)
    }

    pub(super) fn format(self) -> Result<Format> {
        Ok(self.find()?.1)
    }
}

impl Channels {
    pub(super) fn element(self) -> Result<Element> {
        let found = Element::all().find(|&(_, channels, _)| channels == self);
        Ok(found.ok_or(Code::InvalidValue)?.0)
    }
}

/// The format that reads narrow integers as fractions, and as sRGB if that is asked for and exists.
pub(super) fn normalized(format: Format, srgb: bool) -> Format {
    let ty = match format.channel_type() {
        ChannelType::U8 => ChannelType::Unorm8,
        ChannelType::I8 => ChannelType::Snorm8,
        ChannelType::U16 => ChannelType::Unorm16,
        ChannelType::I16 => ChannelType::Snorm16,
        other => other,
    };
    let in_srgb = Format::new(ChannelOrder::Srgba, ty);
    in_srgb
        .filter(|_| srgb && format.order() == ChannelOrder::Rgba)
        .or(Format::new(format.order(), ty))
        .unwrap_or(format)
}

plain_api!(
    fn hipCreateChannelDesc(x: c_int, y: c_int, z: c_int, w: c_int, kind: c_int) -> Channels {
        Channels {
            bits: [x, y, z, w],
            kind,
        }
    }
);
