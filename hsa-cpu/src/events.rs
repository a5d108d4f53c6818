//! The handlers that hear of a memory fault on any queue.

use std::ffi::c_void;

use ironstone_hsa_sys::*;
use parking_lot::Mutex;

use crate::topology::Agent;

type Handler = unsafe extern "C" fn(*const hsa_amd_event_t, *mut c_void) -> hsa_status_t;

static HANDLERS: Mutex<Vec<(Handler, usize)>> = Mutex::new(Vec::new());

/// # Safety
/// `handler` may be called with `data`, on any thread, until [`forget_handlers`].
pub(crate) unsafe fn add_handler(handler: Handler, data: *mut c_void) {
    HANDLERS.lock().push((handler, data as usize));
}

pub(crate) fn forget_handlers() {
    HANDLERS.lock().clear();
}

/// Tells every handler, and says whether one has dealt with it.
pub(crate) fn report_memory_fault(agent: &Agent, address: u64) -> bool {
    let memory_fault = hsa_amd_gpu_memory_fault_info_t {
        agent: agent.handle(),
        virtual_address: address,
        fault_reason_mask: HSA_AMD_MEMORY_FAULT_PAGE_NOT_PRESENT,
    };
    let event = hsa_amd_event_t {
        event_type: HSA_AMD_GPU_MEMORY_FAULT_EVENT,
        __bindgen_anon_1: hsa_amd_event_s__bindgen_ty_1 { memory_fault },
    };
    let handlers = HANDLERS.lock().clone();
    // SAFETY: promised to `add_handler`.
    let statuses = (handlers.into_iter()).map(|(call, data)| unsafe { call(&event, data as _) });
    Vec::from_iter(statuses).contains(&HSA_STATUS_SUCCESS)
}
