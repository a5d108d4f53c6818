//! The `error` module.
