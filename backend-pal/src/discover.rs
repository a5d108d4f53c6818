//! Finds a Vulkan loader that has a usable device.

use std::ffi::{OsStr, OsString};
use std::sync::Arc;

use crate::adapter::Adapter;
use crate::error::{Error, Result};
use crate::instance::Instance;

const LOADER: &str = "libvulkan.so.1";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Search {
    All,
    Hardware,
    Validated,
}

/// The system's loader, then the toolchain's, which sees the toolchain's driver and layer as well
/// as the system's.
pub(crate) fn loaders() -> Vec<OsString> {
    let fetched = ironstone_compiler::toolchain::vulkan_loader().map(OsString::from);
    [LOADER.into()].into_iter().chain(fetched).collect()
}

/// The usable devices of the first loader that has any, fastest first.
pub(crate) fn adapters(loaders: &[OsString], search: Search) -> Result<Vec<Adapter>> {
    let mut failure = None;
    for loader in loaders {
        match adapters_of(loader, search) {
            Ok(adapters) => return Ok(adapters),
            // A loader that loads knows more than one that does not.
            Err(error @ Error::NoLoader(_)) => failure = failure.or(Some(error)),
            // Every loader sees the same hardware.
            Err(error) if search == Search::Hardware => return Err(error),
            Err(error) => failure = Some(error),
        }
    }
    Err(failure.unwrap_or(Error::NoDevice))
}

fn adapters_of(loader: &OsStr, search: Search) -> Result<Vec<Adapter>> {
    let instance = Arc::new(Instance::new(loader, search == Search::Validated)?);
    let (mut adapters, mut refusals) = (Vec::new(), Vec::new());
    for (ordinal, handle) in (0..).zip(instance.physical_devices()?) {
        match Adapter::new(&instance, handle, ordinal) {
            Ok(adapter) if search == Search::Hardware && adapter.is_software() => {
                refusals.push(format!("{} is a software driver", adapter.name));
            }
            Ok(adapter) => adapters.push(adapter),
            Err(reason) => {
                tracing::info!("refusing a Vulkan device: {reason}");
                refusals.push(reason);
            }
        }
    }
    if !adapters.is_empty() {
        crate::exit::precede_driver_handlers();
    }
    adapters.sort_by_key(Adapter::rank);
    match (adapters.is_empty(), refusals.is_empty()) {
        (false, _) => Ok(adapters),
        (true, true) => Err(Error::NoDevice),
        (true, false) => Err(Error::Refused(refusals)),
    }
}
