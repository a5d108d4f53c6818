//! How a kernel turns coordinates into texels.

/// The hardware's four words. AMD's runtimes leave room for eight.
pub type SamplerDescriptor = [u32; 4];

/// What lies past an image's edge. The numbers are the hardware's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Addressing {
    Repeat = 0,
    Mirror = 1,
    /// The nearest texel.
    #[default]
    Edge = 2,
    /// A texel of zeros.
    Border = 6,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Filter {
    #[default]
    Nearest = 0,
    Linear = 1,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sampler {
    /// Coordinates run from 0 to 1, and do not count texels.
    pub normalized: bool,
    pub addressing: [Addressing; 3],
    pub filter: Filter,
    /// The filter between mipmap levels. Without one, only the first level is read.
    pub level_filter: Option<Filter>,
    /// Added to each level of detail.
    pub level_bias: f32,
    /// The least and the greatest level of detail, if it is limited.
    pub level_range: Option<[f32; 2]>,
}

impl Sampler {
    /// From HSA's numbers for its modes.
    #[doc(hidden)]
    pub fn from_hsa(coordinates: u32, filter: u32, addressing: u32) -> Option<Self> {
        use Addressing::*;
        Some(Self {
            normalized: coordinates != 0,
            addressing: [*[Edge, Edge, Border, Repeat, Mirror].get(addressing as usize)?; 3],
            filter: *[Filter::Nearest, Filter::Linear].get(filter as usize)?,
            ..Self::default()
        })
    }

    pub fn descriptor(&self) -> SamplerDescriptor {
        let [x, y, z] = self.addressing.map(|mode| mode as u32);
        let in_256ths = |level: f32| (level * 256.0).round() as i32;
        let range = self.level_range.unwrap_or([0.0, f32::MAX]);
        let [least, greatest] = range.map(|level| in_256ths(level).clamp(0, 0xfff) as u32);
        let bias = in_256ths(self.level_bias).clamp(-0x2000, 0x1fff) as u32 & 0x3fff;
        let filter = self.filter as u32;
        let level_filter = self.level_filter.map_or(0, |filter| filter as u32 + 1);
        [
            x | y << 3 | z << 6 | u32::from(!self.normalized) << 15,
            least | greatest << 12,
            bias | filter << 20 | filter << 22 | level_filter << 26,
            0,
        ]
    }
}
