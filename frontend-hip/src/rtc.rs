//! hipRTC: HIP source to a code object at run time. It needs no device if the target is named.

/// Exports functions that return a `hiprtcResult`, and leave HIP's last error alone.
macro_rules! rtc_api {
    ($($(#[$attribute:meta])* fn $name:ident($($parameter:ident: $type:ty),* $(,)?) -> Result $body:block)*) => {$(
        $(#[$attribute])*
        #[unsafe(export_name = concat!("ironstone_", stringify!($name)))]
        extern "C" fn $name($($parameter: $type),*) -> std::ffi::c_int {
            $crate::rtc::call(|| $body)
        }
    )*};
}

mod bitcode;
mod link;
mod names;
mod program;

use std::ffi::{c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};

use ironstone_code_object::TargetId;
use ironstone_compiler::{Error, Options};

use crate::abi::{In, Out, Text};
use crate::device::Device;

/// A `hiprtcResult` other than success.
#[derive(Clone, Copy)]
enum Failure {
    ProgramCreation = 2,
    InvalidInput = 3,
    InvalidProgram = 4,
    InvalidOption = 5,
    Compilation = 6,
    NameExpressionNotValid = 10,
    Internal = 11,
    Linking = 100,
}

type Result<T = (), E = Failure> = std::result::Result<T, E>;

/// The pointer types fail with HIP's "invalid value".
impl From<crate::error::Code> for Failure {
    fn from(_: crate::error::Code) -> Self {
        Self::InvalidInput
    }
}

fn call(body: impl FnOnce() -> Result) -> c_int {
    let outcome = catch_unwind(AssertUnwindSafe(body)).unwrap_or(Err(Failure::Internal));
    outcome.map_or_else(|failure| failure as c_int, |()| 0)
}

fn texts(array: In<Text>, count: usize) -> Result<Vec<String>> {
    let owned = |text: &Text| Ok(text.to_str()?.to_owned());
    array.to_vec(count)?.iter().map(owned).collect()
}

/// The target that the options name, or else the current device's.
fn target(options: &Options) -> Result<TargetId, Error> {
    let no_device =
        || Error::InvalidOption("there is no device, so --offload-arch is needed".into());
    let name = match options.target() {
        Some(name) => name,
        None => Device::current().map_err(|_| no_device())?.isa_for_caller(),
    };
    Ok(name.parse()?)
}

rtc_api!(
    /// AMD's library reports the NVRTC version that it follows.
    fn hiprtcVersion(major: Out<c_int>, minor: Out<c_int>) -> Result {
        major.write(9)?;
        Ok(minor.write(0)?)
    }
);

plain_api!(
    fn hiprtcGetErrorString(result: c_int) -> *const c_char {
        match result {
            0 => c"HIPRTC_SUCCESS",
            1 => c"HIPRTC_ERROR_OUT_OF_MEMORY",
            2 => c"HIPRTC_ERROR_PROGRAM_CREATION_FAILURE",
            3 => c"HIPRTC_ERROR_INVALID_INPUT",
            4 => c"HIPRTC_ERROR_INVALID_PROGRAM",
            5 => c"HIPRTC_ERROR_INVALID_OPTION",
            6 => c"HIPRTC_ERROR_COMPILATION",
            7 => c"HIPRTC_ERROR_BUILTIN_OPERATION_FAILURE",
            8 => c"HIPRTC_ERROR_NO_NAME_EXPRESSIONS_AFTER_COMPILATION",
            9 => c"HIPRTC_ERROR_NO_LOWERED_NAMES_BEFORE_COMPILATION",
            10 => c"HIPRTC_ERROR_NAME_EXPRESSION_NOT_VALID",
            11 => c"HIPRTC_ERROR_INTERNAL_ERROR",
            100 => c"HIPRTC_ERROR_LINKING",
            _ => return std::ptr::null(),
        }
        .as_ptr()
    }
);
