//! Failures, as status codes and as text.

use std::cell::Cell;
use std::ffi::{CStr, CString};
use std::fmt::Display;

use ironstone_hsa_sys::*;
use parking_lot::Mutex;

use crate::engine;

pub(crate) type Result<T = ()> = std::result::Result<T, hsa_status_t>;

pub(crate) const INVALID_ARGUMENT: hsa_status_t = HSA_STATUS_ERROR_INVALID_ARGUMENT;
pub(crate) const OUT_OF_RESOURCES: hsa_status_t = HSA_STATUS_ERROR_OUT_OF_RESOURCES;

thread_local! {
    static EXPLANATION: Cell<Option<(hsa_status_t, &'static CStr)>> = const { Cell::new(None) };
}

/// `Err(status)` unless `condition` holds.
pub(crate) fn require(condition: bool, status: hsa_status_t) -> Result {
    if condition { Ok(()) } else { Err(status) }
}

/// Makes `reason` the text that this thread next gets for `status`, which it returns.
///
/// HSA has no other channel for the name of a kernel or an opcode.
pub(crate) fn explain(status: hsa_status_t, reason: impl Display) -> hsa_status_t {
    // Callers may keep a status's text for ever.
    static TEXTS: Mutex<Vec<&'static CStr>> = Mutex::new(Vec::new());
    let text = CString::new(reason.to_string().replace('\0', " ")).unwrap_or_default();
    let mut texts = TEXTS.lock();
    let known = texts.iter().copied().find(|known| **known == *text);
    let text = known.unwrap_or_else(|| *texts.push_mut(Box::leak(text.into_boxed_c_str())));
    EXPLANATION.set(Some((status, text)));
    status
}

/// The status that ROCr gives for the nearest failure on a GPU.
pub(crate) fn of_engine(error: engine::Error) -> hsa_status_t {
    explain(nearest_to(&error), error)
}

pub(crate) fn nearest_to(error: &engine::Error) -> hsa_status_t {
    use engine::Error::*;
    match error {
        Build { .. } => HSA_STATUS_ERROR_ILLEGAL_INSTRUCTION,
        Dimensions { .. } => HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS,
        SegmentTooLarge { .. } => HSA_STATUS_ERROR_INVALID_ALLOCATION,
        OutOfMemory { .. } => OUT_OF_RESOURCES,
        Internal { .. } => HSA_STATUS_ERROR_FATAL,
        Trap { .. } => HSA_STATUS_ERROR_EXCEPTION,
        MemoryFault { .. } | StackOverflow { .. } => HSA_STATUS_ERROR_MEMORY_FAULT,
    }
}

pub(crate) fn describe(status: hsa_status_t) -> Option<&'static CStr> {
    if let Some((explained, text)) = EXPLANATION.take()
        && explained == status
    {
        return Some(text);
    }
    Some(match status {
        HSA_STATUS_SUCCESS => c"success",
        HSA_STATUS_INFO_BREAK => c"a callback ended the iteration",
        HSA_STATUS_ERROR => c"the call failed",
        HSA_STATUS_ERROR_INVALID_ARGUMENT => c"an argument is invalid",
        HSA_STATUS_ERROR_INVALID_QUEUE_CREATION => c"the agent has no such queues",
        HSA_STATUS_ERROR_INVALID_ALLOCATION => c"the allocation is invalid",
        HSA_STATUS_ERROR_INVALID_AGENT => c"the agent is invalid",
        HSA_STATUS_ERROR_INVALID_REGION => c"the region is invalid",
        HSA_STATUS_ERROR_INVALID_SIGNAL => c"the signal is invalid",
        HSA_STATUS_ERROR_INVALID_QUEUE => c"the queue is invalid",
        HSA_STATUS_ERROR_OUT_OF_RESOURCES => c"the host is out of memory or threads",
        HSA_STATUS_ERROR_INVALID_PACKET_FORMAT => c"a packet is malformed",
        HSA_STATUS_ERROR_RESOURCE_FREE => c"a resource is still in use",
        HSA_STATUS_ERROR_NOT_INITIALIZED => c"hsa_init has not been called",
        HSA_STATUS_ERROR_REFCOUNT_OVERFLOW => c"hsa_init was called too often",
        HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS => c"the arguments contradict each other",
        HSA_STATUS_ERROR_INVALID_INDEX => c"the index is invalid",
        HSA_STATUS_ERROR_INVALID_ISA => c"the ISA is invalid",
        HSA_STATUS_ERROR_INVALID_ISA_NAME => c"no ISA has this name",
        HSA_STATUS_ERROR_INVALID_CODE_OBJECT => c"the code object is invalid",
        HSA_STATUS_ERROR_INVALID_EXECUTABLE => c"the executable is invalid",
        HSA_STATUS_ERROR_FROZEN_EXECUTABLE => c"the executable is frozen",
        HSA_STATUS_ERROR_INVALID_SYMBOL_NAME => c"no symbol has this name",
        HSA_STATUS_ERROR_VARIABLE_ALREADY_DEFINED => c"the variable is already defined",
        HSA_STATUS_ERROR_VARIABLE_UNDEFINED => c"a variable is undefined",
        HSA_STATUS_ERROR_EXCEPTION => c"a kernel trapped",
        HSA_STATUS_ERROR_INVALID_CODE_SYMBOL => c"the code symbol is invalid",
        HSA_STATUS_ERROR_INVALID_EXECUTABLE_SYMBOL => c"the executable symbol is invalid",
        HSA_STATUS_ERROR_INVALID_FILE => c"the file cannot be read",
        HSA_STATUS_ERROR_INVALID_CODE_OBJECT_READER => c"the code object reader is invalid",
        HSA_STATUS_ERROR_INVALID_CACHE => c"the cache is invalid",
        HSA_STATUS_ERROR_INVALID_WAVEFRONT => c"the wavefront is invalid",
        HSA_STATUS_ERROR_INVALID_SIGNAL_GROUP => c"the signal group is invalid",
        HSA_STATUS_ERROR_INVALID_RUNTIME_STATE => c"the runtime is in the wrong state",
        HSA_STATUS_ERROR_FATAL => c"the runtime cannot go on",
        HSA_STATUS_ERROR_INVALID_MEMORY_POOL => c"the memory pool is invalid",
        HSA_STATUS_ERROR_MEMORY_APERTURE_VIOLATION => c"a kernel left its aperture",
        HSA_STATUS_ERROR_ILLEGAL_INSTRUCTION => c"a kernel cannot be translated",
        HSA_STATUS_ERROR_MEMORY_FAULT => c"a kernel made an invalid memory access",
        HSA_STATUS_ERROR_RESOURCE_BUSY => c"the resource is busy",
        _ => return None,
    })
}
