//! The `ironstone-backend-null` crate.
