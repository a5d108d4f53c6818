//! Runs kernels on the host.
