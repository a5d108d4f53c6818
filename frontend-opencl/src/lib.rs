//! The `ironstone-frontend-opencl` crate.
