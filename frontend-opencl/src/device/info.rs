//! `clGetDeviceInfo`.

use ironstone_compiler::toolchain;
use ironstone_core::{DeviceKind, Features, Limit};
use opencl_sys::*;

use super::{Device, amd, spirv_versions};
use crate::buffer::BASE_ALIGNMENT;
use crate::error::Result;
use crate::icd::{Id, Value, version};
use crate::{device_queue, image, pipe, platform, queue};

/// What the compiler allows a kernel that does not state its workgroup size.
const DEFAULT_MAX_WORK_GROUP_SIZE: u32 = 256;

const IEEE: cl_device_fp_config =
    CL_FP_INF_NAN | CL_FP_ROUND_TO_NEAREST | CL_FP_ROUND_TO_ZERO | CL_FP_ROUND_TO_INF | CL_FP_FMA;

const ATOMICS: cl_device_atomic_capabilities = CL_DEVICE_ATOMIC_ORDER_RELAXED
    | CL_DEVICE_ATOMIC_ORDER_ACQ_REL
    | CL_DEVICE_ATOMIC_ORDER_SEQ_CST
    | CL_DEVICE_ATOMIC_SCOPE_WORK_GROUP
    | CL_DEVICE_ATOMIC_SCOPE_DEVICE
    | CL_DEVICE_ATOMIC_SCOPE_ALL_DEVICES;

pub(crate) fn info(id: Id<Device>, name: cl_device_info) -> Result<Value> {
    let device = id.get()?;
    identity(&device, name)
        .or_else(|| language(&device, name))
        .or_else(|| execution(&device, name))
        .or_else(|| memory(&device, name))
        .or_else(|| pipes_and_queues(&device, name))
        .or_else(|| image::device_info(&device, name))
        .or_else(|| amd::attribute(&device, name))
        .or_else(|| absent(name))
        .ok_or(CL_INVALID_VALUE)
}

fn identity(device: &Device, name: cl_device_info) -> Option<Value> {
    let info = device.info();
    // Programs pick inline assembly by vendor, so a translating device never names its hardware's.
    let (vendor, vendor_id) = match device.is_amd() {
        true => ("Advanced Micro Devices, Inc.", 0x1002u32),
        false => (platform::NAME, 0),
    };
    Some(match name {
        CL_DEVICE_TYPE => CL_DEVICE_TYPE_GPU.into(),
        CL_DEVICE_NAME => Value::text(info.isa()),
        CL_DEVICE_BOARD_NAME_AMD => Value::text(&info.name),
        CL_DEVICE_VENDOR => Value::text(vendor),
        CL_DEVICE_VENDOR_ID => vendor_id.into(),
        CL_DEVICE_PLATFORM => platform::platform().into(),
        CL_DEVICE_PROFILE => Value::text("FULL_PROFILE"),
        CL_DEVICE_VERSION => Value::text(format!("OpenCL 3.0 {} on {}", platform::NAME, info.name)),
        CL_DEVICE_NUMERIC_VERSION => version(3, 0).into(),
        CL_DRIVER_VERSION => Value::text(env!("CARGO_PKG_VERSION")),
        CL_DEVICE_LATEST_CONFORMANCE_VERSION_PASSED => Value::text("v0000-01-01-00"),
        CL_DEVICE_AVAILABLE => device.is_online().into(),
        CL_DEVICE_REFERENCE_COUNT => 1u32.into(),
        CL_DEVICE_EXTENSIONS => Value::text(device.extensions().collect::<Vec<_>>().join(" ")),
        CL_DEVICE_EXTENSIONS_WITH_VERSION => {
            Value::names(device.extensions().map(|name| (name, version(1, 0))))
        }
        CL_DEVICE_PCI_BUS_INFO_KHR => {
            let pci = info.pci?;
            Value::array([
                pci.domain,
                pci.bus.into(),
                pci.device.into(),
                pci.function.into(),
            ])
        }
        CL_DEVICE_UUID_KHR => Value::array(info.uuid),
        CL_DRIVER_UUID_KHR => Value::array(*b"Ironstone driver"),
        CL_DEVICE_LUID_VALID_KHR => false.into(),
        CL_DEVICE_LUID_KHR => Value::array([0u8; 8]),
        CL_DEVICE_NODE_MASK_KHR => 0u32.into(),
        _ => return None,
    })
}

