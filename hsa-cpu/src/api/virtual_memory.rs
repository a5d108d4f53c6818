//! Virtual memory management: address ranges, and memory files that are mapped into them.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, IntoRawFd};
use std::sync::Arc;

use ironstone_core::memory_file;
use ironstone_hsa_sys::*;
use parking_lot::Mutex;

use super::{Out, array};
use crate::host;
use crate::mapping::{Mapping, READ_WRITE};
use crate::status::{INVALID_ARGUMENT, OUT_OF_RESOURCES, Result, require};
use crate::topology::{AGENTS, Agent, Pool};

const INVALID_ALLOCATION: hsa_status_t = HSA_STATUS_ERROR_INVALID_ALLOCATION;

static SPACE: Mutex<Space> = Mutex::new(Space {
    reservations: BTreeMap::new(),
    views: BTreeMap::new(),
    handles: Vec::new(),
});

struct Space {
    reservations: BTreeMap<usize, Mapping>,
    views: BTreeMap<usize, View>,
    /// One entry for each reference that the application holds.
    handles: Vec<Arc<Backing>>,
}

struct Backing {
    file: File,
    size: usize,
    pool: &'static Pool,
    kind: hsa_amd_memory_type_t,
}

struct View {
    size: usize,
    backing: Arc<Backing>,
    /// By node. The pages allow what any agent may do.
    access: BTreeMap<u32, hsa_access_permission_t>,
}

impl Space {
    fn reservation(&self, address: usize, size: usize) -> Result<&Mapping> {
        let below = self
            .reservations
            .range(..=address)
            .next_back()
            .map(|(_, mapping)| mapping);
        below
            .filter(|mapping| mapping.contains(address, size))
            .ok_or(INVALID_ARGUMENT)
    }

    /// A view that overlaps the range.
    fn view(&self, address: usize, size: usize) -> Option<&View> {
        let (base, view) = self
            .views
            .range(..address.saturating_add(size))
            .next_back()?;
        (base + view.size > address).then_some(view)
    }

    /// The addresses of the views that together are exactly the range.
    fn tiling(&self, address: usize, size: usize) -> Result<Vec<usize>> {
        let (mut bases, mut covered) = (Vec::new(), 0);
        while covered < size {
            bases.push(address + covered);
            covered += self
                .views
                .get(&(address + covered))
                .ok_or(INVALID_ALLOCATION)?
                .size;
        }
        require(size > 0 && covered == size, INVALID_ARGUMENT)?;
        Ok(bases)
    }

    fn position(&self, handle: hsa_amd_vmem_alloc_handle_t) -> Result<usize> {
        let mut handles = self.handles.iter();
        handles
            .position(|backing| Arc::as_ptr(backing) as u64 == handle.handle)
            .ok_or(INVALID_ALLOCATION)
    }

    fn backing(&self, handle: hsa_amd_vmem_alloc_handle_t) -> Result<&Arc<Backing>> {
        Ok(&self.handles[self.position(handle)?])
    }

    fn issue(&mut self, backing: Arc<Backing>) -> hsa_amd_vmem_alloc_handle_t {
        hsa_amd_vmem_alloc_handle_t {
            handle: Arc::as_ptr(self.handles.push_mut(backing)) as u64,
        }
    }
}

fn require_pages(size: usize) -> Result {
    require(
        size > 0 && size.is_multiple_of(host::page_size()),
        INVALID_ARGUMENT,
    )
}

pub(crate) unsafe fn hsa_amd_vmem_address_reserve_align(
    address: *mut *mut c_void,
    size: usize,
    hint: u64,
    alignment: u64,
    _flags: u64,
) -> Result {
    // SAFETY: the caller's contract.
    let out = unsafe { Out::new(address) }?;
    require_pages(size)?;
    require(
        alignment == 0 || alignment.is_power_of_two(),
        INVALID_ARGUMENT,
    )?;
    let mapping = Mapping::reserve(hint as usize, size, alignment.max(1) as usize)?;
    out.put(
        SPACE
            .lock()
            .reservations
            .entry(mapping.address())
            .or_insert(mapping)
            .pointer(),
    )
}

