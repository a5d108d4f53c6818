//! Functions of HSA 1.0 that programs still call, GCC's OpenMP runtime among them.
//!
//! A code object's handle is that of a reader.

use std::ffi::{c_char, c_void};
use std::ptr::null_mut;

use ironstone_hsa_sys::*;

use super::functions::*;
use crate::status::{INVALID_ARGUMENT, Result, require};

const INVALID_READER: hsa_status_t = HSA_STATUS_ERROR_INVALID_CODE_OBJECT_READER;

fn with_reader(
    hsa_code_object_t { handle }: hsa_code_object_t,
    call: impl FnOnce(hsa_code_object_reader_t) -> Result,
) -> Result {
    match call(hsa_code_object_reader_t { handle }) {
        Err(INVALID_READER) => Err(HSA_STATUS_ERROR_INVALID_CODE_OBJECT),
        other => other,
    }
}

pub(crate) unsafe fn hsa_code_object_deserialize(
    file: *mut c_void,
    size: usize,
    _options: *const c_char,
    object: *mut hsa_code_object_t,
) -> Result {
    // SAFETY: the caller's contract, and the two handles have one layout.
    unsafe { hsa_code_object_reader_create_from_memory(file, size, object.cast()) }
}

pub(crate) fn hsa_code_object_destroy(object: hsa_code_object_t) -> Result {
    with_reader(object, hsa_code_object_reader_destroy)
}

pub(crate) unsafe fn hsa_executable_create(
    profile: hsa_profile_t,
    state: hsa_executable_state_t,
    options: *const c_char,
    executable: *mut hsa_executable_t,
) -> Result {
    require(state <= HSA_EXECUTABLE_STATE_FROZEN, INVALID_ARGUMENT)?;
    let rounding = HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT;
    // SAFETY: the caller's contract. Success has filled `executable`.
    unsafe {
        hsa_executable_create_alt(profile, rounding, options, executable)?;
        match state {
            HSA_EXECUTABLE_STATE_FROZEN => hsa_executable_freeze(*executable, options),
            _ => Ok(()),
        }
    }
}

pub(crate) unsafe fn hsa_executable_load_code_object(
    executable: hsa_executable_t,
    agent: hsa_agent_t,
    object: hsa_code_object_t,
    options: *const c_char,
) -> Result {
    // SAFETY: the caller's contract.
    with_reader(object, |reader| unsafe {
        hsa_executable_load_agent_code_object(executable, agent, reader, options, null_mut())
    })
}

/// Only HSAIL had modules and call conventions.
pub(crate) unsafe fn hsa_executable_get_symbol(
    executable: hsa_executable_t,
    _module: *const c_char,
    name: *const c_char,
    agent: hsa_agent_t,
    _call_convention: i32,
    symbol: *mut hsa_executable_symbol_t,
) -> Result {
    // SAFETY: the caller's contract.
    unsafe { hsa_executable_get_symbol_by_name(executable, name, &agent, symbol) }
}

pub(crate) unsafe fn hsa_isa_get_info(
    isa: hsa_isa_t,
    attribute: hsa_isa_info_t,
    index: u32,
    value: *mut c_void,
) -> Result {
    require(index == 0, HSA_STATUS_ERROR_INVALID_INDEX)?;
    // SAFETY: the caller's contract.
    unsafe { hsa_isa_get_info_alt(isa, attribute, value) }
}

/// The version says how long the caller's table is.
pub(crate) unsafe fn hsa_system_get_extension_table(
    extension: u16,
    major: u16,
    minor: u16,
    table: *mut c_void,
) -> Result {
    let length = match (u32::from(extension), minor) {
        (HSA_EXTENSION_IMAGES, 0) => size_of::<hsa_ext_images_1_00_pfn_t>(),
        (HSA_EXTENSION_AMD_LOADER, 0) => size_of::<hsa_ven_amd_loader_1_00_pfn_t>(),
        (HSA_EXTENSION_AMD_LOADER, 1) => size_of::<hsa_ven_amd_loader_1_01_pfn_t>(),
        (HSA_EXTENSION_AMD_LOADER, 2) => size_of::<hsa_ven_amd_loader_1_02_pfn_t>(),
        (HSA_EXTENSION_AMD_LOADER, 3) => size_of::<hsa_ven_amd_loader_1_03_pfn_t>(),
        _ => return Err(HSA_STATUS_ERROR),
    };
    // SAFETY: the caller's contract.
    unsafe { hsa_system_get_major_extension_table(extension, major, length, table) }
}
