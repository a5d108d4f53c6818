//! Every function of the HSA headers, with the C ABI but without an exported symbol.
//!
//! Each calls the function of the same name in `crate::api`, or else fails as not implemented.

#![allow(clippy::missing_safety_doc, clippy::too_many_arguments)]

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;

use ironstone_hsa_sys::*;

use crate::api;
use crate::status::{Result, explain, require};

/// Turns the outcome of the function `name` into a status.
pub(crate) fn guard(name: &str, body: impl FnOnce() -> Result) -> hsa_status_t {
    let checked = AssertUnwindSafe(|| {
        let allowed = api::is_initialized() || matches!(name, "hsa_init" | "hsa_status_string");
        require(allowed, HSA_STATUS_ERROR_NOT_INITIALIZED)?;
        body()
    });
    match catch_unwind(checked) {
        Ok(outcome) => outcome.err().unwrap_or(HSA_STATUS_SUCCESS),
        Err(_) => explain(HSA_STATUS_ERROR_FATAL, format_args!("{name} panicked")),
    }
}

macro_rules! call {
    ($name:ident($($arg:ident),*) hsa_status_t) => {
        // SAFETY: the caller upholds the contract in the HSA headers.
        guard(stringify!($name), || unsafe { $name($($arg),*) })
    };
    // Signal and index operations have no way to fail.
    ($name:ident($($arg:ident),*) $($ret:ident)?) => {
        // SAFETY: the caller upholds the contract in the HSA headers.
        unsafe { $name($($arg),*) }
    };
}

macro_rules! define {
    ($(fn $name:ident($($arg:ident: $ty:ty),*) $(-> $ret:ident)?;)*) => {
        #[allow(dead_code, reason = "most are shadowed")]
        mod missing {
            use super::*;
            $(pub(super) fn $name($(_: $ty),*) -> Result {
                let reason = concat!(stringify!($name), " is not supported on the CPU");
                Err(explain(HSA_STATUS_ERROR, reason))
            })*
        }

        $(
            #[allow(unused_imports, unused_unsafe)]
            pub unsafe extern "C" fn $name($($arg: $ty),*) $(-> $ret)? {
                use missing::*;
                {
                    use api::functions::*;
                    call!($name($($arg),*) $($ret)?)
                }
            }
        )*

        /// The address of the HSA function called `name`, as `dlsym` would give it.
        pub fn resolve(name: &str) -> Option<NonNull<c_void>> {
            NonNull::new(match name {
                $(stringify!($name) => $name as signatures::$name as *mut c_void,)*
                _ => std::ptr::null_mut(),
            })
        }
    };
}

with_declarations!(define);
