//! A device's attributes: its properties, asked for one at a time.

use std::ffi::c_int;

use super::Device;
use super::properties::{clamp, has_virtual_memory, properties, properties_as};
use crate::abi::{In, Out};
use crate::error::{Code, Result};

macro_rules! attributes {
    ($($name:ident $(= $number:literal)?,)*) => {
        /// `hipDeviceAttribute_t`, in the header's order.
        #[derive(Clone, Copy)]
        enum Attribute {
            $($name $(= $number)?,)*
        }

        const ALL: &[Attribute] = &[$(Attribute::$name,)*];
    };
}

attributes! {
    EccEnabled,
    AccessPolicyMaxWindowSize,
    AsyncEngineCount,
    CanMapHostMemory,
    CanUseHostPointerForRegisteredMem,
    ClockRate,
    ComputeMode,
    ComputePreemptionSupported,
    ConcurrentKernels,
    ConcurrentManagedAccess,
    CooperativeLaunch,
    CooperativeMultiDeviceLaunch,
    DeviceOverlap,
    DirectManagedMemAccessFromHost,
    GlobalL1CacheSupported,
    HostNativeAtomicSupported,
    Integrated,
    IsMultiGpuBoard,
    KernelExecTimeout,
    L2CacheSize,
    LocalL1CacheSupported,
    Luid,
    LuidDeviceNodeMask,
    ComputeCapabilityMajor,
    ManagedMemory,
    MaxBlocksPerMultiProcessor,
    MaxBlockDimX,
    MaxBlockDimY,
    MaxBlockDimZ,
    MaxGridDimX,
    MaxGridDimY,
    MaxGridDimZ,
    MaxSurface1D,
    MaxSurface1DLayered,
    MaxSurface2D,
    MaxSurface2DLayered,
    MaxSurface3D,
    MaxSurfaceCubemap,
    MaxSurfaceCubemapLayered,
    MaxTexture1DWidth,
    MaxTexture1DLayered,
    MaxTexture1DLinear,
    MaxTexture1DMipmap,
    MaxTexture2DWidth,
    MaxTexture2DHeight,
    MaxTexture2DGather,
    MaxTexture2DLayered,
    MaxTexture2DLinear,
    MaxTexture2DMipmap,
    MaxTexture3DWidth,
    MaxTexture3DHeight,
    MaxTexture3DDepth,
    MaxTexture3DAlt,
    MaxTextureCubemap,
    MaxTextureCubemapLayered,
    MaxThreadsDim,
    MaxThreadsPerBlock,
    MaxThreadsPerMultiProcessor,
    MaxPitch,
    MemoryBusWidth,
    MemoryClockRate,
    ComputeCapabilityMinor,
    MultiGpuBoardGroupID,
    MultiprocessorCount,
    Unused1,
    PageableMemoryAccess,
    PageableMemoryAccessUsesHostPageTables,
    PciBusId,
    PciDeviceId,
    PciDomainID,
    PersistingL2CacheMaxSize,
    MaxRegistersPerBlock,
    MaxRegistersPerMultiprocessor,
    ReservedSharedMemPerBlock,
    MaxSharedMemoryPerBlock,
    SharedMemPerBlockOptin,
    SharedMemPerMultiprocessor,
    SingleToDoublePrecisionPerfRatio,
    StreamPrioritiesSupported,
    SurfaceAlignment,
    TccDriver,
    TextureAlignment,
    TexturePitchAlignment,
    TotalConstantMemory,
    TotalGlobalMem,
    UnifiedAddressing,
    Unused2,
    WarpSize,
    MemoryPoolsSupported,
    VirtualMemoryManagementSupported,
    HostRegisterSupported,
    MemoryPoolSupportedHandleTypes,
    ClockInstructionRate = 10000,
    Unused3,
    MaxSharedMemoryPerMultiprocessor,
    Unused4,
    Unused5,
    HdpMemFlushCntl,
    HdpRegFlushCntl,
    CooperativeMultiDeviceUnmatchedFunc,
    CooperativeMultiDeviceUnmatchedGridDim,
    CooperativeMultiDeviceUnmatchedBlockDim,
    CooperativeMultiDeviceUnmatchedSharedMem,
    IsLargeBar,
    AsicRevision,
    CanUseStreamWaitValue,
    ImageSupport,
    PhysicalMultiProcessorCount,
    FineGrainSupport,
    WallClockRate,
    NumberOfXccs,
}

