//! Signal operations.

use std::ffi::c_void;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use ironstone_hsa_sys::*;

use super::memory::check_agents;
use super::{Out, aliases, array};
use crate::handler::{self, Handler};
use crate::signal::{Condition, Signal};
use crate::status::{INVALID_ARGUMENT, Result, explain, require};
use crate::sync::atomic::AtomicI64;
use crate::watch;

pub(crate) unsafe fn hsa_signal_create(
    value: i64,
    consumer_count: u32,
    consumers: *const hsa_agent_t,
    signal: *mut hsa_signal_t,
) -> Result {
    // SAFETY: the caller's contract.
    let out = unsafe { check_agents(consumers, consumer_count as usize).and(Out::new(signal)) }?;
    out.put(Signal::create(AMD_SIGNAL_KIND_USER, value).handle())
}

pub(crate) unsafe fn hsa_amd_signal_create(
    value: i64,
    consumer_count: u32,
    consumers: *const hsa_agent_t,
    attributes: u64,
    signal: *mut hsa_signal_t,
) -> Result {
    if attributes & u64::from(HSA_AMD_SIGNAL_IPC) != 0 {
        return Err(explain(
            HSA_STATUS_ERROR,
            "signals cannot be shared between processes",
        ));
    }
    // SAFETY: the caller's contract.
    unsafe { hsa_signal_create(value, consumer_count, consumers, signal) }
}

pub(crate) fn hsa_signal_destroy(signal: hsa_signal_t) -> Result {
    require(signal.handle != 0, INVALID_ARGUMENT)?;
    Signal::find(signal).map(Signal::destroy)
}

pub(crate) unsafe fn hsa_amd_signal_value_pointer(
    signal: hsa_signal_t,
    value: *mut *mut i64,
) -> Result {
    let signal = Signal::find(signal)?;
    signal.exposed.store(true, Relaxed);
    // SAFETY: the caller's contract.
    unsafe { Out::new(value) }?.put(signal.value.as_ptr())
}

pub(crate) unsafe fn load(signal: hsa_signal_t) -> i64 {
    // SAFETY: the caller's contract.
    unsafe { Signal::from_handle(signal) }.map_or(0, Signal::load)
}

#[inline]
unsafe fn update<T: Default>(signal: hsa_signal_t, change: impl FnOnce(&AtomicI64) -> T) -> T {
    // SAFETY: the caller's contract.
    unsafe { Signal::from_handle(signal) }.map_or_else(T::default, |signal| signal.update(change))
}

macro_rules! modifications {
    ($($name:ident: $method:ident;)*) => {$(
        pub(crate) unsafe fn $name(signal: hsa_signal_t, operand: i64) {
            // SAFETY: the caller's contract.
            unsafe { update(signal, |value| value.$method(operand, SeqCst)) };
        }
    )*};
}

modifications! {
    store: swap;
    add: fetch_add;
    subtract: fetch_sub;
    and: fetch_and;
    or: fetch_or;
    xor: fetch_xor;
}

pub(crate) unsafe fn exchange(signal: hsa_signal_t, new: i64) -> i64 {
    // SAFETY: the caller's contract.
    unsafe { update(signal, |value| value.swap(new, SeqCst)) }
}

pub(crate) unsafe fn compare_exchange(signal: hsa_signal_t, expected: i64, new: i64) -> i64 {
    let change = |value: &AtomicI64| {
        let (Ok(old) | Err(old)) = value.compare_exchange(expected, new, SeqCst, SeqCst);
        old
    };
    // SAFETY: the caller's contract.
    unsafe { update(signal, change) }
}

/// The end of a wait of `timeout` ticks, or none if that is centuries away.
fn deadline(timeout: u64) -> Option<Instant> {
    (timeout < 1 << 62).then(|| Instant::now() + Duration::from_nanos(timeout))
}

/// An active wait sleeps too, after its spin: the kernel that it waits for needs the core.
pub(crate) unsafe fn wait(
    signal: hsa_signal_t,
    comparison: hsa_signal_condition_t,
    operand: i64,
    timeout: u64,
    _: hsa_wait_state_t,
) -> i64 {
    // SAFETY: the caller's contract.
    let Some(signal) = (unsafe { Signal::from_handle(signal) }) else {
        return 0;
    };
    let met = watch::wait_any(
        &[Condition::new(signal, comparison, operand)],
        deadline(timeout),
    );
    met.map_or_else(|| signal.load(), |(_, value)| value)
}

