//! A started HSA runtime, and safe forms of its queries.

use std::ffi::{CStr, c_void};
use std::sync::OnceLock;
use std::time::Duration;

use ironstone_core::{Error, Result, threads};
use ironstone_hsa_sys::*;

use crate::health::{self, Evictions};

/// Calls an HSA function that returns a status, and turns a failure into an error that names it.
macro_rules! call {
    ($runtime:expr, $function:ident($($argument:expr),* $(,)?)) => {
        $runtime.check(stringify!($function), $runtime.api.$function($($argument),*))
    };
}
pub(crate) use call;

pub(crate) type Visitor<T> = Option<unsafe extern "C" fn(T, *mut c_void) -> hsa_status_t>;

/// It is never shut down, since applications call in from their static destructors.
pub(crate) struct Runtime {
    pub api: Api,
    /// Present where the GPU agents are the host's processor.
    pub translation: Option<translation::Table>,
    pub cpu: hsa_agent_t,
    pub gpus: Vec<hsa_agent_t>,
    pub evictions: &'static Evictions,
    ticks_per_second: u64,
    /// `CLOCK_MONOTONIC` minus the runtime's clock, in nanoseconds.
    clock_offset: OnceLock<i128>,
}

impl Runtime {
    pub(crate) fn start(api: Api) -> Result<Self> {
        let mut runtime = Runtime {
            api,
            translation: None,
            cpu: hsa_agent_t::default(),
            gpus: Vec::new(),
            evictions: Box::leak(Box::default()),
            ticks_per_second: 0,
            clock_offset: OnceLock::new(),
        };
        // SAFETY: no arguments.
        let init = || unsafe { call!(runtime, hsa_init()) };
        threads::without_signals(init).map_err(|error| {
            let remedy = "check that you may open /dev/kfd, which usually needs the group `render`";
            Error::Unavailable(format!("{error}; {remedy}"))
        })?;
        runtime.ticks_per_second = runtime.system_info(HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY)?;
        runtime.translation = runtime.find_translation();
        // SAFETY: `list` gives a callback with its data.
        let agents =
            list(|callback, data| unsafe { call!(runtime, hsa_iterate_agents(callback, data)) })?;
        for agent in agents {
            match runtime.agent_info(agent, HSA_AGENT_INFO_DEVICE)? {
                HSA_DEVICE_TYPE_GPU => runtime.gpus.push(agent),
                HSA_DEVICE_TYPE_CPU if runtime.cpu.handle == 0 => runtime.cpu = agent,
                _ => {}
            }
        }
        if runtime.is_on_host() {
            // There a fault stops only its own queue, whose callback hears of it.
            return Ok(runtime);
        }
        let handler = Some(health::on_system_event as _);
        let evictions = std::ptr::from_ref(runtime.evictions).cast_mut().cast();
        // Without a handler ROCr aborts the process on a memory fault.
        // SAFETY: the handler's data is never freed.
        unsafe {
            runtime
                .api
                .hsa_amd_register_system_event_handler(handler, evictions)
        };
        Ok(runtime)
    }

    fn find_translation(&self) -> Option<translation::Table> {
        let mut table = translation::Table::default();
        let (size, pointer) = (size_of_val(&table), (&raw mut table).cast());
        // SAFETY: the table has this size.
        let status = unsafe {
            self.api
                .hsa_system_get_major_extension_table(translation::EXTENSION, 1, size, pointer)
        };
        (status == HSA_STATUS_SUCCESS).then_some(table)
    }

    /// Whether the agents are the host's processor, and so reach all of its memory.
    pub(crate) fn is_on_host(&self) -> bool {
        self.translation.is_some()
    }

    /// The runtime's text for a status that this thread has just been given.
    pub(crate) fn describe(&self, status: hsa_status_t) -> String {
        let mut text = std::ptr::null();
        // SAFETY: on success the text is a C string that lives for ever.
        unsafe {
            match self.api.hsa_status_string(status, &mut text) {
                HSA_STATUS_SUCCESS => CStr::from_ptr(text).to_string_lossy().into_owned(),
                _ => format!("HSA status {status:#x}"),
            }
        }
    }

