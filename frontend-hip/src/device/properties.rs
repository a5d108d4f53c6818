//! A device's properties.

use std::ffi::{c_int, c_uint};

use ironstone_code_object::TargetId;
use ironstone_core::image::{MAX_BUFFER_TEXELS, MAX_DEPTH, MAX_SIDE};
use ironstone_core::{ALLOCATION_ALIGNMENT, DeviceKind, Features, PciAddress};

use super::Device;
use super::layouts::{LegacyProperties, Properties};
use crate::abi::{In, Out};
use crate::error::{Code, Result};

pub(super) fn pci_address(device: &Device) -> PciAddress {
    device.info().pci_address(device.index)
}

pub(super) fn clamp(value: u64) -> c_int {
    value.min(c_int::MAX as u64) as c_int
}

fn text(text: &str) -> [u8; 256] {
    let mut bytes = [0; 256];
    let length = text.floor_char_boundary(255);
    bytes[..length].copy_from_slice(&text.as_bytes()[..length]);
    bytes
}

/// `hipDeviceArch_t`: 32-bit atomics, votes, shuffles, system fences and 3D grids are always there.
fn architecture_bits(features: Features) -> c_uint {
    let bits = |feature, bits| if features.contains(feature) { bits } else { 0 };
    0b1001_0111_0001_1111 | bits(Features::INT64_ATOMICS, 0b11 << 5) | bits(Features::FP64, 1 << 7)
}

/// Such a device also shares its memory with other processes.
pub(super) fn has_virtual_memory(device: &Device) -> bool {
    device.context.mapping_granularity().is_ok()
}

pub(super) fn properties(device: &Device) -> Properties {
    properties_as(device, device.isa_for_caller())
}

pub(super) fn properties_as(device: &Device, isa: &str) -> Properties {
    let info = &device.info().presenting(isa);
    let has = |feature| c_int::from(info.features.contains(feature));
    let target = isa.parse::<TargetId>();
    let (major, minor, _) = target.map_or((0, 0, 0), |target| target.processor().version());
    let (shared, threads) = (
        info.shared_memory_size.into(),
        info.max_work_group_size as c_int,
    );
    let pci = pci_address(device);
    let [side, depth, texels] =
        [MAX_SIDE, MAX_DEPTH, MAX_BUFFER_TEXELS].map(|most| most as c_int * has(Features::IMAGES));
    let mipmap_side = side * c_int::from(info.kind != DeviceKind::AmdGpu);
    Properties {
        name: text(&info.name),
        gcn_arch_name: text(isa),
        uuid: info.uuid,
        major: major as c_int,
        minor: minor as c_int,
        arch: architecture_bits(info.features),
        pci_domain_id: pci.domain as c_int,
        pci_bus_id: pci.bus.into(),
        pci_device_id: pci.device.into(),
        total_global_mem: info.memory_size,
        total_const_mem: clamp(info.max_allocation_size) as u64,
        mem_pitch: clamp(info.max_allocation_size) as u64,
        shared_mem_per_block: shared,
        shared_mem_per_block_optin: shared,
        shared_mem_per_multiprocessor: shared,
        max_shared_memory_per_multi_processor: shared,
        regs_per_block: 1 << 16,
        regs_per_multiprocessor: 1 << 16,
        warp_size: info.wave_size as c_int,
        max_threads_per_block: threads,
        max_threads_dim: [threads; 3],
        max_grid_size: [c_int::MAX, 1 << 16, 1 << 16],
        multi_processor_count: info.compute_units as c_int,
        max_threads_per_multi_processor: match info.work_groups_per_compute_unit {
            Some(blocks) => blocks * info.max_work_group_size,
            None => info.max_waves_per_compute_unit * info.wave_size,
        } as c_int,
        max_blocks_per_multi_processor: (info.work_groups_per_compute_unit)
            .unwrap_or(info.max_waves_per_compute_unit)
            .min(info.max_work_groups_per_compute_unit)
            as c_int,
        // Programs divide `clock64()` by this, and translated code has one clock for both uses.
        clock_rate: match info.kind {
            DeviceKind::AmdGpu => clamp(u64::from(info.clock_mhz) * 1000),
            _ => info.wall_clock_khz as c_int,
        },
        clock_instruction_rate: 1_000_000,
        memory_clock_rate: clamp(u64::from(info.memory_clock_mhz) * 1000),
        memory_bus_width: info.memory_bus_bits as c_int,
        l2_cache_size: clamp(info.cache_size),
        global_l1_cache_supported: 1,
        local_l1_cache_supported: 1,
        max_texture_1d: side,
        max_texture_1d_linear: texels,
        max_texture_1d_mipmap: mipmap_side,
        max_texture_1d_layered: [side, depth],
        max_texture_2d: [side; 2],
        max_texture_2d_linear: [side, side, 16 * side],
        max_texture_2d_mipmap: [mipmap_side; 2],
        max_texture_2d_gather: [side; 2],
        max_texture_2d_layered: [side, side, depth],
        max_texture_3d: [side, side, depth],
        max_surface_1d: side,
        max_surface_1d_layered: [side, depth],
        max_surface_2d: [side; 2],
        max_surface_2d_layered: [side, side, depth],
        max_surface_3d: [side, side, depth],
        texture_alignment: ALLOCATION_ALIGNMENT,
        texture_pitch_alignment: ALLOCATION_ALIGNMENT,
        surface_alignment: ALLOCATION_ALIGNMENT,
        single_to_double_precision_perf_ratio: 1,
        unified_addressing: info.unified_addressing.into(),
        can_map_host_memory: 1,
        managed_memory: info.unified_addressing.into(),
        direct_managed_mem_access_from_host: info.unified_addressing.into(),
        memory_pools_supported: 1,
        memory_pool_supported_handle_types: has_virtual_memory(device).into(),
        ipc_event_supported: 1,
        stream_priorities_supported: 1,
        device_overlap: has(Features::CONCURRENT_KERNELS),
        async_engine_count: has(Features::CONCURRENT_KERNELS),
        concurrent_kernels: has(Features::CONCURRENT_KERNELS),
        concurrent_managed_access: has(Features::HOST_ATOMICS)
            & c_int::from(info.unified_addressing),
        host_native_atomic_supported: has(Features::HOST_ATOMICS),
        cooperative_launch: has(Features::COOPERATIVE_LAUNCH),
        ecc_enabled: has(Features::ECC),
        integrated: has(Features::UNIFIED_MEMORY),
        is_large_bar: has(Features::UNIFIED_MEMORY),
        host_register_supported: has(Features::HOST_REGISTER),
        can_use_host_pointer_for_registered_mem: has(Features::PAGEABLE_ACCESS),
        pageable_memory_access: has(Features::PAGEABLE_ACCESS),
        pageable_memory_access_uses_host_page_tables: has(Features::PAGEABLE_ACCESS),
        ..Properties::ZERO
    }
}

