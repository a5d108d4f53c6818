//! Joins the engine to `ironstone run --check`. Without that, each of these does nothing.

use ironstone_code_object::CodeObject;
use ironstone_instrument::check::{Checker, Dispatch};
use ironstone_translate::Instrumenter;
use ironstone_translate::cpu::abi::Launch;
use ironstone_translate::cpu::probe::Handler;

pub(super) use ironstone_instrument::check::suspend_monitor;

pub(super) fn is_on() -> bool {
    Checker::from_environment().is_some()
}

pub(super) fn instrumenter(object: &CodeObject) -> Option<impl Instrumenter> {
    Some(Checker::from_environment()?.instrumenter(object))
}

/// The function for the probes of a new build of `kernel` to call.
pub(super) fn connect(kernel: &str) -> Option<Handler> {
    Some(Checker::from_environment()?.connect(kernel))
}

/// Runs `call`, which enters `launch` of `kernel`, and gives its status or the address of a fault.
#[inline]
pub(super) fn monitor(
    object: &CodeObject,
    kernel: &str,
    launch: &Launch,
    call: impl FnOnce() -> Result<u32, u64>,
) -> Result<u32, u64> {
    let Some(checker) = Checker::from_environment() else {
        return call();
    };
    let dispatch = Dispatch {
        object,
        kernel,
        image_base: launch.image_base,
        kernarg: launch.kernarg,
        grid: launch.grid,
        workgroup_size: launch.workgroup_size,
        shared_size: launch.shared_size,
        private_size: launch.private_size,
    };
    // SAFETY: the kernel itself is about to read its arguments there.
    unsafe { checker.monitor(dispatch, call, |result| result.err()) }
}
