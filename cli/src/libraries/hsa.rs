//! The symbols of `libhsa-runtime64.so.1`.

#![no_main]

mod not_a_program;

use ironstone_hsa_sys::*;

macro_rules! export {
    ($(fn $name:ident($($arg:ident: $ty:ty),*) $(-> $ret:ident)?;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($arg: $ty),*) $(-> $ret)? {
            // SAFETY: the same function, with the same contract.
            unsafe { ironstone_hsa_cpu::entry_points::$name($($arg),*) }
        }
    )*};
}

with_declarations!(export);
