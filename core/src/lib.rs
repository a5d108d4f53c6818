//! The device abstraction between Ironstone's frontends and its backends.

mod backend;
mod error;
mod info;

pub use backend::{
    ALLOCATION_ALIGNMENT, Address, Command, Device, Dispatch, Kernel, Memory, MemoryKind, Priority,
    Program, Tick, VirtualGpu,
};
pub use error::{Error, Result};
pub use info::{DeviceInfo, DeviceKind, Features, PciAddress, WorkGroupInfo};
pub use ironstone_code_object::{CodeObject, LoaderContext};
