//! Descriptors of images and samplers, from HSA's image extension.
//!
//! A handle of that extension is the address of its descriptor, which holds nothing of the
//! runtime's. So each is copied out and its handle destroyed, much as AMD's HIP runtime does.

use ironstone_code_object::Processor;
use ironstone_core::image::{
    Addressing, Describer, Filter, Geometry, Image, ImageDescriptor, Sampler, SamplerDescriptor,
    Translated,
};
use ironstone_core::{Error, Result};
use ironstone_hsa_sys::*;

use crate::agent::Agent;
use crate::runtime::call;

/// The sampler's bits for addressing its three axes, on every AMD GPU that has images.
const ADDRESSING_BITS: u32 = 0x1ff;

/// What AMD's GPUs ask of a linear image, and the most that any agent does.
const USUAL_ALIGNMENT: u32 = 256;

impl Agent {
    /// ROCr lists the extension for every GPU, even one without image instructions.
    pub(crate) fn has_images(&self, processor: Processor) -> bool {
        if !self.runtime.is_on_host() && !processor.has_images() {
            return false;
        }
        let extensions = self
            .runtime
            .agent_info::<u32>(self.handle, HSA_AGENT_INFO_EXTENSIONS);
        extensions.is_ok_and(|mask| mask >> HSA_EXTENSION_IMAGES & 1 != 0)
    }

    /// The extension has no mipmaps. An agent that translates kernels has them all the same.
    fn with_mipmaps(&self) -> Result<Translated> {
        match self.runtime.is_on_host() {
            true => Ok(Translated),
            false => Err(Error::NotSupported("mipmaps on an AMD GPU".into())),
        }
    }
}

impl Describer for Agent {
    fn alignment(&self) -> u32 {
        let attribute = HSA_EXT_AGENT_INFO_IMAGE_LINEAR_ROW_PITCH_ALIGNMENT;
        let stated = self.runtime.agent_info::<u32>(self.handle, attribute);
        stated
            .ok()
            .filter(|bytes| bytes.is_power_of_two())
            .unwrap_or(USUAL_ALIGNMENT)
    }

    fn image(&self, image: &Image) -> Result<ImageDescriptor> {
        let layout = &image.layout;
        if layout.levels() > 1 {
            return self.with_mipmaps()?.image(image);
        }
        let [width, height, depth] = layout.size().map(|size| size as usize);
        let (geometry, height, depth, array_size) = match layout.geometry() {
            Geometry::Line => (HSA_EXT_IMAGE_GEOMETRY_1D, 0, 0, 0),
            Geometry::Buffer => (HSA_EXT_IMAGE_GEOMETRY_1DB, 0, 0, 0),
            Geometry::Plane => (HSA_EXT_IMAGE_GEOMETRY_2D, height, 0, 0),
            Geometry::Volume => (HSA_EXT_IMAGE_GEOMETRY_3D, height, depth, 0),
            Geometry::LineArray => (HSA_EXT_IMAGE_GEOMETRY_1DA, 0, 0, depth),
            Geometry::PlaneArray => (HSA_EXT_IMAGE_GEOMETRY_2DA, height, 0, depth),
        };
        let format = layout.format();
        let description = hsa_ext_image_descriptor_t {
            geometry,
            width,
            height,
            depth,
            array_size,
            format: hsa_ext_image_format_t {
                channel_type: format.channel_type() as u32,
                channel_order: format.order() as u32,
            },
        };
        let access = match format.is_writable() {
            true => HSA_ACCESS_PERMISSION_RW,
            false => HSA_ACCESS_PERMISSION_RO,
        };
        let if_any = |count: usize, pitch: u64| if count > 0 { pitch as usize } else { 0 };
        let (runtime, mut handle) = (self.runtime, hsa_ext_image_t::default());
        // SAFETY: the core has checked the memory, and a handle leads to twelve words.
        unsafe {
            call!(
                runtime,
                hsa_ext_image_create_with_layout(
                    self.handle,
                    &description,
                    image.address as _,
                    access,
                    HSA_EXT_IMAGE_DATA_LAYOUT_LINEAR,
                    if_any(height + array_size, layout.row_pitch()),
                    if_any(depth + array_size, layout.slice_pitch()),
                    &mut handle,
                )
            )?;
            let descriptor = (handle.handle as *const ImageDescriptor).read();
            call!(runtime, hsa_ext_image_destroy(self.handle, handle))?;
            Ok(descriptor)
        }
    }

    fn sampler(&self, sampler: &Sampler) -> Result<SamplerDescriptor> {
        if sampler.level_filter.is_some() {
            return self.with_mipmaps()?.sampler(sampler);
        }
        let description = hsa_ext_sampler_descriptor_t {
            coordinate_mode: match sampler.normalized {
                true => HSA_EXT_SAMPLER_COORDINATE_MODE_NORMALIZED,
                false => HSA_EXT_SAMPLER_COORDINATE_MODE_UNNORMALIZED,
            },
            filter_mode: match sampler.filter {
                Filter::Nearest => HSA_EXT_SAMPLER_FILTER_MODE_NEAREST,
                Filter::Linear => HSA_EXT_SAMPLER_FILTER_MODE_LINEAR,
            },
            address_mode: match sampler.addressing[0] {
                Addressing::Repeat => HSA_EXT_SAMPLER_ADDRESSING_MODE_REPEAT,
                Addressing::Mirror => HSA_EXT_SAMPLER_ADDRESSING_MODE_MIRRORED_REPEAT,
                Addressing::Edge => HSA_EXT_SAMPLER_ADDRESSING_MODE_CLAMP_TO_EDGE,
                Addressing::Border => HSA_EXT_SAMPLER_ADDRESSING_MODE_CLAMP_TO_BORDER,
            },
        };
        let (runtime, mut handle) = (self.runtime, hsa_ext_sampler_t::default());
        // SAFETY: a handle leads to at least four words.
        let mut words = unsafe {
            call!(
                runtime,
                hsa_ext_sampler_create(self.handle, &description, &mut handle)
            )?;
            let words = (handle.handle as *const SamplerDescriptor).read();
            call!(runtime, hsa_ext_sampler_destroy(self.handle, handle))?;
            words
        };
        // The extension has one mode for all three axes, and HIP has one for each.
        words[0] = words[0] & !ADDRESSING_BITS | sampler.descriptor()[0] & ADDRESSING_BITS;
        Ok(words)
    }
}
