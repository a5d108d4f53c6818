//! A shader, compiled by the driver.

use std::sync::Arc;

use ash::vk;
use ironstone_compiler::{Cache, CacheKey};
use ironstone_translate::Preconditions;
use ironstone_translate::simt::Lowering;
use ironstone_translate::spirv::{Input, Shader};

use crate::error::{During, Result};
use crate::gpu::Gpu;

pub(crate) struct Pipeline {
    gpu: Arc<Gpu>,
    pub raw: vk::Pipeline,
    pub layout: vk::PipelineLayout,
    /// Without its words, which only the driver needed.
    pub shader: Shader,
    pub preconditions: Preconditions,
}

impl Pipeline {
    /// Compiles `shader`, or takes the driver's result for it from the disk cache.
    pub fn new(gpu: &Arc<Gpu>, mut shader: Shader, cache: &Cache) -> Result<Self> {
        let words = std::mem::take(&mut shader.words);
        let ranges = [vk::PushConstantRange::default()
            .stage_flags(vk::ShaderStageFlags::COMPUTE)
            .size(shader.push_constant_bytes.max(4))];
        let info = vk::PipelineLayoutCreateInfo::default().push_constant_ranges(&ranges);
        // SAFETY: the range is within the limit that the generator was given.
        let layout = unsafe { gpu.raw.create_pipeline_layout(&info, None) };
        let mut pipeline = Self {
            gpu: gpu.clone(),
            raw: vk::Pipeline::null(),
            layout: layout.during("vkCreatePipelineLayout")?,
            shader,
            preconditions: Preconditions::default(),
        };

        let key = driver_key(gpu, &words);
        let stored = cache.get(&key);
        let initial = stored.as_deref().unwrap_or_default();
        let info = vk::PipelineCacheCreateInfo::default().initial_data(initial);
        // SAFETY: the data is what this driver gave for this device, checked when it was read.
        let driver_cache = unsafe { gpu.raw.create_pipeline_cache(&info, None) }
            .during("vkCreatePipelineCache")?;
        let compiled = pipeline.compile(&words, driver_cache);
        if stored.is_none()
            && compiled.is_ok()
            // SAFETY: the cache is this device's.
            && let Ok(data) = unsafe { gpu.raw.get_pipeline_cache_data(driver_cache) }
            && data.len() > size_of::<vk::PipelineCacheHeaderVersionOne>()
        {
            cache.put(&key, &data);
        }
        // SAFETY: nothing else has the cache.
        unsafe { gpu.raw.destroy_pipeline_cache(driver_cache, None) };
        pipeline.raw = compiled?;
        Ok(pipeline)
    }

    pub fn reads(&self, input: Input) -> bool {
        let fields = &self.shader.push_constants;
        fields.iter().any(|field| field.input == input)
    }

    fn compile(&self, words: &[u32], cache: vk::PipelineCache) -> Result<vk::Pipeline> {
        let (device, adapter) = (&self.gpu.raw, &self.gpu.adapter);
        let info = vk::ShaderModuleCreateInfo::default().code(words);
        // SAFETY: the generator writes valid SPIR-V for the target that it was given.
        let module =
            unsafe { device.create_shader_module(&info, None) }.during("vkCreateShaderModule")?;
        let mut size = vk::PipelineShaderStageRequiredSubgroupSizeCreateInfo::default()
            .required_subgroup_size(adapter.subgroup_size);
        let mut stage = vk::PipelineShaderStageCreateInfo::default()
            .stage(vk::ShaderStageFlags::COMPUTE)
            .module(module)
            .name(c"main");
        if self.shader.lowering == Lowering::WholeWave {
            stage = stage.flags(vk::PipelineShaderStageCreateFlags::REQUIRE_FULL_SUBGROUPS);
            if adapter.properties.has_several_subgroup_sizes() {
                stage = stage.push_next(&mut size);
            }
        }
        let info = [vk::ComputePipelineCreateInfo::default()
            .stage(stage)
            .layout(self.layout)];
        // SAFETY: the module and the layout are this device's, and a pipeline needs no module.
        let made = unsafe {
            let made = device.create_compute_pipelines(cache, &info, None);
            device.destroy_shader_module(module, None);
            made
        };
        let made = made.map_err(|(_, result)| result);
        Ok(made.during("vkCreateComputePipelines")?[0])
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        let Ok(_permit) = self.gpu.adapter.permit() else {
            return;
        };
        // SAFETY: a kernel outlives the commands that launch it.
        unsafe {
            self.gpu.raw.destroy_pipeline(self.raw, None);
            self.gpu.raw.destroy_pipeline_layout(self.layout, None);
        }
    }
}

fn driver_key(gpu: &Gpu, words: &[u32]) -> CacheKey {
    let device = &gpu.adapter.properties.v10;
    let ids = [device.vendor_id, device.device_id, device.driver_version];
    let words = ids.iter().chain(words);
    let bytes: Vec<u8> = words.flat_map(|word| word.to_le_bytes()).collect();
    CacheKey::new("vulkan-pipeline")
        .with(device.pipeline_cache_uuid)
        .with(bytes)
}
