//! Decides whether a physical device can run kernels, and says why not.

use std::ffi::CStr;
use std::sync::Arc;

use ash::{amd, ext, nv, vk};
use ironstone_core::PciAddress;
use ironstone_translate::simt::Driver;
use ironstone_translate::spirv::{Features, Target};

use crate::error::Error;
use crate::exit::Permit;
use crate::features::FeatureSet;
use crate::floats::Arithmetic;
use crate::instance::Instance;

/// The first Mesa release known to run long loops to their end.
const OLDEST_LAVAPIPE: (u32, u32) = (26, 0);

/// The smallest wave. A subgroup runs one wave, so it cannot be wider.
const WIDEST_SUBGROUP: u32 = 32;

/// A physical device that can run kernels.
pub(crate) struct Adapter {
    pub instance: Arc<Instance>,
    pub handle: vk::PhysicalDevice,
    pub name: String,
    /// Its place in the loader's list.
    pub ordinal: u64,
    pub properties: Properties,
    pub memory: vk::PhysicalDeviceMemoryProperties,
    pub features: FeatureSet,
    pub subgroup_size: u32,
    pub queue_family: u32,
    pub queue_properties: vk::QueueFamilyProperties,
}

#[derive(Default)]
pub(crate) struct Properties {
    pub v10: vk::PhysicalDeviceProperties,
    pub v11: vk::PhysicalDeviceVulkan11Properties<'static>,
    pub v12: vk::PhysicalDeviceVulkan12Properties<'static>,
    pub v13: vk::PhysicalDeviceVulkan13Properties<'static>,
    pub import_alignment: u64,
    pub placement_alignment: u64,
    pub pci: Option<PciAddress>,
    /// Zero where the driver does not say.
    pub compute_units: u32,
}

impl Adapter {
    /// Examines a device. The error is its name and the reason it is refused.
    pub fn new(
        instance: &Arc<Instance>,
        handle: vk::PhysicalDevice,
        ordinal: u64,
    ) -> Result<Self, String> {
        let raw = &instance.raw;
        // SAFETY: the device is this instance's.
        let (basic, memory, families) = unsafe {
            (
                raw.get_physical_device_properties(handle),
                raw.get_physical_device_memory_properties(handle),
                raw.get_physical_device_queue_family_properties(handle),
            )
        };
        let name = text(basic.device_name_as_c_str().unwrap_or_default());
        let refuse = |reason: &str| format!("{name} {reason}");

        if basic.api_version < vk::API_VERSION_1_3 {
            return Err(refuse("does not support Vulkan 1.3; update its driver"));
        }
        let features = FeatureSet::choose(raw, handle)
            .map_err(|missing| refuse(&format!("lacks the features {}", missing.join(", "))))?;
        let properties = Properties::query(raw, handle, &features);
        properties.check_driver().map_err(|why| refuse(&why))?;
        let subgroup_size = properties.subgroup_size().map_err(|why| refuse(&why))?;

        // A queue without graphics state is the cheaper one to submit to.
        let (queue_family, queue_properties) = (0..)
            .zip(families)
            .filter(|(_, family)| family.queue_flags.contains(vk::QueueFlags::COMPUTE))
            .min_by_key(|(_, family)| family.queue_flags.contains(vk::QueueFlags::GRAPHICS))
            .ok_or_else(|| refuse("has no compute queue"))?;

        Ok(Self {
            instance: instance.clone(),
            handle,
            name,
            ordinal,
            properties,
            memory,
            features,
            subgroup_size,
            queue_family,
            queue_properties,
        })
    }

    pub fn limits(&self) -> &vk::PhysicalDeviceLimits {
        &self.properties.v10.limits
    }

    pub fn is_software(&self) -> bool {
        self.properties.v10.device_type == vk::PhysicalDeviceType::CPU
    }

    /// Whether it maps memory at a host address of the caller's choice.
    pub fn places_mappings(&self) -> bool {
        let placed = &self.features.placed;
        placed.memory_map_placed != vk::FALSE && placed.memory_unmap_reserve != vk::FALSE
    }

    /// Comes before any use of the driver. Lavapipe's exit handlers destroy only its compiler.
    pub fn permit(&self) -> Result<Permit, Error> {
        match self.is_software() {
            true => Ok(Permit::NEEDLESS),
            false => Permit::new(),
        }
    }

    /// Orders devices from the likely fastest to the likely slowest.
    pub fn rank(&self) -> u8 {
        match self.properties.v10.device_type {
            vk::PhysicalDeviceType::DISCRETE_GPU => 0,
            vk::PhysicalDeviceType::CPU => 2,
            _ => 1,
        }
    }

