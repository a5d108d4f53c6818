//! Queue operations, and the times that queues record.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use ironstone_hsa_sys::*;

use super::{Out, aliases, array};
use crate::queue::{ErrorCallback, MAX_SIZE, MIN_SIZE, Queue, read_index, write_index};
use crate::signal::Signal;
use crate::status::{INVALID_ARGUMENT, OUT_OF_RESOURCES, Result, require};
use crate::topology::Agent;

pub(crate) unsafe fn hsa_queue_create(
    agent: hsa_agent_t,
    size: u32,
    kind: hsa_queue_type32_t,
    callback: Option<ErrorCallback>,
    data: *mut c_void,
    _private_size_hint: u32,
    _group_size_hint: u32,
    queue: *mut *mut hsa_queue_t,
) -> Result {
    require(
        size.is_power_of_two() && kind <= HSA_QUEUE_TYPE_COOPERATIVE,
        INVALID_ARGUMENT,
    )?;
    let agent = Agent::find(agent)?;
    let offered = agent.is_gpu() && kind != HSA_QUEUE_TYPE_COOPERATIVE;
    require(offered, HSA_STATUS_ERROR_INVALID_QUEUE_CREATION)?;
    require(size <= MAX_SIZE, OUT_OF_RESOURCES)?;
    let on_error = callback.map(|callback| (callback, data as usize));
    // SAFETY: the caller's contract.
    unsafe { Out::new(queue)?.put(Queue::create(agent, size.max(MIN_SIZE), kind, on_error)?) }
}

pub(crate) fn hsa_queue_destroy(queue: *mut hsa_queue_t) -> Result {
    Queue::find(queue).map(|queue| queue.destroy())
}

pub(crate) fn hsa_queue_inactivate(queue: *mut hsa_queue_t) -> Result {
    Queue::find(queue).map(|queue| queue.inactivate())
}

/// A priority is a hint, and the host's scheduler shares the cores between queues regardless.
pub(crate) fn hsa_amd_queue_set_priority(
    queue: *mut hsa_queue_t,
    priority: hsa_amd_queue_priority_t,
) -> Result {
    Queue::find(queue)?;
    require(priority <= HSA_AMD_QUEUE_PRIORITY_HIGH, INVALID_ARGUMENT)
}

/// A pair of compute units is a thread. The mask says how many work on a dispatch, and the host's
/// scheduler says where.
pub(crate) unsafe fn hsa_amd_queue_cu_set_mask(
    queue: *const hsa_queue_t,
    bit_count: u32,
    mask: *const u32,
) -> Result {
    require(bit_count.is_multiple_of(32), INVALID_ARGUMENT)?;
    // SAFETY: the caller's contract.
    let mask = unsafe { array(mask, bit_count as usize / 32) }?;
    let pairs = |word: &u32| ((word | word >> 1) & 0x5555_5555).count_ones() as usize;
    let threads = match mask.iter().map(pairs).sum() {
        0 => usize::MAX,
        count => count,
    };
    Queue::find(queue).map(|queue| queue.threads.store(threads, Relaxed))
}

pub(crate) unsafe fn hsa_amd_queue_get_info(
    queue: *mut hsa_queue_t,
    attribute: hsa_queue_info_attribute_t,
    value: *mut c_void,
) -> Result {
    let queue = Queue::find(queue)?;
    // SAFETY: the caller's contract.
    let out = unsafe { Out::new(value) }?;
    match attribute {
        HSA_AMD_QUEUE_INFO_AGENT => out.answer(queue.agent.handle()),
        HSA_AMD_QUEUE_INFO_DOORBELL_ID => out.answer(queue.doorbell.handle().handle),
        _ => Err(INVALID_ARGUMENT),
    }
}

pub(crate) unsafe fn load_read(queue: *const hsa_queue_t) -> u64 {
    // SAFETY: the caller's contract.
    unsafe { read_index(queue) }.load(Acquire)
}

pub(crate) unsafe fn store_read(queue: *const hsa_queue_t, index: u64) {
    // SAFETY: the caller's contract.
    unsafe { read_index(queue) }.store(index, Release);
}

pub(crate) unsafe fn load_write(queue: *const hsa_queue_t) -> u64 {
    // SAFETY: the caller's contract.
    unsafe { write_index(queue) }.load(Acquire)
}

pub(crate) unsafe fn store_write(queue: *const hsa_queue_t, index: u64) {
    // SAFETY: the caller's contract.
    unsafe { write_index(queue) }.store(index, Release);
}

pub(crate) unsafe fn add_write(queue: *const hsa_queue_t, count: u64) -> u64 {
    // SAFETY: the caller's contract.
    unsafe { write_index(queue) }.fetch_add(count, SeqCst)
}

pub(crate) unsafe fn compare_exchange_write(
    queue: *const hsa_queue_t,
    expected: u64,
    new: u64,
) -> u64 {
    // SAFETY: the caller's contract.
    let index = unsafe { write_index(queue) };
    let (Ok(old) | Err(old)) = index.compare_exchange(expected, new, SeqCst, SeqCst);
    old
}

aliases! {
    load_read: hsa_queue_load_read_index_scacquire hsa_queue_load_read_index_acquire
        hsa_queue_load_read_index_relaxed;
    store_read: hsa_queue_store_read_index_screlease hsa_queue_store_read_index_release
        hsa_queue_store_read_index_relaxed;
    load_write: hsa_queue_load_write_index_scacquire hsa_queue_load_write_index_acquire
        hsa_queue_load_write_index_relaxed;
    store_write: hsa_queue_store_write_index_screlease hsa_queue_store_write_index_release
        hsa_queue_store_write_index_relaxed;
    add_write: hsa_queue_add_write_index_scacq_screl hsa_queue_add_write_index_acq_rel
        hsa_queue_add_write_index_scacquire hsa_queue_add_write_index_acquire
        hsa_queue_add_write_index_relaxed hsa_queue_add_write_index_screlease
        hsa_queue_add_write_index_release;
    compare_exchange_write: hsa_queue_cas_write_index_scacq_screl
        hsa_queue_cas_write_index_acq_rel hsa_queue_cas_write_index_scacquire
        hsa_queue_cas_write_index_acquire hsa_queue_cas_write_index_relaxed
        hsa_queue_cas_write_index_screlease hsa_queue_cas_write_index_release;
}

pub(crate) fn hsa_amd_profiling_set_profiler_enabled(
    queue: *mut hsa_queue_t,
    enable: c_int,
) -> Result {
    Queue::find(queue).map(|queue| queue.profiling.store(enable != 0, Relaxed))
}

pub(crate) unsafe fn hsa_amd_profiling_get_dispatch_time(
    agent: hsa_agent_t,
    signal: hsa_signal_t,
    time: *mut hsa_amd_profiling_dispatch_time_t,
) -> Result {
    Agent::find(agent)?;
    let (start, end) = Signal::find(signal)?.times();
    // SAFETY: the caller's contract.
    unsafe { Out::new(time) }?.put(hsa_amd_profiling_dispatch_time_t { start, end })
}

/// Signals hold the system's own ticks.
pub(crate) unsafe fn hsa_amd_profiling_convert_tick_to_system_domain(
    agent: hsa_agent_t,
    agent_tick: u64,
    system_tick: *mut u64,
) -> Result {
    Agent::find(agent)?;
    // SAFETY: the caller's contract.
    unsafe { Out::new(system_tick) }?.put(agent_tick)
}
