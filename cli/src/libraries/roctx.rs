//! The functions of `libroctx64` with which a program names stretches of its time, for `--trace`.

use std::ffi::{CStr, c_char, c_int};

use ironstone_core::trace::ranges;

/// # Safety
/// `message` is null or a C string.
unsafe fn text(message: *const c_char) -> String {
    // SAFETY: the caller's promise.
    let message = (!message.is_null()).then(|| unsafe { CStr::from_ptr(message) });
    message.unwrap_or_default().to_string_lossy().into_owned()
}

fn level_or_error(level: Option<usize>) -> c_int {
    level.map_or(-1, |level| level as c_int)
}

#[unsafe(export_name = "ironstone_roctxMarkA")]
unsafe extern "C" fn mark(message: *const c_char) {
    // SAFETY: the function's contract.
    ranges::mark(|| unsafe { text(message) });
}

#[unsafe(export_name = "ironstone_roctxRangePushA")]
unsafe extern "C" fn push(message: *const c_char) -> c_int {
    // SAFETY: the function's contract.
    level_or_error(ranges::push(&|| unsafe { text(message) }))
}

#[unsafe(export_name = "ironstone_roctxRangePop")]
extern "C" fn pop() -> c_int {
    level_or_error(ranges::pop())
}

#[unsafe(export_name = "ironstone_roctxRangeStartA")]
unsafe extern "C" fn start(message: *const c_char) -> u64 {
    // SAFETY: the function's contract.
    ranges::start(|| unsafe { text(message) })
}

#[unsafe(export_name = "ironstone_roctxRangeStop")]
extern "C" fn stop(id: u64) {
    ranges::stop(id);
}
