//! Lets the user's own gdb debug kernels, for `ironstone debug`.
//!
//! gdb never sees the code that computes. Each machine instruction gets a *stub*: four bytes of x86
//! that do nothing, at the same offset in a copy of the image. The code object's DWARF, rewritten,
//! describes the stubs, and reaches gdb through its JIT interface. Before a wave executes an instruction
//! whose stub has a breakpoint, each active thread is *presented*: its memory and registers are
//! copied to fixed addresses, and the stub is run on a call stack that mirrors the thread's.
//! So conditions, stepping and backtraces are gdb's own.

mod dwarf;
mod jit;
mod lines;
mod locations;
mod monitor;
mod names;
mod passes;
mod stubs;
mod symbol_file;
mod view;
mod view_types;

use std::path::PathBuf;

use ironstone_code_object::CodeObject;

pub(crate) use monitor::{Launch, Monitor, begins_group};
pub(crate) use passes::{after_passes, before_passes};
pub use symbol_file::SymbolError;
pub(crate) use view::{APERTURES, Reason};

/// The extension sets it in a program that gdb runs, to a folder that lasts as long as the session.
const VARIABLE: &str = "IRONSTONE_DEBUGGED";

/// `None` unless this process is debugged.
pub(crate) fn session_folder() -> Option<PathBuf> {
    std::env::var_os(VARIABLE).map(PathBuf::from)
}

/// The Python that teaches gdb the `gpu` command, and which thread it is looking at.
pub const GDB_EXTENSION: &str = include_str!("debug/extension.py");

/// The symbols of code that is not loaded yet, so that gdb can set breakpoints in it.
pub struct Placeholder {
    /// The build ID, which the symbols of the loaded code will have too.
    pub identity: String,
    /// An ELF file for addresses from zero up to `size`.
    pub file: Vec<u8>,
    pub size: u64,
}

impl Placeholder {
    /// `None` if `object` has no debug information.
    pub fn of(object: &CodeObject) -> Result<Option<Self>, SymbolError> {
        if crate::debug_info::dwarf(object.bytes()).is_none() {
            return Ok(None);
        }
        Ok(Some(Placeholder {
            identity: symbol_file::identity(object).to_string(),
            file: symbol_file::write(object, 0, 0, symbol_file::Use::Placeholder)?,
            size: object.image_size().next_multiple_of(4096),
        }))
    }
}
