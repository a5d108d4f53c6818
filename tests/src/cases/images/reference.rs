//! Conversion and sampling, as the OpenCL specification defines them.

use half::f16;
use ironstone_core::image::{
    Addressing, ChannelOrder, ChannelType, Filter, Format, Geometry, Layout, Sampler,
};

/// The components that each channel holds.
fn components(order: ChannelOrder) -> &'static [&'static str] {
    match order {
        ChannelOrder::A => &["a"],
        ChannelOrder::Rg => &["r", "g"],
        ChannelOrder::Ra => &["r", "a"],
        ChannelOrder::Rgba | ChannelOrder::Srgba => &["r", "g", "b", "a"],
        ChannelOrder::Bgra => &["b", "g", "r", "a"],
        ChannelOrder::Argb => &["a", "r", "g", "b"],
        ChannelOrder::Intensity => &["rgba"],
        ChannelOrder::Luminance => &["rgb"],
        _ => &["r"],
    }
}

fn index(component: char) -> usize {
    "rgba".find(component).unwrap_or_default()
}

/// The least and the greatest integer of a channel.
fn range(ty: ChannelType) -> (i64, i64) {
    use ChannelType::*;
    let count = 1 << (8 * ty.size());
    match ty {
        Snorm8 | Snorm16 | I8 | I16 | I32 => (-count / 2, count / 2 - 1),
        _ => (0, count - 1),
    }
}

/// The bits of what a kernel reads.
pub(super) fn decode(format: Format, texel: &[u8]) -> [u32; 4] {
    let ty = format.channel_type();
    let (least, greatest) = range(ty);
    let mut colour = [0, 0, 0, if ty.is_integer() { 1 } else { 1_f32.to_bits() }];
    for (bytes, names) in texel
        .chunks(ty.size() as usize)
        .zip(components(format.order()))
    {
        let bits = bytes
            .iter()
            .rfold(0, |bits, &byte| bits << 8 | i64::from(byte));
        let integer = if bits > greatest {
            bits + 2 * least
        } else {
            bits
        };
        let fraction = (integer as f32 / greatest as f32).max(-1.0);
        let value = match ty {
            ChannelType::F16 => f16::from_bits(bits as u16).to_f32().to_bits(),
            _ if ty.is_integer() || ty == ChannelType::F32 => integer as u32,
            _ if format.order() != ChannelOrder::Srgba || *names == "a" => fraction.to_bits(),
            _ if fraction <= 0.04045 => (fraction / 12.92).to_bits(),
            _ => ((fraction + 0.055) / 1.055).powf(2.4).to_bits(),
        };
        names.chars().for_each(|name| colour[index(name)] = value);
    }
    colour
}

pub(super) fn encode(format: Format, colour: [u32; 4]) -> Vec<u8> {
    let ty = format.channel_type();
    let (least, greatest) = range(ty);
    let channel = |names: &&str| {
        let bits = colour[names.chars().map(index).min().unwrap_or_default()];
        let scaled = f64::from(f32::from_bits(bits)) * greatest as f64;
        let integer = match ty {
            ChannelType::F32 => bits.into(),
            ChannelType::F16 => f16::from_f32(f32::from_bits(bits)).to_bits().into(),
            _ if !ty.is_integer() => (scaled.round_ties_even() as i64).max(-greatest),
            _ if least < 0 => (bits as i32).into(),
            _ => bits.into(),
        };
        integer
            .clamp(least, greatest)
            .to_le_bytes()
            .into_iter()
            .take(ty.size() as usize)
    };
    components(format.order())
        .iter()
        .flat_map(channel)
        .collect()
}

/// How many of an image's axes are filtered.
pub(super) fn axes(geometry: Geometry) -> usize {
    match geometry {
        Geometry::Volume => 3,
        Geometry::Plane | Geometry::PlaneArray => 2,
        _ => 1,
    }
}

/// The colour at a position that is given in texels.
pub(super) fn sample(
    layout: &Layout,
    texels: &[[f32; 4]],
    sampler: &Sampler,
    position: [f32; 4],
) -> [f64; 4] {
    let size = layout.size().map(|size| size as i64);
    let weighted = |axis: usize| {
        let (at, size) = (f64::from(position[axis]), size[axis]);
        let (first, weight) = match sampler.filter {
            _ if axis >= axes(layout.geometry()) => {
                return vec![((at.round_ties_even() as i64).clamp(0, size - 1), 1.0)];
            }
            Filter::Nearest => (at.floor(), 0.0),
            // AMD's samplers keep eight bits of a weight.
            Filter::Linear => {
                let in_256ths = ((at - 0.5).rem_euclid(1.0) * 256.0).round_ties_even();
                ((at - 0.5).floor(), in_256ths / 256.0)
            }
        };
        let inside = |(index, weight): (i64, f64)| {
            let index = match sampler.addressing[axis] {
                Addressing::Edge => index.clamp(0, size - 1),
                Addressing::Border => Some(index).filter(|index| (0..size).contains(index))?,
                Addressing::Mirror if index.div_euclid(size) % 2 != 0 => (!index).rem_euclid(size),
                Addressing::Mirror | Addressing::Repeat => index.rem_euclid(size),
            };
            Some((index, weight))
        };
        let taps = [(first as i64, 1.0 - weight), (first as i64 + 1, weight)];
        taps.into_iter().filter_map(inside).collect()
    };
    let mut colour = [0.0; 4];
    for (z, depth_weight) in weighted(2) {
        for (y, row_weight) in weighted(1) {
            for (x, weight) in weighted(0) {
                let texel = texels[((z * size[1] + y) * size[0] + x) as usize];
                for (sum, component) in colour.iter_mut().zip(texel) {
                    *sum += f64::from(component) * weight * row_weight * depth_weight;
                }
            }
        }
    }
    colour
}
