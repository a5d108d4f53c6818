//! Runs AMDGPU code objects on an NVIDIA GPU, by translating each kernel to PTX.
//!
//! It needs only NVIDIA's driver, which is found at run time and compiles the PTX.

mod adapter;
mod clock;
mod context;
mod device;
mod driver;
mod memory;
mod module;
mod queue;
mod sharing;
#[cfg(test)]
mod tests;
mod virtual_memory;
mod waiters;

use std::sync::Arc;

use ironstone_core::{Device, Result};

/// The NVIDIA GPUs that can run kernels. If there is none, the error says why.
pub fn devices() -> Result<Vec<Arc<dyn Device>>> {
    let all = device::Device::all(adapter::all()?).into_iter();
    Ok(Vec::from_iter(all.map(|it| Arc::new(it) as _)))
}
