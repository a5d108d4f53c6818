//! Memory pools, allocation, locking and pointer queries.

use std::ffi::{c_int, c_void};

use ironstone_hsa_sys::*;

use super::{Out, Visitor, array, iterate};
use crate::heap::{HEAP, Sharing};
use crate::host;
use crate::presented::PRESENTED;
use crate::status::{INVALID_ARGUMENT, OUT_OF_RESOURCES, Result, require};
use crate::topology::{AGENTS, Agent, Pool, PoolKind};

pub(crate) unsafe fn hsa_amd_agent_iterate_memory_pools(
    agent: hsa_agent_t,
    callback: Visitor<hsa_amd_memory_pool_t>,
    data: *mut c_void,
) -> Result {
    // SAFETY: the caller's contract.
    unsafe {
        iterate(
            Agent::find(agent)?.pools().map(Pool::handle),
            callback,
            data,
        )
    }
}

pub(crate) unsafe fn hsa_amd_memory_pool_get_info(
    pool: hsa_amd_memory_pool_t,
    attribute: hsa_amd_memory_pool_info_t,
    value: *mut c_void,
) -> Result {
    let pool = Pool::find(pool)?;
    // SAFETY: the caller's contract.
    let out = unsafe { Out::new(value) }?;
    let global = pool.kind != PoolKind::Group;
    let if_global = |size: usize| if global { size } else { 0 };
    match attribute {
        HSA_AMD_MEMORY_POOL_INFO_SEGMENT if global => out.answer(HSA_AMD_SEGMENT_GLOBAL),
        HSA_AMD_MEMORY_POOL_INFO_SEGMENT => out.answer(HSA_AMD_SEGMENT_GROUP),
        HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS => out.answer(pool.flags()),
        HSA_AMD_MEMORY_POOL_INFO_SIZE if global => out.answer(host::memory_size()),
        HSA_AMD_MEMORY_POOL_INFO_SIZE => {
            out.answer(PRESENTED.isa.target.processor().lds_size() as usize)
        }
        HSA_AMD_MEMORY_POOL_INFO_ALLOC_MAX_SIZE => out.answer(if_global(host::memory_size())),
        HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_ALLOWED
        | HSA_AMD_MEMORY_POOL_INFO_ACCESSIBLE_BY_ALL => out.answer(global),
        HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_GRANULE
        | HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_REC_GRANULE
        | HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_ALIGNMENT => {
            out.answer(if_global(host::page_size()))
        }
        HSA_AMD_MEMORY_POOL_INFO_LOCATION if pool.owner.is_gpu() => {
            out.answer(HSA_AMD_MEMORY_POOL_LOCATION_GPU)
        }
        HSA_AMD_MEMORY_POOL_INFO_LOCATION => out.answer(HSA_AMD_MEMORY_POOL_LOCATION_CPU),
        _ => Err(INVALID_ARGUMENT),
    }
}

pub(crate) unsafe fn hsa_amd_agent_memory_pool_get_info(
    agent: hsa_agent_t,
    pool: hsa_amd_memory_pool_t,
    attribute: hsa_amd_agent_memory_pool_info_t,
    value: *mut c_void,
) -> Result {
    let (agent, pool) = (Agent::find(agent)?, Pool::find(pool)?);
    // SAFETY: the caller's contract.
    let out = unsafe { Out::new(value) }?;
    let own = agent.node == pool.owner.node;
    let linked = !own && pool.kind != PoolKind::Group;
    match attribute {
        HSA_AMD_AGENT_MEMORY_POOL_INFO_ACCESS if own || linked => {
            out.answer(HSA_AMD_MEMORY_POOL_ACCESS_ALLOWED_BY_DEFAULT)
        }
        HSA_AMD_AGENT_MEMORY_POOL_INFO_ACCESS => {
            out.answer(HSA_AMD_MEMORY_POOL_ACCESS_NEVER_ALLOWED)
        }
        HSA_AMD_AGENT_MEMORY_POOL_INFO_NUM_LINK_HOPS => out.answer(u32::from(linked)),
        // AMD's runtime enables hostcalls only over a link that has atomics.
        HSA_AMD_AGENT_MEMORY_POOL_INFO_LINK_INFO if linked => {
            out.answer(hsa_amd_memory_pool_link_info_t {
                atomic_support_32bit: true,
                atomic_support_64bit: true,
                coherent_support: true,
                link_type: HSA_AMD_LINK_INFO_TYPE_PCIE,
                numa_distance: 20,
                ..Default::default()
            })
        }
        HSA_AMD_AGENT_MEMORY_POOL_INFO_LINK_INFO => Ok(()),
        _ => Err(INVALID_ARGUMENT),
    }
}