fn language(device: &Device, name: cl_device_info) -> Option<Value> {
    let given = |features, value: u64| if device.has(features) { value } else { 0 };
    let has_all_of_2_0 = device.has(Features::IMAGES) && device.has_pipes() && device.has_queues();
    let (major, minor) = if has_all_of_2_0 { (2, 0) } else { (1, 2) };
    Some(match name {
        CL_DEVICE_COMPILER_AVAILABLE | CL_DEVICE_LINKER_AVAILABLE => {
            toolchain::has_compiler().into()
        }
        CL_DEVICE_OPENCL_C_VERSION => Value::text(format!("OpenCL C {major}.{minor} ")),
        CL_DEVICE_OPENCL_C_NUMERIC_VERSION_KHR => version(major, minor).into(),
        CL_DEVICE_OPENCL_C_ALL_VERSIONS => Value::names(
            [(1, 0), (1, 1), (1, 2), (2, 0), (3, 0)]
                .into_iter()
                .filter(|&known| known != (2, 0) || has_all_of_2_0)
                .map(|(major, minor)| ("OpenCL C", version(major, minor))),
        ),
        CL_DEVICE_OPENCL_C_FEATURES => {
            Value::names(device.language_features().map(|name| (name, version(3, 0))))
        }
        CL_DEVICE_IL_VERSION => {
            let names = spirv_versions()
                .iter()
                .map(|minor| format!("SPIR-V_1.{minor}"));
            Value::text(names.collect::<Vec<_>>().join(" "))
        }
        CL_DEVICE_ILS_WITH_VERSION => Value::names(
            spirv_versions()
                .iter()
                .map(|&minor| ("SPIR-V", version(1, minor))),
        ),
        CL_DEVICE_ADDRESS_BITS => 64u32.into(),
        CL_DEVICE_ENDIAN_LITTLE
        | CL_DEVICE_GENERIC_ADDRESS_SPACE_SUPPORT
        | CL_DEVICE_NON_UNIFORM_WORK_GROUP_SUPPORT
        | CL_DEVICE_WORK_GROUP_COLLECTIVE_FUNCTIONS_SUPPORT => true.into(),
        CL_DEVICE_SINGLE_FP_CONFIG => (IEEE
            | CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT
            | given(Features::FP32_DENORMALS, CL_FP_DENORM))
        .into(),
        CL_DEVICE_DOUBLE_FP_CONFIG => given(Features::FP64, IEEE | CL_FP_DENORM).into(),
        CL_DEVICE_HALF_FP_CONFIG => {
            given(Features::FP16, CL_FP_INF_NAN | CL_FP_ROUND_TO_NEAREST).into()
        }
        // Work-items are the SIMD lanes, so vectors gain nothing beyond a register's 32 bits.
        CL_DEVICE_PREFERRED_VECTOR_WIDTH_CHAR | CL_DEVICE_NATIVE_VECTOR_WIDTH_CHAR => 4u32.into(),
        CL_DEVICE_PREFERRED_VECTOR_WIDTH_SHORT | CL_DEVICE_NATIVE_VECTOR_WIDTH_SHORT => 2u32.into(),
        CL_DEVICE_PREFERRED_VECTOR_WIDTH_INT
        | CL_DEVICE_NATIVE_VECTOR_WIDTH_INT
        | CL_DEVICE_PREFERRED_VECTOR_WIDTH_LONG
        | CL_DEVICE_NATIVE_VECTOR_WIDTH_LONG
        | CL_DEVICE_PREFERRED_VECTOR_WIDTH_FLOAT
        | CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT => 1u32.into(),
        CL_DEVICE_PREFERRED_VECTOR_WIDTH_DOUBLE | CL_DEVICE_NATIVE_VECTOR_WIDTH_DOUBLE => {
            u32::from(device.has(Features::FP64)).into()
        }
        CL_DEVICE_PREFERRED_VECTOR_WIDTH_HALF | CL_DEVICE_NATIVE_VECTOR_WIDTH_HALF => {
            u32::from(device.has(Features::FP16)).into()
        }
        CL_DEVICE_ATOMIC_MEMORY_CAPABILITIES => ATOMICS.into(),
        CL_DEVICE_ATOMIC_FENCE_CAPABILITIES => (ATOMICS | CL_DEVICE_ATOMIC_SCOPE_WORK_ITEM).into(),
        CL_DEVICE_PRINTF_BUFFER_SIZE => {
            (device.core.limit(Limit::PrintfBufferSize) as usize).into()
        }
        _ => return None,
    })
}

