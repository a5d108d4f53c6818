//! Devices, and what each of them can do (section 4.2).

mod amd;
mod info;

use std::sync::{Arc, LazyLock};

use ironstone::{Backend, Selector};
use ironstone_core::{self as core, DeviceInfo, DeviceKind, Features};
use opencl_sys::*;

pub(crate) use self::info::info;
use crate::error::{Result, report, require};
use crate::icd::{Id, In, Kind, Object, Out, Ref};
use crate::platform::{self, Platform};

/// Each with the feature that it needs.
const EXTENSIONS: &[(&str, Features)] = &[
    ("cl_khr_3d_image_writes", Features::IMAGES),
    ("cl_khr_byte_addressable_store", Features::empty()),
    ("cl_khr_create_command_queue", Features::empty()),
    ("cl_khr_depth_images", Features::IMAGES),
    ("cl_khr_device_uuid", Features::empty()),
    ("cl_khr_extended_versioning", Features::empty()),
    ("cl_khr_fp16", Features::FP16),
    ("cl_khr_fp64", Features::FP64),
    ("cl_khr_global_int32_base_atomics", Features::empty()),
    ("cl_khr_global_int32_extended_atomics", Features::empty()),
    ("cl_khr_icd", Features::empty()),
    ("cl_khr_image2d_from_buffer", Features::IMAGES),
    ("cl_khr_int64_base_atomics", Features::INT64_ATOMICS),
    ("cl_khr_int64_extended_atomics", Features::INT64_ATOMICS),
    ("cl_khr_local_int32_base_atomics", Features::empty()),
    ("cl_khr_local_int32_extended_atomics", Features::empty()),
    ("cl_khr_priority_hints", Features::empty()),
    ("cl_khr_suggested_local_work_size", Features::empty()),
];

/// For devices that run AMD's machine code as it is.
const AMD_EXTENSIONS: [&str; 3] = [
    "cl_amd_device_attribute_query",
    "cl_amd_media_ops",
    "cl_amd_media_ops2",
];

/// The optional parts of OpenCL C 3.0, each with the feature that it needs.
const LANGUAGE_FEATURES: &[(&str, Features)] = &[
    ("__opencl_c_3d_image_writes", Features::IMAGES),
    ("__opencl_c_atomic_order_acq_rel", Features::empty()),
    ("__opencl_c_atomic_order_seq_cst", Features::empty()),
    ("__opencl_c_atomic_scope_all_devices", Features::empty()),
    ("__opencl_c_atomic_scope_device", Features::empty()),
    ("__opencl_c_fp64", Features::FP64),
    ("__opencl_c_generic_address_space", Features::empty()),
    ("__opencl_c_images", Features::IMAGES),
    ("__opencl_c_int64", Features::empty()),
    (
        "__opencl_c_program_scope_global_variables",
        Features::empty(),
    ),
    ("__opencl_c_read_write_images", Features::IMAGES),
    ("__opencl_c_subgroups", Features::empty()),
    (
        "__opencl_c_work_group_collective_functions",
        Features::empty(),
    ),
];

pub(crate) struct Device {
    pub(crate) core: Arc<core::Context>,
}

impl Kind for Device {
    const INVALID: cl_int = CL_INVALID_DEVICE;
}

impl Device {
    pub(crate) fn info(&self) -> &DeviceInfo {
        self.core.info()
    }

    pub(crate) fn has(&self, features: Features) -> bool {
        self.info().features.contains(features)
    }

    /// Whether it runs kernels, and does not only build them.
    pub(crate) fn is_online(&self) -> bool {
        self.info().kind != DeviceKind::Offline
    }

    /// Whether it is, or builds for, an AMD GPU.
    pub(crate) fn is_amd(&self) -> bool {
        matches!(self.info().kind, DeviceKind::AmdGpu | DeviceKind::Offline)
    }

    /// A pipe's indices are 64-bit atomics.
    pub(crate) fn has_pipes(&self) -> bool {
        self.has(Features::INT64_ATOMICS)
    }

    /// Whether kernels can queue kernels. They share the queues' memory with the host.
    pub(crate) fn has_queues(&self) -> bool {
        let has_atomics = self.has(Features::HOST_ATOMICS | Features::INT64_ATOMICS);
        (has_atomics && self.has_shared_memory()) || !self.is_online()
    }

    /// Whether it has shared virtual memory.
    pub(crate) fn has_shared_memory(&self) -> bool {
        self.info().unified_addressing
    }

    /// Whether a subgroup that waits for another lets it run. Vulkan makes no such promise.
    pub(crate) fn subgroups_progress(&self) -> bool {
        self.is_amd() || self.has(Features::COOPERATIVE_LAUNCH)
    }