pub(crate) unsafe fn hsa_amd_memory_pool_allocate(
    pool: hsa_amd_memory_pool_t,
    size: usize,
    _flags: u32,
    pointer: *mut *mut c_void,
) -> Result {
    // SAFETY: the caller's contract.
    let out = unsafe { Out::new(pointer) }?;
    out.put(HEAP.lock().allocate(Pool::find(pool)?, size)? as *mut c_void)
}

pub(crate) fn hsa_amd_memory_pool_free(pointer: *mut c_void) -> Result {
    if pointer.is_null() {
        return Ok(());
    }
    HEAP.lock().free(pointer as usize)
}

pub(crate) use self::hsa_amd_memory_pool_free as hsa_memory_free;

fn pool_of(region: hsa_region_t) -> Result<hsa_amd_memory_pool_t> {
    let pool = Pool::find(hsa_amd_memory_pool_t {
        handle: region.handle,
    });
    pool.map(Pool::handle)
        .or(Err(HSA_STATUS_ERROR_INVALID_REGION))
}

pub(crate) unsafe fn hsa_agent_iterate_regions(
    agent: hsa_agent_t,
    callback: Visitor<hsa_region_t>,
    data: *mut c_void,
) -> Result {
    let agent = Agent::find(agent)?;
    let system = Agent::cpu().pools().filter(|_| agent.is_gpu());
    let regions = agent.pools().chain(system).map(|pool| hsa_region_t {
        handle: pool.handle().handle,
    });
    // SAFETY: the caller's contract.
    unsafe { iterate(regions, callback, data) }
}

pub(crate) unsafe fn hsa_region_get_info(
    region: hsa_region_t,
    attribute: hsa_region_info_t,
    value: *mut c_void,
) -> Result {
    let attribute = match attribute {
        HSA_REGION_INFO_ALLOC_MAX_SIZE => HSA_AMD_MEMORY_POOL_INFO_ALLOC_MAX_SIZE,
        HSA_AMD_REGION_INFO_HOST_ACCESSIBLE => HSA_AMD_MEMORY_POOL_INFO_ACCESSIBLE_BY_ALL,
        // The other attributes of regions have the numbers of those of pools.
        same => same,
    };
    // SAFETY: the caller's contract.
    unsafe { hsa_amd_memory_pool_get_info(pool_of(region)?, attribute, value) }
}

pub(crate) unsafe fn hsa_memory_allocate(
    region: hsa_region_t,
    size: usize,
    pointer: *mut *mut c_void,
) -> Result {
    // SAFETY: the caller's contract.
    unsafe { hsa_amd_memory_pool_allocate(pool_of(region)?, size, 0, pointer) }
}

/// Registration is a hint, in ROCr too.
pub(crate) fn hsa_memory_register(pointer: *mut c_void, size: usize) -> Result {
    require(size > 0 || pointer.is_null(), INVALID_ARGUMENT)
}

pub(crate) fn hsa_memory_deregister(_: *mut c_void, _: usize) -> Result {
    Ok(())
}

pub(super) unsafe fn check_agents(agents: *const hsa_agent_t, count: usize) -> Result {
    // SAFETY: the caller's contract.
    unsafe { array(agents, count) }?
        .iter()
        .try_for_each(|&agent| Agent::find(agent).map(drop))
}

/// Every agent already reaches all memory.
pub(crate) unsafe fn hsa_amd_agents_allow_access(
    count: u32,
    agents: *const hsa_agent_t,
    flags: *const u32,
    pointer: *const c_void,
) -> Result {
    require(
        count > 0 && flags.is_null() && !pointer.is_null(),
        INVALID_ARGUMENT,
    )?;
    // SAFETY: the caller's contract.
    unsafe { check_agents(agents, count as usize) }
}

/// Every agent keeps its access.
pub(crate) fn hsa_memory_assign_agent(
    pointer: *mut c_void,
    agent: hsa_agent_t,
    access: hsa_access_permission_t,
) -> Result {
    let is_known = (HSA_ACCESS_PERMISSION_RO..=HSA_ACCESS_PERMISSION_RW).contains(&access);
    require(!pointer.is_null() && is_known, INVALID_ARGUMENT)?;
    Agent::find(agent).map(drop)
}

