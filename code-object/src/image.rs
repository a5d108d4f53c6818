//! Images and samplers, and the descriptors through which kernels reach them.
//!
//! An image is rows of texels in linear memory. The descriptors made here are for translated code,
//! on every ISA. They have gfx10.3's fields and format numbers, since AMD's device library reads
//! some of those itself. Words 5 to 7, which locate compression data on AMD hardware, hold the
//! pitches and the low byte of the address.

mod format;
mod sampler;

pub use format::{ChannelOrder, ChannelType, Format};
pub use sampler::{Addressing, Filter, Sampler, SamplerDescriptor};

/// The hardware's eight words, then what the device library's queries return.
pub type ImageDescriptor = [u32; 12];

/// A reserved bit of a buffer descriptor's last word. It tells translated code of any ISA that the
/// format has gfx10.3's number; a descriptor that a kernel builds has its own ISA's.
#[doc(hidden)]
pub const GFX10_FORMAT_BIT: u32 = 19;

/// The most texels across or down an image.
pub const MAX_SIDE: u32 = 1 << 14;
/// The most slices or layers.
pub const MAX_DEPTH: u32 = 1 << 13;
/// The most texels in a [`Geometry::Buffer`].
pub const MAX_BUFFER_TEXELS: u32 = 1 << 27;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Geometry {
    Line,
    Plane,
    Volume,
    LineArray,
    PlaneArray,
    /// A long line, which kernels index and cannot sample.
    Buffer,
}

impl Geometry {
    /// From HSA's number for it. A depth image has the geometry of a plain one.
    #[doc(hidden)]
    pub fn from_hsa(number: u32) -> Option<Self> {
        use Geometry::*;
        let all = [
            Line, Plane, Volume, LineArray, PlaneArray, Buffer, Plane, PlaneArray,
        ];
        all.get(number as usize).copied()
    }

    /// The size of an image that HSA describes by width, height, depth and number of layers.
    #[doc(hidden)]
    pub fn size_from_hsa(self, [width, height, depth, layers]: [u64; 4]) -> [u64; 3] {
        let [height, depth] = match self {
            Self::Line | Self::Buffer => [1, 1],
            Self::LineArray => [1, layers],
            Self::Plane => [height, 1],
            Self::PlaneArray => [height, layers],
            Self::Volume => [height, depth],
        };
        // ROCr takes a size that is left out to be 1, and AMD's HIP runtime counts on it.
        [width, height.max(1), depth.max(1)]
    }

    /// The greatest width, height, and depth or number of layers.
    pub fn max_size(self) -> [u32; 3] {
        match self {
            Self::Line => [MAX_SIDE, 1, 1],
            Self::Plane => [MAX_SIDE, MAX_SIDE, 1],
            Self::LineArray => [MAX_SIDE, 1, MAX_DEPTH],
            Self::Volume | Self::PlaneArray => [MAX_SIDE, MAX_SIDE, MAX_DEPTH],
            Self::Buffer => [MAX_BUFFER_TEXELS, 1, 1],
        }
    }
}

/// Why there can be no such image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LayoutError {
    #[error("an image of {size:?} texels is empty, or larger than {most:?}")]
    Size { size: [u64; 3], most: [u32; 3] },
    #[error(
        "a pitch of {pitch} bytes must be a multiple of {unit}, at least {least}, and below 2^32 \
         bytes a row or 2^19 rows a slice"
    )]
    Pitch { pitch: u64, unit: u64, least: u64 },
}

/// Where an image's texels lie, from its first.
///
/// Mipmap levels lie side by side in the same rows, so that each is an image with the same pitches,
/// and a kernel finds it with two shifts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    geometry: Geometry,
    format: Format,
    size: [u32; 3],
    levels: u32,
    row_pitch: u32,
    rows_per_slice: u32,
}

impl Layout {
    /// One level with no gaps. `size` is the width, the height, and the depth or number of layers;
    /// it is 1 on an axis that the geometry lacks.
    pub fn new(geometry: Geometry, format: Format, size: [u64; 3]) -> Result<Self, LayoutError> {
        let most = geometry.max_size();
        if !(0..3).all(|axis| (1..=most[axis].into()).contains(&size[axis])) {
            return Err(LayoutError::Size { size, most });
        }
        let size = size.map(|size| size as u32);
        Ok(Self {
            geometry,
            format,
            size,
            levels: 1,
            row_pitch: size[0] * format.texel_size(),
            rows_per_slice: size[1],
        })
    }

    /// With room for `levels`, or for as many as it takes to reach one texel.
    pub fn with_levels(mut self, levels: u32) -> Self {
        let shrinking = &self.size[..2 + usize::from(self.geometry == Geometry::Volume)];
        let most = match self.geometry {
            Geometry::Buffer => 1,
            _ => shrinking.iter().max().map_or(1, |side| side.ilog2() + 1),
        };
        self.levels = levels.clamp(1, most);
        self.row_pitch = self.row_size();
        self
    }

