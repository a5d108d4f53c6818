//! Tools that observe kernels as they run.
//!
//! A tool has three parts: passes that add probes to the wave IR, as an
//! [`Instrumenter`](ironstone_translate::Instrumenter); a run-time side that the probes call; and
//! its reports. A device connects the first two, and frontends reach the tool through that device.

pub mod check;
mod debug_info;
