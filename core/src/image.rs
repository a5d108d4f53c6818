//! Images and samplers.
//!
//! Every image is linear memory, so it is copied and filled like any other box of bytes. A backend
//! supplies only the descriptors through which kernels reach it.

use std::sync::Arc;

pub use ironstone_code_object::image::*;

use crate::{
    Address, Allocation, Context, Error, Features, Fill, MemoryKind, Origin, Region, Result,
};

/// How a device with [`Features::IMAGES`] describes images and samplers to its kernels.
///
/// Only Ironstone's own backends implement it. Another keeps the default, or forwards one of theirs.
pub trait Describer: Send + Sync {
    /// The power of two, up to 256, that an image's address and row pitch are multiples of.
    #[doc(hidden)]
    fn alignment(&self) -> u32;

    #[doc(hidden)]
    fn image(&self, image: &Image) -> Result<ImageDescriptor>;

    #[doc(hidden)]
    fn sampler(&self, sampler: &Sampler) -> Result<SamplerDescriptor>;
}

/// The descriptors that translated kernels read.
pub struct Translated;

impl Describer for Translated {
    fn alignment(&self) -> u32 {
        1
    }

    fn image(&self, image: &Image) -> Result<ImageDescriptor> {
        Ok(image.layout.descriptor(image.address))
    }

    fn sampler(&self, sampler: &Sampler) -> Result<SamplerDescriptor> {
        Ok(sampler.descriptor())
    }
}

#[doc(hidden)]
impl From<LayoutError> for Error {
    fn from(error: LayoutError) -> Self {
        Self::InvalidValue(error.to_string())
    }
}

/// Texels at an address. It does not own them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Image {
    pub layout: Layout,
    pub address: Address,
}

impl Image {
    /// A box of texels as one of bytes: where it starts, and its extent in bytes, rows and slices.
    pub fn region(&self, origin: [u64; 3], extent: [u64; 3]) -> Result<(Region, [u64; 3])> {
        let layout = &self.layout;
        if !layout.contains(origin, extent) {
            return Err(Error::InvalidValue(format!(
                "{extent:?} texels at {origin:?} overrun an image of {:?}",
                layout.size()
            )));
        }
        let region = Region {
            address: self.address + layout.offset(origin),
            row_pitch: layout.row_pitch(),
            slice_pitch: layout.slice_pitch(),
        };
        let width = extent[0] * u64::from(layout.format().texel_size());
        Ok((region, [width, extent[1], extent[2]]))
    }

    /// Sets a box of texels to a colour, given as for [`Format::encode`].
    pub fn fill(&self, origin: [u64; 3], extent: [u64; 3], colour: [u32; 4]) -> Result<Fill> {
        let (region, extent) = self.region(origin, extent)?;
        Fill::new(region, extent, &self.layout.format().encode(colour))
    }

    /// One mipmap level, as an image of its own.
    pub fn level(&self, level: u32) -> Option<Self> {
        let (layout, offset) = self.layout.level(level)?;
        let address = self.address + offset;
        Some(Self { layout, address })
    }
}

impl Context {
    /// What an image's address and row pitch must be multiples of, besides its texel's size.
    pub fn image_alignment(&self) -> u32 {
        self.device.describer().alignment()
    }

    /// Allocates an image with undefined contents, in `layout` with its rows aligned.
    pub fn allocate_image(self: &Arc<Self>, layout: Layout) -> Result<(Image, Allocation)> {
        let layout = layout.with_aligned_rows(self.describer()?.alignment());
        let memory = self.allocate(layout.bytes(), MemoryKind::Device)?;
        let address = memory.address();
        let image = Image { layout, address };
        self.image_descriptor(&image)?;
        Ok((image, memory))
    }

    /// What an OpenCL image argument, or a HIP surface object, is the address of.
    pub fn describe_image(self: &Arc<Self>, image: &Image) -> Result<Allocation> {
        self.publish(&self.image_descriptor(image)?)
    }

    /// What an OpenCL sampler argument is the address of.
    pub fn describe_sampler(self: &Arc<Self>, sampler: &Sampler) -> Result<Allocation> {
        self.publish(&self.describer()?.sampler(sampler)?)
    }

    /// What a HIP texture object is the address of: an image's descriptor, then a sampler's.
    pub fn describe_texture(
        self: &Arc<Self>,
        image: &Image,
        sampler: &Sampler,
    ) -> Result<Allocation> {
        let sampler = self.describer()?.sampler(sampler)?;
        self.publish(&[&self.image_descriptor(image)?[..], &sampler].concat())
    }

    fn describer(&self) -> Result<&dyn Describer> {
        match self.info().features.contains(Features::IMAGES) {
            true => Ok(self.device.describer()),
            false => Err(Error::NotSupported(format!(
                "images on {}",
                self.info().name
            ))),
        }
    }

    fn image_descriptor(&self, image: &Image) -> Result<ImageDescriptor> {
        let (describer, layout) = (self.describer()?, &image.layout);
        let alignment = match layout.geometry() {
            Geometry::Buffer => 1,
            _ => describer.alignment(),
        };
        let alignment = u64::from(alignment.max(layout.format().texel_size()));
        if !(image.address | layout.row_pitch()).is_multiple_of(alignment) {
            return Err(Error::InvalidValue(format!(
                "an image's address ({:#x}) and row pitch ({}) must be multiples of {alignment}",
                image.address,
                layout.row_pitch()
            )));
        }
        describer.image(image)
    }

    /// A mailbox is as close to the device as memory gets that the host can simply write.
    fn publish(self: &Arc<Self>, words: &[u32]) -> Result<Allocation> {
        crate::check_process()?;
        let size = size_of_val(words) as u64;
        let memory = self.device.allocate_mailbox(size)?;
        let place = crate::memory::host_address(&*memory) as *mut u32;
        // SAFETY: the host reaches a mailbox, and nothing else uses it yet.
        unsafe { place.copy_from_nonoverlapping(words.as_ptr(), words.len()) };
        let origin = Origin::Allocated(MemoryKind::Pinned);
        Ok(Allocation::new(self, origin, memory, size))
    }
}
