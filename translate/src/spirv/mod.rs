//! The `spirv` module.