/// The first of the devices that meet the most of the wishes that are not zero.
fn choose(wishes: LegacyProperties) -> Result<c_int> {
    let score = |device: &&Device| {
        let has = properties(device);
        let met = [
            (has.major, has.minor) >= (wishes.major, wishes.minor),
            has.total_global_mem >= wishes.total_global_mem,
            has.shared_mem_per_block >= wishes.shared_mem_per_block,
            has.max_threads_per_block >= wishes.max_threads_per_block,
            has.multi_processor_count >= wishes.multi_processor_count,
            has.clock_rate >= wishes.clock_rate,
        ];
        met.into_iter().filter(|&met| met).count()
    };
    let best = Device::all()?.iter().rev().max_by_key(score);
    Ok(best.ok_or(Code::NoDevice)?.ordinal as c_int)
}

api!(
    fn hipGetDevicePropertiesR0600(result: Out<Properties>, ordinal: c_int) -> Result {
        result.check()?.write(properties(Device::get(ordinal)?))
    }

    fn hipGetDevicePropertiesR0000(result: Out<LegacyProperties>, ordinal: c_int) -> Result {
        result
            .check()?
            .write(properties(Device::get(ordinal)?).into())
    }

    /// HIP 6's headers rename this call, so one that has this name expects the old layout.
    fn hipGetDeviceProperties(result: Out<LegacyProperties>, ordinal: c_int) -> Result {
        hipGetDevicePropertiesR0000(result, ordinal)
    }

    fn hipDeviceComputeCapability(major: Out<c_int>, minor: Out<c_int>, ordinal: c_int) -> Result {
        let properties = properties(Device::get(ordinal)?);
        major
            .write(properties.major)
            .and(minor.write(properties.minor))
    }

    fn hipChooseDeviceR0600(ordinal: Out<c_int>, wishes: In<Properties>) -> Result {
        ordinal.write(choose(wishes.read()?.into())?)
    }

    fn hipChooseDeviceR0000(ordinal: Out<c_int>, wishes: In<LegacyProperties>) -> Result {
        ordinal.write(choose(wishes.read()?)?)
    }

    fn hipChooseDevice(ordinal: Out<c_int>, wishes: In<LegacyProperties>) -> Result {
        hipChooseDeviceR0000(ordinal, wishes)
    }
);