pub(crate) unsafe fn hsa_amd_vmem_address_reserve(
    address: *mut *mut c_void,
    size: usize,
    hint: u64,
    flags: u64,
) -> Result {
    // SAFETY: the caller's contract.
    unsafe { hsa_amd_vmem_address_reserve_align(address, size, hint, 0, flags) }
}

pub(crate) fn hsa_amd_vmem_address_free(address: *mut c_void, size: usize) -> Result {
    let (address, mut space) = (address as usize, SPACE.lock());
    let reservation = space.reservations.get(&address).ok_or(INVALID_ALLOCATION)?;
    require(reservation.size() == size, INVALID_ARGUMENT)?;
    require(
        space.view(address, size).is_none(),
        HSA_STATUS_ERROR_RESOURCE_FREE,
    )?;
    space.reservations.remove(&address);
    Ok(())
}

pub(crate) unsafe fn hsa_amd_vmem_handle_create(
    pool: hsa_amd_memory_pool_t,
    size: usize,
    kind: hsa_amd_memory_type_t,
    _flags: u64,
    handle: *mut hsa_amd_vmem_alloc_handle_t,
) -> Result {
    // SAFETY: the caller's contract.
    let (out, pool) = (unsafe { Out::new(handle) }?, Pool::find(pool)?);
    require_pages(size)?;
    require(size <= host::memory_size(), OUT_OF_RESOURCES)?;
    let backing = Backing {
        file: memory_file::create(size as u64).or(Err(OUT_OF_RESOURCES))?,
        size,
        pool,
        kind,
    };
    out.put(SPACE.lock().issue(Arc::new(backing)))
}

pub(crate) fn hsa_amd_vmem_handle_release(handle: hsa_amd_vmem_alloc_handle_t) -> Result {
    let mut space = SPACE.lock();
    let position = space.position(handle)?;
    space.handles.swap_remove(position);
    Ok(())
}

pub(crate) fn hsa_amd_vmem_map(
    address: *mut c_void,
    size: usize,
    offset: usize,
    handle: hsa_amd_vmem_alloc_handle_t,
    _flags: u64,
) -> Result {
    let (address, mut space) = (address as usize, SPACE.lock());
    let backing = Arc::clone(space.backing(handle)?);
    require_pages(size).and(require_pages(address))?;
    let fits = offset
        .checked_add(size)
        .is_some_and(|end| end <= backing.size);
    require(
        fits && space.view(address, size).is_none(),
        INVALID_ARGUMENT,
    )?;
    let file = backing.file.as_fd();
    space
        .reservation(address, size)?
        .place(address, size, libc::PROT_NONE, file, offset)?;
    space.views.insert(
        address,
        View {
            size,
            backing,
            access: BTreeMap::new(),
        },
    );
    Ok(())
}

pub(crate) fn hsa_amd_vmem_unmap(address: *mut c_void, size: usize) -> Result {
    let mut space = SPACE.lock();
    for base in space.tiling(address as usize, size)? {
        let size = space.views.remove(&base).map_or(0, |view| view.size);
        space.reservation(base, size)?.clear(base, size)?;
    }
    Ok(())
}

pub(crate) unsafe fn hsa_amd_vmem_set_access(
    address: *mut c_void,
    size: usize,
    grants: *const hsa_amd_memory_access_desc_t,
    count: usize,
) -> Result {
    // SAFETY: the caller's contract.
    let grants = unsafe { array(grants, count) }?.iter();
    let grants = grants.map(|grant| Ok((Agent::find(grant.agent_handle)?.node, grant.permissions)));
    let grants: Vec<_> = grants.collect::<Result<_>>()?;
    let mut space = SPACE.lock();
    for base in space.tiling(address as usize, size)? {
        let view = space.views.get_mut(&base).ok_or(INVALID_ALLOCATION)?;
        view.access.extend(grants.iter().copied());
        let protection = match view.access.values().copied().max() {
            None | Some(HSA_ACCESS_PERMISSION_NONE) => libc::PROT_NONE,
            Some(HSA_ACCESS_PERMISSION_RO) => libc::PROT_READ,
            Some(_) => READ_WRITE,
        };
        let size = view.size;
        space
            .reservation(base, size)?
            .protect(base, size, protection)?;
    }
    Ok(())
}

