//! The `ironstone-backend-pal` crate.
