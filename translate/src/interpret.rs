//! The `interpret` module.
