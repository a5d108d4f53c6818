//! An HSA runtime whose GPU is the host's processor, with the C ABI of AMD's ROCr.
//!
//! Applications write AQL packets that name AMDGPU kernels; each queue's thread translates those
//! kernels and runs them on all cores. The crate exports no symbols, so it can share a process
//! with ROCr: [`resolve`] stands in for `dlsym`. The `cli` crate's library adds them.

mod api;
mod engine;
#[doc(hidden)]
pub mod entry_points;
mod events;
mod executable;
mod handler;
mod heap;
mod held_code;
mod host;
#[cfg(test)]
mod interleavings;
mod mapping;
mod presented;
mod processor;
mod queue;
mod remapping;
mod signal;
mod status;
mod sync;
mod topology;
mod transfer;
mod watch;
mod worker;

pub use api::iterate_selected_agents;
pub use entry_points::resolve;

/// What observes the agents' kernels and memory, if a check, a profile or a debugger is on.
pub fn checker() -> Option<&'static dyn ironstone_core::Checker> {
    Some(ironstone_instrument::Tools::from_environment()?)
}
