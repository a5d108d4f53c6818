//! The packaged driver, called through its dispatch table as an ICD loader would, on each device.

#[macro_use]
mod driver;

mod buffers;
mod device_queues;
mod events;
mod handles;
mod images;
mod kernels;
mod pipes;
mod programs;
mod tools;
