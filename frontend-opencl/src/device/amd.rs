//! The queries of `cl_amd_device_attribute_query`, by which programs tune themselves to an AMD GPU.

use opencl_sys::*;

use super::Device;
use crate::icd::Value;
use crate::program::target_of;

const CL_DEVICE_MAX_REAL_TIME_COMPUTE_QUEUES_AMD: cl_device_info = 0x404d;
const CL_DEVICE_MAX_REAL_TIME_COMPUTE_UNITS_AMD: cl_device_info = 0x404e;

pub(super) fn attribute(device: &Device, name: cl_device_info) -> Option<Value> {
    if !device.is_amd() {
        return None;
    }
    let info = device.info();
    let (major, minor, _) = target_of(device).ok()?.processor().version();
    Some(match name {
        CL_DEVICE_GFXIP_MAJOR_AMD => major.into(),
        CL_DEVICE_GFXIP_MINOR_AMD => minor.into(),
        CL_DEVICE_TOPOLOGY_AMD => {
            const PCIE: u8 = 1;
            let pci = info.pci.unwrap_or_default();
            let mut record = [0; 24];
            record[0] = PCIE;
            record[21..].copy_from_slice(&[pci.bus, pci.device, pci.function]);
            Value::array(record)
        }
        // In KiB: all that is free, and the most that one buffer can have of it.
        CL_DEVICE_GLOBAL_FREE_MEMORY_AMD => {
            let free = device.core.available_memory();
            Value::array([free, free.min(info.max_allocation_size)].map(|size| size as usize >> 10))
        }
        // Compute units are counted singly on RDNA too, where a pair shares four SIMDs.
        CL_DEVICE_SIMD_PER_COMPUTE_UNIT_AMD => if major >= 10 { 2u32 } else { 4 }.into(),
        CL_DEVICE_SIMD_WIDTH_AMD => if major >= 10 { 32u32 } else { 16 }.into(),
        CL_DEVICE_SIMD_INSTRUCTION_WIDTH_AMD => 1u32.into(),
        CL_DEVICE_WAVEFRONT_WIDTH_AMD => info.wave_size.into(),
        CL_DEVICE_GLOBAL_MEM_CHANNELS_AMD => (info.memory_bus_bits / 32).into(),
        CL_DEVICE_GLOBAL_MEM_CHANNEL_BANKS_AMD => 4u32.into(),
        CL_DEVICE_GLOBAL_MEM_CHANNEL_BANK_WIDTH_AMD => 256u32.into(),
        CL_DEVICE_LOCAL_MEM_SIZE_PER_COMPUTE_UNIT_AMD => info.shared_memory_size.into(),
        CL_DEVICE_LOCAL_MEM_BANKS_AMD => 32u32.into(),
        CL_DEVICE_THREAD_TRACE_SUPPORTED_AMD => false.into(),
        CL_DEVICE_PREFERRED_WORK_GROUP_SIZE_AMD => 256usize.into(),
        CL_DEVICE_MAX_WORK_GROUP_SIZE_AMD => (info.max_work_group_size as usize).into(),
        CL_DEVICE_PREFERRED_CONSTANT_BUFFER_SIZE_AMD => (16usize << 10).into(),
        // What to add to a profiling time to count from 1970.
        CL_DEVICE_PROFILING_TIMER_OFFSET_AMD => {
            let since_epoch = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
            (since_epoch.as_nanos() as u64)
                .saturating_sub(ironstone_core::now())
                .into()
        }
        // The runtime knows neither the PCI device ID nor the number of hardware queues.
        CL_DEVICE_PCIE_ID_AMD | CL_DEVICE_AVAILABLE_ASYNC_QUEUES_AMD => 0u32.into(),
        CL_DEVICE_MAX_REAL_TIME_COMPUTE_QUEUES_AMD | CL_DEVICE_MAX_REAL_TIME_COMPUTE_UNITS_AMD => {
            0u32.into()
        }
        _ => return None,
    })
}
