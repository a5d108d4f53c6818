//! The `ironstone-tests` crate.
