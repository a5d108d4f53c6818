//! The runtime through its C ABI.

#![allow(
    clippy::undocumented_unsafe_blocks,
    reason = "every HSA call is unsafe"
)]

/// Calls an HSA function.
macro_rules! hsa {
    ($function:ident($($argument:expr),*)) => {
        unsafe { crate::API.$function($($argument),*) }
    };
}

/// Calls an HSA function that must succeed.
macro_rules! ok {
    ($($call:tt)*) => {
        assert_eq!(hsa!($($call)*), HSA_STATUS_SUCCESS)
    };
}

mod memory;
mod queues;
mod signals;

use std::ffi::{CStr, c_void};
use std::ptr::null;
use std::sync::LazyLock;

use ironstone_hsa_sys::*;

/// A minute, in ticks.
const PATIENCE: u64 = 60_000_000_000;
/// Long enough for a waiter to fall asleep.
const MOMENT: u64 = 20_000_000;

static API: LazyLock<Api> = LazyLock::new(|| unsafe {
    let api = Api::from_resolver(ironstone_hsa_cpu::resolve).unwrap();
    assert_eq!(api.hsa_init(), HSA_STATUS_SUCCESS);
    api
});

/// An iteration's callback that keeps the first item.
unsafe extern "C" fn first<T>(item: T, kept: *mut c_void) -> hsa_status_t {
    unsafe { kept.cast::<T>().write(item) };
    HSA_STATUS_INFO_BREAK
}

/// An iteration's callback that keeps the last item.
unsafe extern "C" fn last<T>(item: T, kept: *mut c_void) -> hsa_status_t {
    unsafe { kept.cast::<T>().write(item) };
    HSA_STATUS_SUCCESS
}

fn gpu() -> hsa_agent_t {
    let mut agent = hsa_agent_t::default();
    ok!(hsa_iterate_agents(Some(last), (&raw mut agent).cast()));
    agent
}

fn signal(value: i64) -> hsa_signal_t {
    let mut signal = hsa_signal_t::default();
    ok!(hsa_signal_create(value, 0, null(), &mut signal));
    signal
}

fn reaches(signal: hsa_signal_t, value: i64, timeout: u64) -> bool {
    let (equal, blocked) = (HSA_SIGNAL_CONDITION_EQ, HSA_WAIT_STATE_BLOCKED);
    hsa!(hsa_signal_wait_scacquire(
        signal, equal, value, timeout, blocked
    )) == value
}

fn describe(status: hsa_status_t) -> &'static str {
    let mut text = null();
    ok!(hsa_status_string(status, &mut text));
    unsafe { CStr::from_ptr(text) }.to_str().unwrap()
}

#[test]
fn the_agent_presents_itself_as_an_amd_gpu() {
    let (mut kind, mut isa, mut name) = (0u32, hsa_isa_t::default(), [1u8; 64]);
    ok!(hsa_agent_get_info(
        gpu(),
        HSA_AGENT_INFO_DEVICE,
        (&raw mut kind).cast()
    ));
    ok!(hsa_agent_iterate_isas(
        gpu(),
        Some(last),
        (&raw mut isa).cast()
    ));
    ok!(hsa_isa_get_info_alt(
        isa,
        HSA_ISA_INFO_NAME,
        name.as_mut_ptr().cast()
    ));
    assert_eq!(kind, HSA_DEVICE_TYPE_GPU);
    assert_eq!(
        CStr::from_bytes_until_nul(&name),
        Ok(c"amdgcn-amd-amdhsa--gfx1100")
    );
}

#[test]
fn stale_and_foreign_handles_are_errors() {
    let (mut value, handle) = (0u64, 0x1234);
    let value = (&raw mut value).cast();
    assert_eq!(
        hsa!(hsa_agent_get_info(hsa_agent_t { handle }, 0, value)),
        HSA_STATUS_ERROR_INVALID_AGENT
    );
    assert_eq!(
        hsa!(hsa_signal_destroy(hsa_signal_t { handle })),
        HSA_STATUS_ERROR_INVALID_SIGNAL
    );
    assert_eq!(
        hsa!(hsa_queue_destroy(value.cast())),
        HSA_STATUS_ERROR_INVALID_QUEUE
    );
    assert_eq!(
        hsa!(hsa_amd_memory_pool_free(value)),
        HSA_STATUS_ERROR_INVALID_ALLOCATION
    );
    assert_eq!(
        hsa!(hsa_executable_destroy(hsa_executable_t { handle })),
        HSA_STATUS_ERROR_INVALID_EXECUTABLE
    );
}

#[test]
fn what_is_not_implemented_says_so_by_name() {
    let status = hsa!(hsa_amd_spm_acquire(gpu()));
    assert_eq!(
        describe(status),
        "hsa_amd_spm_acquire is not supported on the CPU"
    );
}

#[test]
fn a_damaged_code_object_is_refused_with_the_reason() {
    let (mut reader, mut executable, file) = (Default::default(), Default::default(), [7u8; 100]);
    ok!(hsa_code_object_reader_create_from_memory(
        file.as_ptr().cast(),
        file.len(),
        &mut reader
    ));
    ok!(hsa_executable_create_alt(
        HSA_PROFILE_FULL,
        0,
        null(),
        &mut executable
    ));
    let status = hsa!(hsa_executable_load_agent_code_object(
        executable,
        gpu(),
        reader,
        null(),
        std::ptr::null_mut()
    ));
    assert_eq!(status, HSA_STATUS_ERROR_INVALID_CODE_OBJECT);
    assert!(describe(status).contains("not an AMDGPU code object"));
}
