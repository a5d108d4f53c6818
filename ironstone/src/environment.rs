//! The variables that choose the device and turn on logging.

use std::sync::{Arc, Once, OnceLock};

use ironstone_core::{Context, Result};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::Selector;

/// The process's devices, as `IRONSTONE_DEVICE` and `IRONSTONE_ISA` select them; never empty.
pub fn contexts() -> Result<&'static [Arc<Context>]> {
    static CONTEXTS: OnceLock<Result<Vec<Arc<Context>>>> = OnceLock::new();
    ironstone_core::check_process()?;
    let contexts = CONTEXTS.get_or_init(new_contexts);
    contexts.as_deref().map_err(Clone::clone)
}

/// The same devices, for a second frontend: waiting for its work does not wait for the first's.
pub fn new_contexts() -> Result<Vec<Arc<Context>>> {
    start()?;
    Selector::from_environment()?.open(isa().as_deref())
}

/// The checker that the selected devices have, found without opening them.
pub fn selected_checker() -> Option<&'static dyn ironstone_core::Checker> {
    Selector::from_environment().ok()?.checker()
}

/// Comes before any search for devices.
pub(crate) fn start() -> Result<()> {
    ironstone_core::check_process()?;
    start_logging();
    Ok(())
}

pub(crate) fn isa() -> Option<String> {
    variable("IRONSTONE_ISA")
}

pub(crate) fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name).filter(|value| !value.is_empty())?;
    Some(value.to_string_lossy().into_owned())
}

/// Writes to standard error what `IRONSTONE_LOG` asks for, from now on.
pub fn start_logging() {
    static LOGGING: Once = Once::new();
    LOGGING.call_once(subscribe);
}

fn subscribe() {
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
