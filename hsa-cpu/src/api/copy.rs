//! Copies and fills.

use std::ffi::c_void;

use ironstone_hsa_sys::*;

use super::{Out, array, read};
use crate::signal::Signal;
use crate::status::{INVALID_ARGUMENT, Result, require};
use crate::topology::Agent;
use crate::transfer::{self, Pitched, Transfer};

pub(crate) unsafe fn hsa_memory_copy(
    destination: *mut c_void,
    source: *const c_void,
    size: usize,
) -> Result {
    require(
        !destination.is_null() && !source.is_null(),
        INVALID_ARGUMENT,
    )?;
    // SAFETY: the caller's contract.
    unsafe { transfer::copy(destination as usize, source as usize, size) };
    Ok(())
}

pub(crate) unsafe fn hsa_amd_memory_fill(
    destination: *mut c_void,
    word: u32,
    count: usize,
) -> Result {
    require(
        !destination.is_null() && destination.cast::<u32>().is_aligned(),
        INVALID_ARGUMENT,
    )?;
    // SAFETY: the caller's contract.
    unsafe { transfer::fill(destination as usize, word, count) };
    Ok(())
}

unsafe fn submit(
    destination: Pitched,
    source: Pitched,
    extent: [usize; 3],
    dependencies: &[hsa_signal_t],
    completion: hsa_signal_t,
) -> Result {
    let dependencies = dependencies
        .iter()
        .copied()
        .map(Signal::find)
        .collect::<Result<_>>()?;
    let completion = Signal::find(completion)?;
    // SAFETY: the caller's contract.
    unsafe {
        Transfer {
            destination,
            source,
            extent,
            dependencies,
            completion,
        }
        .submit()
    };
    Ok(())
}

pub(crate) unsafe fn hsa_amd_memory_async_copy(
    destination: *mut c_void,
    destination_agent: hsa_agent_t,
    source: *const c_void,
    source_agent: hsa_agent_t,
    size: usize,
    dependency_count: u32,
    dependencies: *const hsa_signal_t,
    completion: hsa_signal_t,
) -> Result {
    require(
        !destination.is_null() && !source.is_null(),
        INVALID_ARGUMENT,
    )?;
    Agent::find(destination_agent).and(Agent::find(source_agent))?;
    let [destination, source] = [destination as usize, source as usize].map(Pitched::linear);
    // SAFETY: the caller's contract.
    unsafe {
        let dependencies = array(dependencies, dependency_count as usize)?;
        submit(destination, source, [size, 1, 1], dependencies, completion)
    }
}

pub(crate) unsafe fn hsa_amd_memory_async_copy_on_engine(
    destination: *mut c_void,
    destination_agent: hsa_agent_t,
    source: *const c_void,
    source_agent: hsa_agent_t,
    size: usize,
    dependency_count: u32,
    dependencies: *const hsa_signal_t,
    completion: hsa_signal_t,
    engine: hsa_amd_sdma_engine_id_t,
    _force_engine: bool,
) -> Result {
    require(engine == HSA_AMD_SDMA_ENGINE_0, INVALID_ARGUMENT)?;
    // SAFETY: the caller's contract.
    unsafe {
        hsa_amd_memory_async_copy(
            destination,
            destination_agent,
            source,
            source_agent,
            size,
            dependency_count,
            dependencies,
            completion,
        )
    }
}

pub(crate) unsafe fn hsa_amd_memory_copy_engine_status(
    destination: hsa_agent_t,
    source: hsa_agent_t,
    free_engines: *mut u32,
) -> Result {
    Agent::find(destination).and(Agent::find(source))?;
    // SAFETY: the caller's contract.
    unsafe { Out::new(free_engines) }?.put(HSA_AMD_SDMA_ENGINE_0)
}

pub(crate) unsafe fn hsa_amd_memory_async_copy_rect(
    destination: *const hsa_pitched_ptr_t,
    destination_offset: *const hsa_dim3_t,
    source: *const hsa_pitched_ptr_t,
    source_offset: *const hsa_dim3_t,
    extent: *const hsa_dim3_t,
    agent: hsa_agent_t,
    _: hsa_amd_copy_direction_t,
    dependency_count: u32,
    dependencies: *const hsa_signal_t,
    completion: hsa_signal_t,
) -> Result {
    Agent::find(agent)?;
    let sizes = |size: hsa_dim3_t| [size.x, size.y, size.z].map(|length| length as usize);
    let corner = |surface: hsa_pitched_ptr_t, offset| {
        require(!surface.base.is_null(), INVALID_ARGUMENT)?;
        let [x, y, z] = sizes(offset);
        let whole = Pitched {
            address: surface.base as usize,
            row_pitch: surface.pitch,
            slice_pitch: surface.slice,
        };
        Result::Ok(Pitched {
            address: whole.row(y, z) + x,
            ..whole
        })
    };
    // SAFETY: the caller's contract.
    unsafe {
        submit(
            corner(read(destination)?, read(destination_offset)?)?,
            corner(read(source)?, read(source_offset)?)?,
            sizes(read(extent)?),
            array(dependencies, dependency_count as usize)?,
            completion,
        )
    }
}

/// Copies are always timed.
pub(crate) fn hsa_amd_profiling_async_copy_enable(_: bool) -> Result {
    Ok(())
}

pub(crate) unsafe fn hsa_amd_profiling_get_async_copy_time(
    signal: hsa_signal_t,
    time: *mut hsa_amd_profiling_async_copy_time_t,
) -> Result {
    let (start, end) = Signal::find(signal)?.times();
    // SAFETY: the caller's contract.
    unsafe { Out::new(time) }?.put(hsa_amd_profiling_async_copy_time_t { start, end })
}
