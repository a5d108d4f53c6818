//! The AQL packets that this backend writes.

use ironstone_core::{Address, Dispatch};
use ironstone_hsa_sys::*;

/// A packet of any type. Its header is in the first word.
#[derive(Clone, Copy)]
pub(crate) struct Packet(pub [u32; 16]);

/// Each packet starts after the one before has ended, and its writes are then visible to the host.
const fn header(kind: hsa_packet_type_t) -> u16 {
    (kind << HSA_PACKET_HEADER_TYPE
        | 1 << HSA_PACKET_HEADER_BARRIER
        | HSA_FENCE_SCOPE_SYSTEM << HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE
        | HSA_FENCE_SCOPE_SYSTEM << HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE) as u16
}

/// A dispatch that still lacks its arguments.
pub(crate) fn dispatch(
    dispatch: &Dispatch<'_>,
    kernel_object: Address,
    completion_signal: hsa_signal_t,
) -> hsa_kernel_dispatch_packet_t {
    let [workgroup_size_x, workgroup_size_y, workgroup_size_z] = dispatch.work_group;
    let [grid_size_x, grid_size_y, grid_size_z] = dispatch.grid;
    hsa_kernel_dispatch_packet_t {
        header: header(HSA_PACKET_TYPE_KERNEL_DISPATCH),
        setup: u16::from(dispatch.dimensions) << HSA_KERNEL_DISPATCH_PACKET_SETUP_DIMENSIONS,
        workgroup_size_x,
        workgroup_size_y,
        workgroup_size_z,
        reserved0: 0,
        grid_size_x,
        grid_size_y,
        grid_size_z,
        private_segment_size: dispatch.private_size,
        group_segment_size: dispatch.shared_memory_size,
        kernel_object,
        kernarg_address: std::ptr::null_mut(),
        reserved2: 0,
        completion_signal,
    }
}

/// Waits for `dependency`, if any, to reach 0.
pub(crate) fn barrier(dependency: Option<hsa_signal_t>, completion_signal: hsa_signal_t) -> Packet {
    let mut packet = hsa_barrier_and_packet_t {
        header: header(HSA_PACKET_TYPE_BARRIER_AND),
        completion_signal,
        ..Default::default()
    };
    packet.dep_signal[0] = dependency.unwrap_or_default();
    packet.into()
}

/// Waits for `signal` to fall under `bound`.
pub(crate) fn barrier_below(
    signal: hsa_signal_t,
    bound: i64,
    completion_signal: hsa_signal_t,
) -> Packet {
    Packet::from(hsa_amd_barrier_value_packet_t {
        header: hsa_amd_vendor_packet_header_t {
            header: header(HSA_PACKET_TYPE_VENDOR_SPECIFIC),
            AmdFormat: HSA_AMD_PACKET_TYPE_BARRIER_VALUE as u8,
            reserved: 0,
        },
        signal,
        value: bound,
        mask: -1,
        cond: HSA_SIGNAL_CONDITION_LT,
        completion_signal,
        ..Default::default()
    })
}

macro_rules! packet_types {
    ($($kind:ty),*) => {$(
        impl From<$kind> for Packet {
            fn from(packet: $kind) -> Self {
                // SAFETY: a packet is 64 bytes of integers and addresses, without padding.
                Packet(unsafe { std::mem::transmute::<$kind, [u32; 16]>(packet) })
            }
        }
    )*};
}

packet_types!(
    hsa_kernel_dispatch_packet_t,
    hsa_barrier_and_packet_t,
    hsa_amd_barrier_value_packet_t
);
