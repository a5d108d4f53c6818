//! The `ironstone-frontend-hip` crate.