aliases! {
    load: hsa_signal_load_scacquire hsa_signal_load_acquire hsa_signal_load_relaxed;
    store: hsa_signal_store_screlease hsa_signal_store_release hsa_signal_store_relaxed
        hsa_signal_silent_store_screlease hsa_signal_silent_store_relaxed;
    add: hsa_signal_add_scacq_screl hsa_signal_add_acq_rel hsa_signal_add_scacquire
        hsa_signal_add_acquire hsa_signal_add_relaxed hsa_signal_add_screlease hsa_signal_add_release;
    subtract: hsa_signal_subtract_scacq_screl hsa_signal_subtract_acq_rel
        hsa_signal_subtract_scacquire hsa_signal_subtract_acquire hsa_signal_subtract_relaxed
        hsa_signal_subtract_screlease hsa_signal_subtract_release;
    and: hsa_signal_and_scacq_screl hsa_signal_and_acq_rel hsa_signal_and_scacquire
        hsa_signal_and_acquire hsa_signal_and_relaxed hsa_signal_and_screlease hsa_signal_and_release;
    or: hsa_signal_or_scacq_screl hsa_signal_or_acq_rel hsa_signal_or_scacquire
        hsa_signal_or_acquire hsa_signal_or_relaxed hsa_signal_or_screlease hsa_signal_or_release;
    xor: hsa_signal_xor_scacq_screl hsa_signal_xor_acq_rel hsa_signal_xor_scacquire
        hsa_signal_xor_acquire hsa_signal_xor_relaxed hsa_signal_xor_screlease hsa_signal_xor_release;
    exchange: hsa_signal_exchange_scacq_screl hsa_signal_exchange_acq_rel
        hsa_signal_exchange_scacquire hsa_signal_exchange_acquire hsa_signal_exchange_relaxed
        hsa_signal_exchange_screlease hsa_signal_exchange_release;
    compare_exchange: hsa_signal_cas_scacq_screl hsa_signal_cas_acq_rel
        hsa_signal_cas_scacquire hsa_signal_cas_acquire hsa_signal_cas_relaxed hsa_signal_cas_screlease
        hsa_signal_cas_release;
    wait: hsa_signal_wait_scacquire hsa_signal_wait_acquire hsa_signal_wait_relaxed;
}

pub(crate) unsafe fn hsa_amd_signal_wait_any(
    count: u32,
    signals: *mut hsa_signal_t,
    comparisons: *mut hsa_signal_condition_t,
    operands: *mut i64,
    timeout: u64,
    _: hsa_wait_state_t,
    value: *mut i64,
) -> u32 {
    let wait = || -> Result<usize> {
        let count = count as usize;
        require(count > 0, INVALID_ARGUMENT)?;
        // SAFETY: the caller's contract.
        let (signals, comparisons, operands, out) = unsafe {
            (
                array(signals, count)?,
                array(comparisons, count)?,
                array(operands, count)?,
                Out::new(value),
            )
        };
        let condition = |index: usize| {
            Ok(Condition::new(
                Signal::find(signals[index])?,
                comparisons[index],
                operands[index],
            ))
        };
        let conditions = (0..count).map(condition).collect::<Result<Vec<_>>>()?;
        let (index, value) =
            watch::wait_any(&conditions, deadline(timeout)).ok_or(HSA_STATUS_ERROR)?;
        // The value is optional.
        let _ = out.and_then(|out| out.put(value));
        Ok(index)
    };
    wait().map_or(u32::MAX, |index| index as u32)
}

pub(crate) unsafe fn hsa_amd_signal_async_handler(
    signal: hsa_signal_t,
    comparison: hsa_signal_condition_t,
    operand: i64,
    callback: hsa_amd_signal_handler,
    argument: *mut c_void,
) -> Result {
    let condition = Condition::new(Signal::find(signal)?, comparison, operand);
    // SAFETY: the caller's contract.
    unsafe { Handler::install(condition, callback.ok_or(INVALID_ARGUMENT)?, argument) };
    Ok(())
}

pub(crate) unsafe fn hsa_amd_async_function(
    callback: Option<unsafe extern "C" fn(*mut c_void)>,
    argument: *mut c_void,
) -> Result {
    let (callback, argument) = (callback.ok_or(INVALID_ARGUMENT)?, argument as usize);
    // SAFETY: the caller's contract.
    handler::run(move || unsafe { callback(argument as *mut c_void) });
    Ok(())
}
