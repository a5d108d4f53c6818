//! `hipDeviceProp_t`, whose layout changed with HIP 6.

use std::ffi::{c_int, c_uint};

/// `hipDeviceProp_tR0600`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Properties {
    pub(super) name: [u8; 256],
    pub(super) uuid: [u8; 16],
    pub(super) luid: [u8; 8],
    pub(super) luid_device_node_mask: c_uint,
    pub(super) total_global_mem: u64,
    pub(super) shared_mem_per_block: u64,
    pub(super) regs_per_block: c_int,
    pub(super) warp_size: c_int,
    pub(super) mem_pitch: u64,
    pub(super) max_threads_per_block: c_int,
    pub(super) max_threads_dim: [c_int; 3],
    pub(super) max_grid_size: [c_int; 3],
    pub(super) clock_rate: c_int,
    pub(super) total_const_mem: u64,
    pub(super) major: c_int,
    pub(super) minor: c_int,
    pub(super) texture_alignment: u64,
    pub(super) texture_pitch_alignment: u64,
    pub(super) device_overlap: c_int,
    pub(super) multi_processor_count: c_int,
    pub(super) kernel_exec_timeout_enabled: c_int,
    pub(super) integrated: c_int,
    pub(super) can_map_host_memory: c_int,
    pub(super) compute_mode: c_int,
    pub(super) max_texture_1d: c_int,
    pub(super) max_texture_1d_mipmap: c_int,
    pub(super) max_texture_1d_linear: c_int,
    pub(super) max_texture_2d: [c_int; 2],
    pub(super) max_texture_2d_mipmap: [c_int; 2],
    pub(super) max_texture_2d_linear: [c_int; 3],
    pub(super) max_texture_2d_gather: [c_int; 2],
    pub(super) max_texture_3d: [c_int; 3],
    pub(super) max_texture_3d_alt: [c_int; 3],
    pub(super) max_texture_cubemap: c_int,
    pub(super) max_texture_1d_layered: [c_int; 2],
    pub(super) max_texture_2d_layered: [c_int; 3],
    pub(super) max_texture_cubemap_layered: [c_int; 2],
    pub(super) max_surface_1d: c_int,
    pub(super) max_surface_2d: [c_int; 2],
    pub(super) max_surface_3d: [c_int; 3],
    pub(super) max_surface_1d_layered: [c_int; 2],
    pub(super) max_surface_2d_layered: [c_int; 3],
    pub(super) max_surface_cubemap: c_int,
    pub(super) max_surface_cubemap_layered: [c_int; 2],
    pub(super) surface_alignment: u64,
    pub(super) concurrent_kernels: c_int,
    pub(super) ecc_enabled: c_int,
    pub(super) pci_bus_id: c_int,
    pub(super) pci_device_id: c_int,
    pub(super) pci_domain_id: c_int,
    pub(super) tcc_driver: c_int,
    pub(super) async_engine_count: c_int,
    pub(super) unified_addressing: c_int,
    pub(super) memory_clock_rate: c_int,
    pub(super) memory_bus_width: c_int,
    pub(super) l2_cache_size: c_int,
    pub(super) persisting_l2_cache_max_size: c_int,
    pub(super) max_threads_per_multi_processor: c_int,
    pub(super) stream_priorities_supported: c_int,
    pub(super) global_l1_cache_supported: c_int,
    pub(super) local_l1_cache_supported: c_int,
    pub(super) shared_mem_per_multiprocessor: u64,
    pub(super) regs_per_multiprocessor: c_int,
    pub(super) managed_memory: c_int,
    pub(super) is_multi_gpu_board: c_int,
    pub(super) multi_gpu_board_group_id: c_int,
    pub(super) host_native_atomic_supported: c_int,
    pub(super) single_to_double_precision_perf_ratio: c_int,
    pub(super) pageable_memory_access: c_int,
    pub(super) concurrent_managed_access: c_int,
    pub(super) compute_preemption_supported: c_int,
    pub(super) can_use_host_pointer_for_registered_mem: c_int,
    pub(super) cooperative_launch: c_int,
    pub(super) cooperative_multi_device_launch: c_int,
    pub(super) shared_mem_per_block_optin: u64,
    pub(super) pageable_memory_access_uses_host_page_tables: c_int,
    pub(super) direct_managed_mem_access_from_host: c_int,
    pub(super) max_blocks_per_multi_processor: c_int,
    pub(super) access_policy_max_window_size: c_int,
    pub(super) reserved_shared_mem_per_block: u64,
    pub(super) host_register_supported: c_int,
    pub(super) sparse_hip_array_supported: c_int,
    pub(super) host_register_read_only_supported: c_int,
    pub(super) timeline_semaphore_interop_supported: c_int,
    pub(super) memory_pools_supported: c_int,
    pub(super) gpu_direct_rdma_supported: c_int,
    pub(super) gpu_direct_rdma_flush_writes_options: c_uint,
    pub(super) gpu_direct_rdma_writes_ordering: c_int,
    pub(super) memory_pool_supported_handle_types: c_uint,
    pub(super) deferred_mapping_hip_array_supported: c_int,
    pub(super) ipc_event_supported: c_int,
    pub(super) cluster_launch: c_int,
    pub(super) unified_function_pointers: c_int,
    pub(super) reserved: [c_int; 63],
    pub(super) hip_reserved: [c_int; 32],
    pub(super) gcn_arch_name: [u8; 256],
    pub(super) max_shared_memory_per_multi_processor: u64,
    pub(super) clock_instruction_rate: c_int,
    pub(super) arch: c_uint,
    pub(super) hdp_mem_flush_cntl: u64,
    pub(super) hdp_reg_flush_cntl: u64,
    pub(super) cooperative_multi_device_unmatched_func: c_int,
    pub(super) cooperative_multi_device_unmatched_grid_dim: c_int,
    pub(super) cooperative_multi_device_unmatched_block_dim: c_int,
    pub(super) cooperative_multi_device_unmatched_shared_mem: c_int,
    pub(super) is_large_bar: c_int,
    pub(super) asic_revision: c_int,
}