fn execution(device: &Device, name: cl_device_info) -> Option<Value> {
    let info = device.info();
    let work_group_size = info.max_work_group_size.min(DEFAULT_MAX_WORK_GROUP_SIZE);
    Some(match name {
        CL_DEVICE_MAX_COMPUTE_UNITS => info.compute_units.into(),
        CL_DEVICE_MAX_CLOCK_FREQUENCY => info.clock_mhz.into(),
        CL_DEVICE_MAX_WORK_ITEM_DIMENSIONS => 3u32.into(),
        CL_DEVICE_MAX_WORK_ITEM_SIZES => Value::array([work_group_size as usize; 3]),
        CL_DEVICE_MAX_WORK_GROUP_SIZE => (work_group_size as usize).into(),
        CL_DEVICE_PREFERRED_WORK_GROUP_SIZE_MULTIPLE => (info.wave_size as usize).into(),
        CL_DEVICE_MAX_NUM_SUB_GROUPS => info.max_work_group_size.div_ceil(info.wave_size).into(),
        CL_DEVICE_SUB_GROUP_INDEPENDENT_FORWARD_PROGRESS => device.subgroups_progress().into(),
        CL_DEVICE_MAX_PARAMETER_SIZE => 4096usize.into(),
        CL_DEVICE_EXECUTION_CAPABILITIES => CL_EXEC_KERNEL.into(),
        CL_DEVICE_QUEUE_ON_HOST_PROPERTIES => queue::PROPERTIES.into(),
        CL_DEVICE_PROFILING_TIMER_RESOLUTION => (info.timer_resolution_ns as usize).into(),
        CL_DEVICE_PREFERRED_INTEROP_USER_SYNC => true.into(),
        _ => return None,
    })
}

