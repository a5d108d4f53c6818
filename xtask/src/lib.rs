//! The parts of `cargo xtask` that tests use too: the toolchain and the packaged product.

pub mod disguise;
pub mod dist;
pub mod kernels;
pub mod process;
pub mod toolchain;
