//! Sharing allocations between processes of one user.
//!
//! On its first export, an allocation's pages move to a memory file at the same address.

use std::ffi::c_void;
use std::os::fd::AsFd;

use ironstone_core::memory_file::{self, Ticket};
use ironstone_hsa_sys::*;

use super::memory::check_agents;
use super::{Out, read};
use crate::heap::{HEAP, Sharing};
use crate::mapping::{Mapping, READ_WRITE};
use crate::status::{INVALID_ARGUMENT, OUT_OF_RESOURCES, Result, explain, require};
use crate::topology::AGENTS;
use crate::{host, remapping};

pub(crate) unsafe fn hsa_amd_ipc_memory_create(
    pointer: *mut c_void,
    size: usize,
    handle: *mut hsa_amd_ipc_memory_t,
) -> Result {
    // SAFETY: the caller's contract.
    let out = unsafe { Out::new(handle) }?;
    let mut heap = HEAP.lock();
    let allocation = heap
        .allocation_at(pointer as usize)
        .ok_or(INVALID_ARGUMENT)?;
    let mapping = &allocation.mapping;
    let whole = [
        allocation.size,
        allocation.size.next_multiple_of(host::page_size()),
    ];
    require(
        mapping.pointer() == pointer && whole.contains(&size),
        INVALID_ARGUMENT,
    )?;
    if let Sharing::Private = allocation.sharing {
        let file = memory_file::create(mapping.size() as u64).or(Err(OUT_OF_RESOURCES))?;
        remapping::move_to_file(mapping, &file)?;
        allocation.sharing = Sharing::Exported(file);
    }
    let Sharing::Exported(file) = &allocation.sharing else {
        return Err(INVALID_ARGUMENT);
    };
    let ticket = Ticket::of(file).or(Err(HSA_STATUS_ERROR))?;
    let handle = ticket.to_handle(allocation.pool.owner.node);
    out.put(hsa_amd_ipc_memory_t { handle })
}

pub(crate) unsafe fn hsa_amd_ipc_memory_attach(
    handle: *const hsa_amd_ipc_memory_t,
    size: usize,
    agent_count: u32,
    agents: *const hsa_agent_t,
    pointer: *mut *mut c_void,
) -> Result {
    // SAFETY: the caller's contract.
    let (handle, out) = unsafe {
        check_agents(agents, agent_count as usize)?;
        (read(handle)?, Out::new(pointer)?)
    };
    let (ticket, node) = Ticket::from_handle(handle.handle);
    let (file, length) = ticket.open().map_err(|error| {
        let reason = format!("cannot open the shared memory: {error}");
        explain(INVALID_ARGUMENT, reason)
    })?;
    let length = length as usize;
    require((1..=length).contains(&size), INVALID_ARGUMENT)?;
    let mapping = Mapping::reserve(0, length, 1)?;
    mapping.place(mapping.address(), length, READ_WRITE, file.as_fd(), 0)?;
    let owner = AGENTS.get(node as usize).or(AGENTS.last());
    let pool = owner
        .and_then(|owner| owner.pools().next())
        .ok_or(HSA_STATUS_ERROR)?;
    out.put(HEAP.lock().adopt(mapping, size, pool, Sharing::Attached) as *mut c_void)
}

pub(crate) fn hsa_amd_ipc_memory_detach(pointer: *mut c_void) -> Result {
    let mut heap = HEAP.lock();
    let allocation = heap
        .allocation_at(pointer as usize)
        .ok_or(INVALID_ARGUMENT)?;
    require(
        matches!(allocation.sharing, Sharing::Attached),
        INVALID_ARGUMENT,
    )?;
    heap.free(pointer as usize)
}
