//! The `ironstone` crate.
