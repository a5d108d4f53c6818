//! The packaged driver, called through its dispatch table as an ICD loader would, on each device.

#[macro_use]
mod driver;

mod buffers;
mod events;
mod handles;
mod kernels;
mod programs;
mod tools;
