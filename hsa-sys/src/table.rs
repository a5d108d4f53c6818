//! The function table and how it is filled.

use std::ffi::{OsStr, c_void};
use std::ptr::NonNull;

use crate::Api;

/// Why a function table could not be filled.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LoadError {
    /// The shared library is absent or does not load.
    #[error(transparent)]
    Library(#[from] libloading::Error),
    /// The runtime lacks a function that has no way to report its own absence.
    #[error("the HSA runtime lacks `{0}`; install a newer ROCm")]
    MissingFunction(&'static str),
}

impl Api {
    /// Fills the table from the shared library at `path`, which then stays loaded for good.
    ///
    /// # Safety
    /// The library must be an HSA runtime. Its initialisers run.
    pub unsafe fn from_library(path: impl AsRef<OsStr>) -> Result<Self, LoadError> {
        // SAFETY: the caller vouches for the library.
        let library = unsafe { libloading::Library::new(path) }?;
        let resolve = |name: &str| {
            // SAFETY: the symbol is only taken as an address here.
            let symbol = unsafe { library.get::<*mut c_void>(name.as_bytes()) };
            NonNull::new(*symbol.ok()?)
        };
        // SAFETY: an HSA runtime's symbols have the signatures of the HSA headers.
        let api = unsafe { Self::from_resolver(resolve) }?;
        std::mem::forget(library);
        Ok(api)
    }
}

/// What stands in for a function that the runtime lacks: an error status where the function
/// returns one, and otherwise a failure to load.
macro_rules! when_missing {
    ($name:ident($($ty:ty),*) hsa_status_t) => {{
        unsafe extern "C" fn missing($(_: $ty),*) -> hsa_status_t {
            HSA_STATUS_ERROR
        }
        missing
    }};
    ($name:ident($($ty:ty),*) $($ret:ident)?) => {
        return Err(crate::LoadError::MissingFunction(stringify!($name)))
    };
}

/// Turns bindgen's function declarations into [`Api`].
macro_rules! function_table {
    ($(pub fn $name:ident($($arg:ident: $ty:ty),* $(,)?) $(-> $ret:ident)?;)*) => {
        /// The pointer type of each function, under the function's name.
        pub mod signatures {
            use super::*;
            $(pub type $name = unsafe extern "C" fn($($ty),*) $(-> $ret)?;)*
        }

        /// Calls the macro `$callback` with the declaration of every function, for a runtime that
        /// exports them.
        #[macro_export]
        macro_rules! with_declarations {
            ($callback:ident) => {
                $callback! { $(fn $name($($arg: $ty),*) $(-> $ret)?;)* }
            };
        }

        /// The functions of one HSA runtime. One that the runtime lacks returns `HSA_STATUS_ERROR`.
        pub struct Api {
            $($name: signatures::$name,)*
        }

        impl Api {
            /// Fills the table with the addresses that `resolve` gives for function names.
            ///
            /// # Safety
            /// Each address must be that of the named function, and stay valid.
            pub unsafe fn from_resolver(
                mut resolve: impl FnMut(&str) -> Option<::core::ptr::NonNull<::core::ffi::c_void>>,
            ) -> Result<Self, crate::LoadError> {
                Ok(Self {
                    $($name: match resolve(stringify!($name)) {
                        // SAFETY: the caller promises that this is the named function.
                        Some(address) => unsafe { ::core::mem::transmute::<_, signatures::$name>(address) },
                        None => when_missing!($name($($ty),*) $($ret)?),
                    },)*
                })
            }

            $(
                /// # Safety
                /// The arguments must be as the HSA headers require.
                #[inline]
                pub unsafe fn $name(&self, $($arg: $ty),*) $(-> $ret)? {
                    // SAFETY: the caller upholds the function's contract.
                    unsafe { (self.$name)($($arg),*) }
                }
            )*
        }
    };
}
