//! OpenCL's error codes, and the runtime's errors as such codes.

use ironstone_core::{Error, messages};
use opencl_sys::*;

pub(crate) type Result<T = ()> = std::result::Result<T, cl_int>;

/// Fails with `code` unless `condition` holds.
pub(crate) fn require(condition: bool, code: cl_int) -> Result {
    if condition { Ok(()) } else { Err(code) }
}

/// The code for `error`. Where no code can say what happened, the message goes to standard error.
pub(crate) fn report(error: Error) -> cl_int {
    messages::explain(&error);
    code(&error)
}

pub(crate) fn code(error: &Error) -> cl_int {
    match error {
        Error::InvalidValue(_) => CL_INVALID_VALUE,
        Error::NotSupported(_) => CL_INVALID_OPERATION,
        Error::OutOfMemory { .. } => CL_MEM_OBJECT_ALLOCATION_FAILURE,
        Error::InvalidImage(_) | Error::NoCodeForDevice { .. } => CL_INVALID_BINARY,
        Error::SymbolNotFound(_) => CL_INVALID_KERNEL_NAME,
        Error::Translation { .. } => CL_INVALID_PROGRAM_EXECUTABLE,
        Error::InvalidWorkGroupSize(_) => CL_INVALID_WORK_GROUP_SIZE,
        Error::InvalidGridSize(_) => CL_INVALID_GLOBAL_WORK_SIZE,
        Error::Cancelled(_) => CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST,
        _ => CL_OUT_OF_RESOURCES,
    }
}
