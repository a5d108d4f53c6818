//! What the `ironstone` command and `cargo xtask` share: fetching the toolchain, and laying out
//! the libraries.

pub mod environment;
#[cfg(feature = "fetch")]
pub mod fetch;
mod jump_tables;
mod libraries;
pub mod mends;
pub mod process;
pub mod tree;
