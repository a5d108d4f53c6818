//! Joins the engine to `ironstone run --check`. Without that, each of these does nothing.

use ironstone_code_object::CodeObject;
use ironstone_instrument::check::{Checker, Dispatch};
use ironstone_translate::Instrumenter;
use ironstone_translate::cpu::abi::Launch;
use ironstone_translate::cpu::probe::{HANDLER_SYMBOL, Handler};
use libloading::Library;

pub(super) use ironstone_instrument::check::suspend_monitor;

pub(super) fn is_on() -> bool {
    Checker::from_environment().is_some()
}

pub(super) fn instrumenter(object: &CodeObject) -> Option<impl Instrumenter> {
    Some(Checker::from_environment()?.instrumenter(object))
}

/// # Safety
/// `library` is the generator's, and none of its code is running unconnected.
pub(super) unsafe fn connect(library: &Library, kernel: &str) -> Result<(), libloading::Error> {
    if let Some(checker) = Checker::from_environment() {
        // SAFETY: the symbol is a variable of this type, and it is only ever given this value.
        unsafe {
            let variable = library.get::<*mut Handler>(HANDLER_SYMBOL.as_bytes())?;
            variable.write(checker.connect(kernel));
        }
    }
    Ok(())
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
