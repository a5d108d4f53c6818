//! The `ironstone-cli` crate.
