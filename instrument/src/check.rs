//! The checker behind `ironstone run --check`.
//!
//! `passes` put a probe before each access and barrier of a kernel, and `monitor` handles the probes
//! as the kernel runs. Compilers and libraries load much that they then discard, so an invalid load
//! is not reported at once. Its result is *tainted*, generated code propagates the taint, and the
//! load is reported when the taint reaches a *use*: a global store, a global address or a branch.
//!
//! A taint is an `I32` in each lane: the number of the invalid load, or zero for the empty taint.

mod allocation_log;
mod arena;
mod backtrace;
mod finding;
mod journal;
mod monitor;
mod passes;
mod site;
mod variables;

use ironstone_code_object::CodeObject;
use ironstone_core::Address;
use ironstone_translate::Instrumenter;
use ironstone_translate::cpu::probe::Handler;

use arena::Arena;
pub use finding::{Finding, Kind};
use journal::Entry;
pub use journal::{JOURNAL_VARIABLE, Summary};
pub use monitor::{Dispatch, suspend_monitor};

/// The checker of this process, as a device that runs kernels on the host uses it.
#[non_exhaustive]
pub struct Checker;

impl Checker {
    /// `None` unless [`JOURNAL_VARIABLE`] is set.
    #[inline]
    pub fn from_environment() -> Option<&'static Checker> {
        journal::path().map(|_| &Checker)
    }

    /// Allocates `size` bytes, in whole pages. A failure marks the check as incomplete.
    pub fn allocate(&self, size: usize) -> Option<usize> {
        arena::allocate(size)
    }

    /// Frees what [`allocate`](Self::allocate) gave. Returns false for any other address.
    pub fn free(&self, address: usize) -> bool {
        arena::free(address)
    }

    /// The passes that add probes to the kernels of `object`.
    pub fn instrumenter<'a>(&self, object: &'a CodeObject) -> impl Instrumenter + use<'a> {
        passes::Passes { object }
    }

    /// The function for the probes of a newly loaded build of `kernel` to call.
    pub fn connect(&self, kernel: &str) -> Handler {
        journal::append([Entry::Checked(kernel.to_owned())]);
        monitor::handle_probe
    }

    /// Calls `run`, which runs instrumented workgroups on this thread, and reports their errors.
    /// `fault` gives the address of the memory fault, if one ended the run.
    ///
    /// # Safety
    /// `dispatch.kernarg` is the address of the kernel's arguments.
    pub unsafe fn monitor<T>(
        &self,
        dispatch: Dispatch<'_>,
        run: impl FnOnce() -> T,
        fault: impl FnOnce(&T) -> Option<u64>,
    ) -> T {
        // SAFETY: the caller's promise is the same.
        unsafe { monitor::monitor(dispatch, run, fault) }
    }
}

#[doc(hidden)]
impl ironstone_core::Checker for Checker {
    /// Debug information gives lines and arrays. A private array has bounds only while it stays in
    /// private memory.
    fn build_options(&self) -> &[&str] {
        &[
            "-g",
            "-mllvm",
            "-disable-promote-alloca-to-vector",
            "-mllvm",
            "-disable-promote-alloca-to-lds",
        ]
    }

    fn note_acquired(&self, address: Address) {
        let block = Arena::get().and_then(|arena| arena.block_near(address));
        if block.is_some_and(|block| block.start == address) {
            allocation_log::note_allocated(address);
        }
    }

    fn note_released(&self, address: Address) {
        allocation_log::note_released(address);
    }

    fn has_reserved(&self, address: Address) -> bool {
        Arena::get().is_some_and(|arena| arena.block_near(address).is_some())
    }
}
