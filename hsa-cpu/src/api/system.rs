//! Starting the runtime, system queries and extensions.

use std::ffi::{c_char, c_void};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use ironstone_hsa_sys::*;

use super::{Out, image, loader, read};
use crate::entry_points::guard;
use crate::status::{self, INVALID_ARGUMENT, Result, require};
use crate::topology::{Agent, ISAS};
use crate::{engine, events, executable, host, processor};

static USERS: AtomicU32 = AtomicU32::new(0);

pub(crate) fn is_initialized() -> bool {
    USERS.load(Relaxed) > 0
}

pub(crate) fn hsa_init() -> Result {
    let counted = USERS.fetch_update(Relaxed, Relaxed, |users| users.checked_add(1));
    require(counted.is_ok(), HSA_STATUS_ERROR_REFCOUNT_OVERFLOW)
}

/// Nothing is torn down: programs call this from static destructors, with kernels still running.
pub(crate) fn hsa_shut_down() -> Result {
    let counted = USERS.fetch_update(Relaxed, Relaxed, |users| users.checked_sub(1));
    if counted == Ok(1) {
        events::forget_handlers();
    }
    require(counted.is_ok(), HSA_STATUS_ERROR_NOT_INITIALIZED)
}

pub(crate) unsafe fn hsa_amd_register_system_event_handler(
    handler: hsa_amd_system_event_callback_t,
    data: *mut c_void,
) -> Result {
    // SAFETY: the caller's contract.
    unsafe { events::add_handler(handler.ok_or(INVALID_ARGUMENT)?, data) };
    Ok(())
}

pub(crate) unsafe fn hsa_status_string(status: hsa_status_t, text: *mut *const c_char) -> Result {
    // SAFETY: the caller's contract.
    unsafe { Out::new(text) }?.put(status::describe(status).ok_or(INVALID_ARGUMENT)?.as_ptr())
}

/// One bit for each extension that the headers number and the runtime has.
pub(super) fn extension_mask() -> [u8; 128] {
    let mut mask = [0; 128];
    mask[HSA_EXTENSION_AMD_LOADER as usize / 8] = 1 << (HSA_EXTENSION_AMD_LOADER % 8);
    mask[0] |= 1 << HSA_EXTENSION_IMAGES;
    mask
}

pub(crate) unsafe fn hsa_system_get_info(
    attribute: hsa_system_info_t,
    value: *mut c_void,
) -> Result {
    // SAFETY: the caller's contract.
    let out = unsafe { Out::new(value) }?;
    match attribute {
        HSA_SYSTEM_INFO_VERSION_MAJOR | HSA_SYSTEM_INFO_VERSION_MINOR => out.answer(1u16),
        HSA_SYSTEM_INFO_TIMESTAMP => out.answer(host::timestamp()),
        HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY => out.answer(host::TIMESTAMP_FREQUENCY),
        HSA_SYSTEM_INFO_SIGNAL_MAX_WAIT => out.answer(u64::MAX),
        HSA_SYSTEM_INFO_ENDIANNESS => out.answer(HSA_ENDIANNESS_LITTLE),
        HSA_SYSTEM_INFO_MACHINE_MODEL => out.answer(HSA_MACHINE_MODEL_LARGE),
        HSA_SYSTEM_INFO_EXTENSIONS => out.answer(extension_mask()),
        HSA_AMD_SYSTEM_INFO_BUILD_VERSION => {
            out.answer(concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr())
        }
        HSA_AMD_SYSTEM_INFO_SVM_SUPPORTED
        | HSA_AMD_SYSTEM_INFO_SVM_ACCESSIBLE_BY_DEFAULT
        | HSA_AMD_SYSTEM_INFO_MWAITX_ENABLED
        | HSA_AMD_SYSTEM_INFO_DMABUF_SUPPORTED
        | HSA_AMD_SYSTEM_INFO_XNACK_ENABLED => out.answer(false),
        HSA_AMD_SYSTEM_INFO_VIRTUAL_MEM_API_SUPPORTED => out.answer(true),
        HSA_AMD_SYSTEM_INFO_EXT_VERSION_MAJOR => out.answer(HSA_AMD_INTERFACE_VERSION_MAJOR as u16),
        HSA_AMD_SYSTEM_INFO_EXT_VERSION_MINOR => out.answer(HSA_AMD_INTERFACE_VERSION_MINOR as u16),
        _ => Err(INVALID_ARGUMENT),
    }
}

