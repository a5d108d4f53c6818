//! Tools that observe kernels as they run: the [checker](check), the [debugger](debug) and the
//! [profiler](profile).
//!
//! A tool has three parts: passes that add probes to the wave IR, a *monitor* that the probes call,
//! and its reports. A device connects the first two through [`Tools`].

mod attribute_to_callers;
pub mod check;
pub mod debug;
mod debug_info;
mod dispatch;
mod editor;
mod fault_site;
mod instruction_kind;
mod journal;
mod memory;
mod per_kernel;
mod probe_code;
pub mod profile;
mod steps;
mod tools;

pub use debug_info::{Location, locate, locator};
pub use dispatch::Dispatch;
pub use fault_site::{Fault, FaultSite, Replay};
pub use instruction_kind::InstructionKind;
pub use tools::{ObservedLaunch, Tools, suspend_monitor};
