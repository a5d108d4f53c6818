//! The `ironstone-compiler` crate.
