//! The `ironstone-translate` crate.
