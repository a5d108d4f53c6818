//! The `ironstone-backend-roc` crate.
