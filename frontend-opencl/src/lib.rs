//! The OpenCL 3.0 installable client driver.
//!
//! Each API call is a plain function that checks its arguments in the specification's terms, calls
//! `ironstone-core` and returns a `Result`. `icd` turns those functions into the C dispatch table.
//! A comment that cites a section means the OpenCL API specification, version 3.0.

#![allow(
    clippy::too_many_arguments,
    reason = "the specification fixes the signatures"
)]

mod buffer;
mod build;
mod context;
mod device;
mod device_queue;
mod error;
mod event;
mod icd;
mod image;
mod kernel;
mod launch;
mod map;
mod pipe;
mod platform;
mod program;
mod queue;
mod spirv;
mod storage;
mod svm;
mod transfer;