fn memory(device: &Device, name: cl_device_info) -> Option<Value> {
    let info = device.info();
    Some(match name {
        CL_DEVICE_GLOBAL_MEM_SIZE => info.memory_size.into(),
        CL_DEVICE_MAX_MEM_ALLOC_SIZE | CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE => {
            info.max_allocation_size.into()
        }
        CL_DEVICE_MAX_GLOBAL_VARIABLE_SIZE | CL_DEVICE_GLOBAL_VARIABLE_PREFERRED_TOTAL_SIZE => {
            // Code reaches its variables by 32-bit offsets.
            (info.max_allocation_size.min(1 << 30) as usize).into()
        }
        CL_DEVICE_MAX_CONSTANT_ARGS => 16u32.into(),
        CL_DEVICE_GLOBAL_MEM_CACHE_TYPE => if info.cache_size > 0 {
            CL_READ_WRITE_CACHE
        } else {
            CL_NONE
        }
        .into(),
        CL_DEVICE_GLOBAL_MEM_CACHE_SIZE => info.cache_size.into(),
        CL_DEVICE_GLOBAL_MEM_CACHELINE_SIZE => info.cache_line_size.into(),
        CL_DEVICE_LOCAL_MEM_TYPE => if info.kind == DeviceKind::Cpu {
            CL_GLOBAL
        } else {
            CL_LOCAL
        }
        .into(),
        CL_DEVICE_LOCAL_MEM_SIZE => u64::from(info.shared_memory_size).into(),
        CL_DEVICE_MEM_BASE_ADDR_ALIGN => (BASE_ALIGNMENT as u32 * 8).into(),
        CL_DEVICE_MIN_DATA_TYPE_ALIGN_SIZE => (BASE_ALIGNMENT as u32).into(),
        CL_DEVICE_ERROR_CORRECTION_SUPPORT => device.has(Features::ECC).into(),
        CL_DEVICE_HOST_UNIFIED_MEMORY => device.has(Features::UNIFIED_MEMORY).into(),
        CL_DEVICE_SVM_CAPABILITIES if !device.has_shared_memory() => 0u64.into(),
        CL_DEVICE_SVM_CAPABILITIES => {
            let atomics = if device.has(Features::HOST_ATOMICS) {
                CL_DEVICE_SVM_ATOMICS
            } else {
                0
            };
            (CL_DEVICE_SVM_COARSE_GRAIN_BUFFER | CL_DEVICE_SVM_FINE_GRAIN_BUFFER | atomics).into()
        }
        // 0 means a type's natural alignment.
        CL_DEVICE_PREFERRED_PLATFORM_ATOMIC_ALIGNMENT
        | CL_DEVICE_PREFERRED_GLOBAL_ATOMIC_ALIGNMENT
        | CL_DEVICE_PREFERRED_LOCAL_ATOMIC_ALIGNMENT => 0u32.into(),
        _ => return None,
    })
}

fn pipes_and_queues(device: &Device, name: cl_device_info) -> Option<Value> {
    let pipes = |value: u32| Value::from(value * u32::from(device.has_pipes()));
    let queues = |value: u32| Value::from(value * u32::from(device.has_queues()));
    let queue_bits = |bits: u64| Value::from(bits * u64::from(device.has_queues()));
    Some(match name {
        CL_DEVICE_PIPE_SUPPORT => pipes(CL_TRUE),
        CL_DEVICE_MAX_PIPE_ARGS | CL_DEVICE_PIPE_MAX_ACTIVE_RESERVATIONS => pipes(16),
        CL_DEVICE_PIPE_MAX_PACKET_SIZE => pipes(pipe::MAX_PACKET_SIZE),
        CL_DEVICE_QUEUE_ON_DEVICE_PREFERRED_SIZE => queues(device_queue::PREFERRED_SIZE),
        CL_DEVICE_QUEUE_ON_DEVICE_MAX_SIZE => queues(device_queue::MAX_SIZE),
        CL_DEVICE_MAX_ON_DEVICE_QUEUES => queues(device_queue::MAX_QUEUES),
        CL_DEVICE_MAX_ON_DEVICE_EVENTS => queues(device_queue::EVENTS),
        CL_DEVICE_QUEUE_ON_DEVICE_PROPERTIES => queue_bits(queue::PROPERTIES),
        CL_DEVICE_DEVICE_ENQUEUE_CAPABILITIES => {
            queue_bits(CL_DEVICE_QUEUE_SUPPORTED | CL_DEVICE_QUEUE_REPLACEABLE_DEFAULT)
        }
        _ => return None,
    })
}

/// The answers that appendix H gives for optional features that a device lacks.
fn absent(name: cl_device_info) -> Option<Value> {
    Some(match name {
        CL_DEVICE_PARTITION_MAX_SUB_DEVICES => 0u32.into(),
        CL_DEVICE_PARENT_DEVICE | CL_DEVICE_PARTITION_PROPERTIES => 0usize.into(),
        CL_DEVICE_PARTITION_AFFINITY_DOMAIN => 0u64.into(),
        CL_DEVICE_BUILT_IN_KERNELS => Value::text(""),
        CL_DEVICE_BUILT_IN_KERNELS_WITH_VERSION | CL_DEVICE_PARTITION_TYPE => {
            Value::Bytes(Vec::new())
        }
        _ => return None,
    })
}
