//! The images and samplers that a code object declares, in the records of `amd_hsa_elf.h`.

use crate::error::{Error, Result, malformed};
use crate::image::{Format, Geometry, Layout, Sampler};

const KIND_SAMPLER: u8 = 1;
/// Read-only, write-only, and both.
const IMAGE_KINDS: std::ops::RangeInclusive<u8> = 2..=4;

#[derive(Clone, Copy)]
pub(crate) enum Declaration {
    Sampler(Sampler),
    Image(Layout),
}

impl Declaration {
    /// Each record starts with its size and its kind, in two bytes each.
    pub(crate) fn sampler(record: &[u8]) -> Result<Self> {
        let sampler = match *record {
            [_, _, KIND_SAMPLER, 0, coordinates, filter, addressing, ..] => {
                Sampler::from_hsa(coordinates.into(), filter.into(), addressing.into())
            }
            _ => None,
        };
        let damaged = || malformed("a sampler's declaration is cut short, or names no sampler");
        sampler.map(Self::Sampler).ok_or_else(damaged)
    }

    pub(crate) fn image(record: &[u8]) -> Result<Self> {
        let damaged = || malformed("an image's declaration is cut short, or names no image");
        let &[head, width, height, depth, layers, ..] = record.as_chunks::<8>().0 else {
            return Err(damaged());
        };
        let [_, _, kind, high_kind, geometry, order, channel_type, _] = head;
        let geometry = Geometry::from_hsa(geometry.into())
            .filter(|_| IMAGE_KINDS.contains(&kind) && high_kind == 0)
            .ok_or_else(damaged)?;
        let format = Format::from_hsa(order.into(), channel_type.into()).ok_or_else(|| {
            Error::Unsupported(format!(
                "an image of channel order {order} and type {channel_type}"
            ))
        })?;
        let size = geometry.size_from_hsa([width, height, depth, layers].map(u64::from_le_bytes));
        let layout = Layout::new(geometry, format, size).map_err(malformed)?;
        Ok(Self::Image(layout))
    }
}
