//! The parts of `cargo xtask` that tests use too: the toolchain and the packaged product.

pub mod dist;
mod hip_libraries;
pub mod kernels;
pub mod process;
pub mod toolchain;
