//! The Vulkan features and extensions that the backend needs, and those it uses where they exist.

use std::ffi::CStr;

use ash::{amd, ext, khr, nv, vk};
use ironstone_translate::simt::Reconvergence;

const OPTIONAL_EXTENSIONS: [&CStr; 13] = [
    amd::shader_core_properties::NAME,
    ext::calibrated_timestamps::NAME,
    ext::external_memory_host::NAME,
    ext::map_memory_placed::NAME,
    ext::memory_budget::NAME,
    ext::pci_bus_info::NAME,
    ext::shader_atomic_float::NAME,
    khr::map_memory2::NAME,
    khr::shader_clock::NAME,
    khr::shader_maximal_reconvergence::NAME,
    khr::shader_subgroup_uniform_control_flow::NAME,
    khr::workgroup_memory_explicit_layout::NAME,
    nv::shader_sm_builtins::NAME,
];

/// A set of features. Its structures are never chained to each other.
#[derive(Clone, Default)]
pub(crate) struct FeatureSet {
    pub extensions: Vec<&'static CStr>,
    pub v10: vk::PhysicalDeviceFeatures,
    pub v11: vk::PhysicalDeviceVulkan11Features<'static>,
    pub v12: vk::PhysicalDeviceVulkan12Features<'static>,
    pub v13: vk::PhysicalDeviceVulkan13Features<'static>,
    pub atomic_float: vk::PhysicalDeviceShaderAtomicFloatFeaturesEXT<'static>,
    pub clock: vk::PhysicalDeviceShaderClockFeaturesKHR<'static>,
    pub maximal: vk::PhysicalDeviceShaderMaximalReconvergenceFeaturesKHR<'static>,
    pub uniform: vk::PhysicalDeviceShaderSubgroupUniformControlFlowFeaturesKHR<'static>,
    pub placed: vk::PhysicalDeviceMapMemoryPlacedFeaturesEXT<'static>,
    pub shared_layout: vk::PhysicalDeviceWorkgroupMemoryExplicitLayoutFeaturesKHR<'static>,
}

impl FeatureSet {
    /// What to enable on a Vulkan 1.3 device, or the names of the required features it lacks.
    pub fn choose(
        instance: &ash::Instance,
        device: vk::PhysicalDevice,
    ) -> Result<Self, Vec<&'static str>> {
        let offered = Self::query(instance, device);
        let mut chosen = Self {
            extensions: offered.extensions.clone(),
            ..Self::default()
        };
        let mut missing = Vec::new();
        macro_rules! optional {
            ($($group:ident: $($name:ident),+;)+) => {
                $($(chosen.$group.$name = offered.$group.$name;)+)+
            };
        }
        macro_rules! required {
            ($($group:ident: $($name:ident),+;)+) => {$($(
                chosen.$group.$name = vk::TRUE;
                if offered.$group.$name == vk::FALSE {
                    missing.push(stringify!($name));
                }
            )+)+};
        }
        required! {
            v10: shader_int64, shader_int16;
            v11: storage_buffer16_bit_access;
            v12: buffer_device_address, shader_int8, storage_buffer8_bit_access,
                scalar_block_layout, timeline_semaphore, host_query_reset, vulkan_memory_model,
                vulkan_memory_model_device_scope, shader_subgroup_extended_types,
                subgroup_broadcast_dynamic_id;
            v13: compute_full_subgroups, subgroup_size_control, maintenance4;
        }
        optional! {
            v10: shader_float64;
            v12: shader_float16, shader_buffer_int64_atomics, shader_shared_int64_atomics,
                vulkan_memory_model_availability_visibility_chains;
            v13: shader_integer_dot_product, shader_zero_initialize_workgroup_memory;
            atomic_float: shader_buffer_float32_atomics, shader_buffer_float32_atomic_add,
                shader_shared_float32_atomics, shader_shared_float32_atomic_add,
                shader_buffer_float64_atomics, shader_buffer_float64_atomic_add;
            clock: shader_subgroup_clock, shader_device_clock;
            maximal: shader_maximal_reconvergence;
            uniform: shader_subgroup_uniform_control_flow;
            placed: memory_map_placed, memory_unmap_reserve;
            shared_layout: workgroup_memory_explicit_layout,
                workgroup_memory_explicit_layout_scalar_block_layout,
                workgroup_memory_explicit_layout8_bit_access,
                workgroup_memory_explicit_layout16_bit_access;
        }
        if missing.is_empty() {
            Ok(chosen)
        } else {
            Err(missing)
        }
    }

    pub fn reconvergence(&self) -> Reconvergence {
        if self.maximal.shader_maximal_reconvergence == vk::TRUE {
            Reconvergence::Maximal
        } else if self.uniform.shader_subgroup_uniform_control_flow == vk::TRUE {
            Reconvergence::Subgroup
        } else {
            Reconvergence::Workgroup
        }
    }

    pub fn has(&self, extension: &CStr) -> bool {
        self.extensions.contains(&extension)
    }

    /// Links the structures together for one call. The set is spent afterwards.
    pub fn chain(&mut self) -> vk::PhysicalDeviceFeatures2<'_> {
        let has = |name: &CStr| self.extensions.contains(&name);
        let mut chain = vk::PhysicalDeviceFeatures2::default()
            .features(self.v10)
            .push_next(&mut self.v11)
            .push_next(&mut self.v12)
            .push_next(&mut self.v13);
        if has(ext::shader_atomic_float::NAME) {
            chain = chain.push_next(&mut self.atomic_float);
        }
        if has(khr::shader_clock::NAME) {
            chain = chain.push_next(&mut self.clock);
        }
        if has(khr::shader_maximal_reconvergence::NAME) {
            chain = chain.push_next(&mut self.maximal);
        }
        if has(khr::shader_subgroup_uniform_control_flow::NAME) {
            chain = chain.push_next(&mut self.uniform);
        }
        if has(ext::map_memory_placed::NAME) {
            chain = chain.push_next(&mut self.placed);
        }
        if has(khr::workgroup_memory_explicit_layout::NAME) {
            chain = chain.push_next(&mut self.shared_layout);
        }
        chain
    }

    fn query(instance: &ash::Instance, device: vk::PhysicalDevice) -> Self {
        // SAFETY: the device is this instance's.
        let listed = unsafe { instance.enumerate_device_extension_properties(device) };
        let listed = listed.unwrap_or_default();
        let mut offered = Self::default();
        offered
            .extensions
            .extend(OPTIONAL_EXTENSIONS.into_iter().filter(|&name| {
                listed
                    .iter()
                    .any(|e| e.extension_name_as_c_str() == Ok(name))
            }));
        let mut chain = offered.chain();
        // SAFETY: the chain holds only structures that this device knows.
        unsafe { instance.get_physical_device_features2(device, &mut chain) };
        offered.v10 = chain.features;
        offered
    }
}
