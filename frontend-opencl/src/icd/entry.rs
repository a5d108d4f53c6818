//! Turns a plain Rust function into a C entry point.
//!
//! The dispatch table's field gives the C signature, and [`FromC`] converts each argument, so a
//! function that does not fit its slot fails to compile.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};

use opencl_sys::{CL_OUT_OF_HOST_MEMORY, CL_SUCCESS, cl_int};

use super::argument::{FromC, Out};
use super::{Kind, Ref, Value};
use crate::error::{Result, report};

/// Runs an API call. A panic, which is a bug in Ironstone, ends here as an error code.
pub(super) fn guard<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    ironstone_core::check_process().map_err(report)?;
    catch_unwind(AssertUnwindSafe(call)).unwrap_or(Err(CL_OUT_OF_HOST_MEMORY))
}

/// What a call that has an `errcode_ret` returns.
pub(super) trait Created {
    fn into_c(self) -> (*mut c_void, cl_int);
}

impl<T: Kind> Created for Ref<T> {
    fn into_c(self) -> (*mut c_void, cl_int) {
        (self.publish(), CL_SUCCESS)
    }
}

impl Created for *mut c_void {
    fn into_c(self) -> (*mut c_void, cl_int) {
        (self, CL_SUCCESS)
    }
}

/// An object that the application gets even if the call failed, to read a log from.
pub(crate) struct Partial<T>(pub(crate) Ref<T>, pub(crate) Result);

impl<T: Kind> Created for Partial<T> {
    fn into_c(self) -> (*mut c_void, cl_int) {
        (self.0.publish(), self.1.err().unwrap_or(CL_SUCCESS))
    }
}

/// A function that returns `Result<()>`, for a call that returns its status.
pub(super) trait Status<Parameters, Entry> {
    fn status(self) -> Option<Entry>;
}

/// A function that returns `Result<impl Created>`, for a call that ends in `errcode_ret`.
pub(super) trait Create<Parameters, Entry> {
    fn create(self) -> Option<Entry>;
}

/// A function that returns `Result<Value>`, for a call that ends in the three `param_value` arguments.
pub(super) trait Query<Parameters, Entry> {
    fn query(self) -> Option<Entry>;
}

/// The type of a slot, whose call can be made to fail with `CODE` whatever its arguments.
pub(super) trait Refusal<const CODE: cl_int> {
    const ENTRY: Self;
}

/// An entry point that always fails with `CODE`.
pub(super) fn refuse<const CODE: cl_int, Entry: Refusal<CODE>>() -> Option<Entry> {
    Some(Entry::ENTRY)
}

/// The one value of a function's own type.
pub(super) fn function<F: Copy>() -> F {
    const {
        assert!(
            size_of::<F>() == 0,
            "an entry point is made from a function's name"
        )
    };
    // SAFETY: `F` has no bytes, and is `Copy`; a value of it was given to make the entry point.
    unsafe { std::mem::zeroed() }
}

