//! The HSA C API as AMD's ROCr defines it, bound at run time.
//!
//! The types and constants are bindgen's output for ROCr's headers (see `regenerate.sh`). The
//! functions are methods of [`Api`], a table that is filled from a shared library or from any other
//! source of symbols, so that nothing links against a runtime.

#[macro_use]
mod table;
#[rustfmt::skip]
#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks, unsafe_op_in_unsafe_fn)]
mod bindings;
pub mod translation;

pub use bindings::*;
pub use table::LoadError;

/// Added to the name of a library, it asks the loader module of `ironstone run` for that very
/// library, and not for Ironstone's. Without the module, no such file is found.
pub const UNREPLACED_SUFFIX: &str = "#unreplaced";
