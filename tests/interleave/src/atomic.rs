//! The standard atomics, with a chance of a switch before each operation.

use std::ops::Deref;
use std::sync::atomic;

macro_rules! atomics {
    ($($Atomic:ident($Value:ty))*) => {$(
        #[derive(Default)]
        #[repr(transparent)]
        pub struct $Atomic(atomic::$Atomic);

        impl $Atomic {
            pub const fn new(value: $Value) -> Self {
                Self(atomic::$Atomic::new(value))
            }

            /// # Safety
            /// As for the standard type's.
            pub unsafe fn from_ptr<'a>(pointer: *mut $Value) -> &'a Self {
                // SAFETY: the layout is the standard type's, and the caller's promise is the same.
                unsafe { &*pointer.cast() }
            }
        }

        impl Deref for $Atomic {
            type Target = atomic::$Atomic;

            fn deref(&self) -> &Self::Target {
                crate::switch();
                &self.0
            }
        }
    )*};
}

atomics!(AtomicBool(bool) AtomicU16(u16) AtomicU64(u64) AtomicI64(i64));