    pub(crate) fn check(&self, call: &'static str, status: hsa_status_t) -> Result<()> {
        if status == HSA_STATUS_SUCCESS {
            return Ok(());
        }
        let reason = self.describe(status);
        Err(match status {
            HSA_STATUS_ERROR_OUT_OF_RESOURCES => Error::OutOfResources(format!("{call}: {reason}")),
            HSA_STATUS_ERROR_INVALID_CODE_OBJECT | HSA_STATUS_ERROR_VARIABLE_UNDEFINED => {
                Error::InvalidImage(reason)
            }
            _ => Error::Driver { call, reason },
        })
    }

    pub(crate) fn system_info<T: Plain>(&self, attribute: hsa_system_info_t) -> Result<T> {
        // SAFETY: `query` gives room for any attribute.
        query(|value| unsafe { call!(self, hsa_system_get_info(attribute, value)) })
    }

    pub(crate) fn agent_info<T: Plain>(
        &self,
        agent: hsa_agent_t,
        attribute: hsa_agent_info_t,
    ) -> Result<T> {
        // SAFETY: `query` gives room for any attribute.
        query(|value| unsafe { call!(self, hsa_agent_get_info(agent, attribute, value)) })
    }

    pub(crate) fn pool_info<T: Plain>(
        &self,
        pool: hsa_amd_memory_pool_t,
        attribute: hsa_amd_memory_pool_info_t,
    ) -> Result<T> {
        // SAFETY: `query` gives room for any attribute.
        query(|value| unsafe { call!(self, hsa_amd_memory_pool_get_info(pool, attribute, value)) })
    }

    pub(crate) fn ticks(&self, duration: Duration) -> u64 {
        let ticks = duration
            .as_nanos()
            .saturating_mul(self.ticks_per_second.into());
        u64::try_from(ticks.div_ceil(1_000_000_000)).unwrap_or(u64::MAX)
    }

    /// A timestamp of the runtime as nanoseconds of `CLOCK_MONOTONIC`.
    pub(crate) fn monotonic(&self, ticks: u64) -> u64 {
        let nanoseconds =
            |ticks| i128::from(ticks) * 1_000_000_000 / i128::from(self.ticks_per_second.max(1));
        // Measured once, so that intervals are exact, and from the least disturbed of a few tries.
        let offset = self.clock_offset.get_or_init(|| {
            let sample = |_| {
                let before = ironstone_core::now();
                let theirs: u64 = self.system_info(HSA_SYSTEM_INFO_TIMESTAMP).ok()?;
                let after = ironstone_core::now();
                Some((
                    after - before,
                    i128::from(before.midpoint(after)) - nanoseconds(theirs),
                ))
            };
            (0..5)
                .filter_map(sample)
                .min()
                .map_or(0, |(_, offset)| offset)
        });
        (nanoseconds(ticks) + offset) as u64
    }
}

/// A type that a query may fill.
///
/// # Safety
/// Any bytes are a valid value.
pub(crate) unsafe trait Plain: Copy {}
// SAFETY: an integer.
unsafe impl Plain for u8 {}
// SAFETY: an integer.
unsafe impl Plain for u32 {}
// SAFETY: an integer.
unsafe impl Plain for u64 {}
// SAFETY: arrays have no padding.
unsafe impl<T: Plain, const N: usize> Plain for [T; N] {}

/// The size of the largest attribute, an extension mask.
const ATTRIBUTE_BYTES: usize = 128;

/// Runs a query with zeroed room for any attribute, so that asking for the wrong type is safe.
pub(crate) fn query<T: Plain>(ask: impl FnOnce(*mut c_void) -> Result<()>) -> Result<T> {
    const { assert!(size_of::<T>() <= ATTRIBUTE_BYTES) };
    let mut room = [0u64; ATTRIBUTE_BYTES / 8];
    ask(room.as_mut_ptr().cast())?;
    // SAFETY: `T` fits, and is plain.
    Ok(unsafe { room.as_ptr().cast::<T>().read() })
}

/// Collects what an `iterate` function visits.
pub(crate) fn list<T>(
    iterate: impl FnOnce(Visitor<T>, *mut c_void) -> Result<()>,
) -> Result<Vec<T>> {
    unsafe extern "C" fn push<T>(item: T, items: *mut c_void) -> hsa_status_t {
        // SAFETY: `items` is the vector below.
        unsafe { (*items.cast::<Vec<T>>()).push(item) };
        HSA_STATUS_SUCCESS
    }
    let mut items = Vec::new();
    iterate(Some(push::<T>), (&raw mut items).cast())?;
    Ok(items)
}
