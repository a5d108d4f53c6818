//! A second dispatch table, whose entries record each call. Only a traced process is given it.

use std::any::Any;

use ironstone_core::trace::Call;
use opencl_sys::cl_int;

use super::entry::function;

/// Takes the table's literal, and gives the table that this process is to use.
macro_rules! traced_if_asked {
    ($Table:ident { $($name:ident: $entry:expr,)* }) => {{
        static PLAIN: std::sync::OnceLock<$Table> = std::sync::OnceLock::new();
        let plain = *PLAIN.get_or_init(|| $Table { $($name: $entry,)* });
        match ironstone_core::trace::is_on() {
            false => plain,
            true => $Table {
                $($name: $crate::icd::traced::Slot::traced(|| (stringify!($name), PLAIN.wait().$name)),)*
            },
        }
    }};
}
pub(super) use traced_if_asked;

pub(super) trait Slot: Sized {
    /// `plain`, which captures nothing, gives the call's name and its own entry.
    fn traced<F: Copy + Fn() -> (&'static str, Self)>(plain: F) -> Self;
}

/// A slot that holds no function.
impl Slot for isize {
    fn traced<F: Copy + Fn() -> (&'static str, Self)>(plain: F) -> Self {
        plain().1
    }
}

/// The status of a call that returns one, or that has left one in its last argument.
///
/// # Safety
/// The values are those of a call that has returned.
unsafe fn status_of(result: &dyn Any, last_argument: &dyn Any) -> cl_int {
    let errcode_ret = last_argument.downcast_ref::<*mut cl_int>();
    // SAFETY: an `errcode_ret` is null, or has just been written.
    let left = || unsafe { errcode_ret?.as_ref() };
    result.downcast_ref().or_else(left).copied().unwrap_or(0)
}

macro_rules! slots {
    () => { slots!(@one); };
    (@one $($argument:ident $Type:ident)*) => {
        impl<R: 'static, $($Type: Copy + 'static),*> Slot for Option<unsafe extern "C" fn($($Type),*) -> R> {
            fn traced<F: Copy + Fn() -> (&'static str, Self)>(plain: F) -> Self {
                unsafe extern "C" fn entry<F, R: 'static, $($Type: Copy + 'static),*>($($argument: $Type),*) -> R
                where
                    F: Copy + Fn() -> (&'static str, Option<unsafe extern "C" fn($($Type),*) -> R>),
                {
                    let ((name, plain), call) = (function::<F>()(), Call::begin());
                    let [.., last] = [&() as &dyn Any, $(&$argument),*];
                    // SAFETY: the slot is not empty, and these are the API call's arguments.
                    unsafe {
                        let result = plain.unwrap_unchecked()($($argument),*);
                        call.end(name, status_of(&result, last));
                        result
                    }
                }
                plain().1.and(Some(entry::<F, R, $($Type),*>))
            }
        }
    };
    ($argument:ident $Type:ident $($rest:ident)*) => {
        slots!(@one $argument $Type $($rest)*);
        slots!($($rest)*);
    };
}

slots!(a A b B c C d D e E g G h H i I j J k K l L m M n N o O);