fn value_of(attribute: Attribute, device: &Device) -> c_int {
    use Attribute::*;
    // Only these depend on the ISA, which other questions leave unchosen.
    let p = match attribute {
        ComputeCapabilityMajor
        | ComputeCapabilityMinor
        | WarpSize
        | MaxSharedMemoryPerBlock
        | SharedMemPerBlockOptin
        | SharedMemPerMultiprocessor
        | MaxSharedMemoryPerMultiprocessor
        | ImageSupport => properties(device),
        _ => properties_as(device, device.info().isa()),
    };
    match attribute {
        EccEnabled => p.ecc_enabled,
        AsyncEngineCount => p.async_engine_count,
        CanMapHostMemory => p.can_map_host_memory,
        CanUseHostPointerForRegisteredMem => p.can_use_host_pointer_for_registered_mem,
        ClockRate => p.clock_rate,
        ConcurrentKernels => p.concurrent_kernels,
        ConcurrentManagedAccess => p.concurrent_managed_access,
        CooperativeLaunch => p.cooperative_launch,
        DeviceOverlap => p.device_overlap,
        DirectManagedMemAccessFromHost => p.direct_managed_mem_access_from_host,
        GlobalL1CacheSupported => p.global_l1_cache_supported,
        HostNativeAtomicSupported => p.host_native_atomic_supported,
        Integrated => p.integrated,
        L2CacheSize => p.l2_cache_size,
        LocalL1CacheSupported => p.local_l1_cache_supported,
        ComputeCapabilityMajor => p.major,
        ManagedMemory => p.managed_memory,
        MaxBlocksPerMultiProcessor => p.max_blocks_per_multi_processor,
        MaxBlockDimX => p.max_threads_dim[0],
        MaxBlockDimY => p.max_threads_dim[1],
        MaxBlockDimZ => p.max_threads_dim[2],
        MaxGridDimX => p.max_grid_size[0],
        MaxGridDimY => p.max_grid_size[1],
        MaxGridDimZ => p.max_grid_size[2],
        MaxSurface1D | MaxSurface1DLayered | MaxSurface2D | MaxSurface2DLayered | MaxSurface3D
        | MaxTexture1DWidth | MaxTexture1DLayered | MaxTexture2DWidth | MaxTexture2DHeight
        | MaxTexture2DGather | MaxTexture2DLayered | MaxTexture2DLinear | MaxTexture3DWidth
        | MaxTexture3DHeight => p.max_texture_1d,
        MaxTexture1DLinear => p.max_texture_1d_linear,
        MaxTexture1DMipmap | MaxTexture2DMipmap => p.max_texture_1d_mipmap,
        MaxTexture3DDepth => p.max_texture_3d[2],
        MaxThreadsDim => p.max_threads_dim[0],
        MaxThreadsPerBlock => p.max_threads_per_block,
        MaxThreadsPerMultiProcessor => p.max_threads_per_multi_processor,
        MaxPitch => clamp(p.mem_pitch),
        MemoryBusWidth => p.memory_bus_width,
        MemoryClockRate => p.memory_clock_rate,
        ComputeCapabilityMinor => p.minor,
        MultiprocessorCount => p.multi_processor_count,
        PageableMemoryAccess => p.pageable_memory_access,
        PageableMemoryAccessUsesHostPageTables => p.pageable_memory_access_uses_host_page_tables,
        PciBusId => p.pci_bus_id,
        PciDeviceId => p.pci_device_id,
        PciDomainID => p.pci_domain_id,
        MaxRegistersPerBlock => p.regs_per_block,
        MaxRegistersPerMultiprocessor => p.regs_per_multiprocessor,
        MaxSharedMemoryPerBlock => clamp(p.shared_mem_per_block),
        SharedMemPerBlockOptin => clamp(p.shared_mem_per_block_optin),
        SharedMemPerMultiprocessor => clamp(p.shared_mem_per_multiprocessor),
        SingleToDoublePrecisionPerfRatio => p.single_to_double_precision_perf_ratio,
        StreamPrioritiesSupported => p.stream_priorities_supported,
        SurfaceAlignment => clamp(p.surface_alignment),
        TextureAlignment => clamp(p.texture_alignment),
        TexturePitchAlignment => clamp(p.texture_pitch_alignment),
        TotalConstantMemory => clamp(p.total_const_mem),
        TotalGlobalMem => clamp(p.total_global_mem),
        UnifiedAddressing => p.unified_addressing,
        WarpSize => p.warp_size,
        MemoryPoolsSupported => p.memory_pools_supported,
        HostRegisterSupported => p.host_register_supported,
        MemoryPoolSupportedHandleTypes => p.memory_pool_supported_handle_types as c_int,
        ClockInstructionRate => p.clock_instruction_rate,
        MaxSharedMemoryPerMultiprocessor => clamp(p.max_shared_memory_per_multi_processor),
        IsLargeBar => p.is_large_bar,
        ImageSupport => (p.max_texture_1d > 0).into(),
        PhysicalMultiProcessorCount => p.multi_processor_count,
        FineGrainSupport => p.host_native_atomic_supported,
        WallClockRate => device.info().wall_clock_khz as c_int,
        VirtualMemoryManagementSupported => has_virtual_memory(device).into(),
        CanUseStreamWaitValue | NumberOfXccs => 1,
        // Cube maps and the other features that no device has.
        AccessPolicyMaxWindowSize
        | ComputeMode
        | ComputePreemptionSupported
        | CooperativeMultiDeviceLaunch
        | IsMultiGpuBoard
        | KernelExecTimeout
        | Luid
        | LuidDeviceNodeMask
        | MaxSurfaceCubemap
        | MaxSurfaceCubemapLayered
        | MaxTexture3DAlt
        | MaxTextureCubemap
        | MaxTextureCubemapLayered
        | MultiGpuBoardGroupID
        | Unused1
        | PersistingL2CacheMaxSize
        | ReservedSharedMemPerBlock
        | TccDriver
        | Unused2
        | Unused3
        | Unused4
        | Unused5
        | HdpMemFlushCntl
        | HdpRegFlushCntl
        | CooperativeMultiDeviceUnmatchedFunc
        | CooperativeMultiDeviceUnmatchedGridDim
        | CooperativeMultiDeviceUnmatchedBlockDim
        | CooperativeMultiDeviceUnmatchedSharedMem
        | AsicRevision => 0,
    }
}

api!(
    fn hipDeviceGetAttribute(value: Out<c_int>, name: c_int, ordinal: c_int) -> Result {
        let device = value.check().and_then(|_| Device::get(ordinal))?;
        let attribute = ALL.iter().find(|&&known| known as c_int == name);
        value.write(value_of(*attribute.ok_or(Code::InvalidValue)?, device))
    }

    /// The limit is in texels, whatever their format.
    fn hipDeviceGetTexture1DLinearMaxWidth(
        width: Out<u64>,
        format: In<u8>,
        ordinal: c_int,
    ) -> Result {
        width.check().and(format.read())?;
        width.write(value_of(Attribute::MaxTexture1DLinear, Device::get(ordinal)?) as u64)
    }
);
