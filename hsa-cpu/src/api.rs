//! The HSA functions, under their C names, and what they share.
//!
//! An `unsafe` function here has the contract that the HSA headers give it. Pointers are checked
//! for null, and otherwise trusted.

#![allow(clippy::too_many_arguments)]

mod agent;
mod copy;
mod deprecated;
mod executable;
mod image;
mod ipc;
mod loader;
mod memory;
mod queue;
mod signal;
mod system;
mod virtual_memory;

pub(crate) mod functions {
    pub(crate) use super::{
        agent::*, copy::*, deprecated::*, executable::*, image::*, ipc::*, memory::*, queue::*,
        signal::*, system::*, virtual_memory::*,
    };
}

use std::ffi::{CStr, c_char, c_void};

use ironstone_hsa_sys::{HSA_STATUS_SUCCESS, hsa_status_t};

pub use self::agent::iterate_selected_agents;
pub(crate) use self::system::is_initialized;
use crate::status::{INVALID_ARGUMENT, Result, require};

/// Gives one function several names: its memory orders, which are all served by the strongest.
macro_rules! aliases {
    ($($function:ident: $($name:ident)+;)+) => {
        $($(pub(crate) use self::$function as $name;)+)+
    };
}
use aliases;

/// Where a caller wants a result.
struct Out<T>(*mut T);

impl<T> Out<T> {
    /// # Safety
    /// `pointer` is null, or has room for what is then put there.
    unsafe fn new(pointer: *mut T) -> Result<Self> {
        require(!pointer.is_null(), INVALID_ARGUMENT)?;
        Ok(Out(pointer))
    }

    fn put(self, value: T) -> Result {
        Out(self.0.cast()).answer(value)
    }
}

/// The result of a query, whose type depends on the attribute.
impl Out<c_void> {
    fn answer<T>(self, value: T) -> Result {
        // SAFETY: promised to `new`.
        unsafe { self.0.cast::<T>().write_unaligned(value) };
        Ok(())
    }

    /// Writes exactly `length` bytes: as much of `text` as fits, then zeros.
    fn text(self, text: &str, length: usize) -> Result {
        // SAFETY: promised to `new`.
        unsafe {
            self.0.write_bytes(0, length);
            self.0
                .copy_from(text.as_ptr().cast(), text.len().min(length));
        }
        Ok(())
    }
}

/// # Safety
/// `pointer` is null, or leads to `count` values that outlive the result.
unsafe fn array<'a, T>(pointer: *const T, count: usize) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    require(!pointer.is_null(), INVALID_ARGUMENT)?;
    // SAFETY: as the caller promises.
    Ok(unsafe { std::slice::from_raw_parts(pointer, count) })
}

/// # Safety
/// `pointer` is null or valid.
unsafe fn read<T: Copy>(pointer: *const T) -> Result<T> {
    // SAFETY: as the caller promises.
    unsafe { pointer.as_ref() }.copied().ok_or(INVALID_ARGUMENT)
}

/// # Safety
/// `pointer` is null, or leads to a C string that outlives the result.
unsafe fn string<'a>(pointer: *const c_char) -> Result<std::borrow::Cow<'a, str>> {
    require(!pointer.is_null(), INVALID_ARGUMENT)?;
    // SAFETY: as the caller promises.
    Ok(unsafe { CStr::from_ptr(pointer) }.to_string_lossy())
}

/// Shows each item to an application's callback, until that returns anything but success.
fn visit<T>(items: impl IntoIterator<Item = T>, mut call: impl FnMut(T) -> hsa_status_t) -> Result {
    items.into_iter().try_for_each(|item| {
        let status = call(item);
        require(status == HSA_STATUS_SUCCESS, status)
    })
}

type Visitor<T> = Option<unsafe extern "C" fn(T, *mut c_void) -> hsa_status_t>;

/// # Safety
/// `callback` may be called with `data`.
unsafe fn iterate<T>(
    items: impl IntoIterator<Item = T>,
    callback: Visitor<T>,
    data: *mut c_void,
) -> Result {
    let callback = callback.ok_or(INVALID_ARGUMENT)?;
    // SAFETY: as the caller promises.
    visit(items, |item| unsafe { callback(item, data) })
}
