//! Ironstone's vendor extension, offered by a runtime whose GPU agents are the host's processor.
//!
//! It is found like any other, with `hsa_system_get_major_extension_table`. Where it is present,
//! kernels, copies and fills may name any host address.

use std::ffi::c_char;

use crate::{hsa_kernel_dispatch_packet_t, hsa_status_t};

/// The extension's number, far from those of the HSA Foundation and of AMD.
pub const EXTENSION: u16 = 0x4953;

/// How many workgroups of a dispatch can wait for each other, whatever their size and memory. It
/// is rounded up to the same number for each compute unit.
pub const RESIDENT_WORKGROUPS: u32 = 1024;

/// The function table of major version 1. Later minor versions only append to it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Table {
    /// Names the target ID at `index` among those whose code the agents run, or gives null past
    /// the last. Agents list one ISA only, since AMD's HIP runtime refuses any other number.
    pub isa_name: Option<unsafe extern "C" fn(index: u32) -> *const c_char>,
    /// Translates the kernel of a packet that is not yet queued, so that a failure is a status
    /// and not the end of a queue. The packet's arguments are read, and may be in any memory.
    pub prepare_dispatch:
        Option<unsafe extern "C" fn(packet: *const hsa_kernel_dispatch_packet_t) -> hsa_status_t>,
    /// Translates such a packet's kernel, and says whether it may wait for another, or for the host.
    pub dispatch_may_wait:
        Option<unsafe extern "C" fn(packet: *const hsa_kernel_dispatch_packet_t) -> bool>,
}
