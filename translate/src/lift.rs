//! The `lift` module.
