//! The checker behind `ironstone run --check`.
//!
//! `instrument` puts a probe before each access and barrier of a kernel, and `watch` answers
//! the probes as the kernel runs. A load that may be wrong gives a *doubt* along with its value.
//! Generated code carries the doubt through the arithmetic, and it is reported only if it reaches
//! something that matters: compilers and libraries load much that they then discard.

mod arena;
mod callers;
mod finding;
mod instrument;
mod journal;
mod owners;
mod site;
mod source;
mod variables;
mod watch;

pub(crate) use arena::{allocate, free};
pub use finding::{Finding, Kind};
pub(crate) use instrument::Checker;
pub use journal::Summary;
pub(crate) use watch::{Dispatch, connect, suspended, watch};