pub(crate) unsafe fn hsa_amd_vmem_get_access(
    address: *mut c_void,
    permission: *mut hsa_access_permission_t,
    agent: hsa_agent_t,
) -> Result {
    // SAFETY: the caller's contract.
    let (out, agent, space) = (
        unsafe { Out::new(permission) }?,
        Agent::find(agent)?,
        SPACE.lock(),
    );
    let view = space.view(address as usize, 1).ok_or(INVALID_ALLOCATION)?;
    out.put(
        view.access
            .get(&agent.node)
            .copied()
            .unwrap_or(HSA_ACCESS_PERMISSION_NONE),
    )
}

pub(crate) unsafe fn hsa_amd_vmem_export_shareable_handle(
    descriptor: *mut c_int,
    handle: hsa_amd_vmem_alloc_handle_t,
    _flags: u64,
) -> Result {
    // SAFETY: the caller's contract.
    let out = unsafe { Out::new(descriptor) }?;
    let file = SPACE
        .lock()
        .backing(handle)?
        .file
        .try_clone()
        .or(Err(OUT_OF_RESOURCES))?;
    out.put(file.into_raw_fd())
}

pub(crate) unsafe fn hsa_amd_vmem_import_shareable_handle(
    descriptor: c_int,
    handle: *mut hsa_amd_vmem_alloc_handle_t,
) -> Result {
    // SAFETY: the caller's contract.
    let (out, file) = unsafe {
        (
            Out::new(handle)?,
            duplicate(descriptor).or(Err(INVALID_ARGUMENT))?,
        )
    };
    let size = file.metadata().or(Err(INVALID_ARGUMENT))?.len() as usize;
    require_pages(size)?;
    let pool = AGENTS
        .last()
        .and_then(|agent| agent.pools().next())
        .ok_or(HSA_STATUS_ERROR)?;
    out.put(SPACE.lock().issue(Arc::new(Backing {
        file,
        size,
        pool,
        kind: MEMORY_TYPE_NONE,
    })))
}

/// A file of our own for a descriptor that stays the application's.
pub(super) unsafe fn duplicate(descriptor: c_int) -> Result<File> {
    require(descriptor >= 0, HSA_STATUS_ERROR_INVALID_FILE)?;
    // SAFETY: the caller keeps the descriptor open during the call.
    let owned = unsafe { BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned();
    owned.map(File::from).or(Err(HSA_STATUS_ERROR_INVALID_FILE))
}

pub(crate) unsafe fn hsa_amd_vmem_retain_alloc_handle(
    handle: *mut hsa_amd_vmem_alloc_handle_t,
    address: *mut c_void,
) -> Result {
    // SAFETY: the caller's contract.
    let (out, mut space) = (unsafe { Out::new(handle) }?, SPACE.lock());
    let backing = Arc::clone(
        &space
            .view(address as usize, 1)
            .ok_or(INVALID_ALLOCATION)?
            .backing,
    );
    out.put(space.issue(backing))
}

pub(crate) unsafe fn hsa_amd_vmem_get_alloc_properties_from_handle(
    handle: hsa_amd_vmem_alloc_handle_t,
    pool: *mut hsa_amd_memory_pool_t,
    kind: *mut hsa_amd_memory_type_t,
) -> Result {
    let space = SPACE.lock();
    let backing = space.backing(handle)?;
    // SAFETY: the caller's contract.
    unsafe {
        Out::new(pool)?
            .put(backing.pool.handle())
            .and(Out::new(kind)?.put(backing.kind))
    }
}
