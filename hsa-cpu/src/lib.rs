//! The `ironstone-hsa-cpu` crate.
