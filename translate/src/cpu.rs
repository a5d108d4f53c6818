//! The `cpu` module.