    pub(crate) fn extensions(&self) -> impl Iterator<Item = &'static str> {
        let optional = [
            (!spirv_versions().is_empty()).then_some("cl_khr_il_program"),
            self.info().pci.map(|_| "cl_khr_pci_bus_info"),
            self.subgroups_progress().then_some("cl_khr_subgroups"),
        ];
        let amd = AMD_EXTENSIONS.into_iter().filter(|_| self.is_amd());
        self.supported(EXTENSIONS)
            .chain(optional.into_iter().flatten())
            .chain(amd)
    }

    pub(crate) fn language_features(&self) -> impl Iterator<Item = &'static str> {
        let optional = [
            self.has_queues().then_some("__opencl_c_device_enqueue"),
            self.has_pipes().then_some("__opencl_c_pipes"),
        ];
        self.supported(LANGUAGE_FEATURES)
            .chain(optional.into_iter().flatten())
    }

    fn supported(&self, names: &'static [(&str, Features)]) -> impl Iterator<Item = &'static str> {
        names
            .iter()
            .filter(|(_, needs)| self.has(*needs))
            .map(|(name, _)| *name)
    }
}

/// The minor versions of SPIR-V 1 that programs can be made from: none without the translator.
pub(crate) fn spirv_versions() -> &'static [u32] {
    static FOUND: LazyLock<bool> =
        LazyLock::new(|| ironstone_compiler::toolchain::spirv_translators().is_ok());
    if *FOUND { &[0, 1, 2] } else { &[] }
}

fn wrap(contexts: core::Result<Vec<Arc<core::Context>>>) -> Vec<Ref<Device>> {
    let contexts = contexts.map_err(report).unwrap_or_default();
    contexts
        .into_iter()
        .map(|core| Object::new(Device { core }))
        .collect()
}

/// The devices of `cl_amd_offline_devices`.
pub(crate) fn offline() -> &'static [Ref<Device>] {
    static OFFLINE: LazyLock<Vec<Ref<Device>>> =
        LazyLock::new(|| wrap(Selector::from(Backend::Null).open(None)));
    &OFFLINE
}

/// Every device is a GPU, since the code that it runs is a GPU's. The first is the default.
pub(crate) fn of_type(kind: cl_device_type) -> Result<Vec<Ref<Device>>> {
    static SELECTED: LazyLock<Vec<Ref<Device>>> = LazyLock::new(|| wrap(ironstone::new_contexts()));
    let known = CL_DEVICE_TYPE_DEFAULT
        | CL_DEVICE_TYPE_CPU
        | CL_DEVICE_TYPE_GPU
        | CL_DEVICE_TYPE_ACCELERATOR
        | CL_DEVICE_TYPE_CUSTOM;
    require(kind & known != 0, CL_INVALID_DEVICE_TYPE)?;
    let count = match (kind & CL_DEVICE_TYPE_GPU, kind & CL_DEVICE_TYPE_DEFAULT) {
        (0, 0) => return Ok(Vec::new()),
        (0, _) => 1,
        _ => usize::MAX,
    };
    Ok(SELECTED.iter().take(count).cloned().collect())
}

pub(crate) fn get_ids(
    platform: Id<Platform>,
    kind: cl_device_type,
    capacity: u32,
    devices: Out<cl_device_id>,
    count: Out<u32>,
) -> Result {
    platform::validate(&platform)?;
    let find = || {
        Some(of_type(kind)?)
            .filter(|found| !found.is_empty())
            .ok_or(CL_DEVICE_NOT_FOUND)
    };
    platform::list(find, capacity, devices, count)
}

/// Root devices have no reference count, and there are no others.
pub(crate) fn validate(id: Id<Device>) -> Result {
    id.get().map(drop)
}

/// No way of partitioning is supported, which the specification counts as an invalid one.
pub(crate) fn partition(
    id: Id<Device>,
    _properties: In<cl_device_partition_property>,
    _capacity: u32,
    _devices: Out<cl_device_id>,
    _count: Out<u32>,
) -> Result {
    id.get()?;
    Err(CL_INVALID_VALUE)
}

pub(crate) fn host_timer(id: Id<Device>, host: Out<u64>) -> Result {
    id.get()?;
    require(!host.is_null(), CL_INVALID_VALUE)?;
    host.set(core::now());
    Ok(())
}

/// Backends give their timestamps on the host's clock.
pub(crate) fn device_and_host_timer(id: Id<Device>, device: Out<u64>, host: Out<u64>) -> Result {
    id.get()?;
    require(!device.is_null() && !host.is_null(), CL_INVALID_VALUE)?;
    let now = core::now();
    device.set(now);
    host.set(now);
    Ok(())
}
