//! The `decode` module.