/// The latest minor version of an extension's major version.
fn latest_minor(extension: u16, major: u16) -> Option<u16> {
    match (extension, major) {
        (translation::EXTENSION, 1) => Some(0),
        (_, 1) if u32::from(extension) == HSA_EXTENSION_AMD_LOADER => Some(3),
        (_, 1) if u32::from(extension) == HSA_EXTENSION_IMAGES => Some(0),
        _ => None,
    }
}

pub(crate) unsafe fn hsa_system_extension_supported(
    extension: u16,
    major: u16,
    minor: u16,
    result: *mut bool,
) -> Result {
    // SAFETY: the caller's contract.
    unsafe { Out::new(result) }?.put(latest_minor(extension, major) >= Some(minor))
}

pub(crate) unsafe fn hsa_system_major_extension_supported(
    extension: u16,
    major: u16,
    minor: *mut u16,
    result: *mut bool,
) -> Result {
    let latest = latest_minor(extension, major);
    // SAFETY: the caller's contract.
    unsafe {
        Out::new(minor)?.put(latest.unwrap_or(0))?;
        Out::new(result)?.put(latest.is_some())
    }
}

pub(crate) unsafe fn hsa_agent_extension_supported(
    extension: u16,
    agent: hsa_agent_t,
    major: u16,
    minor: u16,
    result: *mut bool,
) -> Result {
    Agent::find(agent)?;
    // SAFETY: the caller's contract.
    unsafe { hsa_system_extension_supported(extension, major, minor, result) }
}

pub(crate) unsafe fn hsa_agent_major_extension_supported(
    extension: u16,
    agent: hsa_agent_t,
    major: u16,
    minor: *mut u16,
    result: *mut bool,
) -> Result {
    Agent::find(agent)?;
    // SAFETY: the caller's contract.
    unsafe { hsa_system_major_extension_supported(extension, major, minor, result) }
}

pub(crate) unsafe fn hsa_system_get_major_extension_table(
    extension: u16,
    major: u16,
    length: usize,
    table: *mut c_void,
) -> Result {
    require(!table.is_null() && length > 0, INVALID_ARGUMENT)?;
    latest_minor(extension, major).ok_or(HSA_STATUS_ERROR)?;
    let (source, size) = match extension {
        translation::EXTENSION => ((&raw const TRANSLATION).cast(), size_of_val(&TRANSLATION)),
        _ if u32::from(extension) == HSA_EXTENSION_IMAGES => {
            ((&raw const image::TABLE).cast(), size_of_val(&image::TABLE))
        }
        _ => (
            (&raw const loader::TABLE).cast(),
            size_of_val(&loader::TABLE),
        ),
    };
    // SAFETY: the caller's table has `length` bytes, and ours `size`.
    unsafe { table.copy_from(source, size.min(length)) };
    Ok(())
}

static TRANSLATION: translation::Table = translation::Table {
    isa_name: Some(isa_name),
    prepare_dispatch: Some(prepare_dispatch),
    dispatch_may_wait: Some(dispatch_may_wait),
};

extern "C" fn isa_name(index: u32) -> *const c_char {
    ISAS.get(index as usize)
        .map_or(std::ptr::null(), |isa| isa.c_target.as_ptr())
}

/// The dispatch of a packet whose arguments are still in the host's own memory.
fn unqueued(packet: &hsa_kernel_dispatch_packet_t) -> engine::Dispatch {
    engine::Dispatch {
        is_kernarg_mapped: true,
        ..processor::dispatch_of(packet)
    }
}

unsafe extern "C" fn prepare_dispatch(packet: *const hsa_kernel_dispatch_packet_t) -> hsa_status_t {
    guard("prepare_dispatch", || {
        // SAFETY: the caller's contract.
        let packet = unsafe { read(packet) }?;
        let dispatch = unqueued(&packet);
        let prepared =
            executable::with_kernel(packet.kernel_object, |kernel| kernel.prepare(&dispatch));
        prepared?.map_err(|error| match error {
            // The caller knows which kernel it asked about.
            engine::Error::Build { reason, .. } => {
                status::explain(HSA_STATUS_ERROR_ILLEGAL_INSTRUCTION, reason)
            }
            other => status::of_engine(other),
        })
    })
}

/// A kernel that cannot be built never runs, and so never waits.
unsafe extern "C" fn dispatch_may_wait(packet: *const hsa_kernel_dispatch_packet_t) -> bool {
    let mut may_wait = false;
    guard("dispatch_may_wait", || {
        // SAFETY: the caller's contract.
        let packet = unsafe { read(packet) }?;
        let dispatch = unqueued(&packet);
        executable::with_kernel(packet.kernel_object, |kernel| {
            may_wait = kernel.may_wait(&dispatch).unwrap_or(false);
        })
    });
    may_wait
}
