//! The checker behind `ironstone run --check`.
//!
//! [`instrument`] puts a probe before each access and barrier of a kernel, and [`watch`] answers
//! the probes as the kernel runs. A load that may be wrong gives a *doubt* along with its value.
//! Generated code carries the doubt through the arithmetic, and it is reported only if it reaches
//! something that matters: compilers and libraries load much that they then discard.
//!
//! This crate serves Ironstone's runtime and command. It is not part of the stable interface.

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

pub use arena::{allocate, free, is_in_arena};
pub use finding::{Finding, Kind};
pub use instrument::{INSTRUMENTER_SOURCE, instrument};
pub use journal::{JOURNAL_VARIABLE, Summary, is_on};
pub use owners::{note_allocated, note_released};
pub use watch::{Dispatch, connect, watch};

/// What goes before the user's options when source is built at run time. Debug information gives
/// lines and arrays, and a private array has bounds only while it stays in private memory.
pub fn build_options() -> &'static [&'static str] {
    const OPTIONS: &[&str] = &[
        "-g",
        "-mllvm",
        "-disable-promote-alloca-to-vector",
        "-mllvm",
        "-disable-promote-alloca-to-lds",
    ];
    if is_on() { OPTIONS } else { &[] }
}
