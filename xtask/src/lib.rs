//! The `ironstone-xtask` crate.
