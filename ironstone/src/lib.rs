//! Ironstone runs AMD GPU code on an AMD GPU, another vendor's GPU, or the CPU.
//!
//! This crate finds the devices. [`contexts`] gives those that the environment selects, and a
//! [`Selector`] names others. The types that do the work are in [`runtime`].
//!
//! Each backend is a cargo feature: `roc` (`amd` and `cpu`), `pal` (`vulkan`) and `null`.

mod select;

use std::sync::{Arc, OnceLock};

pub use ironstone_core as runtime;
pub use ironstone_core::{Context, Error, Result};
pub use select::{Backend, Selector};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// The process's devices, as `IRONSTONE_DEVICE` and `IRONSTONE_ISA` select them; never empty.
///
/// The first call finds them, and starts logging to standard error if `IRONSTONE_LOG` is set.
pub fn contexts() -> Result<&'static [Arc<Context>]> {
    static CONTEXTS: OnceLock<Result<Vec<Arc<Context>>>> = OnceLock::new();
    ironstone_core::check_process()?;
    let contexts = CONTEXTS.get_or_init(|| {
        start_logging();
        let selector = match variable("IRONSTONE_DEVICE") {
            Some(text) => text.parse()?,
            None => Selector::default(),
        };
        selector.open(variable("IRONSTONE_ISA").as_deref())
    });
    contexts.as_deref().map_err(Clone::clone)
}

fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name).filter(|value| !value.is_empty())?;
    Some(value.to_string_lossy().into_owned())
}

fn start_logging() {
    let Some(filter) = variable("IRONSTONE_LOG") else {
        return;
    };
    let filter = filter.parse().unwrap_or_else(|error| {
        eprintln!("ironstone: IRONSTONE_LOG={filter}: {error}; using `info`");
        Targets::new().with_default(tracing::Level::INFO)
    });
    let output = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
    // A Rust program that has a subscriber of its own keeps it.
    let _ = tracing_subscriber::registry()
        .with(output.with_filter(filter))
        .try_init();
}
