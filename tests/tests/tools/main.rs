//! The tools that observe kernels, run as their users run them.

mod checking;
mod debugging;
mod faults;
mod gating;
mod profiling;
mod program;
mod timing;
