//! The `ironstone-core` crate.
