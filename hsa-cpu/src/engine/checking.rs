//! Joins the engine to `ironstone run --check`. Without that, each of these does nothing.

use ironstone_code_object::CodeObject;
use ironstone_core::checking::is_on;
use ironstone_translate::cpu::abi::Launch;
use ironstone_translate::cpu::probe::{HANDLER_SYMBOL, Handler};
use libloading::Library;

use crate::check::{self, Checker, Dispatch};

pub(super) fn instrumenter(object: &CodeObject) -> Option<Checker<'_>> {
    is_on().then_some(Checker { object })
}

/// # Safety
/// `library` is the generator's, and none of its code is running unconnected.
pub(super) unsafe fn connect(library: &Library, kernel: &str) -> Result<(), libloading::Error> {
    if is_on() {
        // SAFETY: the symbol is a variable of this type, and it is only ever given this value.
        unsafe {
            let variable = library.get::<*mut Handler>(HANDLER_SYMBOL.as_bytes())?;
            variable.write(check::connect(kernel));
        }
    }
    Ok(())
}

/// Runs `call`, which enters `launch` of `kernel`, and gives its status or the address of a fault.
#[inline]
pub(super) fn watch(
    object: &CodeObject,
    kernel: &str,
    launch: &Launch,
    shared_size: u32,
    call: impl FnOnce() -> Result<u32, u64>,
) -> Result<u32, u64> {
    if !is_on() {
        return call();
    }
    let dispatch = Dispatch {
        object,
        kernel,
        image_base: launch.image_base,
        kernarg: launch.kernarg,
        grid: launch.grid,
        workgroup_size: launch.workgroup_size,
        shared_size,
        private_size: launch.private_size,
    };
    // SAFETY: the kernel itself is about to read its arguments there.
    unsafe { check::watch(dispatch, call, |result| result.err()) }
}
