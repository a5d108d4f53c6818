//! The `ironstone-code-object` crate.
