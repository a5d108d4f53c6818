//! AMD's loader extension.

use std::ffi::c_void;

use ironstone_hsa_sys::*;

use super::executable::{create_reader_from_file, executables, objects_of};
use super::{Out, Visitor, iterate, visit};
use crate::entry_points::guard;
use crate::executable::Loaded;
use crate::status::{INVALID_ARGUMENT, explain};

pub(super) static TABLE: hsa_ven_amd_loader_1_03_pfn_t = hsa_ven_amd_loader_1_03_pfn_t {
    hsa_ven_amd_loader_query_host_address: Some(query_host_address),
    hsa_ven_amd_loader_query_segment_descriptors: Some(query_segment_descriptors),
    hsa_ven_amd_loader_query_executable: Some(query_executable),
    hsa_ven_amd_loader_executable_iterate_loaded_code_objects: Some(iterate_loaded_code_objects),
    hsa_ven_amd_loader_loaded_code_object_get_info: Some(loaded_code_object_get_info),
    hsa_ven_amd_loader_code_object_reader_create_from_file_with_offset_size: Some(create_reader),
    hsa_ven_amd_loader_iterate_executables: Some(iterate_executables),
};

unsafe extern "C" fn query_host_address(
    device: *const c_void,
    host: *mut *const c_void,
) -> hsa_status_t {
    guard("query_host_address", || {
        Loaded::at(device as u64).ok_or(INVALID_ARGUMENT)?;
        // SAFETY: the caller's contract.
        unsafe { Out::new(host) }?.put(device)
    })
}

extern "C" fn query_segment_descriptors(
    _: *mut hsa_ven_amd_loader_segment_descriptor_t,
    _: *mut usize,
) -> hsa_status_t {
    explain(
        HSA_STATUS_ERROR,
        "listing segments is not supported on the CPU",
    )
}

unsafe extern "C" fn query_executable(
    address: *const c_void,
    executable: *mut hsa_executable_t,
) -> hsa_status_t {
    guard("query_executable", || {
        let loaded = Loaded::at(address as u64).ok_or(INVALID_ARGUMENT)?;
        // SAFETY: the caller's contract.
        unsafe { Out::new(executable) }?.put(loaded.executable)
    })
}

unsafe extern "C" fn iterate_loaded_code_objects(
    executable: hsa_executable_t,
    callback: Option<
        unsafe extern "C" fn(
            hsa_executable_t,
            hsa_loaded_code_object_t,
            *mut c_void,
        ) -> hsa_status_t,
    >,
    data: *mut c_void,
) -> hsa_status_t {
    guard("iterate_loaded_code_objects", || {
        let callback = callback.ok_or(INVALID_ARGUMENT)?;
        // SAFETY: the caller's contract.
        visit(objects_of(executable)?, |loaded| unsafe {
            callback(executable, loaded.handle(), data)
        })
    })
}

unsafe extern "C" fn loaded_code_object_get_info(
    loaded: hsa_loaded_code_object_t,
    attribute: hsa_ven_amd_loader_loaded_code_object_info_t,
    value: *mut c_void,
) -> hsa_status_t {
    guard("loaded_code_object_get_info", || {
        let loaded = Loaded::at(loaded.handle).ok_or(HSA_STATUS_ERROR_INVALID_CODE_OBJECT)?;
        // SAFETY: the caller's contract.
        let out = unsafe { Out::new(value) }?;
        let object = loaded.image.code_object();
        let (start, size) = (object.bytes().as_ptr() as u64, object.bytes().len() as u64);
        let uri = format!(
            "memory://{}#offset={start:#x}&size={size}",
            std::process::id()
        );
        match attribute {
            HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_EXECUTABLE => out.answer(loaded.executable),
            HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_KIND => {
                out.answer(HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_KIND_AGENT)
            }
            HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_AGENT => out.answer(loaded.agent.handle()),
            HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_CODE_OBJECT_STORAGE_TYPE => {
                out.answer(HSA_VEN_AMD_LOADER_CODE_OBJECT_STORAGE_TYPE_MEMORY)
            }
            HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_CODE_OBJECT_STORAGE_MEMORY_BASE => {
                out.answer(start)
            }
            HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_CODE_OBJECT_STORAGE_MEMORY_SIZE => {
                out.answer(size)
            }
            HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_LOAD_DELTA
            | HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_LOAD_BASE => {
                out.answer(loaded.image.base())
            }
            HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_LOAD_SIZE => out.answer(object.image_size()),
            HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_URI_LENGTH => out.answer(uri.len() as u32),
            HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_URI => out.text(&uri, uri.len()),
            _ => Err(INVALID_ARGUMENT),
        }
    })
}

unsafe extern "C" fn create_reader(
    file: hsa_file_t,
    offset: usize,
    size: usize,
    reader: *mut hsa_code_object_reader_t,
) -> hsa_status_t {
    // SAFETY: the caller's contract.
    guard("create_reader", || unsafe {
        create_reader_from_file(file, Some((offset, size)), reader)
    })
}

unsafe extern "C" fn iterate_executables(
    callback: Visitor<hsa_executable_t>,
    data: *mut c_void,
) -> hsa_status_t {
    // SAFETY: the caller's contract.
    guard("iterate_executables", || unsafe {
        iterate(executables(), callback, data)
    })
}
