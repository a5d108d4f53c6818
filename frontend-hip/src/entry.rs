//! The C boundary. An entry point is a plain function that returns `Result`; `api!` exports it.

use std::cell::Cell;
use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};

use ironstone_core::{messages, trace};

use crate::abi::Text;
use crate::error::{self, Code, Result};

/// Which of a function's exports was called.
#[derive(Clone, Copy)]
pub(crate) struct Dialect {
    pub(crate) per_thread: bool,
    pub(crate) hip_7: bool,
}

thread_local! {
    static DIALECT: Cell<Dialect> = const { Cell::new(Dialect { per_thread: false, hip_7: false }) };
}

/// Defines functions, and exports each to return its `hipError_t` and record it as the last error.
/// `#[per_thread]` also exports `NAME_spt`, whose default stream is the thread's own. `#[hip7]`
/// exports it for `libamdhip64.so.7` apart, and `#[hip7_per_thread]` its `NAME_spt`.
macro_rules! api {
    ($($(#[$($attribute:tt)*])* fn $name:ident $parameters:tt -> Result $body:block)*) => {$(
        pub(crate) fn $name $parameters -> Result $body
        export!("" $name "" None, $parameters);
        $(export!([$($attribute)*] $name $parameters);)*
    )*};
}

macro_rules! export {
    ([per_thread] $name:ident $parameters:tt) => {
        export!("" $name "_spt" Some((true, false)), $parameters);
    };
    ([hip7] $name:ident $parameters:tt) => {
        export!("hip7_" $name "" Some((false, true)), $parameters);
    };
    ([hip7_per_thread] $name:ident $parameters:tt) => {
        export!("hip7_" $name "_spt" Some((true, true)), $parameters);
    };
    ([doc = $text:tt] $name:ident $parameters:tt) => {};
    ($prefix:literal $name:ident $suffix:literal $dialect:expr, ($($parameter:ident: $type:ty),* $(,)?)) => {
        const _: () = {
            #[unsafe(export_name = concat!("ironstone_", $prefix, stringify!($name), $suffix))]
            extern "C" fn export($($parameter: $type),*) -> std::ffi::c_int {
                let (name, body) = (concat!(stringify!($name), $suffix), || $name($($parameter),*));
                match $dialect {
                    None => $crate::entry::call(name, body),
                    Some((per_thread, hip_7)) => {
                        $crate::entry::Dialect { per_thread, hip_7 }.call(name, body)
                    }
                }
            }
        };
    };
}

/// Exports functions that return something other than an error code, and that cannot panic.
macro_rules! plain_api {
    ($($(#[$attribute:meta])* fn $name:ident $parameters:tt $(-> $result:ty)? $body:block)*) => {$(
        $(#[$attribute])*
        #[unsafe(export_name = concat!("ironstone_", stringify!($name)))]
        pub(crate) extern "C" fn $name $parameters $(-> $result)? $body
    )*};
}

/// Runs `body` unless the process is a forked child, and stops a panic.
#[inline]
pub(crate) fn guard<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    ironstone_core::check_process()?;
    stop_panic(body)
}

#[inline]
fn stop_panic<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or(Err(Code::Unknown))
}

#[inline]
pub(crate) fn call(name: &'static str, body: impl FnOnce() -> Result) -> c_int {
    let traced = trace::Call::begin();
    let result = match ironstone_core::check_process() {
        Err(forked) if !is_allowed_after_fork(name) => Err(forked.into()),
        _ => stop_panic(body),
    };
    let code = result.err().unwrap_or(Code::Success);
    traced.end(name, code as c_int);
    if code != Code::Success {
        log_failure(name, code);
    }
    error::set_last(code);
    code as c_int
}

/// These need none of the parent's threads, and worker processes call them on AMD's runtime.
#[cold]
fn is_allowed_after_fork(name: &str) -> bool {
    name.starts_with("hipGetDeviceProperties")
        || matches!(
            name,
            "hipInit"
                | "hipDriverGetVersion"
                | "hipRuntimeGetVersion"
                | "hipGetDeviceCount"
                | "hipGetDevice"
                | "hipSetDevice"
                | "hipDeviceGet"
                | "hipDeviceGetName"
                | "hipDeviceGetAttribute"
                | "hipDeviceComputeCapability"
                | "hipDeviceTotalMem"
        )
}

impl Dialect {
    #[inline]
    pub(crate) fn call(self, name: &'static str, body: impl FnOnce() -> Result) -> c_int {
        let before = DIALECT.replace(self);
        let code = call(name, body);
        DIALECT.set(before);
        code
    }
}

/// Whether a `#[hip7]` function was called through `libamdhip64.so.7`.
pub(crate) fn is_hip_7() -> bool {
    DIALECT.get().hip_7
}

/// Whether the null stream means the thread's own in this call.
pub(crate) fn default_stream_is_per_thread() -> bool {
    DIALECT.get().per_thread
}

#[cold]
fn log_failure(name: &str, code: Code) {
    tracing::debug!("{name} returns hipError{code:?}");
}

plain_api!(
    /// Where the jump tables send a function that has no implementation.
    fn not_supported(name: Text) -> c_int {
        call("a function", || {
            messages::print_once(format!("{} is not supported", name.to_str()?));
            Err(Code::NotSupported)
        })
    }
);
