//! Runs AMDGPU code objects on a Vulkan 1.3 device, by translating each kernel to SPIR-V.
//!
//! Pointers are buffer device addresses. The Vulkan loader is found at run time: the system's,
//! or else the one in Ironstone's toolchain, which also holds lavapipe.

mod adapter;
mod compile_only;
mod device;
mod discover;
mod error;
mod exit;
mod features;
mod floats;
mod gpu;
mod instance;
mod memory;
mod pipeline;
mod program;
mod queue;
mod self_test;
#[cfg(test)]
mod tests;
mod validation;

use std::sync::Arc;

use ironstone_core::{Device, Result};

pub use crate::compile_only::PipelineCompiler;
use crate::discover::Search;
pub use crate::validation::validation_messages;

/// The Vulkan devices that can run kernels: hardware GPUs first, then software drivers.
///
/// If there is none, the error names what is missing, or why each device was refused.
pub fn devices() -> Result<Vec<Arc<dyn Device>>> {
    open(Search::All)
}

/// The hardware GPUs among [`devices`]. It does not go looking for a software driver, which is
/// slow to load.
pub fn hardware_devices() -> Result<Vec<Arc<dyn Device>>> {
    open(Search::Hardware)
}

/// As [`devices`], under the Khronos validation layer. See [`validation_messages`].
pub fn validated_devices() -> Result<Vec<Arc<dyn Device>>> {
    open(Search::Validated)
}

fn open(search: Search) -> Result<Vec<Arc<dyn Device>>> {
    let adapters = discover::adapters(&discover::loaders(), search)?.into_iter();
    let devices = adapters.map(|adapter| Arc::new(device::Device::new(adapter)) as _);
    Ok(devices.collect())
}