    /// The index of the largest heap that is the device's own.
    pub fn local_heap(&self) -> usize {
        let heaps = self.memory.memory_heaps_as_slice();
        let is_local = |i: usize| heaps[i].flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL);
        (0..heaps.len())
            .max_by_key(|&i| (is_local(i), heaps[i].size))
            .unwrap_or(0)
    }

    pub fn local_bytes(&self) -> u64 {
        self.memory.memory_heaps[self.local_heap()].size
    }

    /// AMD's limit, unless the device's is lower.
    pub fn max_work_group_size(&self) -> u32 {
        self.limits().max_compute_work_group_invocations.min(1024)
    }

    /// The largest buffer that works.
    pub fn max_buffer_bytes(&self) -> u64 {
        let Properties { v11, v12, v13, .. } = &self.properties;
        // NVIDIA's driver states a limit of 4 GiB, and grants what its heap holds.
        if v12.driver_id == vk::DriverId::NVIDIA_PROPRIETARY {
            v13.max_buffer_size
        } else {
            v13.max_buffer_size.min(v11.max_memory_allocation_size)
        }
    }

    fn driver(&self) -> Driver {
        match self.properties.v12.driver_id {
            vk::DriverId::MESA_LLVMPIPE => Driver::Lavapipe,
            vk::DriverId::NVIDIA_PROPRIETARY => Driver::Nvidia,
            _ => Driver::Other,
        }
    }

    /// What the SPIR-V generator may rely on.
    pub fn target(&self) -> Target {
        let on = |flags: &[vk::Bool32]| flags.iter().all(|&flag| flag != vk::FALSE);
        let enabled = &self.features;
        let layout = &enabled.shared_layout;
        let float64 = on(&[enabled.v10.shader_float64]);
        let float16 = on(&[enabled.v12.shader_float16]);
        let arithmetic = Arithmetic::of(&self.properties.v12, self.driver(), float16, float64);
        Target {
            subgroup_size: self.subgroup_size,
            max_shared_bytes: self.limits().max_compute_shared_memory_size,
            max_push_constant_bytes: self.limits().max_push_constants_size.min(256),
            address_bias: 0,
            features: Features {
                float64,
                buffer_int64_atomics: on(&[enabled.v12.shader_buffer_int64_atomics]),
                shared_int64_atomics: on(&[enabled.v12.shader_shared_int64_atomics]),
                float32_atomic_add: on(&[
                    enabled.atomic_float.shader_buffer_float32_atomic_add,
                    enabled.atomic_float.shader_shared_float32_atomic_add,
                ]),
                float64_atomic_add: on(&[enabled.atomic_float.shader_buffer_float64_atomic_add]),
                explicit_shared_layout: on(&[
                    layout.workgroup_memory_explicit_layout,
                    layout.workgroup_memory_explicit_layout_scalar_block_layout,
                    layout.workgroup_memory_explicit_layout8_bit_access,
                    layout.workgroup_memory_explicit_layout16_bit_access,
                ]),
                integer_dot_product: on(&[enabled.v13.shader_integer_dot_product]),
                reconvergence: enabled.reconvergence(),
                subgroup_clock: on(&[enabled.clock.shader_subgroup_clock]),
                device_clock: on(&[enabled.clock.shader_device_clock]),
                driver: self.driver(),
                exact_halves: arithmetic.exact_halves,
                singles: arithmetic.singles,
                doubles: arithmetic.doubles,
            },
        }
    }
}

impl Properties {
    fn query(instance: &ash::Instance, device: vk::PhysicalDevice, features: &FeatureSet) -> Self {
        let mut all = Self::default();
        let mut import = vk::PhysicalDeviceExternalMemoryHostPropertiesEXT::default();
        let mut placed = vk::PhysicalDeviceMapMemoryPlacedPropertiesEXT::default();
        let mut pci = vk::PhysicalDevicePCIBusInfoPropertiesEXT::default();
        let mut nvidia = vk::PhysicalDeviceShaderSMBuiltinsPropertiesNV::default();
        let mut radeon = vk::PhysicalDeviceShaderCorePropertiesAMD::default();
        let mut chain = vk::PhysicalDeviceProperties2::default()
            .push_next(&mut all.v11)
            .push_next(&mut all.v12)
            .push_next(&mut all.v13);
        if features.has(ext::external_memory_host::NAME) {
            chain = chain.push_next(&mut import);
        }
        if features.has(ext::map_memory_placed::NAME) {
            chain = chain.push_next(&mut placed);
        }
        if features.has(ext::pci_bus_info::NAME) {
            chain = chain.push_next(&mut pci);
        }
        if features.has(nv::shader_sm_builtins::NAME) {
            chain = chain.push_next(&mut nvidia);
        }
        if features.has(amd::shader_core_properties::NAME) {
            chain = chain.push_next(&mut radeon);
        }
        // SAFETY: the chain holds only structures that this device knows.
        unsafe { instance.get_physical_device_properties2(device, &mut chain) };
        all.v10 = chain.properties;
        all.import_alignment = import.min_imported_host_pointer_alignment;
        all.placement_alignment = placed.min_placed_memory_map_alignment;
        all.pci = features.has(ext::pci_bus_info::NAME).then_some(PciAddress {
            domain: pci.pci_domain,
            bus: pci.pci_bus as u8,
            device: pci.pci_device as u8,
            function: pci.pci_function as u8,
        });
        let arrays = radeon.shader_engine_count * radeon.shader_arrays_per_engine_count;
        all.compute_units = nvidia.shader_sm_count + arrays * radeon.compute_units_per_shader_array;
        all
    }