macro_rules! adapters {
    ($($argument:ident $Raw:ident $Parameter:ident)*) => {
        impl<F, $($Raw, $Parameter: FromC<$Raw>),*>
            Status<($($Parameter,)*), unsafe extern "C" fn($($Raw),*) -> cl_int> for F
        where
            F: Copy + Fn($($Parameter),*) -> Result,
        {
            fn status(self) -> Option<unsafe extern "C" fn($($Raw),*) -> cl_int> {
                unsafe extern "C" fn entry<F, $($Raw, $Parameter: FromC<$Raw>),*>($($argument: $Raw),*) -> cl_int
                where
                    F: Copy + Fn($($Parameter),*) -> Result,
                {
                    $(
                        // SAFETY: this is the API call's argument.
                        let $argument = unsafe { $Parameter::from_c($argument) };
                    )*
                    guard(|| function::<F>()($($argument),*)).err().unwrap_or(CL_SUCCESS)
                }
                Some(entry::<F, $($Raw, $Parameter),*>)
            }
        }

        impl<F, T: Created, $($Raw, $Parameter: FromC<$Raw>),*>
            Create<($($Parameter,)*), unsafe extern "C" fn($($Raw,)* *mut cl_int) -> *mut c_void> for F
        where
            F: Copy + Fn($($Parameter),*) -> Result<T>,
        {
            fn create(self) -> Option<unsafe extern "C" fn($($Raw,)* *mut cl_int) -> *mut c_void> {
                unsafe extern "C" fn entry<F, T: Created, $($Raw, $Parameter: FromC<$Raw>),*>(
                    $($argument: $Raw,)*
                    errcode_ret: *mut cl_int,
                ) -> *mut c_void
                where
                    F: Copy + Fn($($Parameter),*) -> Result<T>,
                {
                    // SAFETY: these are the API call's arguments.
                    unsafe {
                        let call = || function::<F>()($($Parameter::from_c($argument)),*);
                        finish_creation(guard(|| call().map(T::into_c)), errcode_ret)
                    }
                }
                Some(entry::<F, T, $($Raw, $Parameter),*>)
            }
        }

        impl<F, $($Raw, $Parameter: FromC<$Raw>),*>
            Query<($($Parameter,)*), unsafe extern "C" fn($($Raw,)* usize, *mut c_void, *mut usize) -> cl_int> for F
        where
            F: Copy + Fn($($Parameter),*) -> Result<Value>,
        {
            fn query(self) -> Option<unsafe extern "C" fn($($Raw,)* usize, *mut c_void, *mut usize) -> cl_int> {
                unsafe extern "C" fn entry<F, $($Raw, $Parameter: FromC<$Raw>),*>(
                    $($argument: $Raw,)*
                    capacity: usize,
                    destination: *mut c_void,
                    size_ret: *mut usize,
                ) -> cl_int
                where
                    F: Copy + Fn($($Parameter),*) -> Result<Value>,
                {
                    // SAFETY: these are the API call's arguments.
                    let answer = guard(|| unsafe {
                        function::<F>()($($Parameter::from_c($argument)),*)?.write(capacity, destination, size_ret)
                    });
                    answer.err().unwrap_or(CL_SUCCESS)
                }
                Some(entry::<F, $($Raw, $Parameter),*>)
            }
        }

        impl<const CODE: cl_int, $($Raw),*> Refusal<CODE> for unsafe extern "C" fn($($Raw),*) -> cl_int {
            const ENTRY: Self = {
                extern "C" fn entry<const CODE: cl_int, $($Raw),*>($(_: $Raw),*) -> cl_int {
                    CODE
                }
                entry::<CODE, $($Raw),*>
            };
        }

        impl<const CODE: cl_int, $($Raw),*> Refusal<CODE> for unsafe extern "C" fn($($Raw,)* *mut cl_int) -> *mut c_void {
            const ENTRY: Self = {
                unsafe extern "C" fn entry<const CODE: cl_int, $($Raw),*>($(_: $Raw,)* errcode_ret: *mut cl_int) -> *mut c_void {
                    // SAFETY: this is the API call's argument.
                    unsafe { finish_creation(Err(CODE), errcode_ret) }
                }
                entry::<CODE, $($Raw),*>
            };
        }
    };
}

/// # Safety
/// `errcode_ret` is null or writable.
unsafe fn finish_creation(
    created: Result<(*mut c_void, cl_int)>,
    errcode_ret: *mut cl_int,
) -> *mut c_void {
    let (object, code) = created.unwrap_or_else(|code| (std::ptr::null_mut(), code));
    // SAFETY: the caller's promise.
    let errcode_ret: Out<cl_int> = unsafe { FromC::from_c(errcode_ret) };
    errcode_ret.set(code);
    object
}

/// Expands [`adapters`] for every length of parameter list up to the one given.
macro_rules! every_arity {
    () => { adapters!(); };
    ($argument:ident $Raw:ident $Parameter:ident $($rest:ident)*) => {
        adapters!($argument $Raw $Parameter $($rest)*);
        every_arity!($($rest)*);
    };
}

every_arity!(a A0 A1 b B0 B1 c C0 C1 d D0 D1 e E0 E1 f F0 F1 g G0 G1 h H0 H1 i I0 I1 j J0 J1 k K0 K1 l L0 L1 m M0 M1 n N0 N1);