    /// With each row padded to a multiple of `alignment`, a power of two up to 4,096.
    pub fn with_aligned_rows(mut self, alignment: u32) -> Self {
        self.row_pitch = self.row_pitch.next_multiple_of(alignment);
        self
    }

    /// With these bytes from one row or slice to the next. Zero leaves no gap.
    pub fn with_pitches(mut self, row: u64, slice: u64) -> Result<Self, LayoutError> {
        let in_units = |pitch: u64, unit: u64, least: u64, limit: u64| match pitch {
            0 => Ok(least / unit),
            _ if pitch >= least && pitch.is_multiple_of(unit) && pitch / unit < limit => {
                Ok(pitch / unit)
            }
            _ => Err(LayoutError::Pitch { pitch, unit, least }),
        };
        let texel = u64::from(self.format.texel_size());
        let row = texel * in_units(row, texel, self.row_size().into(), (1 << 32) / texel)?;
        let rows = in_units(slice, row, row * u64::from(self.size[1]), 1 << 19)?;
        (self.row_pitch, self.rows_per_slice) = (row as u32, rows as u32);
        Ok(self)
    }

    /// The same texels, read in another format of the same size.
    pub fn with_format(self, format: Format) -> Option<Self> {
        (format.texel_size() == self.format.texel_size()).then_some(Self { format, ..self })
    }

    /// One level as an image of its own, and its offset in bytes.
    pub fn level(&self, level: u32) -> Option<(Self, u64)> {
        (level < self.levels).then(|| {
            let mut size = self.size.map(|size| (size >> level).max(1));
            if self.geometry != Geometry::Volume {
                size[2] = self.size[2];
            }
            let offset = self.first_column(level) * self.format.texel_size();
            let layout = Self {
                size,
                levels: 1,
                ..*self
            };
            (layout, offset.into())
        })
    }

    fn first_column(&self, level: u32) -> u32 {
        let span = 2 * self.size[0];
        span - (span >> level) + level
    }

    /// The bytes of a row that are in use, over all levels.
    fn row_size(&self) -> u32 {
        let last = self.levels - 1;
        (self.first_column(last) + (self.size[0] >> last).max(1)) * self.format.texel_size()
    }

    pub fn geometry(&self) -> Geometry {
        self.geometry
    }

    pub fn format(&self) -> Format {
        self.format
    }

    pub fn size(&self) -> [u64; 3] {
        self.size.map(u64::from)
    }

    pub fn levels(&self) -> u32 {
        self.levels
    }

    pub fn row_pitch(&self) -> u64 {
        self.row_pitch.into()
    }

    pub fn slice_pitch(&self) -> u64 {
        self.row_pitch() * u64::from(self.rows_per_slice)
    }

    /// The offset in bytes of a texel of the first level.
    pub fn offset(&self, [x, y, z]: [u64; 3]) -> u64 {
        z * self.slice_pitch() + y * self.row_pitch() + x * u64::from(self.format.texel_size())
    }

    /// The bytes from the first texel to just past the last.
    pub fn bytes(&self) -> u64 {
        let [_, height, depth] = self.size();
        self.offset([0, height - 1, depth - 1]) + u64::from(self.row_size())
    }

    /// Whether a box of `extent` texels at `origin` lies inside the first level.
    pub fn contains(&self, origin: [u64; 3], extent: [u64; 3]) -> bool {
        (0..3).all(|axis| origin[axis].saturating_add(extent[axis]) <= self.size()[axis])
    }

    /// The descriptor of this image at `address`, a multiple of the texel's size.
    pub fn descriptor(&self, address: u64) -> ImageDescriptor {
        let (number, selectors) = (self.format.number(), self.format.selectors());
        let [width, height, depth] = self.size.map(|size| size - 1);
        let image = |kind: u32| {
            [
                (address >> 8) as u32,
                (address >> 40) as u32 & 0xff | number << 20 | width << 30,
                width >> 2 | height << 14,
                selectors | (self.levels - 1) << 16 | kind << 28,
                depth,
                self.row_pitch,
                self.rows_per_slice,
                address as u32 & 0xff,
            ]
        };
        let mut words = [0; 12];
        match self.geometry {
            Geometry::Line => words[..8].copy_from_slice(&image(8)),
            Geometry::Plane => words[..8].copy_from_slice(&image(9)),
            Geometry::Volume => words[..8].copy_from_slice(&image(10)),
            Geometry::LineArray => words[..8].copy_from_slice(&image(12)),
            Geometry::PlaneArray => words[..8].copy_from_slice(&image(13)),
            Geometry::Buffer => words[..4].copy_from_slice(&[
                address as u32,
                (address >> 32) as u32 & 0xffff | self.format.texel_size() << 16,
                self.size[0],
                selectors | number << 12 | 1 << GFX10_FORMAT_BIT,
            ]),
        }
        let (order, ty) = (self.format.order(), self.format.channel_type());
        words[8..11].copy_from_slice(&[ty as u32, order as u32, self.size[0]]);
        words
    }
}
