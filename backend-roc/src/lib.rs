//! Ironstone's backend for HSA runtimes: AMD's ROCr, and `hsa-cpu`.
//!
//! Both are reached through one table of C functions, and told apart only by what queries return.

mod agent;
mod blit;
mod device;
mod fill;
mod hardware_queue;
mod health;
mod image;
mod kernarg;
mod managed;
mod memory;
mod packet;
mod peers;
mod program;
mod queue_pool;
mod runtime;
mod signal;
#[cfg(test)]
mod tests;
mod timeline;
mod virtual_gpu;
mod virtual_memory;

use std::ffi::CStr;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use ironstone_core::{Checker, Device, Error, Result};
use ironstone_hsa_sys::{Api, UNREPLACED_SUFFIX};

use crate::runtime::Runtime;

const ROCR: &str = "libhsa-runtime64.so.1";

/// The kernel driver's device: `amdkfd`'s, and its stand-in under WSL.
const DRIVER_NODES: [&CStr; 2] = [c"/dev/kfd", c"/dev/dxg"];

/// The AMD GPUs that ROCr finds.
pub fn amd_devices() -> Result<Vec<Arc<dyn Device>>> {
    static RUNTIME: OnceLock<Result<Runtime>> = OnceLock::new();
    let runtime = RUNTIME.get_or_init(|| Runtime::start(load_rocr()?));
    let runtime = runtime.as_ref().map_err(Error::clone)?;
    if runtime.is_on_host() {
        let reason = "this process has Ironstone's HSA runtime in the place of AMD's";
        return Err(Error::Unavailable(reason.into()));
    }
    device::all(runtime, None)
}

/// The host's processor, as the GPUs of the embedded `hsa-cpu`.
pub fn cpu_devices() -> Result<Vec<Arc<dyn Device>>> {
    static RUNTIME: OnceLock<Result<Runtime>> = OnceLock::new();
    let runtime = RUNTIME.get_or_init(|| {
        // SAFETY: `resolve` gives the HSA function of each name.
        let api = unsafe { Api::from_resolver(ironstone_hsa_cpu::resolve) };
        Runtime::start(api.map_err(|error| Error::Unavailable(error.to_string()))?)
    });
    device::all(runtime.as_ref().map_err(Error::clone)?, cpu_checker())
}

/// The checker of the [`cpu_devices`], if they have one. Asking starts no runtime.
pub fn cpu_checker() -> Option<&'static dyn Checker> {
    ironstone_hsa_cpu::checker()
}

/// Asks the kernel, since under `ironstone run` the C library finds a `/dev/kfd` on any machine.
fn exists(node: &CStr) -> bool {
    // SAFETY: the path is a C string.
    unsafe { libc::syscall(libc::SYS_access, node.as_ptr(), libc::F_OK) == 0 }
}

fn load_rocr() -> Result<Api> {
    if !DRIVER_NODES.into_iter().any(exists) {
        let reason = "no AMD GPU: /dev/kfd is missing, so the amdgpu driver is not loaded";
        return Err(Error::Unavailable(reason.into()));
    }
    let within = |prefix: PathBuf| prefix.join("lib").join(ROCR);
    let stated = std::env::var_os("ROCM_PATH").filter(|prefix| !prefix.is_empty());
    let candidates = [
        stated.map(|prefix| within(prefix.into())),
        Some(within("/opt/rocm".into())),
        Some(ROCR.into()),
        ironstone_compiler::toolchain::fetched_prefix().map(within),
    ];
    let mut failures = Vec::new();
    for path in candidates.into_iter().flatten() {
        let mut unreplaced = path.clone().into_os_string();
        unreplaced.push(UNREPLACED_SUFFIX);
        // SAFETY: a library of this name is an HSA runtime.
        match unsafe { Api::from_library(unreplaced).or_else(|_| Api::from_library(&path)) } {
            Ok(api) => {
                tracing::debug!(path = %path.display(), "loaded ROCr");
                return Ok(api);
            }
            Err(error) => failures.push(error.to_string()),
        }
    }
    Err(Error::Unavailable(format!(
        "cannot load AMD's HSA runtime ({}); install ROCm, or set ROCM_PATH",
        failures.join("; ")
    )))
}
