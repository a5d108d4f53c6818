//! The `ironstone-hsa-sys` crate.