/// `hipDeviceProp_tR0000`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct LegacyProperties {
    pub(super) name: [u8; 256],
    pub(super) total_global_mem: u64,
    pub(super) shared_mem_per_block: u64,
    pub(super) regs_per_block: c_int,
    pub(super) warp_size: c_int,
    pub(super) max_threads_per_block: c_int,
    pub(super) max_threads_dim: [c_int; 3],
    pub(super) max_grid_size: [c_int; 3],
    pub(super) clock_rate: c_int,
    pub(super) memory_clock_rate: c_int,
    pub(super) memory_bus_width: c_int,
    pub(super) total_const_mem: u64,
    pub(super) major: c_int,
    pub(super) minor: c_int,
    pub(super) multi_processor_count: c_int,
    pub(super) l2_cache_size: c_int,
    pub(super) max_threads_per_multi_processor: c_int,
    pub(super) compute_mode: c_int,
    pub(super) clock_instruction_rate: c_int,
    pub(super) arch: c_uint,
    pub(super) concurrent_kernels: c_int,
    pub(super) pci_domain_id: c_int,
    pub(super) pci_bus_id: c_int,
    pub(super) pci_device_id: c_int,
    pub(super) max_shared_memory_per_multi_processor: u64,
    pub(super) is_multi_gpu_board: c_int,
    pub(super) can_map_host_memory: c_int,
    pub(super) gcn_arch: c_int,
    pub(super) gcn_arch_name: [u8; 256],
    pub(super) integrated: c_int,
    pub(super) cooperative_launch: c_int,
    pub(super) cooperative_multi_device_launch: c_int,
    pub(super) max_texture_1d_linear: c_int,
    pub(super) max_texture_1d: c_int,
    pub(super) max_texture_2d: [c_int; 2],
    pub(super) max_texture_3d: [c_int; 3],
    pub(super) hdp_mem_flush_cntl: u64,
    pub(super) hdp_reg_flush_cntl: u64,
    pub(super) mem_pitch: u64,
    pub(super) texture_alignment: u64,
    pub(super) texture_pitch_alignment: u64,
    pub(super) kernel_exec_timeout_enabled: c_int,
    pub(super) ecc_enabled: c_int,
    pub(super) tcc_driver: c_int,
    pub(super) cooperative_multi_device_unmatched_func: c_int,
    pub(super) cooperative_multi_device_unmatched_grid_dim: c_int,
    pub(super) cooperative_multi_device_unmatched_block_dim: c_int,
    pub(super) cooperative_multi_device_unmatched_shared_mem: c_int,
    pub(super) is_large_bar: c_int,
    pub(super) asic_revision: c_int,
    pub(super) managed_memory: c_int,
    pub(super) direct_managed_mem_access_from_host: c_int,
    pub(super) concurrent_managed_access: c_int,
    pub(super) pageable_memory_access: c_int,
    pub(super) pageable_memory_access_uses_host_page_tables: c_int,
}

const _: () = assert!(size_of::<Properties>() == 1472 && size_of::<LegacyProperties>() == 792);

impl Properties {
    // SAFETY: every field is an integer, or an array of them.
    pub(super) const ZERO: Self = unsafe { std::mem::zeroed() };
}

impl From<Properties> for LegacyProperties {
    fn from(new: Properties) -> Self {
        macro_rules! with_same {
            ($($field:ident)*) => {
                Self { gcn_arch: gfx_number(&new.gcn_arch_name), $($field: new.$field),* }
            };
        }
        with_same! {
            name total_global_mem shared_mem_per_block regs_per_block warp_size
            max_threads_per_block max_threads_dim max_grid_size clock_rate memory_clock_rate
            memory_bus_width total_const_mem major minor multi_processor_count l2_cache_size
            max_threads_per_multi_processor compute_mode clock_instruction_rate arch
            concurrent_kernels pci_domain_id pci_bus_id pci_device_id
            max_shared_memory_per_multi_processor is_multi_gpu_board can_map_host_memory
            gcn_arch_name integrated cooperative_launch cooperative_multi_device_launch
            max_texture_1d_linear max_texture_1d max_texture_2d max_texture_3d hdp_mem_flush_cntl
            hdp_reg_flush_cntl mem_pitch texture_alignment texture_pitch_alignment
            kernel_exec_timeout_enabled ecc_enabled tcc_driver
            cooperative_multi_device_unmatched_func cooperative_multi_device_unmatched_grid_dim
            cooperative_multi_device_unmatched_block_dim
            cooperative_multi_device_unmatched_shared_mem is_large_bar asic_revision
            managed_memory direct_managed_mem_access_from_host concurrent_managed_access
            pageable_memory_access pageable_memory_access_uses_host_page_tables
        }
    }
}

/// 1030 for `gfx1030`, and 910 for `gfx90a`.
fn gfx_number(name: &[u8]) -> c_int {
    let digits = name
        .iter()
        .skip(3)
        .map_while(|&byte| (byte as char).to_digit(16));
    digits.fold(0, |number, digit| number * 10 + digit) as c_int
}