    /// The driver's name and version, as it words them.
    pub fn driver(&self) -> String {
        let name = text(self.v12.driver_name_as_c_str().unwrap_or_default());
        let info = text(self.v12.driver_info_as_c_str().unwrap_or_default());
        format!("{name} {info}")
    }

    fn check_driver(&self) -> Result<(), String> {
        let version = self.v10.driver_version;
        let version = (
            vk::api_version_major(version),
            vk::api_version_minor(version),
        );
        if self.v12.driver_id == vk::DriverId::MESA_LLVMPIPE && version < OLDEST_LAVAPIPE {
            let (major, minor) = OLDEST_LAVAPIPE;
            return Err(format!(
                "({}) is an old lavapipe, which silently ends a loop after 65,535 rounds; use \
                 Mesa {major}.{minor} or later, which Ironstone's toolchain holds",
                self.driver()
            ));
        }
        Ok(())
    }

    /// The size of the subgroups that run waves.
    fn subgroup_size(&self) -> Result<u32, String> {
        use vk::SubgroupFeatureFlags as Op;
        let needed = Op::BASIC | Op::VOTE | Op::BALLOT | Op::SHUFFLE | Op::ARITHMETIC;
        let compute = vk::ShaderStageFlags::COMPUTE;
        if !self.v11.subgroup_supported_stages.contains(compute)
            || !self.v11.subgroup_supported_operations.contains(needed)
        {
            return Err("lacks subgroup votes, ballots, shuffles or arithmetic".into());
        }
        let smallest = self.v13.min_subgroup_size;
        let can_choose = self.v13.required_subgroup_size_stages.contains(compute);
        if self.has_several_subgroup_sizes() && !can_choose {
            return Err("cannot run compute shaders in subgroups of a fixed size".into());
        }
        // No more than the device's own width: lavapipe's wider subgroups give wrong ballots.
        let size = self.v11.subgroup_size.min(WIDEST_SUBGROUP);
        if size < smallest {
            return Err(format!(
                "has no subgroups of {WIDEST_SUBGROUP} invocations or fewer (its smallest has \
                 {smallest}), so a subgroup cannot run one wave"
            ));
        }
        Ok(size)
    }

    pub fn has_several_subgroup_sizes(&self) -> bool {
        self.v13.min_subgroup_size != self.v13.max_subgroup_size
    }
}

fn text(name: &CStr) -> String {
    name.to_string_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_subgroups(default: u32, smallest: u32, largest: u32) -> Properties {
        let mut properties = Properties::default();
        properties.v11.subgroup_size = default;
        properties.v11.subgroup_supported_stages = vk::ShaderStageFlags::COMPUTE;
        properties.v11.subgroup_supported_operations = vk::SubgroupFeatureFlags::from_raw(0xff);
        properties.v13.min_subgroup_size = smallest;
        properties.v13.max_subgroup_size = largest;
        properties.v13.required_subgroup_size_stages = vk::ShaderStageFlags::COMPUTE;
        properties
    }

    #[test]
    fn a_subgroup_is_never_wider_than_a_wave_or_the_device() {
        assert_eq!(with_subgroups(8, 8, 32).subgroup_size(), Ok(8));
        assert_eq!(with_subgroups(32, 32, 32).subgroup_size(), Ok(32));
        assert_eq!(with_subgroups(64, 32, 64).subgroup_size(), Ok(32));
    }

    #[test]
    fn unfit_subgroups_are_refused_with_the_reason() {
        let reason = |properties: Properties| properties.subgroup_size().unwrap_err();
        assert!(reason(with_subgroups(64, 64, 64)).contains("smallest has 64"));

        let mut varying = with_subgroups(16, 8, 32);
        varying.v13.required_subgroup_size_stages = vk::ShaderStageFlags::empty();
        assert!(reason(varying).contains("fixed size"));

        let mut basic = with_subgroups(32, 32, 32);
        basic.v11.subgroup_supported_operations = vk::SubgroupFeatureFlags::BASIC;
        assert!(reason(basic).contains("ballots"));
    }

    #[test]
    fn only_an_old_lavapipe_is_refused() {
        let check = |driver, major, minor| {
            let mut properties = Properties::default();
            properties.v12.driver_id = driver;
            properties.v10.driver_version = vk::make_api_version(0, major, minor, 0);
            properties.check_driver()
        };
        let lavapipe = vk::DriverId::MESA_LLVMPIPE;
        assert!(check(lavapipe, 22, 3).unwrap_err().contains("65,535"));
        // Old releases give their version as 0.0.1.
        assert!(check(lavapipe, 0, 0).is_err());
        assert!(check(lavapipe, 26, 2).is_ok());
        assert!(check(vk::DriverId::MESA_RADV, 22, 3).is_ok());
    }
}