pub(crate) unsafe fn hsa_amd_memory_lock(
    pointer: *mut c_void,
    size: usize,
    agents: *mut hsa_agent_t,
    count: c_int,
    agent_pointer: *mut *mut c_void,
) -> Result {
    require(
        !pointer.is_null() && size > 0 && count >= 0,
        INVALID_ARGUMENT,
    )?;
    // SAFETY: the caller's contract.
    let out = unsafe { check_agents(agents, count as usize).and(Out::new(agent_pointer)) }?;
    let into_page = pointer as usize % host::page_size();
    let (first_page, length) = (
        pointer.wrapping_byte_sub(into_page),
        size.saturating_add(into_page),
    );
    // SAFETY: an asynchronous `msync` changes nothing, and fails where a page is not mapped.
    let mapped = unsafe { libc::msync(first_page, length, libc::MS_ASYNC) } == 0;
    require(mapped, HSA_STATUS_ERROR)?;
    HEAP.lock().lock(pointer as usize, size);
    out.put(pointer)
}

pub(crate) unsafe fn hsa_amd_memory_lock_to_pool(
    pointer: *mut c_void,
    size: usize,
    agents: *mut hsa_agent_t,
    count: c_int,
    pool: hsa_amd_memory_pool_t,
    _flags: u32,
    agent_pointer: *mut *mut c_void,
) -> Result {
    require(
        !Pool::find(pool)?.owner.is_gpu(),
        HSA_STATUS_ERROR_INVALID_MEMORY_POOL,
    )?;
    // SAFETY: the caller's contract.
    unsafe { hsa_amd_memory_lock(pointer, size, agents, count, agent_pointer) }
}

pub(crate) fn hsa_amd_memory_unlock(pointer: *mut c_void) -> Result {
    HEAP.lock().unlock(pointer as usize);
    Ok(())
}

fn describe(address: usize) -> hsa_amd_pointer_info_t {
    let known = |type_, base: usize, size, owner: &Agent, global_flags| hsa_amd_pointer_info_t {
        type_,
        agentBaseAddress: base as *mut c_void,
        hostBaseAddress: base as *mut c_void,
        sizeInBytes: size,
        agentOwner: owner.handle(),
        global_flags,
        ..Default::default()
    };
    let mut heap = HEAP.lock();
    if let Some(allocation) = heap.allocation_at(address) {
        let kind = match allocation.sharing {
            Sharing::Attached => HSA_EXT_POINTER_TYPE_IPC,
            _ => HSA_EXT_POINTER_TYPE_HSA,
        };
        let (base, pool) = (allocation.mapping.address(), allocation.pool);
        let info = known(kind, base, allocation.size, pool.owner, pool.flags());
        hsa_amd_pointer_info_t {
            userData: allocation.user_data as *mut c_void,
            ..info
        }
    } else if let Some((base, size)) = heap.lock_at(address) {
        let flags = HSA_REGION_GLOBAL_FLAG_FINE_GRAINED;
        known(HSA_EXT_POINTER_TYPE_LOCKED, base, size, Agent::cpu(), flags)
    } else {
        hsa_amd_pointer_info_t::default()
    }
}

pub(crate) unsafe fn hsa_amd_pointer_info(
    pointer: *const c_void,
    info: *mut hsa_amd_pointer_info_t,
    allocate: Option<unsafe extern "C" fn(usize) -> *mut c_void>,
    agent_count: *mut u32,
    agents: *mut *mut hsa_agent_t,
) -> Result {
    require(!pointer.is_null() && !info.is_null(), INVALID_ARGUMENT)?;
    let mut found = describe(pointer as usize);
    // SAFETY: the caller's structure starts with its size, which older headers made smaller.
    unsafe {
        found.size = (*info).size.min(size_of_val(&found) as u32);
        info.cast::<u8>()
            .copy_from((&raw const found).cast(), found.size as usize);
    }
    let Some(allocate) = allocate.filter(|_| !agent_count.is_null() && !agents.is_null()) else {
        return Ok(());
    };
    let handles: Vec<_> = AGENTS.iter().map(Agent::handle).collect();
    // SAFETY: the caller's contract, and the list is allocated to fit.
    unsafe {
        let list = allocate(size_of_val(&*handles)).cast::<hsa_agent_t>();
        require(!list.is_null(), OUT_OF_RESOURCES)?;
        list.copy_from(handles.as_ptr(), handles.len());
        Out::new(agent_count)?.put(handles.len() as u32)?;
        Out::new(agents)?.put(list)
    }
}

pub(crate) fn hsa_amd_pointer_info_set_userdata(
    pointer: *const c_void,
    data: *mut c_void,
) -> Result {
    let mut heap = HEAP.lock();
    heap.allocation_at(pointer as usize)
        .ok_or(INVALID_ARGUMENT)?
        .user_data = data as usize;
    Ok(())
}
