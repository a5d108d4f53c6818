//! Sharing allocations between processes of one user.
//!
//! On its first export, an allocation's pages move to a memory file at the same address. The
//! handle names that file's descriptor, which the other process opens through `/proc`.

use std::ffi::c_void;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{FileExt, MetadataExt};

use ironstone_hsa_sys::*;

use super::memory::check_agents;
use super::virtual_memory::memory_file;
use super::{Out, read};
use crate::heap::{HEAP, Sharing};
use crate::host;
use crate::mapping::{Mapping, READ_WRITE};
use crate::status::{INVALID_ARGUMENT, OUT_OF_RESOURCES, Result, explain, require};
use crate::topology::AGENTS;

/// Tells a file from a later one that got the same descriptor.
fn identity(file: &File) -> Result<u32> {
    Ok(file.metadata().or(Err(HSA_STATUS_ERROR))?.ino() as u32)
}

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
        let file = memory_file(mapping.size())?;
        // SAFETY: the mapping is readable, and the heap's lock keeps it.
        let contents = unsafe { std::slice::from_raw_parts(pointer.cast(), mapping.size()) };
        file.write_all_at(contents, 0).or(Err(OUT_OF_RESOURCES))?;
        mapping.place(
            mapping.address(),
            mapping.size(),
            READ_WRITE,
            file.as_fd(),
            0,
        )?;
        allocation.sharing = Sharing::Exported(file);
    }
    let Sharing::Exported(file) = &allocation.sharing else {
        return Err(INVALID_ARGUMENT);
    };
    let (descriptor, node) = (file.as_raw_fd() as u32, allocation.pool.owner.node);
    let handle = [
        std::process::id(),
        descriptor,
        identity(file)?,
        node,
        0,
        0,
        0,
        0,
    ];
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
    let [process, descriptor, expected, node, ..] = handle.handle;
    let gone = |error| {
        explain(
            INVALID_ARGUMENT,
            format_args!("cannot open the shared memory: {error}"),
        )
    };
    let path = format!("/proc/{process}/fd/{descriptor}");
    // Looked at before it is opened, since a stale handle can name any kind of file.
    let metadata = std::fs::metadata(&path).map_err(gone)?;
    let length = metadata.len() as usize;
    require(
        metadata.ino() as u32 == expected && (1..=length).contains(&size),
        INVALID_ARGUMENT,
    )?;
    let file = File::options()
        .read(true)
        .write(true)
        .open(path)
        .map_err(gone)?;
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
